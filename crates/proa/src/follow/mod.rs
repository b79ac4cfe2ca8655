//! Follows work to its end. Progress goes to standard error, and results to standard output.

mod experiment;
mod progress;

use std::fmt::Debug;
use std::io;
use std::pin::pin;
use std::time::Duration;

use anyhow::bail;
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, WatchParams};
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use proa_api::katib::{Experiment, Trial};
use proa_api::keys;
use proa_control::{Change, changes, is_status};
use serde::de::DeserializeOwned;

use crate::client::{Engine, again_if_cut};
use crate::commands::logs::{self, Reading};
use crate::objects::Object;
use crate::output;

/// How often a follower asks why work waits, which also brings back an engine that died.
const PULSE: Duration = Duration::from_millis(500);

pub struct Ending {
    pub succeeded: bool,
    pub message: String,
}

/// Gives the final object, and whether it succeeded. Without `prints`, standard output is left alone.
pub async fn follow(
    engine: &Engine,
    object: &Object,
    prints: bool,
) -> anyhow::Result<(Object, bool)> {
    if object.kind.kind == "Experiment" {
        return experiment::follow(engine, object, prints).await;
    }
    let reading = Reading {
        follow: true,
        ..Reading::default()
    };
    let mut out: Box<dyn io::Write> = if prints {
        Box::new(io::stdout())
    } else {
        Box::new(io::stderr())
    };
    let (last, ()) = tokio::try_join!(
        until_ended(engine, object),
        logs::copy(engine, object, &reading, &mut out)
    )?;
    let Ending { succeeded, message } = ending(&last).expect("it has ended");
    match succeeded {
        true => note!("{} succeeded", last.title()),
        false => note!("{} failed: {}", last.title(), message.trim_end()),
    }
    Ok((last, succeeded))
}

/// Waits for the end, and says why whenever the work cannot start.
pub async fn until_ended(engine: &Engine, object: &Object) -> anyhow::Result<Object> {
    require_watch(engine, &object.api(engine)).await?;
    let (mut versions, mut pulse, mut said) = (pin!(versions(engine, object)), pulse(), None);
    loop {
        tokio::select! {
            Some(version) = versions.next() => match version? {
                last if ending(&last).is_some() => return Ok(last),
                _ => {}
            },
            _ = pulse.tick() => {
                let reason = waiting_reason(engine, object).await?;
                if let Some(reason) = reason.filter(|reason| said.as_ref() != Some(reason)) {
                    note!("waiting: {reason}");
                    said = Some(reason);
                }
            }
        }
    }
}

fn pulse() -> tokio::time::Interval {
    let mut pulse = tokio::time::interval_at(tokio::time::Instant::now() + PULSE, PULSE);
    pulse.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    pulse
}

/// The object as it changes, then an error if it is deleted.
fn versions<'a>(
    engine: &Engine,
    object: &'a Object,
) -> impl Stream<Item = anyhow::Result<Object>> + use<'a> {
    let config =
        watcher::Config::default().fields(&format!("metadata.name={}", object.stored.name_any()));
    let mut is_listed = false;
    let mut next = move |change: Change<kube::api::DynamicObject>| match change {
        Change::Listed(found) | Change::Applied(found) if found.uid() == object.stored.uid() => {
            is_listed = true;
            Ok(Some(Object {
                kind: object.kind,
                stored: (*found).clone(),
            }))
        }
        Change::Relisting => {
            is_listed = false;
            Ok(None)
        }
        Change::Synced if is_listed => Ok(None),
        _ => bail!("{} was deleted", object.title()),
    };
    changes(object.api(engine), config)
        .filter_map(move |change| std::future::ready(next(change).transpose()))
}

/// How an Experiment, Trial, Job or Pod ended, if it has.
pub fn ending(object: &Object) -> Option<Ending> {
    let status = &object.stored.data["status"];
    let (outcome, details) = match object.kind.kind {
        "Pod" => (status["phase"].as_str()?, status),
        "Experiment"
            if object
                .typed::<Experiment>()
                .ok()?
                .final_condition()
                .is_none() =>
        {
            return None;
        }
        _ => {
            let last = status["conditions"]
                .as_array()?
                .iter()
                .rfind(|found| found["status"] == "True")?;
            (last["type"].as_str()?, last)
        }
    };
    let succeeded = match outcome {
        "Succeeded" | "Complete" | "EarlyStopped" => true,
        "Failed" | "Killed" | "MetricsUnavailable" => false,
        _ => return None,
    };
    Some(Ending {
        succeeded,
        message: details["message"].as_str().unwrap_or(outcome).into(),
    })
}

/// Selects the Pods that do an object's work.
pub fn pod_selector(object: &Object) -> Option<ListParams> {
    let (all, name) = (ListParams::default(), object.stored.name_any());
    Some(match object.kind.kind {
        "Experiment" => all.labels(&format!("{}={name}", keys::EXPERIMENT_LABEL)),
        "Trial" => all.labels(&format!("{}={name}", keys::TRIAL_LABEL)),
        "Job" => all.labels(&format!(
            "batch.kubernetes.io/controller-uid={}",
            object.stored.uid()?
        )),
        "Pod" => all.fields(&format!("metadata.name={name}")),
        _ => return None,
    })
}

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
    let namespace = object.stored.namespace().unwrap_or_default();
    let (trial, selector) = match object.kind.kind {
        "Experiment" => {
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
        let trial = Api::<Trial>::namespaced(engine.kube.clone(), &namespace)
            .get(&name)
            .await?;
        return Ok(trial.message().strip_prefix("Waiting: ").map(str::to_owned));
    }
    let Some(selector) = selector else {
        return Ok(None);
    };
    let api = Api::<Pod>::namespaced(engine.kube.clone(), &namespace);
    Ok(again_if_cut(|| api.list(&selector))
        .await?
        .into_iter()
        .find_map(why_pending))
}

fn why_pending(pod: Pod) -> Option<String> {
    let status = pod
        .status
        .filter(|status| status.phase.as_deref() == Some("Pending"))?;
    let unscheduled = status
        .conditions
        .into_iter()
        .flatten()
        .find(|found| found.type_ == "PodScheduled" && found.status == "False");
    let containers = status
        .init_container_statuses
        .into_iter()
        .chain(status.container_statuses)
        .flatten();
    let mut waits = containers.filter_map(|container| container.state?.waiting?.message);
    unscheduled
        .and_then(|condition| condition.message)
        .or_else(|| waits.next())
}

/// A watch retries for ever, so a lack of the right to it is found out first.
async fn require_watch<K: Clone + Debug + DeserializeOwned>(
    engine: &Engine,
    api: &Api<K>,
) -> kube::Result<()> {
    if engine.is_local() {
        return Ok(());
    }
    api.list(&ListParams::default().limit(1)).await?;
    let nothing = WatchParams::default()
        .fields("metadata.name=none")
        .timeout(1);
    let mut events = pin!(api.watch(&nothing, "0").await?);
    match tokio::time::timeout(Duration::from_millis(50), events.next()).await {
        Ok(Some(Err(error))) if is_status(&error, 403) => Err(error),
        _ => Ok(()),
    }
}
