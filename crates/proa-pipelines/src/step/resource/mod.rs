//! A step that acts on an object, such as a claim, with the rights of the run's account.
//!
//! A creation can be repeated: its name is fixed beforehand, and its object is marked.

mod lineage;
mod marking;
mod snapshot;
mod started;
mod target;
mod tuning;
mod waiting;

use std::time::Duration;

use kube::api::Patch;
use proa_api::pipelines::{TaskPhase, Values};
use proa_dag::{Fault, MergeStrategy, ResourceStep, Verb};
use serde_json::Value;
use tokio::time::timeout;

use super::{Setback, Work, unless_stopped};
use crate::run::Scope;
pub use started::cancel;
use target::Target;
pub use tuning::complete_budget;
use waiting::FIRST_PAUSE;

const CLAIM: &str = "PersistentVolumeClaim";

/// Makes a claim unless it is there.
pub async fn ensure_claim(scope: &Scope, mut claim: Value) -> Result<(), String> {
    let target = Target::of(scope, &mut claim).await?;
    target.create(&claim).await.map(drop)
}

impl Work<'_> {
    pub(super) async fn run_resource(&mut self, step: &ResourceStep) -> Result<Values, Setback> {
        let (scope, task) = (self.scope, self.task);
        self.progress.note(TaskPhase::Running, "");
        let acting = timeout(step.deadline.unwrap_or(Duration::MAX), self.act(step));
        let cut_short = match unless_stopped(scope, task, acting).await {
            Ok(Ok(done)) => return done,
            Ok(Err(_)) => Setback::Fault(Fault::Failure, "it ran past its time limit".into()),
            Err(cancelled) => cancelled,
        };
        self.cancel_own(step).await;
        Err(cut_short)
    }

    /// Stops the work that this attempt has made, even if it has not heard so yet.
    async fn cancel_own(&mut self, step: &ResourceStep) {
        if let Ok(mut object) = self.marked(step)
            && let Ok(target) = Target::of(self.scope, &mut object).await
            && let Ok(Some(found)) = target.get().await
            && let Some(started) = self.started(&found)
        {
            self.progress.step.summary.started = Some(started.clone());
            started::stop(&target, &started).await;
        }
    }

    async fn act(&mut self, step: &ResourceStep) -> Result<Values, Setback> {
        let failure = |message| Setback::Fault(Fault::Failure, message);
        let mut object = self.marked(step)?;
        if object["kind"] == "ModelTask" && object["spec"]["register"].is_object() {
            lineage::add_to(&mut object["spec"]["register"], self.scope, &self.task.path).await?;
        }
        if step.is_shorthand {
            tuning::take_up_search(&mut object, self.scope, &self.task.path).await?;
        }
        let target = Target::of(self.scope, &mut object).await?;
        let found = self
            .send(step.verb, &target, object)
            .await
            .map_err(failure)?;
        let detail = &mut self.progress.step.detail;
        if step.verb == Verb::Delete {
            let is_ordinary = target.kind == CLAIM && !self.task.is_cleanup;
            detail.removed_claim = is_ordinary.then_some(target.name);
            return Ok(step.outputs(&Value::Null));
        }
        let found = found.ok_or_else(|| failure(target.absence()))?;
        if target.kind == CLAIM && step.verb.may_create() {
            let uid = found["metadata"]["uid"].as_str().map(str::to_owned);
            detail.claims.insert(target.name.clone(), uid);
            detail.makes_claim = true;
        }
        self.progress.step.summary.started = self.started(&found);
        let last = self
            .await_verdict(step, &target, found)
            .await
            .map_err(failure)?;
        self.progress.step.summary.started = self.started(&last);
        if target.kind == "ModelTask" {
            self.progress.remark = last["status"]["message"]
                .as_str()
                .unwrap_or_default()
                .into();
        }
        match step.is_ready_made && target.kind == "Experiment" {
            true => tuning::pass_on(self, last).await.map_err(failure),
            false => Ok(step.outputs(&last)),
        }
    }

    /// Carries `verb` out, and gives the object if there is one afterwards.
    async fn send(
        &mut self,
        verb: Verb,
        target: &Target,
        mut object: Value,
    ) -> Result<Option<Value>, String> {
        let mut pause = FIRST_PAUSE;
        loop {
            let written = match verb {
                Verb::Create => self.create_object(target, &object).await?,
                Verb::Apply => apply(target, &object).await?,
                Verb::Replace => {
                    let old = target.get().await?.ok_or_else(|| target.absence())?;
                    object["metadata"]["resourceVersion"] =
                        old["metadata"]["resourceVersion"].clone();
                    target.replace(&object).await?
                }
                Verb::Get => return target.get().await,
                Verb::Patch(MergeStrategy::Merge) => {
                    return target.patch(&Patch::Merge(&object)).await;
                }
                Verb::Patch(MergeStrategy::Strategic) => {
                    return target.patch(&Patch::Strategic(&object)).await;
                }
                Verb::Delete => return target.delete().await.map(|()| None),
            };
            if written.is_some() {
                return Ok(written);
            }
            let why = format!("{target} is being changed or deleted");
            self.wait(&why, &mut pause).await;
        }
    }

    /// None while an older object of that name is on its way out.
    async fn create_object(
        &mut self,
        target: &Target,
        object: &Value,
    ) -> Result<Option<Value>, String> {
        if let Some(created) = target.create(object).await? {
            return Ok(Some(created));
        }
        let Some(found) = target.get().await?.filter(stays) else {
            return Ok(None);
        };
        if !self.has_made(&found) {
            // Kubeflow gets by such a claim on a second run only because it caches this step.
            if target.kind != CLAIM {
                return Err(format!("{target} already exists"));
            }
            self.progress.remark = format!("the claim `{}` was there already", target.name);
        }
        Ok(Some(found))
    }
}

async fn apply(target: &Target, object: &Value) -> Result<Option<Value>, String> {
    let applied = match target.create(object).await? {
        None => target.patch(&Patch::Merge(object)).await?,
        created => created,
    };
    Ok(applied.filter(stays))
}

fn stays(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_null()
}
