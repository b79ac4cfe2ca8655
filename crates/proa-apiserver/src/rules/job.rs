//! Jobs: defaults, the generated selector, and the fields that may change.

use proa_api::{FieldPath, Problems};
use serde_json::{Value, json};

use super::metadata::check_labels_and_annotations;
use super::{Rules, check_choice, check_not_negative, pod, refuse_change};
use crate::object::{Json, changed_fields, is_blank};

pub(crate) const JOB: Rules = Rules {
    finalizer: None,
    default,
    check,
    check_update,
};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
/// As on Kubernetes.
const MOST_INDEXED_PARALLELISM: i64 = 100_000;

fn default(job: &mut Value) {
    let (name, uid) = (job.name().to_owned(), job.uid().to_owned());
    job.set_if_absent("status", json!({}));
    let spec = job.child("spec");
    if spec["parallelism"].is_null() {
        spec.set_if_absent("completions", 1);
    }
    spec.set_if_absent("parallelism", 1);
    spec.set_if_absent(
        "backoffLimit",
        if spec["backoffLimitPerIndex"].is_null() {
            6
        } else {
            i32::MAX
        },
    );
    spec.set_if_absent("completionMode", "NonIndexed");
    if spec["manualSelector"] != true {
        spec.child("selector")
            .child("matchLabels")
            .set_if_absent(UID_LABEL, uid.as_str());
        let labels = spec.child("template").child("metadata").child("labels");
        for (key, value) in [
            ("batch.kubernetes.io/job-name", &name),
            ("job-name", &name),
            (UID_LABEL, &uid),
            ("controller-uid", &uid),
        ] {
            labels.set_if_absent(key, value.as_str());
        }
    }
    if is_blank(job.at("metadata.labels")) {
        let labels = job.at("spec.template.metadata.labels").clone();
        job.child("metadata").set("labels", labels);
    }
}

fn check(job: &Value, problems: &mut Problems) {
    let (spec, at) = (&job["spec"], FieldPath::of("spec"));
    if job.name().len() > 63 {
        let message = "a Job's name becomes a label, which holds at most 63 characters";
        problems.error(FieldPath::of("metadata.name"), message, "shorten it");
    }
    let counts = [
        "activeDeadlineSeconds",
        "backoffLimit",
        "completions",
        "parallelism",
        "ttlSecondsAfterFinished",
    ];
    check_not_negative(spec, &at, &counts, problems);
    check_choice(
        &spec["completionMode"],
        at.child("completionMode"),
        &["NonIndexed", "Indexed"],
        problems,
    );
    if spec["completionMode"] == "Indexed" {
        if spec["completions"].is_null() {
            problems.error(
                at.child("completions"),
                "an Indexed Job needs this field",
                "set the number of indexes",
            );
        }
        if spec["parallelism"].as_i64() > Some(MOST_INDEXED_PARALLELISM) {
            problems.error(
                at.child("parallelism"),
                format!("the limit is {MOST_INDEXED_PARALLELISM}"),
                "lower it",
            );
        }
    }
    check_selector(job, at.child("selector"), problems);
    check_labels_and_annotations(
        spec.at("template.metadata"),
        &at.join("template.metadata"),
        problems,
    );
    pod::check_spec(
        spec.at("template.spec"),
        &at.join("template.spec"),
        &["Never", "OnFailure"],
        problems,
    );
}

fn check_selector(job: &Value, at: FieldPath, problems: &mut Problems) {
    let (selector, labels) = (
        job.at("spec.selector"),
        job.at("spec.template.metadata.labels"),
    );
    if *job.at("spec.manualSelector") != true && labels[UID_LABEL] != job.uid() {
        let help = "remove the selector and the `controller-uid` labels, which are generated";
        problems.error(at, "the template is labelled for another Job", help);
    } else if is_blank(selector)
        || selector["matchLabels"]
            .entries()
            .any(|(key, value)| labels[key] != *value)
    {
        problems.error(
            at,
            "it does not select the template's labels",
            "remove `selector` and `manualSelector`",
        );
    }
}

fn check_update(old: &Value, new: &Value, problems: &mut Problems) {
    let has_not_started = *old.at("spec.suspend") == true && old.at("status.startTime").is_null();
    let (old, new) = (&old["spec"], &new["spec"]);
    for field in changed_fields(old, new) {
        let may_change = match field {
            "completions" => {
                new["completionMode"] == "Indexed" && new["completions"] == new["parallelism"]
            }
            "template" => has_not_started && differ_only_in_placement(&old[field], &new[field]),
            "backoffLimitPerIndex"
            | "completionMode"
            | "managedBy"
            | "podFailurePolicy"
            | "selector"
            | "successPolicy" => false,
            _ => true,
        };
        if !may_change {
            refuse_change(FieldPath::of("spec").child(field), "Job", problems);
        }
    }
}

fn differ_only_in_placement(old: &Value, new: &Value) -> bool {
    changed_fields(&old["spec"], &new["spec"]).all(|field| match field {
        "affinity" => changed_fields(old.at("spec.affinity"), new.at("spec.affinity"))
            .all(|kind| kind == "nodeAffinity"),
        other => matches!(other, "nodeSelector" | "schedulingGates" | "tolerations"),
    })
}
