//! What a Pod's object says, whichever of its parts are absent.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Pod, Volume};
use proa_api::resources::{Amounts, pod_requests};

const DEFAULT_GRACE_SECONDS: i64 = 30;

/// In the order of a shim's list, each with whether it is an init container.
pub fn containers(pod: &Pod) -> impl Iterator<Item = (&Container, bool)> {
    pod.spec.iter().flat_map(|spec| {
        let init = spec
            .init_containers
            .iter()
            .flatten()
            .map(|container| (container, true));
        init.chain(spec.containers.iter().map(|container| (container, false)))
    })
}

pub fn grace(pod: &Pod) -> Duration {
    let seconds = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.termination_grace_period_seconds);
    Duration::from_secs(
        seconds
            .unwrap_or(DEFAULT_GRACE_SECONDS)
            .max(0)
            .unsigned_abs(),
    )
}

pub fn volumes(pod: &Pod) -> &[Volume] {
    let declared = pod.spec.as_ref().and_then(|spec| spec.volumes.as_deref());
    declared.unwrap_or_default()
}

pub fn requests(pod: &Pod) -> Amounts {
    pod.spec.as_ref().map(pod_requests).unwrap_or_default()
}

pub fn runs_for_ever(pod: &Pod) -> bool {
    (pod.spec.as_ref()).is_some_and(|spec| spec.restart_policy.as_deref() == Some("Always"))
}

/// When the last of its containers ended.
pub fn ended_at(pod: &Pod) -> Option<jiff::Timestamp> {
    let containers = pod.status.as_ref()?.container_statuses.iter().flatten();
    let ends = containers.filter_map(|one| one.state.as_ref()?.terminated.as_ref());
    ends.filter_map(|end| Some(end.finished_at.as_ref()?.0))
        .max()
}

/// Empty if it has none.
pub fn phase(pod: &Pod) -> &str {
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    phase.unwrap_or_default()
}

pub fn is_finished(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

/// Whether the API server waits for the node to confirm the deletion.
pub fn awaits_deletion(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
        && pod.metadata.deletion_grace_period_seconds != Some(0)
}
