//! Nodes that keep Pods away.

use std::borrow::Cow;

use super::scale_to_highest;
use crate::ExtensionPoint::{self, Filter, PreScore, Score};
use crate::{
    AttemptState, Cluster, Code, MAX_SCORE, NodeInfo, Plugin, PodInfo, Reasons, Taint, TaintEffect,
};

static CORDON: Taint = Taint {
    key: Cow::Borrowed("node.kubernetes.io/unschedulable"),
    value: String::new(),
    effect: TaintEffect::NoSchedule,
};

/// Rejects a cordoned node, unless the Pod tolerates `node.kubernetes.io/unschedulable`.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeUnschedulable;

impl Plugin for NodeUnschedulable {
    fn name(&self) -> &'static str {
        "NodeUnschedulable"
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
            return reasons.unresolvable("node(s) were unschedulable");
        }
        Code::Success
    }

    fn heeds_events(&self) -> bool {
        false
    }

    fn rules_out(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        node.is_cordoned() && !pod.tolerates(&CORDON)
    }

    fn remedy(&self, _: &AttemptState, _: &PodInfo, node: &NodeInfo) -> Option<String> {
        Some(format!("run `kubectl uncordon {}`", node.name()))
    }
}

/// The first taint that bars the Pod from the node.
#[inline]
pub(super) fn keeps_out<'a>(node: &'a NodeInfo, pod: &PodInfo) -> Option<&'a Taint> {
    node.taints()
        .iter()
        .find(|taint| taint.effect != TaintEffect::PreferNoSchedule && !pod.tolerates(taint))
}

/// Rejects nodes with a taint that the Pod does not tolerate, and avoids those whose taint is only a preference.
#[derive(Clone, Copy, Debug, Default)]
pub struct TaintToleration;

impl Plugin for TaintToleration {
    fn name(&self) -> &'static str {
        "TaintToleration"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[Filter, PreScore, Score]
    }

    fn filter(
        &self,
        _: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        if self.rules_out(pod, node) {
            return reasons.unresolvable("node(s) had untolerated taint(s)");
        }
        Code::Success
    }

    fn heeds_events(&self) -> bool {
        false
    }

    fn rules_out(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        keeps_out(node, pod).is_some()
    }

    fn remedy(&self, _: &AttemptState, pod: &PodInfo, node: &NodeInfo) -> Option<String> {
        let Taint { key, value, effect } = keeps_out(node, pod)?;
        Some(format!(
            "tolerate the taint {key}{}{value}:{effect:?}",
            if value.is_empty() { "" } else { "=" }
        ))
    }

    fn score(
        &self,
        _: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        _: &Cluster,
    ) -> Result<i64, String> {
        let counts =
            |taint: &&Taint| taint.effect == TaintEffect::PreferNoSchedule && !pod.tolerates(taint);
        Ok(node.taints().iter().filter(counts).count() as i64)
    }

    fn normalize_scores(&self, _: &AttemptState, _: &[&NodeInfo], scores: &mut [i64]) {
        scale_to_highest(scores);
        for score in scores {
            *score = MAX_SCORE - *score;
        }
    }
}
