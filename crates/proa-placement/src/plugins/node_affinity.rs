//! Pods that choose their nodes.

use std::collections::BTreeSet;

use super::scale_to_highest;
use crate::ExtensionPoint::{self, Filter, PreFilter, PreScore, Score};
use crate::{AttemptState, Cluster, Code, NodeInfo, Plugin, PodInfo, PreFiltered, Reasons, Status};

/// Rejects every node but the one in `spec.nodeName`, if that is set.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeName;

impl Plugin for NodeName {
    fn name(&self) -> &'static str {
        "NodeName"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[Filter]
    }

    fn filter(
        &self,
        _: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        if self.rules_out(pod, node) {
            return reasons.unresolvable("node(s) didn't match the requested node name");
        }
        Code::Success
    }

    fn rules_out(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        pod.node_name
            .as_deref()
            .is_some_and(|name| *name != **node.name())
    }
}

/// Applies `spec.nodeSelector` and node affinity. It skips Pods that have neither.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeAffinity;

impl Plugin for NodeAffinity {
    fn name(&self) -> &'static str {
        "NodeAffinity"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PreFilter, Filter, PreScore, Score]
    }

    fn pre_filter(&self, _: &mut AttemptState, pod: &PodInfo, _: &Cluster) -> PreFiltered {
        if !pod.affinity.has_requirements() {
            return Status::SKIP.into();
        }
        let only_nodes = pod.affinity.named_nodes();
        if only_nodes.as_ref().is_some_and(BTreeSet::is_empty) {
            return Status::new(
                Code::UnschedulableAndUnresolvable,
                "pod affinity terms conflict",
            )
            .into();
        }
        PreFiltered {
            status: Status::SUCCESS,
            only_nodes,
        }
    }

    fn filter(
        &self,
        _: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        if self.rules_out(pod, node) {
            return reasons.unresolvable("node(s) didn't match Pod's node affinity/selector");
        }
        Code::Success
    }

    fn rules_out(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        !pod.selects(node)
    }

    fn pre_score(&self, _: &mut AttemptState, pod: &PodInfo, _: &[&NodeInfo]) -> Status {
        if pod.affinity.has_preferences() {
            Status::SUCCESS
        } else {
            Status::SKIP
        }
    }

    fn score(&self, _: &AttemptState, pod: &PodInfo, node: &NodeInfo) -> Result<i64, String> {
        Ok(pod.affinity.preference(node))
    }

    fn normalize_scores(&self, _: &AttemptState, _: &[&NodeInfo], scores: &mut [i64]) {
        scale_to_highest(scores);
    }
}
