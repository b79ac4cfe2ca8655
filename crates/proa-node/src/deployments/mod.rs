//! The Deployment controller. A Deployment owns its Pods directly.

mod plan;
mod status;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use proa_control::Change;
use tokio::sync::mpsc;

use crate::objects::Deployment;
use crate::{Shared, owners};
pub use plan::MOST_REPLICAS;

#[derive(Clone, PartialEq)]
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
    deployments: mpsc::Receiver<Change<Deployment>>,
    pods: mpsc::Receiver<Change<Pod>>,
) {
    let work = |uid, summary: Summary, wakes| {
        worker::Worker::new(shared.clone(), summary.namespace, summary.name, uid).run(wakes)
    };
    let note_busy = |all: &HashMap<String, Summary>| {
        let is_busy = all.values().any(|summary| summary.wants_pods);
        shared.deployments_busy.store(is_busy, Ordering::Relaxed);
    };
    owners::run(deployments, pods, summarise, work, note_busy).await;
}
