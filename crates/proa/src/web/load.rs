//! The rate and latency of a model's requests, from the counters of its gateways.
//!
//! Gateways keep no history, so the charts start when a page first looks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use maud::{Markup, html};
use proa_api::json::text_of;
use proa_api::keys;
use proa_shim::scrape::Series;
use serde_json::Value;

use super::Visit;
use super::charts::{Chart, Line, Shape};
use super::parts::{number, table};
use crate::cluster::pod_metrics;

const MOST_READINGS: usize = 200;
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct History(Mutex<VecDeque<Reading>>);

#[derive(Clone, Default)]
struct Reading {
    second: f64,
    requests: f64,
    failures: f64,
    /// How many took at most so many microseconds.
    buckets: BTreeMap<u64, f64>,
}

impl Reading {
    fn add(&mut self, page: &str) {
        let all: Vec<_> = page.lines().filter_map(Series::parse).collect();
        // A request passes a transformer and then a predictor, and counts once.
        let has_transformer = all
            .iter()
            .any(|series| series.label("component") == "transformer");
        for series in all
            .iter()
            .filter(|series| !has_transformer || series.label("component") != "predictor")
        {
            let Some((_, count)) = series.value() else {
                continue;
            };
            match series.name {
                "proa_gateway_requests_total" | "proa_gateway_refused_total" => {
                    self.requests += count;
                    self.failures += if series.label("code").starts_with('2') {
                        0.0
                    } else {
                        count
                    };
                }
                "proa_gateway_request_duration_seconds_bucket" => {
                    let bound = series.label("le").parse().unwrap_or(f64::INFINITY) * 1e6;
                    *self.buckets.entry(bound.round() as u64).or_default() += count;
                }
                _ => {}
            }
        }
    }

    /// The milliseconds within which this share of the requests since `before` were answered.
    fn latency(&self, before: &Self, share: f64) -> Option<f64> {
        let counts = || {
            self.buckets
                .iter()
                .map(|(bound, count)| (*bound, count - before.buckets.get(bound).unwrap_or(&0.0)))
        };
        let wanted = share
            * counts()
                .next_back()
                .map(|(_, all)| all)
                .filter(|all| *all > 0.0)?;
        let (low, below) = counts()
            .take_while(|(_, count)| *count < wanted)
            .last()
            .unwrap_or_default();
        let (high, within) = counts().find(|(_, count)| *count >= wanted)?;
        let width = if high == u64::MAX { 0 } else { high - low };
        Some((low as f64 + width as f64 * (wanted - below) / (within - below)) / 1000.0)
    }
}

async fn scrape(visit: &Visit, pod: &Pod) -> anyhow::Result<String> {
    let mut ports = pod
        .spec
        .iter()
        .flat_map(|spec| &spec.containers)
        .flat_map(|container| container.ports.iter().flatten());
    let port = ports
        .find(|port| port.name.as_deref() == Some("admin"))
        .map_or(0, |port| port.container_port);
    if !visit.engine().is_local() {
        return pod_metrics(&visit.engine().kube, pod, port).await;
    }
    let client = legacy::Client::builder(TokioExecutor::new()).build_http::<Empty<&[u8]>>();
    let answer = client
        .get(format!("http://127.0.0.1:{port}/metrics").parse()?)
        .await?;
    Ok(String::from_utf8(
        answer.into_body().collect().await?.to_bytes().into(),
    )?)
}

/// The readings of an InferenceService so far, with a new one. Empty if no gateway of it is here.
async fn read(visit: &Visit, namespace: &str, service: &str) -> anyhow::Result<Vec<Reading>> {
    let selector = format!(
        "{}={service},{}=gateway",
        keys::SERVICE_LABEL,
        keys::COMPONENT_LABEL
    );
    let running = ListParams::default()
        .labels(&selector)
        .fields("status.phase=Running");
    let pods = Api::<Pod>::namespaced(visit.engine().kube.clone(), namespace)
        .list(&running)
        .await?
        .items;
    let mut reading = Reading {
        second: Timestamp::now().as_millisecond() as f64 / 1000.0,
        ..Reading::default()
    };
    for pod in &pods {
        reading.add(&tokio::time::timeout(PATIENCE, scrape(visit, pod)).await??);
    }
    let history = visit
        .site
        .loads
        .get(format!("{namespace}/{service}"), async {
            Ok(History::default())
        })
        .await?;
    let mut readings = history.0.lock().expect("no holder panics");
    if !pods.is_empty()
        && readings
            .back()
            .is_none_or(|last| reading.second - last.second >= 1.0)
    {
        readings.push_back(reading);
    }
    if readings.len() > MOST_READINGS {
        readings.pop_front();
    }
    Ok(readings.iter().cloned().collect())
}

pub async fn show(visit: &Visit, namespace: &str, endpoints: &[&Value]) -> anyhow::Result<Markup> {
    let (mut rates, mut latencies, mut rows) = (Vec::new(), Vec::new(), Vec::new());
    for endpoint in endpoints.iter().rev() {
        let readings = read(visit, namespace, &text_of(&endpoint["service_name"])).await?;
        let Some(last) = readings.last() else {
            continue;
        };
        let name = format!("Version {}", endpoint["version_id"]);
        // A gateway that was replaced counts from zero again.
        let pairs = || {
            readings
                .windows(2)
                .filter(|pair| pair[1].requests >= pair[0].requests)
        };
        let line = |value: &dyn Fn(&Reading, &Reading) -> Option<f64>| Line {
            name: name.clone(),
            shape: Shape::Line,
            points: pairs()
                .filter_map(|pair| Some((pair[1].second, value(&pair[0], &pair[1])?)))
                .collect(),
        };
        let rate = line(&|before, now| {
            Some((now.requests - before.requests) / (now.second - before.second))
        });
        let overall = |share| {
            last.latency(&Reading::default(), share)
                .map_or("–".into(), |time| format!("{} ms", number(time)))
        };
        rows.push(html! { tr {
            td { (name) } td { (rate.points.last().map_or("–".into(), |(_, rate)| number(*rate))) }
            td { (last.requests) } td { (last.failures) } td { (overall(0.5)) } td { (overall(0.99)) }
        } });
        latencies.push(line(&|before, now| now.latency(before, 0.99)));
        rates.push(rate);
    }
    let has_points = rates.iter().any(|rate| !rate.points.is_empty());
    let chart = |name, lines| {
        Chart {
            time: true,
            ..Chart::new("time", name, lines)
        }
        .show()
    };
    Ok(
        html! { @if rows.is_empty() { p.muted { "Its gateways run elsewhere. Their Prometheus series have the rate and latency." } } @else {
            (table(&["", "Each second", "In all", "Failed", "Median", "99th percentile"], html! { @for row in rows { (row) } }))
            @if has_points { .columns { (chart("requests a second", rates)) (chart("99th percentile, ms", latencies)) } }
        } },
    )
}
