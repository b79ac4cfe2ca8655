//! The ModelTask controller: one worker for each task that has not ended.
//!
//! Invariant: what a task adds to the records bears its UID, so a worker that starts again finds it.

mod batch;
mod deploy;
mod register;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kube::ResourceExt;
use proa_api::metadata::is_on;
use proa_api::serving::{JobPhase, ModelTask, ModelTaskSpec, ModelTaskStatus, model_and_version};
use proa_api::{choices, keys};
use proa_control::{Change, Workers, now, retrying, set_status};
use proa_records::catalogue::{Entry, TOP};
use tokio::sync::{mpsc, watch};

use crate::Context;
use crate::failure::{Failure, Result};
use crate::records::{Model, Project, Scope, Version};

pub async fn control(cx: Arc<Context>, mut changes: mpsc::Receiver<Change<ModelTask>>) {
    let mut workers = Workers::<String, Arc<ModelTask>>::default();
    let mut is_synced = false;
    loop {
        cx.has_live_tasks
            .store(!is_synced || !workers.is_empty(), Ordering::Relaxed);
        let change = tokio::select! {
            change = changes.recv() => change,
            _ = workers.ended() => continue,
        };
        let Some(change) = change else { return };
        match change {
            Change::Relisting => {
                workers.retain(|_| false);
                is_synced = false;
            }
            Change::Synced => is_synced = true,
            Change::Deleted(task) => {
                workers.update(&task.uid().unwrap_or_default(), |known| {
                    Arc::make_mut(known).metadata.deletion_timestamp = Some(now())
                });
            }
            Change::Listed(task) | Change::Applied(task) => {
                let (uid, phase) = (
                    task.uid().unwrap_or_default(),
                    task.status.as_ref().and_then(|status| status.phase),
                );
                if phase.is_some_and(JobPhase::is_final) {
                    workers.stop(&uid);
                } else if !workers.update(&uid, |known| *known = task.clone()) {
                    workers.start(uid, task, |view| run(cx.clone(), view));
                }
            }
        }
    }
}

/// One task, while it is under way.
struct Work {
    cx: Arc<Context>,
    task: Arc<ModelTask>,
    view: watch::Receiver<Arc<ModelTask>>,
    uid: String,
    namespace: String,
    status: ModelTaskStatus,
}

async fn run(cx: Arc<Context>, view: watch::Receiver<Arc<ModelTask>>) {
    let task = view.borrow().clone();
    let mut status = task.status.clone().unwrap_or_default();
    status.start_time.get_or_insert_with(now);
    let (uid, namespace) = (
        task.uid().unwrap_or_default(),
        task.namespace().unwrap_or_default(),
    );
    let mut work = Work {
        cx,
        task: task.clone(),
        view,
        uid,
        namespace,
        status,
    };
    let done = match &task.spec {
        ModelTaskSpec {
            register: Some(wish),
            ..
        } => register::run(&mut work, wish).await,
        ModelTaskSpec {
            deploy: Some(wish), ..
        } => deploy::run(&mut work, wish).await,
        ModelTaskSpec {
            batch_predict: Some(wish),
            ..
        } => batch::run(&mut work, wish).await,
        _ => Err(Failure::refused("it asks for nothing")),
    };
    work.status.completion_time = Some(now());
    match done {
        Ok(message) => work.write(JobPhase::Succeeded, message).await,
        Err(_) if work.is_cancelled() => {
            work.write(JobPhase::Cancelled, "it was cancelled".into())
                .await
        }
        Err(failure) => work.write(JobPhase::Failed, failure.message).await,
    }
    // The controller stops this worker when it sees that status, so no older event starts another.
    let _ = work.view.wait_for(|task| is_deleted(task)).await;
}

fn is_deleted(task: &ModelTask) -> bool {
    task.metadata.deletion_timestamp.is_some()
}

impl Work {
    fn is_cancelled(&self) -> bool {
        let task = self.view.borrow();
        is_on(&task.metadata, keys::CANCEL) || is_deleted(&task)
    }

    fn unless_cancelled(&self) -> Result<()> {
        match self.is_cancelled() {
            true => Err(Failure::refused("it was cancelled")),
            false => Ok(()),
        }
    }

    /// On one machine, the folder and environment that the task was submitted from.
    fn caller(&self) -> Option<&str> {
        self.task
            .annotations()
            .get(keys::CALLER)
            .map(String::as_str)
    }

    /// Says what the task waits for.
    async fn tell(&mut self, message: &str) {
        if self.status.phase.is_none() || self.status.message != message {
            self.write(JobPhase::Running, message.into()).await;
        }
    }

    async fn write(&mut self, phase: JobPhase, message: String) {
        (self.status.phase, self.status.message) = (Some(phase), message);
        retrying("write a ModelTask's status", || {
            set_status(&self.cx.client, &*self.task, &self.status)
        })
        .await;
    }

    /// The version that the task is about. Once it has chosen the newest, it keeps to that.
    async fn version(&mut self) -> Result<(Scope, Entry<Version>)> {
        let named = Some(&self.status.version).filter(|chosen| !chosen.is_empty());
        let (name, number) =
            model_and_version(named.unwrap_or(&self.task.spec.model)).map_err(Failure::refused)?;
        let mut models = match self.cx.child::<Project>(TOP, &self.namespace).await? {
            Some(project) => self.cx.children::<Model>(project.id).await?,
            None => Vec::new(),
        };
        let Some(model) = models.extract_if(.., |model| model.name == name).next() else {
            let help = match models.is_empty() {
                true => "register it first".into(),
                false => choices(name, models.iter().map(|model| &*model.name)),
            };
            return Err(Failure::missing(format!(
                "the project `{}` has no model `{name}`; {help}",
                self.namespace
            )));
        };
        let scope = self.cx.scope(model.id).await?;
        let version = match number {
            Some(number) => self.cx.version(&scope, number).await?,
            None => (self.cx.children(model.id).await?.pop())
                .ok_or_else(|| Failure::missing(format!("the model `{name}` has no version")))?,
        };
        self.status.version = format!("{name}:{}", version.number);
        self.tell("").await;
        Ok((scope, version))
    }
}
