//! What both formats do to a Pod.

use proa_api::schema::{Reading, Schema};
use proa_api::{FieldPath, Problems};
use serde_json::{Value, json};

use crate::Task;
use crate::read::Node;
use crate::value::items;

pub(crate) const MAIN: &str = "main";
pub(crate) const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];
pub(crate) const CACHING_IS_OFF: &str = "caching is off for this step";
pub(crate) const MOUNTS_A_VOLUME: &str = "it mounts a volume, whose contents may have changed";

fn schema() -> &'static Schema {
    Schema::of("v1", "Pod").expect("Pods have a schema")
}

/// Where a part of a template goes in a Pod.
#[derive(Clone, Copy)]
pub(crate) enum Slot<'a> {
    Metadata,
    Container,
    Spec(&'a str),
    /// The spec of a PersistentVolumeClaim.
    Claim,
}

/// Holds part of a template to the Pod's schema. Text with a placeholder passes for any type.
pub(crate) fn conform(node: &Node<'_>, mut value: Value, slot: Slot<'_>) -> Value {
    // The schema lets through what has `${` in it.
    const MARK: &str = "${";
    each_placeholder(&mut value, &|text| text.insert_str(0, MARK));
    let spec = FieldPath::of("spec");
    let (mut pod, pointer, at) = match slot {
        Slot::Metadata => (
            json!({"metadata": value}),
            "/metadata".into(),
            FieldPath::of("metadata"),
        ),
        Slot::Container => (
            json!({"spec": {"containers": [value]}}),
            "/spec/containers/0".into(),
            spec.child("containers").index(0),
        ),
        Slot::Claim => (
            json!({"spec": {"volumes": [{"ephemeral": {"volumeClaimTemplate": {"spec": value}}}]}}),
            "/spec/volumes/0/ephemeral/volumeClaimTemplate/spec".into(),
            (spec.child("volumes").index(0)).join("ephemeral.volumeClaimTemplate.spec"),
        ),
        Slot::Spec(key) => (
            json!({"spec": {key: value}}),
            format!("/spec/{key}"),
            spec.child(key),
        ),
    };
    let reading = Reading {
        is_template: true,
        ..Reading::default()
    };
    for mut problem in schema().conform_with(&mut pod, reading) {
        problem.field = problem.field.moved(&at, &node.at);
        node.source.problems.borrow_mut().push(problem);
    }
    let mut value = (pod.pointer_mut(&pointer).map(Value::take)).unwrap_or_default();
    each_placeholder(&mut value, &|text| *text = text.replacen(MARK, "", 1));
    value
}

fn each_placeholder(value: &mut Value, edit: &dyn Fn(&mut String)) {
    match value {
        Value::String(text) if text.contains("{{") => edit(text),
        Value::Array(items) => items.iter_mut().for_each(|it| each_placeholder(it, edit)),
        Value::Object(fields) => (fields.values_mut()).for_each(|it| each_placeholder(it, edit)),
        _ => {}
    }
}

/// Gives each filled placeholder its field's type, and drops nulls.
pub(crate) fn conform_pod(pod: &mut Value) -> Problems {
    schema().conform(pod)
}

pub(crate) fn check_rendered(pod: &mut Value) -> Result<(), String> {
    match conform_pod(pod) {
        problems if problems.has_errors() => Err(format!("its Pod is not valid: {problems}")),
        _ => Ok(()),
    }
}

/// Appends to a list, which is made if it is absent.
pub(crate) fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

pub(crate) fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.iter().flat_map(|list| items(&spec[list]))
}

/// The names of the volumes that a container uses.
pub(crate) fn mounted(container: &Value) -> impl Iterator<Item = &str> {
    let lists = ["volumeMounts", "volumeDevices"].map(|list| items(&container[list]));
    lists
        .into_iter()
        .flatten()
        .flat_map(|it| it["name"].as_str())
}

/// Whether a volume holds data from outside the step's definition and inputs.
pub(crate) fn is_lasting(volume: &Value) -> bool {
    let passing = [
        "name",
        "emptyDir",
        "ephemeral",
        "secret",
        "configMap",
        "downwardAPI",
        "projected",
    ];
    let mut keys = volume.as_object().into_iter().flat_map(|it| it.keys());
    keys.any(|key| !passing.contains(&key.as_str()))
}

/// A whole Pod, with only the volumes that it mounts, and the run's own claims among them.
pub(crate) fn assemble(task: &Task, metadata: Value, mut spec: Value) -> Value {
    let facts = &task.run.facts;
    let mut volumes = Value::Null;
    for name in containers(&spec).flat_map(mounted) {
        let is_it = |volume: &&Value| volume["name"] == name;
        let own = items(&spec["volumes"]).iter().find(is_it).cloned();
        let claim = || {
            let claim = facts.claims.get(name)?;
            Some(json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}))
        };
        if !items(&volumes).iter().any(|volume| is_it(&volume))
            && let Some(volume) = own.or_else(claim)
        {
            push(&mut volumes, volume);
        }
    }
    spec["volumes"] = volumes;
    spec["restartPolicy"] = "Never".into();
    if spec["serviceAccountName"].is_null() {
        spec["serviceAccountName"] = facts.service_account.clone().into();
    }
    let metadata = json!({"labels": metadata["labels"], "annotations": metadata["annotations"]});
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata});
    pod["spec"] = spec;
    pod
}

/// Kubernetes' strategic merge, for the lists that a Pod's spec has.
pub(crate) fn merge(target: &mut Value, patch: Value) {
    let (Value::Object(fields), Value::Object(_)) = (&mut *target, &patch) else {
        return *target = patch;
    };
    let Value::Object(patch) = patch else { return };
    for (name, patch) in patch {
        let key = match name.as_str() {
            "containers" | "initContainers" | "volumes" | "env" | "imagePullSecrets" => "name",
            "resourceClaims" | "schedulingGates" => "name",
            "volumeMounts" => "mountPath",
            "volumeDevices" => "devicePath",
            "ports" => "containerPort",
            "hostAliases" => "ip",
            "topologySpreadConstraints" => "topologyKey",
            _ => "",
        };
        match (fields.entry(name).or_insert(Value::Null), patch) {
            (Value::Array(list), Value::Array(patches)) if !key.is_empty() => {
                for patch in patches {
                    match list.iter_mut().find(|item| item[key] == patch[key]) {
                        Some(item) => merge(item, patch),
                        None => list.push(patch),
                    }
                }
            }
            (field, patch) => merge(field, patch),
        }
    }
}
