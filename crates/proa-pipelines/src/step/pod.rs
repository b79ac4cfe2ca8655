//! One attempt of a step that runs in a Pod. Every part can be repeated.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::core::{PartialObjectMeta, Request};
use kube::{Resource, ResourceExt};
use proa_api::keys;
use proa_api::pipelines::{TaskPhase, Values};
use proa_artifacts::Key;
use proa_control::{child_meta, controller_uid, error_text, is_refusal, is_status};
use proa_dag::{Fault, PodStep};
use proa_shim::files::{Input, Plan, Transfer};
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};

use super::ending::{self, Standing};
use super::{Setback, Work, claims, log, outputs, stopped, unless_stopped};
use crate::pods::Subscription;
use crate::run::delete_pod;
use crate::{answered, patiently};

/// How long a log may trail its Pod.
const LOG_PATIENCE: Duration = Duration::from_secs(30);
const INQUIRY_PERIOD: Duration = Duration::from_secs(10);
const SUBMISSION_PAUSE: Duration = Duration::from_secs(2);
const RESUBMISSION_PAUSE: Duration = Duration::from_secs(1);

impl Work<'_> {
    pub(super) async fn run_pod(
        &mut self,
        step: &PodStep,
        name: String,
        folder: &Key,
    ) -> Result<Values, Setback> {
        let (scope, owner) = (self.scope, self.progress.task_run.uid().unwrap_or_default());
        let mut watched = scope.cx.pods.subscribe(&owner, &scope.namespace, &name);
        self.progress.step.summary.status.pod = Some(name.clone());
        for claim in claims::mounted_by(&step.pod) {
            self.progress
                .step
                .detail
                .claims
                .entry(claim.into())
                .or_default();
        }
        let mut found = None;
        if std::mem::take(&mut self.progress.is_adopted) {
            found = self.fetch(&name).await?;
            if found.is_none() {
                unless_stopped(scope, self.task, patiently(|| scope.store().remove(folder)))
                    .await??;
            }
        }
        self.pod = Some(match &found {
            Some(pod) => pod.metadata.clone(),
            None => unless_stopped(scope, self.task, self.create(step, &name, folder)).await??,
        });

        let Some(trial) = scope.trial.as_ref().filter(|trial| trial.is_primary(step)) else {
            return self.see_through(step, &mut watched, found, folder).await;
        };
        let ended = tokio::select! {
            ended = self.see_through(step, &mut watched, found, folder) => ended,
            never = trial.follow(scope, &name, &step.container) => match never {},
        };
        let log = log::key(folder, step, &step.container)?;
        // A Pod that has gone leaves no log, and what was read of it as it ran stands.
        if ended != Err(Setback::Cancelled)
            || self.progress.step.detail.logs.contains(&log.to_string())
        {
            trial
                .read_log(scope, &name, Some(&log), ended.is_err())
                .await;
        }
        if let Ok(outputs) = &ended {
            trial.read_metrics(&name, outputs).await;
        }
        ended
    }

    /// Waits for the Pod's end, keeps its logs and reads its outputs.
    async fn see_through(
        &mut self,
        step: &PodStep,
        watched: &mut Subscription<'_>,
        found: Option<Arc<Pod>>,
        folder: &Key,
    ) -> Result<Values, Setback> {
        let (scope, name) = (self.scope, self.pod_name());
        let Some((last, result)) = self.attend(step, watched, found).await? else {
            self.stop_pod(step, watched, folder).await?;
            return Err(Setback::Cancelled);
        };
        let mut main_log = Ok(());
        for container in ending::started(&last) {
            let key = log::key(folder, step, container)?;
            let kept = log::keep(scope, &name, container, &key).await;
            if kept.is_stored {
                self.keep_log(&key);
            }
            if container == step.container {
                main_log = kept.fault.map_or(Ok(()), Err);
            }
        }
        result?;
        if let Some(file) = &step.wants_stdout {
            main_log.map_err(|cause| {
                Setback::Fault(
                    Fault::Error,
                    format!("its output could not be read: {cause}"),
                )
            })?;
            let (log, to) = (log::key(folder, step, &step.container)?, folder.join(file)?);
            patiently(|| log::duplicate(scope, &log, &to)).await?;
        }
        outputs::read(scope, step, folder).await
    }

    async fn create(
        &mut self,
        step: &PodStep,
        name: &str,
        folder: &Key,
    ) -> Result<ObjectMeta, Setback> {
        let (scope, site) = (self.scope, &self.scope.cx.site);
        for (claim, uid) in &mut self.progress.step.detail.claims {
            *uid = Some(claims::find(scope, claim).await?);
        }
        let (mut pod, task_run) = (step.pod.clone(), &self.progress.task_run);
        let mut meta = child_meta(task_run, name.into());
        meta.labels.clone_from(&task_run.metadata.labels);
        adopt(&mut pod, &meta);
        pod["metadata"]["name"] = name.into();
        pod["metadata"]["ownerReferences"] = json!(meta.owner_references);
        for (key, value) in meta.labels.into_iter().flatten() {
            pod["metadata"]["labels"][key] = value.into();
        }
        let scratch = Key::new(&format!("{folder}.plan"))?;
        let plan = self.plan(step, folder)?;
        let furnish = async {
            for (file, bytes) in &step.given {
                let key = folder.join(file)?;
                patiently(|| site.store().put(&key, bytes.clone().into())).await?;
            }
            Ok::<_, Setback>(site.equip(&mut pod, plan, scratch).await?)
        };
        self.progress
            .while_waiting("for the artifact store", furnish)
            .await?;
        self.submit(name, pod.to_string().into_bytes()).await
    }

    /// A quota that is used up, or an admission that is down, is waited out.
    async fn submit(&mut self, name: &str, pod: Vec<u8>) -> Result<ObjectMeta, Setback> {
        let pods = Request::new(Pod::url_path(&(), Some(&self.scope.namespace)));
        loop {
            let request = pods.create(&PostParams::default(), pod.clone());
            let created = self
                .scope
                .cx
                .client
                .request::<PartialObjectMeta>(request.map_err(|error| error.to_string())?);
            let error = match created.await {
                Ok(created) => return Ok(created.metadata),
                Err(error) => error,
            };
            let cause = error_text(&error);
            if is_status(&error, 409) {
                // An earlier call whose answer was lost.
                if let Some(found) = self.fetch(name).await? {
                    return Ok(found.metadata.clone());
                }
            } else if is_refusal(&error) && !cause.contains("exceeded quota") {
                return Err(format!("its Pod was refused: {cause}").into());
            }
            self.progress
                .while_waiting(&cause, sleep(SUBMISSION_PAUSE))
                .await;
        }
    }

    fn plan(&mut self, step: &PodStep, folder: &Key) -> Result<Plan, Setback> {
        let mut inputs = Vec::new();
        for input in &step.inputs {
            match self.scope.cx.site.locate(&self.scope.run, &input.uri) {
                Some(key) => inputs.push(Input {
                    key: key.to_string(),
                    path: input.path.clone(),
                    is_shared: input.is_shared,
                }),
                None if input.uri.contains("://") => {
                    self.progress.remark = format!(
                        "`{}` lies outside proa's store, and was not fetched",
                        input.uri
                    );
                }
                None => {}
            }
        }
        let outputs = step.outputs.iter().map(|output| {
            let key = folder.join(&output.name)?;
            let (key, path) = (key.to_string(), output.path.clone());
            Ok(Transfer { key, path })
        });
        Ok(Plan {
            container: step.container.clone(),
            inputs,
            folders: step.folders.clone(),
            outputs: outputs.collect::<Result<_, Setback>>()?,
            executor_output: step.executor_output.clone(),
            has_fixed_paths: step.has_fixed_paths,
        })
    }

    /// Gives the Pod's last state and its meaning, or nothing if the step must stop first.
    async fn attend(
        &mut self,
        step: &PodStep,
        watched: &mut Subscription<'_>,
        mut fetched: Option<Arc<Pod>>,
    ) -> Result<Option<(Arc<Pod>, Result<(), Setback>)>, Setback> {
        let (mut doubts, mut complaint) = (0, String::new());
        let mut inquiry = interval_at(Instant::now() + INQUIRY_PERIOD, INQUIRY_PERIOD);
        inquiry.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let seen = watched.seen.borrow_and_update().clone();
            let mut is_gone = false;
            if std::mem::replace(&mut doubts, seen.doubts) != seen.doubts {
                fetched = self.fetch(&self.pod_name()).await?;
                is_gone = fetched.is_none();
            }
            // The watch may still be telling of a Pod that this one replaces.
            let own = self.pod.as_ref().and_then(|pod| pod.uid.as_ref());
            let watched_pod = seen.pod.filter(|pod| pod.metadata.uid.as_ref() == own);
            // Either may be the newer, and an end is final.
            for pod in [fetched.clone(), watched_pod.clone()].into_iter().flatten() {
                match ending::standing(&pod, &step.container) {
                    Standing::Succeeded => return Ok(Some((pod, Ok(())))),
                    Standing::Ended(setback) => return Ok(Some((pod, Err(self.explain(setback))))),
                    Standing::Running => self.progress.note(TaskPhase::Running, ""),
                    Standing::Waiting(why) if why.is_empty() => {
                        self.progress.note(TaskPhase::Pending, &complaint)
                    }
                    Standing::Waiting(why) => self.progress.note(TaskPhase::Pending, &why),
                }
            }
            if is_gone {
                return Err(ending::deleted(watched_pod.as_deref()));
            }
            tokio::select! {
                biased;
                Ok(()) = watched.seen.changed() => {}
                () = stopped(self.scope, self.task) => return Ok(None),
                () = self.progress.is_due() => self.progress.write().await,
                _ = inquiry.tick(), if self.progress.step.summary.status.phase == TaskPhase::Pending => {
                    complaint = self.last_warning().await.unwrap_or_default();
                }
            }
        }
    }

    /// Kubernetes tells of a volume that it cannot mount only in an Event.
    async fn last_warning(&self) -> Option<String> {
        let uid = self.pod.as_ref()?.uid.as_ref()?;
        let about = ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
        let events = self.scope.api::<Event>();
        let warnings = events.list(&about).await.ok()?.into_iter();
        warnings
            .max_by_key(|event| event.last_timestamp.clone())?
            .message
    }

    /// An input that was not fetched is the likely cause of a failure.
    fn explain(&self, setback: Setback) -> Setback {
        match (setback, self.progress.remark.as_str()) {
            (Setback::Fault(fault, message), remark) if !remark.is_empty() => {
                Setback::Fault(fault, format!("{message}; {remark}"))
            }
            (setback, _) => setback,
        }
    }

    /// Clears a displaced Pod away, so that the same attempt can begin again.
    pub(super) async fn withdraw_pod(&mut self, why: &str) -> Result<(), Setback> {
        self.progress
            .note(TaskPhase::Pending, &format!("submitting it again: {why}"));
        self.progress.write().await;
        if let Some(pod) = self.pod.take() {
            delete_pod(self.scope, &pod).await;
        }
        loop {
            unless_stopped(self.scope, self.task, sleep(RESUBMISSION_PAUSE)).await?;
            if self.fetch(&self.pod_name()).await?.is_none() {
                // As after a restart, what the attempt has written so far is removed.
                self.progress.is_adopted = true;
                return Ok(());
            }
        }
    }

    /// Deletes the Pod and waits for it to go, so that exit tasks find nothing running.
    async fn stop_pod(
        &mut self,
        step: &PodStep,
        watched: &mut Subscription<'_>,
        folder: &Key,
    ) -> Result<(), Setback> {
        let (scope, name) = (self.scope, self.pod_name());
        let Some(meta) = self.pod.take() else {
            return Ok(());
        };
        let key = log::key(folder, step, &step.container)?;
        // A Pod can go before a follower has reached it, so what there is now is kept first.
        let so_far = timeout(
            LOG_PATIENCE,
            log::copy(scope, &name, &step.container, &key, false),
        );
        let mut has_log = so_far.await.is_ok_and(|kept| kept.is_stored);
        {
            let mut rest = std::pin::pin!(log::copy(scope, &name, &step.container, &key, true));
            let mut gone = std::pin::pin!(async {
                delete_pod(scope, &meta).await;
                while self.fetch(&name).await.is_ok_and(|pod| pod.is_some()) {
                    let _ = watched.seen.changed().await;
                }
            });
            has_log |= tokio::select! {
                biased;
                kept = &mut rest => {
                    gone.await;
                    kept.is_stored
                }
                () = &mut gone => timeout(LOG_PATIENCE, rest).await.is_ok_and(|kept| kept.is_stored),
            };
        }
        if has_log {
            self.keep_log(&key);
        }
        Ok(())
    }

    async fn fetch(&self, name: &str) -> Result<Option<Arc<Pod>>, Setback> {
        let pods = self.scope.api::<Pod>();
        let found = answered("read a step's Pod", || pods.get_opt(name)).await;
        match found.map_err(|error| error_text(&error))? {
            Some(pod)
                if controller_uid(&pod.metadata)
                    != self.progress.task_run.metadata.uid.as_deref() =>
            {
                Err(format!("another Pod has the name `{name}`").into())
            }
            found => Ok(found.map(Arc::new)),
        }
    }

    fn pod_name(&self) -> String {
        (self.progress.step.summary.status.pod.clone()).unwrap_or_default()
    }
}

/// Gives `pod` the namespace of `parent`, and those of its annotations that are proa's.
///
/// A pipeline may ask for packages; the rest of proa's annotations are not its to set.
pub fn adopt(pod: &mut Value, parent: &ObjectMeta) {
    let meta = &mut pod["metadata"];
    meta["namespace"] = json!(parent.namespace);
    if let Some(own) = meta.get_mut("annotations").and_then(Value::as_object_mut) {
        own.retain(|key, _| {
            !key.starts_with(keys::PREFIX) || [keys::PIP, keys::FIT].contains(&key.as_str())
        });
    }
    for (key, value) in parent.annotations.iter().flatten() {
        let own = &mut meta["annotations"];
        if let Some(packages) = own[key].as_str().filter(|_| key == keys::PIP) {
            own[key] = format!("{value}\n{packages}").into();
        } else if key.starts_with(keys::PREFIX) && key != keys::CANCEL {
            own[key] = value.as_str().into();
        }
    }
}
