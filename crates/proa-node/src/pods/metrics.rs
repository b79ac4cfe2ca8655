//! Follows a Pod's metrics into the records.
//!
//! Invariants:
//! - `follow` returns only once the last attempt is read to its end and stored.
//! - A sample's position depends only on the output, so an engine that reads
//!   it again after a crash stores nothing twice.
//! - Memory does not depend on the size of the output.

use std::collections::HashMap;
use std::sync::Mutex;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use proa_api::keys;
use proa_control::retrying;
use proa_records::{AttemptEnd, Report};
use proa_shim::collect::{Endpoint, Grammar, Plan, Sample, Source};
use proa_shim::events::EventFolder;
use proa_shim::scrape::Scraper;
use proa_shim::{ContainerState, Exit, Outcome, Phase, State, log_path};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Moves;
use super::object::containers;
use super::reader::{Reader, Text};
use crate::reasons::Failure;
use crate::{Shared, lock};

const MAX_GRAMMARS: usize = 32;

#[derive(Default)]
pub struct Metrics {
    grammars: Mutex<HashMap<Vec<String>, Grammar>>,
    /// How many Pods of each trial have a worker.
    pods: Mutex<HashMap<String, usize>>,
}

impl Metrics {
    pub fn grammar(&self, source: &Source) -> Result<Option<Grammar>, String> {
        let filters = match source {
            Source::StdOut { filters } | Source::File { filters, .. } if !filters.is_empty() => {
                filters
            }
            _ => return Grammar::of(source),
        };
        if let Some(known) = lock(&self.grammars).get(filters) {
            return Ok(Some(known.clone()));
        }
        let grammar = Grammar::of(source)?;
        let mut grammars = lock(&self.grammars);
        if grammars.len() >= MAX_GRAMMARS {
            grammars.clear();
        }
        grammars.extend(grammar.clone().map(|grammar| (filters.clone(), grammar)));
        Ok(grammar)
    }
}

pub fn plan(pod: &Pod) -> Result<Option<Plan>, Failure> {
    let Some(text) = pod.annotations().get(keys::COLLECT) else {
        return Ok(None);
    };
    let plan: Plan = serde_json::from_str(text)
        .map_err(|error| Failure::config(format!("annotation `{}`: {error}", keys::COLLECT)))?;
    match containers(pod).any(|(container, _)| container.name == plan.container) {
        true => Ok(Some(plan)),
        false => Err(Failure::config(format!(
            "the Pod has no container `{}`; correct `primaryContainerName`",
            plan.container
        ))),
    }
}

/// Whether the Pod sends its metrics over gRPC.
pub fn is_self_reported(plan: &Plan) -> bool {
    matches!(plan.source, Source::Push | Source::Custom { .. })
}

#[derive(Clone, Default)]
pub struct Progress {
    pub state: Option<State>,
    /// Nothing runs any more.
    pub over: bool,
    /// The Pod is gone, so the rest of its output is of no use.
    pub abandoned: bool,
}

pub async fn follow(shared: &Shared, pod: &Pod, mut progress: watch::Receiver<Progress>) {
    // Preparing the Pod fails, with the reason, on a plan that is unusable.
    let Ok(Some(plan)) = plan(pod) else { return };
    let Ok(grammar) = shared.pods.metrics.grammar(&plan.source) else {
        return;
    };
    *lock(&shared.pods.metrics.pods)
        .entry(plan.trial_uid.clone())
        .or_default() += 1;
    let mut follower = Follower {
        shared,
        pod,
        plan,
        grammar,
        attempt: 0,
        reader: None,
        reported: 0,
    };
    let mut next_read = None;
    loop {
        let now = progress.borrow_and_update().clone();
        let is_due = next_read.is_some_and(|at| at <= Instant::now());
        if let Some(state) = &now.state {
            follower.advance(state, &now, is_due).await;
            if !is_self_reported(&follower.plan) && (is_due || next_read.is_none()) {
                next_read = Some(Instant::now() + follower.plan.interval());
            }
        }
        if now.over {
            return;
        }
        tokio::select! {
            Ok(()) = progress.changed() => {}
            () = crate::time::pause_until(next_read) => {}
        }
    }
}

struct Follower<'a> {
    shared: &'a Shared,
    pod: &'a Pod,
    plan: Plan,
    grammar: Option<Grammar>,
    /// The first attempt whose end is not stored yet.
    attempt: u32,
    reader: Option<Reader>,
    /// The position of the attempt's next sample.
    reported: u64,
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        let mut pods = lock(&self.shared.pods.metrics.pods);
        if let Some(count @ 2..) = pods.remove(&self.plan.trial_uid) {
            pods.insert(self.plan.trial_uid.clone(), count - 1);
        }
    }
}

impl Follower<'_> {
    async fn advance(&mut self, state: &State, progress: &Progress, is_due: bool) {
        let Some(primary) = state
            .containers
            .iter()
            .find(|container| container.name == self.plan.container)
        else {
            return;
        };
        let superseded = primary.attempt + u32::from(matches!(primary.phase, Phase::BackingOff(_)));
        while self.attempt < superseded {
            // The file may already be the next attempt's.
            let is_log = matches!(self.plan.source, Source::StdOut { .. });
            let last = if is_log {
                self.read(state, primary, true).await
            } else {
                Vec::new()
            };
            self.end(last, true).await;
        }
        if self.attempt > primary.attempt || primary.phase == Phase::Waiting {
            return;
        }
        if progress.over {
            let last = if progress.abandoned {
                Vec::new()
            } else {
                self.read(state, primary, true).await
            };
            self.end(last, state.outcome != Some(Outcome::Succeeded))
                .await;
        } else if is_due {
            let samples = self.read(state, primary, false).await;
            if !samples.is_empty() {
                self.report(samples, None).await;
            }
        }
    }

    /// Reads up to the present end of the output. Stores all but the last samples, and returns those.
    async fn read(
        &mut self,
        state: &State,
        primary: &ContainerState,
        is_final: bool,
    ) -> Vec<Sample> {
        let known = match self.reader.take() {
            None => self.open(state, primary).await,
            known => known,
        };
        let Some(known) = known else {
            return Vec::new();
        };
        let (mut reader, starts_again) = known.look(is_final).await;
        if starts_again {
            self.reported = 0;
        }
        loop {
            let (samples, is_last);
            (reader, samples, is_last) = reader.next(is_final).await;
            if is_last {
                self.reader = Some(reader);
                return samples;
            }
            if !samples.is_empty() {
                self.report(samples, None).await;
            }
        }
    }

    async fn open(&mut self, state: &State, primary: &ContainerState) -> Option<Reader> {
        let (plan, file) = (
            &self.plan,
            state.memo.metrics_file.as_ref().map(|file| file.as_path()),
        );
        Some(match &plan.source {
            Source::Events { path } => {
                let (Phase::Running(started) | Phase::Ended(Exit { started, .. })) = &primary.phase
                else {
                    return None;
                };
                Reader::Events(EventFolder::new(
                    file?,
                    path.as_ref(),
                    &plan.metrics,
                    (*started).into(),
                ))
            }
            Source::Scrape(endpoint) => {
                // What an earlier engine saw cannot be seen again.
                let length = || {
                    self.shared
                        .config
                        .records
                        .length(plan.trial_uid.clone(), self.attempt_name())
                };
                self.reported = retrying("count stored metrics", length).await;
                let port = Moves::of(self.pod).actual(endpoint.port);
                Reader::Page(Scraper::new(
                    Endpoint {
                        port,
                        ..endpoint.clone()
                    },
                    &plan.metrics,
                ))
            }
            _ => {
                let log = || {
                    log_path(
                        &self.shared.pods.folder_of(self.pod),
                        &plan.container,
                        self.attempt,
                    )
                };
                let path = file.map_or_else(log, Into::into);
                Reader::Text(Text::new(
                    path,
                    file.is_some(),
                    self.grammar.clone()?,
                    &plan.metrics,
                ))
            }
        })
    }

    async fn end(&mut self, samples: Vec<Sample>, failed: bool) {
        let notes = self
            .reader
            .take()
            .map(|reader| reader.notes())
            .unwrap_or_default();
        let alone = lock(&self.shared.pods.metrics.pods).get(&self.plan.trial_uid) == Some(&1);
        if failed || !is_self_reported(&self.plan) {
            self.report(
                samples,
                Some(AttemptEnd {
                    failed,
                    alone,
                    notes,
                }),
            )
            .await;
        }
        (self.attempt, self.reported) = (self.attempt + 1, 0);
    }

    async fn report(&mut self, samples: Vec<Sample>, end: Option<AttemptEnd>) {
        let first = self.reported;
        self.reported += samples.len() as u64;
        let report = Report {
            trial_uid: self.plan.trial_uid.clone(),
            attempt: self.attempt_name(),
            first,
            samples,
            end,
        };
        retrying("store metrics", || {
            self.shared.config.records.report(report.clone())
        })
        .await;
    }

    fn attempt_name(&self) -> String {
        format!(
            "{}/{}",
            self.pod.metadata.uid.as_deref().unwrap_or_default(),
            self.attempt
        )
    }
}
