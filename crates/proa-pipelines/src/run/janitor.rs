//! Finishes steps off, away from the path of those that follow them.
//!
//! A Pod is the only other witness of its step's result, so it goes only after the records
//! are flushed. Steps that end together share that flush.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use kube::api::{DeleteParams, ObjectMeta};
use proa_api::pipelines::{TaskPhase, TaskRun, TaskRunStatus};
use proa_control::{Pages, now, retrying, set_status};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Scope;
use crate::answered;

const QUEUE: usize = 256;
const WRITES_AT_ONCE: usize = 32;
/// How long a finished step waits for others. Each flush holds up the writes of those that run.
const GATHERING: Duration = Duration::from_millis(50);

pub struct Leftovers {
    pub task_run: TaskRun,
    pub status: TaskRunStatus,
    pub pod: Option<ObjectMeta>,
}

pub struct Janitor {
    scope: Arc<Scope>,
    queue: mpsc::Sender<Leftovers>,
    /// A set, so that the task ends with the worker.
    task: JoinSet<()>,
}

impl Janitor {
    pub fn start(scope: Arc<Scope>) -> Self {
        let (queue, mut queued) = mpsc::channel(QUEUE);
        let (mut task, own) = (JoinSet::new(), scope.clone());
        task.spawn(async move {
            let mut batch = Vec::new();
            while queued.recv_many(&mut batch, QUEUE).await > 0 {
                let gather = async {
                    while batch.len() < QUEUE && queued.recv_many(&mut batch, QUEUE).await > 0 {}
                };
                let _ = timeout(GATHERING, gather).await;
                retrying("flush the records", || own.cx.history.flush()).await;
                stream::iter(batch.drain(..))
                    .for_each_concurrent(WRITES_AT_ONCE, |leftovers| clear(&own, leftovers))
                    .await;
            }
        });
        Self { scope, queue, task }
    }

    pub async fn take(&self, leftovers: Leftovers) {
        // If the task has panicked, `finish` passes that on.
        let _ = self.queue.send(leftovers).await;
    }

    /// Waits for all that it was given, and clears what an earlier engine left half done.
    pub async fn finish(self) {
        drop(self.queue);
        self.task.join_all().await;
        // A stop may cut off the making of a Pod.
        if self.scope.has_past || self.scope.stop.borrow().is_some() {
            retrying("flush the records", || self.scope.cx.history.flush()).await;
            retrying("clear a run's steps away", || clear_strays(&self.scope)).await;
        }
    }
}

async fn clear(scope: &Scope, leftovers: Leftovers) {
    let client = &scope.cx.client;
    let status = || set_status(client, &leftovers.task_run, &leftovers.status);
    if let Err(error) = answered("write a step's status", status).await {
        tracing::warn!("a step's last status was refused: {error}");
    }
    if let Some(pod) = &leftovers.pod {
        delete_pod(scope, pod).await;
    }
}

pub async fn delete_pod(scope: &Scope, pod: &ObjectMeta) {
    let pods = Pod::url_path(&(), Some(&scope.namespace));
    let delete = || proa_control::delete(&scope.cx.client, &pods, pod, DeleteParams::default());
    if let Err(error) = answered("delete a step's Pod", delete).await {
        tracing::warn!("the deletion of a step's Pod was refused: {error}");
    }
}

async fn clear_strays(scope: &Scope) -> kube::Result<()> {
    let (client, history) = (&scope.cx.client, &scope.cx.history);
    let of_run = scope.children();
    let tasks = scope.api::<TaskRun>();
    let mut pages = Pages::new(&tasks, of_run.clone());
    while let Some(page) = pages.next_page().await? {
        for task_run in page {
            let known = task_run.status.clone().unwrap_or_default();
            if known.phase.is_final() {
                continue;
            }
            let read =
                || history.step(scope.uid.clone(), scope.epoch(), task_run.spec.path.clone());
            let recorded = retrying("read a step", read).await;
            let status = match recorded.map(|step| step.summary.status) {
                Some(status) if status.phase.is_final() => status,
                _ => TaskRunStatus {
                    phase: TaskPhase::Cancelled,
                    completion_time: Some(now()),
                    ..known
                },
            };
            set_status(client, &task_run, &status).await?;
        }
    }
    for pod in scope.api::<Pod>().list_metadata(&of_run).await? {
        delete_pod(scope, &pod.metadata).await;
    }
    Ok(())
}
