//! An Experiment's trials as the rows of a table.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use proa_api::katib::{Experiment, ExperimentSpec, NameValue, Trial, finite};
use proa_control::Pages;
use proa_search::ParetoFront;
use serde::Serialize;
use serde_json::Value;

use crate::objects::{beside, is_child, of_experiment};

/// What is worth knowing of a trial, without its job.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub trial: String,
    pub state: &'static str,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// These are as they were given and printed.
    pub parameters: BTreeMap<String, String>,
    #[serde(serialize_with = "as_numbers")]
    pub metrics: BTreeMap<String, String>,
    pub message: String,
    #[serde(skip)]
    pub losses: Option<Vec<f64>>,
}

impl Row {
    pub fn of(trial: &Trial) -> Self {
        let status = trial.status.as_ref();
        let metrics = trial
            .spec
            .objective
            .metric_names()
            .filter_map(|name| Some((name.clone(), trial.value(name)?.into())));
        let assignments = trial.spec.parameter_assignments.iter().cloned();
        Self {
            trial: trial.name_any(),
            state: trial.phase().name(),
            started: status.and_then(|status| Some(status.start_time.as_ref()?.0)),
            ended: status.and_then(|status| Some(status.completion_time.as_ref()?.0)),
            parameters: assignments.map(|one| (one.name, one.value)).collect(),
            metrics: metrics.collect(),
            message: trial.message().into(),
            losses: trial.losses(),
        }
    }

    /// Lower is better, by the first objective.
    pub fn rank(&self) -> f64 {
        self.losses
            .as_ref()
            .map_or(f64::INFINITY, |losses| losses[0])
    }
}

/// A JSON number if `text` is a finite one, and else the text.
pub fn number_or_text(text: &str) -> Value {
    finite(text).map_or_else(|| text.into(), Value::from)
}

fn as_numbers<S: serde::Serializer>(
    metrics: &BTreeMap<String, String>,
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_map(
        metrics
            .iter()
            .map(|(name, text)| (name, number_or_text(text))),
    )
}

pub struct Table {
    spec: ExperimentSpec,
    /// In the order of their creation.
    pub rows: Vec<Arc<Row>>,
    optimal: HashSet<String>,
}

impl Table {
    /// Reads every trial of `experiment`.
    pub async fn read(client: &kube::Client, experiment: &Experiment) -> kube::Result<Self> {
        let trials = beside::<Trial>(client, experiment);
        let mut pages = Pages::new(&trials, of_experiment(&experiment.name_any()));
        let mut rows = Vec::new();
        while let Some(page) = pages.next_page().await? {
            let ours = page
                .iter()
                .filter(|trial| is_child(&trial.metadata, experiment));
            rows.extend(ours.map(Row::of).map(Arc::new));
        }
        Ok(Self::new(experiment.spec.clone(), rows))
    }

    pub fn new(spec: ExperimentSpec, mut rows: Vec<Arc<Row>>) -> Self {
        // Past 99,999 trials the numbers in their names get longer.
        rows.sort_by(|a, b| (a.trial.len(), &a.trial).cmp(&(b.trial.len(), &b.trial)));
        let mut front = ParetoFront::default();
        for (index, row) in (0..).zip(&rows) {
            if let Some(losses) = &row.losses {
                front.insert(index, losses.clone());
            }
        }
        let optimal = front
            .indexes()
            .map(|index| rows[index as usize].trial.clone())
            .collect();
        Self {
            spec,
            rows,
            optimal,
        }
    }

    /// Whether no other trial beats it in every objective.
    pub fn is_optimal(&self, row: &Row) -> bool {
        self.optimal.contains(&row.trial)
    }

    pub fn all(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().map(AsRef::as_ref)
    }

    /// A row as JSON.
    pub fn item(&self, row: &Row) -> Value {
        let mut item = serde_json::json!(row);
        item["optimal"] = self.is_optimal(row).into();
        item
    }

    /// The objectives first.
    pub fn metrics(&self) -> impl Iterator<Item = &str> {
        self.spec.objective.metric_names().map(String::as_str)
    }

    /// The names of the parameters, with any that the algorithm made up.
    pub fn parameters(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.spec.parameters.iter().map(|one| &*one.name).collect();
        for name in self
            .rows
            .first()
            .into_iter()
            .flat_map(|row| row.parameters.keys())
        {
            if !names.contains(&&**name) {
                names.push(name);
            }
        }
        names
    }

    /// A heading, then a line of cells for each of `rows`.
    pub fn cells<'a>(
        &'a self,
        rows: impl IntoIterator<Item = &'a Row>,
    ) -> impl Iterator<Item = Vec<String>> {
        let (parameters, metrics) = (self.parameters(), || self.metrics());
        let fixed = ["trial", "state", "started", "ended", "optimal"]
            .map(String::from)
            .into_iter();
        let heading = fixed
            .chain(metrics().map(|name| format!("metrics.{name}")))
            .chain(parameters.iter().map(|name| format!("parameters.{name}")));
        let heading = heading.chain(["message".into()]).collect();
        let line = move |row: &Row| {
            let time =
                |time: Option<Timestamp>| time.map(|time| time.to_string()).unwrap_or_default();
            let values = metrics()
                .map(|name| row.metrics.get(name))
                .chain(parameters.iter().map(|name| row.parameters.get(*name)));
            let fixed = [
                row.trial.clone(),
                row.state.into(),
                time(row.started),
                time(row.ended),
                self.is_optimal(row).to_string(),
            ];
            fixed
                .into_iter()
                .chain(values.map(|value| value.cloned().unwrap_or_default()))
                .chain([row.message.clone()])
                .collect()
        };
        std::iter::once(heading).chain(rows.into_iter().map(line))
    }

    /// Each parameter's share in the variation of objective number `objective`, largest first.
    /// `None` until there are enough results that differ.
    pub fn importance(&self, objective: usize) -> Option<Vec<(String, f64)>> {
        let result = |row: &Row| {
            let assignments = row
                .parameters
                .clone()
                .into_iter()
                .map(|(name, value)| NameValue { name, value });
            Some((assignments.collect(), *row.losses.as_ref()?.get(objective)?))
        };
        proa_search::importance(
            &self.spec,
            &self.all().filter_map(result).collect::<Vec<_>>(),
        )
    }
}
