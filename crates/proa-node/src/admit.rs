//! Adapts a new Pod to this machine. Malformed parts are left for validation to refuse.

use k8s_openapi::api::core::v1::NodeSelector;
use proa_api::json::text_of;
use proa_api::resources::{self, Amounts};
use proa_api::{keys, quantity};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::NODE_NAME;
use crate::machine::Machine;

const LISTS: [&str; 2] = ["initContainers", "containers"];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub fn asks_to_fit(metadata: &Value) -> bool {
    metadata["annotations"][keys::FIT]
        .as_str()
        .is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

pub fn adjust(spec: &mut Value, machine: &Machine, fit: bool) {
    if fit {
        shrink_requests(spec, machine);
        drop_placement(spec, machine);
    }
    add_default_cpu(spec, machine);
}

/// The object under `key`, put there if something else or nothing is.
pub fn object_at<'a>(parent: &'a mut Value, key: &str) -> &'a mut Map<String, Value> {
    if !parent.is_object() {
        *parent = Map::new().into();
    }
    if !parent[key].is_object() {
        parent[key] = Map::new().into();
    }
    parent[key]
        .as_object_mut()
        .expect("it was just made an object")
}

/// A quantity of `resource`, written as text or as a number.
pub fn amount(resource: &str, value: &Value) -> Result<i64, quantity::Error> {
    let text = text_of(value);
    if resource == "cpu" {
        quantity::milli(&text)
    } else {
        quantity::units(&text)
    }
}

fn request(owner: &Value, resource: &str) -> Option<i64> {
    let written = ["requests", "limits"]
        .into_iter()
        .find_map(|list| owner["resources"][list].get(resource))?;
    Some(amount(resource, written).unwrap_or(0).max(0))
}

/// Calls `visit` with each container, and whether it runs for the Pod's whole life.
fn each_container(spec: &mut Value, mut visit: impl FnMut(&mut Value, bool)) {
    for list in LISTS {
        let containers = spec
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        for container in containers.filter(|container| container.is_object()) {
            let lasts = list == "containers" || container["restartPolicy"] == "Always";
            visit(container, lasts);
        }
    }
}

/// A default never makes a Pod too big for the machine.
fn add_default_cpu(spec: &mut Value, machine: &Machine) {
    if request(spec, "cpu").is_some() {
        return;
    }
    let (mut left, mut silent) = (machine.has("cpu"), 0);
    each_container(spec, |container, _| match request(container, "cpu") {
        Some(asked) => left = left.saturating_sub(asked),
        None => silent += 1,
    });
    let default =
        quantity::format_milli(machine.default_milli_cpu.min(left.max(0) / silent.max(1)));
    each_container(spec, |container, _| {
        if request(container, "cpu").is_none() {
            object_at(&mut container["resources"], "requests")
                .insert("cpu".into(), default.as_str().into());
        }
    });
}

/// Containers are served in order, each from what the ones beside it have left.
fn shrink_requests(spec: &mut Value, machine: &Machine) {
    if let Some(spec) = spec.as_object_mut() {
        spec.remove("overhead");
    }
    shrink(spec, &mut machine.capacity.clone());
    let mut left = machine.capacity.clone();
    each_container(spec, |container, lasts| match lasts {
        true => shrink(container, &mut left),
        false => shrink(container, &mut left.clone()),
    });
}

fn shrink(owner: &mut Value, left: &mut Amounts) {
    let lists = ["requests", "limits"].map(|list| owner["resources"][list].as_object());
    let names: std::collections::BTreeSet<String> = lists
        .into_iter()
        .flatten()
        .flat_map(Map::keys)
        .cloned()
        .collect();
    for name in names {
        let asked = request(owner, &name).unwrap_or(0);
        let available = left.entry(name.clone()).or_default();
        let granted = asked.min(*available);
        *available -= granted;
        for list in ["requests", "limits"]
            .into_iter()
            .filter(|_| granted < asked)
        {
            let Some(list) = owner["resources"]
                .get_mut(list)
                .and_then(Value::as_object_mut)
            else {
                continue;
            };
            if list.remove(&name).is_some() && granted > 0 {
                list.insert(name.clone(), resources::format(&name, granted).into());
            }
        }
    }
}

fn drop_placement(spec: &mut Value, machine: &Machine) {
    if let Some(selector) = spec.get_mut("nodeSelector").and_then(Value::as_object_mut) {
        selector.retain(|key, value| machine.has_label(key, value.as_str().unwrap_or_default()));
    }
    if let Some(affinity) = spec
        .pointer_mut("/affinity/nodeAffinity")
        .and_then(Value::as_object_mut)
    {
        affinity.retain(|key, value| {
            key != REQUIRED || NodeSelector::deserialize(&*value).is_ok_and(|s| machine.matches(&s))
        });
    }
    if let Some(spec) = spec.as_object_mut() {
        spec.retain(|key, value| key != "nodeName" || value == NODE_NAME);
    }
}
