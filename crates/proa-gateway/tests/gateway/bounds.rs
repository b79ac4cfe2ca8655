//! Limits of size, number and time.

use futures::future::join_all;
use proa_gateway::Limits;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn bodies_are_bounded_singly_and_together() {
    let (replica, gate) = Server::gated("ok").await;
    let limits = Limits {
        body_bytes: 100_000,
        total_bytes: 150_000,
        ..Limits::default()
    };
    let (site, _gateway) = Site::limited(table([pool("one", &[&replica])]), limits).await;
    let largest = "x".repeat(100_000);
    assert_eq!(send(site.post(&largest.repeat(50))).await.status, 413);

    let mut stream = TcpStream::connect(site.entry.address()).await.unwrap();
    let head = "POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n";
    let chunked = format!("{head}186a0\r\n{largest}\r\n1\r\nx\r\n0\r\n\r\n");
    stream.write_all(chunked.as_bytes()).await.unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");

    let first = send(site.post(&largest));
    replica.has_seen(1).await;
    let second = send(site.post(&largest)).await;
    assert!(second.status == 503 && second.headers["retry-after"] == "1");
    gate.add_permits(2);
    assert_eq!(first.await.status, 200);
    assert_eq!(send(site.post(&largest)).await.status, 200);
    assert!(*replica.seen()[1].body() == largest);
}

#[tokio::test]
async fn concurrency_is_kept_by_a_fair_and_bounded_queue() {
    let (replica, gate) = Server::gated("ok").await;
    let mut one = pool("one", &[&replica]);
    one.concurrency = 1;
    let limits = Limits {
        waiting: 4,
        ..Limits::default()
    };
    let (site, _gateway) = Site::limited(table([one]), limits).await;
    let mut pending = vec![send(site.post("0"))];
    replica.has_seen(1).await;
    for place in 1..=4 {
        pending.push(send(site.post(&place.to_string())));
        site.reaches("requests_waiting", "", place).await;
    }
    let refused = send(site.post("5")).await;
    assert!(refused.status == 429 && refused.headers["retry-after"] == "1");
    for done in 1..=4 {
        assert_eq!(replica.seen().len(), done);
        gate.add_permits(1);
        replica.has_seen(done + 1).await;
    }
    gate.add_permits(1);
    assert!(join_all(pending).await.iter().all(|got| got.status == 200));
    assert!(
        replica
            .seen()
            .iter()
            .map(|it| it.body())
            .eq(["0", "1", "2", "3", "4"])
    );
}

#[tokio::test]
async fn a_busy_replica_is_passed_over() {
    let ((busy, _gate), idle) = (Server::gated("busy").await, Server::saying("idle").await);
    let (site, _gateway) = Site::with(table([pool("one", &[&busy])])).await;
    let _pending = send(site.post("{}"));
    busy.has_seen(1).await;
    site.controller
        .set(table([pool("one", &[&busy, &idle])]))
        .await;
    for _ in 0..5 {
        assert_eq!(send(site.post("{}")).await.text, "idle");
    }
}

#[tokio::test]
async fn the_timeout_covers_the_wait_and_the_answer() {
    let (replica, _gate) = Server::gated("never").await;
    let mut routes = table([pool("slow", &[&replica]), pool("empty", &[])]);
    routes.entry.shares = vec![("slow".into(), 50), ("empty".into(), 50)];
    (routes.pools.iter_mut()).for_each(|pool| pool.timeout_seconds = 1);
    let (site, _gateway) = Site::with(routes).await;
    let mut answers = join_all([send(site.post("{}")), send(site.post("{}"))]).await;
    answers.sort_by_key(|got| got.status);
    assert!(answers[0].status == 503 && answers[0].headers["proa-pool"] == "empty");
    assert!(answers[1].status == 504 && answers[1].text.contains("timeout of 1 s"));
    assert_eq!(site.metric("requests_in_flight", "").await, 0.0);
}

#[tokio::test]
async fn clients_that_leave_give_their_places_back() {
    let (replica, gate) = Server::gated("ok").await;
    let mut one = pool("one", &[&replica]);
    one.concurrency = 1;
    let (site, _gateway) = Site::with(table([one])).await;
    let clients = [(); 3].map(|()| tokio::spawn(site.post("{}").send()));
    site.reaches("requests_waiting", "", 2).await;
    clients.iter().for_each(|client| client.abort());
    site.reaches("requests_total", r#"code="499""#, 3).await;
    gate.add_permits(10);
    assert_eq!(send(site.post("{}")).await.text, "ok");
}
