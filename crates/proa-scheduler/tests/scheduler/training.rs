//! What the profile `proa` does for training jobs.

use proa_api::keys::{EXPERIMENT_LABEL, GPU};
use proa_placement::Catalog;
use proa_scheduler::{Configuration, Site};
use serde_json::{Value, json};

use crate::support::*;

fn cores(count: u32) -> Value {
    json!({"cpu": count.to_string()})
}

/// Keeps room after a second.
fn impatient() -> Configuration {
    let plugins = json!({"multiPoint": {"enabled": [{"name": "Coscheduling"}, {"name": "Reservation"}]}, "queueSort": {"disabled": [{"name": "Coscheduling"}]}});
    let args = json!([{"name": "Reservation", "args": {"afterSeconds": 1}}]);
    configured(
        Catalog::default(),
        json!({"plugins": plugins, "pluginConfig": args}),
    )
}

#[tokio::test]
async fn of_two_gangs_one_starts_whole_and_the_other_holds_nothing() {
    let world = World::of(&[(8, 8), (8, 8)]).await;
    for node in ["n0", "n1"] {
        world
            .submit(&format!("on-{node}"), gpus(8), json!({"nodeName": node}))
            .await;
    }
    for group in ["a", "b"] {
        world.add_group(group, 10).await;
    }
    for (index, group) in (0..10).flat_map(|index| [(index, "a"), (index, "b")]) {
        world.submit_member(group, index, gpus(1), json!({})).await;
    }
    world.waiting("b-9", "does not fit whole").await;
    for node in ["n0", "n1"] {
        world.finish(&format!("on-{node}")).await;
    }
    for group in ["a", "b"] {
        let members: Vec<_> = (0..10).map(|index| format!("{group}-{index}")).collect();
        for member in &members {
            world.bound(member).await;
        }
        assert_eq!(world.running().await, members);
        // All that the gang has left is free for others.
        let others: Vec<_> = (0..6)
            .map(|index| format!("beside-{group}{index}"))
            .collect();
        for other in &others {
            world.submit_gpu(other).await;
            world.bound(other).await;
        }
        for name in others.iter().chain(&members) {
            world.finish(name).await;
        }
    }
}

#[tokio::test]
async fn a_gang_that_fits_only_in_sum_lets_a_single_job_by() {
    let world = World::of(&[(8, 7), (8, 7), (8, 8)]).await;
    world.add_group("gang", 2).await;
    world.submit_member("gang", 0, gpus(8), json!({})).await;
    world.waiting("gang-0", "waiting for more Pods").await;
    world.submit_member("gang", 1, gpus(8), json!({})).await;
    world.waiting("gang-1", "does not fit whole").await;
    let why = world.why("gang-0").await;
    assert_eq!(
        (why.members_needed, why.explanation.members_that_fit),
        (2, Some(1))
    );
    world.submit("single", gpus(8), json!({})).await;
    assert_eq!(world.bound("single").await, "n2");
    assert_eq!(world.running().await, ["single"]);
}

#[tokio::test]
async fn a_member_waits_for_its_pod_group() {
    let world = World::of(&[(1, 0)]).await;
    world.submit_member("late", 0, cores(1), json!({})).await;
    world.waiting("late-0", "there is no PodGroup `late`").await;
    world.add_group("late", 1).await;
    world.bound("late-0").await;
}

#[tokio::test]
async fn room_is_kept_for_a_large_pod_that_has_waited_long() {
    let mut world = World::of(&[(8, 8)]).await;
    world.start(impatient()).await;
    for index in 0..8 {
        world.submit_gpu(&format!("trial-{index}")).await;
    }
    world.submit("large", gpus(8), json!({})).await;
    world
        .waiting("large", "room is being kept for it on n0")
        .await;
    for index in 0..8 {
        world.submit_gpu(&format!("next-{index}")).await;
        world
            .waiting(&format!("next-{index}"), "Insufficient")
            .await;
        world.finish(&format!("trial-{index}")).await;
        if index == 3 {
            world.start(impatient()).await;
        }
    }
    world.bound("large").await;
    assert_eq!(world.running().await, ["large"]);
    world.finish("large").await;
    world.bound("next-7").await;
}

#[tokio::test]
async fn kept_room_is_open_to_the_missing_member_of_a_gang_that_runs() {
    let mut world = World::of(&[(8, 8)]).await;
    world.start(impatient()).await;
    world.add_group("gang", 2).await;
    for index in 0..2 {
        world.submit_member("gang", index, gpus(1), json!({})).await;
    }
    world.bound("gang-1").await;
    world.submit("large", gpus(8), json!({})).await;
    world.waiting("large", "room is being kept").await;
    world.finish("gang-1").await;
    world.submit_member("gang", 2, gpus(1), json!({})).await;
    world.bound("gang-2").await;
}

#[tokio::test]
async fn room_is_kept_where_a_wait_and_an_eviction_are_both_needed() {
    let mut world = World::of(&[(8, 2)]).await;
    world.start(impatient()).await;
    world
        .submit("server", gpus(1), json!({"restartPolicy": "Always"}))
        .await;
    world.bound("server").await;
    world.submit("trial", gpus(1), json!({"priority": 5})).await;
    world.bound("trial").await;
    world.submit("large", gpus(2), json!({"priority": 5})).await;
    world.waiting("large", "room is being kept").await;
    world.finish("trial").await;
    assert_eq!(world.let_go(1).await, ["server"]);
    world.bound("large").await;
}

#[tokio::test]
async fn members_that_are_being_deleted_do_not_let_others_start_alone() {
    let world = World::of(&[(3, 0)]).await;
    world.add_group("gang", 2).await;
    for index in 0..2 {
        world
            .submit_member("gang", index, cores(1), json!({}))
            .await;
    }
    for name in ["gang-0", "gang-1"] {
        world.bound(name).await;
        world.pods.delete(name, &Default::default()).await.unwrap();
    }
    for index in 2..4 {
        world
            .submit_member("gang", index, cores(1), json!({}))
            .await;
    }
    world.waiting("gang-2", "does not fit whole").await;
}

#[tokio::test]
async fn a_gang_is_planned_again_in_another_order() {
    let world = World::of(&[(6, 0), (4, 0)]).await;
    world.add_group("gang", 3).await;
    for (index, count) in [4, 3, 3].into_iter().enumerate() {
        world
            .submit_member("gang", index, cores(count), json!({}))
            .await;
    }
    assert_eq!(world.bound("gang-0").await, "n1");
}

#[tokio::test]
async fn one_plan_uses_free_room_and_evicts_for_the_rest() {
    let world = World::of(&[(4, 0), (4, 0)]).await;
    world
        .submit("lesser", cores(4), json!({"nodeName": "n1"}))
        .await;
    world.add_group("gang", 2).await;
    for index in 0..2 {
        world
            .submit_member("gang", index, cores(4), json!({"priority": 10}))
            .await;
    }
    world
        .waiting("gang-1", "Room is being made for all of it")
        .await;
    world.submit("thief", cores(4), json!({})).await;
    world.waiting("thief", "Insufficient cpu").await;
    assert_eq!(world.let_go(1).await, ["lesser"]);
    assert_ne!(world.bound("gang-0").await, world.bound("gang-1").await);
}

#[tokio::test]
async fn nobody_is_evicted_for_a_gang_that_would_still_not_fit() {
    let world = World::of(&[(4, 0), (4, 0)]).await;
    world
        .submit("lesser", cores(4), json!({"nodeName": "n0"}))
        .await;
    world
        .submit(
            "greater",
            cores(4),
            json!({"nodeName": "n1", "priority": 20}),
        )
        .await;
    world.add_group("gang", 2).await;
    for index in 0..2 {
        world
            .submit_member("gang", index, cores(4), json!({"priority": 10}))
            .await;
    }
    world.waiting("gang-1", "does not fit whole").await;
    assert!(world.evicted().await.is_empty());
}

#[tokio::test]
async fn one_victim_is_enough() {
    let world = World::of(&[(11, 0)]).await;
    world.add_group("many", 1).await;
    for index in 0..11 {
        world
            .submit_member("many", index, cores(1), json!({"priority": 10}))
            .await;
        world.bound(&format!("many-{index}")).await;
    }
    world
        .submit("urgent", cores(1), json!({"priority": 100}))
        .await;
    world.waiting("urgent", "making way").await;
    assert_eq!(world.let_go(1).await.len(), 1);
    world.bound("urgent").await;
    assert_eq!(
        (world.running().await.len(), world.evicted().await.len()),
        (11, 0)
    );
    assert_eq!(world.metric("scheduler_preemption_victims_count"), 1);
}

#[tokio::test]
async fn a_lone_pod_is_evicted_before_a_gang_is_broken() {
    let world = World::of(&[(3, 0)]).await;
    world.submit("alone", cores(1), json!({})).await;
    world.add_group("gang", 2).await;
    for index in 0..2 {
        world
            .submit_member("gang", index, cores(1), json!({}))
            .await;
    }
    world.bound("gang-1").await;
    world
        .submit("urgent", cores(1), json!({"priority": 1}))
        .await;
    assert_eq!(world.let_go(1).await, ["alone"]);
}

#[tokio::test]
async fn a_disruption_budget_is_kept_where_another_victim_will_do() {
    let own = || Configuration::built_in(Site::Machine, Catalog::default()).unwrap();
    let plain = || configured(Catalog::default(), json!({}));
    for (protected, victim) in [("neither", "low"), ("low", "high")] {
        for configuration in [own(), plain()] {
            let mut world = World::of(&[(2, 0)]).await;
            for (name, priority) in [("low", 1), ("high", 2)] {
                let spec = json!({"priority": priority});
                world
                    .submit_labelled(name, json!({"app": name}), cores(1), spec)
                    .await;
                world.bound(name).await;
            }
            world.protect(json!({"app": protected})).await;
            world.start(configuration).await;
            world
                .submit("urgent", cores(1), json!({"priority": 100}))
                .await;
            assert_eq!(world.let_go(1).await, [victim]);
            world.bound("urgent").await;
        }
    }
}

#[tokio::test]
async fn gpus_are_packed() {
    let world = World::of(&[(8, 4), (8, 4), (8, 2)]).await;
    for (name, count) in [("a", 2), ("b", 4), ("c", 4)] {
        world
            .submit(name, json!({"cpu": "1", GPU: count.to_string()}), json!({}))
            .await;
    }
    assert_eq!(world.bound("a").await, "n2");
    assert_ne!(world.bound("b").await, world.bound("c").await);
}

#[tokio::test]
async fn cpu_work_keeps_off_gpu_nodes() {
    let world = World::of(&[(16, 4), (8, 0)]).await;
    for name in ["a", "b"] {
        world.submit(name, cores(4), json!({})).await;
        assert_eq!(world.bound(name).await, "n1");
    }
    world
        .submit("training", json!({"cpu": "14", GPU: "1"}), json!({}))
        .await;
    assert_eq!(world.bound("training").await, "n0");
}

#[tokio::test]
async fn overhead_counts() {
    let world = World::of(&[(1, 0)]).await;
    world
        .submit(
            "p",
            json!({"cpu": "900m"}),
            json!({"overhead": {"cpu": "250m"}}),
        )
        .await;
    world.waiting("p", "Insufficient cpu").await;
}

#[tokio::test]
async fn experiments_share_the_machine_and_a_wait_is_explained() {
    let world = World::of(&[(4, 0)]).await;
    for (experiment, index) in ["early", "late"]
        .into_iter()
        .flat_map(|name| (0..8).map(move |index| (name, index)))
    {
        world
            .submit_labelled(
                &format!("{experiment}-{index}"),
                json!({EXPERIMENT_LABEL: experiment}),
                cores(1),
                json!({}),
            )
            .await;
    }
    world.waiting("late-7", "Insufficient cpu").await;
    let found = world.why("late-0").await.explanation;
    assert_eq!(
        (&*found.refusals[0].plugin, &*found.refusals[0].nodes),
        ("NodeResourcesFit", &["n0".to_owned()][..])
    );
    assert_eq!(
        (&*found.holdings[0].holder, &*found.holdings[0].amount),
        ("experiment/early", "4")
    );
    assert_eq!(found.changes, ["free 1 of cpu"]);
    for (ending, next) in [
        ("early-0", "late-0"),
        ("early-1", "late-1"),
        ("early-2", "early-4"),
        ("late-0", "late-2"),
    ] {
        world.finish(ending).await;
        world.bound(next).await;
    }
}
