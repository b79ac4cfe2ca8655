//! Pods: defaults, the few fields that may change, and binding.

use std::collections::HashSet;

use proa_api::metadata::is_dns_label;
use proa_api::{FieldPath, Problems};
use serde_json::{Value, json};

use super::{Rules, check_choice, check_not_negative, refuse_change};
use crate::kinds;
use crate::object::{Json, changed_fields, now, timestamp};
use crate::status::{Failure, Result};

pub(crate) const POD: Rules = Rules {
    finalizer: None,
    default,
    check: |pod, problems| {
        check_spec(
            &pod["spec"],
            &FieldPath::of("spec"),
            &["Always", "OnFailure", "Never"],
            problems,
        )
    },
    check_update,
};

const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

fn default(pod: &mut Value) {
    pod.child("status").set_if_absent("phase", "Pending");
    let spec = pod.child("spec");
    spec.set_if_absent("restartPolicy", "Always");
    spec.set_if_absent("schedulerName", "default-scheduler");
    spec.set_if_absent("terminationGracePeriodSeconds", 30);
    for list in CONTAINER_LISTS {
        let containers = spec
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        for resources in containers.filter_map(|container| container.get_mut("resources")) {
            for (name, limit) in resources["limits"].clone().entries() {
                resources
                    .child("requests")
                    .set_if_absent(name, limit.clone());
            }
        }
    }
}

pub(super) fn check_spec(
    spec: &Value,
    at: &FieldPath,
    restart_policies: &[&str],
    problems: &mut Problems,
) {
    check_choice(
        &spec["restartPolicy"],
        at.child("restartPolicy"),
        restart_policies,
        problems,
    );
    check_not_negative(spec, at, &["activeDeadlineSeconds"], problems);
    if spec["containers"].items().is_empty() {
        problems.error(at.child("containers"), "there is no container", "add one");
    }
    let mut names = HashSet::new();
    for list in CONTAINER_LISTS {
        for (index, container) in spec[list].items().iter().enumerate() {
            let at = || at.child(list).index(index);
            let name = container["name"].text();
            if !is_dns_label(name) {
                let help = "use at most 63 lower-case letters, digits and `-`";
                problems.error(
                    at().child("name"),
                    format!("`{name}` is not a valid name"),
                    help,
                );
            } else if !names.insert(name) {
                problems.error(
                    at().child("name"),
                    format!("two containers are named `{name}`"),
                    "rename one",
                );
            }
            for side in ["limits", "requests"] {
                for (resource, amount) in container["resources"][side].entries() {
                    if amount.text().trim_start().starts_with('-') {
                        let at = at().child("resources").child(side).child(resource);
                        problems.error(
                            at,
                            format!("{} is negative", amount.text()),
                            "use 0 or more",
                        );
                    }
                }
            }
        }
    }
}

fn check_update(old: &Value, new: &Value, problems: &mut Problems) {
    let (old, new) = (&old["spec"], &new["spec"]);
    let is_gated = !old["schedulingGates"].items().is_empty();
    let keeps = |all: &Value, some: &Value| {
        let all: HashSet<&Value> = all.items().iter().collect();
        some.items().iter().all(|item| all.contains(item))
    };
    for field in changed_fields(old, new) {
        let (before, after) = (&old[field], &new[field]);
        let may_change = match field {
            "containers" | "initContainers" => differ_only_in_images(before.items(), after.items()),
            "activeDeadlineSeconds" => {
                before.is_null() || (!after.is_null() && after.as_i64() < before.as_i64())
            }
            "tolerations" => keeps(after, before),
            "schedulingGates" => keeps(before, after),
            "nodeSelector" => is_gated && before.entries().all(|(key, value)| after[key] == *value),
            _ => false,
        };
        if !may_change {
            refuse_change(FieldPath::of("spec").child(field), "Pod", problems);
        }
    }
}

fn differ_only_in_images(old: &[Value], new: &[Value]) -> bool {
    old.len() == new.len()
        && old
            .iter()
            .zip(new)
            .all(|(old, new)| changed_fields(old, new).all(|field| field == "image"))
}

/// Assigns `pod` to `node`, once.
pub(crate) fn bind(pod: &mut Value, node: &str) -> Result<()> {
    let refusal = match pod.at("spec.nodeName").text() {
        _ if pod.is_terminating() => Some("it is being deleted".into()),
        "" if pod.at("spec.schedulingGates").items().is_empty() => None,
        "" => Some("it has scheduling gates".into()),
        assigned => Some(format!("it is already assigned to node \"{assigned}\"")),
    };
    if let Some(why) = refusal {
        return Err(Failure::conflict(&kinds::POD, pod.name(), why));
    }
    pod.child("spec").set("nodeName", node);
    let scheduled =
        json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp(now())});
    let others = pod
        .at("status.conditions")
        .items()
        .iter()
        .filter(|condition| condition["type"] != "PodScheduled");
    let conditions: Value = others.cloned().chain([scheduled]).collect();
    pod.child("status").set("conditions", conditions);
    Ok(())
}
