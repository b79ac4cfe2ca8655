//! Seeded workloads, under failed bindings, restarts, gangs and preemption.

use kube::api::ListParams;
use proa_api::keys::GPU;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::*;

const NODES: [(u32, u32); 3] = [(4, 2), (8, 4), (3, 0)];
const FAULTS: [Fault; 7] = [
    Fault::None,
    Fault::None,
    Fault::None,
    Fault::AnswerLost,
    Fault::AnswerLost,
    Fault::RequestLost,
    Fault::Refused,
];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_node_or_gpu_is_ever_overbooked() {
    futures::future::join_all((0..4).map(run)).await;
}

async fn run(seed: u64) {
    let (mut random, mut world) = (StdRng::seed_from_u64(seed), World::of(&NODES).await);
    *world.faults.lock().unwrap() = (0..60)
        .map(|_| *FAULTS.choose(&mut random).unwrap())
        .collect();
    let (mut submitted, mut ended) = (0, 0);
    for round in 0.. {
        for _ in (0..3).filter(|_| round < 12) {
            let name = format!("p{submitted}");
            let limits = json!({"cpu": random.random_range(1..=3).to_string(), GPU: random.random_range(0..=2).to_string()});
            let spec = json!({"priority": random.random_range(0..3)});
            if random.random_ratio(1, 5) {
                world.add_group(&name, 2).await;
                for index in 0..2 {
                    // Nothing here would replace a member that was evicted.
                    world
                        .submit_member(&name, index, limits.clone(), json!({"priority": 2}))
                        .await;
                }
                submitted += 2;
            } else {
                world.submit(&name, limits, spec).await;
                submitted += 1;
            }
        }
        match end_some(&world, &mut random).await {
            0 if round >= 12 => break,
            count => ended += count,
        }
        if random.random_ratio(1, 6) {
            world.restart().await;
        }
    }
    let (cores, devices) = (
        world.most_in_use("cpu", ended).await,
        world.most_in_use(GPU, ended).await,
    );
    for (index, (has_cores, has_gpus)) in NODES.into_iter().enumerate() {
        let most =
            [&cores, &devices].map(|most| most.get(&format!("n{index}")).copied().unwrap_or(0));
        assert!(
            most[0] <= i64::from(has_cores) * 1000 && most[1] <= has_gpus.into(),
            "seed {seed}: n{index} held {most:?}"
        );
    }
    assert!(devices["n1"] >= 3, "seed {seed}: the nodes were never busy");
}

/// Ends one running Pod, or a whole gang, and says how many that were.
async fn end_some(world: &World, random: &mut StdRng) -> usize {
    let partner = |name: &str| {
        name.split_once('-')
            .map(|(group, index)| format!("{group}-{}", if index == "0" { 1 } else { 0 }))
    };
    let names = until("a Pod runs", async || {
        // A victim that was not yet bound goes at once.
        let unfinished = ListParams::default().fields("status.phase=Pending");
        if world.pods.list(&unfinished).await.unwrap().items.is_empty() {
            return Some(Vec::new());
        }
        let running = world.running().await;
        let whole: Vec<_> = running
            .iter()
            .filter(|name| partner(name).is_none_or(|other| running.contains(&other)))
            .collect();
        whole.choose(random).map(|name| {
            partner(name)
                .into_iter()
                .chain([name.to_string()])
                .collect()
        })
    })
    .await;
    for name in &names {
        world.finish(name).await;
    }
    names.len()
}
