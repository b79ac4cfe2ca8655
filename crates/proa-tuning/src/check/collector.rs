//! How metrics are collected.

use std::path::{Component, Path};

use proa_api::katib::{
    CollectorKind as Kind, FileFormat, FileSystemPath, MetricsCollectorSpec, PathKind,
};
use proa_api::{FieldPath, Problems};

use crate::instrument::metrics_folder;

const MOST_FILTERS: usize = 32;

pub fn check(spec: &mut MetricsCollectorSpec, at: &FieldPath, problems: &mut Problems) {
    let kind = spec.collector.kind.get_or_insert(Kind::StdOut);
    match *kind {
        // The name that Katib gave it up to v0.17.
        Kind::None => *kind = Kind::Push,
        Kind::TensorFlowEvent | Kind::PrometheusMetric => {
            let message = format!("the collector `{kind:?}` is not supported");
            return problems.error(
                at.join("collector.kind"),
                message,
                "use `StdOut`, `File`, `Custom` or `Push`",
            );
        }
        _ => {}
    }
    let kind = *kind;
    if kind == Kind::File {
        let file = spec.source.file_system_path.get_or_insert_default();
        file.kind.get_or_insert(PathKind::File);
        file.format.get_or_insert(FileFormat::Text);
        if file.path.is_empty() {
            file.path = "/var/log/katib/metrics.log".into();
        }
    }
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
            matches!(kind, Kind::File | Kind::Custom),
        ),
        (
            "source.filter",
            !filters.is_empty(),
            matches!(kind, Kind::StdOut | Kind::File) && !is_json,
        ),
        ("source.httpGet", source.http_get.is_some(), false),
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
}
