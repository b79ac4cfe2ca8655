//! Experiments, Runs and Jobs, each as one line.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::watcher;
use maud::{Markup, html};
use proa_api::json::items;
use proa_api::katib::Experiment;
use proa_api::keys;
use proa_api::pipelines::{Run, RunPhase, StepCounts};

use super::mirror::Mirror;
use super::parts::bar;
use super::{Visit, page_of};
use crate::objects::{self, Object};
use crate::output::brief;
use crate::{follow, pipelines};

pub struct Work {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub path: String,
    pub state: &'static str,
    pub message: String,
    /// The best result, or the pipeline's name.
    pub headline: String,
    /// Its trials or steps in words, and by tone.
    pub counts: String,
    shares: Vec<(&'static str, f64)>,
    planned: f64,
    pub failures: u64,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
}

impl Work {
    pub fn of(object: &Object) -> Self {
        let (status, ending) = (&object.stored.data["status"], follow::ending(object));
        let last_change = items(&status["conditions"])
            .last()
            .map(|last| &last["lastTransitionTime"]);
        let ended = [Some(&status["completionTime"]), last_change]
            .into_iter()
            .flatten()
            .find_map(|time| time.as_str()?.parse().ok());
        let mut work = Self {
            kind: object.kind.kind,
            namespace: object.namespace().into(),
            name: object.stored.name_any(),
            path: page_of(object),
            state: ending.as_ref().map_or("Running", |end| {
                if end.succeeded { "Succeeded" } else { "Failed" }
            }),
            ended: ended.filter(|_| ending.is_some()),
            message: ending.map(|end| end.message).unwrap_or_default(),
            headline: String::new(),
            counts: String::new(),
            shares: Vec::new(),
            planned: 0.0,
            failures: 0,
            started: object.stored.creation_timestamp().map(|time| time.0),
        };
        match object.kind.kind {
            "Experiment" => work.add_trials(&object.typed().unwrap_or_default()),
            "Run" => work.add_steps(&object.typed().unwrap_or_default()),
            _ => {}
        }
        work
    }

    fn add_trials(&mut self, experiment: &Experiment) {
        let status = experiment.status.clone().unwrap_or_default();
        let objective = &experiment.spec.objective;
        let metric = &objective.objective_metric_name;
        let best = experiment
            .best()
            .and_then(|best| objective.value(&best.observation, metric));
        self.headline = best
            .map(|value| format!("{metric} {}", brief(value)))
            .unwrap_or_default();
        let last = status.conditions.last().cloned().unwrap_or_default();
        self.state = match self.state {
            _ if last.reason == "ExperimentCancelled" => "Cancelled",
            "Running" if last.message.starts_with(proa_tuning::NO_TRIAL) => "Waiting",
            // As for the command line, a search without a result has failed its user.
            "Succeeded" if best.is_none() => "Failed",
            state => state,
        };
        self.message = if self.state == "Failed" && last.r#type == "Succeeded" {
            "No trial gave a result".into()
        } else {
            last.message
        };
        let failed = status.trials_failed + status.trial_metrics_unavailable;
        let active = status.trials_running + status.trials_pending;
        let shares = [
            ("good", status.trials_succeeded),
            ("wait", status.trials_early_stopped),
            ("bad", failed),
            ("off", status.trials_killed),
            ("busy", active),
        ];
        self.shares = shares.map(|(tone, count)| (tone, count.into())).into();
        self.planned = experiment.spec.max_trial_count.unwrap_or(0).into();
        (self.counts, self.failures) = (follow::results::counts(&status), failed.into());
    }

    fn add_steps(&mut self, run: &Run) {
        let status = run.status.clone().unwrap_or_default();
        self.state = match run.phase() {
            RunPhase::Pending => "Pending",
            RunPhase::Cancelled => "Cancelled",
            _ => self.state,
        };
        (self.shares, self.counts) = (
            shares(&status.steps).into(),
            pipelines::counts(&status.steps),
        );
        (self.headline, self.message) = (status.pipeline_name, status.message);
    }

    pub fn is_over(&self) -> bool {
        matches!(self.state, "Succeeded" | "Failed" | "Cancelled")
    }

    pub fn link(&self, visit: &Visit) -> Markup {
        html! { a href=(visit.url(&self.path)) { (self.name) } (elsewhere(visit, &self.namespace)) }
    }

    pub fn progress(&self) -> Markup {
        let whole = self
            .shares
            .iter()
            .map(|(_, count)| count)
            .sum::<f64>()
            .max(self.planned);
        html! { @if !self.shares.is_empty() { (bar(&self.shares, whole, &self.counts)) small.muted { (self.counts) } } }
    }
}

fn shares(steps: &StepCounts) -> [(&'static str, f64); 4] {
    let all = [
        ("good", steps.succeeded),
        ("bad", steps.failed),
        ("off", steps.skipped + steps.cancelled),
        ("busy", steps.running),
    ];
    all.map(|(tone, count)| (tone, count as f64))
}

/// The namespace, unless it is the usual one.
pub fn elsewhere(visit: &Visit, namespace: &str) -> Markup {
    html! { @if namespace != visit.site.namespace { " " span.chip title="Namespace" { (namespace) } } }
}

/// Newest first. A trial's own job is left out.
pub async fn all(visit: &Visit, word: &'static str) -> anyhow::Result<Vec<Arc<Work>>> {
    let start = async {
        let kind = objects::kind(word)?;
        let config = watcher::Config::default().labels(&format!("!{}", keys::TRIAL_LABEL));
        let summarise = move |stored: &DynamicObject| {
            Some(Work::of(&Object {
                kind,
                stored: stored.clone(),
            }))
        };
        Mirror::start(visit.widest(word).await?, config, summarise).await
    };
    let mut all = visit.site.work.get(word.into(), start).await?.all();
    all.sort_by(|a, b| (b.started, &b.name).cmp(&(a.started, &a.name)));
    Ok(all)
}
