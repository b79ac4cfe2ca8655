//! A container's log, which the node supplies.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use proa_api::{choices, keys};
use serde_json::Value;

use super::Call;
use crate::hooks::LogRequest;
use crate::status::{Failure, Result};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// Katib's SDK asks this container for a trial's log, since under Katib it repeats that.
const KATIB_SIDECAR: &str = "metrics-logger-and-collector";

pub(super) async fn logs(call: Call) -> Result<Response> {
    let options = &call.options;
    options.allow(&[
        "container",
        "follow",
        "limitBytes",
        "previous",
        "stream",
        "tailLines",
    ])?;
    options.choice("stream", &["All"])?;
    let record = call.stored()?;
    let pod: Pod = serde_json::from_slice(&record.json).map_err(|error| record.damaged(error))?;
    let request = LogRequest {
        container: container(&pod, options.text("container"))?,
        follow: options.flag("follow")?,
        previous: options.flag("previous")?,
        tail_lines: options.number("tailLines")?,
        limit_bytes: options.number("limitBytes")?,
        pod,
    };
    let hook = call
        .hooks
        .logs
        .as_ref()
        .ok_or_else(|| Failure::bad_request("this server has no node to read logs from"))?;
    let log = hook(request).await.map_err(Failure::bad_request)?;
    Ok(([(CONTENT_TYPE, "text/plain")], Body::from_stream(log)).into_response())
}

/// The container asked for; else the one that kubectl would choose.
fn container(pod: &Pod, asked: &str) -> Result<String> {
    let containers = pod.spec.iter().flat_map(|spec| {
        spec.containers
            .iter()
            .chain(spec.init_containers.iter().flatten())
    });
    let names: Vec<&str> = containers
        .map(|container| container.name.as_str())
        .collect();
    let annotated = pod
        .metadata
        .annotations
        .as_ref()
        .and_then(|all| all.get(DEFAULT_CONTAINER));
    let plan = pod
        .annotations()
        .get(keys::COLLECT)
        .and_then(|text| serde_json::from_str::<Value>(text).ok());
    let asked = match plan.as_ref().and_then(|plan| plan["container"].as_str()) {
        Some(primary) if asked == KATIB_SIDECAR && !names.contains(&asked) => primary,
        _ => asked,
    };
    let chosen = match asked {
        "" => annotated
            .map(String::as_str)
            .filter(|name| names.contains(name))
            .or(names.first().copied()),
        asked => names.contains(&asked).then_some(asked),
    };
    chosen.map(String::from).ok_or_else(|| {
        Failure::bad_request(format!(
            "the Pod has no container `{asked}`; {}",
            choices(asked, names.iter().copied())
        ))
    })
}
