//! `proa plugins`: which of a scheduler's plugins are really in use.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use proa_shim::scrape::Series;

use crate::client::Engine;
use crate::cluster::pod_metrics;
use crate::exit::bad_input;
use crate::output;
use crate::place::Place;

const METRIC: &str = "scheduler_plugin_evaluation_total";
const POINTS: [&str; 4] = ["PreFilter", "Filter", "PreScore", "Score"];
pub const HEADINGS: [&str; 7] = [
    "Profile", "Plugin", POINTS[0], POINTS[1], POINTS[2], POINTS[3], "Used",
];
const MOST_BYTES: u64 = 256 << 20;

/// By profile and plugin, the calls at each point where it is enabled.
type Calls = BTreeMap<(String, String), [Option<u64>; 4]>;

pub async fn run(place: &Place, file: Option<&Path>) -> anyhow::Result<()> {
    let rows = match file {
        Some(path) => {
            let mut calls = Calls::new();
            let read = match path == Path::new("-") {
                true => add(&mut calls, io::stdin()),
                false => File::open(path).and_then(|file| add(&mut calls, file)),
            };
            read.map_err(|error| {
                bad_input(
                    format!("{}: {error}", path.display()),
                    "name a file of Prometheus metrics",
                )
            })?;
            rows(calls)?
        }
        None => of_scheduler(&Engine::start(place).await?).await?,
    };
    Ok(output::table(
        "",
        &[vec![HEADINGS.map(str::to_uppercase).into()], rows].concat(),
    )?)
}

/// A row under [`HEADINGS`] for each plugin of proa's scheduler.
pub async fn of_scheduler(engine: &Engine) -> anyhow::Result<Vec<Vec<String>>> {
    let mut calls = Calls::new();
    for text in metrics(engine).await? {
        add(&mut calls, &text[..])?;
    }
    rows(calls)
}

fn rows(calls: Calls) -> anyhow::Result<Vec<Vec<String>>> {
    if calls.is_empty() {
        return Err(bad_input(
            format!("there is no series `{METRIC}`"),
            "give what a scheduler serves at /metrics",
        ));
    }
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
    Ok(rows.collect())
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
        texts.push(pod_metrics(&engine.kube, &pod, 8080).await?.into());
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
    for line in BufReader::new(metrics.take(MOST_BYTES)).lines() {
        let line = line?;
        let Some(series) = Series::parse(line.trim_start_matches('\u{feff}'))
            .filter(|series| series.name == METRIC)
        else {
            continue;
        };
        let point = POINTS
            .iter()
            .position(|point| *point == series.label("extension_point"));
        if let Some((point, (_, value))) = point.zip(series.value()) {
            let plugin = (
                series.label("profile").into(),
                series.label("plugin").into(),
            );
            let count = calls.entry(plugin).or_default()[point].get_or_insert(0);
            *count = count.saturating_add(value as u64);
        }
    }
    Ok(())
}
