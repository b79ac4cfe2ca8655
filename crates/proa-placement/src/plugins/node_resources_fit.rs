//! Room on a node.

use super::percentage;
use crate::ExtensionPoint::{self, Filter, PreFilter, PreScore, Score};
use crate::{AttemptState, Code, NodeInfo, Plugin, PodInfo, Reasons};

/// Rejects nodes without room for the Pod's requests, and prefers those with the most CPU and memory left.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeResourcesFit;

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
        for (name, amount) in shortages(pod, node) {
            reasons.add_joined("Insufficient ", name);
            if amount > node.allocatable().get(name) {
                code = Code::UnschedulableAndUnresolvable;
            } else if code == Code::Success {
                code = Code::Unschedulable;
            }
        }
        code
    }

    fn rules_out(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        is_full(node) || shortages(pod, node).next().is_some()
    }

    fn score(&self, _: &AttemptState, pod: &PodInfo, node: &NodeInfo) -> Result<i64, String> {
        let (has, used, asked) = (
            node.allocatable(),
            node.scored_requested(),
            &pod.scored_requests,
        );
        let (mut sum, mut count) = (0, 0);
        for (has, used) in [
            (
                has.milli_cpu,
                used.milli_cpu.saturating_add(asked.milli_cpu),
            ),
            (has.memory, used.memory.saturating_add(asked.memory)),
        ] {
            if has > 0 {
                sum += percentage((has - used).max(0), has);
                count += 1;
            }
        }
        Ok(sum / count.max(1))
    }
}

fn is_full(node: &NodeInfo) -> bool {
    node.pods().len() >= node.pod_slots()
}

/// The Pod's requests that exceed what the node has left.
fn shortages<'a>(pod: &'a PodInfo, node: &'a NodeInfo) -> impl Iterator<Item = (&'a str, i64)> {
    pod.requests.iter().filter(|(name, amount)| {
        *amount > node.allocatable().get(name) - node.requested().get(name)
    })
}
