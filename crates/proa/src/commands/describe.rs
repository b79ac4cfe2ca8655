//! `proa describe`.

use kube::ResourceExt;
use proa_api::katib::shorthand::space;
use proa_api::katib::{Algorithm, Conditions, Experiment, Trial};
use proa_api::keys;
use proa_tuning::export::Table;
use serde_json::Value;

use super::metrics;
use crate::cli::{Format, Target};
use crate::client::Engine;
use crate::follow::{logs, results, waiting_reason};
use crate::objects::Object;
use crate::output::{self, fact, section, time};
use crate::pipelines;
use crate::place::Place;

pub async fn run(place: &Place, target: &Target, step: Option<&str>) -> anyhow::Result<()> {
    let engine = Engine::start(place).await?;
    let object = target.find(&engine, place).await?;
    if let Some((run, step)) = pipelines::run_and_step(&engine, &object, step).await?
        && let Some(step) = step
    {
        return pipelines::describe_step(&engine, &run, &step).await;
    }
    let stored = &object.stored;
    let labels: Vec<String> = stored
        .labels()
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let folder = stored.annotations().get(keys::FOLDER).cloned();
    let waiting = waiting_reason(&engine, &object).await?;
    let facts = vec![
        fact("Name", stored.name_any()),
        fact("Namespace", object.namespace()),
        fact("Kind", object.kind.kind),
        fact("Created", time(stored.creation_timestamp().as_ref())),
        fact("Labels", labels.join(" ")),
        fact("Folder", folder.unwrap_or_default()),
        fact("Waiting", waiting.unwrap_or_default()),
    ];
    match object.kind.kind {
        "Experiment" => experiment(&engine, &object.typed()?, facts).await,
        "Run" => pipelines::describe_run(&engine, &object, facts).await,
        "Schedule" => pipelines::describe_schedule(&object.typed()?, facts),
        "Trial" => {
            trial(&object.typed()?, facts)?;
            section("Curves", metrics::curves(&engine, &object).await?)?;
            let log = logs::last_lines(&engine, &object).await?;
            section(
                "End of the log",
                log.into_iter().map(|line| vec![line]).collect(),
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
    let spec = &experiment.spec;
    let status = experiment.status.clone().unwrap_or_default();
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
        fact("Trials", results::counts(&status)),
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

fn trial(trial: &Trial, facts: Vec<Vec<String>>) -> anyhow::Result<()> {
    output::facts(facts)?;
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
    output::facts(facts)?;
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
