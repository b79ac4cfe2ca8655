//! Keeps whole GPU nodes free for the jobs that need them.

use serde::Deserialize;

use super::{percentage, skip_unless};
use crate::ExtensionPoint::{self, PreScore, Score};
use crate::{AttemptState, Cluster, MAX_SCORE, NodeInfo, Plugin, PodInfo, Resources, Status};

/// Sends a Pod that asks for GPUs to the node that it leaves the fewest free on, and any other Pod
/// to a node that has none. It skips where no fitting node has any.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GpuPacking {
    resources: Vec<String>,
}

impl Default for GpuPacking {
    fn default() -> Self {
        Self {
            resources: ["nvidia.com/gpu", "amd.com/gpu"].map(String::from).into(),
        }
    }
}

impl GpuPacking {
    fn count(&self, amounts: &Resources) -> i64 {
        self.resources
            .iter()
            .map(|name| amounts.get(name))
            .fold(0, i64::saturating_add)
    }
}

impl Plugin for GpuPacking {
    fn name(&self) -> &'static str {
        "GpuPacking"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PreScore, Score]
    }

    fn pre_score(
        &self,
        _: &mut AttemptState,
        _: &PodInfo,
        nodes: &[&NodeInfo],
        _: &Cluster,
    ) -> Status {
        skip_unless(nodes.iter().any(|node| self.count(node.allocatable()) > 0))
    }

    /// What the Pod might strand there; less is better. Work without GPUs does least harm where
    /// they are all in use.
    fn score(
        &self,
        _: &AttemptState,
        _: &PodInfo,
        node: &NodeInfo,
        _: &Cluster,
    ) -> Result<i64, String> {
        let has = self.count(node.allocatable());
        Ok((has - self.count(node.requested()))
            .max(0)
            .saturating_add((has > 0).into()))
    }

    /// The best nodes lead by half the range, so that a preference for empty nodes cannot undo it.
    fn normalize_scores(&self, _: &AttemptState, _: &[&NodeInfo], scores: &mut [i64]) {
        let (least, most) = (
            scores.iter().copied().min().unwrap_or(0),
            scores.iter().copied().max().unwrap_or(0),
        );
        for score in scores {
            *score = if *score == least {
                MAX_SCORE
            } else {
                percentage(most - *score, most - least) / 2
            };
        }
    }
}
