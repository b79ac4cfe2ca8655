//! The Pod of a revision.

use std::net::SocketAddr;

use kube::ResourceExt;
use proa_api::json::items;
use proa_api::keys;
use proa_api::serving::{InferenceService, literal};
use serde_json::{Value, json};

use super::revision::{Revision, Role, longer_timeout, pod_metadata};
use crate::model;
use crate::site::{MODELS_FOLDER, Site, push};

const PORT: u16 = 8080;
const STORAGE_URI: &str = "STORAGE_URI";
/// The fields of a component that are a Pod's.
const POD_FIELDS: [&str; 15] = [
    "affinity",
    "automountServiceAccountToken",
    "containers",
    "imagePullSecrets",
    "initContainers",
    "nodeSelector",
    "priorityClassName",
    "runtimeClassName",
    "schedulerName",
    "securityContext",
    "serviceAccountName",
    "terminationGracePeriodSeconds",
    "tolerations",
    "topologySpreadConstraints",
    "volumes",
];

/// `predictor_host` is where a transformer sends its requests.
pub fn pod(
    site: &dyn Site,
    service: &InferenceService,
    revision: &Revision,
    predictor_host: &str,
) -> Result<Value, String> {
    let (name, namespace) = (service.name_any(), service.namespace().unwrap_or_default());
    let mut spec = json!(revision.component);
    (spec.as_object_mut().expect("a component is a map"))
        .retain(|field, _| POD_FIELDS.contains(&field.as_str()));
    let mut pod = json!({"metadata": pod_metadata(service, &revision.component), "spec": spec});
    let (labels, role) = (&mut pod["metadata"]["labels"], revision.role.name());
    labels[keys::SERVICE_LABEL] = name.as_str().into();
    labels[keys::COMPONENT_LABEL] = role.into();
    if labels.get("app").is_none() {
        labels["app"] = format!("isvc.{name}-{role}").into();
    }

    match revision.model() {
        Some(model) => {
            let arguments = serve_arguments(site, service, revision);
            model::run(site, &mut pod, &namespace, &model, arguments, "")?;
            let container = &mut pod["spec"]["containers"][0];
            container["ports"] = json!([{"name": "http", "containerPort": PORT}]);
            let ready = json!({"path": "/v2/health/ready", "port": "http"});
            container["readinessProbe"] =
                json!({"httpGet": ready, "periodSeconds": 1, "timeoutSeconds": 5});
        }
        None if revision.component.containers.is_empty() => {
            return Err(format!("the {role} has no model or container"));
        }
        None => {
            let container = &mut pod["spec"]["containers"][0];
            let port = complete(container);
            if revision.role == Role::Transformer {
                add_transformer_arguments(container, &name, predictor_host, port);
            }
            if let Some(uri) = take_storage_uri(container) {
                model::mount(site, &mut pod, &namespace, &uri)?;
            }
        }
    }
    Ok(pod)
}

fn serve_arguments(
    site: &dyn Site,
    service: &InferenceService,
    revision: &Revision,
) -> Vec<String> {
    let batcher = revision.component.batcher.clone().unwrap_or_default();
    let flags = [
        (
            "listen",
            Some(SocketAddr::new(site.listen_ip(), PORT).to_string()),
        ),
        ("name", Some(service.name_any())),
        (
            "alias",
            service
                .annotations()
                .get(keys::MODEL_NAME)
                .map(|name| literal(name)),
        ),
        (
            "timeout",
            longer_timeout(&revision.component).map(|seconds| seconds.to_string()),
        ),
        (
            "max-batch-size",
            batcher.max_batch_size.map(|rows| rows.to_string()),
        ),
        (
            "max-latency",
            batcher.max_latency.map(|millis| millis.to_string()),
        ),
    ];
    let flags = flags
        .into_iter()
        .filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
    ["serve".to_owned()].into_iter().chain(flags).collect()
}

/// Gives a user's container a name, a port and a probe where it has none. Says which port.
fn complete(container: &mut Value) -> u64 {
    if container["name"].as_str().is_none_or(str::is_empty) {
        container["name"] = model::CONTAINER.into();
    }
    if container["ports"].get(0).is_none() {
        container["ports"] = json!([{"containerPort": PORT}]);
    }
    let first = &mut container["ports"][0];
    if first.get("name").is_none() {
        first["name"] = "http".into();
    }
    let (name, port) = (
        first["name"].clone(),
        first["containerPort"].as_u64().unwrap_or_default(),
    );
    let probe = &mut container["readinessProbe"];
    if probe.is_null() {
        *probe = json!({"periodSeconds": 1, "timeoutSeconds": 5});
    }
    if ["httpGet", "tcpSocket", "exec", "grpc"]
        .iter()
        .all(|way| probe.get(way).is_none())
    {
        probe["tcpSocket"] = json!({});
    }
    // Knative lets a probe leave its port out.
    for way in ["httpGet", "tcpSocket"] {
        if let Some(way) = probe.get_mut(way).filter(|way| way.get("port").is_none()) {
            way["port"] = name.clone();
        }
    }
    add_variable(container, "PORT", &port.to_string());
    port
}

fn add_variable(container: &mut Value, name: &str, value: &str) {
    if !items(&container["env"]).any(|variable| variable["name"] == name) {
        push(&mut container["env"], json!({"name": name, "value": value}));
    }
}

/// As KServe does, and the variable that Merlin gives.
fn add_transformer_arguments(container: &mut Value, name: &str, predictor_host: &str, port: u64) {
    let port = port.to_string();
    for (flag, value) in [
        ("--model_name", name),
        ("--predictor_host", predictor_host),
        ("--http_port", &port),
    ] {
        let mut given = items(&container["args"])
            .chain(items(&container["command"]))
            .filter_map(Value::as_str);
        if !given.any(|argument| argument.split('=').next() == Some(flag)) {
            drop(given);
            push(&mut container["args"], flag.into());
            push(&mut container["args"], value.into());
        }
    }
    add_variable(container, "CARAML_PREDICTOR_HOST", predictor_host);
}

/// As in KServe, the variable then names the folder that the model is put in.
fn take_storage_uri(container: &mut Value) -> Option<String> {
    let variables = container.get_mut("env")?.as_array_mut()?;
    let variable = variables
        .iter_mut()
        .find(|variable| variable["name"] == STORAGE_URI)?;
    let uri = variable["value"].as_str()?.to_owned();
    variable["value"] = MODELS_FOLDER.into();
    Some(uri)
}
