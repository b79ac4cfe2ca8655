//! Reports the metrics of a run that is a trial: what its steps print and log, and its outputs.
//!
//! Invariants:
//! - A cached step reports what it did when it ran.
//! - Samples are stored by position, so every report can be repeated.
//! - All are stored before the run's last status, by which the Trial is judged.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, ResourceExt};
use proa_api::json::text_of;
use proa_api::katib::Trial;
use proa_api::pipelines::{Run, TaskPhase, Values};
use proa_artifacts::Key;
use proa_control::{controller_uid, error_text, retrying};
use proa_dag::{Pipeline, PodStep};
use proa_records::{AttemptEnd, LogEnd, Notes, Records, Report, Sample};
use proa_shim::collect::{Collector, Grammar, Source};
use serde_json::Value;

use super::Scope;
use crate::{Context, answered, patiently};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const MOST_LOG_BYTES: usize = 1 << 20;
const MOST_LOGGED_STEPS: u32 = 100;

pub struct Reporter {
    series: Records,
    uid: String,
    grammar: Grammar,
    /// The metrics that are outputs of the pipeline, and those that come from its steps.
    of_outputs: Vec<String>,
    of_steps: Vec<String>,
    primary_labels: BTreeMap<String, String>,
}

/// The Trial whose job `run` is.
pub async fn trial_of(cx: &Context, run: &Run) -> Result<Option<Trial>, String> {
    if !run
        .owner_references()
        .iter()
        .any(|owner| owner.kind == "Trial")
    {
        return Ok(None);
    }
    let (trials, name) = (
        Api::<Trial>::namespaced(cx.client.clone(), &run.namespace().unwrap_or_default()),
        run.name_any(),
    );
    let found = answered("read a run's trial", || trials.get_opt(&name)).await;
    let found = found.map_err(|error| error_text(&error))?;
    Ok(found.filter(|trial| trial.metadata.uid.as_deref() == controller_uid(&run.metadata)))
}

impl Reporter {
    pub async fn of(cx: &Context, run: &Run, pipeline: &Pipeline) -> Result<Option<Self>, String> {
        let Some(trial) = trial_of(cx, run)
            .await?
            .filter(|trial| !trial.phase().is_finished())
        else {
            return Ok(None);
        };
        let filters = trial
            .spec
            .metrics_collector
            .source
            .filter
            .metrics_format
            .clone();
        let names = trial.spec.objective.metric_names().cloned();
        let (of_outputs, of_steps) = names.partition(|name| pipeline.has_output(name));
        Ok(Some(Self {
            series: cx.series.clone(),
            uid: trial.uid().unwrap_or_default(),
            grammar: Grammar::of(&Source::StdOut { filters })?.expect("a log is text"),
            of_outputs,
            of_steps,
            primary_labels: trial.spec.primary_pod_labels,
        }))
    }

    /// Whether this step's metrics count.
    pub fn is_primary(&self, step: &PodStep) -> bool {
        let labels = &step.pod["metadata"]["labels"];
        !self.of_steps.is_empty()
            && self
                .primary_labels
                .iter()
                .all(|(key, value)| labels[key] == **value)
    }

    /// Reports what a Pod prints as it runs, for its curve and for early stopping.
    pub async fn follow(
        &self,
        scope: &Scope,
        pod: &str,
        container: &str,
    ) -> std::convert::Infallible {
        let pods = scope.api::<Pod>();
        let params = LogParams {
            container: Some(container.into()),
            follow: true,
            ..LogParams::default()
        };
        let mut pause = FIRST_PAUSE;
        // Neither a container that has yet to start nor a broken connection is told from an end.
        loop {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            let Ok(log) = pods.log_stream(pod, &params).await else {
                continue;
            };
            let (mut log, mut reading) = (pin!(log), self.reading(pod));
            while let Ok(chunk @ [_, ..]) = log.fill_buf().await {
                let length = chunk.len();
                reading.feed(chunk).await;
                log.consume_unpin(length);
            }
        }
    }

    /// Reports the whole log of an attempt that has ended.
    pub async fn read_log(&self, scope: &Scope, attempt: &str, log: Option<&Key>, failed: bool) {
        let mut reading = self.reading(attempt);
        if let Some(key) = log
            && let Ok(Some(mut chunks)) = patiently(|| scope.store().open(key)).await
        {
            while let Some(Ok(chunk)) = chunks.next().await {
                reading.feed(&chunk).await;
            }
        }
        reading.feed(b"\n").await;
        let end = AttemptEnd {
            failed,
            alone: false,
            notes: reading.collector.notes(),
        };
        self.store(attempt, reading.position, Vec::new(), Some(end))
            .await;
    }

    /// Reports the numbers that a step logged to its Metrics.
    pub async fn read_metrics(&self, step: &str, outputs: &Values) {
        self.store_values(
            &format!("{step}/metrics"),
            outputs.metrics(),
            &self.of_steps,
        )
        .await;
    }

    /// Reports the run's outputs, and gives the trial the ends of its steps' logs.
    pub async fn conclude(&self, scope: &Scope, outputs: Option<&Values>) {
        let outputs = outputs.into_iter().flat_map(|outputs| &outputs.parameters);
        self.store_values("outputs", outputs, &self.of_outputs)
            .await;
        let read = || {
            scope
                .cx
                .history
                .steps(scope.uid.clone(), scope.epoch(), 0, MOST_LOGGED_STEPS)
        };
        let mut steps = retrying("read a run's steps", read).await;
        steps.sort_by_key(|(_, step)| step.summary.status.phase == TaskPhase::Failed);
        let mut tail = LogEnd::new(MOST_LOG_BYTES);
        for (_, step) in steps {
            let Some(key) = crate::step::main_log(&step.detail.logs) else {
                continue;
            };
            if let Ok(Some(mut chunks)) = scope.store().open(&key).await {
                tail.heading(&step.summary.path);
                while let Some(Ok(chunk)) = chunks.next().await {
                    tail.push(&chunk);
                }
            }
        }
        let tail = tail.into_bytes();
        retrying("keep a trial's log", || {
            self.series.keep_log(self.uid.clone(), tail.clone())
        })
        .await;
    }

    async fn store_values<'a>(
        &self,
        attempt: &str,
        values: impl Iterator<Item = (&'a String, &'a Value)>,
        wanted: &[String],
    ) {
        let (mut samples, mut notes) = (Vec::new(), Notes::default());
        for (name, value) in values {
            if wanted.contains(name) {
                samples.push(Sample {
                    name: name.clone(),
                    value: text_of(value),
                    time: Timestamp::now(),
                });
            } else if value.is_number() && notes.other_names.len() < 20 {
                notes.other_names.push(name.clone());
            }
        }
        if !samples.is_empty() || notes != Notes::default() {
            self.store(
                attempt,
                0,
                samples,
                Some(AttemptEnd {
                    notes,
                    ..AttemptEnd::default()
                }),
            )
            .await;
        }
    }

    async fn store(
        &self,
        attempt: &str,
        first: u64,
        samples: Vec<Sample>,
        end: Option<AttemptEnd>,
    ) {
        let report = Report {
            trial_uid: self.uid.clone(),
            attempt: attempt.into(),
            first,
            samples,
            end,
        };
        retrying("store a trial's metrics", || {
            self.series.report(report.clone())
        })
        .await;
    }

    fn reading<'a>(&'a self, attempt: &'a str) -> Reading<'a> {
        Reading {
            reporter: self,
            attempt,
            collector: Collector::new(self.grammar.clone(), &self.of_steps),
            position: 0,
        }
    }
}

/// One pass over a log, from its start.
struct Reading<'a> {
    reporter: &'a Reporter,
    attempt: &'a str,
    collector: Collector,
    position: u64,
}

impl Reading<'_> {
    async fn feed(&mut self, bytes: &[u8]) {
        let mut samples = Vec::new();
        self.collector.feed(bytes, Timestamp::now(), &mut samples);
        let first = self.position;
        self.position += samples.len() as u64;
        if !samples.is_empty() {
            self.reporter
                .store(self.attempt, first, samples, None)
                .await;
        }
    }
}
