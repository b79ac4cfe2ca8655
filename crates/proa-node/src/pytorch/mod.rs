//! The PyTorchJob controller: a gang of Pods that find each other on the loopback address.
//!
//! Watches only wake a worker, which then reads its job and Pods from the store.

mod replicas;
mod worker;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use proa_control::{Change, Workers, controller_uid};
use tokio::sync::mpsc;

use crate::Shared;
use crate::objects::{Known, PyTorchJob};
pub use replicas::{CONTAINER, MOST_REPLICAS, count, misfit};

pub async fn run(
    shared: Arc<Shared>,
    mut jobs: mpsc::Receiver<Change<PyTorchJob>>,
    mut pods: mpsc::Receiver<Change<Pod>>,
) {
    let mut known = Known::new();
    let mut workers: Workers<String, ()> = Workers::default();
    loop {
        tokio::select! {
            change = jobs.recv() => {
                let Some(change) = change else { return };
                if known.follow(change, worker::unfinished) {
                    workers.retain(|uid| known.by_uid.contains_key(uid));
                    for (uid, job) in &known.by_uid {
                        if !workers.contains(uid) {
                            workers.start(uid.clone(), (), |wakes| worker::run(shared.clone(), job.clone(), wakes));
                        }
                    }
                }
            }
            change = pods.recv() => match change {
                Some(Change::Applied(pod) | Change::Deleted(pod)) if !workers.is_empty() => {
                    workers.update(&controller_uid(&pod.metadata).unwrap_or_default().into(), |()| ());
                }
                Some(Change::Synced) => workers.update_all(|()| ()),
                Some(_) => {}
                None => return,
            },
            // Workers are stopped from here, so this only passes a panic on.
            _ = workers.ended() => {}
        }
    }
}
