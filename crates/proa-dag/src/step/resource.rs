//! A step that acts on one Kubernetes object, and has no Pod.

use std::time::Duration;

use proa_api::document;
use proa_api::pipelines::Values;
use serde_json::Value;

use super::query::{Clause, JsonPath};
use crate::template::{Fill, Hole, Shape, Template, bounded};
use crate::value::Gap;
use crate::{Attempt, Task};

pub(crate) const CLAIM: &str = "PersistentVolumeClaim";
pub(crate) const HAS_EFFECTS: &str = "it acts on a Kubernetes object";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Apply,
    Replace,
    Patch(MergeStrategy),
    Get,
    Delete,
}

impl Verb {
    pub fn may_create(self) -> bool {
        matches!(self, Self::Create | Self::Apply)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeStrategy {
    Strategic,
    Merge,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Waiting(String),
    Succeeded,
    Failed(String),
}

#[derive(Clone, Debug)]
pub struct ResourceStep {
    pub verb: Verb,
    /// It has a `kind`. That of `op.delete()` has no `apiVersion`.
    pub object: Value,
    /// The run is to own it.
    pub is_owned: bool,
    pub deadline: Option<Duration>,
    /// It is a ready component's, whose object is named after the run.
    pub is_ready_made: bool,
    /// It is an Experiment that takes the defaults of `proa tune`.
    pub is_shorthand: bool,
    success: Vec<Clause<String>>,
    failure: Vec<Clause<String>>,
    outputs: Vec<(String, Origin<String>)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Origin<T> {
    /// With a default for when it finds nothing.
    Object(JsonPath, String),
    Text(T),
}

/// A resource step's definition.
pub(crate) struct Resource {
    pub verb: Verb,
    pub manifest: Shape,
    /// If it is known before the run.
    pub kind: String,
    pub is_owned: bool,
    pub deadline: Option<Duration>,
    pub success: Vec<Clause<Template>>,
    pub failure: Vec<Clause<Template>>,
    pub outputs: Vec<(String, Origin<Template>)>,
}

impl Resource {
    pub fn new(verb: Verb, kind: &str, manifest: Shape) -> Self {
        Self {
            verb,
            manifest,
            kind: kind.into(),
            is_owned: false,
            deadline: None,
            success: Vec::new(),
            failure: Vec::new(),
            outputs: Vec::new(),
        }
    }

    pub fn render(&self, task: &Task, attempt: &Attempt) -> Result<ResourceStep, String> {
        let fill = bounded(|hole: &Hole| task.fill(hole, attempt));
        let clauses = |clauses: &[Clause<Template>]| -> Result<Vec<_>, Gap> {
            clauses.iter().map(|clause| clause.render(&fill)).collect()
        };
        let object = render_map(&self.manifest, &fill, "manifest")?;
        if !object["kind"].is_string() {
            return Err("its manifest has no `kind`".into());
        }
        let mut outputs = Vec::new();
        for (name, origin) in &self.outputs {
            let origin = match origin {
                Origin::Object(path, default) => Origin::Object(path.clone(), default.clone()),
                Origin::Text(template) => Origin::Text(template.render(&fill)?),
            };
            outputs.push((name.clone(), origin));
        }
        Ok(ResourceStep {
            verb: self.verb,
            object,
            is_owned: self.is_owned,
            deadline: self.deadline,
            is_ready_made: false,
            is_shorthand: false,
            success: clauses(&self.success)?,
            failure: clauses(&self.failure)?,
            outputs,
        })
    }
}

/// Fills a manifest or a patch. One that is a lone placeholder has the whole document as its value.
pub(crate) fn render_map(shape: &Shape, fill: Fill<'_>, what: &str) -> Result<Value, String> {
    let mut value = shape.render(fill)?;
    if let Value::String(text) = &value {
        let documents =
            document::parse(text).map_err(|error| format!("its {what} cannot be read: {error}"))?;
        value = match documents.as_slice() {
            [document] => document.to_value(),
            _ => Value::Null,
        };
    }
    match value.is_object() {
        true => Ok(value),
        false => Err(format!("its {what} is not one YAML or JSON object")),
    }
}

impl ResourceStep {
    pub fn has_success_condition(&self) -> bool {
        !self.success.is_empty()
    }

    /// Any clause of the failure condition fails it; success takes every clause.
    pub fn verdict(&self, object: &Value) -> Verdict {
        if let Some(clause) = self.failure.iter().find(|it| it.matches(object)) {
            return Verdict::Failed(format!("its failure condition is met: {}", clause.text));
        }
        match self.success.iter().find(|it| !it.matches(object)) {
            Some(clause) => Verdict::Waiting(format!("waiting for {}", clause.text)),
            None => Verdict::Succeeded,
        }
    }

    /// `object` is null after a deletion.
    pub fn outputs(&self, object: &Value) -> Values {
        let parameters = self.outputs.iter().map(|(name, origin)| {
            let text = match origin {
                Origin::Text(text) => text.clone(),
                Origin::Object(path, default) => Some(path.read(object))
                    .filter(|text| !text.is_empty())
                    .unwrap_or_else(|| default.clone()),
            };
            (name.clone(), text.into())
        });
        Values {
            parameters: parameters.collect(),
            ..Values::default()
        }
    }
}
