//! The parts of admission that the engine and a cluster's webhooks share, beside [`Checker`].

use proa_api::json::items;
use proa_api::katib::{Experiment, ExperimentSpec, pipeline};
use proa_api::{FieldPath, Problems, keys};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::check::{self, Checker, StoredTemplate};

const EDITABLE: [&str; 4] = [
    "parallelTrialCount",
    "maxTrialCount",
    "maxFailedTrialCount",
    "maxDuration",
];

/// Stores the defaults in an edited Experiment or Trial, and refuses what may not change.
pub fn admit_edit(kind: &str, old: &Value, new: &mut Value) -> Problems {
    let mut problems = Problems::new();
    // The job passed when it was created, and cannot change.
    let checker = Checker {
        source: None,
        stored: StoredTemplate::Unknown,
        job: &|_, _| Problems::new(),
    };
    let claim = |object: &Value| object["metadata"]["annotations"][keys::CHECKPOINT_CLAIM].clone();
    if kind == "Experiment" && claim(old) != claim(new) {
        let at = FieldPath::of("metadata.annotations").child(keys::CHECKPOINT_CLAIM);
        problems.error(at, "this cannot change", "submit a new Experiment");
    }
    match kind {
        _ if old["spec"] == new["spec"] => {}
        "Experiment" => {
            restore_omitted(old, new);
            problems.extend(checker.experiment(new).errors().cloned());
            problems.extend_new(check_edit(old, new));
        }
        "PyTorchJob" => problems.error(
            FieldPath::of("spec"),
            "a PyTorchJob's spec cannot change",
            "create another",
        ),
        "Trial" => {
            problems = checker.trial(new);
            if old["spec"] != new["spec"] {
                problems.error(
                    FieldPath::of("spec"),
                    "a Trial's spec cannot change",
                    "create another Trial",
                );
            }
        }
        _ => {}
    }
    problems
}

/// Puts back into an edited Experiment what its sender could not have known to keep.
fn restore_omitted(old: &Value, new: &mut Value) {
    // Defaults that came from a ConfigMap's template are not worked out again.
    for field in [
        "successCondition",
        "failureCondition",
        "primaryPodLabels",
        "primaryContainerName",
    ] {
        if let (Some(known), Some(Value::Object(template))) = (
            old["spec"]["trialTemplate"].get(field),
            new.pointer_mut("/spec/trialTemplate"),
        ) {
            template.entry(field).or_insert_with(|| known.clone());
        }
    }
    // Katib's SDK sends the parameters back without the fields that it does not know.
    let sent = new
        .pointer_mut("/spec/parameters")
        .and_then(Value::as_array_mut);
    for (sent, stored) in sent
        .into_iter()
        .flatten()
        .zip(items(&old["spec"]["parameters"]))
    {
        if let (Some(sent), Some(when)) = (sent.as_object_mut(), stored.get("when")) {
            sent.entry("when").or_insert_with(|| when.clone());
        }
    }
}

/// Finds what is wrong with replacing the stored Experiment `old` by `new`, which has its defaults.
fn check_edit(old: &Value, new: &Value) -> Problems {
    let (mut problems, at) = (Problems::new(), FieldPath::of("spec"));
    let (Ok(old), Ok(new)) = (Experiment::deserialize(old), Experiment::deserialize(new)) else {
        return problems;
    };
    if old.spec == new.spec {
        return problems;
    }
    let (before, after) = (json!(old.spec), json!(new.spec));
    let fields = [&before, &after]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|fields| fields.keys());
    for field in
        fields.filter(|field| before[field] != after[field] && !EDITABLE.contains(&field.as_str()))
    {
        let help = "only the three trial counts and `maxDuration` can; submit a new Experiment, as `proa run` does";
        problems.error(at.child(field), "this cannot change", help);
    }
    let started = old.status.as_ref().map_or(0, |status| status.trials);
    let is_only_time = EDITABLE[..3]
        .iter()
        .all(|count| before[count] == after[count]);
    let edited = Experiment {
        status: old.status.clone(),
        ..new
    };
    match (old.ending(), edited.spec.max_trial_count) {
        (Some(ending), _) if !old.is_resumable() => problems.error(
            at,
            format!("the Experiment has ended ({})", ending.reason),
            "only one that used up its trials or its time, with `resumePolicy: LongRunning` or `FromVolume`, can go on",
        ),
        (Some(_), _) if !edited.has_time_left() => {
            let used = old.status.as_ref().and_then(|status| status.time_used()).unwrap_or_default();
            problems.error(at.child("maxDuration"), format!("the Experiment has used {used:#}"), "raise it above that")
        }
        (ending, Some(total)) if i64::from(total) <= i64::from(started) && (ending.is_some() || !is_only_time) => problems.error(
            at.child("maxTrialCount"),
            format!("{total} is not above the {started} trials that have started"),
            "raise it, or end the Experiment with `proa cancel`",
        ),
        _ => {}
    }
    problems
}

/// An Experiment's template with its placeholders unfilled, if it can be read.
pub fn unfilled_job(experiment: &Value, stored: &StoredTemplate) -> Option<Value> {
    let spec = ExperimentSpec::deserialize(&experiment["spec"]).ok()?;
    Some(pipeline::as_run(
        check::load(&spec, stored, &mut Problems::new())?.tree,
    ))
}
