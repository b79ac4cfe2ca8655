//! Finds out why work that has been started does not run.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::{Api, ResourceExt};
use proa_api::katib::Trial;
use proa_api::keys;
use proa_control::is_status;
use proa_scheduler::Why;

use super::pod_selector;
use crate::client::{Engine, again_if_cut};
use crate::objects::Object;
use crate::{output, protocol};

const MOST_HOLDERS: usize = 3;

/// Why the work does not run. Of an Experiment, its newest active trial is asked.
pub async fn waiting_reason(engine: &Engine, object: &Object) -> kube::Result<Option<String>> {
    let reason = match ask_why(engine, object).await {
        Err(error) if is_status(&error, 401) => return Err(error),
        Err(kube::Error::Api(_)) => None,
        // The work goes on without its follower, so an outage is waited out.
        Err(_) if !engine.is_local() => Some("the API server does not answer".into()),
        reason => reason?,
    };
    Ok(reason.map(|reason| output::plain(&reason)))
}

async fn ask_why(engine: &Engine, object: &Object) -> kube::Result<Option<String>> {
    let namespace = object.namespace();
    let (trial, selector) = match object.kind.kind {
        "Experiment" => {
            let conditions = object.stored.data["status"]["conditions"].as_array();
            let message = conditions.and_then(|all| all.last()?["message"].as_str());
            if let Some(trouble) = message.filter(|text| text.starts_with(proa_tuning::NO_TRIAL)) {
                return Ok(Some(trouble.into()));
            }
            let lists = ["pendingTrialList", "runningTrialList"]
                .map(|list| object.stored.data["status"][list].as_array());
            let newest = lists
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|name| name.as_str())
                .max()
                .unwrap_or("none");
            (
                Some(newest.to_owned()),
                Some(ListParams::default().labels(&format!("{}={newest}", keys::TRIAL_LABEL))),
            )
        }
        kind => (
            (kind == "Trial").then(|| object.stored.name_any()),
            pod_selector(object),
        ),
    };
    if let Some(name) = trial.filter(|_| !engine.is_local()) {
        let trial = Api::<Trial>::namespaced(engine.kube.clone(), namespace)
            .get(&name)
            .await?;
        return Ok(trial.message().strip_prefix("Waiting: ").map(str::to_owned));
    }
    let Some(selector) = selector else {
        return Ok(None);
    };
    let api = Api::<Pod>::namespaced(engine.kube.clone(), namespace);
    let pods = again_if_cut(|| api.list(&selector)).await?.items;
    let Some((pod, reason)) = pods.iter().find_map(|pod| Some((pod, why_pending(pod)?))) else {
        return why_retrying(engine, &api, &pods).await;
    };
    Ok(Some(match remedy(engine, pod).await {
        Some(remedy) => format!("{reason} {remedy}"),
        None => reason.into(),
    }))
}

pub fn has_phase(pod: &Pod, phase: &str) -> bool {
    pod.status
        .as_ref()
        .is_some_and(|status| status.phase.as_deref() == Some(phase))
}

pub fn why_pending(pod: &Pod) -> Option<&str> {
    let status = pod.status.as_ref().filter(|_| has_phase(pod, "Pending"))?;
    let containers = status
        .init_container_statuses
        .iter()
        .chain(&status.container_statuses);
    let mut waits = containers.flatten().filter_map(|container| {
        container
            .state
            .as_ref()?
            .waiting
            .as_ref()?
            .message
            .as_deref()
    });
    unplaced_reason(pod).or_else(|| waits.next())
}

/// What its scheduler has written.
pub fn unplaced_reason(pod: &Pod) -> Option<&str> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    conditions
        .find(|found| found.type_ == "PodScheduled" && found.status == "False")?
        .message
        .as_deref()
}

/// The local engine's.
pub async fn ask_scheduler(engine: &Engine, pod: &Pod) -> kube::Result<Option<Why>> {
    again_if_cut(|| engine.post(protocol::WHY, &pod.metadata.uid)).await
}

/// `proa why` in a sentence. On a cluster that would take a listing of everything, so there is none.
pub async fn remedy(engine: &Engine, pod: &Pod) -> Option<String> {
    unplaced_reason(pod).filter(|_| engine.is_local())?;
    let found = ask_scheduler(engine, pod).await.ok()??.explanation;
    let mut holders = Vec::new();
    for held in &found.holdings {
        if holders.len() < MOST_HOLDERS && !holders.contains(&&*held.holder) {
            holders.push(&*held.holder);
        }
    }
    let changes = Some(found.changes.join("; ")).filter(|changes| !changes.is_empty())?;
    Some(match holders.is_empty() {
        true => format!("To fit: {changes}."),
        false => format!("Held by {}. To fit: {changes}.", holders.join(", ")),
    })
}

/// Six retries with their pauses take a minute, which would look like a hang.
async fn why_retrying(
    engine: &Engine,
    api: &Api<Pod>,
    pods: &[Pod],
) -> kube::Result<Option<String>> {
    let last = pods
        .iter()
        .max_by_key(|pod| pod.creation_timestamp())
        .filter(|_| pods.iter().all(|pod| has_phase(pod, "Failed")));
    let Some((last, name)) =
        last.and_then(|last| Some((last, last.labels().get("batch.kubernetes.io/job-name")?)))
    else {
        return Ok(None);
    };
    let jobs = Api::<Job>::namespaced(engine.kube.clone(), &last.namespace().unwrap_or_default());
    let job = again_if_cut(|| jobs.get(name)).await?;
    let attempts = 1 + job.spec.and_then(|spec| spec.backoff_limit).unwrap_or(0) as usize;
    let has_ended = job
        .status
        .and_then(|status| status.conditions)
        .is_some_and(|all| all.iter().any(|found| found.type_ == "Failed"));
    if has_ended || pods.len() >= attempts {
        return Ok(None);
    }
    let params = LogParams {
        tail_lines: Some(1),
        limit_bytes: Some(200),
        ..LogParams::default()
    };
    let words = api
        .logs(&last.name_any(), &params)
        .await
        .unwrap_or_default();
    let message = format!(
        "{name} failed attempt {} of {attempts} (`backoffLimit`): {words}",
        pods.len()
    );
    Ok(Some(message.trim_end_matches([':', ' ', '\n']).into()))
}
