//! The inputs and outputs that a template declares. Every parameter is text.

use std::collections::BTreeSet;

use super::Workflow;
use super::variables::Variables;
use crate::Kind;
use crate::model::{ArtifactPort, Interface, Port};
use crate::read::Node;
use crate::step::pod::METRICS;
use crate::template::{Lookup, Shape, Template};
use crate::value::shorten;

/// Where Argo can fetch an artifact from, or put one.
const LOCATIONS: [&str; 8] = [
    "s3",
    "gcs",
    "azure",
    "oss",
    "hdfs",
    "http",
    "git",
    "artifactory",
];

/// The items of a list by their names, each of which is there once.
pub(super) fn named<'a>(list: &Node<'a>) -> Vec<(String, Node<'a>)> {
    let mut seen = BTreeSet::new();
    let name = |item: Node<'a>| {
        let name = item.get("name").required("give it a name")?;
        if !seen.insert(name.clone()) {
            let message = format!("`{}` is given twice", shorten(&name));
            item.get("name").error(message, "rename or remove one");
        }
        Some((name, item))
    };
    list.items().into_iter().filter_map(name).collect()
}

/// Any scalar as it was written, and a list or a map as JSON.
pub(super) fn text(node: &Node<'_>) -> Option<String> {
    match node.value.is_array() || node.value.is_object() {
        true => Some(node.value.to_string()),
        false => node.text(),
    }
}

/// A parameter's own value, with its place.
pub(super) fn default<'a>(parameter: &Node<'a>) -> Option<(Node<'a>, String)> {
    parameter.only(&[
        "name",
        "value",
        "default",
        "description",
        "enum",
        "valueFrom",
    ]);
    let help = "give a `value`, or mount the ConfigMap in the step";
    (parameter.get("valueFrom")).unsupported("`valueFrom` in an input", help);
    let node = (parameter.get("value").given()).unwrap_or_else(|| parameter.get("default"));
    text(&node).map(|text| (node, text))
}

pub(super) fn input(parameter: &Node<'_>, lookup: Lookup<'_>) -> Port {
    let literals = parameter.get("enum").items();
    Port {
        kind: Some(Kind::String),
        default: default(parameter).map(|(_, text)| Shape::Text(Template::parse(&text, lookup))),
        is_optional: false,
        literals: literals.iter().filter_map(text).map(Into::into).collect(),
    }
}

/// Refuses the sources of an artifact that a step must fetch itself.
pub(super) fn check_source(artifact: &Node<'_>, own: &[&str]) {
    artifact.only(
        &[
            own,
            &["name", "raw", "optional", "archive", "subPath"],
            &LOCATIONS,
        ]
        .concat(),
    );
    artifact.get("raw").only(&["data"]);
    for key in LOCATIONS {
        (artifact.get(key)).unsupported(&format!("an artifact from `{key}`"), "fetch it in a step");
    }
    (artifact.get("subPath")).unsupported("`subPath`", "take the whole artifact");
}

fn port(is_optional: bool) -> ArtifactPort {
    ArtifactPort {
        title: "system.Artifact".into(),
        version: "0.0.1".into(),
        is_list: false,
        is_optional,
    }
}

pub(super) fn inputs(template: &Node<'_>, workflow: &Workflow<'_>) -> Interface {
    let (node, variables) = (template.get("inputs"), Variables::new(workflow));
    let mut inputs = Interface::default();
    for (name, parameter) in named(&node.only(&["parameters", "artifacts"]).get("parameters")) {
        let port = input(&parameter, &|text| variables.hole(&parameter, text));
        inputs.parameters.insert(name, port);
    }
    let is_group = template.get("dag").exists() || template.get("steps").exists();
    for (name, artifact) in named(&node.get("artifacts")) {
        check_source(&artifact, &["path", "mode", "recurseMode"]);
        artifact.check_file_name(&name);
        if let Some(mode) = artifact.get("mode").given() {
            mode.warn("this has no effect", "run `chmod` on a copy in the step");
        }
        let raw = artifact.get("raw");
        if is_group {
            raw.unsupported(
                "`raw` in a group's inputs",
                "pass it as the task's argument",
            );
        }
        let is_optional = artifact.get("optional").flag() || raw.exists();
        inputs.artifacts.insert(name, port(is_optional));
    }
    inputs
}

pub(super) fn outputs(template: &Node<'_>) -> Interface {
    let node = template.get("outputs");
    let mut outputs = Interface::default();
    let idle = |node: Node<'_>| {
        let help = "remove it; outputs stay with their run, in proa's store";
        (node.given()).inspect(|node| node.warn("this has no effect", help));
    };
    for (name, parameter) in named(&node.only(&["parameters", "artifacts"]).get("parameters")) {
        parameter.only(&["name", "value", "valueFrom", "description", "globalName"]);
        parameter.check_file_name(&name);
        if name == super::RESULT {
            parameter.error("this name stands for the step's log", "rename the output");
        }
        idle(parameter.get("globalName"));
        outputs.parameters.insert(name, Port::default());
    }
    for (name, artifact) in named(&node.get("artifacts")) {
        let elsewhere = [&LOCATIONS[..], &["globalName", "artifactGC"]].concat();
        artifact.only(
            &[
                &["name", "path", "from", "optional", "archive"],
                &elsewhere[..],
            ]
            .concat(),
        );
        artifact.check_file_name(&name);
        elsewhere.iter().for_each(|key| idle(artifact.get(key)));
        // Upstream's server makes these two optional.
        let is_for_display = [METRICS, "mlpipeline-ui-metadata"].contains(&name.as_str());
        let is_optional = artifact.get("optional").flag() || is_for_display;
        outputs.artifacts.insert(name, port(is_optional));
    }
    outputs
}
