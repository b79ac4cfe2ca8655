//! The parts of admission that the engine and a cluster's webhooks share, beside [`Checker`].

use proa_api::json::items;
use proa_api::katib::{ExperimentSpec, pipeline};
use proa_api::{FieldPath, Problems, keys};
use serde::Deserialize;
use serde_json::Value;

use crate::check::{self, Checker, StoredTemplate, check_edit};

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

/// An Experiment's template with its placeholders unfilled, if it can be read.
pub fn unfilled_job(experiment: &Value, stored: &StoredTemplate) -> Option<Value> {
    let spec = ExperimentSpec::deserialize(&experiment["spec"]).ok()?;
    Some(pipeline::as_run(
        check::load(&spec, stored, &mut Problems::new())?.tree,
    ))
}
