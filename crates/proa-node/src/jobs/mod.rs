//! The Job controller.
//!
//! Invariants:
//! - A Pod's name comes from its Job and a serial number, so a step repeated
//!   after a crash starts no second copy.
//! - Nothing is held for a finished Job, unless it waits for its time to live.

mod plan;
mod tally;
mod worker;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use proa_control::{Change, Workers, controller_uid};
use tokio::sync::mpsc;

use crate::Shared;
pub use tally::Indexes;
use tally::{Summary, Tally};

/// All that a worker knows.
struct View {
    job: Arc<Job>,
    tally: Tally,
    /// How often the Pods were listed afresh.
    listings: u32,
}

/// When the Job ended, if it has.
fn ended_at(job: &Job) -> Option<Timestamp> {
    let mut conditions = job.status.as_ref()?.conditions.iter().flatten();
    let end = conditions
        .find(|c| c.status == "True" && ["Complete", "Failed"].contains(&c.type_.as_str()))?;
    Some(
        end.last_transition_time
            .as_ref()
            .map_or(Timestamp::UNIX_EPOCH, |time| time.0),
    )
}

fn expires_at(job: &Job) -> Option<Timestamp> {
    let seconds = job.spec.as_ref()?.ttl_seconds_after_finished?;
    // The stored end was rounded down.
    Some(crate::time::after(
        ended_at(job)?,
        i64::from(seconds) + i64::from(seconds > 0),
    ))
}

/// What is gathered until both first lists are complete.
#[derive(Default)]
struct Startup {
    jobs: HashMap<String, Arc<Job>>,
    pods: HashMap<String, Vec<Summary>>,
}

struct Controller {
    shared: Arc<Shared>,
    workers: Workers<String, View>,
    unfinished: HashSet<String>,
    startup: Option<Startup>,
    /// The UIDs named so far by a list in progress.
    listed_jobs: Option<HashSet<String>>,
    listed_pods: Option<HashSet<String>>,
}

pub async fn run(
    shared: Arc<Shared>,
    mut jobs: mpsc::Receiver<Change<Job>>,
    mut pods: mpsc::Receiver<Change<Pod>>,
) {
    let mut controller = Controller {
        shared,
        workers: Workers::default(),
        unfinished: HashSet::new(),
        startup: Some(Startup::default()),
        listed_jobs: Some(HashSet::new()),
        listed_pods: Some(HashSet::new()),
    };
    loop {
        tokio::select! {
            change = jobs.recv() => match change {
                Some(change) => controller.job_changed(change),
                None => return,
            },
            change = pods.recv() => match change {
                Some(change) => controller.pod_changed(change),
                None => return,
            },
            // Workers are stopped from here, so this only passes a panic on.
            _ = controller.workers.ended() => {}
        }
        controller.start_once_synced();
        let busy = controller.startup.is_some() || !controller.unfinished.is_empty();
        controller.shared.jobs_busy.store(busy, Ordering::Relaxed);
    }
}

impl Controller {
    fn job_changed(&mut self, change: Change<Job>) {
        match change {
            Change::Relisting => self.listed_jobs = Some(HashSet::new()),
            Change::Synced => {
                let listed = self.listed_jobs.take().unwrap_or_default();
                self.workers.retain(|uid| listed.contains(uid));
                self.unfinished.retain(|uid| listed.contains(uid));
                self.startup
                    .iter_mut()
                    .for_each(|startup| startup.jobs.retain(|uid, _| listed.contains(uid)));
            }
            Change::Deleted(job) => self.forget(&job.uid().unwrap_or_default()),
            Change::Listed(job) | Change::Applied(job) => {
                let uid = job.uid().unwrap_or_default();
                let is_finished = ended_at(&job).is_some();
                if job.metadata.deletion_timestamp.is_some()
                    || (is_finished && expires_at(&job).is_none())
                {
                    return self.forget(&uid);
                }
                if let Some(listed) = &mut self.listed_jobs {
                    listed.insert(uid.clone());
                }
                match is_finished {
                    true => self.unfinished.remove(&uid),
                    false => self.unfinished.insert(uid.clone()),
                };
                if let Some(startup) = &mut self.startup {
                    startup.jobs.insert(uid, job);
                } else if !self.workers.update(&uid, |view| view.job = job.clone()) {
                    self.start(uid, job, Vec::new());
                }
            }
        }
    }

    fn pod_changed(&mut self, change: Change<Pod>) {
        let (pod, deleted) = match change {
            Change::Relisting => {
                self.listed_pods = Some(HashSet::new());
                return self
                    .startup
                    .iter_mut()
                    .for_each(|startup| startup.pods.clear());
            }
            Change::Synced => {
                let listed = self.listed_pods.take().unwrap_or_default();
                for uid in self.workers.keys() {
                    self.workers.update(uid, |view| {
                        view.tally.keep_only(&listed);
                        view.listings += 1;
                    });
                }
                return;
            }
            Change::Listed(pod) | Change::Applied(pod) => (pod, false),
            Change::Deleted(pod) => (pod, true),
        };
        let Some(job) = controller_uid(&pod.metadata).map(str::to_owned) else {
            return;
        };
        let Some(summary) = Summary::of(&pod, Timestamp::now()) else {
            return;
        };
        let summary = if deleted { summary.deleted() } else { summary };
        if let Some(listed) = self.listed_pods.as_mut().filter(|_| summary.end.is_none()) {
            listed.insert(summary.uid.clone());
        }
        match &mut self.startup {
            Some(startup) => startup.pods.entry(job).or_default().push(summary),
            None => {
                _ = self
                    .workers
                    .update(&job, |view| view.tally.observe(summary))
            }
        }
    }

    fn start_once_synced(&mut self) {
        let synced = self.listed_jobs.is_none() && self.listed_pods.is_none();
        let Some(Startup { jobs, mut pods }) = self.startup.take_if(|_| synced) else {
            return;
        };
        for (uid, job) in jobs {
            let pods = pods.remove(&uid).unwrap_or_default();
            self.start(uid, job, pods);
        }
    }

    fn start(&mut self, uid: String, job: Arc<Job>, mut pods: Vec<Summary>) {
        let mut tally = Tally::default();
        pods.sort_by_key(|pod| pod.serial);
        pods.into_iter().for_each(|pod| tally.observe(pod));
        job.status.iter().for_each(|status| tally.resume(status));
        let client = self.shared.config.client.clone();
        self.workers.start(
            uid,
            View {
                job,
                tally,
                listings: 0,
            },
            |view| worker::run(client, view),
        );
    }

    fn forget(&mut self, uid: &String) {
        self.workers.stop(uid);
        self.unfinished.remove(uid);
        self.startup
            .iter_mut()
            .for_each(|startup| _ = startup.jobs.remove(uid));
    }
}
