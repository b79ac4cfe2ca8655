//! A step that acts on an object, such as a claim, with the rights of the run's account.
//!
//! A creation can be repeated: its name is fixed beforehand, and its object is marked.

use std::time::Duration;

use kube::api::Patch;
use kube::{Resource, ResourceExt};
use proa_api::json::text_of;
use proa_api::pipelines::{TaskPhase, Values};
use proa_api::work;
use proa_dag::{Fault, MergeStrategy, ResourceStep, Verb, Verdict};
use proa_records::history::Started;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::target::Target;
use super::{Setback, Work, best, lineage, started, unless_stopped};
use crate::names::{StepNames, word};
use crate::run::Scope;

/// Annotation: the step and attempt that made an object.
const MADE_BY: &str = "pipelines.proa.dev/made-by";
const CLAIM: &str = "PersistentVolumeClaim";
const SNAPSHOT: &str = "VolumeSnapshot";
/// kfp gives a snapshot no failure condition, and a driver's errors often pass.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// With its suffix, a generated name is a DNS label, as Kubernetes' are.
const MOST_PREFIX_BYTES: usize = 55;
const MOST_EXPERIMENT_PREFIX_BYTES: usize = 32;
/// A step that makes one of these and names no condition waits for its end.
const AWAITED: [&str; 4] = ["Experiment", "Run", "PredictionJob", "ModelTask"];

/// Makes a claim unless it is there.
pub async fn ensure_claim(scope: &Scope, mut claim: Value) -> Result<(), String> {
    let target = aim(scope, &mut claim).await?;
    target.create(&claim).await.map(drop)
}

pub(super) async fn aim(scope: &Scope, object: &mut Value) -> Result<Target, String> {
    let (site, account) = (&scope.cx.site, scope.account.as_deref());
    let client = site.acting_for(&scope.run, account, object).await?;
    Target::of(client, object, &scope.namespace).await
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
            && let Ok(target) = aim(self.scope, &mut object).await
            && let Ok(Some(found)) = target.get().await
            && let Some(started) = self.started(&found)
        {
            self.progress.step.summary.started = Some(started.clone());
            started::stop(&target, &started).await;
        }
    }

    fn started(&self, object: &Value) -> Option<Started> {
        started::of(object).filter(|_| object["metadata"]["annotations"][MADE_BY] == self.mark())
    }

    async fn act(&mut self, step: &ResourceStep) -> Result<Values, Setback> {
        let failure = |message| Setback::Fault(Fault::Failure, message);
        let mut object = self.marked(step)?;
        if object["kind"] == "ModelTask" && object["spec"]["register"].is_object() {
            lineage::add_to(&mut object["spec"]["register"], self.scope, &self.task.path).await?;
        }
        if step.is_shorthand {
            self.take_up_search(&mut object).await?;
        }
        let target = aim(self.scope, &mut object).await?;
        let title = format!("the {} `{}`", target.kind, target.name);
        let absent = || failure(format!("{title} does not exist"));
        let mut pause = FIRST_PAUSE;
        let found = loop {
            let written = match step.verb {
                Verb::Create => self.create_object(&target, &object).await,
                Verb::Apply => apply(&target, &object).await,
                Verb::Replace => {
                    let old = target.get().await.map_err(failure)?.ok_or_else(absent)?;
                    object["metadata"]["resourceVersion"] =
                        old["metadata"]["resourceVersion"].clone();
                    target.replace(&object).await
                }
                Verb::Get => break target.get().await.map_err(failure)?,
                Verb::Patch(MergeStrategy::Merge) => {
                    break (target.patch(&Patch::Merge(&object)).await).map_err(failure)?;
                }
                Verb::Patch(MergeStrategy::Strategic) => {
                    break (target.patch(&Patch::Strategic(&object)).await).map_err(failure)?;
                }
                Verb::Delete => {
                    target.delete().await.map_err(failure)?;
                    let is_ordinary = target.kind == CLAIM && !self.task.is_cleanup;
                    self.progress.step.detail.removed_claim = is_ordinary.then_some(target.name);
                    return Ok(step.outputs(&Value::Null)?);
                }
            };
            match written.map_err(failure)? {
                Some(written) => break Some(written),
                None => {
                    self.wait(&format!("{title} is being changed or deleted"), &mut pause)
                        .await
                }
            }
        };
        if target.kind == CLAIM && matches!(step.verb, Verb::Create | Verb::Apply) {
            let uid = found
                .as_ref()
                .and_then(|claim| claim["metadata"]["uid"].as_str());
            let detail = &mut self.progress.step.detail;
            detail
                .claims
                .insert(target.name.clone(), uid.map(str::to_owned));
            detail.makes_claim = true;
        }
        let found = found.ok_or_else(absent)?;
        self.progress.step.summary.started = self.started(&found);
        let last = self
            .await_verdict(step, &target, found, &title)
            .await
            .map_err(failure)?;
        self.progress.step.summary.started = self.started(&last);
        if target.kind == "ModelTask" {
            self.progress.remark = text_of(&last["status"]["message"]);
        }
        match step.is_ready_made && target.kind == "Experiment" {
            true => best::pass_on(self, last).await.map_err(failure),
            false => step.outputs(&last).map_err(failure),
        }
    }

    /// The object, once it is as the step wants it.
    async fn await_verdict(
        &mut self,
        step: &ResourceStep,
        target: &Target,
        mut object: Value,
        title: &str,
    ) -> Result<Value, String> {
        let (mut troubled_since, mut pause) = (None, FIRST_PAUSE);
        let is_work =
            AWAITED.contains(&&*target.kind) && matches!(step.verb, Verb::Create | Verb::Apply);
        loop {
            let error = object["status"]["error"]["message"].as_str();
            troubled_since = error.and(troubled_since.or_else(|| Some(Instant::now())));
            if target.kind == SNAPSHOT
                && troubled_since.is_some_and(|since| since.elapsed() > SNAPSHOT_PATIENCE)
            {
                return Err(format!("{title}: {}", error.unwrap_or_default()));
            }
            let ending = work::ending(&target.kind, &object).filter(|_| is_work);
            let why = match (step.verdict(&object), ending) {
                (Verdict::Succeeded, _) if step.has_success_condition() || !is_work => {
                    return Ok(object);
                }
                (_, Some(ending)) if !ending.succeeded => {
                    return Err(format!("{title} failed: {}", ending.message));
                }
                (Verdict::Failed(message), _) => return Err(format!("{title}: {message}")),
                (Verdict::Succeeded, Some(_)) => return Ok(object),
                (Verdict::Waiting(why), Some(_)) => {
                    return Err(format!("{title} has ended, while the step is {why}"));
                }
                (Verdict::Succeeded, None) => started::progress(&object),
                (Verdict::Waiting(why), None) => error.map_or(why, str::to_owned),
            };
            self.wait(format!("{title}: {why}").trim_end_matches(": "), &mut pause)
                .await;
            object = target
                .get()
                .await?
                .ok_or_else(|| format!("{title} does not exist"))?;
        }
    }

    fn marked(&self, step: &ResourceStep) -> Result<Value, Setback> {
        let mut object = step.object.clone();
        let is_map = |value: &Value| value.is_object() || value.is_null();
        let meta = &object["metadata"];
        if !object.is_object() || ![meta, &meta["annotations"]].into_iter().all(is_map) {
            return Err(Setback::Fatal(
                "the manifest is not a Kubernetes object".into(),
            ));
        }
        if !matches!(step.verb, Verb::Create | Verb::Apply) {
            return Ok(object);
        }
        let most = match object["kind"] == "Experiment" {
            true => MOST_EXPERIMENT_PREFIX_BYTES,
            false => MOST_PREFIX_BYTES,
        };
        if step.is_ready_made && object["kind"] == "Experiment" {
            best::inherit(&mut object, &self.scope.run, self.task);
        }
        if step.is_shorthand {
            best::complete_budget(&mut object["spec"]);
        }
        let (meta, mark) = (&mut object["metadata"], self.mark());
        if step.is_ready_made {
            let name = format!(
                "{}-{}",
                text_of(&meta["generateName"]),
                self.scope.run.name_any()
            );
            meta["generateName"] =
                (word(&name, MOST_EXPERIMENT_PREFIX_BYTES - 1, "step") + "-").into();
        }
        if let Some(prefix) = meta["generateName"].as_str()
            && meta["name"].as_str().is_none_or(str::is_empty)
        {
            let prefix = &prefix[..prefix.floor_char_boundary(most)];
            meta["name"] = generated(prefix, &mark).into();
        }
        meta["annotations"][MADE_BY] = mark.into();
        if step.is_owned {
            meta["ownerReferences"] = json!([self.scope.run.owner_ref(&())]);
        }
        Ok(object)
    }

    fn mark(&self) -> String {
        mark(&self.names, self.progress.step.summary.status.attempts)
    }

    /// After `proa retry`, starts from the points of the last search that this step began.
    async fn take_up_search(&self, experiment: &mut Value) -> Result<(), String> {
        let algorithm = text_of(&experiment["spec"]["algorithm"]["algorithmName"]);
        // Its trials' points hold a budget, which it alone assigns.
        if algorithm.eq_ignore_ascii_case("hyperband") {
            return Ok(());
        }
        let mut earlier = (*self.scope.run).clone();
        let prefix = text_of(&experiment["metadata"]["generateName"]);
        while let Some(retries) = earlier.spec.retries.checked_sub(1) {
            earlier.spec.retries = retries;
            let names = StepNames::of(&earlier, &self.task.path);
            let points =
                best::finished_points(self.scope, &generated(&prefix, &mark(&names, 1))).await?;
            if !points.is_empty() {
                experiment["spec"]["initialPoints"] = points.into();
                break;
            }
        }
        Ok(())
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
        let stays = |found: &Value| found["metadata"]["deletionTimestamp"].is_null();
        let Some(found) = target.get().await?.filter(stays) else {
            return Ok(None);
        };
        if found["metadata"]["annotations"][MADE_BY] != self.mark() {
            // Kubeflow gets by such a claim on a second run only because it caches this step.
            if target.kind != CLAIM {
                return Err(format!(
                    "the {} `{}` already exists",
                    target.kind, target.name
                ));
            }
            self.progress.remark = format!("the claim `{}` was there already", target.name);
        }
        Ok(Some(found))
    }

    async fn wait(&mut self, why: &str, pause: &mut Duration) {
        self.progress.note(TaskPhase::Running, why);
        tokio::select! {
            () = self.progress.is_due() => self.progress.write().await,
            () = sleep(*pause) => *pause = (*pause * 9 / 8).min(LONGEST_PAUSE),
        }
    }
}

fn mark(names: &StepNames, attempt: u32) -> String {
    format!("{}/{attempt}", names.task_run)
}

fn generated(prefix: &str, mark: &str) -> String {
    let hash = proa_records::history::digest(mark);
    format!("{prefix}{}", &hash[hash.len() - 8..])
}

async fn apply(target: &Target, object: &Value) -> Result<Option<Value>, String> {
    let applied = match target.create(object).await? {
        None => target.patch(&Patch::Merge(object)).await?,
        created => created,
    };
    Ok(applied.filter(|found| found["metadata"]["deletionTimestamp"].is_null()))
}
