//! A Trial's job, of any kind: where it is served and what is sent to make it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, TypeMeta};
use kube::{Client, ResourceExt};
use proa_api::katib::Trial;
use proa_api::keys;
use proa_control::{child_meta, is_status};
use serde_json::Value;

/// Finds, and remembers, the resource that serves a kind.
pub struct Kinds {
    client: Client,
    known: Mutex<HashMap<GroupVersionKind, ApiResource>>,
}

impl Kinds {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            known: Mutex::default(),
        }
    }

    /// `None` if the API server has no such kind in namespaces.
    pub async fn resource(&self, kind: &GroupVersionKind) -> kube::Result<Option<ApiResource>> {
        if let Some(known) = self.known.lock().expect("no holder panics").get(kind) {
            return Ok(Some(known.clone()));
        }
        match kube::discovery::pinned_kind(&self.client, kind).await {
            Ok((resource, found)) if found.scope == kube::discovery::Scope::Namespaced => {
                self.known
                    .lock()
                    .expect("no holder panics")
                    .insert(kind.clone(), resource.clone());
                Ok(Some(resource))
            }
            Err(error)
                if !is_status(&error, 404) && !matches!(error, kube::Error::Discovery(_)) =>
            {
                Err(error)
            }
            _ => Ok(None),
        }
    }

    /// Waits for a kind that may be installed later.
    pub async fn once_served(&self, kind: &GroupVersionKind) -> ApiResource {
        loop {
            if let Ok(Some(resource)) = self.resource(kind).await {
                return resource;
            }
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }
}

pub fn kind_of(trial: &Trial) -> Option<GroupVersionKind> {
    let text = |field| Some(trial.spec.run_spec.get(field)?.as_str()?.to_owned());
    let types = TypeMeta {
        api_version: text("apiVersion")?,
        kind: text("kind")?,
    };
    // The version goes into a URL.
    let is_plain = types
        .api_version
        .split('/')
        .all(proa_api::metadata::is_dns_name);
    types.try_into().ok().filter(|_| is_plain)
}

/// The job, owned by its Trial and labelled so that it and its Pods can be traced back.
pub fn new_job(trial: &Trial) -> serde_json::Result<DynamicObject> {
    let mut job: DynamicObject =
        serde_json::from_value(Value::Object(trial.spec.run_spec.clone()))?;
    let ours = child_meta(trial, trial.name_any());
    job.metadata.name = ours.name;
    job.metadata.namespace = ours.namespace;
    job.metadata.owner_references = ours.owner_references;
    for (key, value) in ours.annotations.into_iter().flatten() {
        job.annotations_mut().entry(key).or_insert(value);
    }
    job.labels_mut().extend(trial.labels().clone());
    job.labels_mut()
        .insert(keys::TRIAL_LABEL.into(), trial.name_any());
    if trial.spec.retain_run {
        job.labels_mut()
            .insert(keys::RETAIN_LABEL.into(), "true".into());
    }
    let is_batch_job = job
        .types
        .as_ref()
        .is_some_and(|types| types.api_version == "batch/v1" && types.kind == "Job");
    if let Some(pod) = job
        .data
        .pointer_mut("/spec/template")
        .filter(|_| is_batch_job)
    {
        let labels = ["metadata", "labels"]
            .into_iter()
            .try_fold(pod, |parent, key| {
                Some(
                    parent
                        .as_object_mut()?
                        .entry(key)
                        .or_insert_with(|| Value::Object(Default::default())),
                )
            });
        if let Some(labels) = labels.and_then(Value::as_object_mut) {
            labels.insert(keys::TRIAL_LABEL.into(), trial.name_any().into());
        }
    }
    Ok(job)
}
