//! One Run, from its first step to its last status.
//!
//! Invariants:
//! - The records are the only state. After a restart the execution is replayed from them.
//! - A step's row is written before anything that depends on it starts.
//! - The last status is written once every step's row is on the disk and its Pod has gone.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proa_api::pipelines::{Run, RunPhase, RunStatus, TaskPhase, TaskRunStatus, Values};
use proa_api::{keys, metadata};
use proa_control::{now, retrying, set_status};
use proa_dag::{Event, Execution, Outcome, Task};
use proa_records::history::{Started, Step, Summary};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::janitor::Janitor;
use super::pace::Pace;
use super::replay::Replay;
use super::{Scope, Stop};
use crate::step::{self, Finished};
use crate::{Context, answered, shortened};

const STATUS_PERIOD: Duration = Duration::from_millis(250);
const MOST_CLAIMS: usize = 32;
const MOST_MESSAGE_BYTES: usize = 4096;

pub async fn run(cx: Arc<Context>, view: watch::Receiver<Arc<Run>>) {
    let run = view.borrow().clone();
    let earlier = (run.status.as_ref()).filter(|status| status.retries == run.spec.retries);
    let mut status = RunStatus {
        phase: RunPhase::Running,
        retries: run.spec.retries,
        start_time: (earlier.and_then(|status| status.start_time.clone())).or_else(|| Some(now())),
        ..RunStatus::default()
    };
    let ending = match Scope::open(cx.clone(), run.clone()).await {
        Err(message) => Outcome::Failed(message),
        Ok((scope, execution)) => {
            status.pipeline_name = shortened(scope.pipeline.name(), 256);
            status.notices.clone_from(&scope.notices);
            status.claims = scope.claims.values().cloned().collect();
            let worker = Worker {
                janitor: Janitor::start(scope.clone()),
                pace: Pace::new(scope.pipeline.parallelism()),
                replay: Replay::of(&scope).await,
                steps: JoinSet::new(),
                started: Vec::new(),
                cancellations: JoinSet::new(),
                status: &mut status,
                scope,
                execution,
            };
            worker.drive(view).await
        }
    };
    conclude(&cx, &run, status, ending).await;
    // The controller stops this worker when it sees that status.
    std::future::pending().await
}

struct Worker<'a> {
    scope: Arc<Scope>,
    execution: Execution,
    status: &'a mut RunStatus,
    steps: JoinSet<Finished>,
    /// What finished steps have started, and may have left running.
    started: Vec<Started>,
    cancellations: JoinSet<()>,
    pace: Pace,
    replay: Replay,
    janitor: Janitor,
}

impl Worker<'_> {
    async fn drive(mut self, mut view: watch::Receiver<Arc<Run>>) -> Outcome {
        let mut deadline = std::pin::pin!(self.deadline());
        let (mut written, mut due) = (None, Instant::now() + STATUS_PERIOD);
        let mut next: Option<Task> = None;
        let ending = loop {
            if metadata::is_on(&view.borrow_and_update().metadata, keys::CANCEL) {
                self.stop(Stop::Cancelled);
            }
            if self.scope.stop.borrow().is_some() {
                for started in self.started.drain(..) {
                    self.cancellations
                        .spawn(step::cancel(self.scope.clone(), started));
                }
            }
            let mut has_more = false;
            if next.is_none() {
                self.tell_cancellations(false);
                match self.execution.next_event() {
                    Some(Event::Ready(task)) => self.replay.reach(&next.insert(task).path),
                    Some(Event::Settled {
                        path,
                        name,
                        phase,
                        message,
                    }) => {
                        self.settle(path, name, phase, &message).await;
                        has_more = true;
                    }
                    None if self.steps.is_empty() && self.tell_cancellations(true) => continue,
                    None if self.steps.is_empty() => break self.execution.ending().cloned(),
                    None => {}
                }
            }
            self.status.steps.running = self.steps.len() as u64;
            let is_unwritten = written.as_ref() != Some(&*self.status);
            tokio::select! {
                biased;
                () = &mut deadline, if self.scope.stop.borrow().is_none() => self.stop(Stop::Deadline),
                () = sleep_until(due), if is_unwritten => {
                    // The next change, or the end, makes up for a write that fails.
                    let _ = set_status(&self.scope.cx.client, &*self.scope.run, self.status).await;
                    (written, due) = (Some(self.status.clone()), Instant::now() + STATUS_PERIOD);
                }
                Some(joined) = self.steps.join_next() => match joined {
                    Ok(finished) => self.finish(finished).await,
                    Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                    // The runtime is shutting down.
                    Err(_) => std::future::pending().await,
                },
                turn = self.pace.turn(), if next.is_some() => {
                    let task = next.take().expect("it was just checked");
                    self.steps.spawn(step::run(self.scope.clone(), task, turn));
                }
                () = std::future::ready(()), if has_more => {}
                Ok(()) = view.changed() => {}
            }
        };
        while self.cancellations.join_next().await.is_some() {}
        self.janitor.finish().await;
        if let Some(trial) = &self.scope.trial {
            let outputs = match &ending {
                Some(Outcome::Succeeded(outputs)) => Some(outputs),
                _ => None,
            };
            trial.conclude(&self.scope, outputs).await;
        }
        match (ending, *self.scope.stop.borrow()) {
            (Some(Outcome::Cancelled), Some(Stop::Deadline)) => {
                let seconds = self.scope.pipeline.deadline().unwrap_or_default().as_secs();
                Outcome::Failed(format!("the run passed its deadline of {seconds} s"))
            }
            (Some(ending), _) => ending,
            (None, _) => Outcome::Failed("no step can start; report this fault of proa".into()),
        }
    }

    fn deadline(&self) -> impl Future<Output = ()> + use<> {
        let started = self.status.start_time.as_ref().map(|time| time.0);
        let age = Timestamp::now().duration_since(started.unwrap_or_default());
        // The start is stored without its fraction of a second.
        let age = Duration::try_from(age).unwrap_or_default();
        let age = age.saturating_sub(Duration::from_secs(1));
        let left = (self.scope.pipeline.deadline()).map(|limit| sleep(limit.saturating_sub(age)));
        async move {
            match left {
                Some(left) => left.await,
                None => std::future::pending().await,
            }
        }
    }

    /// Says whether there were any.
    fn tell_cancellations(&mut self, is_stuck: bool) -> bool {
        let released = self.replay.release(is_stuck);
        for &(id, epoch) in &released {
            self.execution.finish(id, Outcome::Cancelled, epoch);
        }
        !released.is_empty()
    }

    fn stop(&self, why: Stop) {
        (self.scope.stop).send_if_modified(|stop| stop.is_none() && stop.replace(why).is_none());
    }

    async fn settle(&mut self, path: String, name: String, phase: TaskPhase, message: &str) {
        let status = TaskRunStatus {
            phase,
            message: shortened(message, MOST_MESSAGE_BYTES),
            ..TaskRunStatus::default()
        };
        self.status.steps.add(&status);
        let summary = Summary {
            path,
            name,
            task_run: None,
            made_in: self.scope.epoch(),
            status,
            ..Summary::default()
        };
        let detail = Default::default();
        step::record(&self.scope, &Step { summary, detail }, None).await;
    }

    async fn finish(
        &mut self,
        Finished {
            id,
            step,
            leftovers,
        }: Finished,
    ) {
        let Step { summary, detail } = step;
        self.status.steps.add(&summary.status);
        self.started.extend(summary.started);
        for claim in detail.claims.into_keys() {
            if self.status.claims.len() < MOST_CLAIMS && !self.status.claims.contains(&claim) {
                self.status.claims.push(claim);
            }
        }
        for key in detail.spoiled {
            (self.scope.spoiled).send_modify(|all| drop(all.insert(key, summary.path.clone())));
        }
        let (execution, epoch) = (&mut self.execution, summary.made_in);
        match summary.status.phase {
            TaskPhase::Succeeded => execution.finish(id, Outcome::Succeeded(detail.outputs), epoch),
            TaskPhase::Cancelled => self.replay.hold(id, epoch),
            _ => execution.finish(id, Outcome::Failed(summary.status.message), epoch),
        }
        if let Some(leftovers) = leftovers {
            self.janitor.take(leftovers).await;
        }
    }
}

async fn conclude(cx: &Context, run: &Run, mut status: RunStatus, ending: Outcome) {
    let (phase, message, outputs) = match ending {
        Outcome::Succeeded(outputs) => (RunPhase::Succeeded, String::new(), outputs),
        Outcome::Failed(message) => (RunPhase::Failed, message, Values::default()),
        Outcome::Cancelled => (RunPhase::Cancelled, String::new(), Values::default()),
    };
    let uid = run.metadata.uid.clone().unwrap_or_default();
    retrying("record a run's end", || {
        cx.history.end_run(uid.clone(), &outputs)
    })
    .await;
    let shown = outputs.flattened();
    (status.outputs, status.large_outputs) = retrying("store a run's outputs", || async {
        let mut small = shown.clone();
        let large = cx.library.shrink(&mut small, false).await?;
        if !large.is_empty() {
            let blobs = large
                .values()
                .cloned()
                .chain(crate::library::digests(&run.spec));
            cx.history.use_blobs(uid.clone(), blobs.collect()).await?;
        }
        Ok::<_, proa_records::Error>((small, large))
    })
    .await;
    status.steps.running = 0;
    (status.phase, status.message) = (phase, shortened(&message, MOST_MESSAGE_BYTES));
    status.completion_time = Some(now());
    // Scripts read it, so it is there even when it is empty.
    let mut last = json!(status);
    last["outputs"] = json!(status.outputs);
    let write = || set_status(&cx.client, run, &last);
    while let Err(error) = answered("write a run's status", write).await {
        tracing::warn!("a run's last status was refused, trying again: {error}");
        sleep(Duration::from_secs(10)).await;
    }
}
