//! Pods that are of no use without each other.

use super::{PrioritySort, unresolvable};
use crate::ExtensionPoint::{self, PreFilter, QueueSort};
use crate::{
    Arrival, AttemptState, Cluster, ClusterEvent, ObjectKind, Plugin, PodInfo, PreFiltered,
    QueueKey, Status,
};

/// Has the members of a `scheduling.x-k8s.io` PodGroup placed together or not at all.
///
/// Unlike the plugin of this name in scheduler-plugins, it holds no member while others wait: the
/// gang is [planned whole](crate::Decider::decide_gang).
#[derive(Clone, Copy, Debug, Default)]
pub struct Coscheduling;

impl Plugin for Coscheduling {
    fn name(&self) -> &'static str {
        "Coscheduling"
    }

    // Configurations for the original make it the queue's order too.
    fn extension_points(&self) -> &[ExtensionPoint] {
        &[QueueSort, PreFilter]
    }

    fn queue_sort(&self, pod: &PodInfo, arrival: Arrival) -> QueueKey {
        PrioritySort.queue_sort(pod, arrival)
    }

    fn pre_filter(&self, _: &mut AttemptState, pod: &PodInfo, cluster: &Cluster) -> PreFiltered {
        match (pod.group(), cluster.gang_size(pod)) {
            (None, _) => Status::SKIP.into(),
            (Some(group), None) => unresolvable(format!("there is no PodGroup `{group}`")),
            (Some(_), Some(_)) => Status::SUCCESS.into(),
        }
    }

    fn members_needed(&self, pod: &PodInfo, cluster: &Cluster) -> usize {
        cluster
            .gang_size(pod)
            .map_or(0, |(least, placed)| least.saturating_sub(placed))
    }

    fn is_helped_by(&self, _: &PodInfo, event: &ClusterEvent<'_>, _: &Cluster) -> bool {
        matches!(event, ClusterEvent::Changed(ObjectKind::PodGroup))
    }
}
