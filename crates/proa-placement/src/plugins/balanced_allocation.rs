//! Nodes whose resources are used evenly.

use serde::Deserialize;

use super::{Weighted, skip_unless};
use crate::ExtensionPoint::{self, PreScore, Score};
use crate::{AttemptState, Cluster, MAX_SCORE, NodeInfo, Plugin, PodInfo, Status};

/// Prefers nodes on which the Pod leaves the same fraction of CPU and of memory in use.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Written")]
pub struct NodeResourcesBalancedAllocation {
    /// Empty for CPU and memory.
    resources: Vec<Weighted>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    resources: Vec<Weighted>,
}

impl TryFrom<Written> for NodeResourcesBalancedAllocation {
    type Error = &'static str;

    fn try_from(Written { resources }: Written) -> Result<Self, Self::Error> {
        match resources.iter().all(|one| one.weight <= 1) {
            true => Ok(Self { resources }),
            false => Err("each resource's `weight` must be 1"),
        }
    }
}

#[inline]
fn fraction(used: i64, asked: i64, has: i64) -> Option<f64> {
    (has > 0).then(|| (used.saturating_add(asked) as f64 / has as f64).min(1.0))
}

#[inline]
fn deviation(fractions: &[f64]) -> f64 {
    match fractions {
        [] | [_] => 0.0,
        [one, other] => ((one - other) / 2.0).abs(),
        _ => {
            let count = fractions.len() as f64;
            let mean = fractions.iter().sum::<f64>() / count;
            (fractions
                .iter()
                .map(|one| (one - mean) * (one - mean))
                .sum::<f64>()
                / count)
                .sqrt()
        }
    }
}

impl Plugin for NodeResourcesBalancedAllocation {
    fn name(&self) -> &'static str {
        "NodeResourcesBalancedAllocation"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PreScore, Score]
    }

    fn pre_score(
        &self,
        _: &mut AttemptState,
        pod: &PodInfo,
        _: &[&NodeInfo],
        _: &Cluster,
    ) -> Status {
        skip_unless(match self.resources.as_slice() {
            [] => pod.requests.milli_cpu > 0 || pod.requests.memory > 0,
            resources => resources.iter().any(|one| pod.requests.get(&one.name) > 0),
        })
    }

    fn score(
        &self,
        _: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        _: &Cluster,
    ) -> Result<i64, String> {
        let (used, asked, has) = (node.requested(), &pod.requests, node.allocatable());
        let spread = if self.resources.is_empty() {
            let both = fraction(used.milli_cpu, asked.milli_cpu, has.milli_cpu).zip(fraction(
                used.memory,
                asked.memory,
                has.memory,
            ));
            both.map_or(0.0, |(cpu, memory)| deviation(&[cpu, memory]))
        } else {
            let counted = self
                .resources
                .iter()
                .filter(|one| one.counts_for(asked.get(&one.name)));
            let fractions = counted.filter_map(|Weighted { name, .. }| {
                fraction(used.get(name), asked.get(name), has.get(name))
            });
            deviation(&fractions.collect::<Vec<_>>())
        };
        Ok(((1.0 - spread) * MAX_SCORE as f64) as i64)
    }
}
