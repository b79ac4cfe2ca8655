//! The PyTorchJob controller: a gang of Pods that find each other on the loopback address.

mod replicas;
mod worker;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use proa_control::Change;
use tokio::sync::mpsc;

use crate::objects::PyTorchJob;
use crate::{Shared, owners};
pub use replicas::{CONTAINER, MOST_REPLICAS, count, misfit};

pub async fn run(
    shared: Arc<Shared>,
    jobs: mpsc::Receiver<Change<PyTorchJob>>,
    pods: mpsc::Receiver<Change<Pod>>,
) {
    let work = |_uid, address, wakes| worker::run(shared.clone(), address, wakes);
    owners::run(jobs, pods, worker::unfinished, work, |_| ()).await;
}
