//! How metrics are collected.

use std::path::{Component, Path};

use axum::http::uri::PathAndQuery;
use axum::http::{HeaderName, HeaderValue};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use proa_api::katib::{
    CollectorKind as Kind, FileFormat, FileSystemPath, HttpGet, MetricsCollectorSpec, NameValue,
    Objective, PathKind,
};
use proa_api::{FieldPath, Problems};
use proa_shim::scrape::is_selector;

use crate::instrument::metrics_folder;

const MOST_FILTERS: usize = 32;

pub fn check(
    spec: &mut MetricsCollectorSpec,
    objective: &Objective,
    at: &FieldPath,
    problems: &mut Problems,
) {
    let kind = fill_in(spec);
    let (source, filters) = (&spec.source, &spec.source.filter.metrics_format);
    let is_json = source
        .file_system_path
        .as_ref()
        .is_some_and(|file| file.format == Some(FileFormat::Json));
    for (field, is_given, applies) in [
        (
            "collector.customCollector",
            spec.collector.custom_collector.is_some(),
            kind == Kind::Custom,
        ),
        (
            "source.fileSystemPath",
            source.file_system_path.is_some(),
            matches!(kind, Kind::File | Kind::TensorFlowEvent | Kind::Custom),
        ),
        (
            "source.filter",
            !filters.is_empty(),
            matches!(kind, Kind::StdOut | Kind::File) && !is_json,
        ),
        (
            "source.fileSystemPath.format",
            source
                .file_system_path
                .as_ref()
                .is_some_and(|file| file.format.is_some()),
            kind != Kind::TensorFlowEvent,
        ),
        (
            "source.httpGet",
            source.http_get.is_some(),
            kind == Kind::PrometheusMetric,
        ),
    ] {
        if is_given && !applies {
            let format = if is_json && kind == Kind::File {
                " with the JSON format"
            } else {
                ""
            };
            problems.error(
                at.join(field),
                format!("the `{kind:?}` collector{format} does not use this"),
                "remove it",
            );
        }
    }
    if kind == Kind::Custom && spec.collector.custom_collector.is_none() {
        let help = "give the container that reports over gRPC";
        problems.error(
            at.join("collector.customCollector"),
            "the `Custom` collector has no container",
            help,
        );
    }
    if let Some(file) = &source.file_system_path {
        check_file(
            file,
            kind,
            metrics_folder(spec),
            &at.join("source.fileSystemPath"),
            problems,
        );
    }
    if let Some(http) = source
        .http_get
        .as_ref()
        .filter(|_| kind == Kind::PrometheusMetric)
    {
        check_page(http, objective, &at.join("source.httpGet"), problems);
    }
    let at = at.join("source.filter.metricsFormat");
    if filters.len() > MOST_FILTERS {
        return problems.error(
            at,
            format!("there are more than {MOST_FILTERS} filters"),
            "join some with `|`",
        );
    }
    for (index, filter) in filters.iter().enumerate() {
        if let Err(message) = proa_shim::collect::check_filter(filter) {
            problems.error(
                at.index(index),
                message,
                r"write a pattern such as `(\w+): (\S+)`: the name, then the value",
            );
        }
    }
}

/// Stores the defaults.
fn fill_in(spec: &mut MetricsCollectorSpec) -> Kind {
    let kind = match spec.collector.kind {
        None => Kind::StdOut,
        // The name that Katib gave it up to v0.17.
        Some(Kind::None) => Kind::Push,
        Some(kind) => kind,
    };
    let mut default_path = |kind, path: &str| {
        let file = spec.source.file_system_path.get_or_insert_default();
        if *file.kind.get_or_insert(kind) == PathKind::File {
            file.format.get_or_insert(FileFormat::Text);
        }
        if file.path.is_empty() {
            file.path = path.into();
        }
    };
    match kind {
        Kind::File => default_path(PathKind::File, "/var/log/katib/metrics.log"),
        Kind::TensorFlowEvent => default_path(PathKind::Directory, "/var/log/katib/tfevent/"),
        Kind::PrometheusMetric => {
            let http = spec.source.http_get.get_or_insert_default();
            http.port.get_or_insert(IntOrString::Int(8080));
            if http.path.is_empty() {
                http.path = "/metrics".into();
            }
        }
        _ => {}
    }
    *spec.collector.kind.insert(kind)
}

fn check_page(http: &HttpGet, objective: &Objective, at: &FieldPath, problems: &mut Problems) {
    let port = match &http.port {
        Some(IntOrString::Int(number)) => Some(i64::from(*number)),
        Some(IntOrString::String(name)) => name.parse().ok(),
        None => None,
    };
    let is_header = |header: &NameValue| {
        HeaderName::try_from(&header.name).is_ok() && HeaderValue::try_from(&header.value).is_ok()
    };
    for (field, is_sound, message, help) in [
        (
            "port",
            port.is_none_or(|port| (1..=65535).contains(&port)),
            "this is not a port",
            "use 1 to 65535",
        ),
        (
            "path",
            http.path.starts_with('/') && PathAndQuery::try_from(&http.path).is_ok(),
            "this is not a path",
            "write one such as `/metrics`",
        ),
        (
            "host",
            ["", "localhost", "127.0.0.1"].contains(&&*http.host),
            "only the trial's own Pod is scraped",
            "remove it",
        ),
        (
            "scheme",
            ["", "HTTP"].contains(&&*http.scheme.to_uppercase()),
            "only `HTTP` is spoken",
            "remove it",
        ),
        (
            "httpHeaders",
            http.http_headers.iter().all(is_header),
            "one of these is not a valid header",
            "keep each value on one line",
        ),
    ] {
        if !is_sound {
            problems.error(at.child(field), message, help);
        }
    }
    for name in objective
        .metric_names()
        .filter(|name| !name.is_empty() && !is_selector(name))
    {
        let help = r#"write a name, or one with labels such as `loss{split="val"}`"#;
        problems.error(
            FieldPath::of("spec.objective"),
            format!("`{name}` names no Prometheus series"),
            help,
        );
    }
}

fn check_file(
    file: &FileSystemPath,
    kind: Kind,
    folder: Option<&Path>,
    at: &FieldPath,
    problems: &mut Problems,
) {
    let path = Path::new(&file.path);
    if !path.is_absolute()
        || path.components().any(|part| part == Component::ParentDir)
        || folder.and_then(Path::parent).is_none()
    {
        problems.error(
            at.child("path"),
            format!("`{}` is not an absolute path inside a folder", file.path),
            "use one such as `/var/log/katib/metrics.log`: each trial gets that folder to itself",
        );
    }
    if kind == Kind::File && file.kind != Some(PathKind::File) {
        problems.error(
            at.child("kind"),
            "the `File` collector reads one file",
            "write `File`",
        );
    }
    if kind == Kind::TensorFlowEvent && file.kind != Some(PathKind::Directory) {
        problems.error(
            at.child("kind"),
            "the `TensorFlowEvent` collector reads a folder",
            "write `Directory`",
        );
    }
}
