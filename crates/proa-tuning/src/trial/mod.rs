//! The Trial controller: one worker for each Trial whose job must run or be cleared away.

mod clearance;
mod job;
mod log;
mod outcome;
mod status;
mod unfinished;
mod worker;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::stream::{BoxStream, SelectAll};
use futures::{StreamExt, stream};
use kube::api::{DynamicObject, GroupVersionKind};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use proa_api::katib::Trial;
use proa_api::keys;
use proa_api::metadata::is_on;
use proa_control::{Census, Change, Watches, Workers, changes, controller_uid, retrying};
use tokio::sync::mpsc::Receiver;

use crate::Context;
use job::Kinds;
pub use job::job_kind;
pub use log::{keep_log, may_lose_its_log, primary_pods, telling_containers};
pub use unfinished::Unfinished;

/// The most deleted Trials whose records are removed in one transaction.
const FORGET_BATCH: usize = 500;

/// What a worker knows of its Trial.
struct View {
    trial: Arc<Trial>,
    /// The job as last seen, even if it has gone since.
    job: Option<Arc<DynamicObject>>,
    /// Rises whenever the job went, or may have gone unseen.
    doubts: u64,
}

fn is_told_to_stop(trial: &Trial) -> bool {
    is_on(&trial.metadata, keys::CANCEL) || trial.annotations().contains_key(keys::STOP_EARLY)
}

struct Controller {
    cx: Arc<Context>,
    watching: Client,
    census: Census,
    kinds: Arc<Kinds>,
    workers: Workers<String, View>,
    /// Clear away jobs that outlived their finished Trial, by the Trial's UID.
    sweepers: Workers<String, ()>,
    /// The kinds of job that are watched, or will be once the Trials are listed.
    watched: HashSet<GroupVersionKind>,
    jobs: SelectAll<BoxStream<'static, Change<DynamicObject>>>,
    /// While listing: the Trials that have records and have not been listed yet.
    unlisted: Option<HashSet<String>>,
    deleted: Vec<String>,
}

pub fn control(cx: Arc<Context>, watches: &mut Watches) -> impl Future<Output = ()> + use<> {
    let controller = Controller {
        watching: watches.client(),
        census: watches.census(),
        kinds: Arc::new(Kinds::new(cx.client.clone())),
        workers: Workers::default(),
        sweepers: Workers::default(),
        watched: HashSet::new(),
        jobs: SelectAll::new(),
        unlisted: Some(HashSet::new()),
        deleted: Vec::new(),
        cx,
    };
    run(controller, watches.subscribe())
}

async fn run(mut controller: Controller, mut trials: Receiver<Change<Trial>>) {
    loop {
        tokio::select! {
            change = trials.recv() => match change {
                Some(change) => controller.see_trial(change).await,
                None => return,
            },
            Some(change) = controller.jobs.next(), if controller.unlisted.is_none() => controller.see_job(change),
            _ = controller.workers.ended() => {}
            _ = controller.sweepers.ended() => {}
        }
        if controller.deleted.len() >= FORGET_BATCH
            || (trials.is_empty() && !controller.deleted.is_empty())
        {
            // Whatever this leaves behind is found again at the next listing.
            if let Err(error) = controller
                .cx
                .records
                .forget(std::mem::take(&mut controller.deleted))
                .await
            {
                tracing::warn!("could not remove the metrics of deleted trials: {error}");
            }
        }
        let is_idle = controller.unlisted.is_none()
            && controller.workers.is_empty()
            && controller.sweepers.is_empty();
        controller
            .cx
            .has_live_trials
            .store(!is_idle, Ordering::Relaxed);
    }
}

impl Controller {
    async fn see_trial(&mut self, change: Change<Trial>) {
        match change {
            Change::Relisting => {
                self.workers.retain(|_| false);
                self.watched.clear();
                self.jobs.clear();
                self.cx.unfinished.clear();
                let recorded =
                    retrying("list the recorded trials", || self.cx.records.trials()).await;
                self.unlisted = Some(recorded.into_iter().collect());
            }
            Change::Listed(trial) => {
                self.unlisted
                    .get_or_insert_default()
                    .remove(trial.metadata.uid.as_deref().unwrap_or_default());
                self.apply(trial, false);
            }
            Change::Synced => {
                self.cx.unfinished.mark_complete();
                let unlisted = self.unlisted.take().into_iter().flatten().collect();
                self.deleted.extend(self.census.gone(unlisted).await);
            }
            Change::Applied(trial) => self.apply(trial, true),
            Change::Deleted(trial) => {
                let uid = trial.uid().unwrap_or_default();
                self.workers.stop(&uid);
                self.cx.unfinished.remove(&trial);
                self.deleted.push(uid);
            }
        }
    }

    fn apply(&mut self, trial: Arc<Trial>, is_live: bool) {
        let uid = trial.uid().unwrap_or_default();
        let is_going = trial.metadata.deletion_timestamp.is_some();
        let has_work = !is_going && !trial.phase().is_finished();
        if has_work {
            self.cx.unfinished.insert(trial.clone());
        } else {
            self.cx.unfinished.remove(&trial);
        }
        if has_work || !job::is_retained(&trial) {
            self.watch_jobs_like(&trial);
        }
        if is_going {
            self.workers.stop(&uid);
        } else if !self.workers.update(&uid, |view| view.trial = trial.clone()) && has_work {
            // Only a Trial that was just made can be sure to have no job yet.
            let is_new = is_live && trial.status.is_none();
            let (cx, kinds) = (self.cx.clone(), self.kinds.clone());
            self.workers.start(
                uid,
                View {
                    trial,
                    job: None,
                    doubts: 0,
                },
                |view| worker::run(cx, kinds, view, is_new),
            );
        }
    }

    fn watch_jobs_like(&mut self, trial: &Trial) {
        let Some(kind) = job::kind_of(trial).filter(|kind| self.watched.insert(kind.clone()))
        else {
            return;
        };
        let (client, kinds) = (self.watching.clone(), self.kinds.clone());
        let watch = async move {
            let resource = kinds.once_served(&kind).await;
            changes(
                Api::<DynamicObject>::all_with(client, &resource),
                watcher::Config::default().labels(keys::TRIAL_LABEL),
            )
        };
        self.jobs.push(stream::once(watch).flatten().boxed());
    }

    fn see_job(&mut self, change: Change<DynamicObject>) {
        let job = match &change {
            Change::Relisting => return,
            Change::Synced => return self.workers.update_all(|view| view.doubts += 1),
            Change::Listed(job) | Change::Applied(job) | Change::Deleted(job) => job,
        };
        let Some(owner) = controller_uid(&job.metadata).map(str::to_owned) else {
            return;
        };
        let has_worker = self.workers.update(&owner, |view| {
            // Anyone can name an owner, from any namespace.
            let trial = &view.trial.metadata;
            if job.metadata.namespace == trial.namespace && job.metadata.name == trial.name {
                view.job = Some(job.clone());
                view.doubts += u64::from(matches!(change, Change::Deleted(_)));
            }
        });
        if !has_worker
            && matches!(change, Change::Listed(_))
            && !job.labels().contains_key(keys::RETAIN_LABEL)
        {
            let (cx, kinds, metadata) = (self.cx.clone(), self.kinds.clone(), job.metadata.clone());
            self.sweepers
                .start(owner, (), |_| worker::sweep(cx, kinds, metadata));
        }
    }
}
