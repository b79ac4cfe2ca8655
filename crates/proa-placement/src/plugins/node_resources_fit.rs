//! Room on a node.

use proa_api::resources;
use serde::Deserialize;

use super::{Weighted, percentage};
use crate::ExtensionPoint::{self, Filter, PreFilter, PreScore, Score};
use crate::{AttemptState, Cluster, Code, MAX_SCORE, NodeInfo, Plugin, PodInfo, Reasons};

/// Rejects nodes without room for the Pod's requests, and by default prefers those with the most
/// CPU and memory left.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeResourcesFit {
    ignored_resources: Vec<String>,
    ignored_resource_groups: Vec<String>,
    scoring_strategy: Strategy,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenStrategy")]
struct Strategy {
    kind: Kind,
    resources: Vec<Weighted>,
    /// A score for each of some utilisations, in their order.
    shape: Vec<(i64, i64)>,
    /// CPU and memory count alike, and nothing else does.
    is_plain: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
enum Kind {
    #[default]
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct WrittenStrategy {
    r#type: Kind,
    resources: Vec<Weighted>,
    requested_to_capacity_ratio: Ratio,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Ratio {
    shape: Vec<Point>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Point {
    utilization: u8,
    score: u8,
}

impl Default for Strategy {
    fn default() -> Self {
        Self::try_from(WrittenStrategy::default()).expect("the defaults are valid")
    }
}

impl TryFrom<WrittenStrategy> for Strategy {
    type Error = &'static str;

    fn try_from(written: WrittenStrategy) -> Result<Self, Self::Error> {
        let (kind, points) = (written.r#type, written.requested_to_capacity_ratio.shape);
        let mut resources = if written.resources.is_empty() {
            Weighted::cpu_and_memory()
        } else {
            written.resources
        };
        resources
            .iter_mut()
            .for_each(|one| one.weight = one.weight.max(1));
        if resources.iter().any(|one| one.weight > 100) {
            return Err("a resource's `weight` is from 1 to 100");
        } else if points.is_empty() == (kind == Kind::RequestedToCapacityRatio) {
            return Err(
                "the type `RequestedToCapacityRatio`, and no other, needs `requestedToCapacityRatio.shape`",
            );
        } else if !points.is_sorted_by(|one, next| one.utilization < next.utilization)
            || points
                .iter()
                .any(|one| one.utilization > 100 || one.score > 10)
        {
            return Err("a shape's `utilization` rises up to 100, and its `score` is from 0 to 10");
        }
        let is_plain = resources
            .iter()
            .map(|one| (&*one.name, one.weight))
            .eq([("cpu", 1), ("memory", 1)]);
        let shape = points
            .iter()
            .map(|one| (one.utilization.into(), i64::from(one.score) * 10))
            .collect();
        Ok(Self {
            kind,
            resources,
            shape,
            is_plain,
        })
    }
}

impl Strategy {
    #[inline]
    fn score(&self, used: i64, has: i64) -> i64 {
        match self.kind {
            Kind::LeastAllocated => percentage((has - used).max(0), has),
            Kind::MostAllocated => percentage(used.min(has), has),
            Kind::RequestedToCapacityRatio => self.on_shape(percentage(used.min(has), has)),
        }
    }

    fn on_shape(&self, utilization: i64) -> i64 {
        let next = self.shape.partition_point(|(at, _)| *at < utilization);
        match (
            next.checked_sub(1).map(|before| self.shape[before]),
            self.shape.get(next).copied(),
        ) {
            (Some((from, low)), Some((to, high))) => {
                low + (high - low) * (utilization - from) / (to - from)
            }
            (Some((_, score)), None) | (None, Some((_, score))) => score,
            (None, None) => MAX_SCORE,
        }
    }
}

impl NodeResourcesFit {
    /// Only a resource with a domain of its own can be ignored.
    fn ignores(&self, name: &str) -> bool {
        name.split_once('/').is_some_and(|(group, _)| {
            !group.ends_with("kubernetes.io")
                && (self.ignored_resources.iter().any(|one| one == name)
                    || self.ignored_resource_groups.iter().any(|one| one == group))
        })
    }

    /// The Pod's requests that exceed what the node has left.
    fn shortages<'a>(
        &'a self,
        pod: &'a PodInfo,
        node: &'a NodeInfo,
    ) -> impl Iterator<Item = (&'a str, i64)> {
        pod.requests
            .iter()
            .filter(|(name, amount)| *amount > node.free(name) && !self.ignores(name))
    }
}

impl Plugin for NodeResourcesFit {
    fn name(&self) -> &'static str {
        "NodeResourcesFit"
    }

    // `PodInfo` already holds what PreFilter and PreScore would work out. They count all the same.
    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PreFilter, Filter, PreScore, Score]
    }

    fn filter(
        &self,
        _: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        let mut code = Code::Success;
        if is_full(node) {
            reasons.add("Too many pods");
            code = Code::Unschedulable;
        }
        if pod
            .requests
            .fit_plainly(node.allocatable(), node.requested())
        {
            return code;
        }
        for (name, amount) in self.shortages(pod, node) {
            reasons.add_joined("Insufficient ", name);
            if amount > node.allocatable().get(name) {
                code = Code::UnschedulableAndUnresolvable;
            } else if code == Code::Success {
                code = Code::Unschedulable;
            }
        }
        code
    }

    fn heeds_events(&self) -> bool {
        false
    }

    fn rules_out(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        is_full(node) || self.shortages(pod, node).next().is_some()
    }

    fn remedy(&self, _: &AttemptState, pod: &PodInfo, node: &NodeInfo) -> Option<String> {
        let change = |(name, asked): (&str, i64)| {
            let (free, has) = (node.free(name).max(0), node.allocatable().get(name));
            let [less, more, all] =
                [free, asked - free, has].map(|amount| resources::format(name, amount));
            match (asked > has, free) {
                (true, _) if has == 0 => format!("ask for no {name}, since the node has none"),
                (true, _) => {
                    format!("ask for at most {all} of {name}, which is all that the node has")
                }
                (false, 0) => format!("free {more} of {name}"),
                (false, _) => format!("ask for at most {less} of {name}, or free {more} more"),
            }
        };
        let slot =
            is_full(node).then(|| format!("end one of the node's {} Pods", node.pods().len()));
        Some(
            self.shortages(pod, node)
                .map(change)
                .chain(slot)
                .collect::<Vec<_>>()
                .join("; "),
        )
    }

    fn score(
        &self,
        _: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        _: &Cluster,
    ) -> Result<i64, String> {
        let (strategy, has, used, asked) = (
            &self.scoring_strategy,
            node.allocatable(),
            node.scored_requested(),
            &pod.scored_requests,
        );
        let is_shaped = strategy.kind == Kind::RequestedToCapacityRatio;
        if strategy.is_plain && !is_shaped && has.milli_cpu > 0 && has.memory > 0 {
            let cpu = strategy.score(
                used.milli_cpu.saturating_add(asked.milli_cpu),
                has.milli_cpu,
            );
            return Ok((cpu
                + strategy.score(used.memory.saturating_add(asked.memory), has.memory))
                / 2);
        }
        let (mut sum, mut weights) = (0, 0);
        for resource in &strategy.resources {
            let name = &*resource.name;
            let (used, asked) = if matches!(name, "cpu" | "memory") {
                (used, asked)
            } else {
                (node.requested(), &pod.requests)
            };
            if has.get(name) > 0 && resource.counts_for(asked.get(name)) {
                let score = strategy.score(
                    used.get(name).saturating_add(asked.get(name)),
                    has.get(name),
                );
                // A shape's mean leaves out zeros.
                let weight = if is_shaped && score == 0 {
                    0
                } else {
                    i64::from(resource.weight)
                };
                (sum, weights) = (sum + score * weight, weights + weight);
            }
        }
        Ok(match is_shaped {
            // Kubernetes rounds this mean, and truncates the others.
            true => (2 * sum + weights) / (2 * weights.max(1)),
            false => sum / weights.max(1),
        })
    }
}

fn is_full(node: &NodeInfo) -> bool {
    node.pods().len() >= node.pod_slots()
}
