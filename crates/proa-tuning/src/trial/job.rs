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
    let text = |field| trial.spec.run_spec.get(field)?.as_str();
    job_kind(text("apiVersion")?, text("kind")?)
}

/// `None` unless the API server can be asked about it.
pub fn job_kind(api_version: &str, kind: &str) -> Option<GroupVersionKind> {
    let types = TypeMeta {
        api_version: api_version.into(),
        kind: kind.into(),
    };
    // The version goes into a URL.
    let is_plain = types
        .api_version
        .split('/')
        .all(proa_api::metadata::is_dns_name);
    types.try_into().ok().filter(|_| is_plain)
}

/// A Run always stays, since its cached results and its files would go with it.
pub fn is_retained(trial: &Trial) -> bool {
    trial.spec.retain_run || trial.runs_pipeline()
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
    if is_retained(trial) {
        job.labels_mut()
            .insert(keys::RETAIN_LABEL.into(), "true".into());
    }
    label_pod_templates(&mut job.data, &trial.name_any());
    Ok(job)
}

/// Labels every Pod template below `parent`: whatever has `spec.containers`.
fn label_pod_templates(parent: &mut Value, trial: &str) {
    let mut visit = |child: &mut Value| {
        if !child["spec"]["containers"].is_array() {
            return label_pod_templates(child, trial);
        }
        let labels = ["metadata", "labels"]
            .into_iter()
            .try_fold(child, |parent, key| {
                let found = parent.as_object_mut()?.entry(key).or_insert(Value::Null);
                if found.is_null() {
                    *found = Value::Object(Default::default());
                }
                Some(found)
            });
        if let Some(labels) = labels.and_then(Value::as_object_mut) {
            labels.insert(keys::TRIAL_LABEL.into(), trial.into());
        }
    };
    match parent {
        Value::Object(fields) => fields.values_mut().for_each(&mut visit),
        Value::Array(items) => items.iter_mut().for_each(&mut visit),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_pod_template_is_labelled() {
        let pod = |metadata| json!({"metadata": metadata, "spec": {"containers": []}});
        let job = |first, second| json!({"spec": {"replicas": {"Master": {"template": pod(first)}}, "steps": [pod(second), pod(json!(3))]}});
        let mut found = job(Value::Null, json!({"labels": {"a": "b"}}));
        label_pod_templates(&mut found, "t");
        let expected = job(
            json!({"labels": {keys::TRIAL_LABEL: "t"}}),
            json!({"labels": {"a": "b", keys::TRIAL_LABEL: "t"}}),
        );
        assert_eq!(found, expected);
    }
}
