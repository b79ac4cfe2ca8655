//! `proa plugins`: which of a scheduler's plugins are really in use.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use regex::Regex;

use crate::client::Engine;
use crate::exit::bad_input;
use crate::output;
use crate::place::Place;

const METRIC: &str = "scheduler_plugin_evaluation_total";
const POINTS: [&str; 4] = ["PreFilter", "Filter", "PreScore", "Score"];
const MOST_BYTES: u64 = 256 << 20;

/// By profile and plugin, the calls at each point where it is enabled.
type Calls = BTreeMap<(String, String), [Option<u64>; 4]>;

pub async fn run(place: &Place, file: Option<&Path>) -> anyhow::Result<()> {
    let mut calls = Calls::new();
    match file {
        Some(path) => {
            let read = if path == Path::new("-") {
                add(&mut calls, io::stdin())
            } else {
                File::open(path).and_then(|file| add(&mut calls, file))
            };
            read.map_err(|error| {
                bad_input(
                    format!("{}: {error}", path.display()),
                    "name a file of Prometheus metrics",
                )
            })?;
        }
        None => {
            for text in metrics(&Engine::start(place).await?).await? {
                add(&mut calls, &text[..])?;
            }
        }
    }
    if calls.is_empty() {
        return Err(bad_input(
            format!("there is no series `{METRIC}`"),
            "give what a scheduler serves at /metrics",
        ));
    }
    let heading = ["PROFILE", "PLUGIN"]
        .into_iter()
        .chain(POINTS)
        .chain(["USED"])
        .map(str::to_uppercase);
    let mut calls: Vec<_> = calls.into_iter().collect();
    let is_used = |counts: &[Option<u64>]| counts.iter().flatten().any(|count| *count > 0);
    calls.sort_by_key(|((profile, _), counts)| (profile.clone(), !is_used(counts)));
    let rows = calls.into_iter().map(|((profile, plugin), counts)| {
        let cells = counts.map(|count| count.map_or("-".into(), |count| count.to_string()));
        let used = if is_used(&counts) { "yes" } else { "never" };
        [profile, plugin]
            .into_iter()
            .chain(cells)
            .chain([used.into()])
            .collect()
    });
    Ok(output::table(
        "",
        &std::iter::once(heading.collect())
            .chain(rows)
            .collect::<Vec<_>>(),
    )?)
}

/// Of the engine, or of each of the chart's schedulers.
async fn metrics(engine: &Engine) -> anyhow::Result<Vec<Vec<u8>>> {
    if engine.is_local() {
        return Ok(vec![engine.fetch("/metrics").await?]);
    }
    let running = ListParams::default()
        .labels("app.kubernetes.io/name=proa-scheduler")
        .fields("status.phase=Running");
    let mut texts = Vec::new();
    for pod in Api::<Pod>::all(engine.kube.clone()).list(&running).await? {
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}:8080/proxy/metrics",
            pod.namespace().unwrap_or_default(),
            pod.name_any()
        );
        texts.push(
            engine
                .kube
                .request_text(http::Request::get(path).body(Vec::new())?)
                .await?
                .into(),
        );
    }
    match texts.is_empty() {
        true => Err(bad_input(
            "proa's scheduler does not run on this cluster",
            "set the chart's `scheduler.enabled`, or name a file of another's metrics",
        )),
        false => Ok(texts),
    }
}

fn add(calls: &mut Calls, metrics: impl io::Read) -> io::Result<()> {
    let series = Regex::new(&format!(r"^\W*{METRIC}\{{(.*)\}}\s+(\S+)")).expect("a fixed pattern");
    let label = Regex::new(r#"(\w+)="((?:[^"\\]|\\.)*)""#).expect("a fixed pattern");
    for line in BufReader::new(metrics.take(MOST_BYTES)).lines() {
        let line = line?;
        let Some((_, [labels, value])) = series.captures(&line).map(|found| found.extract()) else {
            continue;
        };
        let labels: BTreeMap<_, _> = label
            .captures_iter(labels)
            .map(|found| found.extract().1)
            .map(|[key, value]| (key, value))
            .collect();
        let text = |key| labels.get(key).copied().unwrap_or_default();
        if let (Some(point), Ok(value)) = (
            POINTS
                .iter()
                .position(|point| *point == text("extension_point")),
            value.parse::<f64>(),
        ) {
            let count = calls
                .entry((text("profile").into(), text("plugin").into()))
                .or_default()[point]
                .get_or_insert(0);
            *count = count.saturating_add(value as u64);
        }
    }
    Ok(())
}
