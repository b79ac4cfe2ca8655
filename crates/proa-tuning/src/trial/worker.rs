//! Takes one Trial from its job to its outcome.
//!
//! Invariants:
//! - The order at the end is metrics, status, log, clean-up, and each step can be repeated.
//! - A missing job is made again only after an uncached read shows the Trial unfinished.
//! - A Trial is `Killed` or `EarlyStopped` only once its processes have gone.

use std::sync::Arc;
use std::time::Duration;

use kube::api::{ApiResource, DeleteParams, DynamicObject, ObjectMeta, Patch, PatchParams};
use kube::{Api, ResourceExt};
use proa_api::katib::{CollectorKind, Phase, Trial};
use proa_api::scheduling::{MOST_RESUBMISSIONS, was_rejected};
use proa_api::{keys, work};
use proa_control::{Created, create_child, error_text, is_refusal, retrying};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep_until};

use super::job::{Kinds, is_retained, kind_of, new_job};
use super::outcome::{Outcome, Summary};
use super::status::{read_live, show, write};
use super::{View, clearance, is_told_to_stop, log};
use crate::condition::{JobEnd, judge};
use crate::objects::{is_child, may_pass};
use crate::{Context, Error, Kubelets, Standing};

/// A shorter trial goes straight to its outcome, which saves a write.
const RUNNING_AFTER: Duration = Duration::from_millis(200);

pub async fn run(cx: Arc<Context>, kinds: Arc<Kinds>, mut view: Receiver<View>, mut is_new: bool) {
    let trial = view.borrow().trial.clone();
    retrying("run a trial", || {
        let (view, is_new) = (view.clone(), std::mem::take(&mut is_new));
        let (cx, kinds, trial) = (&*cx, &*kinds, &*trial);
        async move {
            if !clearance::wait(cx, &view).await? {
                return Ok(());
            }
            match Job::of(cx, kinds, trial).await? {
                Some(job) => job.run(view, is_new).await,
                None => write(cx, trial, &unknown_kind(trial)).await,
            }
        }
    })
    .await;
    // An older event must not start this worker again.
    let _ = view.wait_for(|view| view.trial.phase().is_finished()).await;
}

fn unknown_kind(trial: &Trial) -> Outcome {
    let text = |field| trial.spec.run_spec.get(field)?.as_str();
    let [kind, api_version] = ["kind", "apiVersion"].map(|field| text(field).unwrap_or_default());
    let message = format!("Trial has failed. The API server has no kind {kind} in {api_version}");
    Outcome::new(Phase::Failed, message)
}

/// Clears away a job whose Trial finished before a crash.
pub async fn sweep(cx: Arc<Context>, kinds: Arc<Kinds>, job: ObjectMeta) {
    let trials = Api::<Trial>::namespaced(
        cx.client.clone(),
        job.namespace.as_deref().unwrap_or_default(),
    );
    retrying("clear away a job", || async {
        let trial = trials
            .get_opt(job.name.as_deref().unwrap_or_default())
            .await?;
        if let Some(trial) = trial
            && is_child(&job, &trial)
            && trial.phase().is_finished()
            && let Some(found) = Job::of(&cx, &kinds, &trial).await?
        {
            found.remove(&job, DeleteParams::background()).await?;
        }
        Ok::<_, Error>(())
    })
    .await;
}

/// A Trial's job, whether or not it exists.
struct Job<'a> {
    cx: &'a Context,
    trial: &'a Trial,
    api: Api<DynamicObject>,
}

impl<'a> Job<'a> {
    async fn of(cx: &'a Context, kinds: &Kinds, trial: &'a Trial) -> kube::Result<Option<Self>> {
        let Some(kind) = kind_of(trial) else {
            return Ok(None);
        };
        let api = |resource: ApiResource| {
            Api::namespaced_with(
                cx.client.clone(),
                &trial.namespace().unwrap_or_default(),
                &resource,
            )
        };
        Ok(kinds.resource(&kind).await?.map(|resource| Self {
            cx,
            trial,
            api: api(resource),
        }))
    }

    async fn run(&self, mut view: Receiver<View>, is_new: bool) -> Result<(), Error> {
        let running_at = Instant::now() + RUNNING_AFTER;
        // What the Trial's last condition says, and what holds the trial back.
        let (mut shown, mut standing) = (String::new(), Standing::Clear);
        // The view's doubts when it was last made sure that the job exists.
        let mut settled_doubts = None;
        // The UIDs of the jobs that were made again.
        let mut withdrawn = Vec::new();
        loop {
            let (mut trial, mut job, doubts) = {
                let view = view.borrow_and_update();
                (view.trial.clone(), view.job.clone(), view.doubts)
            };
            job.take_if(|job| withdrawn.contains(&job.metadata.uid));
            let mut end = job.as_deref().and_then(|job| self.judge(job));
            if end.is_none() && (settled_doubts != Some(doubts) || is_told_to_stop(&trial)) {
                if !(is_new && settled_doubts.is_none()) {
                    // The job first: it is deleted only after the Trial has finished.
                    job = self.read().await?.map(Arc::new);
                    end = job.as_deref().and_then(|job| self.judge(job));
                    match read_live(self.cx, self.trial).await? {
                        Some(stored) => trial = Arc::new(stored),
                        None => return Ok(()),
                    }
                    if trial.phase() == Phase::Running {
                        shown = trial.message().into();
                    }
                }
                settled_doubts = Some(doubts);
                if job.is_none() && !trial.phase().is_finished() {
                    if is_told_to_stop(&trial) {
                        return write(self.cx, &trial, &self.stopped(&trial).await?).await;
                    }
                    if let Err(why) = self.create(&trial).await? {
                        let message = format!("Trial has failed. Its job was refused: {why}");
                        return write(self.cx, &trial, &Outcome::new(Phase::Failed, message)).await;
                    }
                }
            }
            if trial.phase().is_finished() {
                return self.clear_away(job.as_deref()).await;
            }
            let must_stop = is_told_to_stop(&trial);
            if standing == Standing::Done {
                end.get_or_insert(JobEnd {
                    succeeded: true,
                    reason: String::new(),
                    message: String::new(),
                });
            }
            if let Some(job) = &job
                && end.as_ref().is_some_and(|end| !end.succeeded)
                && !must_stop
                && withdrawn.len() < MOST_RESUBMISSIONS as usize
                && self.lost_its_place(job).await?
            {
                self.withdraw(job, &mut view).await?;
                withdrawn.push(job.metadata.uid.clone());
                // No view has so many, so the next round looks for the job and makes it again.
                settled_doubts = Some(u64::MAX);
                continue;
            }
            match (end, job.as_deref()) {
                // A job that is being stopped may fail for that very reason.
                (Some(end), job) if end.succeeded || !must_stop => {
                    write(self.cx, &trial, &self.outcome(&end).await?).await?;
                    return self.clear_away(job).await;
                }
                (_, Some(job)) if must_stop => return self.kill(job, &trial, view).await,
                _ => {}
            }
            let running = match &standing {
                Standing::Waiting(why) => Outcome::waiting(Phase::Running, why),
                _ => Outcome::new(Phase::Running, "Trial is running"),
            };
            tokio::select! {
                changed = view.changed() => changed?,
                next = self.change(&standing) => standing = next,
                () = sleep_until(running_at), if shown != running.message => {
                    write(self.cx, &trial, &running).await?;
                    shown = running.message;
                }
            }
        }
    }

    /// A pipeline's Pods, and their metrics, are its Run's to look after.
    fn kubelets(&self) -> Option<&dyn Kubelets> {
        self.cx
            .kubelets
            .as_deref()
            .filter(|_| !self.trial.runs_pipeline())
    }

    /// Whether a kubelet's rejection is among the failures of a job that has failed.
    async fn lost_its_place(&self, job: &DynamicObject) -> kube::Result<bool> {
        if self.kubelets().is_none() {
            return Ok(false);
        }
        // An earlier worker found that, and its Pods may have gone since.
        let is_withdrawn = job.metadata.deletion_timestamp.is_some();
        Ok(is_withdrawn
            || log::pods(&self.cx.client, self.trial)
                .await?
                .iter()
                .any(was_rejected))
    }

    /// Deletes a job that is to be made again, and waits until it has gone.
    async fn withdraw(&self, job: &DynamicObject, view: &mut Receiver<View>) -> Result<(), Error> {
        proa_control::delete(
            &self.cx.client,
            self.api.resource_url(),
            &job.metadata,
            DeleteParams::foreground(),
        )
        .await?;
        while self
            .read()
            .await?
            .is_some_and(|found| found.metadata.uid == job.metadata.uid)
        {
            view.changed().await?;
        }
        Ok(())
    }

    async fn change(&self, known: &Standing) -> Standing {
        match self.kubelets() {
            Some(kubelets) => kubelets.change(self.trial, known).await,
            None => std::future::pending().await,
        }
    }

    fn judge(&self, job: &DynamicObject) -> Option<JobEnd> {
        judge(
            &serde_json::to_string(job).expect("it came from JSON"),
            &self.trial.spec,
        )
    }

    async fn read(&self) -> kube::Result<Option<DynamicObject>> {
        let job = self.api.get_opt(&self.trial.name_any()).await?;
        Ok(job.filter(|job| is_child(&job.metadata, self.trial)))
    }

    /// Makes the job, or says why it can never be made.
    async fn create(&self, trial: &Trial) -> Result<Result<(), String>, Error> {
        let job = match new_job(self.trial) {
            Ok(job) => job,
            Err(error) => return Ok(Err(error.to_string())),
        };
        match create_child(&self.cx.client, self.api.resource_url(), &job).await {
            Ok(Created::New | Created::Already) => Ok(Ok(())),
            Ok(Created::Taken) => Ok(Err("another job has its name".into())),
            Err(error)
                if self.cx.kubelets.is_some() && (may_pass(&error) || !is_refusal(&error)) =>
            {
                let why = format!("its job cannot be made: {}", error_text(&error));
                show(self.cx, trial, &Outcome::waiting(trial.phase(), &why)).await?;
                Err(error.into())
            }
            Err(error) if is_refusal(&error) => Ok(Err(error_text(&error))),
            Err(error) => Err(error.into()),
        }
    }

    async fn outcome(&self, end: &JobEnd) -> Result<Outcome, Error> {
        if !end.succeeded {
            return Ok(Outcome::of_job(end));
        }
        let (records, spec, uid) = (
            &self.cx.records,
            &self.trial.spec,
            self.trial.uid().unwrap_or_default(),
        );
        let missing = match self.kubelets() {
            Some(kubelets) => kubelets.settle(self.trial).await?,
            None => None,
        };
        let summary = self.summary().await?;
        let may_warn = matches!(
            spec.metrics_collector.collector.kind,
            Some(CollectorKind::TensorFlowEvent | CollectorKind::PrometheusMetric)
        );
        let outcome = match (summary.has_objective(&spec.objective), missing) {
            (true, _) if may_warn => {
                Outcome::of_job(end).warned(&records.notes(uid).await?.warnings)
            }
            (true, _) => Outcome::of_job(end),
            (false, Some(why)) => Outcome::new(Phase::MetricsUnavailable, why),
            (false, None) => Outcome::new(
                Phase::MetricsUnavailable,
                summary.why_unavailable(spec, &records.notes(uid).await?),
            ),
        };
        Ok(outcome.observed(summary.observation()))
    }

    async fn kill(
        &self,
        job: &DynamicObject,
        trial: &Trial,
        mut view: Receiver<View>,
    ) -> Result<(), Error> {
        if trial.annotations().contains_key(keys::STOP_STEP) && self.kubelets().is_some() {
            log::until_readable(&self.cx.client, trial).await?;
        }
        // Its attempt is about to end badly, and its curve must stay.
        self.cx
            .records
            .keep(trial.uid().unwrap_or_default())
            .await?;
        // A Run that is cancelled runs its exit tasks, and one that is deleted does not.
        let is_cancelled = trial.runs_pipeline();
        if is_cancelled {
            let patch = Patch::Merge(work::cancellation("Run"));
            self.api
                .patch(&trial.name_any(), &PatchParams::default(), &patch)
                .await?;
        } else {
            self.remove(&job.metadata, DeleteParams::foreground())
                .await?;
        }
        let is_over =
            |job: &DynamicObject| is_cancelled && work::ending("Run", &job.data).is_some();
        while self.read().await?.is_some_and(|job| !is_over(&job)) {
            view.changed().await?;
        }
        write(self.cx, trial, &self.stopped(trial).await?).await
    }

    /// The outcome of a trial that was told to stop, and whose job has gone.
    async fn stopped(&self, trial: &Trial) -> Result<Outcome, Error> {
        let Some(why) = trial.annotations().get(keys::STOP_EARLY) else {
            return Ok(Outcome::new(Phase::Killed, "Trial was stopped"));
        };
        let (summary, stopped) = (self.summary().await?, Outcome::stopped_early(why));
        let outcome = match summary.has_objective(&trial.spec.objective) {
            true => stopped,
            false if trial.annotations().contains_key(keys::STOP_STEP) => {
                let lack = summary.why_unavailable(&trial.spec, &Default::default());
                Outcome::new(
                    Phase::MetricsUnavailable,
                    format!("{lack}. {}", stopped.message),
                )
            }
            false => return Ok(Outcome::new(Phase::Killed, stopped.message)),
        };
        Ok(outcome.observed(summary.observation()))
    }

    async fn summary(&self) -> Result<Summary, Error> {
        let (uid, empty) = (
            self.trial.uid().unwrap_or_default(),
            Summary::new(&self.trial.spec.objective),
        );
        Ok(self.cx.records.scan(uid, empty, Summary::add).await?)
    }

    async fn clear_away(&self, job: Option<&DynamicObject>) -> Result<(), Error> {
        match job {
            Some(job) if !is_retained(self.trial) => {
                self.remove(&job.metadata, DeleteParams::background()).await
            }
            _ => Ok(()),
        }
    }

    async fn remove(&self, job: &ObjectMeta, params: DeleteParams) -> Result<(), Error> {
        log::keep_log(&self.cx.client, &self.cx.records, self.trial).await?;
        proa_control::delete(&self.cx.client, self.api.resource_url(), job, params).await?;
        Ok(())
    }
}
