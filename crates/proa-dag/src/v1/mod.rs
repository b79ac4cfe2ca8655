//! Lowers an Argo Workflow, as kfp 1.8 compiles or people write.
//!
//! The outermost group is made up here: the entrypoint, inline, and then `onExit`.

mod container;
mod group;
mod header;
mod interface;
mod leaf;
mod render;
mod resource;
mod variables;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub(crate) use render::Container;
use variables::Variables;

use crate::model::{self, Argument, ArtifactSource, Body, Call, Component, Group, Interface};
use crate::model::{Port, Trigger, Work};
use crate::pipeline::Settings;
use crate::read::{Node, Source};
use crate::template::{Hole, Shape};
use crate::value;
use crate::{Format, Kind, Pipeline};

/// The output parameter that holds a step's log. No declared one has a dot.
const RESULT: &str = "outputs.result";

pub(crate) fn recognises(document: &Value) -> bool {
    let version = document["apiVersion"].as_str().unwrap_or_default();
    version.starts_with("argoproj.io/") || document["kind"] == "Workflow"
}

/// An argument as text, if it suits the type that the Python function declared.
pub(crate) fn argument(kind: Kind, given: &Value) -> Option<Value> {
    let text = value::text(given);
    match (given, kind.read(&text)) {
        (Value::Bool(flag), Some(_)) => Some(python_boolean(*flag)),
        (_, Some(Value::Bool(flag))) => Some(python_boolean(flag)),
        (_, None) if !text.is_empty() => None,
        _ => Some(text.into()),
    }
}

fn python_boolean(flag: bool) -> Value {
    if flag { "True" } else { "False" }.into()
}

/// What every template may refer to.
struct Workflow<'a> {
    metadata: Node<'a>,
    spec: Node<'a>,
    parameters: BTreeMap<String, ()>,
    claims: BTreeSet<String>,
    indexes: BTreeMap<String, usize>,
    /// The `parallelism` of each template.
    limits: Vec<Option<usize>>,
    /// The components whose `outputs.result` is read.
    results: RefCell<BTreeSet<usize>>,
}

pub(crate) fn load(sources: &[Source<'_>]) -> Option<Pipeline> {
    for other in &sources[1..] {
        let help = "move this document to a file of its own";
        other.root().error("a file holds one workflow", help);
    }
    let root = sources[0].root();
    let (metadata, spec) = (root.get("metadata"), root.get("spec"));
    header::check_fields(&root)?;
    let mut settings = header::settings(&metadata, &spec);
    let templates = spec.get("templates").items();
    let mut workflow = Workflow {
        parameters: (settings.parameters.iter().map(|it| (it.name.clone(), ()))).collect(),
        claims: settings.claims.iter().map(|it| it.0.clone()).collect(),
        indexes: BTreeMap::new(),
        limits: (templates.iter().map(|it| it.get("parallelism").limit())).collect(),
        results: RefCell::default(),
        metadata,
        spec,
    };
    let mut components = Vec::new();
    for template in &templates {
        let field = template.get("name");
        let name = field.required("name the template").unwrap_or_default();
        if (workflow.indexes.insert(name.clone(), components.len())).is_some() {
            field.error(format!("two templates are named `{name}`"), "rename one");
        }
        components.push(leaf::component(name, template, &workflow));
    }
    for (index, template) in templates.iter().enumerate() {
        if template.get("dag").exists() || template.get("steps").exists() {
            let group = group::read(template, &components[index], &components, &workflow);
            components[index].body = Body::Group(group);
        }
    }
    for index in workflow.results.take() {
        let component = &mut components[index];
        (component.outputs.parameters).insert(RESULT.into(), Port::default());
        if let Body::Leaf(leaf) = &mut component.body {
            leaf.digests.push(("the use of its log", String::new()));
            if let Work::V1(container) = &mut leaf.work {
                container.wants_stdout = true;
            }
        }
    }
    model::check_recursion(&components, &templates);
    let outermost = outermost(&workflow, &components, &templates, &settings)?;
    components.push(outermost);
    if settings.name.is_empty() {
        settings.name = workflow.spec.get("entrypoint").word()?;
    }
    Some(Pipeline {
        format: Format::V1,
        main: components.len() - 1,
        components: components.into(),
        settings,
    })
}

/// The group that holds the entrypoint and `onExit`, which take the run's parameters by name.
fn outermost(
    workflow: &Workflow<'_>,
    components: &[Component],
    templates: &[Node<'_>],
    settings: &Settings,
) -> Option<Component> {
    let call = |field: &Node<'_>| {
        let name = field.word()?;
        let index = *field.find("template", &name, &workflow.indexes)?;
        let callee = &components[index];
        let given = callee.inputs.parameters.keys();
        let call = Call {
            label: name.clone(),
            name,
            component: index,
            arguments: (given.filter(|name| workflow.parameters.contains_key(*name)))
                .map(|name| Argument::new(name, Shape::Whole(Hole::Global(name.clone()))))
                .collect(),
            ..Call::default()
        };
        model::check_task_name(field, &call.name);
        model::check_required(field, &call, callee);
        Some(call)
    };
    let (entrypoint, on_exit) = (workflow.spec.get("entrypoint"), workflow.spec.get("onExit"));
    entrypoint.required("name the template that the workflow starts with");
    let (main, exit) = (call(&entrypoint), call(&on_exit));
    let mut main = main?;
    let entry = &components[main.component];
    let tasks = entry.group().map(|group| &group.calls);
    if tasks.is_some_and(Vec::is_empty) {
        templates[main.component].error("the workflow has no tasks", "give its entrypoint one");
    }
    main.is_inline = tasks.is_some();
    let mut group = Group {
        parameters: (entry.outputs.parameters.keys())
            .map(|name| {
                (
                    name.clone(),
                    vec![Shape::Whole(Hole::Output(0, name.clone()))],
                )
            })
            .collect(),
        artifacts: (entry.outputs.artifacts.keys())
            .map(|name| (name.clone(), vec![ArtifactSource::Output(0, name.clone())]))
            .collect(),
        calls: vec![main],
        ..Group::default()
    };
    if let Some(mut exit) = exit {
        let is_taken = |name: &str| {
            (tasks.into_iter().flatten().chain(&group.calls)).any(|task| task.name == name)
        };
        while is_taken(&exit.name) {
            exit.name += ".onExit";
        }
        (exit.trigger, exit.needs) = (Trigger::Exit(0), vec![0]);
        group.calls.push(exit);
    }
    group.link(&[entrypoint, on_exit]);
    let variables = Variables::new(workflow);
    let arguments = workflow.spec.get("arguments").get("parameters");
    let mut inputs = Interface::default();
    for ((name, node), parameter) in interface::named(&arguments)
        .iter()
        .zip(&settings.parameters)
    {
        let mut port = interface::input(node, &|text| variables.fact(text));
        if !parameter.is_required {
            port.default.get_or_insert(Shape::fixed(""));
        }
        inputs.parameters.insert(name.clone(), port);
    }
    Some(Component {
        name: entry.name.clone(),
        inputs,
        outputs: entry.outputs.clone(),
        body: Body::Group(group),
    })
}
