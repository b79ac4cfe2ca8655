//! The mirror and the payload logger.

use std::time::Duration;

use proa_api::serving::LogMode;
use proa_api::serving::gateway::{PayloadLogger, Table};
use proa_gateway::Limits;

use crate::support::*;

fn logged(replica: &Server, logger: &Port, mode: LogMode) -> Table {
    let mut pool = pool("one", &[replica]);
    let url = format!("http://{}/events", logger.address());
    pool.logger = Some(PayloadLogger { url, mode });
    table([pool])
}

#[tokio::test]
async fn a_stuck_mirror_is_bounded_and_changes_no_answer() {
    let (live, (shadow, gate)) = (Server::saying("live").await, Server::gated("shadow").await);
    let mut routes = table([pool("live", &[&live]), pool("shadow", &[&shadow])]);
    routes.entry.mirror = Some("shadow".into());
    let limits = Limits {
        mirrored: 3,
        ..Limits::default()
    };
    let (site, _gateway) = Site::limited(routes, limits).await;
    for _ in 0..5 {
        assert_eq!(send(site.post("rows")).await.text, "live");
    }
    shadow.has_seen(3).await;
    let copy = &shadow.seen()[0];
    assert!(copy.uri() == "/v1/models/shadow:predict" && copy.body() == "rows");
    assert_eq!(site.metric("mirrored_total", "shadow").await, 3.0);
    assert_eq!(site.metric("mirror_dropped_total", "shadow").await, 2.0);

    gate.add_permits(10);
    site.reaches("requests_total", "shadow", 3).await;
    send(site.post("more")).await;
    shadow.has_seen(4).await;
}

#[tokio::test]
async fn a_refused_request_is_logged_and_its_answer_unchanged() {
    let replica = Server::new(|_| async { Some(reply(400, r#"{"error":"no instances"}"#)) }).await;
    let logger = Server::saying("").await;
    let (site, gateway) = Site::with(logged(&replica, &logger.port, LogMode::All)).await;
    site.get("/v1/models/one").await;
    let request = site.post(r#"{"invalid": []}"#);
    let got = send(request.header("content-type", "application/json")).await;
    assert_eq!(
        (got.status, &*got.text),
        (400, r#"{"error":"no instances"}"#)
    );

    gateway.stop(Duration::ZERO).await;
    let mut events = logger.seen();
    events.sort_by_key(|event| event.headers()["ce-type"].clone());
    let [request, response] = &events[..] else {
        panic!("{events:?}");
    };
    assert!(request.body() == r#"{"invalid": []}"# && *response.body() == got.text);
    assert_eq!(request.headers()["ce-id"], response.headers()["ce-id"]);
    for (event, name, value) in [
        (request, "ce-type", "org.kubeflow.serving.inference.request"),
        (request, "content-type", "application/json"),
        (request, "ce-specversion", "1.0"),
        (request, "ce-inferenceservicename", "iris"),
        (request, "ce-namespace", "team"),
        (request, "ce-component", "predictor"),
        (response, "ce-endpoint", "one"),
        (
            response,
            "ce-type",
            "org.kubeflow.serving.inference.response",
        ),
        (response, "ce-statuscode", "400"),
    ] {
        assert_eq!(event.headers()[name], value);
    }
}

#[tokio::test]
async fn a_mode_logs_its_half_under_the_callers_id() {
    let long = "x".repeat(500_000);
    let replica = Server::new(|_| async { Some(reply(200, "x".repeat(500_000))) }).await;
    for (mode, expected) in [(LogMode::Request, "rows"), (LogMode::Response, &long)] {
        let logger = Server::saying("").await;
        let (site, gateway) = Site::with(logged(&replica, &logger.port, mode)).await;
        assert!(send(site.post("rows").header("ce-id", "mine")).await.text == long);
        site.reaches("log_events_total", "", 1).await;
        gateway.stop(Duration::ZERO).await;
        let events = logger.seen();
        assert!(
            events.len() == 1 && events[0].body() == expected,
            "{mode:?}"
        );
        assert_eq!(events[0].headers()["ce-id"], "mine");
    }
}

#[tokio::test]
async fn a_stuck_or_absent_logger_costs_events_and_no_request() {
    let (replica, (logger, gate)) = (Server::saying("ok").await, Server::gated("").await);
    let limits = Limits {
        events: 4,
        ..Limits::default()
    };
    let (site, _gateway) =
        Site::limited(logged(&replica, &logger.port, LogMode::All), limits).await;
    for _ in 0..5 {
        assert_eq!(send(site.post("{}")).await.text, "ok");
    }
    assert_eq!(site.metric("log_events_dropped_total", "").await, 6.0);
    gate.add_permits(4);
    site.reaches("log_events_total", "", 4).await;

    let absent = Port::new();
    site.controller
        .set(logged(&replica, &absent, LogMode::All))
        .await;
    assert_eq!(send(site.post("{}")).await.text, "ok");
    site.reaches("log_events_dropped_total", "", 8).await;
}
