//! Reads a `resource` template, and the container that `op.delete()` compiles to.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::interface::{self, named};
use super::leaf::deadline;
use super::variables::Variables;
use crate::model::{Leaf, Work};
use crate::read::Node;
use crate::step::query::{Clause, JsonPath};
use crate::step::resource::{CLAIM, HAS_EFFECTS, Origin, Resource};
use crate::template::{Hole, Shape, Template};
use crate::value::shorten;
use crate::{MergeStrategy, Verb};

pub(super) fn read(template: &Node<'_>, variables: &Variables<'_>) -> Leaf {
    let node = template.get("resource");
    node.only(&[
        "action",
        "manifest",
        "successCondition",
        "failureCondition",
        "setOwnerReference",
        "mergeStrategy",
        "flags",
    ]);
    let strategy = node.get("mergeStrategy").choice(&[
        ("strategic", MergeStrategy::Strategic),
        ("merge", MergeStrategy::Merge),
    ]);
    let verb = node.get("action").choice(&[
        ("create", Verb::Create),
        ("apply", Verb::Apply),
        ("replace", Verb::Replace),
        (
            "patch",
            Verb::Patch(strategy.unwrap_or(MergeStrategy::Strategic)),
        ),
        ("get", Verb::Get),
        ("delete", Verb::Delete),
    ]);
    node.get("flags").items().iter().for_each(check_flag);
    let manifest = node.get("manifest");
    let (shape, object) =
        (variables.document(&manifest)).unwrap_or((Shape::fixed(()), json!(null)));
    if object.is_object() && !(object["kind"].is_string() && object["apiVersion"].is_string()) {
        manifest.error(
            "the manifest lacks its `apiVersion` or its `kind`",
            "give both",
        );
    }
    let kind = object["kind"].as_str().unwrap_or_default();
    let resource = Resource {
        is_owned: node.get("setOwnerReference").flag(),
        deadline: deadline(template),
        success: clauses(&node.get("successCondition"), variables),
        failure: clauses(&node.get("failureCondition"), variables),
        outputs: outputs(&template.get("outputs"), variables),
        ..Resource::new(verb.unwrap_or(Verb::Create), kind, shape)
    };
    for artifact in template.get("inputs").get("artifacts").items() {
        artifact.warn("the step has no Pod, so this has no effect", "remove it");
    }
    leaf(resource, &node)
}

fn leaf(mut resource: Resource, node: &Node<'_>) -> Leaf {
    let paths: &[&[&str]] = match resource.kind.as_str() {
        CLAIM if resource.verb == Verb::Delete => &[&["metadata", "name"]],
        CLAIM => &[&["spec", "dataSource", "name"]],
        "VolumeSnapshot" => &[&["spec", "source"]],
        _ => &[],
    };
    Leaf {
        claims: only_at(&mut resource.manifest, paths, &[]),
        ..Leaf::uncached(Work::Resource(resource), node, HAS_EFFECTS)
    }
}

/// The inputs that `shape` uses at these paths and nowhere else, and that are not among `others`.
pub(super) fn only_at(shape: &mut Shape, paths: &[&[&str]], others: &[&Hole]) -> BTreeSet<String> {
    let mut there: Vec<Hole> = Vec::new();
    for path in paths {
        shape.at(path, &mut |part| {
            there.extend(part.holes().into_iter().cloned())
        });
    }
    let mut uses = BTreeMap::<&Hole, isize>::new();
    for hole in shape.holes().into_iter().chain(others.iter().copied()) {
        *uses.entry(hole).or_default() += 1;
    }
    there
        .iter()
        .for_each(|hole| *uses.entry(hole).or_default() -= 1);
    (uses.into_iter())
        .filter_map(|(hole, elsewhere)| match hole {
            Hole::Input(name) if elsewhere == 0 => Some(name.clone()),
            _ => None,
        })
        .collect()
}

/// kubectl is not run, so a flag is met only if it asks for what happens anyway.
fn check_flag(flag: &Node<'_>) {
    let text = flag.text().unwrap_or_default();
    let (name, _) = text.split_once('=').unwrap_or((&text, ""));
    match name {
        _ if ["--wait=false", "--ignore-not-found", "--validate=false"].contains(&&*text) => {}
        "--wait" | "--timeout" | "--grace-period" | "--force" | "--now" | "--validate" => {
            flag.warn(format!("`{name}` has no effect"), "remove it");
        }
        _ => flag.unsupported(
            &format!("the flag `{}`", shorten(&text)),
            "say it in the manifest, or run kubectl in a container",
        ),
    }
}

fn clauses(node: &Node<'_>, variables: &Variables<'_>) -> Vec<Clause<Template>> {
    let Some(text) = node.word() else {
        return Vec::new();
    };
    Clause::parse_all(&text, &|text| variables.hole(node, text)).unwrap_or_else(|clause| {
        node.error(
            format!("`{clause}` is not understood"),
            "write clauses such as `status.succeeded > 0` or `status.phase == Bound`, with commas between",
        );
        Vec::new()
    })
}

fn outputs(outputs: &Node<'_>, variables: &Variables<'_>) -> Vec<(String, Origin<Template>)> {
    for artifact in outputs.get("artifacts").items() {
        artifact.warn(
            "a resource step makes no artifact",
            "pass the value as a parameter",
        );
    }
    let read = |(name, node): (String, Node<'_>)| {
        if let Some(text) = interface::text(&node.get("value")) {
            return Some((name, Origin::Text(variables.template(&node, &text))));
        }
        let from = node.get("valueFrom");
        from.only(&["jsonPath", "default", "jqFilter"]);
        if let Some(filter) = from.get("jqFilter").given() {
            filter.unsupported("`jqFilter`", "use `jsonPath`");
            return None;
        }
        let field = from.get("jsonPath");
        let help = "write up to 64 expressions of fields, indexes, `[*]` and `[?(@.a==\"b\")]`, as in `{.metadata.name}`";
        let path = JsonPath::parse(&field.required(help)?);
        if path.is_none() {
            field.unsupported("this JSONPath", help);
        }
        let default = interface::text(&from.get("default")).unwrap_or_default();
        Some((name, Origin::Object(path?, default)))
    };
    named(&outputs.get("parameters"))
        .into_iter()
        .filter_map(read)
        .collect()
}

/// The step, if the template is exactly what `op.delete()` compiles to.
pub(super) fn deletion(template: &Node<'_>, variables: &Variables<'_>) -> Option<Leaf> {
    let container = template.get("container");
    let is_kubectl = (container.get("image").value.as_str())
        .is_some_and(|image| image.ends_with("cloud-builders/kubectl"));
    if !is_kubectl || container.get("args").exists() || template.get("outputs").exists() {
        return None;
    }
    let nodes = container.get("command").items();
    let words: Vec<&str> = nodes
        .iter()
        .map(|it| it.value.as_str())
        .collect::<Option<_>>()?;
    let [
        "kubectl",
        "delete",
        kind,
        name,
        "--ignore-not-found",
        "--output",
        "name",
        ref rest @ ..,
    ] = words[..]
    else {
        return None;
    };
    let mut object = json!({"kind": kind, "metadata": {"name": name}});
    let mut flags = &nodes[nodes.len() - rest.len()..];
    if let ["--namespace", namespace, ..] = rest {
        object["metadata"]["namespace"] = (*namespace).into();
        flags = &flags[2..];
    }
    flags.iter().for_each(check_flag);
    let resource = Resource {
        deadline: deadline(template),
        ..Resource::new(Verb::Delete, kind, variables.shape(&container, &object))
    };
    Some(leaf(resource, &container))
}
