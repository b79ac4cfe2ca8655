//! `proa export`: an Experiment's results, for other tools.

use std::collections::HashMap;

use clap::{Args, ValueEnum};
use kube::ResourceExt;
use proa_api::katib::Experiment;
use proa_tuning::export::{Table, number_or_text};
use serde_json::json;

use super::metrics;
use crate::cli::Format;
use crate::client::Engine;
use crate::place::Place;
use crate::{objects, output};

#[derive(Args)]
pub struct Export {
    experiment: String,
    /// Every value that counts of every trial, in place of a row for each trial
    #[arg(long)]
    curves: bool,
    /// Each parameter's share in how much each objective varies
    #[arg(long, conflicts_with = "curves")]
    importance: bool,
    #[arg(short, long, default_value = "csv")]
    output: Form,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Form {
    Csv,
    Json,
}

impl Export {
    pub async fn run(self, place: &Place) -> anyhow::Result<()> {
        let engine = Engine::start(place).await?;
        let name = self.experiment.trim_start_matches("experiment/");
        let found = objects::find_of(&engine, "Experiment", name, place.namespace()).await?;
        found.tell_of_namesake(&engine).await;
        let experiment: Experiment = found.typed()?;
        let table = Table::read(&engine.kube, &experiment).await?;
        if self.curves {
            return self.print_curves(&engine, &experiment, &table).await;
        }
        if self.importance {
            return self.print_importance(&experiment, &table);
        }
        match self.output {
            Form::Csv => output::csv(table.cells(table.all())),
            Form::Json => output::list(table.all().map(|row| table.item(row)), Format::Json),
        }
    }

    /// One trial's series is held at a time.
    async fn print_curves(
        &self,
        engine: &Engine,
        experiment: &Experiment,
        table: &Table,
    ) -> anyhow::Result<()> {
        let mut list = output::List::new(Format::Json);
        if self.output == Form::Csv {
            output::csv([["trial", "metric", "step", "time", "value"].map(String::from)])?;
        }
        for row in &table.rows {
            let series = metrics::series(
                engine,
                &experiment.namespace().unwrap_or_default(),
                &row.trial,
            )
            .await?;
            let mut steps = HashMap::<String, u64>::new();
            let points = series.into_iter().map(|[time, metric, value]| {
                let step = *steps
                    .entry(metric.clone())
                    .and_modify(|step| *step += 1)
                    .or_insert(1);
                (metric, step, time, value)
            });
            match self.output {
                Form::Csv => output::csv(points.map(|(metric, step, time, value)| {
                    [row.trial.clone(), metric, step.to_string(), time, value]
                }))?,
                Form::Json => {
                    for (metric, step, time, value) in points {
                        list.push(&json!({
                            "trial": row.trial,
                            "metric": metric,
                            "step": step,
                            "time": time,
                            "value": number_or_text(&value),
                        }))?;
                    }
                }
            }
        }
        if self.output == Form::Json {
            list.end()
        } else {
            Ok(())
        }
    }

    fn print_importance(&self, experiment: &Experiment, table: &Table) -> anyhow::Result<()> {
        let mut shares = Vec::new();
        for (index, (metric, _)) in experiment.spec.objective.objectives().enumerate() {
            let Some(found) = table.importance(index) else {
                anyhow::bail!(
                    "too few trials have differing values of `{metric}` to tell what it depends on"
                );
            };
            shares.extend(
                found
                    .into_iter()
                    .map(|(parameter, share)| (metric, parameter, share)),
            );
        }
        let shares = shares.into_iter();
        match self.output {
            Form::Csv => {
                let lines = shares.map(|(metric, parameter, share)| {
                    [metric.into(), parameter, format!("{share:.4}")]
                });
                output::csv(
                    [["objective", "parameter", "importance"].map(String::from)]
                        .into_iter()
                        .chain(lines),
                )
            }
            Form::Json => {
                let item = |(metric, parameter, share)| json!({"objective": metric, "parameter": parameter, "importance": share});
                output::list(shares.map(item), Format::Json)
            }
        }
    }
}
