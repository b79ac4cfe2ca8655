//! Which Pods are queued, and in what order.

use crate::{Arrival, Code, ExtensionPoint, Plugin, PodInfo, QueueKey, Status};

/// Holds back Pods that have `spec.schedulingGates`.
#[derive(Clone, Copy, Debug, Default)]
pub struct SchedulingGates;

impl Plugin for SchedulingGates {
    fn name(&self) -> &'static str {
        "SchedulingGates"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[ExtensionPoint::PreEnqueue]
    }

    fn pre_enqueue(&self, pod: &PodInfo) -> Status {
        if pod.is_gated {
            return Status::new(
                Code::UnschedulableAndUnresolvable,
                "waiting for scheduling gates",
            );
        }
        Status::SUCCESS
    }
}

/// Higher priority first, then earlier arrival.
#[derive(Clone, Copy, Debug, Default)]
pub struct PrioritySort;

impl Plugin for PrioritySort {
    fn name(&self) -> &'static str {
        "PrioritySort"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[ExtensionPoint::QueueSort]
    }

    fn queue_sort(&self, pod: &PodInfo, _: Arrival) -> QueueKey {
        QueueKey([-i64::from(pod.priority), 0, 0])
    }
}

/// Higher priority first. Among equals, the Experiment, run or other tenant that holds the smallest
/// share of the cluster goes next, and its own Pods go by arrival.
#[derive(Clone, Copy, Debug, Default)]
pub struct FairShare;

impl Plugin for FairShare {
    fn name(&self) -> &'static str {
        "FairShare"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[ExtensionPoint::QueueSort]
    }

    fn queue_sort(&self, pod: &PodInfo, arrival: Arrival) -> QueueKey {
        PrioritySort.queue_sort(pod, arrival)
    }

    fn takes_turns(&self) -> bool {
        true
    }
}
