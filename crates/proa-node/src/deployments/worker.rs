//! Carries out one Deployment's plan, and writes its status once nothing is left to do.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Resource, ResourceExt};
use proa_api::keys;
use proa_control::{controller_uid, create_child, error_text, is_refusal, retrying, set_status};
use serde::Deserialize;
use tokio::sync::watch;

use super::plan::{Goal, Replica, Stage, plan};
use super::status::{Facts, status};
use crate::objects::Deployment;
use crate::pods::{self, Moves};
use crate::reasons::Failure;
use crate::time::{after, sleep_until};
use crate::{Shared, digest};

/// Label on a Pod: the UID of its Deployment.
const OWNER: &str = "node.proa.dev/deployment-uid";
const REVISION: &str = "pod-template-hash";
/// Annotation on a Pod: when it was made, more finely than `creationTimestamp` says.
const CREATED: &str = "node.proa.dev/created";
const MOST_BACKOFF_SECONDS: i64 = 300;
/// Leaves room for the suffix within a name's 253 characters.
const MOST_PREFIX: usize = 230;

pub struct Worker {
    shared: Arc<Shared>,
    namespace: String,
    name: String,
    uid: String,
    backoff: Backoff,
}

/// The failures of one revision since it was last whole.
#[derive(Default)]
struct Backoff {
    revision: String,
    /// When the newest failed Pod that was counted had been made.
    counted: Option<Timestamp>,
    seconds: i64,
    until: Option<Timestamp>,
    last: Option<Failure>,
}

impl Backoff {
    /// The first failure costs no wait, since a lost Pod should be back at once.
    fn note(&mut self, failure: Failure, now: Timestamp) {
        (self.until, self.last) = (Some(after(now, self.seconds)), Some(failure));
        self.seconds = (self.seconds * 2).clamp(1, MOST_BACKOFF_SECONDS);
    }

    fn observe(&mut self, goal: &Goal, pods: &[Pod], replicas: &[Replica], now: Timestamp) {
        let current = || pods.iter().zip(replicas).filter(|(_, one)| one.is_current);
        let failed = current().filter(|(_, one)| one.stage == Stage::Failed);
        if let Some((pod, newest)) = failed.max_by_key(|(_, one)| one.created)
            && self.counted < Some(newest.created)
        {
            self.counted = Some(newest.created);
            let status = pod.status.clone().unwrap_or_default();
            let message = status.message.unwrap_or_else(|| "it has ended".into());
            let reason = status.reason.as_deref().unwrap_or("Error");
            self.note(
                Failure::new(reason, format!("Pod `{}`: {message}", pod.name_any())),
                now,
            );
        }
        if current()
            .filter(|(_, one)| one.stage == Stage::Available)
            .count()
            >= goal.replicas
        {
            (self.seconds, self.until, self.last) = (0, None, None);
        }
    }
}

enum Next {
    Again,
    /// Until a change, or this time.
    Wait(Option<Timestamp>),
}

impl Worker {
    pub fn new(shared: Arc<Shared>, namespace: String, name: String, uid: String) -> Worker {
        Worker {
            shared,
            namespace,
            name,
            uid,
            backoff: Backoff::default(),
        }
    }

    pub async fn run(mut self, mut wakes: watch::Receiver<()>) {
        loop {
            wakes.mark_unchanged();
            let next = match retrying("read a Deployment", || self.read()).await {
                Some((deployment, pods)) => self.step(&deployment, &pods).await,
                None => Next::Wait(None),
            };
            if let Next::Wait(until) = next {
                tokio::select! {
                    Ok(()) = wakes.changed() => {}
                    () = sleep_until(until) => {}
                }
            }
        }
    }

    /// The Pods are read first, so those that went with their Deployment are never replaced.
    async fn read(&self) -> kube::Result<Option<(Deployment, Vec<Pod>)>> {
        let client = &self.shared.config.client;
        let own = ListParams::default().labels(&format!("{OWNER}={}", self.uid));
        let mut pods: Vec<Pod> = Api::namespaced(client.clone(), &self.namespace)
            .list(&own)
            .await?
            .items;
        pods.retain(|pod| controller_uid(&pod.metadata) == Some(&self.uid));
        let deployments = Api::<Deployment>::namespaced(client.clone(), &self.namespace);
        let deployment = deployments.get_opt(&self.name).await?.filter(|found| {
            let meta = &found.metadata;
            meta.uid.as_ref() == Some(&self.uid) && meta.deletion_timestamp.is_none()
        });
        Ok(deployment.map(|deployment| (deployment, pods)))
    }

    async fn step(&mut self, deployment: &Deployment, pods: &[Pod]) -> Next {
        let (spec, now) = (&deployment.spec, Timestamp::now());
        let (goal, revision) = (&Goal::of(spec), &revision(deployment));
        // The stored time was rounded down, and the clock may since have been set back.
        let least_ready = spec["minReadySeconds"]
            .as_i64()
            .filter(|seconds| *seconds > 0)
            .map_or(0, |seconds| seconds + 1);
        let available_at =
            |pod: &Pod| pods::ready_since(pod).map(|since| after(since.min(now), least_ready));
        let replicas: Vec<Replica> = (pods.iter())
            .map(|pod| replica(pod, revision, available_at(pod), now))
            .collect();
        if self.backoff.revision != *revision {
            self.backoff = Backoff {
                revision: revision.clone(),
                ..Backoff::default()
            };
        }
        self.backoff.observe(goal, pods, &replicas, now);
        let held_until = (self.backoff.until)
            .filter(|until| now < *until && *until <= after(now, MOST_BACKOFF_SECONDS));
        let plan = plan(goal, &replicas);
        let create = if held_until.is_some() { 0 } else { plan.create };
        let (client, collection) = (
            &self.shared.config.client,
            Pod::url_path(&(), Some(&self.namespace)),
        );
        for pod in plan.delete.iter().map(|place| &pods[*place]) {
            let delete = || {
                proa_control::delete(client, &collection, &pod.metadata, DeleteParams::default())
            };
            retrying("delete a Pod", delete).await;
        }
        for _ in 0..create {
            if let Err(message) = self.create(deployment, revision, &collection).await {
                self.backoff
                    .note(Failure::new("FailedCreate", message), now);
                break;
            }
        }
        if create > 0 || !plan.delete.is_empty() {
            return Next::Again;
        }
        let facts = Facts {
            goal,
            generation: deployment.metadata.generation,
            revision,
            deadline_seconds: spec["progressDeadlineSeconds"].as_i64().unwrap_or(600),
            pods: &replicas,
            failure: self.backoff.last.as_ref(),
        };
        let (status, deadline) = status(&facts, &deployment.status, now);
        if status != deployment.status {
            retrying("write a Deployment's status", || {
                set_status(client, deployment, &status)
            })
            .await;
        }
        let maturing = pods.iter().filter_map(available_at).filter(|at| *at > now);
        Next::Wait(maturing.chain(held_until).chain(deadline).min())
    }

    async fn create(
        &self,
        deployment: &Deployment,
        revision: &str,
        collection: &str,
    ) -> Result<(), String> {
        let mut pod = Pod::deserialize(&deployment.spec["template"])
            .map_err(|error| format!("the template is malformed: {error}"))?;
        let prefix = self
            .name
            .get(..MOST_PREFIX)
            .unwrap_or(&self.name)
            .trim_end_matches('.');
        let name = format!(
            "{prefix}-{revision}-{}",
            &uuid::Uuid::new_v4().to_string()[..5]
        );
        pod.metadata = pods::from_template(deployment, name, pod.metadata);
        pod.labels_mut().insert(OWNER.into(), self.uid.clone());
        pod.labels_mut().insert(REVISION.into(), revision.into());
        pod.annotations_mut()
            .insert(CREATED.into(), Timestamp::now().to_string());
        Moves::assign(&mut pod, &self.shared.ports).await?;
        let attempt = || async {
            match create_child(&self.shared.config.client, collection, &pod).await {
                Err(error) if is_refusal(&error) => Ok(Err(error_text(&error))),
                created => created.map(|_| Ok(())),
            }
        };
        retrying("create a Pod", attempt).await
    }
}

/// A digest of all that a Pod takes from its Deployment and that changes what it runs.
fn revision(deployment: &Deployment) -> String {
    let mut template = deployment.spec["template"].clone();
    template.sort_all_objects();
    let inherited = [keys::PIP, keys::FIT].map(|key| deployment.annotations().get(key));
    digest(&(template, inherited))[..10].into()
}

fn replica(pod: &Pod, revision: &str, available_at: Option<Timestamp>, now: Timestamp) -> Replica {
    let is_bound = pod
        .spec
        .as_ref()
        .is_some_and(|spec| spec.node_name.is_some());
    let created = pod
        .annotations()
        .get(CREATED)
        .and_then(|time| time.parse().ok());
    Replica {
        is_current: pod
            .labels()
            .get(REVISION)
            .is_some_and(|own| own == revision),
        stage: match available_at {
            _ if pod.metadata.deletion_timestamp.is_some() => Stage::Leaving,
            _ if pods::is_finished(pod) => Stage::Failed,
            Some(at) if at <= now => Stage::Available,
            Some(_) => Stage::Ready,
            None if is_bound => Stage::Unready,
            None => Stage::Unscheduled,
        },
        created: created.unwrap_or_default(),
    }
}
