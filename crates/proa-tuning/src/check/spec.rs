//! An Experiment's name, objective and budget.

use std::collections::HashSet;

use kube::api::ObjectMeta;
use proa_api::katib::{ExperimentSpec, MetricStrategy, Objective, ResumePolicy};
use proa_api::{FieldPath, Problems, choices};

const MOST_NAME_LENGTH: usize = 40;
const MOST_PARALLEL: i32 = 10_000;
const MOST_METRICS: usize = 1000;
const MOST_OBJECTIVES: usize = 16;

pub fn name(metadata: &ObjectMeta, problems: &mut Problems) {
    let generated = metadata
        .generate_name
        .as_ref()
        .map(|prefix| format!("{prefix}xxxxx"));
    let Some(name) = metadata.name.clone().or(generated) else {
        return;
    };
    if name.len() > MOST_NAME_LENGTH || !name.starts_with(|first: char| first.is_ascii_lowercase())
    {
        problems.error(
            FieldPath::of("metadata.name"),
            format!("`{name}` cannot name an Experiment"),
            format!(
                "start with a lower-case letter, and use at most {MOST_NAME_LENGTH} characters"
            ),
        );
    }
}

pub fn objective(objective: &mut Objective, problems: &mut Problems) {
    let at = FieldPath::of("spec.objective");
    let others = &objective.additional_objectives;
    if others.len() >= MOST_OBJECTIVES {
        return problems.error(
            at,
            format!("there are more than {MOST_OBJECTIVES} objectives"),
            "collect some as `additionalMetricNames`",
        );
    }
    let place = |index: usize| at.child("additionalObjectives").index(index);
    let all = others
        .iter()
        .enumerate()
        .map(|(index, one)| (place(index), one.r#type, &one.objective_metric_name));
    for (at, direction, name) in all.chain([(
        at.clone(),
        objective.r#type,
        &objective.objective_metric_name,
    )]) {
        if direction.is_none() {
            problems.error(
                at.child("type"),
                "the objective has no direction",
                "write `minimize` or `maximize`",
            );
        }
        if name.is_empty() {
            problems.error(
                at.child("objectiveMetricName"),
                "no metric is named",
                "name the one that trials print, such as `loss`",
            );
        }
    }
    let names: Vec<String> = objective.metric_names().cloned().collect();
    if names.len().max(objective.metric_strategies.len()) > MOST_METRICS {
        return problems.error(
            at,
            format!("more than {MOST_METRICS} metrics are named"),
            "collect fewer",
        );
    }
    let mut seen = HashSet::from([&names[0]]);
    for (index, name) in names[1..]
        .iter()
        .enumerate()
        .filter(|(_, name)| !seen.insert(name))
    {
        problems.error(
            index
                .checked_sub(others.len())
                .map_or(place(index), |index| {
                    at.child("additionalMetricNames").index(index)
                }),
            format!("`{name}` is named twice"),
            "remove it here",
        );
    }
    let mut seen = HashSet::new();
    for (index, MetricStrategy { name, value }) in objective.metric_strategies.iter().enumerate() {
        let at = at.child("metricStrategies").index(index);
        if !names.contains(name) {
            let help = choices(name, names.iter().map(String::as_str));
            problems.error(
                at.child("name"),
                format!("`{name}` is not one of the objective's metrics"),
                help,
            );
        } else if !seen.insert(name.clone()) {
            problems.error(
                at.child("name"),
                format!("`{name}` has two strategies"),
                "keep one",
            );
        }
        if value.is_none() {
            problems.error(
                at.child("value"),
                "no strategy is given",
                "write `min`, `max` or `latest`",
            );
        }
    }
    for name in names
        .into_iter()
        .filter(|name| !name.is_empty() && !seen.contains(name))
    {
        let value = Some(objective.strategy(&name));
        objective
            .metric_strategies
            .push(MetricStrategy { name, value });
    }
}

pub fn budget(spec: &mut ExperimentSpec, problems: &mut Problems) {
    let at = |field| FieldPath::of("spec").child(field);
    spec.resume_policy.get_or_insert(ResumePolicy::Never);
    if !spec.max_duration.is_empty() && spec.time_budget().is_none() {
        let message = format!("`{}` is not a length of time", spec.max_duration);
        problems.error(
            at("maxDuration"),
            message,
            "write one with its unit, such as `90s`, `2h30m` or `7d`",
        );
    }
    if let Some(total) = spec.max_trial_count.filter(|total| *total < 1) {
        problems.error(
            at("maxTrialCount"),
            format!("{total} allows no trial"),
            "raise it, or remove it for no limit",
        );
    }
    let total = spec
        .max_trial_count
        .filter(|total| *total >= 1)
        .unwrap_or(i32::MAX);
    let parallel = *spec.parallel_trial_count.get_or_insert(total.min(3));
    if !(1..=MOST_PARALLEL).contains(&parallel) {
        problems.error(
            at("parallelTrialCount"),
            format!("{parallel} is out of range"),
            format!("use from 1 to {MOST_PARALLEL}"),
        );
    } else if parallel > total {
        let message = format!("{parallel} is above `maxTrialCount` ({total})");
        problems.error(
            at("parallelTrialCount"),
            message,
            "lower it, or raise `maxTrialCount`",
        );
    }
    if let Some(count) = spec.give_up_after.filter(|count| *count < 1) {
        problems.error(
            at("giveUpAfter"),
            format!("{count} allows no trial"),
            "use 1 or more",
        );
    }
    match spec.max_failed_trial_count {
        Some(failed @ ..0) => problems.error(
            at("maxFailedTrialCount"),
            format!("{failed} is negative"),
            "use 0 or more",
        ),
        Some(failed) if failed > total => {
            let message =
                format!("{failed} is above `maxTrialCount` ({total}), so it is never reached");
            problems.warn(at("maxFailedTrialCount"), message, "lower it, or remove it");
        }
        _ => {}
    }
}
