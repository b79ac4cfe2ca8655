//! The inputs and outputs that a component declares.

use serde_json::Value;

use super::placeholder;
use crate::model::{ArtifactPort, Interface, Port};
use crate::read::Node;
use crate::step::pod::EXECUTOR_OUTPUT;
use crate::template::Shape;
use crate::value::{self, tidy};
use crate::{Kind, Parameter};

/// Names what the compiler threads through groups. The types that it gives them are often wrong.
const THREADED: &str = "pipelinechannel--";

fn kind(node: &Node<'_>) -> Option<Kind> {
    let current = node.get("parameterType");
    if let Some(old) = node.get("type").given().filter(|_| !current.exists()) {
        return old.choice(&[
            ("STRING", Kind::String),
            ("INT", Kind::Integer),
            ("DOUBLE", Kind::Double),
        ]);
    }
    current.required("give a type such as `STRING`");
    current.choice(&[
        ("STRING", Kind::String),
        ("NUMBER_INTEGER", Kind::Integer),
        ("NUMBER_DOUBLE", Kind::Double),
        ("BOOLEAN", Kind::Boolean),
        ("LIST", Kind::List),
        ("STRUCT", Kind::Struct),
        ("TASK_FINAL_STATUS", Kind::FinalStatus),
        ("TASK_CONFIG", Kind::TaskConfig),
    ])
}

/// A constant, in which a bare number is text where text is declared.
pub(super) fn constant(node: &Node<'_>, kind: Option<Kind>) -> Value {
    match kind {
        Some(Kind::String) if node.value.is_number() || node.value.is_boolean() => {
            node.text().into()
        }
        _ => tidy(node.value.clone()),
    }
}

pub(super) fn inputs(component: &Node<'_>, is_group: bool, has_workspace: bool) -> Interface {
    let definitions = component.get("inputDefinitions");
    let mut inputs = artifacts(&definitions);
    for (name, node) in definitions.get("parameters").entries() {
        node.mostly(&[
            "parameterType",
            "type",
            "defaultValue",
            "isOptional",
            "description",
            "literals",
        ]);
        let kind = kind(&node).filter(|_| !(is_group && name.starts_with(THREADED)));
        let default = node.get("defaultValue").given().map(|node| {
            let value = constant(&node, kind);
            if let Some(kind) = kind.filter(|kind| !kind.fits(&value)) {
                node.error(kind.misfit(&value), kind.help());
            }
            Shape::of(&value, &|text| placeholder::fact(text, has_workspace))
        });
        let literals = node.get("literals").items();
        let port = Port {
            kind,
            default,
            is_optional: node.get("isOptional").flag() || kind == Some(Kind::TaskConfig),
            literals: literals.iter().map(|it| constant(it, kind)).collect(),
        };
        inputs.parameters.insert(name.into(), port);
    }
    inputs
}

pub(super) fn outputs(component: &Node<'_>, is_group: bool) -> Interface {
    let definitions = component.get("outputDefinitions");
    let mut outputs = artifacts(&definitions);
    let parameters = definitions.get("parameters").entries();
    for (name, node) in &parameters {
        node.mostly(&["parameterType", "type", "description"]);
        let port = Port {
            kind: kind(node).filter(|_| !is_group),
            ..Port::default()
        };
        outputs.parameters.insert((*name).into(), port);
    }
    if !is_group {
        for (name, node) in parameters
            .iter()
            .chain(&definitions.get("artifacts").entries())
        {
            node.check_file_name(name);
            let is_both =
                outputs.parameters.contains_key(*name) && outputs.artifacts.contains_key(*name);
            if is_both || *name == EXECUTOR_OUTPUT {
                let message = format!("two files of the step would be named `{name}`");
                node.error(message, "rename the output");
            }
        }
    }
    outputs
}

fn artifacts(definitions: &Node<'_>) -> Interface {
    let mut interface = Interface::default();
    definitions.only(&["parameters", "artifacts"]);
    for (name, node) in definitions.get("artifacts").entries() {
        node.mostly(&[
            "artifactType",
            "isArtifactList",
            "isOptional",
            "description",
        ]);
        let port = ArtifactPort {
            is_list: node.get("isArtifactList").flag(),
            is_optional: node.get("isOptional").flag(),
            ..artifact_type(&node.get("artifactType"))
        };
        interface.artifacts.insert(name.into(), port);
    }
    interface
}

pub(super) fn artifact_type(node: &Node<'_>) -> ArtifactPort {
    node.mostly(&["schemaTitle", "schemaVersion"]);
    ArtifactPort {
        title: (node.get("schemaTitle").word()).unwrap_or(ANY_ARTIFACT.into()),
        version: node.get("schemaVersion").word().unwrap_or("0.0.1".into()),
        ..ArtifactPort::default()
    }
}

/// The type that goes with every other.
pub(super) const ANY_ARTIFACT: &str = "system.Artifact";

/// What a run may be given.
pub(super) fn parameters(root: &Node<'_>, inputs: &Interface) -> Vec<Parameter> {
    let declared = root.get("inputDefinitions").get("parameters").entries();
    let parameters = declared.iter().filter_map(|(name, node)| {
        let port = inputs.parameters.get(*name)?;
        let default = node.get("defaultValue").given();
        Some(Parameter {
            name: (*name).into(),
            kind: port.kind.or_else(|| kind(node))?,
            is_required: !port.is_optional && default.is_none(),
            default: default.map(|it| value::tidy(constant(&it, port.kind))),
        })
    });
    let artifacts = inputs.artifacts.iter().map(|(name, port)| Parameter {
        name: name.clone(),
        kind: Kind::Artifact,
        default: None,
        is_required: !port.is_optional,
    });
    parameters.chain(artifacts).collect()
}
