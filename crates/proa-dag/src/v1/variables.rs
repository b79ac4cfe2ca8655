//! Recognises Argo's `{{…}}` variables. Other text in braces is the user's own, as in Argo.

use std::collections::BTreeMap;

use proa_api::document::{self, Document};
use proa_api::{FieldPath, choices};
use serde_json::Value;

use super::{RESULT, Workflow};
use crate::model::{ArtifactSource, Component, Work};
use crate::read::Node;
use crate::template::{Aspect, Fact, Hole, Late, Part, Shape, Template};
use crate::value::{digest, shorten};

const FACTS: [(&str, Fact); 9] = [
    ("workflow.name", Fact::Name),
    ("workflow.namespace", Fact::Namespace),
    ("workflow.uid", Fact::Uid),
    ("workflow.status", Fact::Status),
    ("workflow.failures", Fact::Failures),
    ("workflow.serviceAccountName", Fact::ServiceAccount),
    ("workflow.scheduledTime", Fact::Scheduled),
    ("workflow.labels.pipeline/runid", Fact::Uid),
    (
        "workflow.annotations.pipelines.kubeflow.org/run_name",
        Fact::DisplayName,
    ),
];

/// A task of the same group, with the component that it names.
pub(super) struct Sibling<'a> {
    pub index: usize,
    pub callee: Option<(usize, &'a Component)>,
}

/// What the variables of one place may name.
#[derive(Clone, Copy)]
pub(super) struct Variables<'a> {
    workflow: &'a Workflow<'a>,
    /// The template that they are written in.
    pub own: Option<&'a Component>,
    /// In a group.
    pub siblings: Option<&'a BTreeMap<String, Sibling<'a>>>,
    pub has_item: bool,
    /// In a step: the paths of its files are known.
    pub has_paths: bool,
}

impl<'a> Variables<'a> {
    pub fn new(workflow: &'a Workflow<'a>) -> Self {
        Self {
            workflow,
            own: None,
            siblings: None,
            has_item: false,
            has_paths: false,
        }
    }

    pub fn template(&self, node: &Node<'_>, text: &str) -> Template {
        Template::parse(text, &|text| self.hole(node, text))
    }

    pub fn shape(&self, node: &Node<'_>, value: &Value) -> Shape {
        Shape::of(value, &|text| self.hole(node, text))
    }

    /// A variable that describes the run.
    pub fn fact(&self, text: &str) -> Option<Hole> {
        let metadata = |field: &str| {
            let key = text
                .strip_prefix("workflow.")?
                .strip_prefix(field)?
                .strip_prefix('.')?;
            let node = self.workflow.metadata.get(field).get(key);
            node.copy()?;
            node.text()
        };
        let known = FACTS.into_iter().find(|(name, _)| *name == text);
        let fact = match text.strip_prefix("workflow.creationTimestamp") {
            Some("" | ".RFC3339") => Fact::Created("%Y-%m-%dT%H:%M:%SZ".into()),
            Some(part) => {
                let letter = part.strip_prefix('.').filter(|it| it.len() == 1);
                Fact::Created(format!(
                    "%{}",
                    letter.filter(|it| "YymdHMSsjaAbBFT".contains(it))?
                ))
            }
            None if let Some((_, fact)) = known => fact,
            None => Fact::Constant(metadata("labels").or_else(|| metadata("annotations"))?),
        };
        Some(Hole::Fact(fact))
    }

    pub fn hole(&self, node: &Node<'_>, text: &str) -> Option<Hole> {
        if text.starts_with('=') && text.contains('.') {
            let what = format!("the expression `{{{{{}}}}}`", shorten(text));
            node.unsupported(&what, "work the value out in a step");
        }
        let words: Vec<&str> = text.splitn(3, '.').collect();
        let is_step = self.own.is_some() && self.siblings.is_none();
        match (words.as_slice(), self.own) {
            (["workflow", "parameters", name], _) => {
                node.find("parameter of the workflow", name, &self.workflow.parameters)?;
                return Some(Hole::Global((*name).into()));
            }
            (["workflow", _, ..], _) if let Some(hole) = self.fact(text) => return Some(hole),
            (["inputs", "parameters", name], Some(own)) => {
                node.find("input parameter", name, &own.inputs.parameters)?;
                return Some(Hole::Input((*name).into()));
            }
            (["item", ..], _) if self.has_item => {
                return Some(Hole::Item(
                    text.split('.').skip(1).map(Into::into).collect(),
                ));
            }
            (["item", ..], _) if self.siblings.is_some() => {}
            (["tasks" | "steps", task, rest], _) if let Some(siblings) = self.siblings => {
                let sibling = node.find("task", task, siblings)?;
                if let Some(hole) = self.of_task(node, sibling, rest) {
                    return hole;
                }
            }
            (["pod", "name"], _) if is_step => return Some(Hole::Late(Late::PodName)),
            (["retries"], _) if is_step => return Some(Hole::Late(Late::Retries)),
            ([side, kind, rest], Some(own))
                if self.has_paths
                    && let Some(name) = rest.strip_suffix(".path") =>
            {
                if let Some(hole) = path(node, own, [side, kind], name) {
                    return hole.map(Hole::Late);
                }
            }
            (
                [
                    "workflow" | "inputs" | "outputs" | "tasks" | "steps" | "pod",
                    _,
                    ..,
                ],
                _,
            ) => {}
            _ => return None,
        }
        let examples = [
            "workflow.creationTimestamp",
            "workflow.parameters.NAME",
            "inputs.parameters.NAME",
        ];
        node.error(
            format!(
                "`{{{{{}}}}}` is not a variable that has a value here",
                shorten(text)
            ),
            choices(
                text,
                examples.into_iter().chain(FACTS[..7].iter().map(|it| it.0)),
            ),
        );
        None
    }

    /// None if `rest` means nothing; an inner None if it names what the task lacks.
    fn of_task(&self, node: &Node<'_>, task: &Sibling<'_>, rest: &str) -> Option<Option<Hole>> {
        let Some((index, callee)) = task.callee else {
            return Some(None);
        };
        let has_log = callee
            .leaf()
            .is_some_and(|it| matches!(it.work, Work::V1(_)));
        Some(match rest {
            "status" => Some(Hole::Status(task.index)),
            RESULT if has_log => {
                self.workflow.results.borrow_mut().insert(index);
                Some(Hole::Output(task.index, RESULT.into()))
            }
            _ => {
                let name = rest.strip_prefix("outputs.parameters.")?;
                (node.find("output parameter", name, &callee.outputs.parameters))
                    .map(|_| Hole::Output(task.index, name.into()))
            }
        })
    }

    /// The artifact that a `from` names.
    pub fn artifact(&self, node: &Node<'_>) -> Option<ArtifactSource> {
        let help = "write `{{inputs.artifacts.NAME}}` or `{{tasks.TASK.outputs.artifacts.NAME}}`";
        let text = node.required(help)?;
        let inner = text
            .trim()
            .strip_prefix("{{")
            .and_then(|it| it.strip_suffix("}}"));
        match Vec::from_iter(inner.unwrap_or_default().trim().splitn(3, '.'))[..] {
            ["inputs", "artifacts", name] => {
                node.find("input artifact", name, &self.own?.inputs.artifacts)?;
                Some(ArtifactSource::Input(name.into()))
            }
            ["tasks" | "steps", task, rest]
                if let Some(name) = rest.strip_prefix("outputs.artifacts.") =>
            {
                let task = node.find("task", task, self.siblings?)?;
                node.find("output artifact", name, &task.callee?.1.outputs.artifacts)?;
                Some(ArtifactSource::Output(task.index, name.into()))
            }
            _ => {
                node.error(format!("`{}` names no artifact", shorten(&text)), help);
                None
            }
        }
    }

    /// Parses YAML text that has variables in it, so that no value is ever read as YAML.
    /// Also gives what it says with a word in place of each variable.
    pub fn document(&self, node: &Node<'_>) -> Option<(Shape, Value)> {
        let text = node.required("write a YAML or JSON object")?;
        // A text does not hold its own digest.
        let mark = format!("x{}x", digest(node.value));
        let (mut marked, mut holes) = (String::new(), Vec::new());
        for part in self.template(node, &text).0 {
            match part {
                Part::Text(text) => marked += &text,
                Part::Hole(hole) => {
                    marked += &format!("{mark}{}{mark}", holes.len());
                    holes.push(hole);
                }
            }
        }
        let documents = document::parse(&marked)
            .inspect_err(|it| {
                node.error(format!("in its line {}, {}", it.line, it.message), it.help)
            })
            .ok()?;
        let is_whole = |value: &Value| value.is_object() || (value.is_string() && holes.len() == 1);
        if let [document] = documents.as_slice()
            && let value = document.to_value()
            && is_whole(&value)
        {
            let marks = Marks {
                mark,
                holes,
                document,
            };
            return Some((marks.shape(&value, &FieldPath::root()), value));
        }
        node.error(
            "this is not one YAML or JSON object",
            "give each object a step of its own",
        );
        None
    }
}

/// None if the words mean nothing; an inner None if they name what the step lacks.
fn path(node: &Node<'_>, own: &Component, words: [&str; 2], name: &str) -> Option<Option<Late>> {
    Some(match words {
        ["inputs", "artifacts"] => (node.find("input artifact", name, &own.inputs.artifacts))
            .map(|_| Late::InputArtifact(name.into(), Aspect::Path)),
        ["outputs", "artifacts"] => (node.find("output artifact", name, &own.outputs.artifacts))
            .map(|_| Late::OutputArtifact(name.into(), Aspect::Path)),
        ["outputs", "parameters"] => (node.find("output parameter", name, &own.outputs.parameters))
            .map(|_| Late::OutputFile(name.into())),
        [
            "workflow" | "inputs" | "outputs" | "tasks" | "steps" | "pod",
            _,
        ] => return None,
        _ => None,
    })
}

/// A document in which each variable is its index between two marks.
struct Marks<'a> {
    mark: String,
    holes: Vec<Hole>,
    document: &'a Document,
}

impl Marks<'_> {
    fn template(&self, text: &str) -> Template {
        let parts = text
            .split(&self.mark)
            .enumerate()
            .filter_map(|(at, piece)| {
                let hole = piece
                    .parse()
                    .ok()
                    .and_then(|index: usize| self.holes.get(index));
                match hole.filter(|_| at % 2 == 1) {
                    Some(hole) => Some(Part::Hole(hole.clone())),
                    None => (!piece.is_empty()).then(|| Part::Text(piece.into())),
                }
            });
        Template(parts.collect())
    }

    fn shape(&self, value: &Value, at: &FieldPath) -> Shape {
        match value {
            Value::Array(items) => Shape::List(
                (items.iter().enumerate())
                    .map(|(index, item)| self.shape(item, &at.index(index)))
                    .collect(),
            ),
            Value::Object(fields) => Shape::Map(
                (fields.iter())
                    .map(|(key, field)| (self.template(key), self.shape(field, &at.child(key))))
                    .collect(),
            ),
            Value::String(text) => match self.template(text) {
                Template(ref parts)
                    if let [Part::Hole(hole)] = &parts[..]
                        && self.is_bare(at) =>
                {
                    Shape::Bare(hole.clone())
                }
                template => Shape::Text(template),
            },
            other => Shape::fixed(other.clone()),
        }
    }

    fn is_bare(&self, at: &FieldPath) -> bool {
        self.document.bare(at).is_some()
    }
}
