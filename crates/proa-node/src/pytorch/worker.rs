//! Takes one PyTorchJob to its end.
//!
//! Invariant: the job ends only once none of its Pods runs, and never for a Pod that it stopped.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use proa_api::keys;
use proa_api::pytorch::{NAME_LABEL, PyTorchJobStatus, ROLES};
use proa_control::{
    Created, child_meta, controller_uid, create_child, error_text, is_refusal, is_status, now,
    retrying, set_status,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::replicas;
use crate::Shared;
use crate::machine::Misfit;
use crate::objects::PyTorchJob;
use crate::pods::{ended_at, is_finished, phase};
use crate::reasons::{self, Failure};
use crate::time::{after, sleep_until};

/// Annotation on the job: the port of its rendezvous, which a replaced Pod must get too.
const PORT: &str = "node.proa.dev/rendezvous-port";
/// Why a Pod is stopped when another has decided the job's outcome.
const JOB_OVER: &str = "JobOver";
/// How long Workers may go on after the Master has succeeded.
const LINGER_SECONDS: i64 = 30;

#[derive(Clone, PartialEq)]
pub struct Address {
    namespace: String,
    name: String,
}

pub fn unfinished(job: &PyTorchJob) -> Option<Address> {
    let is_live =
        job.metadata.deletion_timestamp.is_none() && job.status["completionTime"].is_null();
    is_live.then(|| Address {
        namespace: job.namespace().unwrap_or_default(),
        name: job.name_any(),
    })
}

pub async fn run(shared: Arc<Shared>, address: Address, mut wakes: watch::Receiver<()>) {
    let client = &shared.config.client;
    let worker = Worker {
        shared: &shared,
        jobs: Api::namespaced(client.clone(), &address.namespace),
        pods: Api::namespaced(client.clone(), &address.namespace),
    };
    loop {
        let until = retrying("run a PyTorchJob", || worker.step(&address.name)).await;
        tokio::select! {
            Ok(()) = wakes.changed() => {}
            () = sleep_until(until) => {}
        }
    }
}

struct Worker<'a> {
    shared: &'a Shared,
    jobs: Api<PyTorchJob>,
    pods: Api<Pod>,
}

impl Worker<'_> {
    /// Does what is due. Gives the time at which to look again without news.
    async fn step(&self, name: &str) -> kube::Result<Option<Timestamp>> {
        let Some(job) = self
            .jobs
            .get_opt(name)
            .await?
            .filter(|job| unfinished(job).is_some())
        else {
            return Ok(None);
        };
        let mut pods = self.pods_of(&job).await?;
        let old = PyTorchJobStatus::deserialize(&job.status).unwrap_or_default();
        let started = old
            .start_time
            .as_ref()
            .map_or_else(Timestamp::now, |time| time.0);
        let deadline = job.spec["runPolicy"]["activeDeadlineSeconds"]
            .as_i64()
            .map(|seconds| after(started, seconds));

        let (mut end, mut until) = (outcome(&job, &pods), deadline);
        if end.is_none() && deadline.is_some_and(|deadline| deadline <= Timestamp::now()) {
            end = Some(Err(Failure::new(
                reasons::DEADLINE_EXCEEDED,
                "it ran past `runPolicy.activeDeadlineSeconds`",
            )));
        }
        // A Pod that was refused is missing, and so is refused again.
        if end.is_none() && pods.len() < replicas::places(&job).len() {
            end = self.create(&job).await?.err().map(Err);
            pods = self.pods_of(&job).await?;
        }
        if let Some(end) = &end {
            let master_ended = pods
                .iter()
                .filter(|_| end.is_ok())
                .find(|pod| is_master(pod))
                .and_then(ended_at);
            until = master_ended
                .map(|time| after(time, LINGER_SECONDS))
                .filter(|time| *time > Timestamp::now());
            if until.is_none() {
                self.stop(&pods).await?;
            }
        }
        let status = status(&old, &pods, end.filter(|_| pods.iter().all(is_finished)));
        if status != old {
            set_status(&self.shared.config.client, &job, &status).await?;
        }
        Ok(until)
    }

    async fn pods_of(&self, job: &PyTorchJob) -> kube::Result<Vec<Pod>> {
        let ours = ListParams::default().labels(&format!("{NAME_LABEL}={}", job.name_any()));
        let mut pods = self.pods.list(&ours).await?.items;
        pods.retain(|pod| controller_uid(&pod.metadata) == job.metadata.uid.as_deref());
        Ok(pods)
    }

    /// Makes the gang, and the Pods that are missing.
    async fn create(&self, job: &PyTorchJob) -> kube::Result<Result<(), Failure>> {
        let (client, machine) = (&self.shared.config.client, self.shared.machine());
        let refused = |why: String| Ok(Err(Failure::new("FailedCreate", why)));
        let port = match job
            .annotations()
            .get(PORT)
            .and_then(|port| port.parse().ok())
        {
            Some(port) => port,
            None => match self.shared.ports.take().await {
                Ok(port) => {
                    self.jobs
                        .patch(
                            &job.name_any(),
                            &PatchParams::default(),
                            &annotation(PORT, &port.to_string()),
                        )
                        .await?;
                    port
                }
                Err(why) => return refused(why),
            },
        };
        let pods = match replicas::pods(job, port, &machine) {
            Ok(pods) => pods,
            Err(error) => return refused(format!("a template is malformed: {error}")),
        };
        if let Some(why) = replicas::misfit(
            pods.iter().flat_map(|pod| &pod.spec).map(|spec| (spec, 1)),
            &machine,
        ) {
            return Ok(Err(Failure::new(
                keys::NEVER_FITS,
                format!("{why}; {}", Misfit::HELP),
            )));
        }
        let namespace = job.metadata.namespace.as_deref();
        let groups = ApiResource::from_gvk(&GroupVersionKind::gvk(
            "scheduling.x-k8s.io",
            "v1alpha1",
            "PodGroup",
        ));
        let mut group =
            DynamicObject::new("", &groups).data(json!({"spec": {"minMember": pods.len()}}));
        group.metadata = child_meta(job, job.name_any());
        let mut made =
            create_child(client, &DynamicObject::url_path(&groups, namespace), &group).await;
        for pod in &pods {
            if let Ok(Created::New | Created::Already) = made {
                made = create_child(client, &Pod::url_path(&(), namespace), pod).await;
            }
        }
        match made {
            Ok(Created::Taken) => {
                refused("another owner's PodGroup or Pod has a name that it needs".into())
            }
            Err(error) if is_refusal(&error) => refused(error_text(&error)),
            made => made.map(|_| Ok(())),
        }
    }

    async fn stop(&self, pods: &[Pod]) -> kube::Result<()> {
        for pod in pods
            .iter()
            .filter(|pod| !is_finished(pod) && !is_stopped(pod))
        {
            match self
                .pods
                .patch(
                    &pod.name_any(),
                    &PatchParams::default(),
                    &annotation(reasons::STOP, JOB_OVER),
                )
                .await
            {
                Err(error) if !is_status(&error, 404) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

fn annotation(key: &str, value: &str) -> Patch<Value> {
    Patch::Merge(json!({"metadata": {"annotations": {key: value}}}))
}

fn is_stopped(pod: &Pod) -> bool {
    pod.annotations().contains_key(reasons::STOP)
}

fn role(pod: &Pod) -> &'static str {
    let is_master = pod.labels().contains_key("training.kubeflow.org/job-role");
    ROLES[usize::from(!is_master)]
}

fn is_master(pod: &Pod) -> bool {
    role(pod) == ROLES[0]
}

/// The Master decides, or else all the Workers. A Pod that is being deleted will be replaced.
fn outcome(job: &PyTorchJob, pods: &[Pod]) -> Option<Result<(), Failure>> {
    let ended = || {
        pods.iter()
            .filter(|pod| !is_stopped(pod) && pod.metadata.deletion_timestamp.is_none())
    };
    let succeeded = || ended().filter(|pod| phase(pod) == "Succeeded");
    if succeeded().any(is_master) || succeeded().count() == replicas::places(job).len() {
        return Some(Ok(()));
    }
    let failed = ended()
        .filter(|pod| phase(pod) == "Failed")
        .min_by_key(|pod| ended_at(pod))?;
    let status = failed.status.clone().unwrap_or_default();
    let message = format!(
        "{} failed: {}",
        failed.name_any(),
        status.message.unwrap_or_default()
    );
    Some(Err(Failure::new(
        status.reason.as_deref().unwrap_or("PyTorchJobFailed"),
        message,
    )))
}

fn status(
    old: &PyTorchJobStatus,
    pods: &[Pod],
    end: Option<Result<(), Failure>>,
) -> PyTorchJobStatus {
    let (mut status, now) = (old.clone(), now());
    status.start_time.get_or_insert_with(|| now.clone());
    status.replica_statuses.clear();
    for pod in pods {
        let counts = status.replica_statuses.entry(role(pod).into()).or_default();
        counts.active += u32::from(phase(pod) == "Running");
        counts.succeeded += u32::from(phase(pod) == "Succeeded");
        counts.failed += u32::from(phase(pod) == "Failed");
    }
    let conditions = &mut status.conditions;
    conditions.set(
        "Created",
        true,
        "PyTorchJobCreated",
        "The job is created",
        &now,
    );
    if end.is_some() || pods.iter().any(|pod| phase(pod) == "Running") {
        conditions.set(
            "Running",
            end.is_none(),
            "PyTorchJobRunning",
            "Its Pods have started",
            &now,
        );
    }
    match &end {
        Some(Ok(())) => conditions.set(
            "Succeeded",
            true,
            "PyTorchJobSucceeded",
            "The job has succeeded",
            &now,
        ),
        Some(Err(failure)) => {
            conditions.set("Failed", true, &failure.reason, &failure.message, &now)
        }
        None => {}
    }
    status.completion_time = end.map(|_| now);
    status
}
