//! The columns of the kinds that serve models, and of what they are made of.

use serde_json::Value;

use super::{AGE, CONTAINERS, Column, IMAGES, NAME};
use super::{computed, count, duration, field, joined, phase, scalar, wide};
use crate::object::Json;

const URL: Column = field("URL", "status.url");
const READY: Column = computed("Ready", |object| ready(object, "status"));
const WHY: Column = wide(computed("Message", |object| ready(object, "message")));

pub(crate) const DEPLOYMENT: &[Column] = &[
    NAME,
    computed("Ready", |deployment| {
        let ready = count(deployment, "status.readyReplicas");
        format!("{ready}/{}", count(deployment, "spec.replicas"))
    }),
    computed("Up-to-date", |deployment| {
        count(deployment, "status.updatedReplicas").to_string()
    }),
    computed("Available", |deployment| {
        count(deployment, "status.availableReplicas").to_string()
    }),
    AGE,
    CONTAINERS,
    IMAGES,
    wide(computed("Selector", |deployment| {
        pairs(deployment.at("spec.selector.matchLabels"))
    })),
];

pub(crate) const SERVICE: &[Column] = &[
    NAME,
    field("Type", "spec.type"),
    field("Cluster-IP", "spec.clusterIP"),
    computed("External-IP", |service| {
        joined(service.at("spec.externalIPs"), scalar)
    }),
    computed("Port(s)", |service| {
        joined(service.at("spec.ports"), |port| {
            let outer = port["nodePort"].as_i64().map(|outer| format!(":{outer}"));
            let (outer, protocol) = (outer.unwrap_or_default(), port["protocol"].text());
            format!("{}{outer}/{protocol}", port["port"])
        })
    }),
    AGE,
    wide(computed("Selector", |service| {
        pairs(service.at("spec.selector"))
    })),
];

pub(crate) const BUDGET: &[Column] = &[
    NAME,
    field("Min Available", "spec.minAvailable"),
    field("Max Unavailable", "spec.maxUnavailable"),
    AGE,
];

pub(crate) const INFERENCE_SERVICE: &[Column] = &[
    NAME,
    URL,
    READY,
    computed("Replicas", |service| {
        let predictor = service.at("status.components.predictor");
        let ready = count(predictor, "readyReplicas");
        format!("{ready}/{}", count(predictor, "replicas"))
    }),
    AGE,
    WHY,
];

pub(crate) const MODEL_ENDPOINT: &[Column] = &[
    NAME,
    URL,
    READY,
    computed("Traffic", |endpoint| {
        joined(endpoint.at("status.active.destinations"), |one| {
            format!("{}={}", one["service"].text(), count(one, "weight"))
        })
    }),
    AGE,
    wide(field("Mirror", "status.active.mirror")),
    WHY,
];

pub(crate) const PREDICTION_JOB: &[Column] = &[
    NAME,
    computed("Status", phase),
    computed("Shards", |job| {
        let finished = count(job, "status.finishedShards");
        match job.at("spec.shards").as_u64() {
            Some(shards) => format!("{finished}/{shards}"),
            None => finished.to_string(),
        }
    }),
    computed("Duration", duration),
    AGE,
    wide(field("Message", "status.message")),
];

pub(crate) const MODEL_TASK: &[Column] = &[
    NAME,
    computed("Status", phase),
    field("Version", "status.version"),
    computed("Duration", duration),
    AGE,
    wide(field("Message", "status.message")),
];

/// A field of the condition `Ready`.
fn ready(object: &Value, field: &str) -> String {
    let mut conditions = object.at("status.conditions").items().iter();
    let ready = conditions.find(|condition| condition["type"] == "Ready");
    ready.map(|ready| scalar(&ready[field])).unwrap_or_default()
}

fn pairs(labels: &Value) -> String {
    let pairs = labels.entries();
    let pairs = pairs.map(|(key, value)| format!("{key}={}", value.text()));
    pairs.collect::<Vec<_>>().join(",")
}
