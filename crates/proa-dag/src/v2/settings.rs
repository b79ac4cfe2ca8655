//! Reads one executor's part of the Kubernetes platform document.
//!
//! The result has only known fields, in camelCase. Each parameter in it is `{"constant": VALUE}`
//! or `{"input": NAME}`, where the name is that of an argument which every task adds.

use serde_json::{Map, Value, json};

use crate::read::Node;
use crate::value::{mentions, tidy};

/// Settings that are lists, then those that are maps with fields of their own. `!` marks a
/// required field.
const LISTS: &[(&str, &str)] = &[
    (
        "secretAsVolume",
        "secretName secretNameParameter !mountPath optional",
    ),
    (
        "secretAsEnv",
        "secretName secretNameParameter keyToEnv optional",
    ),
    (
        "configMapAsVolume",
        "configMapName configMapNameParameter !mountPath optional",
    ),
    (
        "configMapAsEnv",
        "configMapName configMapNameParameter keyToEnv optional",
    ),
    ("keyToEnv", "secretKey configMapKey !envVar"),
    (
        "pvcMount",
        "!mountPath subPath pvcNameParameter constant componentInputParameter taskOutputParameter",
    ),
    ("imagePullSecret", "secretName secretNameParameter"),
    ("fieldPathAsEnv", "!name !fieldPath"),
    (
        "tolerations",
        "key operator value effect tolerationSeconds tolerationJson",
    ),
    (
        "genericEphemeralVolume",
        "!volumeName !mountPath accessModes !size defaultStorageClass storageClassName metadata",
    ),
    (
        "nodeAffinity",
        "matchExpressions matchFields weight nodeAffinityJson",
    ),
    (
        "podAffinity",
        "matchPodExpressions matchPodLabels !topologyKey namespaces matchNamespaceExpressions matchNamespaceLabels weight anti",
    ),
    ("emptyDirMounts", "!volumeName !mountPath medium sizeLimit"),
    (
        "initContainers",
        "!name !image command args env volumeMounts restartPolicy resources",
    ),
    ("env", "!name value"),
    ("volumeMounts", "!volumeName !mountPath"),
    (
        "podResourceClaims",
        "resourceClaimTemplateName resourceClaimJson",
    ),
];
const MAPS: &[(&str, &str)] = &[
    (
        "",
        "secretAsVolume secretAsEnv configMapAsVolume configMapAsEnv pvcMount imagePullSecret fieldPathAsEnv tolerations genericEphemeralVolume nodeAffinity podAffinity emptyDirMounts initContainers podResourceClaims nodeSelector podMetadata enabledSharedMemory securityContext imagePullPolicy activeDeadlineSeconds",
    ),
    ("nodeSelector", "labels nodeSelectorJson"),
    ("podMetadata", "labels annotations"),
    ("metadata", "labels annotations"),
    ("enabledSharedMemory", "volumeName size"),
    ("securityContext", "runAsUser runAsGroup runAsNonRoot"),
];

type Hoisted<'a> = Vec<(String, Node<'a>)>;

pub(super) fn read<'a>(node: &Node<'a>, hoisted: &mut Hoisted<'a>) -> Value {
    field(node, "", hoisted)
}

fn field<'a>(node: &Node<'a>, name: &str, hoisted: &mut Hoisted<'a>) -> Value {
    let fields = |table: &[(&str, &'static str)]| Some(table.iter().find(|it| it.0 == name)?.1);
    if let Some(fields) = fields(LISTS) {
        let entries = node.items().into_iter();
        entries
            .map(|it| message(&it, name, fields, hoisted))
            .collect()
    } else if let Some(fields) = fields(MAPS) {
        message(node, name, fields, hoisted)
    } else if ["optional", "anti", "defaultStorageClass"].contains(&name) {
        node.flag().into()
    } else {
        // The Pod's schema checks these where they end up.
        node.spelled()
    }
}

fn message<'a>(node: &Node<'a>, name: &str, fields: &str, hoisted: &mut Hoisted<'a>) -> Value {
    let known: Vec<&str> = fields.split(' ').map(|it| it.trim_matches('!')).collect();
    node.only(&known);
    for required in fields.split(' ').filter_map(|it| it.strip_prefix('!')) {
        node.get(required).required("give it a value");
    }
    let mut out = Map::new();
    for (key, child) in node.entries() {
        let value = match node.known_as(key, &known).filter(|_| child.exists()) {
            None | Some("constant" | "componentInputParameter" | "taskOutputParameter") => continue,
            Some(key) if key.ends_with("Parameter") || key.ends_with("Json") => {
                (key.into(), parameter(&child, name, hoisted))
            }
            Some(key) => (key.into(), field(&child, key, hoisted)),
        };
        out.extend([value]);
    }
    if name == "pvcMount" && !out.contains_key("pvcNameParameter") {
        let claim = match node.get("constant").word() {
            Some(claim) => json!({"constant": claim}),
            None => parameter(node, name, hoisted),
        };
        out.insert("pvcNameParameter".into(), claim);
    }
    out.into()
}

fn parameter<'a>(node: &Node<'a>, setting: &str, hoisted: &mut Hoisted<'a>) -> Value {
    let constant = node.get("runtimeValue").get("constant");
    if constant.exists() && !mentions(constant.value, "{{") {
        return json!({"constant": tidy(constant.value.clone())});
    }
    let name = format!("{setting} {}", hoisted.len() + 1);
    hoisted.push((name.clone(), node.clone()));
    json!({"input": name})
}
