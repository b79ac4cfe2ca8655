//! Reads what a workflow says outside its templates: its name, parameters, claims and limits.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{container, interface};
use crate::pipeline::Settings;
use crate::read::Node;
use crate::step::kube::{self, Slot};
use crate::value::{self, items};
use crate::{Kind, Parameter};

pub(super) fn check_fields(root: &Node<'_>) -> Option<()> {
    root.only(&["apiVersion", "kind", "metadata", "spec", "status"]);
    (root.get("apiVersion")).choice(&[("argoproj.io/v1alpha1", ())]);
    if root.get("kind").required("write `kind: Workflow`")? != "Workflow" {
        (root.get("kind")).unsupported("an Argo object of this kind", "use a `Workflow`");
        return None;
    }
    let spec = root.get("spec");
    let applied = [
        "entrypoint",
        "templates",
        "arguments",
        "onExit",
        "serviceAccountName",
        "parallelism",
        "activeDeadlineSeconds",
        "retryStrategy",
        "volumes",
        "volumeClaimTemplates",
        "podMetadata",
        "podSpecPatch",
        "podPriorityClassName",
        // Met as they are: a Pod goes when its log is kept, and a run's history stays.
        "ttlStrategy",
        "ttlSecondsAfterFinished",
        "podGC",
        "archiveLogs",
    ];
    let idle = [
        "podDisruptionBudget",
        "volumeClaimGC",
        "artifactGC",
        "artifactRepositoryRef",
        "priority",
        "metrics",
        "executor",
        "workflowMetadata",
    ];
    let refused = [
        "workflowTemplateRef",
        "templateDefaults",
        "synchronization",
        "hooks",
        "suspend",
        "shutdown",
    ];
    spec.only(
        &[
            &applied[..],
            &container::workflow_pod_fields()[..],
            &idle,
            &refused,
        ]
        .concat(),
    );
    for field in idle.iter().filter_map(|key| spec.get(key).given()) {
        field.warn("this has no effect", "remove it");
    }
    for key in refused {
        (spec.get(key)).unsupported(&format!("`{key}`"), "write the workflow without it");
    }
    Some(())
}

pub(super) fn settings(metadata: &Node<'_>, spec: &Node<'_>) -> Settings {
    let annotation = metadata.get("annotations");
    let annotation = annotation
        .get("pipelines.kubeflow.org/pipeline_spec")
        .word();
    // It only describes, so a damaged one is as good as none.
    let declared = (annotation.and_then(|text| Kind::Struct.read(&text))).unwrap_or_default();
    let generated = || {
        Some(
            metadata
                .get("generateName")
                .word()?
                .trim_end_matches('-')
                .into(),
        )
    };
    let claims = spec
        .get("volumeClaimTemplates")
        .items()
        .into_iter()
        .filter_map(|claim| {
            claim.only(&["apiVersion", "kind", "metadata", "spec"]);
            let name = claim.get("metadata").mostly(&["name"]).get("name");
            let spec = claim.get("spec");
            if !spec.exists() || value::mentions(spec.value, "{{") {
                spec.error(
                    "the claim needs a `spec` with no variables",
                    "write its values out",
                );
            }
            let conformed = kube::conform(&spec, spec.spelled(), Slot::Claim);
            Some((name.required("name the claim")?, conformed))
        });
    Settings {
        name: (metadata.get("name").word().or_else(generated)).unwrap_or_default(),
        description: declared["description"].as_str().unwrap_or_default().into(),
        parameters: parameters(&spec.get("arguments"), items(&declared["inputs"])),
        root: None,
        service_account: spec.get("serviceAccountName").word(),
        deadline: spec.get("activeDeadlineSeconds").duration(),
        parallelism: spec.get("parallelism").limit(),
        claims: claims.collect(),
    }
}

fn parameters(arguments: &Node<'_>, declared: &[Value]) -> Vec<Parameter> {
    arguments.only(&["parameters", "artifacts"]);
    for artifact in arguments.get("artifacts").items() {
        artifact.unsupported("an artifact for the whole workflow", "fetch it in a step");
    }
    let declared: BTreeMap<_, _> = declared
        .iter()
        .map(|it| (it["name"].as_str(), it))
        .collect();
    let read = |(name, node): (String, Node<'_>)| {
        let declared = declared
            .get(&Some(name.as_str()))
            .copied()
            .unwrap_or(&Value::Null);
        let kind = match declared["type"].as_str() {
            Some("Integer" | "int") => Kind::Integer,
            Some("Float" | "float") => Kind::Double,
            Some("Boolean" | "Bool" | "bool") => Kind::Boolean,
            Some("JsonArray" | "List" | "list") => Kind::List,
            Some("JsonObject" | "Dict" | "dict") => Kind::Struct,
            _ => Kind::String,
        };
        let default = interface::default(&node).map(|(_, text)| Value::from(text));
        Parameter {
            name,
            kind,
            is_required: default.is_none() && declared["optional"] != true,
            default,
        }
    };
    interface::named(&arguments.get("parameters"))
        .into_iter()
        .map(read)
        .collect()
}
