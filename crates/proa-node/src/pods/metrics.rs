//! Follows a Pod's log or metrics file into the records.
//!
//! Invariants:
//! - `follow` returns only once the last attempt is read to its end and stored.
//! - A sample's position depends only on the output, so an engine that reads
//!   it again after a crash stores nothing twice.
//! - Memory does not depend on the size of the output.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use proa_api::keys;
use proa_control::retrying;
use proa_records::{AttemptEnd, Notes, Report};
use proa_shim::collect::{Collector, Grammar, Plan, Sample, Source};
use proa_shim::{Outcome, Phase, State, log_path};
use tokio::sync::watch;

use super::prepare::containers;
use crate::reasons::Failure;
use crate::{Shared, blocking, lock};

const INTERVAL: Duration = Duration::from_secs(1);
/// Less than this is parsed sooner than it is handed to another thread.
const INLINE_BYTES: u64 = 16 << 10;
const CHUNK_BYTES: u64 = 64 << 10;
const BATCH_BYTES: u64 = 8 << 20;
const BATCH_SAMPLES: usize = 10_000;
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
    };
    let mut next_read = None;
    loop {
        let now = progress.borrow_and_update().clone();
        let is_due = next_read.is_some_and(|at| at <= Timestamp::now());
        if let Some(state) = &now.state {
            follower.advance(state, &now, is_due).await;
            if follower.grammar.is_some() && (is_due || next_read.is_none()) {
                next_read = Some(Timestamp::now() + INTERVAL);
            }
        }
        if now.over {
            return;
        }
        tokio::select! {
            Ok(()) = progress.changed() => {}
            () = crate::sleep_until(next_read) => {}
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
                self.read(state, true).await
            } else {
                Vec::new()
            };
            self.end(last, true).await;
        }
        if self.attempt > primary.attempt || primary.phase == Phase::Waiting {
            return;
        }
        if progress.over {
            if matches!(self.plan.source, Source::File { .. }) && !progress.abandoned {
                // Programs rewrite such a file, so what was read of it may be stale.
                self.reader = None;
            }
            let last = if progress.abandoned {
                Vec::new()
            } else {
                self.read(state, true).await
            };
            self.end(last, state.outcome != Some(Outcome::Succeeded))
                .await;
        } else if is_due {
            let samples = self.read(state, false).await;
            if !samples.is_empty() {
                self.report(samples, None).await;
            }
        }
    }

    /// Reads up to the present end of the output. Stores all but the last samples, and returns those.
    async fn read(&mut self, state: &State, to_the_end: bool) -> Vec<Sample> {
        let Some(grammar) = self.grammar.clone() else {
            return Vec::new();
        };
        let path = match &state.memo.metrics_file {
            Some(file) => file.as_path().to_owned(),
            None => log_path(
                &self.shared.pods.folder_of(self.pod),
                &self.plan.container,
                self.attempt,
            ),
        };
        let length = path
            .metadata()
            .ok()
            .filter(|file| file.is_file())
            .map_or(0, |file| file.len());
        let known = self.reader.take().filter(|reader| reader.offset <= length);
        let mut reader = known.unwrap_or_else(|| Reader {
            path,
            offset: 0,
            reported: 0,
            collector: Collector::new(grammar, &self.plan.metrics),
        });
        loop {
            let mut samples;
            let is_small = length - reader.offset <= INLINE_BYTES;
            let batch = move || (reader.read_batch(length), reader);
            (samples, reader) = if is_small {
                batch()
            } else {
                blocking(batch).await
            };
            let is_last = reader.offset >= length;
            if is_last && to_the_end {
                reader.collector.finish(Timestamp::now(), &mut samples);
            }
            self.reader = Some(reader);
            if is_last {
                return samples;
            }
            if !samples.is_empty() {
                self.report(samples, None).await;
            }
            reader = self.reader.take().expect("it was just put there");
        }
    }

    async fn end(&mut self, samples: Vec<Sample>, failed: bool) {
        let notes = self.reader.as_ref().map(|Reader { collector, .. }| Notes {
            other_names: collector.seen().to_vec(),
            near_misses: collector.near_misses(),
        });
        let alone = lock(&self.shared.pods.metrics.pods).get(&self.plan.trial_uid) == Some(&1);
        if failed || self.grammar.is_some() {
            self.report(
                samples,
                Some(AttemptEnd {
                    failed,
                    alone,
                    notes: notes.unwrap_or_default(),
                }),
            )
            .await;
        }
        (self.attempt, self.reader) = (self.attempt + 1, None);
    }

    async fn report(&mut self, samples: Vec<Sample>, end: Option<AttemptEnd>) {
        let first = self.reader.as_mut().map_or(0, |reader| {
            reader.reported += samples.len() as u64;
            reader.reported - samples.len() as u64
        });
        let attempt = format!(
            "{}/{}",
            self.pod.metadata.uid.as_deref().unwrap_or_default(),
            self.attempt
        );
        let report = Report {
            trial_uid: self.plan.trial_uid.clone(),
            attempt,
            first,
            samples,
            end,
        };
        retrying("store metrics", || {
            self.shared.config.records.report(report.clone())
        })
        .await;
    }
}

struct Reader {
    path: PathBuf,
    offset: u64,
    reported: u64,
    collector: Collector,
}

impl Reader {
    /// Goes on towards `length`. What cannot be read is skipped, so that the Pod can end.
    fn read_batch(&mut self, length: u64) -> Vec<Sample> {
        let mut samples = Vec::new();
        if self.offset < length
            && let Err(error) = self.read_into(length.min(self.offset + BATCH_BYTES), &mut samples)
        {
            tracing::warn!(
                "could not read metrics from {}: {error}",
                self.path.display()
            );
            self.offset = length;
        }
        samples
    }

    fn read_into(&mut self, end: u64, samples: &mut Vec<Sample>) -> std::io::Result<()> {
        let file = open(&self.path)?;
        let mut buffer = vec![0; CHUNK_BYTES.min(end - self.offset) as usize];
        while self.offset < end && samples.len() < BATCH_SAMPLES {
            let chunk = &mut buffer[..CHUNK_BYTES.min(end - self.offset) as usize];
            file.read_exact_at(chunk, self.offset)?;
            self.collector.feed(chunk, Timestamp::now(), samples);
            self.offset += chunk.len() as u64;
        }
        Ok(())
    }
}

/// Never blocks, even if the workload has just put a pipe there.
fn open(path: &Path) -> std::io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(path)
}
