//! One step: taken from the records, kept from before a retry, found in the cache, or run.

mod cache;
mod claims;
mod ending;
mod inputs;
mod keep;
mod log;
mod outputs;
mod pod;
mod progress;
mod resource;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use proa_api::json::text_of;
use proa_api::pipelines::{TaskPhase, Values};
use proa_api::scheduling::MOST_RESUBMISSIONS;
use proa_artifacts::Key;
use proa_control::{now, retrying};
use proa_dag::{Action, Attempt, Fault, Task, TaskId};
use proa_records::history::{Cached, Detail, Step, Summary, digest};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::names::StepNames;
use crate::run::{Leftovers, Scope, Turn, delete_pod};
use crate::shortened;
pub use log::main_log;
use progress::Progress;
pub use resource::{cancel, complete_budget, ensure_claim};

const MOST_MESSAGE_BYTES: usize = 2048;
const MOST_SHOWN_INPUT_BYTES: usize = 1024;
const MOST_KEPT_LOGS: usize = 100;

pub struct Finished {
    pub id: TaskId,
    pub step: Step,
    pub leftovers: Option<Leftovers>,
}

/// Why an attempt gave no outputs.
#[derive(Debug, PartialEq)]
enum Setback {
    Cancelled,
    /// Another attempt may do better.
    Fault(Fault, String),
    /// Its Pod lost its place, through no fault of the step's.
    Displaced(String),
    Fatal(String),
}

impl From<String> for Setback {
    fn from(message: String) -> Self {
        Self::Fatal(message)
    }
}

impl From<proa_artifacts::Error> for Setback {
    fn from(error: proa_artifacts::Error) -> Self {
        Self::Fatal(error.to_string())
    }
}

/// A step that has its TaskRun.
struct Work<'a> {
    scope: &'a Scope,
    task: &'a Task,
    names: StepNames,
    progress: Progress<'a>,
    /// The Pod of the last attempt, while it exists.
    pod: Option<ObjectMeta>,
}

pub async fn run(scope: Arc<Scope>, task: Task, mut turn: Turn) -> Finished {
    let finished = |step, leftovers| Finished {
        id: task.id,
        step,
        leftovers,
    };
    let mut begun = None;
    if scope.has_past {
        let (history, path) = (&scope.cx.history, &task.path);
        let read = || history.step(scope.uid.clone(), scope.epoch(), path.clone());
        begun = retrying("read a step", read).await;
    }
    if let Some(step) = begun.take_if(|step| step.summary.status.phase.is_final()) {
        return finished(step, None);
    }
    let identity = task.identity();
    let mut step = begun.unwrap_or_else(|| blank(&scope, &task, &identity));
    if let Some(kept) = keep::earlier_success(&scope, &task, &step.detail.identity).await {
        record(&scope, &kept, None).await;
        return finished(kept, None);
    }
    let names = StepNames::of(&scope.run, &task.path);
    if is_stopped(&scope, &task) && !progress::has_object(&scope, &names).await {
        step.summary.status.phase = TaskPhase::Cancelled;
        record(&scope, &step, None).await;
        return finished(step, None);
    }

    let inputs = outputs::keys(&scope, &task.inputs);
    outputs::hold(&scope, inputs.iter().map(Key::as_str)).await;
    let verdict = consult(&scope, &task, &names, identity, &step, &mut turn).await;
    let progress = match Progress::open(&scope, &task, &names, step, turn, verdict.key()).await {
        Ok(progress) => progress,
        Err(failed) => {
            record(&scope, &failed, None).await;
            return finished(*failed, None);
        }
    };
    let work = Work {
        scope: &scope,
        task: &task,
        names,
        progress,
        pod: None,
    };
    let (step, leftovers) = work.complete(verdict).await;
    finished(step, Some(leftovers))
}

/// Asks the cache, and says what that waits for if it takes long.
async fn consult(
    scope: &Scope,
    task: &Task,
    names: &StepNames,
    identity: cache::Parts,
    step: &Step,
    turn: &mut Turn,
) -> cache::Verdict {
    let wait = watch::Sender::new("its packages and files are being prepared");
    let (mut consulted, mut shown) = (
        pin!(cache::consult(scope, task, names, identity, &wait)),
        step.clone(),
    );
    loop {
        tokio::select! {
            biased;
            verdict = &mut consulted => return verdict,
            () = sleep(progress::QUIET) => {
                let why = *wait.borrow();
                if is_stopped(scope, task) {
                    return cache::Verdict::never("it was stopped");
                } else if shown.summary.status.message != why {
                    turn.has_reported();
                    shown.summary.status.message = why.into();
                    record(scope, &shown, None).await;
                }
            }
        }
    }
}

pub async fn record(scope: &Scope, step: &Step, entry: Option<&Cached>) {
    let write = || {
        let (run, epoch) = (scope.uid.clone(), scope.epoch());
        (scope.cx.history).write_step(run, epoch, step.clone(), entry.cloned())
    };
    retrying("record a step", write).await;
}

impl Work<'_> {
    async fn complete(mut self, verdict: cache::Verdict) -> (Step, Leftovers) {
        self.progress.step.detail.files = verdict.host_files();
        let (result, mut lookup) = match verdict.for_step(&self.progress) {
            cache::Verdict::Hit(cached) => (Ok(self.take_over(*cached).await), None),
            cache::Verdict::Miss { reason, lookup } => {
                self.progress.step.summary.missed_cache =
                    lookup.as_ref().is_some_and(|lookup| lookup.has_forerunner);
                self.progress.step.summary.status.cache = shortened(&reason, MOST_MESSAGE_BYTES);
                (self.attempts().await, lookup)
            }
        };
        // Other trials wait until the result is on record.
        let _working = lookup.as_mut().and_then(|lookup| lookup.working.take());
        let Step { summary, detail } = &mut self.progress.step;
        let status = &mut summary.status;
        (status.phase, status.message) = match result {
            Ok(outputs) => {
                detail.outputs = outputs;
                (
                    TaskPhase::Succeeded,
                    std::mem::take(&mut self.progress.remark),
                )
            }
            Err(Setback::Cancelled) => (TaskPhase::Cancelled, String::new()),
            Err(
                Setback::Fault(_, message) | Setback::Displaced(message) | Setback::Fatal(message),
            ) => (TaskPhase::Failed, shortened(&message, MOST_MESSAGE_BYTES)),
        };
        status.completion_time = Some(now());
        let entry = match lookup.filter(|_| status.phase == TaskPhase::Succeeded) {
            Some(lookup) => {
                let step = &mut self.progress.step;
                cache::entry(self.scope, self.task, &self.names, lookup, step).await
            }
            None => None,
        };
        record(self.scope, &self.progress.step, entry.as_ref()).await;
        let (step, task_run) = self.progress.close();
        let leftovers = Leftovers {
            task_run,
            status: step.summary.status.clone(),
            pod: self.pod,
        };
        (step, leftovers)
    }

    async fn take_over(&mut self, cached: Cached) -> Values {
        if let Some(trial) = &self.scope.trial
            && let Ok(Action::Pod(step)) =
                self.task
                    .action(&attempt(self.scope, &self.names, 1, &self.scope.folder))
            && trial.is_primary(&step)
        {
            let name = &self.names.task_run;
            trial
                .read_log(self.scope, name, main_log(&cached.logs).as_ref(), false)
                .await;
            trial.read_metrics(name, &cached.outputs).await;
        }
        let Step { summary, detail } = &mut self.progress.step;
        summary.status.cached = true;
        summary.status.cache = format!("from the run `{}`", cached.run_name);
        (detail.stamps, detail.logs) = (cached.stamps, cached.logs);
        cached.outputs
    }

    async fn attempts(&mut self) -> Result<Values, Setback> {
        let mut number = self.progress.step.summary.status.attempts.max(1);
        let mut resubmissions = 0;
        loop {
            self.progress.step.summary.status.attempts = number;
            self.wait_until_due(number).await?;
            let (fault, message) = match self.attempt(number).await {
                // An earlier engine deleted the Pod, to stop it.
                Err(Setback::Fault(Fault::Error, _)) if is_stopped(self.scope, self.task) => {
                    return Err(Setback::Cancelled);
                }
                Err(Setback::Displaced(why)) if resubmissions < MOST_RESUBMISSIONS => {
                    resubmissions += 1;
                    self.withdraw_pod(&why).await?;
                    continue;
                }
                Err(Setback::Displaced(message)) => (Fault::Error, message),
                Err(Setback::Fault(fault, message)) => (fault, message),
                done => return done,
            };
            let started = self.progress.step.summary.status.start_time.as_ref();
            let elapsed =
                Timestamp::now().duration_since(started.map_or_else(Timestamp::now, |time| time.0));
            let elapsed = Duration::try_from(elapsed).unwrap_or_default();
            let Some(pause) = self.task.retry.pause(number, elapsed, fault) else {
                return Err(Setback::Fatal(match number {
                    1 => message,
                    _ => format!("{message} (attempt {number})"),
                }));
            };
            if is_stopped(self.scope, self.task) {
                return Err(Setback::Cancelled);
            }
            // A restart must find the next number before this attempt's Pod goes.
            number += 1;
            let waiting = format!("attempt {} failed: {message}", number - 1);
            self.progress.step.detail.retry_time = Some(
                Timestamp::now()
                    .checked_add(pause)
                    .unwrap_or(Timestamp::MAX),
            );
            self.progress.await_attempt(number, &waiting).await;
            if let Some(pod) = self.pod.take() {
                delete_pod(self.scope, &pod).await;
            }
        }
    }

    /// Waits out the pause before the attempt `number`, which an earlier engine may have begun.
    async fn wait_until_due(&mut self, number: u32) -> Result<(), Setback> {
        let Some(due) = self.progress.step.detail.retry_time.take() else {
            return Ok(());
        };
        let left = Duration::try_from(Timestamp::now().duration_until(due)).unwrap_or_default();
        // The clock may have been set back since.
        let whole = |fault| self.task.retry.pause(number - 1, Duration::ZERO, fault);
        let longest = whole(Fault::Failure).max(whole(Fault::Error));
        let pause = left.min(longest.unwrap_or_default());
        self.progress.turn.has_started();
        self.progress.turn.has_reported();
        if !pause.is_zero() {
            unless_stopped(self.scope, self.task, sleep(pause)).await?;
        }
        Ok(())
    }

    async fn attempt(&mut self, number: u32) -> Result<Values, Setback> {
        let folder = self.scope.folder.join(&self.names.folder(number))?;
        let attempt = attempt(self.scope, &self.names, number, &folder);
        let outputs = match self.task.action(&attempt)? {
            Action::Pod(step) => {
                let before = inputs::Before::of(self.scope, self.task, &step).await?;
                let ended = self.run_pod(&step, attempt.pod_name, &folder).await;
                for key in before.spoiled(self.scope).await {
                    self.progress.remark = format!("its input /{key} changed while it ran");
                    self.progress.step.detail.spoiled.push(key);
                }
                ended?
            }
            Action::Resource(step) => self.run_resource(&step).await?,
            Action::Import(outputs) => {
                for artifact in outputs.artifacts.values().flatten() {
                    let files = cache::imported(self.scope, &artifact.uri).await;
                    self.progress
                        .step
                        .detail
                        .files
                        .extend(files.unwrap_or_default());
                }
                outputs
            }
        };
        outputs::check_depth(&outputs)?;
        let keys = outputs::keys(self.scope, &outputs);
        outputs::hold(self.scope, keys.iter().map(Key::as_str)).await;
        let Step { summary, detail } = &mut self.progress.step;
        detail.stamps = outputs::seal(self.scope, &keys, &folder).await?;
        let lacks_files = |key: &Key| !detail.stamps.contains_key(key.as_str());
        if summary.status.pod.is_none() && summary.started.is_none() && keys.iter().any(lacks_files)
        {
            self.progress.remark = "there is nothing at its URI".into();
        }
        Ok(outputs)
    }

    fn keep_log(&mut self, key: &Key) {
        let logs = &mut self.progress.step.detail.logs;
        logs.retain(|known| known != key.as_str());
        logs.drain(..logs.len().saturating_sub(MOST_KEPT_LOGS - 1));
        logs.push(key.to_string());
    }
}

fn attempt(scope: &Scope, names: &StepNames, number: u32, folder: &Key) -> Attempt {
    Attempt {
        number: number - 1,
        pod_name: names.pod(number),
        task_uid: names.uid.clone(),
        folder: scope.store().uri(folder),
    }
}

fn blank(scope: &Scope, task: &Task, identity: &BTreeMap<String, String>) -> Step {
    let mut inputs = task.inputs.clone();
    for value in inputs.parameters.values_mut() {
        let text = text_of(value);
        if text.len() > MOST_SHOWN_INPUT_BYTES {
            *value = shortened(&text, MOST_SHOWN_INPUT_BYTES).into();
        }
    }
    Step {
        summary: Summary {
            path: task.path.clone(),
            name: task.name.clone(),
            made_in: scope.epoch(),
            ..Summary::default()
        },
        detail: Detail {
            inputs,
            identity: digest(&serde_json::json!(identity).to_string()),
            ..Detail::default()
        },
    }
}

fn is_stopped(scope: &Scope, task: &Task) -> bool {
    !task.is_cleanup && scope.stop.borrow().is_some()
}

/// Resolves once `task` must stop. Safe in `select!`.
async fn stopped(scope: &Scope, task: &Task) {
    let mut stop = scope.stop.subscribe();
    let _ = (stop.wait_for(|stop| stop.is_some() && !task.is_cleanup)).await;
}

async fn unless_stopped<T>(
    scope: &Scope,
    task: &Task,
    work: impl Future<Output = T>,
) -> Result<T, Setback> {
    tokio::select! {
        biased;
        () = stopped(scope, task) => Err(Setback::Cancelled),
        done = work => Ok(done),
    }
}
