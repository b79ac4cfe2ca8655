//! Reads a `dag` or a `steps` template.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;

use super::Workflow;
use super::interface::{self, named};
use super::variables::{Sibling, Variables};
use crate::condition::{Dialect, Expr};
use crate::model::{
    self, Argument, ArtifactSource, Call, Component, Group, Items, Repeat, Trigger,
};
use crate::read::Node;
use crate::template::{Hole, Shape};
use crate::value::{Kind, shorten};

/// Each step waits for all of the stage before it, so the edges grow with the square.
const WIDEST_STAGE: usize = 1_000;

pub(super) fn read(
    template: &Node<'_>,
    own: &Component,
    components: &[Component],
    workflow: &Workflow<'_>,
) -> Group {
    let (nodes, stages) = tasks(template);
    let (mut names, mut siblings) = (Vec::new(), BTreeMap::new());
    for (index, task) in nodes.iter().enumerate() {
        let name = task
            .get("name")
            .required("name the task")
            .unwrap_or_default();
        let callee = callee(task, workflow).map(|index| (index, &components[index]));
        if siblings
            .insert(name.clone(), Sibling { index, callee })
            .is_some()
        {
            let message = format!("two tasks are named `{}`", shorten(&name));
            task.get("name").error(message, "rename one");
        }
        names.push(name);
    }
    let mut variables = Variables::new(workflow);
    (variables.own, variables.siblings) = (Some(own), Some(&siblings));
    let mut group = Group {
        parallelism: template.get("parallelism").limit(),
        ..Group::default()
    };
    for ((task, name), stage) in nodes.iter().zip(names).zip(stages) {
        let mut call = call(task, name, variables, &siblings);
        call.needs.extend(stage);
        // kfp puts a loop's limit on its body.
        if let (Some(repeat), Some(callee)) = (&mut call.repeat, callee(task, workflow)) {
            repeat.parallelism = workflow.limits[callee];
        }
        group.calls.push(call);
    }
    outputs(&template.get("outputs"), &variables, &mut group);
    group.link(&nodes);
    group
}

/// Each task, and the steps that come just before it.
fn tasks<'a>(template: &Node<'a>) -> (Vec<Node<'a>>, Vec<Range<usize>>) {
    let dag = template.get("dag");
    dag.only(&["tasks", "failFast", "target"]);
    (dag.get("target")).unsupported("`target`", "remove the tasks that should not run");
    check_fail_fast(&dag);
    let mut nodes = dag.get("tasks").items();
    let (mut stages, mut before) = (vec![0..0; nodes.len()], 0..0);
    for stage in template.get("steps").items() {
        let steps = stage.items();
        if steps.len() > WIDEST_STAGE {
            let message = format!("more than {WIDEST_STAGE} steps run side by side");
            stage.error(message, "use `withItems`");
        } else if !steps.is_empty() {
            stages.resize(nodes.len() + steps.len(), before);
            before = nodes.len()..stages.len();
            nodes.extend(steps);
        }
    }
    (nodes, stages)
}

/// Argo has the field on a template, and on its `dag`.
pub(super) fn check_fail_fast(node: &Node<'_>) {
    let field = node.get("failFast");
    if field.flag() {
        let message = "independent tasks go on after a failure";
        field.warn(message, "cancel the run to stop them");
    }
}

fn callee(task: &Node<'_>, workflow: &Workflow<'_>) -> Option<usize> {
    for key in ["templateRef", "inline"] {
        if let Some(field) = task.get(key).given() {
            field.unsupported(
                &format!("`{key}`"),
                "put the template among this file's `templates`",
            );
            return None;
        }
    }
    let field = task.get("template");
    let name = field.required("name one of the file's templates")?;
    field.find("template", &name, &workflow.indexes).copied()
}

fn call(
    task: &Node<'_>,
    name: String,
    mut variables: Variables<'_>,
    siblings: &BTreeMap<String, Sibling<'_>>,
) -> Call {
    task.only(&[
        "name",
        "template",
        "dependencies",
        "depends",
        "arguments",
        "when",
        "withItems",
        "withParam",
        "withSequence",
        "continueOn",
        "templateRef",
        "inline",
        "onExit",
        "hooks",
    ]);
    for key in ["onExit", "hooks"] {
        (task.get(key)).unsupported(&format!("a task's `{key}`"), "use the workflow's `onExit`");
    }
    model::check_task_name(&task.get("name"), &name);
    let need = |node: &Node<'_>| {
        Some(
            node.find("task", &node.required("name a task")?, siblings)?
                .index,
        )
    };
    let mut call = Call {
        label: name.clone(),
        name,
        needs: task
            .get("dependencies")
            .items()
            .iter()
            .filter_map(need)
            .collect(),
        may_fail: may_fail(&task.get("continueOn")),
        repeat: repeat(task, &variables),
        ..Call::default()
    };
    let depends = task.get("depends");
    let lookup = |name: &str| Some(Hole::Status(siblings.get(name)?.index));
    if let Some((expr, _)) = condition(&depends, Dialect::Depends(&lookup)) {
        if !call.needs.is_empty() {
            depends.unsupported("`depends` beside `dependencies`", "keep one of them");
        }
        call.needs = expr.holes().into_iter().filter_map(Hole::task).collect();
        call.trigger = Trigger::Depends(expr);
    }
    variables.has_item = LOOPS.iter().any(|key| task.get(key).exists());
    let when = task.get("when");
    call.condition = condition(&when, Dialect::When(&|text| variables.hole(&when, text)));
    let arguments = task.get("arguments");
    read_arguments(&arguments, &variables, &mut call);
    if let Some((index, callee)) = siblings.get(&call.name).and_then(|it| it.callee) {
        call.component = index;
        model::check_required(&arguments, &call, callee);
    }
    call
}

fn read_arguments(arguments: &Node<'_>, variables: &Variables<'_>, call: &mut Call) {
    arguments.only(&["parameters", "artifacts"]);
    for (name, node) in named(&arguments.get("parameters")) {
        let Some((node, text)) = interface::default(&node) else {
            node.get("value")
                .error("the argument has no value", "give one; `''` is empty text");
            continue;
        };
        let shape = Shape::Text(variables.template(&node, &text));
        call.arguments.push(Argument::new(name, shape));
    }
    for (name, node) in named(&arguments.get("artifacts")) {
        interface::check_source(&node, &["from"]);
        let data = node.get("raw").get("data");
        let source = match node.get("raw").exists() {
            true => Some(ArtifactSource::Raw(
                variables.template(&data, &interface::text(&data).unwrap_or_default()),
            )),
            false => variables.artifact(&node.get("from")),
        };
        call.artifacts
            .push((name, source.unwrap_or(ArtifactSource::Item)));
    }
}

fn condition(node: &Node<'_>, dialect: Dialect<'_>) -> Option<(Expr, String)> {
    let text = node.word()?;
    let refuse = |why: &String| {
        let help = "use comparisons, `!`, `&&`, `||` and parentheses, with text in quotes";
        node.error(format!("the condition cannot be used: {why}"), help);
    };
    let expr = Expr::parse(&text, dialect).inspect_err(refuse).ok()?;
    Some((expr, readable(&text)))
}

/// Text with each variable cut down to its last name.
fn readable(text: &str) -> String {
    let mut pieces = text.split("{{");
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (variable, rest) = piece.split_once("}}").unwrap_or(("", piece));
        let name = variable
            .rsplit_once("parameters.")
            .map_or(variable, |it| it.1);
        out.extend(["{", name.trim(), "}", rest]);
    }
    out
}

fn may_fail(node: &Node<'_>) -> bool {
    let on_failure = node.only(&["failed", "error"]).get("failed").flag();
    if node.get("error").flag() && !on_failure {
        node.unsupported(
            "going on after an error but not a failure",
            "add `failed: true`",
        );
    }
    on_failure
}

const LOOPS: [&str; 3] = ["withItems", "withParam", "withSequence"];

fn repeat(task: &Node<'_>, variables: &Variables<'_>) -> Option<Repeat> {
    let mut given = LOOPS
        .iter()
        .filter_map(|key| Some((*key, task.get(key).given()?)));
    let (key, node) = given.next()?;
    for (_, other) in given {
        other.unsupported("a second loop on one task", "nest a template for it");
    }
    let items = match key {
        "withItems" => {
            let item = |node: &Node<'_>| match node.value {
                Value::Number(_) | Value::Bool(_) => node.text().into(),
                other => other.clone(),
            };
            Items::List(variables.shape(&node, &node.items().iter().map(item).collect()))
        }
        "withParam" => {
            let text = interface::text(&node)?;
            // A list with variables in it is parsed first, so that their values stay data.
            let list = Kind::List.read(&text);
            if list.is_none() && !text.contains("{{") {
                node.error(Kind::List.misfit(node.value), Kind::List.help());
            }
            Items::List(variables.shape(&node, &list.unwrap_or(text.into())))
        }
        _ => {
            node.only(&["count", "start", "end", "format"]);
            (node.get("format")).unsupported("`format`", "format the number in the step");
            if node.get("count").exists() == node.get("end").exists() {
                node.error("a sequence needs `count` or `end`", "give one of them");
            }
            Items::Sequence(variables.shape(&node, node.value))
        }
    };
    Some(Repeat {
        items,
        parallelism: None,
        detail: shorten(&readable(&interface::text(&node)?)).into(),
    })
}

fn outputs(outputs: &Node<'_>, variables: &Variables<'_>, group: &mut Group) {
    for (name, node) in named(&outputs.get("parameters")) {
        let from = node.get("valueFrom");
        from.only(&["parameter", "default", "expression"]);
        (from.get("expression")).unsupported("`expression`", "use `parameter`, with a `default`");
        let sources = [
            node.get("value"),
            from.get("parameter"),
            from.get("default"),
        ];
        let shapes: Vec<Shape> = (sources.iter())
            .filter_map(|it| Some(Shape::Text(variables.template(it, &interface::text(it)?))))
            .collect();
        if shapes.is_empty() && !from.get("expression").exists() {
            from.error("the output has no source", "give `valueFrom.parameter`");
        }
        group.parameters.push((name, shapes));
    }
    for (name, node) in named(&outputs.get("artifacts")) {
        let source = variables.artifact(&node.get("from"));
        group.artifacts.push((name, Vec::from_iter(source)));
    }
}
