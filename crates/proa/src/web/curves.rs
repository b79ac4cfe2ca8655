//! Trials' learning curves, thinned to what a chart can show.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::try_join_all;
use maud::{Markup, html};
use proa_api::katib::finite;
use proa_tuning::export::Row;
use tokio::sync::Mutex;

use super::Visit;
use super::charts::{Chart, Line, Shape};
use super::parts::empty;
use crate::commands::metrics;
use crate::output::spread;

const MOST_POINTS: usize = 200;

/// A running trial's series is read again after so many times as long as the last reading took.
const REST: u32 = 20;

/// Each metric's values, by step.
struct Curves(BTreeMap<String, Vec<(f64, f64)>>);

/// The last reading, and when the next is due.
#[derive(Default)]
pub struct Kept(Mutex<Option<(Arc<Curves>, Instant)>>);

async fn fetch(visit: &Visit, namespace: &str, trial: &str) -> anyhow::Result<Curves> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for [_, name, value] in metrics::series(visit.engine(), namespace, trial).await? {
        values.entry(name).or_default().push(finite(&value));
    }
    let thin = |(name, values): (String, Vec<Option<f64>>)| {
        let points: Vec<_> = (1u32..)
            .zip(values)
            .filter_map(|(step, value)| Some((step.into(), value?)))
            .collect();
        (name, spread(&points, MOST_POINTS).copied().collect())
    };
    Ok(Curves(values.into_iter().map(thin).collect()))
}

async fn read(visit: &Visit, namespace: &str, row: &Row) -> anyhow::Result<Arc<Curves>> {
    let key = format!("{namespace}/{}/{:?}", row.trial, row.ended);
    let kept = visit
        .site
        .curves
        .get(key, async { Ok(Kept::default()) })
        .await?;
    let (mut last, start) = (kept.0.lock().await, Instant::now());
    if let Some((curves, due)) = &*last
        && (row.ended.is_some() || start < *due)
    {
        return Ok(curves.clone());
    }
    let curves = Arc::new(fetch(visit, namespace, &row.trial).await?);
    *last = Some((curves.clone(), start + REST * start.elapsed()));
    Ok(curves)
}

/// A chart for each of `metrics`, with a line for each trial.
pub async fn charts(
    visit: &Visit,
    namespace: &str,
    rows: &[&Row],
    metrics: &[&str],
) -> anyhow::Result<Markup> {
    let all = try_join_all(rows.iter().map(|row| read(visit, namespace, row))).await?;
    let chart = |metric: &&str| {
        let line = |(row, curves): (&&Row, &Arc<Curves>)| {
            Some(Line {
                name: short(&row.trial),
                shape: Shape::Line,
                points: curves.0.get(*metric)?.clone(),
            })
        };
        let lines: Vec<_> = rows.iter().zip(&all).filter_map(line).collect();
        lines
            .iter()
            .any(|line| line.points.len() > 1)
            .then(|| Chart::new("step", metric, lines).with_fitting_scale())
    };
    let charts: Vec<_> = metrics.iter().filter_map(chart).collect();
    Ok(html! {
        @if charts.is_empty() { (empty("No curves.", html! { "A trial that prints its metric at every epoch draws one." })) }
        .columns { @for chart in charts { (chart.show()) } }
    })
}

/// A trial's number, by which it is known among its Experiment's.
pub fn short(trial: &str) -> String {
    let digits = &trial[trial.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
    digits
        .parse::<u32>()
        .map_or_else(|_| trial.into(), |number| format!("#{number}"))
}
