//! Writes an object's children. Every write can be repeated.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, LogParams, ObjectMeta, Patch,
    PatchParams,
};
use kube::core::Request;
use kube::{Client, Resource};
use proa_api::keys;
use proa_control::{Created, child_meta, create_child, error_text, is_refusal, is_status};
use serde_json::{Value, json};

use crate::digest;
use crate::facts::{Facts, Pod, Trouble, written};

const MOST_LOG_LINES: i64 = 12;
const MOST_LOG_CHARACTERS: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Child {
    Deployment,
    Service,
    Job,
    Pod,
    Autoscaler,
}

impl Child {
    pub fn resource(self) -> ApiResource {
        let (group, version, kind) = match self {
            Self::Deployment => ("apps", "v1", "Deployment"),
            Self::Service => ("", "v1", "Service"),
            Self::Job => ("batch", "v1", "Job"),
            Self::Pod => ("", "v1", "Pod"),
            Self::Autoscaler => ("autoscaling", "v2", "HorizontalPodAutoscaler"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }
}

/// Why a pass over an object stopped short.
pub enum Setback {
    /// The object asks for what cannot be done, at least as things stand.
    Refused(String),
    /// The API server did not answer.
    Outage(kube::Error),
}

impl From<kube::Error> for Setback {
    fn from(error: kube::Error) -> Self {
        match is_refusal(&error) {
            true => Self::Refused(error_text(&error)),
            false => Self::Outage(error),
        }
    }
}

impl Setback {
    /// When to look again, though nothing has changed.
    pub fn pause(&self) -> Duration {
        match self {
            Self::Refused(_) => Duration::from_secs(10),
            Self::Outage(error) => {
                tracing::warn!("could not write a model's objects, trying again: {error}");
                Duration::from_secs(1)
            }
        }
    }
}

pub struct Children<'a> {
    client: &'a Client,
    /// What all of them have.
    metadata: ObjectMeta,
    pub namespace: String,
    pub uid: String,
}

impl<'a> Children<'a> {
    pub fn of<K: Resource<DynamicType = ()>>(client: &'a Client, owner: &K) -> Self {
        let mut metadata = child_meta(owner, String::new());
        let uid = owner.meta().uid.clone().unwrap_or_default();
        metadata.labels = Some([(keys::SERVING_UID_LABEL.into(), uid.clone())].into());
        Self {
            client,
            namespace: metadata.namespace.clone().unwrap_or_default(),
            metadata,
            uid,
        }
    }

    /// The labels that select the Pods of a Deployment or Job.
    pub fn selector(&self, parent: &str) -> BTreeMap<String, String> {
        let labels = [
            (keys::SERVING_UID_LABEL, &*self.uid),
            (keys::REVISION_LABEL, parent),
        ];
        labels.map(|(key, value)| (key.into(), value.into())).into()
    }

    fn collection(&self, kind: Child) -> String {
        DynamicObject::url_path(&kind.resource(), Some(&self.namespace))
    }

    /// `metadata` has labels and annotations to add, or with null to leave out.
    pub fn draft(&self, kind: Child, name: &str, metadata: &Value, spec: Value) -> DynamicObject {
        let mut child = DynamicObject::new(name, &kind.resource()).data(json!({"spec": spec}));
        child.metadata = ObjectMeta {
            name: Some(name.into()),
            ..self.metadata.clone()
        };
        let ObjectMeta {
            labels,
            annotations,
            ..
        } = &mut child.metadata;
        for (field, map) in [("labels", labels), ("annotations", annotations)] {
            let map = map.get_or_insert_default();
            for (key, value) in metadata[field].as_object().into_iter().flatten() {
                match value.as_str() {
                    Some(value) => map.insert(key.clone(), value.into()),
                    None => map.remove(key),
                };
            }
        }
        let written = digest(&child);
        (child.metadata.annotations.get_or_insert_default()).insert(keys::TEMPLATE.into(), written);
        child
    }

    pub async fn create(&self, kind: Child, child: &DynamicObject) -> Result<Created, Setback> {
        match create_child(self.client, &self.collection(kind), child).await? {
            Created::Taken => Err(Setback::Refused(format!(
                "the {} `{}` belongs to something else; delete it, or choose another name",
                kind.resource().kind,
                name_of(child),
            ))),
            created => Ok(created),
        }
    }

    /// Creates a Deployment with `replicas`, or brings all else of it up to date.
    pub async fn keep_deployment(
        &self,
        facts: &Facts,
        mut child: DynamicObject,
        replicas: u32,
    ) -> Result<(), Setback> {
        match facts.deployments.get(name_of(&child)) {
            Some(known) if known.written == written(&child) => Ok(()),
            Some(_) => {
                self.rewrite(Child::Deployment, &child, "/spec/template")
                    .await
            }
            None => {
                child.data["spec"]["replicas"] = replicas.into();
                self.create(Child::Deployment, &child).await.map(drop)
            }
        }
    }

    pub async fn keep_service(&self, facts: &Facts, child: DynamicObject) -> Result<(), Setback> {
        match facts.services.get(name_of(&child)) {
            Some(known) if known.written == written(&child) => Ok(()),
            Some(_) => self.rewrite(Child::Service, &child, "/spec/selector").await,
            None => self.create(Child::Service, &child).await.map(drop),
        }
    }

    /// Replaces a child's labels, its annotations and one part of it.
    pub async fn rewrite(
        &self,
        kind: Child,
        child: &DynamicObject,
        part: &str,
    ) -> Result<(), Setback> {
        let values = [
            ("/metadata/labels", json!(child.metadata.labels)),
            ("/metadata/annotations", json!(child.metadata.annotations)),
            (part, json!(child.data.pointer(part))),
        ];
        let operations =
            values.map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
        let patch = serde_json::from_value(json!(operations)).expect("these are operations");
        self.send(kind, name_of(child), Patch::Json(patch)).await
    }

    pub async fn patch_spec(&self, kind: Child, name: &str, spec: Value) -> Result<(), Setback> {
        self.send(kind, name, Patch::Merge(json!({"spec": spec})))
            .await
    }

    async fn send(&self, kind: Child, name: &str, patch: Patch<Value>) -> Result<(), Setback> {
        let request =
            Request::new(self.collection(kind)).patch(name, &PatchParams::default(), &patch);
        self.unless_gone(request).await
    }

    pub async fn delete(&self, kind: Child, name: &str) -> Result<(), Setback> {
        let request = Request::new(self.collection(kind)).delete(name, &DeleteParams::background());
        self.unless_gone(request).await
    }

    async fn unless_gone(
        &self,
        request: Result<axum::http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<(), Setback> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        match self.client.request_text(request).await {
            Err(error) if !is_status(&error, 404) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// A trouble's message, with the end of the log that tells more.
    pub async fn explain(&self, pod: &Pod, trouble: &Trouble) -> String {
        let Some((container, is_previous)) = &trouble.log else {
            return trouble.message.clone();
        };
        // The container may have been restarted since, or not yet.
        for previous in [*is_previous, !is_previous] {
            let ask = LogParams {
                container: Some(container.clone()),
                tail_lines: Some(MOST_LOG_LINES),
                previous,
                ..LogParams::default()
            };
            let Ok(request) = Request::new(self.collection(Child::Pod)).logs(&pod.name, &ask)
            else {
                continue;
            };
            let log = self.client.request_text(request).await.unwrap_or_default();
            let start = log.char_indices().nth_back(MOST_LOG_CHARACTERS);
            let end = log[start.map_or(0, |(at, _)| at)..].trim();
            if !end.is_empty() {
                return format!("{}:\n{end}", trouble.message);
            }
        }
        trouble.message.clone()
    }
}

fn name_of(child: &DynamicObject) -> &str {
    child.metadata.name.as_deref().unwrap_or_default()
}

/// A Deployment's spec, without its count. It never has fewer ready Pods while it changes.
pub fn deployment_spec(selector: BTreeMap<String, String>, mut pod: Value) -> Value {
    for (key, value) in &selector {
        pod["metadata"]["labels"][key] = value.as_str().into();
    }
    json!({
        "selector": {"matchLabels": selector},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": pod,
    })
}
