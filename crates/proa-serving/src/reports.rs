//! Takes gateways' reports, and answers each with its table.
//!
//! A gateway has no token. It is known by its Pod's UID, and on a cluster by its address too.

use std::net::IpAddr;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{Extensions, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use proa_api::serving::gateway::{PATH, Report, Table};
use tokio::time::timeout;

use crate::Serving;

const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How long the watches get to show a new Pod, or a new controller to make its table.
const PATIENCE: Duration = Duration::from_secs(5);

/// `peer` finds the address that a request came from, where that tells Pods apart.
pub fn routes(serving: Serving, peer: fn(&Extensions) -> Option<IpAddr>) -> Router {
    let answer = move |State(serving), Path(uid), extensions: Extensions, Json(report)| {
        answer(serving, uid, peer(&extensions), report)
    };
    Router::new()
        .route(&format!("{PATH}/{{uid}}"), post(answer))
        .with_state(serving)
}

async fn answer(
    Serving(cx): Serving,
    uid: String,
    peer: Option<IpAddr>,
    report: Report,
) -> Result<Json<Table>, (StatusCode, &'static str)> {
    let stranger = (
        StatusCode::UNAUTHORIZED,
        "no gateway has this UID and address",
    );
    let identify = async {
        let family = cx.index.family_of_gateway(&uid).await?;
        let mut facts = family.facts.subscribe();
        let mut name = None;
        let known = facts.wait_for(|facts| {
            let pod = facts.pods.values().find(|pod| pod.uid == uid);
            let pod = pod.filter(|pod| peer.is_none() || peer == pod.ip);
            name = pod.map(|pod| pod.name.clone());
            name.is_some()
        });
        drop(known.await.ok()?);
        Some((family, name?))
    };
    let (family, pod) = (timeout(PATIENCE, identify).await.ok().flatten()).ok_or(stranger)?;

    let seen = report.seen.clone();
    let wait = Duration::from_millis(report.wait_millis.into()).min(LONGEST_WAIT);
    family.facts.send_if_modified(|facts| {
        let report = Report {
            wait_millis: 0,
            ..report
        };
        facts.pods.contains_key(&pod) && facts.reports.insert(pod, report.clone()) != Some(report)
    });
    let mut table = family.table.subscribe();
    drop(timeout(PATIENCE, table.wait_for(Option::is_some)).await);
    let is_news =
        |table: &Option<Table>| table.as_ref().map(|table| &table.version) != seen.as_ref();
    drop(timeout(wait, table.wait_for(is_news)).await);
    let table = table.borrow().clone();
    (table.map(Json)).ok_or((StatusCode::SERVICE_UNAVAILABLE, "there is no table yet"))
}
