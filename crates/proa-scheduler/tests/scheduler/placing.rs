use std::time::Duration;

use kube::api::{DeleteParams, Patch};
use proa_api::keys::GPU;
use proa_placement::{Attempt, Catalog, ExtensionPoint, NoArgs, PermitVerdict, Plugin, Waiters};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_pod_that_fits_costs_one_write() {
    let world = World::machine(0).await;
    world.submit("p", json!({"cpu": "1"}), json!({})).await;
    assert_eq!(world.bound("p").await, "local");
    until("the attempt is counted", async || {
        (world.attempts("scheduled") == 1).then_some(())
    })
    .await;
    assert_eq!(
        (world.running().await, world.pod_updates()),
        (vec!["p".into()], 1)
    );
    let series = r#"{plugin="NodeResourcesFit",extension_point="Filter",profile="proa"}"#;
    assert_eq!(
        world.metric(&format!("scheduler_plugin_evaluation_total{series}")),
        1
    );
}

#[tokio::test]
async fn room_goes_to_the_highest_priority_and_then_the_earliest() {
    let world = World::machine(1).await;
    world.submit_gpu("z").await;
    world.bound("z").await;
    for name in ["y", "b", "x"] {
        world.submit_gpu(name).await;
    }
    world
        .submit(
            "urgent",
            json!({GPU: "1"}),
            json!({"priority": 5, "preemptionPolicy": "Never"}),
        )
        .await;
    for (ending, next) in [("z", "urgent"), ("urgent", "y"), ("y", "b"), ("b", "x")] {
        world.finish(ending).await;
        world.submit_gpu(&format!("after-{ending}")).await;
        world.bound(next).await;
        assert_eq!(world.running().await, [next]);
    }
}

#[tokio::test]
async fn waiting_pods_are_not_retried_or_rewritten_for_room_that_they_cannot_use() {
    const WAITING: u64 = 40;
    let mut world = World::machine(1).await;
    world.submit_gpu("p0").await;
    world.bound("p0").await;
    for index in 1..=WAITING {
        world.submit_gpu(&format!("p{index}")).await;
    }
    for index in 1..=WAITING {
        let condition = world.waiting(&format!("p{index}"), "").await;
        assert_eq!(
            condition.message.unwrap(),
            "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
        );
        assert_eq!(condition.reason.unwrap(), "Unschedulable");
    }
    assert_eq!(world.pending("unschedulable"), WAITING);
    for index in 0..5 {
        world.finish(&format!("p{index}")).await;
        world.bound(&format!("p{}", index + 1)).await;
    }
    assert_eq!(world.attempts("unschedulable"), WAITING);

    world.restart().await;
    world.submit_gpu("last").await;
    world.waiting("last", "Insufficient").await;
    let (bindings, endings, conditions) = (6, 5, WAITING + 1);
    assert_eq!(world.pod_updates(), bindings + endings + conditions);
}

#[tokio::test]
async fn a_terminating_pod_holds_its_room_until_it_is_gone() {
    let world = World::machine(1).await;
    world
        .submit(
            "foreign",
            json!({GPU: "1"}),
            json!({"schedulerName": "another", "nodeName": "local"}),
        )
        .await;
    world
        .pods
        .delete("foreign", &Default::default())
        .await
        .unwrap();
    world.submit_gpu("deleted").await;
    world.submit_gpu("p").await;
    world.waiting("p", "Insufficient").await;
    world
        .pods
        .delete("deleted", &Default::default())
        .await
        .unwrap();
    world
        .pods
        .delete("foreign", &DeleteParams::default().grace_period(0))
        .await
        .unwrap();
    world.bound("p").await;
}

#[tokio::test]
async fn the_message_follows_the_node_and_a_cordon_fails_nobody() {
    let mut world = World::new();
    world.restart().await;
    world.submit_gpu("a").await;
    world.submit_gpu("b").await;
    world
        .waiting("b", "no nodes available to schedule pods")
        .await;
    world.add_node("local", 1).await;
    world.waiting("b", "Insufficient").await;
    world.cordon(true).await;
    world
        .waiting(
            "b",
            "0/1 nodes are available: 1 node(s) were unschedulable.",
        )
        .await;
    world.finish("a").await;
    world.cordon(false).await;
    world.bound("b").await;
}

#[tokio::test]
async fn a_pod_waits_for_a_larger_node() {
    let mut world = World::new();
    world.add_node("small", 0).await;
    world.restart().await;
    world.submit_gpu("p").await;
    world.waiting("p", "Insufficient").await;
    world.add_node("large", 1).await;
    assert_eq!(world.bound("p").await, "large");
}

#[tokio::test]
async fn a_gated_pod_waits_for_its_gates() {
    let world = World::machine(0).await;
    world
        .submit("p", json!({}), json!({"schedulingGates": [{"name": "g"}]}))
        .await;
    assert_eq!(
        world.waiting("p", "gates").await.reason.unwrap(),
        "SchedulingGated"
    );
    assert_eq!(world.pending("gated"), 1);
    world
        .pods
        .patch(
            "p",
            &Default::default(),
            &Patch::Merge(json!({"spec": {"schedulingGates": null}})),
        )
        .await
        .unwrap();
    world.bound("p").await;
}

#[tokio::test]
async fn a_refused_binding_frees_the_room_and_is_tried_again() {
    let world = World::machine(1).await;
    *world.faults.lock().unwrap() = vec![Fault::Refused];
    world.submit_gpu("refused").await;
    until("the error is counted", async || {
        (world.attempts("error") == 1).then_some(())
    })
    .await;
    world.submit_gpu("next").await;
    for _ in 0..2 {
        let running = until("one Pod runs", async || world.running().await.pop()).await;
        world.finish(&running).await;
    }
    assert_eq!(world.most_in_use(GPU, 2).await["local"], 1);
}

/// Holds each Pod until a second one comes.
struct Pairs(Duration);

impl Plugin for Pairs {
    fn name(&self) -> &'static str {
        "Pairs"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[ExtensionPoint::Permit]
    }

    fn permit(&self, _: &Attempt, waiters: &mut Waiters) -> PermitVerdict {
        let Some(partner) = waiters.iter().next().map(|attempt| attempt.pod.uid.clone()) else {
            return PermitVerdict::Wait(self.0);
        };
        waiters.allow(&partner, self.name());
        PermitVerdict::Allow
    }
}

#[tokio::test]
async fn a_pod_held_at_permit_keeps_its_room_until_it_is_allowed_or_times_out() {
    let profile = |timeout| {
        let catalog = Catalog::default().with("Pairs", move |NoArgs {}| Ok(Pairs(timeout)));
        configured(
            catalog,
            json!({"plugins": {"permit": {"enabled": [{"name": "Pairs"}]}}}),
        )
    };
    let mut world = World::new();
    world.add_node("local", 1).await;
    world.start(profile(Duration::from_secs(600))).await;
    world.submit_gpu("first").await;
    world.submit_gpu("rival").await;
    world.waiting("rival", "Insufficient").await;
    assert!(world.running().await.is_empty());
    world.submit("second", json!({}), json!({})).await;
    world.bound("first").await;
    world.bound("second").await;

    world.start(profile(Duration::from_millis(1))).await;
    world.finish("first").await;
    world
        .waiting("rival", "Pairs did not allow the Pod in time")
        .await;
}
