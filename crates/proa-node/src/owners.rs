//! The loop of a controller whose objects own Pods.
//!
//! Watches only wake a worker. It then reads its object and Pods from the store, which
//! always shows its own writes, so it never starts or stops a Pod twice.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, ResourceExt};
use proa_control::{Change, Workers, controller_uid};
use tokio::sync::{mpsc, watch};

use crate::objects::Known;

/// Keeps a worker for each owner that has a summary, and wakes it when the owner or one of its
/// Pods changes. `work` is given the owner's UID, and `changed` all the summaries.
pub async fn run<K: Resource, Summary: Clone + PartialEq, Work>(
    mut owners: mpsc::Receiver<Change<K>>,
    mut pods: mpsc::Receiver<Change<Pod>>,
    summarise: fn(&K) -> Option<Summary>,
    work: impl Fn(String, Summary, watch::Receiver<()>) -> Work,
    changed: impl Fn(&HashMap<String, Summary>),
) where
    Work: Future<Output = ()> + Send + 'static,
{
    let mut known = Known::new();
    let mut workers: Workers<String, ()> = Workers::default();
    loop {
        tokio::select! {
            change = owners.recv() => {
                let Some(change) = change else { return };
                match &change {
                    Change::Applied(one) => _ = workers.update(&one.uid().unwrap_or_default(), |()| ()),
                    Change::Synced => workers.update_all(|()| ()),
                    _ => {}
                }
                if known.follow(change, summarise) {
                    workers.retain(|uid| known.by_uid.contains_key(uid));
                    for (uid, summary) in &known.by_uid {
                        if !workers.contains(uid) {
                            workers.start(uid.clone(), (), |wakes| work(uid.clone(), summary.clone(), wakes));
                        }
                    }
                    changed(&known.by_uid);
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
