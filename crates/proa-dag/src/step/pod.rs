//! A step that runs in a Pod, and how its outputs are read.

use std::collections::BTreeMap;

use proa_api::pipelines::{Artifact, Values};
use serde_json::{Map, Value, json};

use super::kube::MAIN;
use super::report;
use crate::value::{self, Kind, items};

/// The file in which kfp's executor reports, in the attempt's folder.
pub(crate) const EXECUTOR_OUTPUT: &str = "executor_output.json";
/// The v1 artifact whose numbers become its metadata.
pub(crate) const METRICS: &str = "mlpipeline-metrics";

#[derive(Clone, Debug)]
pub struct PodStep {
    /// A whole Pod, whose metadata has only labels and annotations.
    pub pod: Value,
    pub container: String,
    /// Files to put in the folder first, by relative name.
    pub given: Vec<(String, Vec<u8>)>,
    /// Given files are listed here too.
    pub inputs: Vec<Input>,
    /// Paths to make first.
    pub folders: Vec<String>,
    pub outputs: Vec<Output>,
    /// The path of kfp's executor output.
    pub executor_output: Option<String>,
    /// It writes to fixed paths, so on one machine it needs its own `/tmp`.
    pub has_fixed_paths: bool,
    /// The name under which [`PodStep::outputs`] will ask for the container's log.
    pub wants_stdout: Option<String>,
    pub(crate) expected: Box<Expected>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    pub uri: String,
    pub path: String,
    /// The path is on a volume that steps share.
    pub is_shared: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// Relative to the folder; empty for the whole folder.
    pub name: String,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    /// Files of the folder to read before asking again.
    Need(Vec<String>),
    Done(Values),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Expected {
    pub parameters: Vec<ExpectedParameter>,
    /// Outputs that are known before the step runs.
    pub known: Values,
    /// Artifacts whose absence fails the step.
    pub required: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct ExpectedParameter {
    pub name: String,
    pub file: String,
    /// Where the step was to write it.
    pub path: String,
    /// None for v1's text, which loses one trailing newline.
    pub kind: Option<Kind>,
    pub default: Option<String>,
}

type Files = BTreeMap<String, Option<Vec<u8>>>;

impl PodStep {
    pub(crate) fn new() -> Self {
        Self {
            pod: Value::Null,
            container: MAIN.into(),
            given: Vec::new(),
            inputs: Vec::new(),
            folders: Vec::new(),
            outputs: Vec::new(),
            executor_output: None,
            has_fixed_paths: false,
            wants_stdout: None,
            expected: Box::default(),
        }
    }

    /// Has a file put in the folder, and then at `path`.
    pub(crate) fn give(&mut self, name: String, uri: String, path: String, text: String) {
        self.given.push((name, text.into()));
        self.inputs.push(Input {
            uri,
            path,
            is_shared: false,
        });
    }

    /// Reads the outputs after exit 0. `files` holds those asked for so far, None if absent.
    pub fn outputs(&self, files: &Files) -> Result<Reading, String> {
        let Expected {
            parameters, known, ..
        } = &*self.expected;
        let mut outputs = known.clone();
        let has_outputs = !parameters.is_empty() || !known.artifacts.is_empty();
        let mut report = Value::Null;
        if self.executor_output.is_some() && has_outputs {
            let Some(file) = files.get(EXECUTOR_OUTPUT) else {
                return Ok(Reading::Need(vec![EXECUTOR_OUTPUT.into()]));
            };
            report = report::read(file.as_deref().unwrap_or_default())?;
        }
        let reported =
            |name: &str| (report::parameters(&report)?.get(name)).filter(|it| !it.is_null());
        let has_metrics = self.executor_output.is_none() && known.artifacts.contains_key(METRICS);
        let mut needed: Vec<String> = (parameters.iter())
            .filter(|parameter| reported(&parameter.name).is_none())
            .map(|parameter| parameter.file.clone())
            .chain(has_metrics.then(|| METRICS.into()))
            .filter(|file| !files.contains_key(file))
            .collect();
        if !needed.is_empty() {
            needed.sort();
            needed.dedup();
            return Ok(Reading::Need(needed));
        }
        for parameter in parameters {
            let value = parameter.read(reported(&parameter.name), files);
            let explain = |why| format!("its output `{}` cannot be read: {why}", parameter.name);
            (outputs.parameters).insert(parameter.name.clone(), value.map_err(explain)?);
        }
        for (name, list) in &mut outputs.artifacts {
            if let (Some(offered), Some(returned)) =
                (list.first(), report["artifacts"][name].get("artifacts"))
            {
                *list = (items(returned).iter().map(|it| update(offered, it))).collect();
            }
        }
        if has_metrics && let Some(mut list) = outputs.artifacts.remove(METRICS) {
            let file = files.get(METRICS).and_then(Option::as_deref);
            if let (Some(file), Some(artifact)) = (file, list.first_mut()) {
                artifact.schema_title = Artifact::METRICS.into();
                artifact.metadata = read_metrics(file);
                outputs.artifacts.insert(METRICS.into(), list);
            }
        }
        Ok(Reading::Done(outputs))
    }

    /// The name and the URI of each output artifact whose absence fails the step.
    pub fn required(&self) -> Vec<(String, String)> {
        let Expected {
            known, required, ..
        } = &*self.expected;
        (required.iter())
            .filter_map(|name| {
                Some((
                    name.clone(),
                    known.artifacts.get(name)?.first()?.uri.clone(),
                ))
            })
            .collect()
    }
}

impl ExpectedParameter {
    fn read(&self, reported: Option<&Value>, files: &Files) -> Result<Value, String> {
        if let (Some(value), Some(kind)) = (reported, self.kind) {
            let value = kind.convert(value::tidy(value.clone()).into())?;
            return Ok(std::sync::Arc::unwrap_or_clone(value));
        }
        let Some(bytes) = files.get(&self.file).and_then(Option::as_deref) else {
            let missing = || format!("the step gave no value, and did not write {}", self.path);
            return self.default.clone().map(Value::from).ok_or_else(missing);
        };
        let text = str::from_utf8(bytes)
            .map_err(|_| "it is not UTF-8 text; pass binary data as an artifact")?;
        match self.kind {
            Some(kind) => kind.read(text).ok_or_else(|| kind.misfit(&json!(text))),
            None => Ok(text.strip_suffix('\n').unwrap_or(text).into()),
        }
    }
}

/// An artifact as the step returned it.
fn update(offered: &Artifact, returned: &Value) -> Artifact {
    let text = |key: &str| returned[key].as_str().filter(|text| !text.is_empty());
    let was_copied = text("custom_path").or(text("customPath")).is_some();
    Artifact {
        name: text("name").unwrap_or(&offered.name).into(),
        uri: (text("uri").filter(|_| !was_copied).unwrap_or(&offered.uri)).into(),
        metadata: (returned["metadata"].as_object().cloned()).unwrap_or_default(),
        ..offered.clone()
    }
}

/// As upstream, a file that cannot be read gives no metrics and does not fail the step.
fn read_metrics(bytes: &[u8]) -> Map<String, Value> {
    let file = value::check_maps(bytes)
        .ok()
        .and_then(|()| serde_json::from_slice(bytes).ok());
    let file: Value = file.unwrap_or_default();
    (items(&file["metrics"]).iter())
        .filter_map(|metric| {
            let number = metric.get("numberValue").or(metric.get("number_value"))?;
            let number = value::number(&value::text(number))?;
            Some((metric["name"].as_str()?.into(), number))
        })
        .collect()
}
