//! Pods that choose their nodes.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as core;
use proa_api::schema::Schema;
use serde::Deserialize;

use super::{scale_to_highest, skip_unless};
use crate::ExtensionPoint::{self, Filter, PreFilter, PreScore, Score};
use crate::affinity::Affinity;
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

    fn heeds_events(&self) -> bool {
        false
    }

    fn rules_out(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        pod.node_name
            .as_deref()
            .is_some_and(|name| *name != **node.name())
    }
}

/// Applies `spec.nodeSelector` and node affinity, with any that the profile adds. It skips Pods
/// that have neither.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Written")]
pub struct NodeAffinity {
    added: Affinity,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Written {
    added_affinity: serde_json::Value,
}

impl TryFrom<Written> for NodeAffinity {
    type Error = String;

    fn try_from(Written { mut added_affinity }: Written) -> Result<Self, String> {
        // Kubernetes' own types pass over a misspelt field.
        let problems = Some(&mut added_affinity)
            .filter(|written| !written.is_null())
            .map(|written| Schema::of_type::<core::NodeAffinity>().conform(written));
        if let Some(problem) = problems.iter().flat_map(|all| all.errors()).next() {
            return Err(format!("addedAffinity.{problem}"));
        }
        let added: Option<core::NodeAffinity> =
            serde_json::from_value(added_affinity).map_err(|error| error.to_string())?;
        Ok(Self {
            added: Affinity::new(added.as_ref()),
        })
    }
}

impl Plugin for NodeAffinity {
    fn name(&self) -> &'static str {
        "NodeAffinity"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PreFilter, Filter, PreScore, Score]
    }

    fn pre_filter(&self, _: &mut AttemptState, pod: &PodInfo, _: &Cluster) -> PreFiltered {
        if !pod.affinity.has_requirements() && !self.added.has_requirements() {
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
        if !self.added.allows(node) {
            return reasons.unresolvable("node(s) didn't match scheduler-enforced node affinity");
        } else if !pod.selects(node) {
            return reasons.unresolvable("node(s) didn't match Pod's node affinity/selector");
        }
        Code::Success
    }

    fn heeds_events(&self) -> bool {
        false
    }

    fn rules_out(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        !pod.selects(node) || !self.added.allows(node)
    }

    fn remedy(&self, _: &AttemptState, pod: &PodInfo, node: &NodeInfo) -> Option<String> {
        Some(match self.added.allows(node) {
            true => format!(
                "drop its demand for {}, or label the node so",
                pod.describe_selection()
            ),
            false => format!(
                "use another `schedulerName`, since this one demands {}",
                self.added.describe()
            ),
        })
    }

    fn pre_score(
        &self,
        _: &mut AttemptState,
        pod: &PodInfo,
        _: &[&NodeInfo],
        _: &Cluster,
    ) -> Status {
        skip_unless(pod.affinity.has_preferences() || self.added.has_preferences())
    }

    fn score(
        &self,
        _: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        _: &Cluster,
    ) -> Result<i64, String> {
        Ok(pod.affinity.preference(node) + self.added.preference(node))
    }

    fn normalize_scores(&self, _: &AttemptState, _: &[&NodeInfo], scores: &mut [i64]) {
        scale_to_highest(scores);
    }
}
