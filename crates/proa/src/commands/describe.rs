//! `proa describe`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use proa_api::katib::shorthand::space;
use proa_api::katib::{Algorithm, Conditions, Experiment, ExperimentStatus, Trial};
use proa_api::keys;
use proa_tuning::export::Table;
use serde_json::Value;

use super::{logs, metrics};
use crate::cli::{Format, Target};
use crate::client::Engine;
use crate::follow::{results, waiting_reason};
use crate::objects::Object;
use crate::place::Place;
use crate::{output, pipelines};

pub async fn run(place: &Place, target: &Target, step: Option<&str>) -> anyhow::Result<()> {
    let engine = Engine::start(place).await?;
    let object = target.find(&engine, place).await?;
    if let Some((run, step)) = pipelines::run_and_step(&engine, &object, step).await?
        && let Some(step) = step
    {
        return pipelines::describe_step(&engine, &run, &step).await;
    }
    let mut facts = vec![
        fact("Name", object.stored.name_any()),
        fact("Namespace", object.stored.namespace().unwrap_or_default()),
        fact("Kind", object.kind.kind),
        fact("Created", time(object.stored.creation_timestamp().as_ref())),
        fact(
            "Labels",
            object
                .stored
                .labels()
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect::<Vec<_>>()
                .join(" "),
        ),
        fact(
            "Folder",
            object
                .stored
                .annotations()
                .get(keys::FOLDER)
                .cloned()
                .unwrap_or_default(),
        ),
        fact(
            "Waiting",
            waiting_reason(&engine, &object).await?.unwrap_or_default(),
        ),
    ];
    facts.retain(|fact| !fact[1].is_empty());
    match object.kind.kind {
        "Experiment" => experiment(&engine, &object.typed()?, facts).await,
        "Run" => pipelines::describe_run(&engine, &object, facts).await,
        "Schedule" => pipelines::describe_schedule(&object.typed()?, facts),
        "Trial" => {
            trial(&object.typed()?, facts)?;
            section("Curves", metrics::curves(&engine, &object).await?)?;
            section(
                "End of the log",
                logs::last_lines(&engine, &object)
                    .await?
                    .into_iter()
                    .map(|line| vec![line])
                    .collect(),
            )
        }
        _ => other(object, facts),
    }
}

async fn experiment(
    engine: &Engine,
    experiment: &Experiment,
    mut facts: Vec<Vec<String>>,
) -> anyhow::Result<()> {
    let (spec, status) = (
        &experiment.spec,
        experiment.status.clone().unwrap_or_default(),
    );
    let objective = &spec.objective;
    let mut aims: Vec<String> = (objective.objectives())
        .map(|(name, maximizes)| {
            format!("{} {name}", if maximizes { "maximize" } else { "minimize" })
        })
        .collect();
    aims[0].extend(objective.goal.map(|goal| format!(", to {goal}")));
    let limit =
        |count: Option<i32>| count.map_or("any number of".into(), |count| count.to_string());
    let with_settings = |algorithm: &Algorithm| {
        format!(
            "{} {}",
            algorithm.algorithm_name,
            output::assignments(&algorithm.algorithm_settings, str::to_owned)
        )
    };
    let [trials, parallel, failures] = [
        spec.max_trial_count,
        spec.parallel_trial_count,
        spec.max_failed_trial_count,
    ]
    .map(limit);
    facts.extend([
        fact("Objective", aims.join("; ")),
        fact("Algorithm", with_settings(&spec.algorithm)),
        fact("Its choice", &status.algorithm_choice),
        fact(
            "Warm start",
            spec.warm_start.clone().unwrap_or_default().experiment_name,
        ),
        fact(
            "Early stopping",
            spec.early_stopping
                .as_ref()
                .map(with_settings)
                .unwrap_or_default(),
        ),
        fact(
            "Budget",
            format!("{trials} trials, {parallel} at a time, {failures} failures"),
        ),
        fact("Time budget", &spec.max_duration),
        fact("Trials", counts(&status)),
    ]);
    facts.retain(|fact| !fact[1].is_empty());
    if let Some(best) = experiment.best() {
        let value = objective
            .value(&best.observation, &objective.objective_metric_name)
            .unwrap_or_default();
        facts.push(fact(
            "Best",
            format!(
                "{}={value} in {}",
                objective.objective_metric_name, best.best_trial_name
            ),
        ));
        facts.push(fact(
            "Best values",
            output::assignments(&best.parameter_assignments, str::to_owned),
        ));
    }
    output::table("", &facts)?;
    section(
        "Parameters",
        spec.parameters
            .iter()
            .map(|found| vec![found.name.clone(), space(found)])
            .collect(),
    )?;
    let table = Table::read(&engine.kube, experiment).await?;
    if !status.pareto_trial_list.is_empty() {
        section(
            "Pareto front",
            results::rows(&table, table.all().filter(|row| table.is_optimal(row))),
        )?;
    }
    for (index, (metric, _)) in objective.objectives().enumerate() {
        let row = |(name, share): (String, f64)| {
            vec![
                name,
                format!("{:3.0}%", share * 100.0),
                "█".repeat((share * 30.0).round() as usize),
            ]
        };
        let shares = table
            .importance(index)
            .filter(|shares| shares.len() > 1)
            .unwrap_or_default();
        section(
            &output::plain(&format!("Importance for {metric}")),
            shares.into_iter().map(row).collect(),
        )?;
    }
    conditions(&status.conditions)
}

/// How many trials there are of each outcome, in words.
pub fn counts(status: &ExperimentStatus) -> String {
    let counts = [
        (status.trials_succeeded, "succeeded"),
        (status.trials_early_stopped, "stopped early"),
        (status.trials_running, "running"),
        (status.trials_pending, "pending"),
        (status.trials_failed, "failed"),
        (status.trial_metrics_unavailable, "without a metric"),
        (status.trials_killed, "killed"),
    ];
    let counts: Vec<String> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    if counts.is_empty() {
        "no trials".into()
    } else {
        counts.join(", ")
    }
}

fn trial(trial: &Trial, facts: Vec<Vec<String>>) -> anyhow::Result<()> {
    output::table("", &facts)?;
    section(
        "Parameters",
        trial
            .spec
            .parameter_assignments
            .iter()
            .map(|found| vec![found.name.clone(), found.value.clone()])
            .collect(),
    )?;
    let metrics = trial
        .observation()
        .into_iter()
        .flat_map(|observation| &observation.metrics);
    let row = |found: &proa_api::katib::Metric| {
        vec![
            found.name.clone(),
            format!("min {}", found.min),
            format!("max {}", found.max),
            format!("latest {}", found.latest),
        ]
    };
    section("Metrics", metrics.map(row).collect())?;
    conditions(&trial.status.clone().unwrap_or_default().conditions)
}

fn other(mut object: Object, facts: Vec<Vec<String>>) -> anyhow::Result<()> {
    output::table("", &facts)?;
    if object.kind.kind == "Secret" {
        let values = object
            .stored
            .data
            .get_mut("data")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten();
        values.for_each(|(_, value)| *value = "hidden".into());
    }
    outln!()?;
    output::object(&object.stored.data, Format::Yaml)
}

fn conditions(conditions: &Conditions) -> anyhow::Result<()> {
    let row = |found: &proa_api::katib::Condition| {
        vec![
            time(found.last_transition_time.as_ref()),
            found.r#type.clone(),
            found.status.clone(),
            found.reason.clone(),
            found.message.clone(),
        ]
    };
    section("Conditions", conditions.0.iter().map(row).collect())
}

pub fn section(title: &str, rows: Vec<Vec<String>>) -> anyhow::Result<()> {
    if !rows.is_empty() {
        outln!("\n{title}:")?;
        output::table("  ", &rows)?;
    }
    Ok(())
}

pub fn fact(name: &str, value: impl Into<String>) -> Vec<String> {
    vec![format!("{name}:"), value.into()]
}

pub fn time(time: Option<&Time>) -> String {
    time.map_or(String::new(), |Time(time)| time.to_string())
}
