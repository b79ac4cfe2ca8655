//! The Run controller: one worker for each Run that has not ended.

mod janitor;
mod pace;
mod replay;
mod scope;
mod trial;
mod worker;

use std::collections::HashSet;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kube::{Api, ResourceExt};
use proa_api::pipelines::Run;
use proa_control::{Change, Workers, retrying};
use tokio::sync::mpsc::Receiver;

use crate::Context;
pub use janitor::{Leftovers, delete_pod};
pub use pace::Turn;
pub use scope::{Scope, Stop};
pub use trial::{Reporter, trial_of};

struct Controller {
    cx: Arc<Context>,
    /// By UID. A worker stays until the watch shows the end, so no old event starts another.
    workers: Workers<String, Arc<Run>>,
    /// While listing: the Runs that have records and have not been listed yet.
    unlisted: Option<HashSet<String>>,
}

pub async fn control(cx: Arc<Context>, mut runs: Receiver<Change<Run>>) {
    let mut controller = Controller {
        cx,
        workers: Workers::default(),
        unlisted: Some(HashSet::new()),
    };
    loop {
        tokio::select! {
            change = runs.recv() => match change {
                Some(change) => controller.see(change).await,
                None => return,
            },
            _ = controller.workers.ended() => {}
        }
        let is_idle = controller.unlisted.is_none() && controller.workers.is_empty();
        (controller.cx.has_live_runs).store(!is_idle, Ordering::Relaxed);
    }
}

impl Controller {
    async fn see(&mut self, change: Change<Run>) {
        match change {
            Change::Relisting => {
                let recorded = retrying("list the recorded runs", || self.cx.history.run_uids());
                let known = recorded.await.into_iter();
                self.unlisted = Some(known.chain(self.workers.keys().cloned()).collect());
            }
            Change::Listed(run) => {
                let uid = run.metadata.uid.as_deref().unwrap_or_default();
                self.unlisted.get_or_insert_default().remove(uid);
                self.apply(run);
            }
            Change::Synced => {
                for uid in self.unlisted.take().into_iter().flatten() {
                    if !retrying("read a run", || exists(&self.cx, &uid)).await {
                        self.forget(uid).await;
                    }
                }
                self.cx.run_deleted.notify_one();
            }
            Change::Applied(run) => self.apply(run),
            Change::Deleted(run) => {
                self.forget(run.uid().unwrap_or_default()).await;
                self.cx.run_deleted.notify_one();
            }
        }
    }

    fn apply(&mut self, run: Arc<Run>) {
        let uid = run.uid().unwrap_or_default();
        if run.metadata.deletion_timestamp.is_some() || run.phase().is_final() {
            return self.workers.stop(&uid);
        }
        let mut is_same_epoch = false;
        self.workers.update(&uid, |known| {
            is_same_epoch = known.spec.retries == run.spec.retries;
            *known = run.clone();
        });
        if !is_same_epoch {
            let cx = self.cx.clone();
            self.workers.start(uid, run, |view| worker::run(cx, view));
        }
    }

    async fn forget(&mut self, uid: String) {
        self.workers.stop(&uid);
        // Whatever this leaves behind is found again at the next listing.
        if let Err(error) = self.cx.history.forget_run(uid).await {
            tracing::warn!("could not remove the records of a deleted run: {error}");
        }
    }
}

/// A run can be recorded after a list was taken, and before that list is read.
async fn exists(cx: &Context, uid: &str) -> Result<bool, Box<dyn Error + Send + Sync>> {
    let Some(record) = cx.history.run(uid.into()).await? else {
        return Ok(false);
    };
    let runs = Api::<Run>::namespaced(cx.client.clone(), &record.namespace);
    let found = runs.get_opt(&record.name).await?;
    Ok(found.is_some_and(|run| run.uid() == Some(record.uid)))
}
