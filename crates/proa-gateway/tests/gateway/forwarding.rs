//! What reaches a replica, and what comes back.

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::channel::mpsc;
use http::{HeaderMap, Response, Version};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;

use crate::support::*;

const GRPC: &str = "application/grpc";
const INFER: &str = "/inference.GRPCInferenceService/ModelInfer";

#[tokio::test]
async fn messages_pass_unchanged_apart_from_hop_headers() {
    let replica = Server::new(|_| async {
        let mut response = reply(418, "tea");
        for (name, value) in [
            ("x-a", "1"),
            ("x-a", "2"),
            ("connection", "x-hop"),
            ("x-hop", "1"),
        ] {
            response.headers_mut().append(name, value.parse().unwrap());
        }
        Some(response)
    })
    .await;
    let (site, _gateway) = Site::with(table([pool("one", &[&replica])])).await;
    let request = site.client.put(site.url("/a/b%20c?d=e")).body("rows");
    let request = request.header("authorization", "secret");
    let got = send(request.header("connection", "x-own").header("x-own", "1")).await;

    assert_eq!((got.status, &*got.text), (418, "tea"));
    assert_eq!(
        got.headers.get_all("x-a").iter().collect::<Vec<_>>(),
        ["1", "2"]
    );
    assert_eq!(got.headers["proa-pool"], "one");
    assert!(!got.headers.contains_key("x-hop"));
    let seen = &replica.seen()[0];
    assert_eq!(
        format!("{} {}", seen.method(), seen.uri()),
        "PUT /a/b%20c?d=e"
    );
    assert_eq!(seen.body(), "rows");
    assert_eq!(seen.headers()["authorization"], "secret");
    assert!(!seen.headers().contains_key("x-own"));
    assert_eq!(
        site.metric("requests_total", r#"pool="one",code="418""#)
            .await,
        1.0
    );
    assert_eq!(
        site.metric("request_duration_seconds_count", "one").await,
        1.0
    );

    let got = send(site.client.head(site.url("/"))).await;
    assert_eq!(got.headers["content-length"], "3");
}

#[tokio::test]
async fn the_innermost_gateway_names_the_pool() {
    let replica = Server::saying("ok").await;
    let (inner, _inner) = Site::with(table([pool("revision", &[&replica])])).await;
    let mut version = pool("iris-1", &[]);
    version.addresses.push(inner.entry.address().to_string());
    let (outer, _outer) = Site::with(table([version])).await;

    let got = send(outer.post("{}")).await;
    send(outer.client.post(outer.url("/v1/predict?x=1"))).await;
    assert_eq!(got.headers["proa-pool"], "revision");
    let paths: Vec<_> = replica
        .seen()
        .iter()
        .map(|it| it.uri().to_string())
        .collect();
    assert_eq!(
        paths,
        ["/v1/models/iris-1:predict", "/v1/models/iris-1:predict?x=1"]
    );
}

#[tokio::test]
async fn a_tenth_of_a_thousand_is_a_hundred_while_tables_change() {
    let (stable, canary) = (
        Server::saying("stable").await,
        Server::saying("canary").await,
    );
    let mut split = table([pool("stable", &[&stable]), pool("canary", &[&canary])]);
    split.entry.shares = vec![("stable".into(), 90), ("canary".into(), 10)];
    let (site, _gateway) = Site::with(split.clone()).await;
    for index in 0..1000 {
        let got = send(site.post("{}")).await;
        assert_eq!(got.headers["proa-pool"], got.text);
        if index < 60 && index % 3 == 0 {
            site.controller.set(split.clone()).await;
        }
    }
    assert_eq!((stable.seen().len(), canary.seen().len()), (900, 100));
}

#[tokio::test]
async fn the_second_listener_has_its_own_route() {
    let (front, back) = (
        Server::saying("transformer").await,
        Server::saying("predictor").await,
    );
    let mut routes = table([pool("front", &[&front]), pool("back", &[&back])]);
    routes.predictor.shares = vec![("back".into(), 100)];
    let (site, _gateway) = Site::with(routes).await;
    let second = site
        .client
        .post(format!("http://{}/", site.predictor.address()));
    assert_eq!(send(second).await.text, "predictor");
    assert_eq!(send(site.post("{}")).await.text, "transformer");
}

#[tokio::test]
async fn health_checks_neither_wake_nor_count() {
    let (site, _gateway) = Site::with(table([pool("asleep", &[])])).await;
    assert_eq!(site.get("/v2/health/live").await.text, r#"{"live":true}"#);
    assert_eq!(site.get("/v2/health/ready").await.text, r#"{"ready":true}"#);
    assert_eq!(site.get("/v2/health/other").await.status, 404);
    let path = "/inference.GRPCInferenceService/ServerReady";
    let (_, trailers, body) = site.http2(GRPC, path, &[0; 5]).await;
    assert_eq!(body[..], [0, 0, 0, 0, 2, 8, 1]);
    assert_eq!(trailers.unwrap()["grpc-status"], "0");
    assert_eq!(site.metric("requests_total", "").await, 0.0);
    let report = site.controller.set(table([pool("asleep", &[])])).await;
    assert_eq!(
        (report.demand["asleep"].replicas, report.wait_millis),
        (0.0, 10_000)
    );
}

#[tokio::test]
async fn with_no_share_each_protocol_gets_its_own_error() {
    let (site, _gateway) = Site::with(table([])).await;
    let got = send(site.post("{}")).await;
    assert_eq!(got.status, 503);
    assert_eq!(
        got.text,
        r#"{"error":"no version of this model takes traffic"}"#
    );
    assert_eq!(site.get("/v2/health/ready").await.status, 503);
    let (headers, ..) = site.http2(GRPC, INFER, &[0; 5]).await;
    assert_eq!(headers["grpc-status"], "14");
    assert_eq!(site.metric("refused_total", "503").await, 2.0);
}

#[tokio::test]
async fn grpc_keeps_its_trailers_and_other_http2_goes_on_as_http1() {
    let replica = Server::new(|request| async move {
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", "3".parse().unwrap());
        trailers.insert("x-why", "shape".parse().unwrap());
        let data = match request.body().is_empty() {
            true => vec![7; 300_000].into(),
            false => request.body().clone(),
        };
        let frames = futures::stream::iter([Frame::data(data), Frame::trailers(trailers)]);
        Some(Response::new(
            StreamBody::new(frames.map(Ok)).boxed_unsync(),
        ))
    })
    .await;
    let (site, _gateway) = Site::with(table([pool("one", &[&replica])])).await;
    for (path, sent, expected) in [
        (INFER, &b"short"[..], &b"short"[..]),
        (INFER, b"", &[7; 300_000]),
        ("/other.Service/Stream", b"streamed", b"streamed"),
    ] {
        let (_, trailers, body) = site.http2(GRPC, path, sent).await;
        let trailers = trailers.unwrap();
        assert!(body == expected && trailers["grpc-status"] == "3" && trailers["x-why"] == "shape");
        let seen = replica.seen().pop().unwrap();
        assert_eq!((seen.version(), seen.uri().path()), (Version::HTTP_2, path));
        assert_eq!(seen.headers()["te"], "trailers");
    }
    site.reaches("requests_total", r#"code="400""#, 3).await;

    assert_eq!(site.http2("application/json", "/rest", b"{}").await.2, "{}");
    let seen = replica.seen().pop().unwrap();
    assert_eq!(seen.version(), Version::HTTP_11);
    assert_eq!(seen.headers()["host"], site.entry.address().to_string());
}

#[tokio::test]
async fn answers_stream_and_one_that_is_cut_short_shows_it() {
    let (pieces, stream) = mpsc::unbounded();
    let stream = Arc::new(Mutex::new(Some(stream)));
    let replica = Server::new(move |_| {
        let body = stream.lock().take().map(StreamBody::new);
        async { Some(Response::new(BodyExt::boxed_unsync(body?))) }
    })
    .await;
    let (site, _gateway) = Site::with(table([pool("one", &[&replica])])).await;
    let mut response = site.post("{}").send().await.unwrap();
    for piece in ["first", "second"] {
        pieces
            .unbounded_send(Ok(Frame::data(Bytes::from(piece))))
            .unwrap();
        assert_eq!(response.chunk().await.unwrap().unwrap(), piece);
    }
    assert_eq!(site.metric("requests_in_flight", "").await, 1.0);
    replica.kill();
    assert!(response.chunk().await.is_err());
    site.reaches("requests_total", r#"code="502""#, 1).await;
    assert_eq!(replica.seen().len(), 1);
}
