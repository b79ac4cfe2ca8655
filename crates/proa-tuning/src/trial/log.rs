//! Keeps the end of a trial's log, which would otherwise go with its Pods.

use std::time::Duration;

use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::{Client, ResourceExt};
use proa_api::katib::Trial;
use proa_api::keys;
use proa_records::{LogEnd, Records};

use crate::Error;
use crate::objects::beside;

const MOST_BYTES: usize = 4 << 20;
const MOST_LINES: i64 = 20_000;
const MOST_PODS: usize = 10;
const MOST_LOOKS: usize = 20;
const LOOK_PERIOD: Duration = Duration::from_millis(250);

/// The Pods that a trial's metrics come from, oldest first.
pub async fn primary_pods(client: &Client, trial: &Trial) -> kube::Result<Vec<Pod>> {
    let mut pods = pods(client, trial).await?;
    pods.retain(|pod| {
        trial
            .spec
            .primary_pod_labels
            .iter()
            .all(|(key, value)| pod.labels().get(key) == Some(value))
    });
    pods.sort_by_key(Pod::creation_timestamp);
    Ok(pods)
}

pub async fn pods(client: &Client, trial: &Trial) -> kube::Result<Vec<Pod>> {
    let params =
        ListParams::default().labels(&format!("{}={}", keys::TRIAL_LABEL, trial.name_any()));
    let api = beside::<Pod>(client, trial);
    Ok(api.list(&params).await?.items)
}

/// The containers whose logs say what happened: `primary`, then any other that failed.
pub fn telling_containers(pod: &Pod, primary: &str) -> Vec<String> {
    let status = pod.status.iter();
    let init = status
        .clone()
        .flat_map(|status| status.init_container_statuses.iter().flatten());
    let all = init.chain(status.flat_map(|status| status.container_statuses.iter().flatten()));
    let failed = all.filter(|container| {
        let end = container
            .state
            .as_ref()
            .and_then(|state| state.terminated.as_ref());
        // A sidecar ends by SIGTERM in the best of cases.
        container.name != primary && end.is_some_and(|end| ![0, 143].contains(&end.exit_code))
    });
    std::iter::once(primary)
        .chain(failed.map(|container| container.name.as_str()))
        .map(str::to_owned)
        .collect()
}

/// A kubelet gives no log until it has told of the container's start, which a first report can precede.
pub async fn until_readable(client: &Client, trial: &Trial) -> kube::Result<()> {
    let is_pending = |pod: &Pod| {
        pod.status
            .as_ref()
            .is_some_and(|status| status.phase.as_deref() == Some("Pending"))
    };
    for _ in 0..MOST_LOOKS {
        if !primary_pods(client, trial).await?.iter().any(is_pending) {
            break;
        }
        tokio::time::sleep(LOOK_PERIOD).await;
    }
    Ok(())
}

/// A kubelet removes a deleted Pod's log before the Pod, and then serves its error as the log.
pub fn may_lose_its_log(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

/// Stores the end of the trial's log, before its Pods go.
pub async fn keep_log(client: &Client, records: &Records, trial: &Trial) -> Result<(), Error> {
    let uid = trial.uid().unwrap_or_default();
    let mut pods = primary_pods(client, trial).await?;
    if pods.iter().any(may_lose_its_log) && records.log(uid.clone()).await?.is_some() {
        pods.retain(|pod| !may_lose_its_log(pod));
    }
    let tail = tail(client, trial, &pods).await;
    if !tail.is_empty() {
        records.keep_log(uid, tail).await?;
    }
    Ok(())
}

/// The end of what the newest Pods printed, with a heading for each part if there are several.
async fn tail(client: &Client, trial: &Trial, pods: &[Pod]) -> Vec<u8> {
    let api = beside::<Pod>(client, trial);
    let mut tail = LogEnd::new(MOST_BYTES);
    for pod in &pods[pods.len().saturating_sub(MOST_PODS)..] {
        let containers = telling_containers(pod, &trial.spec.primary_container_name);
        for container in &containers {
            let params = LogParams {
                container: Some(container.clone()),
                tail_lines: Some(MOST_LINES),
                ..LogParams::default()
            };
            // A container that never started has no log.
            let Ok(stream) = api.log_stream(&pod.name_any(), &params).await else {
                continue;
            };
            if pods.len() > 1 || containers.len() > 1 {
                tail.heading(&format!("{}/{container}", pod.name_any()));
            }
            let mut stream = std::pin::pin!(stream);
            while let Ok(chunk @ [_, ..]) = stream.fill_buf().await {
                let length = chunk.len();
                tail.push(chunk);
                stream.consume_unpin(length);
            }
        }
    }
    tail.into_bytes()
}
