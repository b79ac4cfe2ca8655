//! The steps that have no Pod: importers, and the making and deleting of claims.

use std::collections::BTreeMap;

use proa_api::pipelines::Values;
use serde_json::{Value, json};

use super::placeholder::Names;
use super::task::runtime_value;
use super::{IN_WORKSPACE, interface};
use crate::model::{ArtifactPort, Component, Leaf, Work};
use crate::read::Node;
use crate::step::query::JsonPath;
use crate::step::resource::{CLAIM, HAS_EFFECTS, Origin, Resource};
use crate::template::{Hole, Shape};
use crate::value::{self, tidy};
use crate::{Attempt, ResourceStep, Task, Verb};

pub(crate) struct Importer {
    output: String,
    uri: Shape,
    port: ArtifactPort,
    metadata: Shape,
    is_in_workspace: bool,
}

pub(super) fn importer(node: &Node<'_>, component: &Component, names: &Names<'_>) -> Leaf {
    node.only(&[
        "artifactUri",
        "typeSchema",
        "metadata",
        "reimport",
        "downloadToWorkspace",
    ]);
    let source = node.get("artifactUri");
    source.only(&["constant", "constantValue", "runtimeParameter"]);
    let uri = match source.get("runtimeParameter").word() {
        Some(name) => (names.parameter)(&source, &name).map(Shape::Whole),
        None => (runtime_value(&source).required("give the artifact's URI"))
            .map(|text| Shape::Text(names.template(&source, &text))),
    };
    let (metadata, download) = (node.get("metadata"), node.get("downloadToWorkspace"));
    let fields = metadata.entries().into_iter();
    let fields = fields.map(|(key, field)| (key, tidy(field.value.clone())));
    if download.flag() && !names.has_workspace {
        let help = "give `dsl.PipelineConfig` a `workspace`";
        download.error("the pipeline has no workspace", help);
    }
    let output = component.outputs.artifacts.keys().next();
    let importer = Importer {
        output: output.cloned().unwrap_or("artifact".into()),
        uri: uri.unwrap_or(Shape::fixed("")),
        port: interface::artifact_type(&node.get("typeSchema")),
        metadata: names.shape(&metadata, &fields.collect()),
        is_in_workspace: download.flag(),
    };
    Leaf::uncached(Work::Importer(importer), node, "an importer does no work")
}

impl Importer {
    pub fn render(&self, task: &Task, attempt: &Attempt) -> Result<Values, String> {
        let fill = |hole: &Hole| task.fill(hole, attempt);
        let uri = self.uri.render(&fill)?;
        let uri = value::text(&uri);
        if uri.is_empty() {
            return Err("the URI to import is empty".into());
        }
        // Python would take the whole of `file:///a` for a path.
        let uri = (uri.strip_prefix("file://").filter(|it| it.starts_with('/'))).unwrap_or(&uri);
        let mut artifact = self.port.artifact(&self.output, uri.into());
        if let Value::Object(metadata) = self.metadata.render(&fill)? {
            artifact.metadata = metadata;
        }
        if self.is_in_workspace {
            artifact.metadata.insert(IN_WORKSPACE.into(), true.into());
        }
        Ok(Values {
            artifacts: BTreeMap::from([(self.output.clone(), vec![artifact])]),
            ..Values::default()
        })
    }
}

pub(super) fn creator(node: &Node<'_>) -> Leaf {
    Leaf::uncached(Work::CreateClaim, node, HAS_EFFECTS)
}

pub(crate) fn create_claim(task: &Task, attempt: &Attempt) -> Result<ResourceStep, String> {
    let input = |name: &str| {
        task.inputs
            .parameters
            .get(name)
            .filter(|value| **value != "")
    };
    let name = match (input("pvc_name"), input("pvc_name_suffix")) {
        (Some(_), Some(_)) => return Err("give `pvc_name` or `pvc_name_suffix`, not both".into()),
        (Some(name), None) => value::text(name).into(),
        (None, suffix) => attempt.task_uid.clone() + &suffix.map(value::text).unwrap_or_default(),
    };
    // The SDK's default is "", which would wait for ever unless a volume is named.
    let is_static = input("volume_name").is_some();
    let class = task.inputs.parameters.get("storage_class_name");
    let mut claim = json!({
        "apiVersion": "v1",
        "kind": CLAIM,
        "metadata": {"name": name, "annotations": input("annotations")},
        "spec": {
            "accessModes": input("access_modes"),
            "resources": {"requests": {"storage": input("size")}},
            "storageClassName": class.filter(|class| is_static || **class != ""),
            "volumeName": input("volume_name"),
            "dataSource": input("data_source"),
        },
    });
    for part in ["metadata", "spec"] {
        claim[part] = value::without_nulls(claim[part].take());
    }
    let mut resource = Resource::new(Verb::Create, CLAIM, Shape::fixed(claim));
    let name = JsonPath::parse("{.metadata.name}").expect("the path is valid");
    resource.outputs = vec![("name".into(), Origin::Object(name, String::new()))];
    resource.render(task, attempt)
}

pub(super) fn deleter(node: &Node<'_>, names: &Names<'_>) -> Leaf {
    let claim = json!({
        "apiVersion": "v1",
        "kind": CLAIM,
        "metadata": {"name": "{{$.inputs.parameters['pvc_name']}}"},
    });
    let resource = Resource::new(Verb::Delete, CLAIM, names.shape(node, &claim));
    Leaf {
        claims: ["pvc_name".into()].into(),
        ..Leaf::uncached(Work::Resource(resource), node, HAS_EFFECTS)
    }
}
