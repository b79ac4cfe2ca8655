//! Deployments: defaults, the selector, and the bounds of a rollout.

use proa_api::labels::Test;
use proa_api::{FieldPath, Problems};
use serde_json::{Value, json};

use super::metadata::check_labels_and_annotations;
use super::{Rules, check_choice, check_not_negative, pod, refuse_change};
use crate::object::{Json, is_blank, is_same};

pub(crate) const DEPLOYMENT: Rules = Rules {
    finalizer: None,
    default,
    check,
    check_update: |old, new, problems| {
        if !is_same(old.at("spec.selector"), new.at("spec.selector")) {
            refuse_change(FieldPath::of("spec.selector"), "Deployment", problems);
        }
    },
};

const BOUNDS: [&str; 2] = ["maxSurge", "maxUnavailable"];

fn default(deployment: &mut Value) {
    deployment.set_if_absent("status", json!({}));
    let spec = deployment.child("spec");
    spec.set_if_absent("replicas", 1);
    spec.set_if_absent("revisionHistoryLimit", 10);
    spec.set_if_absent("progressDeadlineSeconds", 600);
    let strategy = spec.child("strategy");
    strategy.set_if_absent("type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        for bound in BOUNDS {
            strategy.child("rollingUpdate").set_if_absent(bound, "25%");
        }
    }
    let pod = spec.child("template").child("spec");
    pod.set_if_absent("restartPolicy", "Always");
}

fn check(deployment: &Value, problems: &mut Problems) {
    let (spec, at) = (&deployment["spec"], FieldPath::of("spec"));
    let counts = ["minReadySeconds", "replicas", "revisionHistoryLimit"];
    check_not_negative(spec, &at, &counts, problems);
    let number = |field| spec[field].as_i64().unwrap_or(0);
    if number("progressDeadlineSeconds") <= number("minReadySeconds") {
        problems.error(
            at.child("progressDeadlineSeconds"),
            "it must be above `minReadySeconds`",
            "raise it",
        );
    }
    check_selector(spec, at.child("selector"), problems);
    check_strategy(&spec["strategy"], at.child("strategy"), problems);
    check_labels_and_annotations(
        spec.at("template.metadata"),
        &at.join("template.metadata"),
        problems,
    );
    let (pod, at) = (spec.at("template.spec"), at.join("template.spec"));
    pod::check_spec(pod, &at, &["Always"], problems);
    if !pod["activeDeadlineSeconds"].is_null() {
        problems.error(
            at.child("activeDeadlineSeconds"),
            "a Deployment's Pods have no deadline",
            "remove it",
        );
    }
}

fn check_selector(spec: &Value, at: FieldPath, problems: &mut Problems) {
    let (selector, labels) = (&spec["selector"], spec.at("template.metadata.labels"));
    let passes = |expression: &Value| {
        let values = expression["values"].items().iter();
        let values = values.map(|value| value.text().to_owned()).collect();
        let test = match expression["operator"].text() {
            "In" => Test::In(values),
            "NotIn" => Test::NotIn(values),
            "Exists" => Test::Exists,
            "DoesNotExist" => Test::Absent,
            _ => return false,
        };
        test.passes(labels[expression["key"].text()].as_str())
    };
    let help = "give `matchLabels`, and the same labels in `template.metadata.labels`";
    if is_blank(selector) {
        problems.error(at, "a Deployment needs a selector", help);
    } else if (selector["matchLabels"].entries()).any(|(key, value)| labels[key] != *value)
        || !selector["matchExpressions"].items().iter().all(passes)
    {
        problems.error(at, "it does not select the template's labels", help);
    }
}

fn check_strategy(strategy: &Value, at: FieldPath, problems: &mut Problems) {
    let types = ["RollingUpdate", "Recreate"];
    check_choice(&strategy["type"], at.child("type"), &types, problems);
    let (rolling, at) = (&strategy["rollingUpdate"], at.child("rollingUpdate"));
    if strategy["type"] != "RollingUpdate" {
        if !rolling.is_null() {
            problems.error(at, "only a `RollingUpdate` has this field", "remove it");
        }
        return;
    }
    let amounts = BOUNDS.map(|bound| {
        let percent = rolling[bound].text().strip_suffix('%');
        let percent = percent.and_then(|number| number.parse::<u32>().ok());
        let percent = percent.filter(|percent| bound == "maxSurge" || *percent <= 100);
        let amount = rolling[bound].as_u64().or(percent.map(u64::from));
        if amount.is_none() {
            problems.error(
                at.child(bound),
                format!("{} is not a share of the replicas", rolling[bound]),
                "write a number such as 1, or a percentage such as `25%`",
            );
        }
        amount
    });
    if amounts == [Some(0); 2] {
        problems.error(
            at.child("maxUnavailable"),
            "it cannot be 0 while `maxSurge` is 0",
            "raise one of them",
        );
    }
}
