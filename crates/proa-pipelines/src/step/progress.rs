//! A step's TaskRun and its row, while it is under way. A short step writes neither until its end.

use std::time::Duration;

use kube::ResourceExt;
use kube::api::PostParams;
use proa_api::keys;
use proa_api::pipelines::{TaskPhase, TaskRun, TaskRunSpec, TaskRunStatus};
use proa_control::{child_meta, controller_uid, error_text, is_status, now, set_status};
use proa_dag::Task;
use proa_records::history::Step;
use tokio::time::{Instant, sleep_until, timeout};

use super::{MOST_MESSAGE_BYTES, record};
use crate::names::StepNames;
use crate::run::{Scope, Turn};
use crate::{answered, shortened};

pub const QUIET: Duration = Duration::from_millis(300);
const MOST_PATH_BYTES: usize = 2048;

pub struct Progress<'a> {
    scope: &'a Scope,
    pub step: Step,
    pub task_run: TaskRun,
    /// An earlier engine had begun this step.
    pub is_adopted: bool,
    /// What to say about the step if it succeeds.
    pub remark: String,
    pub turn: Turn,
    written: Option<TaskRunStatus>,
    due: Instant,
}

pub async fn has_object(scope: &Scope, names: &StepNames) -> bool {
    let api = scope.api::<TaskRun>();
    let read = || api.get_opt(&names.task_run);
    scope.has_past && matches!(answered("read a TaskRun", read).await, Ok(Some(_)))
}

impl<'a> Progress<'a> {
    /// Makes or adopts the TaskRun. An error is the step, failed.
    pub async fn open(
        scope: &'a Scope,
        task: &Task,
        names: &StepNames,
        mut step: Step,
        turn: Turn,
        cache_key: Option<String>,
    ) -> Result<Self, Box<Step>> {
        let mut wanted = TaskRun {
            metadata: child_meta(&*scope.run, names.task_run.clone()),
            spec: TaskRunSpec {
                run: scope.run.name_any(),
                path: shortened(&step.summary.path, MOST_PATH_BYTES),
                is_exit_task: task.is_cleanup,
                cache_key,
            },
            status: None,
        };
        wanted.labels_mut().extend([
            (keys::RUN_LABEL.into(), scope.run.name_any()),
            (keys::RUN_UID_LABEL.into(), scope.uid.clone()),
        ]);
        let api = scope.api::<TaskRun>();
        let ensure = || async {
            match api.create(&PostParams::default(), &wanted).await {
                Err(taken) if is_status(&taken, 409) => {
                    Ok((api.get_opt(&names.task_run).await?.ok_or(taken)?, true))
                }
                created => Ok((created?, false)),
            }
        };
        let found = answered("create a TaskRun", ensure).await;
        let found = found.map_err(|error| error_text(&error)).and_then(|found| {
            let is_own = controller_uid(&found.0.metadata) == Some(&scope.uid);
            is_own.then_some(found).ok_or("its name is taken".into())
        });
        let status = &mut step.summary.status;
        let (task_run, is_adopted) = match found {
            Ok(found) => found,
            Err(cause) => {
                status.phase = TaskPhase::Failed;
                status.message = format!("cannot make the TaskRun `{}`: {cause}", names.task_run);
                return Err(Box::new(step));
            }
        };
        status.start_time.get_or_insert_with(now);
        // After a power cut the object may know more than the records.
        let attempts = task_run.status.as_ref().map_or(0, |known| known.attempts);
        status.attempts = status.attempts.max(attempts);
        step.summary.task_run = Some(names.task_run.clone());
        Ok(Self {
            scope,
            step,
            task_run,
            is_adopted,
            remark: String::new(),
            turn,
            written: None,
            due: Instant::now() + QUIET,
        })
    }

    pub fn note(&mut self, phase: TaskPhase, message: &str) {
        let status = &mut self.step.summary.status;
        (status.phase, status.message) = (phase, shortened(message, MOST_MESSAGE_BYTES));
        if phase == TaskPhase::Running {
            self.turn.has_started();
        }
    }

    /// Resolves when there is something to [`write`](Self::write). Safe in `select!`.
    pub async fn is_due(&self) {
        match self.written.as_ref() == Some(&self.step.summary.status) {
            true => std::future::pending().await,
            false => sleep_until(self.due).await,
        }
    }

    pub async fn write(&mut self) {
        record(self.scope, &self.step, None).await;
        let status = &self.step.summary.status;
        let write = || set_status(&self.scope.cx.client, &self.task_run, status);
        if let Err(error) = answered("write a step's status", write).await {
            tracing::warn!("a step's status was refused: {error}");
        }
        (self.written, self.due) = (Some(status.clone()), Instant::now() + QUIET);
        self.turn.has_reported();
    }

    /// Gives `why` as the reason for as long as `work` takes, if that is long enough to tell.
    pub async fn while_waiting<T>(&mut self, why: &str, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        if let Ok(done) = timeout(QUIET, &mut work).await {
            return done;
        }
        self.note(TaskPhase::Pending, why);
        if self.written.as_ref() != Some(&self.step.summary.status) {
            self.write().await;
        }
        work.await
    }

    pub async fn await_attempt(&mut self, number: u32, why: &str) {
        self.note(TaskPhase::Pending, why);
        let status = &mut self.step.summary.status;
        (status.attempts, status.pod) = (number, None);
        self.write().await;
    }

    pub fn close(self) -> (Step, TaskRun) {
        (self.step, self.task_run)
    }
}
