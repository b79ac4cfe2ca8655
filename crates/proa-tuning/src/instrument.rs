//! What every Pod of a trial gets: labels, variables, checkpoints and, if it trains, a collector.

use std::path::Path;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use proa_api::json::items;
use proa_api::katib::{self, CollectorKind, HttpGet, MetricsCollectorSpec, PathKind, Trial};
use proa_api::metadata::is_on;
use proa_api::{FieldPath, Problems, choices, keys};
use proa_shim::collect::{Endpoint, FileFormat, Plan, Source};
use serde_json::{Value, json};

const METRICS_VOLUME: &str = "metrics-volume";

/// `pod` is a Pod or a Pod template that conforms to its schema.
pub fn instrument(pod: &mut Value, trial: &Trial) -> Problems {
    let mut problems = Problems::new();
    let labels = &mut pod["metadata"]["labels"];
    for (key, value) in trial.labels() {
        labels[key] = value.as_str().into();
    }
    labels[keys::TRIAL_LABEL] = trial.name_any().into();

    if trial
        .spec
        .primary_pod_labels
        .iter()
        .all(|(key, value)| labels[key] == value.as_str())
    {
        let wanted = &trial.spec.primary_container_name;
        let names: Vec<&str> = items(&pod["spec"]["containers"])
            .filter_map(|found| found["name"].as_str())
            .collect();
        match names.iter().position(|name| name == wanted) {
            Some(primary) => add_collector(pod, primary, trial, &mut problems),
            None => problems.error(
                FieldPath::of("spec.containers"),
                format!("no container has the `primaryContainerName`, `{wanted}`"),
                choices(wanted, names),
            ),
        }
    }
    crate::checkpoints::mount(&mut pod["spec"], trial, &mut problems);
    for list in ["initContainers", "containers"] {
        let containers = pod["spec"].get_mut(list).and_then(Value::as_array_mut);
        containers.into_iter().flatten().for_each(add_variables);
    }
    problems
}

fn add_collector(pod: &mut Value, primary: usize, trial: &Trial, problems: &mut Problems) {
    let collector = &trial.spec.metrics_collector;
    let spec = &mut pod["spec"];
    if is_on(&trial.metadata, keys::SHELL) {
        join_into_shell(&mut spec["containers"][primary]);
    }
    let custom = collector.collector.custom_collector.as_ref();
    let added = custom.map(|container| push(&mut spec["containers"], json!(container)));
    if let Some(folder) = metrics_folder(collector) {
        share_folder(spec, primary, added, folder);
    }
    let Some(source) = source(collector, &spec["containers"][primary]) else {
        let at = FieldPath::of("spec.containers")
            .index(primary)
            .child("ports");
        return problems.error(
            at,
            "no port has the name that `httpGet.port` gives",
            "name one so, or give its number there",
        );
    };
    let plan = Plan {
        trial_uid: trial.uid().unwrap_or_default(),
        container: trial.spec.primary_container_name.clone(),
        metrics: trial.spec.objective.metric_names().cloned().collect(),
        source,
        is_judged: trial.annotations().contains_key(keys::EARLY_STOPPING),
    };
    pod["metadata"]["annotations"][keys::COLLECT] = json!(plan).to_string().into();
}

/// `None` if the port to scrape cannot be found.
fn source(spec: &MetricsCollectorSpec, primary: &Value) -> Option<Source> {
    let filters = spec.source.filter.metrics_format.clone();
    Some(
        match (
            spec.collector.kind,
            &spec.source.file_system_path,
            &spec.collector.custom_collector,
        ) {
            (Some(CollectorKind::Push | CollectorKind::None), ..) => Source::Push,
            (Some(CollectorKind::Custom), _, Some(container)) => Source::Custom {
                collector: container.name.clone(),
            },
            (Some(CollectorKind::File), Some(file), _) => {
                let format = if file.format == Some(katib::FileFormat::Json) {
                    FileFormat::Json
                } else {
                    FileFormat::Text
                };
                Source::File {
                    path: file.path.clone(),
                    format,
                    filters,
                }
            }
            (Some(CollectorKind::TensorFlowEvent), Some(folder), _) => Source::Events {
                path: folder.path.clone(),
            },
            (Some(CollectorKind::PrometheusMetric), ..) => {
                Source::Scrape(endpoint(spec.source.http_get.as_ref()?, primary)?)
            }
            _ => Source::StdOut { filters },
        },
    )
}

fn endpoint(http: &HttpGet, primary: &Value) -> Option<Endpoint> {
    let port = match http.port.as_ref()? {
        IntOrString::Int(number) => i64::from(*number),
        IntOrString::String(name) => name.parse().ok().or_else(|| {
            items(&primary["ports"]).find(|port| port["name"] == **name)?["containerPort"].as_i64()
        })?,
    };
    let headers = http
        .http_headers
        .iter()
        .map(|header| (header.name.clone(), header.value.clone()));
    Some(Endpoint {
        port: port.try_into().ok()?,
        path: http.path.clone(),
        headers: headers.collect(),
    })
}

/// The folder that holds a trial's metrics file.
pub fn metrics_folder(spec: &MetricsCollectorSpec) -> Option<&Path> {
    let file = spec.source.file_system_path.as_ref()?;
    let path = Path::new(&file.path);
    if file.kind == Some(PathKind::Directory) {
        Some(path)
    } else {
        path.parent()
    }
}

/// Mounts an empty volume over `folder`, unless the primary container has one of its own there.
fn share_folder(spec: &mut Value, primary: usize, collector: Option<usize>, folder: &Path) {
    let covering = |container: &Value| {
        let mounts = items(&container["volumeMounts"]);
        let covers = mounts.filter(|mount| {
            mount["mountPath"]
                .as_str()
                .is_some_and(|path| folder.starts_with(path))
        });
        covers
            .max_by_key(|mount| mount["mountPath"].as_str().map(str::len))
            .cloned()
    };
    let mount = covering(&spec["containers"][primary]).unwrap_or_else(|| {
        push(
            &mut spec["volumes"],
            json!({"name": METRICS_VOLUME, "emptyDir": {}}),
        );
        json!({"name": METRICS_VOLUME, "mountPath": folder})
    });
    for index in collector.into_iter().chain([primary]) {
        let container = &mut spec["containers"][index];
        if covering(container).is_none() {
            push(&mut container["volumeMounts"], mount.clone());
        }
    }
}

/// They go first, so that the container's own variables can refer to them.
fn add_variables(container: &mut Value) {
    let label = format!("metadata.labels['{}']", keys::TRIAL_LABEL);
    let ours = [
        json!({"name": keys::TRIAL_NAME_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": label}}}),
        json!({"name": keys::DB_MANAGER_VARIABLE, "value": keys::DB_MANAGER_ADDRESS}),
    ];
    let own = container["env"].take();
    let missing = ours
        .into_iter()
        .filter(|variable| !items(&own).any(|found| found["name"] == variable["name"]));
    container["env"] = missing.chain(items(&own).cloned()).collect();
}

/// Katib's joining: the words, unquoted, as one script. A leading `sh -c` or `bash -c` is reused.
fn join_into_shell(container: &mut Value) {
    let words = command_words(container);
    let (shell, script) = match words.as_slice() {
        [shell @ ("sh" | "bash"), "-c", script @ ..] => (*shell, script),
        script => ("sh", script),
    };
    let (command, args) = (json!([shell, "-c"]), json!([script.join(" ")]));
    container["command"] = command;
    container["args"] = args;
}

pub fn command_words(container: &Value) -> Vec<&str> {
    items(&container["command"])
        .chain(items(&container["args"]))
        .filter_map(Value::as_str)
        .collect()
}

/// Appends to a list that may be absent, and gives the item's index.
pub fn push(list: &mut Value, item: Value) -> usize {
    let mut items = list.as_array_mut().map(std::mem::take).unwrap_or_default();
    items.push(item);
    let index = items.len() - 1;
    *list = items.into();
    index
}
