//! The tuning step: what its Experiment takes from the run, and what its best trial gives back.

use kube::api::ListParams;
use kube::{Api, ResourceExt};
use proa_api::katib::{Experiment, ExperimentSpec, NameValue, ParameterType, Phase, Trial};
use proa_api::keys;
use proa_api::pipelines::{Run, Values};
use proa_control::{Pages, error_text, retrying};
use proa_dag::{Best, Task};
use serde::Deserialize;
use serde_json::Value;

use super::Work;
use crate::answered;
use crate::run::Scope;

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

/// The points at which trials of `experiment` succeeded. A retry tries them first, so that those in
/// the cache cost nothing, and the best so far is not lost.
pub async fn finished_points(scope: &Scope, experiment: &str) -> Result<Vec<Value>, String> {
    let trials = Api::<Trial>::namespaced(scope.cx.client.clone(), &scope.namespace);
    let own = format!("{}={experiment}", keys::EXPERIMENT_LABEL);
    let list = || async {
        let (mut pages, mut points) = (
            Pages::new(&trials, ListParams::default().labels(&own)),
            Vec::new(),
        );
        while let Some(page) = pages.next_page().await? {
            for trial in page.iter().filter(|one| one.phase() == Phase::Succeeded) {
                let assignments = trial.spec.parameter_assignments.iter();
                let point = assignments.map(|one| (&*one.name, one.value.as_str()));
                points.push((trial.loss().unwrap_or(f64::MAX), Value::from_iter(point)));
            }
        }
        Ok(points)
    };
    let listed = answered("list an Experiment's trials", list).await;
    let mut points = listed.map_err(|error| error_text(&error))?;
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
        let runs = Api::<Run>::namespaced(scope.cx.client.clone(), &scope.namespace);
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
    if let Some(started) = &mut work.progress.step.summary.started {
        started.best_trial = Some(name);
    }
    work.task.outputs_of(&best)
}

/// A pipeline that was stopped early has no outputs, so it cannot be the best.
async fn best_trial(scope: &Scope, experiment: &Experiment) -> Result<Trial, String> {
    let trials = Api::<Trial>::namespaced(scope.cx.client.clone(), &scope.namespace);
    let own = format!("{}={}", keys::EXPERIMENT_LABEL, experiment.name_any());
    let named = experiment.best().map(|best| &best.best_trial_name);
    let search = || async {
        let (mut best, mut cause) = (None::<(f64, Trial)>, None);
        let mut pages = Pages::new(&trials, ListParams::default().labels(&own));
        while let Some(page) = pages.next_page().await? {
            for trial in page {
                match trial
                    .loss()
                    .filter(|_| trial.phase() == Phase::Succeeded || !trial.runs_pipeline())
                {
                    Some(_) if trial.metadata.name.as_ref() == named => return Ok(Ok(trial)),
                    Some(loss) if best.as_ref().is_none_or(|(least, _)| loss < *least) => {
                        best = Some((loss, trial))
                    }
                    Some(_) => {}
                    None => drop(cause.get_or_insert_with(|| {
                        format!(
                            "; `{0}`: {1} (see `proa logs trial/{0}`)",
                            trial.name_any(),
                            trial.message()
                        )
                    })),
                }
            }
        }
        let none = format!(
            "no trial of the Experiment `{}` has a result{}",
            experiment.name_any(),
            cause.unwrap_or_default()
        );
        Ok(best.map(|(_, trial)| trial).ok_or(none))
    };
    answered("list an Experiment's trials", search)
        .await
        .map_err(|error| error_text(&error))?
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
