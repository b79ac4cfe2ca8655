//! Carries out one Job's plan. It runs until the controller stops it, so that
//! a late event can never start a finished Job again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::core::Request;
use kube::{Client, Resource, ResourceExt};
use proa_control::{
    Created, create_child, error_text, is_refusal, is_status, patch_status, retrying,
};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::plan::{self, Step, Unseen};
use super::tally::Tally;
use super::{View, ended_at, expires_at};
use crate::reasons::{self, Failure};
use crate::time::{pause_until, sleep_until, stamp};

/// A Job that ends within this time writes one status, and none writes more often.
const STATUS_PAUSE: Duration = Duration::from_millis(250);

pub async fn run(client: Client, mut view: watch::Receiver<View>) {
    let job = view.borrow().job.clone();
    if ended_at(&job).is_none() {
        Worker::new(&client, job).work(&mut view).await;
    }
    loop {
        let job = view.borrow_and_update().job.clone();
        tokio::select! {
            Ok(()) = view.changed() => {}
            () = sleep_until(expires_at(&job)) => {
                let jobs = Job::url_path(&(), job.metadata.namespace.as_deref());
                let delete = || proa_control::delete(&client, &jobs, &job.metadata, DeleteParams::background());
                retrying("delete an expired Job", delete).await;
                return std::future::pending().await;
            }
        }
    }
}

struct Worker<'a> {
    client: &'a Client,
    job: Arc<Job>,
    pods: String,
    unseen: Unseen,
    next_serial: u32,
    stopped: HashSet<u32>,
    listings: u32,
    /// When it began, or was last suspended or resumed.
    since: Timestamp,
    suspended: bool,
    was_suspended: bool,
    written: Value,
    next_write: Instant,
}

impl<'a> Worker<'a> {
    fn new(client: &'a Client, job: Arc<Job>) -> Worker<'a> {
        let now = Timestamp::now();
        let status = job.status.as_ref();
        let suspension = status.and_then(|status| {
            status
                .conditions
                .iter()
                .flatten()
                .find(|c| c.type_ == "Suspended")
        });
        Worker {
            client,
            pods: Pod::url_path(&(), job.metadata.namespace.as_deref()),
            unseen: Unseen::new(),
            next_serial: 0,
            stopped: HashSet::new(),
            listings: 0,
            since: status
                .and_then(|status| status.start_time.as_ref())
                .map_or(now, |time| time.0),
            suspended: suspension.is_some_and(|condition| condition.status == "True"),
            was_suspended: suspension.is_some(),
            written: Value::Null,
            next_write: Instant::now() + STATUS_PAUSE,
            job,
        }
    }

    async fn work(&mut self, view: &mut watch::Receiver<View>) {
        let mut may_differ = true;
        let end = loop {
            let now = Timestamp::now();
            may_differ |= view.has_changed().unwrap_or(false);
            let (step, listings) = self.decide(&view.borrow_and_update(), now);
            if std::mem::replace(&mut self.listings, listings) != listings {
                // A Pod may have come and gone while no watch was open.
                for (serial, index) in self.unseen.clone() {
                    let _ = self.create(serial, index).await;
                }
            }
            let until = match step {
                Step::Finish(end) => break end,
                Step::Start(index) => match self.start(index).await {
                    Ok(()) => continue,
                    Err(refusal)
                        if self.unseen.is_empty() && view.borrow().tally.active.is_empty() =>
                    {
                        break Err(refusal);
                    }
                    Err(_) => None,
                },
                Step::Stop(serials, reason) => {
                    self.stop(serials, &reason).await;
                    None
                }
                Step::Wait(until) => until,
            };
            let write_at = std::mem::replace(&mut may_differ, true).then_some(self.next_write);
            tokio::select! {
                Ok(()) = view.changed() => {}
                () = sleep_until(until) => {}
                () = pause_until(write_at) => {
                    let status = self.status(&view.borrow().tally, None);
                    self.write(status).await;
                    may_differ = false;
                }
            }
        };
        let status = self.status(&view.borrow().tally, Some(&end));
        self.write(status).await;
    }

    fn decide(&mut self, view: &View, now: Timestamp) -> (Step, u32) {
        self.job = view.job.clone();
        self.unseen.retain(|serial, _| !view.tally.knows(*serial));
        self.stopped
            .retain(|serial| view.tally.active.contains_key(serial));
        self.next_serial = self.next_serial.max(view.tally.next_serial);
        let Some(spec) = &view.job.spec else {
            return (
                Step::Finish(Err(Failure::config("the Job has no `spec`"))),
                view.listings,
            );
        };
        if self.suspended != (spec.suspend == Some(true)) {
            (self.suspended, self.was_suspended, self.since) = (!self.suspended, true, now);
        }
        (
            plan::next_step(spec, &view.tally, &self.unseen, self.since, now),
            view.listings,
        )
    }

    async fn write(&mut self, status: Value) {
        if status != self.written {
            retrying("write a Job's status", || {
                patch_status(self.client, &*self.job, &status)
            })
            .await;
            (self.written, self.next_write) = (status, Instant::now() + STATUS_PAUSE);
        }
    }

    fn status(&self, tally: &Tally, end: Option<&Result<(), Failure>>) -> Value {
        let condition = |kind: &str, holds: bool, reason: &str, message: &str, time: &str| {
            let status = if holds { "True" } else { "False" };
            json!({"type": kind, "status": status, "reason": reason, "message": message, "lastProbeTime": time, "lastTransitionTime": time})
        };
        let (since, now) = (stamp(self.since), stamp(Timestamp::now()));
        let mut conditions = Vec::new();
        match (self.suspended, self.was_suspended) {
            (true, _) => conditions.push(condition(
                "Suspended",
                true,
                "JobSuspended",
                "Job suspended",
                &since,
            )),
            (false, true) => conditions.push(condition(
                "Suspended",
                false,
                "JobResumed",
                "Job resumed",
                &since,
            )),
            (false, false) => {}
        }
        conditions.extend(end.map(|end| match end {
            Ok(()) => condition(
                "Complete",
                true,
                "CompletionsReached",
                "Reached expected number of succeeded pods",
                &now,
            ),
            Err(failure) => condition("Failed", true, &failure.reason, &failure.message, &now),
        }));
        let unless_zero = |count: u32| (count > 0).then_some(count);
        json!({
            "startTime": (!self.suspended).then_some(since),
            "completionTime": matches!(end, Some(Ok(()))).then_some(now),
            "active": unless_zero(tally.active.len() as u32),
            "succeeded": unless_zero(tally.succeeded),
            "failed": unless_zero(tally.failed),
            "completedIndexes": tally.completed.text(),
            "conditions": (!conditions.is_empty()).then_some(conditions),
        })
    }

    async fn start(&mut self, index: Option<u32>) -> Result<(), Failure> {
        let serial = self.next_serial;
        self.next_serial += 1;
        if self.create(serial, index).await? != Created::Taken {
            self.unseen.insert(serial, index);
        }
        Ok(())
    }

    async fn create(&self, serial: u32, index: Option<u32>) -> Result<Created, Failure> {
        let pod = pod(&self.job, self.pod_name(serial), index);
        let attempt = || async {
            match create_child(self.client, &self.pods, &pod).await {
                Err(error) if is_refusal(&error) => {
                    Ok(Err(Failure::new("FailedCreate", error_text(&error))))
                }
                created => created.map(Ok),
            }
        };
        retrying("create a Pod", attempt).await
    }

    async fn stop(&mut self, serials: Vec<u32>, reason: &str) {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {reasons::STOP: reason}}}));
        for serial in serials {
            if !self.stopped.insert(serial) {
                continue;
            }
            let name = self.pod_name(serial);
            let attempt = || async {
                let request =
                    Request::new(&self.pods).patch(&name, &PatchParams::default(), &patch);
                match self
                    .client
                    .request_text(request.map_err(kube::Error::BuildRequest)?)
                    .await
                {
                    Err(error) if !is_status(&error, 404) => Err(error),
                    _ => Ok(()),
                }
            };
            retrying("stop a Pod", attempt).await;
        }
    }

    fn pod_name(&self, serial: u32) -> String {
        let uid = self.job.metadata.uid.as_deref().unwrap_or_default();
        let mark: String = uid
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .take(5)
            .collect();
        format!("{}-{mark}-{serial}", self.job.name_any())
    }
}

fn pod(job: &Job, name: String, index: Option<u32>) -> Pod {
    let empty = JobSpec::default();
    let spec = job.spec.as_ref().unwrap_or(&empty);
    let template = spec.template.metadata.clone().unwrap_or_default();
    let mut metadata = crate::pods::from_template(job, name, template);
    let annotations = metadata.annotations.get_or_insert_default();
    let labels = metadata.labels.get_or_insert_default();
    for prefix in ["", "batch.kubernetes.io/"] {
        labels.insert(format!("{prefix}job-name"), job.name_any());
        labels.insert(
            format!("{prefix}controller-uid"),
            job.uid().unwrap_or_default(),
        );
    }
    if let Some(index) = index {
        labels.insert(reasons::COMPLETION_INDEX.into(), index.to_string());
        annotations.insert(reasons::COMPLETION_INDEX.into(), index.to_string());
    }
    if spec
        .template
        .spec
        .as_ref()
        .is_some_and(|pod| pod.restart_policy.as_deref() != Some("Never"))
    {
        annotations.insert(
            reasons::RESTART_LIMIT.into(),
            plan::backoff_limit(spec).to_string(),
        );
    }
    Pod {
        metadata,
        spec: spec.template.spec.clone(),
        status: None,
    }
}
