//! Tables that change, controllers that leave, and gateways that replace each other.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use proa_gateway::Limits;
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn a_request_wakes_a_pool_and_is_held_until_it_has_a_replica() {
    let (site, _gateway) = Site::with(table([])).await;
    site.controller.never_times_out.store(true, Relaxed);
    let mut asleep = pool("one", &[]);
    asleep.scaling.as_mut().unwrap().window_seconds = 1;
    site.controller.set(table([asleep.clone()])).await;
    let pending = send(site.post("{}"));
    let wakes = |it: &proa_api::serving::gateway::Report| it.demand["one"].replicas > 0.0;
    site.controller
        .hears("demand", |it| wakes(it) && it.wait_millis == 1000)
        .await;
    assert_eq!(site.metric("requests_waiting", "").await, 1.0);

    site.controller.never_times_out.store(false, Relaxed);
    let replica = Server::saying("awake").await;
    asleep.addresses = pool("one", &[&replica]).addresses;
    site.controller.set(table([asleep])).await;
    assert_eq!(pending.await.text, "awake");
    site.controller
        .hears("rest", |it| !wakes(it) && it.demand["one"].is_settled)
        .await;
}

#[tokio::test]
async fn a_held_request_follows_the_table_to_another_pool() {
    let (site, _gateway) = Site::with(table([pool("old", &[])])).await;
    let pending = send(site.post("{}"));
    site.reaches("requests_waiting", "old", 1).await;
    let replica = Server::saying("new").await;
    site.controller.set(table([pool("new", &[&replica])])).await;
    assert_eq!(pending.await.text, "new");
    assert_eq!(replica.seen()[0].uri(), "/v1/models/new:predict");
    assert_eq!(site.metric("requests_total", "").await, 1.0);
}

#[tokio::test]
async fn a_pool_drains_exactly_as_long_as_it_has_a_request() {
    let ((old, gate), new) = (Server::gated("old").await, Server::saying("new").await);
    let (site, _gateway) = Site::with(table([pool("old", &[&old])])).await;
    let pending = send(site.post("{}"));
    old.has_seen(1).await;
    let report = site.controller.set(table([pool("new", &[&new])])).await;
    assert_eq!(report.draining, ["old"]);
    assert!(report.demand.keys().eq(["new"]));
    gate.add_permits(1);
    assert_eq!(pending.await.text, "old");
    site.controller
        .hears("drained", |it| it.draining.is_empty())
        .await;
}

#[tokio::test]
async fn rollouts_under_load_fail_no_request() {
    let mut serving = Server::saying("ok").await;
    let (site, _gateway) = Site::with(table([pool("b", &[&serving])])).await;
    let load = site.steady_load();
    for name in ["a", "b"].repeat(5) {
        load.goes_on().await;
        let next = Server::saying("ok").await;
        site.controller.set(table([pool(name, &[&next])])).await;
        site.controller
            .hears("drained", |it| it.draining.is_empty())
            .await;
        serving = next;
    }
    load.never_failed().await;
    assert!(!serving.seen().is_empty());
    assert_eq!(site.metric("retries_total", "").await, 0.0);
}

// Elsewhere SO_REUSEPORT does not share connections out.
#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn gateways_hand_their_ports_over_with_no_failure() {
    let replica = Server::saying("ok").await;
    let (site, mut gateway) = Site::with(table([pool("one", &[&replica])])).await;
    let load = site.steady_load();
    for linger in [0, 0, 100, 0] {
        let next = site.start().ready().await;
        load.goes_on().await;
        gateway.stop(Duration::from_millis(linger)).await;
        gateway = next;
    }
    load.never_failed().await;
}

#[tokio::test]
async fn a_stopping_gateway_closes_its_port_and_finishes_a_held_request() {
    let (site, gateway) = Site::with(table([pool("one", &[])])).await;
    let pending = send(site.post("{}"));
    site.reaches("requests_waiting", "", 1).await;
    let admin = format!("http://{}/ready", gateway.admin.address());
    let stopped = gateway.stop(Duration::ZERO);
    until("closed", async || {
        TcpStream::connect(site.entry.address()).await.is_err()
    })
    .await;
    assert_eq!(send(site.client.get(admin)).await.status, 503);

    let replica = Server::saying("late").await;
    site.controller.publish(table([pool("one", &[&replica])]));
    let got = pending.await;
    assert!(got.text == "late" && got.headers["connection"] == "close");
    stopped.await;
}

#[tokio::test]
async fn the_fallback_serves_only_while_the_controller_is_away() {
    let (replica, service) = (
        Server::saying("replica").await,
        Server::saying("service").await,
    );
    let mut one = pool("one", &[&replica]);
    one.fallback = Some(service.port.address().to_string());
    let (site, _gateway) = Site::with(table([one.clone()])).await;
    site.controller.go_away();
    site.controller
        .hears("a retry", |it| it.wait_millis == 0)
        .await;
    assert_eq!(send(site.post("{}")).await.text, "replica");
    replica.kill();
    assert_eq!(send(site.post("{}")).await.text, "service");

    one.addresses.clear();
    site.controller.set(table([one])).await;
    let pending = send(site.post("{}"));
    site.reaches("requests_waiting", "", 1).await;
    site.controller.go_away();
    assert_eq!(pending.await.text, "service");
}

#[tokio::test]
async fn a_gateway_restarts_from_its_state_with_the_controller_away() {
    let replica = Server::saying("ok").await;
    let (site, gateway) = Site::with(table([pool("one", &[&replica])])).await;
    gateway.stop(Duration::ZERO).await;
    site.controller.go_away();
    let _gateway = site.start().ready().await;
    assert_eq!(send(site.post("{}")).await.text, "ok");
}

#[tokio::test]
async fn with_no_table_the_ports_stay_closed() {
    let site = Site::new(Limits::default());
    std::fs::create_dir(site.state().parent().unwrap()).unwrap();
    std::fs::write(site.state(), "{\"pools\": [").unwrap();
    let gateway = site.start();
    until("unready", async || gateway.readiness().await == Some(503)).await;
    assert!(TcpStream::connect(site.entry.address()).await.is_err());
    site.controller.set(table([])).await;
    gateway.ready().await;
}
