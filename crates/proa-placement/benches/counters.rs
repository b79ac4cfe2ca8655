//! What the evaluation counters, and the timers, add to a decision among 1,000 nodes.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use proa_placement::plugins::*;
use proa_placement::{
    Cluster, Decider, ExtensionPoint, Plugin, PluginMetrics, PodInfo, Profile, Waiters,
};
use prometheus_client::registry::Registry;
use serde_json::{from_value, json};

const ROUNDS: usize = 1001;
const DECISIONS: usize = 50;

struct NeverBinds;

impl Plugin for NeverBinds {
    fn name(&self) -> &'static str {
        "NeverBinds"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[ExtensionPoint::Bind]
    }
}

/// The default plugins that do not skip a plain Pod.
fn profile(metrics: &PluginMetrics) -> Profile {
    Profile::builder("measured")
        .plugin(PrioritySort)
        .plugin(NodeUnschedulable)
        .plugin(NodeName)
        .plugin(TaintToleration)
        .plugin(NodeResourcesFit::default())
        .plugin(NodeResourcesBalancedAllocation::default())
        .plugin(ImageLocality)
        .plugin(NeverBinds)
        .build(metrics)
        .expect("the profile is whole")
}

fn main() -> serde_json::Result<()> {
    let mut cluster = Cluster::default();
    for index in 0..1000 {
        let allocatable = json!({"cpu": "32", "memory": "128Gi", "pods": "110"});
        cluster.set_node(&from_value(json!({"metadata": {"name": index.to_string()}, "status": {"allocatable": allocatable}}))?);
    }
    let container =
        json!({"name": "main", "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}});
    let pod = Arc::new(PodInfo::new(&from_value(
        json!({"spec": {"containers": [container]}}),
    )?));
    let mut registry = Registry::default();
    let counted = PluginMetrics::register(&mut registry);
    let timed = counted.clone().timed(&mut registry, Instant::now);
    let ways = [
        ("nothing measured", PluginMetrics::default()),
        ("counters", counted),
        ("counters and timers", timed),
    ];
    let profiles = ways.map(|(name, metrics)| (name, profile(&metrics)));

    // The profiles take turns, and each round is compared within itself.
    let mut decider = Decider::new(0);
    let mut time = |profile: &Profile| {
        let started = Instant::now();
        for _ in 0..DECISIONS {
            black_box(
                decider
                    .decide(profile, &cluster, &pod, &mut Waiters::default())
                    .expect("the Pod fits"),
            );
        }
        started.elapsed().as_secs_f64() * 1e6 / DECISIONS as f64
    };
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| profiles.each_ref().map(|(_, profile)| time(profile)))
        .collect();
    let median = |figure: &dyn Fn(&[f64; 3]) -> f64| {
        let mut all: Vec<_> = rounds.iter().map(figure).collect();
        *all.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
    };
    for (index, (name, _)) in profiles.iter().enumerate() {
        let (took, ratio) = (
            median(&|round| round[index]),
            median(&|round| round[index] / round[0]),
        );
        println!(
            "{name}: {took:.2} µs a decision, {:+.2}%",
            (ratio - 1.0) * 100.0
        );
    }
    Ok(())
}
