//! Replicas that die, refuse or drain.

use crate::support::*;

#[tokio::test]
async fn a_killed_replicas_request_goes_to_another() {
    let ((doomed, _gate), other) = (Server::gated("never").await, Server::saying("other").await);
    let (site, _gateway) = Site::with(table([pool("one", &[&doomed])])).await;
    let pending = send(site.post("{}"));
    doomed.has_seen(1).await;
    site.controller
        .set(table([pool("one", &[&doomed, &other])]))
        .await;
    doomed.kill();
    assert_eq!(pending.await.text, "other");
    site.steady_load().never_failed().await;
}

#[tokio::test]
async fn with_the_only_replica_killed_requests_wait_for_the_next() {
    let (first, second) = (
        Server::saying("first").await,
        Server::saying("second").await,
    );
    let (site, _gateway) = Site::with(table([pool("one", &[&first])])).await;
    let load = site.steady_load();
    load.goes_on().await;
    first.kill();
    until("many retries", async || {
        site.metric("retries_total", "").await > 30.0
    })
    .await;
    site.controller.set(table([pool("one", &[&second])])).await;
    load.never_failed().await;
}

#[tokio::test]
async fn a_request_that_kills_replicas_is_given_up() {
    let replica =
        Server::new(|it| async move { (it.body() != "poison").then(|| reply(200, "ok")) }).await;
    let (site, _gateway) = Site::with(table([pool("one", &[&replica])])).await;
    let got = send(site.post("poison")).await;
    assert!(got.status == 502 && got.text.contains("3 times"), "{got:?}");
    assert_eq!(replica.seen().len(), 3);
    assert_eq!(send(site.post("{}")).await.text, "ok");
}

#[tokio::test]
async fn a_503_is_repeated_only_from_a_draining_replica_with_a_peer() {
    let replica = Server::new(|request| async move {
        let mut response = reply(503, "its own");
        if request.body() == "draining" {
            response
                .headers_mut()
                .insert("connection", "close".parse().unwrap());
        }
        Some(response)
    })
    .await;
    let (site, _gateway) = Site::with(table([pool("one", &[&replica])])).await;
    assert_eq!(send(site.post("draining")).await.text, "its own");

    let peer = Server::saying("peer").await;
    site.controller
        .set(table([pool("one", &[&replica, &peer])]))
        .await;
    let mut answers = [
        send(site.post("busy")).await.status,
        send(site.post("busy")).await.status,
    ];
    answers.sort();
    assert_eq!(answers, [200, 503]);
    for _ in 0..4 {
        assert_eq!(send(site.post("draining")).await.text, "peer");
    }
    assert!(replica.seen().len() > 2);
}
