//! The Deployment controller. A Deployment owns its Pods directly.
//!
//! Watches only wake a worker. It then reads its Deployment and Pods from the store, which
//! always shows its own writes, so it never starts or stops a Pod twice.

mod plan;
mod status;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use proa_control::{Change, Workers, controller_uid};
use tokio::sync::mpsc;

use crate::Shared;
use crate::objects::{Deployment, Known};
pub use plan::MOST_REPLICAS;

#[derive(PartialEq)]
struct Summary {
    namespace: String,
    name: String,
    wants_pods: bool,
}

fn summarise(deployment: &Deployment) -> Option<Summary> {
    deployment
        .metadata
        .deletion_timestamp
        .is_none()
        .then(|| Summary {
            namespace: deployment.namespace().unwrap_or_default(),
            name: deployment.name_any(),
            wants_pods: deployment.spec["replicas"] != 0,
        })
}

pub async fn run(
    shared: Arc<Shared>,
    mut deployments: mpsc::Receiver<Change<Deployment>>,
    mut pods: mpsc::Receiver<Change<Pod>>,
) {
    let mut known = Known::new();
    let mut workers: Workers<String, ()> = Workers::default();
    loop {
        tokio::select! {
            change = deployments.recv() => {
                let Some(change) = change else { return };
                match &change {
                    Change::Applied(one) => _ = workers.update(&one.uid().unwrap_or_default(), |()| ()),
                    Change::Synced => workers.update_all(|()| ()),
                    _ => {}
                }
                if known.follow(change, summarise) {
                    staff(&shared, &known, &mut workers);
                }
            }
            change = pods.recv() => match change {
                Some(Change::Applied(pod) | Change::Deleted(pod)) if !workers.is_empty() => {
                    let owner = controller_uid(&pod.metadata).unwrap_or_default();
                    workers.update(&owner.into(), |()| ());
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

fn staff(shared: &Arc<Shared>, known: &Known<Summary>, workers: &mut Workers<String, ()>) {
    workers.retain(|uid| known.by_uid.contains_key(uid));
    for (
        uid,
        Summary {
            namespace, name, ..
        },
    ) in &known.by_uid
    {
        if !workers.contains(uid) {
            let worker = worker::Worker::new(shared.clone(), namespace, name, uid);
            workers.start(uid.clone(), (), |wakes| worker.run(wakes));
        }
    }
    let is_busy = known.by_uid.values().any(|summary| summary.wants_pods);
    shared.deployments_busy.store(is_busy, Ordering::Relaxed);
}
