//! Reads an environments file, and finds every problem in it.

use proa_api::document::Document;
use proa_api::metadata::{is_label_key, is_label_value};
use proa_api::schema::{Reading, Schema};
use proa_api::serving::annotations::positive;
use proa_api::{FieldPath, Problem, Problems};
use serde::Deserialize;
use serde_json::Value;

use super::{DisruptionBudget, Environment, Gpu, Replicas, Wait, access};
use crate::settings::Resources;

/// No manifest is a list.
pub fn is_environments(documents: &[Document]) -> bool {
    let [only] = documents else { return false };
    let Value::Array(entries) = only.to_value() else {
        return false;
    };
    entries.iter().all(|entry| entry.get("kind").is_none())
}

/// The names of the environments.
pub fn read_environments(document: &Document) -> Result<Vec<String>, Problems> {
    Ok(read(document)?.into_iter().map(|one| one.name).collect())
}

pub fn read(document: &Document) -> Result<Vec<Environment>, Problems> {
    let mut problems = Problems::new();
    let entries = match document.to_value() {
        Value::Array(entries) if !entries.is_empty() => entries,
        _ => {
            problems.error(
                FieldPath::root(),
                "this is not a list of environments",
                "start each with `- name:`",
            );
            return Err(problems);
        }
    };
    let (schema, is_alone) = (Schema::of_type::<Environment>(), entries.len() == 1);
    let mut environments: Vec<Environment> = Vec::new();
    for (index, mut entry) in entries.into_iter().enumerate() {
        let at = FieldPath::root().index(index);
        respell_tolerations(&mut entry);
        let reading = Reading {
            at: at.clone(),
            source: Some(document),
            ..Reading::default()
        };
        let mut found = schema.conform_with(&mut entry, reading);
        let mut environment = Environment::deserialize(entry).unwrap_or_default();
        environment.is_default |= is_alone;
        environment.is_default_prediction_job |= is_alone && environment.is_prediction_job_enabled;
        found.extend_new(check(&environment, &environments, &at));
        problems.extend(found.into_iter().map(|problem| Problem {
            message: match environment.name.as_str() {
                "" => problem.message,
                name => format!("in `{name}`, {}", problem.message),
            },
            ..problem
        }));
        environments.push(environment);
    }
    if !environments.iter().any(|one| one.is_default) && !problems.has_errors() {
        problems.error(
            FieldPath::root(),
            "no environment is the default",
            "give one `is_default: true`",
        );
    }
    if problems.has_errors() {
        Err(problems)
    } else {
        Ok(environments)
    }
}

/// Merlin reads a toleration's duration only in lower case, and shows it with an underscore.
fn respell_tolerations(entry: &mut Value) {
    fn each<'a>(parent: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
        parent
            .get_mut(key)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
    }
    let tolerations = each(entry, "gpus").flat_map(|gpu| each(gpu, "tolerations"));
    for toleration in tolerations.filter_map(Value::as_object_mut) {
        for spelling in ["tolerationseconds", "toleration_seconds"] {
            if let Some(seconds) = toleration.remove(spelling) {
                toleration.insert("tolerationSeconds".into(), seconds);
            }
        }
    }
}

fn check(one: &Environment, earlier: &[Environment], at: &FieldPath) -> Problems {
    let mut problems = Problems::new();
    let mut require = |holds: bool, key: &str, message: &str, help: &str| {
        if !holds {
            problems.error(at.join(key), message, help);
        }
    };
    let is_first = |has: &dyn Fn(&Environment) -> bool| !has(one) || !earlier.iter().any(has);
    require(
        !one.name.trim().is_empty(),
        "name",
        "the entry has no name",
        "give it one",
    );
    require(
        is_first(&|other| other.name == one.name),
        "name",
        "an earlier entry has this name",
        "rename one of them",
    );
    let (twice, once) = (
        "an earlier entry is the default already",
        "keep it on one entry",
    );
    require(
        is_first(&|other| other.is_default),
        "is_default",
        twice,
        once,
    );
    require(
        is_first(&|other| other.is_default_prediction_job),
        "is_default_prediction_job",
        twice,
        once,
    );
    require(
        one.is_prediction_job_enabled || !one.is_default_prediction_job,
        "is_default_prediction_job",
        "the default for jobs runs none",
        "add `is_prediction_job_enabled: true`",
    );
    for wait in [Wait::Deployment, Wait::Namespace] {
        let message = format!(
            "`{}` is not a duration from a second to a day",
            one.timeout_text(wait)
        );
        require(
            one.timeout(wait).is_some(),
            wait.key(),
            &message,
            "write one with its unit, such as `10m` or `1h30m`",
        );
    }
    let share = &one.queue_resource_percentage;
    require(
        share.is_empty() || positive(share).is_some_and(|share| share <= 100.0),
        "queue_resource_percentage",
        &format!("`{share}` is not a percentage"),
        "write a number above 0, up to 100",
    );
    require(
        one.max_allowed_replica != Some(0),
        "max_allowed_replica",
        "0 would refuse every deployment",
        "raise it, or leave it out",
    );
    for (key, defaults) in [
        ("default_deployment_config", &one.default_deployment_config),
        (
            "default_transformer_config",
            &one.default_transformer_config,
        ),
    ] {
        let held = Resources::from(defaults)
            .amounts("default")
            .and_then(|each| {
                one.hold_to_ceilings("default", each.cpu, each.memory, defaults.max_replica)
            });
        if let Some(failure) = held.err().filter(|_| *defaults != Replicas::default()) {
            require(false, key, &failure.message, "mend the default");
        }
    }
    let shards = one.default_prediction_job_config.executor_replica;
    require(
        shards > 0,
        "default_prediction_job_config.executor_replica",
        "a job needs a shard",
        "use 1 or more",
    );
    for (index, spread) in one.topology_spread_constraints.iter().enumerate() {
        let at = at.child("topology_spread_constraints").index(index);
        let is_known =
            ["DoNotSchedule", "ScheduleAnyway"].contains(&spread.when_unsatisfiable.as_str());
        if spread.max_skew < 1 || !is_label_key(&spread.topology_key) || !is_known {
            let help = "give it `maxSkew` from 1, `topologyKey`, and `whenUnsatisfiable` as `DoNotSchedule` or `ScheduleAnyway`";
            problems.error(at, "the constraint is not complete", help);
        }
    }
    for (index, gpu) in one.gpus.iter().enumerate() {
        check_gpu(
            gpu,
            &one.gpus[..index],
            &at.child("gpus").index(index),
            &mut problems,
        );
    }
    check_budget(
        &one.pod_disruption_budget,
        at.child("pod_disruption_budget"),
        &mut problems,
    );
    if let Some(Err(found)) = one
        .k8s_config
        .as_ref()
        .map(|written| access::kubeconfig(written, &at.child("k8s_config")))
    {
        problems.extend(found);
    }
    problems
}

fn check_gpu(gpu: &Gpu, earlier: &[Gpu], at: &FieldPath, problems: &mut Problems) {
    if gpu.name.is_empty() || earlier.iter().any(|other| other.name == gpu.name) {
        problems.error(
            at.child("name"),
            "the GPU needs a name of its own",
            "give it one",
        );
    }
    let is_count = |value: &String| value.trim().parse::<u32>().is_ok();
    if !gpu.values.iter().any(is_count)
        || !gpu
            .values
            .iter()
            .all(|value| is_count(value) || value.eq_ignore_ascii_case("none"))
    {
        problems.error(
            at.child("values"),
            "these are not counts of GPUs",
            r#"write such as `["None", "1", "2"]`"#,
        );
    }
    if !is_label_key(&gpu.resource_type) || !gpu.resource_type.contains('/') {
        problems.error(
            at.child("resource_type"),
            "this names no device",
            "write one such as `nvidia.com/gpu`",
        );
    }
    for (key, _) in gpu
        .node_selector
        .iter()
        .filter(|(key, value)| !is_label_key(key) || !is_label_value(value))
    {
        problems.error(
            at.child("node_selector").child(key),
            "this is not a label",
            "copy it from `kubectl get nodes --show-labels`",
        );
    }
    if !(0.0..=gpu.max_monthly_cost_per_gpu).contains(&gpu.min_monthly_cost_per_gpu) {
        problems.error(
            at.child("min_monthly_cost_per_gpu"),
            "this is out of range",
            "use from 0 to `max_monthly_cost_per_gpu`",
        );
    }
}

fn check_budget(budget: &DisruptionBudget, at: FieldPath, problems: &mut Problems) {
    const ONE: &str =
        "set exactly one of `min_available_percentage` and `max_unavailable_percentage`";
    match (
        budget.min_available_percentage,
        budget.max_unavailable_percentage,
    ) {
        (Some(_), Some(_)) => problems.error(at, "both percentages are set", ONE),
        (None, None) if budget.enabled => problems.error(at, "no percentage is set", ONE),
        (Some(percent), _) | (_, Some(percent)) if percent > 100 => problems.error(
            at,
            format!("{percent} is not a percentage"),
            "use from 0 to 100",
        ),
        _ => {}
    }
}
