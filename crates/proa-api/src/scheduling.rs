//! PodGroups, which `k8s-openapi` lacks, and the marks that a Pod gets when it loses its place.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::Value;

use crate::declare::record;
use crate::{FieldPath, Problems};

pub const API_VERSION: &str = "scheduling.x-k8s.io/v1alpha1";
/// The reason of a victim's condition `DisruptionTarget`.
pub const PREEMPTED: &str = "PreemptionByScheduler";
/// How often work is submitted again, at no cost to its retries, after its Pod lost its place.
pub const MOST_RESUBMISSIONS: u32 = 20;

record!(PodGroupSpec {
    min_member: Option<i32>,
    min_resources: BTreeMap<String, Quantity>,
    schedule_timeout_seconds: Option<i32>,
});

record!(PodGroupStatus {
    phase: String,
    occupied_by: String,
    running: i32,
    succeeded: i32,
    failed: i32,
    schedule_start_time: Option<Time>,
});

pub fn check_group(group: &Value) -> Problems {
    let (mut problems, spec, at) = (Problems::new(), &group["spec"], FieldPath::of("spec"));
    if spec["minMember"].as_i64().is_some_and(|least| least < 1) {
        problems.error(
            at.child("minMember"),
            "a gang needs a member",
            "use 1 or more",
        );
    }
    for (field, instead) in [
        (
            "minResources",
            "the members' own requests are planned together",
        ),
        (
            "scheduleTimeoutSeconds",
            "a gang holds nothing while it waits",
        ),
    ] {
        if !spec[field].is_null() {
            problems.warn(
                at.child(field),
                format!("`{field}` has no effect on proa's scheduler"),
                instead,
            );
        }
    }
    problems
}

/// Whether a kubelet would not start the Pod, since its node was not as the scheduler had seen it.
pub fn was_rejected(pod: &Pod) -> bool {
    let status = pod
        .status
        .as_ref()
        .filter(|status| status.phase.as_deref() == Some("Failed"));
    status
        .and_then(|status| status.reason.as_deref())
        .is_some_and(|reason| {
            reason.starts_with("OutOf")
                || ["NodeAffinity", "NodePorts", "UnexpectedAdmissionError"].contains(&reason)
        })
}

/// Whether the Pod is being deleted to make room for another.
pub fn was_preempted(pod: &Pod) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_some()
        && conditions.any(|one| {
            one.type_ == "DisruptionTarget"
                && one.status == "True"
                && one.reason.as_deref() == Some(PREEMPTED)
        })
}
