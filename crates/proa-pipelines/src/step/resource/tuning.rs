//! The tuning step: what its Experiment takes from the run, and what its best trial gives back.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::api::ListParams;
use kube::{Resource, ResourceExt};
use proa_api::json::text_of;
use proa_api::katib::{Experiment, ExperimentSpec, NameValue, ParameterType, Phase, Trial};
use proa_api::keys;
use proa_api::pipelines::{Run, RunPhase, Values};
use proa_control::{Pages, error_text, retrying};
use proa_dag::{Best, Task};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::marking::{generated_name, mark};
use crate::answered;
use crate::names::StepNames;
use crate::run::Scope;
use crate::step::Work;

/// Trials run as the run's own steps do.
pub fn inherit(experiment: &mut Value, run: &Run, task: &Task) {
    for key in [keys::PIP, keys::FIT] {
        let own = &mut experiment["metadata"]["annotations"];
        if let Some(value) = run.annotations().get(key).filter(|_| own[key].is_null()) {
            own[key] = value.as_str().into();
        }
    }
    let no_cache = run.spec.no_cache || task.shuns_cache || run.spec.rerun.contains(&task.path);
    let job = experiment.pointer_mut("/spec/trialTemplate/trialSpec");
    if let Some(job) = job.filter(|job| job["kind"] == "Run" && job["spec"].is_object() && no_cache)
    {
        job["spec"]["noCache"] = true.into();
    }
}

/// Gives a search the number of trials that `proa tune` would.
pub fn complete_budget(spec: &mut Value) {
    let asked = ExperimentSpec::deserialize(&*spec).unwrap_or_default();
    let default = || {
        proa_search::default_trials(
            &asked.algorithm,
            &asked.parameters,
            !asked.max_duration.is_empty(),
        )
    };
    if let Some(trials) = asked.max_trial_count.or_else(default) {
        spec["maxTrialCount"] = trials.into();
        if asked.parallel_trial_count > Some(trials) {
            spec["parallelTrialCount"] = trials.into();
        }
    }
}

/// After `proa retry`, starts from the points of the last search that the step at `path` began.
/// Those in the cache cost nothing, and the best so far is not lost.
pub async fn take_up_search(
    experiment: &mut Value,
    scope: &Scope,
    path: &str,
) -> Result<(), String> {
    let algorithm = text_of(&experiment["spec"]["algorithm"]["algorithmName"]);
    // Its trials' points hold a budget, which it alone assigns.
    if algorithm.eq_ignore_ascii_case("hyperband") {
        return Ok(());
    }
    let mut earlier = (*scope.run).clone();
    let prefix = text_of(&experiment["metadata"]["generateName"]);
    for retries in (0..scope.epoch()).rev() {
        earlier.spec.retries = retries;
        let name = generated_name(&prefix, &mark(&StepNames::of(&earlier, path), 1));
        let points = finished_points(scope, &name).await?;
        if !points.is_empty() {
            experiment["spec"]["initialPoints"] = points.into();
            break;
        }
    }
    Ok(())
}

/// The points at which trials of `experiment` succeeded, the best first.
async fn finished_points(scope: &Scope, experiment: &str) -> Result<Vec<Value>, String> {
    let see = |points: &mut Vec<(f64, Value)>, trial: Trial| {
        if trial.phase() == Phase::Succeeded {
            let assignments = trial.spec.parameter_assignments.iter();
            let point = assignments.map(|one| (&*one.name, one.value.as_str()));
            points.push((trial.loss().unwrap_or(f64::MAX), Value::from_iter(point)));
        }
    };
    let mut points = fold_trials(scope, experiment, see).await?;
    points.sort_by(|one, other| one.0.total_cmp(&other.0));
    points.truncate(proa_search::MOST_INITIAL_POINTS);
    Ok(points.into_iter().map(|(_, point)| point).collect())
}

/// The outputs of a step whose Experiment has succeeded.
pub(super) async fn pass_on(work: &mut Work<'_>, experiment: Value) -> Result<Values, String> {
    let experiment: Experiment =
        serde_json::from_value(experiment).map_err(|error| error.to_string())?;
    let (scope, trial) = (work.scope, best_trial(work.scope, &experiment).await?);
    let (objective, name) = (
        &experiment.spec.objective.objective_metric_name,
        trial.name_any(),
    );
    let value = trial.value(objective).unwrap_or_default();
    let mut best = Best {
        trial: name.clone(),
        value: value.trim().parse().unwrap_or_default(),
        assignments: trial
            .spec
            .parameter_assignments
            .iter()
            .map(|one| (one.name.clone(), typed(&experiment, one)))
            .collect(),
        arguments: Default::default(),
        outputs: Default::default(),
    };
    if trial.runs_pipeline() {
        let runs = scope.api::<Run>();
        let run = answered("read a trial's run", || runs.get(&name))
            .await
            .map_err(|error| error_text(&error))?;
        let read = || scope.cx.history.run_outputs(run.uid().unwrap_or_default());
        best.outputs = retrying("read a run's outputs", read)
            .await
            .unwrap_or_default();
        best.arguments = scope.cx.library.arguments(&run.spec).await?;
    }
    let values = trial
        .spec
        .parameter_assignments
        .iter()
        .map(|one| format!(" {}={}", one.name, one.value));
    work.progress.remark = format!(
        "{objective}={value} in trial/{name}, with{}",
        values.collect::<String>()
    );
    if trial.runs_pipeline() {
        match cached_trials(scope, &experiment.name_any()).await? {
            0 => {}
            1 => work.progress.remark += "; 1 trial came from the cache",
            count => work.progress.remark += &format!("; {count} trials came from the cache"),
        }
    }
    if let Some(started) = &mut work.progress.step.summary.started {
        started.best_trial = Some(name);
    }
    work.task.outputs_of(&best)
}

/// How many trials of `experiment` ran no step.
async fn cached_trials(scope: &Scope, experiment: &str) -> Result<usize, String> {
    let see = |count: &mut usize, run: Run| {
        let steps = run.status.as_ref().map(|status| status.steps);
        let steps = steps.unwrap_or_default();
        let is_cached = steps.cached > 0 && steps.cached == steps.succeeded && steps.failed == 0;
        *count += usize::from(is_cached && run.phase() == RunPhase::Succeeded);
    };
    fold_trials(scope, experiment, see).await
}

#[derive(Default)]
struct Standings {
    /// With its loss.
    best: Option<(f64, Trial)>,
    /// Why the first trial without a result has none.
    cause: Option<String>,
}

/// The trial that the Experiment names as its best, or else the one with the least loss.
/// A pipeline that was stopped early has no outputs, so it cannot be the best.
async fn best_trial(scope: &Scope, experiment: &Experiment) -> Result<Trial, String> {
    let named = experiment.best().map(|best| &best.best_trial_name);
    let see = |Standings { best, cause }: &mut Standings, trial: Trial| {
        let has_outputs = trial.phase() == Phase::Succeeded || !trial.runs_pipeline();
        match trial.loss().filter(|_| has_outputs) {
            Some(_) if trial.metadata.name.as_ref() == named => {
                *best = Some((f64::NEG_INFINITY, trial));
            }
            Some(loss) if best.as_ref().is_none_or(|(least, _)| loss < *least) => {
                *best = Some((loss, trial));
            }
            None if cause.is_none() => {
                let (name, message) = (trial.name_any(), trial.message());
                *cause = Some(format!(
                    "; `{name}`: {message} (see `proa logs trial/{name}`)"
                ));
            }
            _ => {}
        }
    };
    let name = experiment.name_any();
    let Standings { best, cause } = fold_trials(scope, &name, see).await?;
    best.map(|(_, trial)| trial).ok_or_else(|| {
        let cause = cause.unwrap_or_default();
        format!("no trial of the Experiment `{name}` has a result{cause}")
    })
}

/// Shows `see` each trial of `experiment`, as a Trial or as its Run. A listing that breaks off
/// begins again with a new `T`.
async fn fold_trials<K, T: Default>(
    scope: &Scope,
    experiment: &str,
    see: impl Fn(&mut T, K),
) -> Result<T, String>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned,
{
    let trials = scope.api::<K>();
    let own = format!("{}={experiment}", keys::EXPERIMENT_LABEL);
    let list = || async {
        let mut folded = T::default();
        let mut pages = Pages::new(&trials, ListParams::default().labels(&own));
        while let Some(page) = pages.next_page().await? {
            for trial in page {
                see(&mut folded, trial);
            }
        }
        Ok(folded)
    };
    let listed = answered("list an Experiment's trials", list).await;
    listed.map_err(|error| error_text(&error))
}

fn typed(experiment: &Experiment, NameValue { name, value }: &NameValue) -> Value {
    let declared = experiment
        .spec
        .parameters
        .iter()
        .find(|one| one.name == *name);
    let is_number =
        declared.is_some_and(|one| one.parameter_type != Some(ParameterType::Categorical));
    let number = value
        .parse::<serde_json::Number>()
        .ok()
        .filter(|_| is_number);
    number.map_or_else(|| value.as_str().into(), Value::Number)
}
