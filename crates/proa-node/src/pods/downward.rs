//! The downward API: what a Pod may learn about itself.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Pod, ResourceFieldSelector};
use kube::ResourceExt;
use proa_api::resources::{amounts, container_requests};
use proa_api::{choices, quantity};

use super::object::containers;
use super::status::ADDRESS;
use crate::NODE_NAME;
use crate::machine::Machine;

const FIELDS: [&str; 11] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "metadata.labels['KEY']",
    "metadata.annotations['KEY']",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
const RESOURCES: [&str; 6] = [
    "limits.cpu",
    "limits.memory",
    "limits.ephemeral-storage",
    "requests.cpu",
    "requests.memory",
    "requests.ephemeral-storage",
];

/// What is wrong with a selector, and the remedy.
pub type Mistake = (String, String);

pub fn check_field(path: &str, in_volume: bool) -> Result<(), Mistake> {
    field(&Pod::default(), path, in_volume).map(drop)
}

pub fn check_resource(name: &str) -> Result<(), Mistake> {
    match RESOURCES.contains(&name) {
        true => Ok(()),
        false => Err((
            format!("`{name}` is not a resource that a Pod can read"),
            choices(name, RESOURCES),
        )),
    }
}

pub fn field(pod: &Pod, path: &str, in_volume: bool) -> Result<String, Mistake> {
    let by_key = |map: &str| {
        path.strip_prefix(map)?
            .strip_prefix("['")?
            .strip_suffix("']")
    };
    let listing = |map: &BTreeMap<String, String>| {
        let lines: Vec<_> = map
            .iter()
            .map(|(key, value)| format!("{key}={}", serde_json::Value::from(value.as_str())))
            .collect();
        lines.join("\n")
    };
    if let Some(key) = by_key("metadata.labels") {
        return Ok(pod.labels().get(key).cloned().unwrap_or_default());
    }
    if let Some(key) = by_key("metadata.annotations") {
        return Ok(pod.annotations().get(key).cloned().unwrap_or_default());
    }
    Ok(match path {
        "metadata.name" => pod.name_any(),
        "metadata.namespace" => pod.namespace().unwrap_or_default(),
        "metadata.uid" => pod.uid().unwrap_or_default(),
        "metadata.labels" if in_volume => listing(pod.labels()),
        "metadata.annotations" if in_volume => listing(pod.annotations()),
        "spec.nodeName" => NODE_NAME.into(),
        "spec.serviceAccountName" => {
            let account = pod.spec.as_ref().and_then(|spec| {
                spec.service_account_name
                    .clone()
                    .or(spec.service_account.clone())
            });
            account.unwrap_or_else(|| "default".into())
        }
        "status.hostIP" | "status.hostIPs" | "status.podIP" | "status.podIPs" => ADDRESS.into(),
        _ => {
            return Err((
                format!("`{path}` is not a field that a Pod can read"),
                choices(path, FIELDS),
            ));
        }
    })
}

/// Rounded up. An absent limit is the machine's capacity.
pub fn resource(
    pod: &Pod,
    own: &str,
    selector: &ResourceFieldSelector,
    machine: &Machine,
) -> Result<String, Mistake> {
    check_resource(&selector.resource)?;
    let name = selector
        .container_name
        .as_deref()
        .filter(|name| !name.is_empty())
        .unwrap_or(own);
    let Some((container, _)) = containers(pod).find(|(container, _)| container.name == name) else {
        return Err((
            format!("the Pod has no container `{name}`"),
            "set `containerName`".into(),
        ));
    };
    let (list, resource) = selector.resource.split_once('.').unwrap_or_default();
    let amount = match list {
        "requests" => container_requests(container)
            .get(resource)
            .copied()
            .unwrap_or(0),
        _ => {
            let limits = container
                .resources
                .as_ref()
                .and_then(|all| all.limits.as_ref())
                .map(amounts)
                .unwrap_or_default();
            limits
                .get(resource)
                .copied()
                .unwrap_or(machine.has(resource))
        }
    };
    let read = if resource == "cpu" {
        quantity::milli
    } else {
        quantity::units
    };
    // Kubernetes stores an absent divisor as zero.
    let text = selector
        .divisor
        .as_ref()
        .map(|divisor| divisor.0.as_str())
        .filter(|text| *text != "0")
        .unwrap_or("1");
    match read(text) {
        Ok(divisor @ 1..) => Ok(amount
            .unsigned_abs()
            .div_ceil(divisor.unsigned_abs())
            .to_string()),
        _ => Err((
            format!("`{text}` is not a divisor"),
            "write `1m`, `1` or `1Mi`".into(),
        )),
    }
}
