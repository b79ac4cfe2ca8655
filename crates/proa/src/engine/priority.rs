//! Gives a new Pod the priority of its class, as Kubernetes' admission does.

use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::{Api, Client};
use proa_api::metadata::is_dns_name;
use serde_json::Value;

/// A file written for a cluster must still run here, so a class that does not exist changes nothing.
pub async fn resolve(client: &Client, pod: &mut Value) {
    let Some(name) = pod["spec"]["priorityClassName"]
        .as_str()
        .filter(|name| is_dns_name(name))
    else {
        return;
    };
    if let Ok(class) = Api::<PriorityClass>::all(client.clone()).get(name).await {
        pod["spec"]["priority"] = class.value.into();
        if pod["spec"]["preemptionPolicy"].is_null() {
            pod["spec"]["preemptionPolicy"] = class.preemption_policy.into();
        }
    }
}
