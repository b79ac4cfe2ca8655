//! One attempt of a step that runs in a Pod. Every part can be repeated.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::core::{PartialObjectMeta, Request};
use kube::{Api, Resource, ResourceExt};
use proa_api::pipelines::{TaskPhase, Values};
use proa_api::{keys, metadata};
use proa_artifacts::Key;
use proa_control::{child_meta, controller_uid, error_text, is_status};
use proa_dag::PodStep;
use proa_shim::files::{Input, Plan, Transfer};
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::ending::{self, Standing};
use super::{Setback, Work, is_stopped, log, outputs, stopped};
use crate::pods::Subscription;
use crate::run::{Scope, delete_pod};
use crate::{answered, patiently};

/// How long a log may trail its Pod.
const LOG_PATIENCE: Duration = Duration::from_secs(30);
const INQUIRY_PERIOD: Duration = Duration::from_secs(10);
const QUOTA_PAUSE: Duration = Duration::from_secs(2);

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
        self.progress.step.detail.claims = claims(&step.pod);
        let mut found = None;
        if std::mem::take(&mut self.progress.is_adopted) {
            found = self.fetch(&name).await?;
            if found.is_none() {
                patiently(|| scope.cx.site.store().remove(folder)).await?;
            }
        }
        self.pod = Some(match &found {
            Some(pod) => pod.metadata.clone(),
            None => self.create(step, &name, folder).await?,
        });

        let (last, result) = self.attend(step, &mut watched, found).await?;
        let Some(last) = last else {
            self.stop_pod(step, &mut watched, folder).await?;
            return Err(Setback::Cancelled);
        };
        for container in ending::started(&last) {
            let key = log_key(folder, step, container)?;
            if log::copy(scope, &name, container, &key, false).await {
                self.keep_log(&key);
            }
        }
        result?;
        if let Some(file) = &step.wants_stdout {
            let (log, to) = (log_key(folder, step, &step.container)?, folder.join(file)?);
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
        if is_stopped(scope, self.task) {
            return Err(Setback::Cancelled);
        }
        for claim in &self.progress.step.detail.claims {
            require_claim(scope, claim).await?;
        }
        for (file, bytes) in &step.given {
            let key = folder.join(file)?;
            patiently(|| site.store().put(&key, bytes.clone().into())).await?;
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
        (site.equip(&mut pod, self.plan(step, folder)?, scratch)).await?;

        let pods = Request::new(Pod::url_path(&(), Some(&scope.namespace)));
        let body = pod.to_string().into_bytes();
        let create = || async {
            let request = pods.create(&PostParams::default(), body.clone());
            let request = request.map_err(kube::Error::BuildRequest)?;
            match scope.cx.client.request::<PartialObjectMeta>(request).await {
                // An earlier call whose answer was lost.
                Err(error) if is_status(&error, 409) => Ok(None),
                created => Ok(Some(created?.metadata)),
            }
        };
        loop {
            let refusal = match answered("create a step's Pod", create).await {
                Ok(Some(created)) => return Ok(created),
                Ok(None) => {
                    let found = self.fetch(name).await?.map(|pod| pod.metadata.clone());
                    return found.ok_or_else(ending::deleted);
                }
                Err(error) => error_text(&error),
            };
            if !refusal.contains("exceeded quota") {
                return Err(format!("its Pod was refused: {refusal}").into());
            }
            self.progress.note(TaskPhase::Pending, &refusal);
            self.progress.write().await;
            tokio::select! {
                () = stopped(scope, self.task) => return Err(Setback::Cancelled),
                () = tokio::time::sleep(QUOTA_PAUSE) => {}
            }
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
            let key = match output.name.as_str() {
                "" => folder.clone(),
                name => folder.join(name)?,
            };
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

    /// Gives the Pod's last state and its meaning, or no Pod if the step must stop first.
    async fn attend(
        &mut self,
        step: &PodStep,
        watched: &mut Subscription<'_>,
        mut fetched: Option<Arc<Pod>>,
    ) -> Result<(Option<Arc<Pod>>, Result<(), Setback>), Setback> {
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
            // Either may be the newer, and an end is final.
            for pod in [fetched.clone(), seen.pod].into_iter().flatten() {
                match ending::standing(&pod, &step.container) {
                    Standing::Succeeded => return Ok((Some(pod), Ok(()))),
                    Standing::Ended(setback) => return Ok((Some(pod), Err(self.explain(setback)))),
                    Standing::Running => self.progress.note(TaskPhase::Running, ""),
                    Standing::Waiting(why) if why.is_empty() => {
                        self.progress.note(TaskPhase::Pending, &complaint)
                    }
                    Standing::Waiting(why) => self.progress.note(TaskPhase::Pending, &why),
                }
            }
            if is_gone {
                return Err(ending::deleted());
            }
            tokio::select! {
                biased;
                Ok(()) = watched.seen.changed() => {}
                () = stopped(self.scope, self.task) => return Ok((None, Ok(()))),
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
        let events = Api::<Event>::namespaced(self.scope.cx.client.clone(), &self.scope.namespace);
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
        let key = log_key(folder, step, &step.container)?;
        // A Pod can go before a follower has reached it, so what there is now is kept first.
        let mut has_log = log::copy(scope, &name, &step.container, &key, false).await;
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
                    kept
                }
                () = &mut gone => tokio::time::timeout(LOG_PATIENCE, rest).await.unwrap_or(false),
            };
        }
        if has_log {
            self.keep_log(&key);
        }
        Ok(())
    }

    async fn fetch(&self, name: &str) -> Result<Option<Arc<Pod>>, Setback> {
        let pods = Api::<Pod>::namespaced(self.scope.cx.client.clone(), &self.scope.namespace);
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

/// Kubernetes would leave the Pod pending for ever.
pub(super) async fn require_claim(scope: &Scope, claim: &str) -> Result<(), Setback> {
    let namespace = &scope.namespace;
    let missing =
        || format!("there is no claim `{claim}` in namespace `{namespace}`; create it first");
    if !metadata::is_dns_name(claim) {
        return Err(missing().into());
    }
    let claims = Request::new(format!(
        "/api/v1/namespaces/{namespace}/persistentvolumeclaims"
    ));
    let read = || async {
        let request = claims.get(claim, &Default::default());
        let request = request.map_err(kube::Error::BuildRequest)?;
        scope.cx.client.request::<PartialObjectMeta>(request).await
    };
    match answered("read a claim", read).await {
        Ok(found) if found.metadata.deletion_timestamp.is_none() => Ok(()),
        Ok(_) => Err(format!("the claim `{claim}` is being deleted").into()),
        Err(error) if is_status(&error, 404) => Err(missing().into()),
        Err(error) => Err(error_text(&error).into()),
    }
}

fn claims(pod: &Value) -> Vec<String> {
    let volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
    let names = volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    names.map(str::to_owned).collect()
}

/// Beside the attempt's folder, where no output can have its name.
fn log_key(folder: &Key, step: &PodStep, container: &str) -> Result<Key, proa_artifacts::Error> {
    match container == step.container {
        true => Key::new(&format!("{folder}.log")),
        false => Key::new(&format!("{folder}.{container}.log")),
    }
}
