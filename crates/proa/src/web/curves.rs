//! Trials' learning curves, thinned to what a chart can show.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use maud::{Markup, html};
use proa_api::katib::finite;
use proa_tuning::export::Row;

use super::Visit;
use super::charts::{Chart, Line, Shape};
use super::parts::empty;
use super::selection::spread;
use crate::commands::metrics;

const MOST_POINTS: usize = 200;

/// Each metric's values, by step.
pub struct Curves(BTreeMap<String, Vec<(f64, f64)>>);

async fn read(visit: &Visit, namespace: &str, row: &Row) -> anyhow::Result<Arc<Curves>> {
    let fetch = async {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for [_, name, value] in metrics::series(visit.engine(), namespace, &row.trial).await? {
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
    };
    match row.ended {
        Some(ended) => {
            visit
                .site
                .curves
                .get(format!("{namespace}/{}/{ended}", row.trial), fetch)
                .await
        }
        None => fetch.await.map(Arc::new),
    }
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
