//! Tells a Pod that must wait from one that would wait for ever.

use proa_api::resources;
use proa_placement::{Cluster, NodeInfo, PodInfo};

/// Why no node could hold the Pod even if it were empty. Cordons and taints may be lifted, so they do not count.
pub(crate) fn explain(pod: &PodInfo, cluster: &Cluster) -> Option<String> {
    let reasons: Option<Vec<String>> = cluster
        .nodes()
        .iter()
        .map(|node| on_node(pod, node))
        .collect();
    reasons?.into_iter().next()
}

fn on_node(pod: &PodInfo, node: &NodeInfo) -> Option<String> {
    // A node that has not yet said what it has may turn out large enough.
    node.allocatable().iter().next()?;
    let excess: Vec<(&str, i64)> = pod
        .requests
        .iter()
        .filter(|(name, amount)| *amount > node.allocatable().get(name))
        .collect();
    let mut problems = Vec::new();
    if !excess.is_empty() {
        let list = |amount_of: &dyn Fn(&str) -> i64| {
            let amounts = excess
                .iter()
                .map(|(name, _)| format!("{name}={}", resources::format(name, amount_of(name))));
            amounts.collect::<Vec<_>>().join(", ")
        };
        problems.push(format!(
            "the Pod asks for {}, but this machine has {}; ask for less, or use `proa run --fit` to shrink requests to the machine",
            list(&|name| pod.requests.get(name)),
            list(&|name| node.allocatable().get(name)),
        ));
    }
    if !pod.selects(node) {
        let labels: Vec<String> = node
            .labels()
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        problems.push(format!(
            "the Pod asks for a node with {}, but this machine has the labels [{}]; \
             remove its nodeSelector or node affinity (`proa run --fit` changes only requests)",
            pod.describe_selection(),
            labels.join(", "),
        ));
    }
    (!problems.is_empty()).then(|| problems.join(". Also, "))
}
