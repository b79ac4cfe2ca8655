//! The `scale` subresource: a Deployment's `spec.replicas`, seen as an `autoscaling/v1` Scale.

use serde_json::{Value, json};

use crate::object::Json;
use crate::status::{Failure, Result};

pub(super) fn of(deployment: &Value) -> Value {
    let mut metadata = json!({});
    for field in [
        "name",
        "namespace",
        "uid",
        "resourceVersion",
        "creationTimestamp",
    ] {
        metadata.set(field, deployment["metadata"][field].clone());
    }
    let status = json!({
        "replicas": deployment.at("status.replicas").as_i64().unwrap_or(0),
        "selector": selector_text(deployment.at("spec.selector")),
    });
    let spec = json!({"replicas": deployment.at("spec.replicas")});
    json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata, "spec": spec, "status": status})
}

/// `deployment` with the replicas of `scale`. Go clients leave out a 0.
pub(super) fn applied(deployment: &Value, scale: &Value) -> Result<Value> {
    let replicas = match scale.at("spec.replicas") {
        Value::Null => Some(0),
        number => number.as_i64().and_then(|n| i32::try_from(n).ok()),
    };
    let replicas =
        replicas.ok_or_else(|| Failure::bad_request("spec.replicas must be a whole number"))?;
    let mut deployment = deployment.clone();
    deployment.child("spec").set("replicas", replicas);
    Ok(deployment)
}

fn selector_text(selector: &Value) -> String {
    let labels = selector["matchLabels"].entries();
    let labels = labels.map(|(key, value)| format!("{key}={}", value.text()));
    let expressions = selector["matchExpressions"].items().iter().map(|one| {
        let key = one["key"].text();
        let values: Vec<&str> = one["values"].items().iter().map(Json::text).collect();
        match one["operator"].text() {
            "Exists" => key.into(),
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        }
    });
    labels.chain(expressions).collect::<Vec<_>>().join(",")
}
