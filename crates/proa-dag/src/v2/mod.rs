//! Lowers kfp 2's intermediate representation, with its platform document.

mod container;
mod executor;
mod group;
mod interface;
mod placeholder;
mod platform;
mod ready;
mod settings;
mod stubs;
mod task;

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub(crate) use container::Container;
pub(crate) use ready::Ready;
pub use ready::Search;
pub(crate) use stubs::{Importer, create_claim};

use crate::model::{self, Body, Component, Group};
use crate::pipeline::Settings;
use crate::read::{Node, Source};
use crate::step::kube::{self, Slot};
use crate::{Format, Pipeline};

/// The name of the workspace among a pipeline's claims, and of its volume.
const WORKSPACE: &str = "kfp-workspace";
const WORKSPACE_PATH: &str = "/kfp-workspace";
/// In an artifact's metadata: it is read from the workspace.
const IN_WORKSPACE: &str = "_kfp_workspace";

/// The path at which kfp's Python looks for a URI.
pub fn path_of(uri: &str) -> String {
    match uri.split_once("://") {
        Some(("gs", rest)) => format!("/gcs/{rest}"),
        Some((scheme @ ("s3" | "minio"), rest)) => format!("/{scheme}/{rest}"),
        Some(("oci", rest)) => format!("/oci/{}", rest.replace('/', "_")),
        _ => uri.into(),
    }
}

pub(crate) fn recognises(document: &Value) -> bool {
    let keys = [
        "pipelineInfo",
        "pipeline_info",
        "deploymentSpec",
        "deployment_spec",
        "pipelineSpec",
        "pipeline_spec",
        "schemaVersion",
        "platforms",
        "components",
        "root",
    ];
    document["kind"].is_null() && keys.iter().any(|key| document.get(key).is_some())
}

/// What every part of the file may refer to.
struct Context<'a> {
    executors: BTreeMap<&'a str, Node<'a>>,
    /// The Kubernetes settings of each executor that has some.
    platform: BTreeMap<&'a str, Node<'a>>,
    has_workspace: bool,
}

pub(crate) fn load(sources: &[Source<'_>]) -> Option<Pipeline> {
    let (spec, platforms) = split(sources)?;
    let mut settings = header(&spec);
    let platform = match &platforms {
        Some(platforms) => read_platforms(platforms, &mut settings),
        None => BTreeMap::new(),
    };
    let deployment = spec.get("deploymentSpec");
    let executors = deployment.mostly(&["executors"]).get("executors");
    let context = Context {
        executors: executors.entries().into_iter().collect(),
        platform,
        has_workspace: !settings.claims.is_empty(),
    };
    for (label, node) in &context.platform {
        if !context.executors.contains_key(label) {
            node.unknown("executor", label, context.executors.keys().copied());
        }
    }
    let root = spec.get("root");
    if root.get("dag").get("tasks").entries().is_empty() {
        root.get("dag").get("tasks").error(
            "the pipeline has no tasks",
            "call a component in the pipeline's function",
        );
        return None;
    }
    let mut entries = spec.get("components").entries();
    let indexes = (entries
        .iter()
        .enumerate()
        .map(|(at, (name, _))| (*name, at)))
    .collect();
    let main = entries.len();
    entries.push(("root", root.clone()));
    let (mut components, mut hoisted) = (Vec::new(), Vec::new());
    for (name, node) in &entries {
        let (component, sources) = component(name, node, &context);
        components.push(component);
        hoisted.push(sources);
    }
    for (index, (_, node)) in entries.iter().enumerate() {
        if components[index].group().is_some() {
            let reader = group::Reader {
                components: &components,
                indexes: &indexes,
                hoisted: &hoisted,
                has_workspace: context.has_workspace,
            };
            components[index].body = Body::Group(reader.group(&node.get("dag"), index));
        }
    }
    let nodes: Vec<Node<'_>> = entries.into_iter().map(|(_, node)| node).collect();
    model::check_recursion(&components, &nodes);
    settings.parameters = interface::parameters(&root, &components[main].inputs);
    let pipeline = Pipeline {
        format: Format::V2,
        components: components.into(),
        main,
        settings,
    };
    if !sources.iter().any(|it| it.problems.borrow().has_errors()) {
        check_pods(&pipeline, &context);
    }
    Some(pipeline)
}

/// The pipeline and its platform document, which follow each other or share one object.
fn split<'a>(sources: &'a [Source<'a>]) -> Option<(Node<'a>, Option<Node<'a>>)> {
    let (mut spec, mut platforms) = (None, None);
    for root in sources.iter().map(Source::root) {
        let is_platform = root.get("platforms").exists() && !root.get("root").exists();
        if is_platform && platforms.is_none() {
            platforms = Some(root);
        } else if is_platform || spec.is_some() || !recognises(root.value) {
            root.error(
                "a file holds one pipeline, and at most one platform document",
                "move this document to a file of its own",
            );
        } else if root.get("pipelineSpec").exists() {
            root.only(&["pipelineSpec", "platformSpec"]);
            spec = Some(root.get("pipelineSpec"));
            platforms = root.get("platformSpec").given().or(platforms);
        } else {
            spec = Some(root);
        }
    }
    if spec.is_none() {
        platforms?.error(
            "this platform document has no pipeline",
            "put the pipeline before it, with a line of `---` between",
        );
        return None;
    }
    Some((spec?, platforms))
}

fn header(spec: &Node<'_>) -> Settings {
    spec.mostly(&[
        "pipelineInfo",
        "schemaVersion",
        "sdkVersion",
        "defaultPipelineRoot",
        "root",
        "components",
        "deploymentSpec",
    ]);
    let version = spec.get("schemaVersion");
    match version.word().as_deref() {
        None | Some("2.0.0" | "2.1.0") => {}
        Some(other) if other.starts_with("2.") => version.warn(
            format!("schema {other} is newer than 2.1.0"),
            "check the other warnings for what has no effect",
        ),
        Some(other) => version.unsupported(&format!("schema {other}"), "compile with kfp 2"),
    }
    let info = spec.get("pipelineInfo");
    info.mostly(&["name", "displayName", "description"]);
    Settings {
        name: (info.get("name").required("name the pipeline")).unwrap_or_default(),
        description: info.get("description").text().unwrap_or_default(),
        root: spec.get("defaultPipelineRoot").word(),
        ..Settings::default()
    }
}

fn read_platforms<'a>(document: &Node<'a>, settings: &mut Settings) -> BTreeMap<&'a str, Node<'a>> {
    let platforms = document.sole("platforms");
    let kubernetes = platforms.mostly(&["kubernetes"]).get("kubernetes");
    kubernetes.mostly(&["deploymentSpec", "pipelineConfig", "platform"]);
    let config = kubernetes.get("pipelineConfig");
    config.mostly(&[
        "workspace",
        "activeDeadlineSeconds",
        "resourceTtl",
        "resourceTtlOnCompletion",
        "resourceTtlOnSuccess",
        "resourceTtlOnFailure",
    ]);
    settings.deadline = (config.get("activeDeadlineSeconds").duration()).filter(|it| !it.is_zero());
    if let Some(workspace) = config.get("workspace").given() {
        settings.claims = vec![(WORKSPACE.into(), workspace_claim(&workspace))];
    }
    let deployment = kubernetes.get("deploymentSpec");
    let executors = deployment.sole("executors");
    executors.entries().into_iter().collect()
}

fn workspace_claim(workspace: &Node<'_>) -> Value {
    let size = workspace.only(&["size", "kubernetes"]).get("size");
    let storage = size.required("give a size such as `10Gi`");
    if let Some(Err(error)) = storage.as_deref().map(proa_api::quantity::units) {
        size.error(error.to_string(), proa_api::quantity::HELP);
    }
    let mut spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": storage}},
    });
    let kubernetes = workspace.get("kubernetes");
    if let Some(patch) = kubernetes.sole("pvcSpecPatch").given() {
        kube::merge(&mut spec, patch.spelled());
        spec = kube::conform(&patch, spec, Slot::Claim);
    }
    spec
}

/// A component, with a group's tasks still to be read, and the platform's parameters of a leaf.
fn component<'a>(
    name: &str,
    node: &Node<'a>,
    context: &Context<'a>,
) -> (Component, Vec<(String, Node<'a>)>) {
    node.mostly(&[
        "inputDefinitions",
        "outputDefinitions",
        "dag",
        "executorLabel",
        "taskConfigPassthroughs",
    ]);
    let is_group = node.get("dag").exists();
    let mut component = Component {
        name: name.into(),
        inputs: interface::inputs(node, is_group, context.has_workspace),
        outputs: interface::outputs(node, is_group),
        body: Body::Group(Group::default()),
    };
    let mut hoisted = Vec::new();
    if is_group {
        (node.get("executorLabel")).unsupported("an executor beside a `dag`", "keep one of them");
    } else if let Some(leaf) = executor::read(node, &component, context, &mut hoisted) {
        component.body = Body::Leaf(leaf.into());
    }
    (component, hoisted)
}

/// Refuses settings that make no valid Pod, whatever the run's values will be.
fn check_pods(pipeline: &Pipeline, context: &Context<'_>) {
    let Some(any) = context.executors.values().next() else {
        return;
    };
    for (leaf, step, mut pod) in pipeline.drafts() {
        for problem in kube::conform_pod(&mut pod).errors() {
            any.source.problems.borrow_mut().error(
                leaf.field.clone(),
                format!(
                    "in the Pod of `{step}`, {}: {}",
                    problem.field, problem.message
                ),
                &problem.help,
            );
        }
    }
}
