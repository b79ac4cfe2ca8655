//! Reads the parts of a task that name no sibling: constants, selectors, loops and retries.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::interface::constant;
use super::placeholder::{Names, subscript};
use crate::model::{Argument, ArtifactSource, Call, Items, Port, Repeat};
use crate::read::Node;
use crate::template::{Hole, Shape};
use crate::value::{self, shorten};
use crate::{Fault, Kind, Retry};

pub(super) fn one_of<'k>(node: &Node<'_>, keys: &[&'k str]) -> Option<&'k str> {
    let given: Vec<_> = keys.iter().filter(|key| node.get(key).exists()).collect();
    if let [one] = given[..] {
        return Some(one);
    }
    let help = format!("give one of `{}`", keys.join("`, `"));
    node.error("this needs exactly one source", help);
    None
}

/// The value of a `runtimeValue`, in either schema.
pub(super) fn runtime_value<'n>(node: &Node<'n>) -> Node<'n> {
    let old = node.get("constantValue");
    let fields = ["stringValue", "intValue", "doubleValue"];
    let found = fields
        .iter()
        .find_map(|key| old.only(&fields).get(key).given());
    found.unwrap_or_else(|| node.get("constant"))
}

pub(super) fn fixed(
    name: &str,
    node: &Node<'_>,
    port: Option<&Port>,
    names: &Names<'_>,
) -> Argument {
    let kind = port.and_then(|port| port.kind);
    let is_old = node
        .only(&["constant", "constantValue"])
        .get("constantValue")
        .exists();
    let node = runtime_value(node);
    let mut value = constant(&node, kind);
    // Schema 2.0.0 writes integers as text.
    if let Some(typed) = kind
        .filter(|_| is_old)
        .and_then(|it| it.read(&value::text(&value)))
    {
        value = typed;
    }
    let shape = names.shape(&node, &value);
    let holes = shape.holes();
    if let Some(port) = port.filter(|_| holes.is_empty() && !value.is_null()) {
        if let Some(kind) = kind.filter(|kind| !kind.fits(&value)) {
            node.error(kind.misfit(&value), kind.help());
        } else if let Some((message, help)) = port.forbids(&value) {
            node.error(message, help);
        }
    }
    if !holes.iter().any(|hole| matches!(hole, Hole::Late(_))) {
        return Argument::new(name, shape);
    }
    Argument {
        late: Some(shape),
        ..Argument::new(name, Shape::fixed(value))
    }
}

/// The keys of `parseJson(string_value)["a"]["b"]`.
pub(super) fn selector(node: &Node<'_>) -> Vec<String> {
    let Some(text) = node.word() else {
        return Vec::new();
    };
    let mut keys = Vec::new();
    let mut rest = text.strip_prefix("parseJson(string_value)");
    while let Some((key, after)) = rest.and_then(subscript) {
        keys.push(key.into());
        rest = Some(after);
    }
    if rest != Some("") || keys.is_empty() {
        let help = r#"write `parseJson(string_value)["FIELD"]`"#;
        node.unsupported(&format!("the selector `{}`", shorten(&text)), help);
    }
    keys
}

pub(super) fn repeat(
    task: &Node<'_>,
    call: &mut Call,
    given: &BTreeMap<&str, Node<'_>>,
    names: &Names<'_>,
) {
    let policy = task.get("iteratorPolicy");
    let parallelism = policy.sole("parallelismLimit").limit();
    let kinds = ["parameterIterator", "artifactIterator"];
    if !kinds.iter().any(|kind| task.get(kind).exists()) {
        return;
    }
    let found = one_of(task, &kinds).and_then(|kind| {
        let iterator = task.get(kind);
        let items = iterator.only(&["items", "itemInput"]).get("items");
        let item = iterator
            .get("itemInput")
            .required("name the input that takes each item")?;
        if kind == "artifactIterator" {
            let input = items.sole("inputArtifact");
            let artifacts: BTreeMap<_, _> = call.artifacts.iter().cloned().collect();
            call.artifacts.push((item, ArtifactSource::Item));
            let name = input.required("name an input artifact of the task")?;
            let source = input.find("input artifact of the task", &name, &artifacts)?;
            return Some((Items::Artifacts(source.clone()), name));
        }
        (call.arguments).push(Argument::new(item, Shape::Whole(Hole::Item(Vec::new()))));
        let sources = ["raw", "inputParameter"];
        let field = items.get(one_of(items.only(&sources), &sources)?);
        let text = field.text()?;
        if !items.get("raw").exists() {
            field.find("input of the task", &text, given)?;
            return Some((
                Items::List(Shape::Whole(Hole::Argument(text.clone()))),
                text,
            ));
        }
        let list = Kind::List.read(&text).unwrap_or_else(|| {
            field.error(Kind::List.misfit(field.value), Kind::List.help());
            Value::Null
        });
        Some((Items::List(names.shape(&field, &list)), text))
    });
    call.repeat = found.map(|(items, detail)| Repeat {
        items,
        parallelism,
        detail: shorten(&readable(&detail)).into(),
    });
}

/// A condition or a name without the compiler's scaffolding.
pub(super) fn readable(text: &str) -> String {
    let mut pieces = text.split("inputs.parameter_values");
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = subscript(piece).unwrap_or((piece, ""));
        out.extend([name, rest]);
    }
    out.replace("pipelinechannel--", "")
}

pub(super) fn retry(policy: &Node<'_>) -> Retry {
    policy.only(&[
        "maxRetryCount",
        "backoffDuration",
        "backoffFactor",
        "backoffMaxDuration",
        "policy",
    ]);
    let only = policy.get("policy").choice(&[
        ("POLICY_ALWAYS", None),
        ("POLICY_ON_FAILURE", Some(Fault::Failure)),
        ("POLICY_ON_ERROR", Some(Fault::Error)),
        ("POLICY_ON_TRANSIENT_ERROR", Some(Fault::Error)),
        ("POLICY_UNSPECIFIED", None),
    ]);
    let longest = policy.get("backoffMaxDuration").duration();
    Retry {
        limit: policy.get("maxRetryCount").count().unwrap_or(0),
        only: only.flatten(),
        first_pause: policy.get("backoffDuration").duration().unwrap_or_default(),
        factor: policy.get("backoffFactor").factor().unwrap_or(2.0),
        longest_pause: longest.or(Some(Duration::from_secs(3600))),
        longest_total: None,
    }
}
