//! Work that a resource step has started: how far it is, and how it is stopped.

use std::sync::Arc;
use std::time::Duration;

use kube::api::Patch;
use proa_api::katib::Experiment;
use proa_api::work;
use proa_records::history::Started;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::target::Target;
use crate::run::Scope;

/// Work whose controller is away must not hold a cancelled run for ever.
const PATIENCE: Duration = Duration::from_secs(600);
const PAUSE: Duration = Duration::from_millis(100);

/// None unless `object` is of a kind that runs to an end.
pub fn of(object: &Value) -> Option<Started> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (kind, meta) = (text(&object["kind"]), &object["metadata"]);
    let model = object["spec"]["model"]
        .as_str()
        .filter(|_| kind == "ModelTask");
    (work::cancellation(&kind).is_some() || kind.ends_with("Job") && kind != "CronJob").then(|| {
        Started {
            api_version: text(&object["apiVersion"]),
            namespace: text(&meta["namespace"]),
            name: text(&meta["name"]),
            uid: text(&meta["uid"]),
            best_trial: object["status"]["currentOptimalTrial"]["bestTrialName"]
                .as_str()
                .map(Into::into),
            model: model
                .and_then(|model| model.split(':').next())
                .map(Into::into),
            kind,
        }
    })
}

pub fn progress(object: &Value) -> String {
    let experiment = Some(object).filter(|object| object["kind"] == "Experiment");
    let Some(Experiment {
        spec,
        status: Some(status),
        ..
    }) = experiment.and_then(|found| Experiment::deserialize(found).ok())
    else {
        return object["status"]["message"]
            .as_str()
            .unwrap_or_default()
            .into();
    };
    let total = spec
        .max_trial_count
        .map_or(String::new(), |total| format!(" of {total}"));
    format!("{}{total} trials have ended", status.trials_finished())
}

/// As [`stop`], for a step that has finished.
pub async fn cancel(scope: Arc<Scope>, started: Started) {
    let metadata = json!({"name": started.name, "namespace": started.namespace});
    let mut object =
        json!({"apiVersion": started.api_version, "kind": started.kind, "metadata": metadata});
    match Target::of(&scope, &mut object).await {
        Ok(target) => stop(&target, &started).await,
        Err(why) => warn(&started, &why),
    }
}

/// Asks for the work to end, and waits until it has. A kind that cannot be asked is deleted.
pub async fn stop(target: &Target, started: &Started) {
    let runs = || async {
        let is_it = |found: &Value| found["metadata"]["uid"] == *started.uid;
        let found = target.get().await?.filter(is_it);
        Ok::<_, String>(found.is_some_and(|found| work::ending(&started.kind, &found).is_none()))
    };
    let stopping = async {
        if runs().await? {
            match work::cancellation(&started.kind) {
                Some(patch) => drop(target.patch(&Patch::Merge(&patch)).await?),
                None => target.delete().await?,
            }
        }
        let deadline = Instant::now() + PATIENCE;
        while runs().await? {
            if Instant::now() > deadline {
                return Err("it has not ended in ten minutes".to_owned());
            }
            sleep(PAUSE).await;
        }
        Ok(())
    };
    if let Err(why) = stopping.await {
        warn(started, &why);
    }
}

fn warn(Started { kind, name, .. }: &Started, why: &str) {
    tracing::warn!("could not cancel the {kind} `{name}`: {why}");
}
