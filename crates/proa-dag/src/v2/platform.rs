//! Applies an executor's Kubernetes settings, as `settings` read them, to its Pod.
//!
//! An entry whose parameter is None is left out. Nulls are dropped when the Pod is checked.

use proa_api::metadata::is_dns_label;
use serde_json::{Value, json};

use crate::Task;
use crate::step::kube::{merge, push};
use crate::step::sample::UNKNOWN;
use crate::value::{self, items};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// The parts of a Pod. All three are maps.
pub(super) struct Draft {
    pub metadata: Value,
    pub spec: Value,
    pub main: Value,
}

pub(super) fn apply(settings: &Value, task: &Task, pod: &mut Draft) -> Result<(), String> {
    let entries = Entries { settings, task };
    volumes(&entries, pod)?;
    variables(&entries, pod)?;
    placement(&entries, pod)?;
    for entry in entries.of("imagePullSecret") {
        if let Some(name) = entries.name(entry, "secretName")? {
            push(&mut pod.spec["imagePullSecrets"], json!({"name": name}));
        }
    }
    for entry in entries.of("podResourceClaims") {
        for claim in entries.objects(entry, "resourceClaimJson")? {
            let name = format!("claim-{}", items(&pod.spec["resourceClaims"]).len());
            let mut claim = camel_case(claim);
            if claim["name"].is_null() {
                claim["name"] = name.into();
            }
            let reference = json!({"name": claim["name"]});
            push(&mut pod.main["resources"]["claims"], reference);
            push(&mut pod.spec["resourceClaims"], claim);
        }
    }
    for mut container in entries.of("initContainers").iter().cloned() {
        for mount in container["volumeMounts"]
            .as_array_mut()
            .into_iter()
            .flatten()
        {
            *mount = json!({"name": mount["volumeName"], "mountPath": mount["mountPath"]});
        }
        push(&mut pod.spec["initContainers"], container);
    }
    if settings["podMetadata"].is_object() {
        pod.metadata = settings["podMetadata"].clone();
    }
    if !entries.of("fieldPathAsEnv").is_empty() {
        // Upstream gives every Pod these, and its samples read them.
        let facts = &task.run.facts;
        let own = json!({
            "labels": {"pipeline/runid": facts.uid},
            "annotations": {"pipelines.kubeflow.org/run_name": facts.display_name},
        });
        merge(&mut pod.metadata, own);
    }
    pod.main["imagePullPolicy"] = settings["imagePullPolicy"].clone();
    pod.main["securityContext"] = settings["securityContext"].clone();
    if value::text(&settings["activeDeadlineSeconds"]) != "0" {
        pod.spec["activeDeadlineSeconds"] = settings["activeDeadlineSeconds"].clone();
    }
    Ok(())
}

struct Entries<'a> {
    settings: &'a Value,
    task: &'a Task,
}

impl<'a> Entries<'a> {
    fn of(&self, list: &str) -> &'a [Value] {
        items(&self.settings[list])
    }

    fn parameter(&self, source: &Value) -> Result<Value, String> {
        let Some(name) = source["input"].as_str() else {
            return Ok(source["constant"].clone());
        };
        let value = self.task.bound.parameters.get(name);
        let setting = name.split(' ').next().unwrap_or_default();
        (value.map(|value| (**value).clone()))
            .ok_or_else(|| format!("the task that was to give its `{setting}` a value gave none"))
    }

    /// A name that is given as `field`, or as its parameter.
    fn name(&self, entry: &Value, field: &str) -> Result<Option<String>, String> {
        let name = match entry.get(format!("{field}Parameter")) {
            Some(source) => self.parameter(source)?,
            None => entry[field].clone(),
        };
        Ok(Some(value::text(&name).into_owned()).filter(|name| !name.is_empty()))
    }

    /// The object or the objects in the parameter `field`; without one, the entry itself.
    fn objects(&self, entry: &Value, field: &str) -> Result<Vec<Value>, String> {
        let Some(source) = entry.get(field) else {
            return Ok(vec![entry.clone()]);
        };
        let given = match self.parameter(source)? {
            Value::String(text) if text == UNKNOWN => Value::Null,
            Value::String(text) => serde_json::from_str(&text).unwrap_or(text.into()),
            other => other,
        };
        let list = match given {
            Value::Null => Vec::new(),
            Value::Array(list) => list,
            one => vec![one],
        };
        match list.iter().find(|it| !it.is_object()) {
            Some(odd) => Err(format!(
                "its `{field}` needs a dict, not {}",
                value::brief(odd)
            )),
            None => Ok(list.into_iter().filter(|it| *it != json!({})).collect()),
        }
    }
}

/// Python's Kubernetes models spell their fields in snake_case.
fn camel_case(value: Value) -> Value {
    let respell = |key: String| {
        let mut words = key.split('_');
        let mut out = words.next().unwrap_or_default().to_owned();
        for mut letters in words.map(str::chars) {
            out.extend(letters.next().map(|first| first.to_ascii_uppercase()));
            out.extend(letters);
        }
        out
    };
    match value {
        Value::Array(items) => items.into_iter().map(camel_case).collect(),
        Value::Object(fields) => (fields.into_iter())
            .map(|(key, field)| (respell(key), camel_case(field)))
            .collect(),
        other => other,
    }
}

/// Mounts a volume under the name that init containers know it by, if that is free and valid.
fn mount(pod: &mut Draft, entry: &Value, wanted: &str, kind: &str, source: Value) {
    let volumes = items(&pod.spec["volumes"]);
    let is_named = entry["volumeName"].is_string();
    let same =
        (volumes.iter()).find(|it| it[kind] == source && (!is_named || it["name"] == wanted));
    let name = match same {
        Some(volume) => volume["name"].clone(),
        None => {
            let is_free = is_dns_label(wanted) && volumes.iter().all(|it| it["name"] != wanted);
            let name = match is_free {
                true => json!(wanted),
                false => json!(format!("kfp-volume-{}", volumes.len())),
            };
            push(
                &mut pod.spec["volumes"],
                json!({"name": name, kind: source}),
            );
            name
        }
    };
    let mount = json!({"name": name, "mountPath": entry["mountPath"], "subPath": entry["subPath"]});
    push(&mut pod.main["volumeMounts"], mount);
}

fn volumes(entries: &Entries<'_>, pod: &mut Draft) -> Result<(), String> {
    let own_name = |entry: &Value| value::text(&entry["volumeName"]).into_owned();
    for entry in entries.of("emptyDirMounts") {
        let source = json!({"medium": entry["medium"], "sizeLimit": entry["sizeLimit"]});
        mount(pod, entry, &own_name(entry), "emptyDir", source);
    }
    for entry in entries.of("genericEphemeralVolume") {
        let class = entry.get("storageClassName").cloned().unwrap_or(json!(""));
        let source = json!({"volumeClaimTemplate": {"metadata": entry["metadata"], "spec": {
            "accessModes": entry["accessModes"],
            "resources": {"requests": {"storage": entry["size"]}},
            "storageClassName": (entry["defaultStorageClass"] != true).then_some(class),
        }}});
        mount(pod, entry, &own_name(entry), "ephemeral", source);
    }
    if let Some(memory) = entries.settings.get("enabledSharedMemory") {
        let size = memory.get("size").filter(|size| **size != "");
        let source = json!({"medium": "Memory", "sizeLimit": size});
        let entry = json!({"volumeName": own_name(memory), "mountPath": "/dev/shm"});
        mount(pod, &entry, &own_name(memory), "emptyDir", source);
    }
    for (list, field, kind, key) in [
        ("pvcMount", "pvcName", "persistentVolumeClaim", "claimName"),
        ("secretAsVolume", "secretName", "secret", "secretName"),
        ("configMapAsVolume", "configMapName", "configMap", "name"),
    ] {
        for entry in entries.of(list) {
            if let Some(name) = entries.name(entry, field)? {
                let mut source = json!({key: name});
                if entry["optional"] == true {
                    source["optional"] = true.into();
                }
                mount(pod, entry, &name, kind, source);
            }
        }
    }
    Ok(())
}

fn variables(entries: &Entries<'_>, pod: &mut Draft) -> Result<(), String> {
    for kind in ["secret", "configMap"] {
        for entry in entries.of(&format!("{kind}AsEnv")) {
            let Some(name) = entries.name(entry, &format!("{kind}Name"))? else {
                continue;
            };
            for pair in items(&entry["keyToEnv"]) {
                let key = &pair[format!("{kind}Key")];
                let reference = json!({"name": name, "key": key, "optional": entry["optional"]});
                let from = json!({format!("{kind}KeyRef"): reference});
                push(
                    &mut pod.main["env"],
                    json!({"name": pair["envVar"], "valueFrom": from}),
                );
            }
        }
    }
    for entry in entries.of("fieldPathAsEnv") {
        let from = json!({"fieldRef": {"fieldPath": entry["fieldPath"]}});
        push(
            &mut pod.main["env"],
            json!({"name": entry["name"], "valueFrom": from}),
        );
    }
    Ok(())
}

fn placement(entries: &Entries<'_>, pod: &mut Draft) -> Result<(), String> {
    let selector = &entries.settings["nodeSelector"];
    pod.spec["nodeSelector"] = selector["labels"].clone();
    if selector.get("nodeSelectorJson").is_some() {
        for labels in entries.objects(selector, "nodeSelectorJson")? {
            merge(&mut pod.spec["nodeSelector"], labels);
        }
    }
    for entry in entries.of("tolerations") {
        for toleration in entries.objects(entry, "tolerationJson")? {
            push(&mut pod.spec["tolerations"], camel_case(toleration));
        }
    }
    for entry in entries.of("nodeAffinity") {
        let term = json!({
            "matchExpressions": entry["matchExpressions"],
            "matchFields": entry["matchFields"],
        });
        let affinities = match entry.get("weight") {
            _ if entry.get("nodeAffinityJson").is_some() => {
                entries.objects(entry, "nodeAffinityJson")?
            }
            Some(weight) => vec![json!({PREFERRED: [{"weight": weight, "preference": term}]})],
            None => vec![json!({REQUIRED: {"nodeSelectorTerms": [term]}})],
        };
        for affinity in affinities.into_iter().map(camel_case) {
            let mut keys = affinity.as_object().into_iter().flat_map(|it| it.keys());
            if let Some(odd) = keys.find(|key| ![REQUIRED, PREFERRED].contains(&key.as_str())) {
                return Err(format!(
                    "its `nodeAffinityJson` has an unknown field, `{odd}`"
                ));
            }
            for term in items(&affinity[REQUIRED]["nodeSelectorTerms"]) {
                let required = &mut pod.spec["affinity"]["nodeAffinity"][REQUIRED];
                push(&mut required["nodeSelectorTerms"], term.clone());
            }
            for term in items(&affinity[PREFERRED]) {
                push(
                    &mut pod.spec["affinity"]["nodeAffinity"][PREFERRED],
                    term.clone(),
                );
            }
        }
    }
    for entry in entries.of("podAffinity") {
        let selector = |of: &str| {
            let labels = entry.get(format!("match{of}Labels"));
            let expressions = entry.get(format!("match{of}Expressions"));
            (labels.or(expressions))
                .map(|_| json!({"matchLabels": labels, "matchExpressions": expressions}))
        };
        let term = json!({
            "labelSelector": selector("Pod"),
            "namespaceSelector": selector("Namespace"),
            "namespaces": entry["namespaces"],
            "topologyKey": entry["topologyKey"],
        });
        let side = match entry["anti"] == true {
            true => &mut pod.spec["affinity"]["podAntiAffinity"],
            false => &mut pod.spec["affinity"]["podAffinity"],
        };
        match entry.get("weight") {
            Some(weight) => push(
                &mut side[PREFERRED],
                json!({"weight": weight, "podAffinityTerm": term}),
            ),
            None => push(&mut side[REQUIRED], term),
        }
    }
    Ok(())
}
