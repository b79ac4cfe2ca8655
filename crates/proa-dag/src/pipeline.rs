//! A pipeline that has been checked: nothing that could be refused before it starts is left.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use proa_api::document::{self, Document};
use proa_api::{FieldPath, Problem, Problems, Severity, choices};
use serde_json::Value;

use crate::model::{Component, Port};
use crate::read::Source;
use crate::value::{self, Kind, brief};
use crate::{v1, v2};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// An Argo Workflow, as kfp 1.8 compiles.
    V1,
    /// kfp 2's intermediate representation.
    V2,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// An index into the file's documents.
    pub document: usize,
    pub problem: Problem,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    pub kind: Kind,
    pub default: Option<Value>,
    pub is_required: bool,
}

#[derive(Clone)]
pub struct Pipeline {
    pub(crate) format: Format,
    pub(crate) components: Arc<[Component]>,
    /// The index of the outermost group.
    pub(crate) main: usize,
    pub(crate) settings: Settings,
}

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub name: String,
    pub description: String,
    pub parameters: Vec<Parameter>,
    pub root: Option<String>,
    pub service_account: Option<String>,
    pub deadline: Option<Duration>,
    pub parallelism: Option<usize>,
    pub claims: Vec<(String, Value)>,
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pipeline({:?}, {:?})", self.format, self.name())
    }
}

/// Whether a file's documents are meant as a pipeline, even a faulty one.
pub fn is_pipeline(documents: &[Document]) -> bool {
    (documents.iter().map(Document::to_value)).any(|it| v1::recognises(&it) || v2::recognises(&it))
}

impl Pipeline {
    /// The pipeline is None if any finding is an error.
    pub fn load(documents: &[Document]) -> (Option<Pipeline>, Vec<Finding>) {
        Self::load_within(documents, 0)
    }

    /// `depth` counts the tuning steps that this is the trial of.
    fn load_within(documents: &[Document], depth: usize) -> (Option<Pipeline>, Vec<Finding>) {
        let sources: Vec<Source<'_>> = (documents.iter().enumerate())
            .map(|(index, document)| {
                let value = document.to_value();
                Source {
                    index,
                    depth,
                    document,
                    is_protobuf: !v1::recognises(&value),
                    value,
                    problems: Default::default(),
                    copied: Default::default(),
                }
            })
            .collect();
        let pipeline = match sources.first() {
            Some(first) if !first.is_protobuf => v1::load(&sources),
            Some(_) if sources.iter().any(|it| v2::recognises(&it.value)) => v2::load(&sources),
            _ => {
                let problem = refusal(
                    FieldPath::root(),
                    "the file holds no pipeline".into(),
                    "compile one with `kfp.compiler.Compiler().compile`".into(),
                );
                let document = 0;
                return (None, vec![Finding { document, problem }]);
            }
        };
        let findings: Vec<Finding> = (sources.iter())
            .flat_map(|source| {
                let document = source.index;
                (source.problems.take().into_iter())
                    .map(move |problem| Finding { document, problem })
            })
            .collect();
        let is_sound = (findings.iter()).all(|it| it.problem.severity == Severity::Warning);
        (pipeline.filter(|_| is_sound), findings)
    }

    /// Gives the pipeline with its warnings. Each message starts with its line.
    pub fn parse(text: &str) -> Result<(Pipeline, Problems), Problems> {
        Self::parse_within(text, 0)
    }

    pub(crate) fn parse_within(text: &str, depth: usize) -> Result<(Pipeline, Problems), Problems> {
        let documents = document::parse(text).map_err(|error| {
            let message = format!("line {}: {}", error.line, error.message);
            Problems::from_iter([refusal(FieldPath::root(), message, error.help.into())])
        })?;
        let (pipeline, findings) = Self::load_within(&documents, depth);
        let problems = (findings.into_iter())
            .map(|Finding { document, problem }| {
                let line = (documents.get(document)).map_or(1, |it| it.line(&problem.field));
                let message = format!("line {line}: {}", problem.message);
                Problem { message, ..problem }
            })
            .collect();
        match pipeline {
            Some(pipeline) => Ok((pipeline, problems)),
            None => Err(problems),
        }
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub fn description(&self) -> &str {
        &self.settings.description
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.settings.parameters
    }

    /// Whether the pipeline has an output parameter of this name.
    pub fn has_output(&self, name: &str) -> bool {
        let main = self.components[self.main].group();
        main.is_some_and(|main| main.parameters.iter().any(|(output, _)| output == name))
    }

    /// Where the file wants its artifacts.
    pub fn root(&self) -> Option<&str> {
        self.settings.root.as_deref()
    }

    pub fn service_account(&self) -> Option<&str> {
        self.settings.service_account.as_deref()
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.settings.deadline
    }

    /// The most steps that the whole run may have at once. The caller applies it.
    pub fn parallelism(&self) -> Option<usize> {
        self.settings.parallelism
    }

    /// The name and the spec of each PersistentVolumeClaim that a run needs of its own.
    pub fn claims(&self) -> &[(String, Value)] {
        &self.settings.claims
    }

    /// What `-p name=text` means, by the declared type.
    pub fn argument(&self, name: &str, text: &str) -> Result<Value, Problem> {
        self.accept(name, &text.into())
    }

    /// Finds arguments that are unknown, missing, mistyped or not among the permitted values.
    pub fn check_arguments(&self, given: &BTreeMap<String, Value>) -> Problems {
        let wrong = (given.iter()).filter_map(|(name, value)| self.accept(name, value).err());
        let missing = (self.parameters().iter())
            .filter(|it| it.is_required && given.get(&it.name).is_none_or(Value::is_null))
            .map(|Parameter { name, kind, .. }| {
                refusal(
                    FieldPath::root().child(name),
                    format!("the parameter `{name}` ({kind}) has no default and was not given"),
                    format!("give it a value, as in `-p {name}=VALUE`"),
                )
            });
        wrong.chain(missing).collect()
    }

    fn parameter(&self, name: &str) -> Result<&Parameter, Problem> {
        let known = self.parameters().iter();
        known.clone().find(|it| it.name == name).ok_or_else(|| {
            refusal(
                FieldPath::root().child(name),
                format!("the pipeline has no parameter `{name}`"),
                choices(name, known.map(|it| it.name.as_str())),
            )
        })
    }

    /// The argument as steps will get it. Null stands for one that was not given.
    pub(crate) fn accept(&self, name: &str, given: &Value) -> Result<Value, Problem> {
        let (kind, field) = (self.parameter(name)?.kind, FieldPath::root().child(name));
        let value = match self.format {
            _ if given.is_null() => return Ok(Value::Null),
            Format::V1 => v1::argument(kind, given),
            // A trial's values come as text.
            Format::V2 if let Some(text) = given.as_str() => kind.read(text),
            Format::V2 => kind.fits(given).then(|| value::tidy(given.clone())),
        };
        let Some(value) = value else {
            return Err(refusal(field, kind.misfit(given), kind.help().into()));
        };
        let port = self.components[self.main].inputs.parameters.get(name);
        match port.and_then(|port| port.forbids(&value)) {
            Some((message, help)) => Err(refusal(field, message, help)),
            None => Ok(value),
        }
    }
}

impl Port {
    /// The message and the help for a value that is none of its literals.
    pub(crate) fn forbids(&self, value: &Value) -> Option<(String, String)> {
        (!self.literals.is_empty() && !self.literals.contains(value)).then(|| {
            let known: Vec<_> = self.literals.iter().map(value::text).collect();
            (
                format!("{} is not a permitted value", brief(value)),
                choices(&value::text(value), known.iter().map(|it| &**it)),
            )
        })
    }
}

fn refusal(field: FieldPath, message: String, help: String) -> Problem {
    Problem {
        severity: Severity::Error,
        field,
        message,
        help,
    }
}
