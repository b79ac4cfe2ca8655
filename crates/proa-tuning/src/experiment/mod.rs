//! The Experiment controller: one worker for each Experiment that has work left.

mod advisor;
mod ledger;
mod making;
mod plan;
mod referee;
mod service;
mod status;
mod suggestion;
mod wire;
mod worker;

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use kube::ResourceExt;
use proa_api::katib::{Experiment, Trial};
use proa_control::{Change, Workers, controller_uid};
use tokio::sync::mpsc::Receiver;

use crate::Context;
pub use making::new_trial;

/// What a worker knows of its Experiment.
struct View {
    experiment: Arc<Experiment>,
    /// The latest news of each Trial, by name, until the worker takes it.
    news: Mutex<HashMap<String, Change<Trial>>>,
    /// How often the Trials were listed. After each time, news may have been missed.
    listings: u64,
}

pub async fn control(
    cx: Arc<Context>,
    mut experiments: Receiver<Change<Experiment>>,
    mut trials: Receiver<Change<Trial>>,
) {
    let mut workers = Workers::<String, View>::default();
    let (mut listings, mut is_synced) = (0, false);
    let see = |workers: &mut Workers<String, View>, experiment: Arc<Experiment>, listings| {
        let uid = experiment.uid().unwrap_or_default();
        if experiment.metadata.deletion_timestamp.is_some() {
            workers.stop(&uid);
        } else if !workers.update(&uid, |view| view.experiment = experiment.clone())
            && experiment.final_condition().is_none()
        {
            workers.start(
                uid,
                View {
                    experiment,
                    news: Mutex::default(),
                    listings,
                },
                |view| worker::run(cx.clone(), view),
            );
        }
    };
    loop {
        tokio::select! {
            change = experiments.recv() => match change {
                Some(Change::Relisting) => {
                    is_synced = false;
                    workers.retain(|_| false);
                }
                Some(Change::Synced) => is_synced = true,
                Some(Change::Listed(experiment) | Change::Applied(experiment)) => see(&mut workers, experiment, listings),
                Some(Change::Deleted(experiment)) => workers.stop(&experiment.uid().unwrap_or_default()),
                None => return,
            },
            change = trials.recv() => match &change {
                Some(Change::Synced) => {
                    listings += 1;
                    workers.update_all(|view| view.listings = listings);
                }
                Some(change @ (Change::Applied(trial) | Change::Deleted(trial))) => {
                    let owner = controller_uid(&trial.metadata).unwrap_or_default().to_owned();
                    workers.update(&owner, |view| {
                        // Anyone can name an owner, but only a namespace's own Trials are its Experiment's.
                        if view.experiment.metadata.namespace == trial.metadata.namespace {
                            let news = view.news.get_mut().expect("no holder panics");
                            news.insert(trial.name_any(), change.clone());
                        }
                    });
                }
                Some(Change::Relisting | Change::Listed(_)) => {}
                None => return,
            },
            // The budget may have been raised while the worker was ending.
            (_, view) = workers.ended() => see(&mut workers, view.borrow().experiment.clone(), listings),
        }
        cx.has_live_experiments
            .store(!is_synced || !workers.is_empty(), Ordering::Relaxed);
    }
}
