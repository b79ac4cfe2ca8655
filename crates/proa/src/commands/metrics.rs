//! `proa metrics`: the engine's own, or a trial's curves.

use std::collections::BTreeMap;
use std::io::Write;

use kube::ResourceExt;
use proa_api::katib::finite;

use crate::client::Engine;
use crate::objects::{self, Object};
use crate::output;
use crate::place::Place;

const SPARK_WIDTH: usize = 60;

pub async fn run(place: &Place, trial: Option<&str>) -> anyhow::Result<()> {
    let engine = Engine::start(place).await?;
    let Some(name) = trial else {
        return Ok(std::io::stdout().write_all(&engine.fetch("/metrics").await?)?);
    };
    let name = name.trim_start_matches("trial/");
    let trial = objects::find_of(&engine, "Trial", name, place.namespace()).await?;
    let samples = series(&engine, place.namespace(), &trial.stored.name_any()).await?;
    output::csv(std::iter::once(["time", "metric", "value"].map(String::from)).chain(samples))
}

/// Time, name and value of every sample that counts, in order of arrival.
pub async fn series(
    engine: &Engine,
    namespace: &str,
    trial: &str,
) -> anyhow::Result<Vec<[String; 3]>> {
    let path = proa_tuning::trial_path(namespace, trial);
    let lines = engine.fetch(&format!("{path}/series")).await?;
    Ok(serde_json::Deserializer::from_slice(&lines)
        .into_iter()
        .collect::<Result<_, _>>()?)
}

/// A row for each metric that has several values: its name and its shape.
pub async fn curves(engine: &Engine, trial: &Object) -> anyhow::Result<Vec<Vec<String>>> {
    let mut curves = BTreeMap::<String, Vec<f64>>::new();
    let samples = series(engine, trial.namespace(), &trial.stored.name_any()).await?;
    for [_, name, value] in samples {
        curves.entry(name).or_default().extend(finite(&value));
    }
    let row = |(name, values): (String, Vec<f64>)| {
        vec![name, sparkline(&values), format!("{} values", values.len())]
    };
    Ok(curves
        .into_iter()
        .filter(|(_, values)| values.len() > 1)
        .map(row)
        .collect())
}

fn sparkline(values: &[f64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let mean = |chunk: &[f64]| chunk.iter().sum::<f64>() / chunk.len() as f64;
    let means: Vec<f64> = values
        .chunks(values.len().div_ceil(SPARK_WIDTH))
        .map(mean)
        .collect();
    let (low, high) = means
        .iter()
        .fold((f64::MAX, f64::MIN), |(low, high), mean| {
            (low.min(*mean), high.max(*mean))
        });
    means
        .iter()
        .map(|mean| BARS[(((mean - low) / (high - low) * 7.0).round() as usize).min(7)])
        .collect()
}
