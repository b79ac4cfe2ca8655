//! Makes the Pod of a v1 step, whose files are at the paths that its template fixes.
//!
//! In the attempt's folder each artifact has its own name. Everything else starts with a dot,
//! which no artifact's name does.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::RESULT;
use crate::step::kube::{self, MAIN};
use crate::step::pod::ExpectedParameter;
use crate::step::raw_text;
use crate::step::resource::render_map;
use crate::template::{Fill, Hole, Late, Shape, Template, bounded, escape};
use crate::value::{Found, Gap};
use crate::{Attempt, Input, Output, PodStep, Task, path_of};

const SCRIPT: &str = ".script";
const LOG: &str = ".stdout";

pub(crate) struct Container {
    pub(super) metadata: Shape,
    pub(super) spec: Shape,
    pub(super) patches: Vec<Shape>,
    pub(super) script: Option<Template>,
    pub(super) files: Files,
    pub(super) wants_stdout: bool,
}

#[derive(Default)]
pub(super) struct Files {
    /// The path of each, and its text if the task gives no artifact.
    pub inputs: BTreeMap<String, (Template, Option<Template>)>,
    pub artifacts: BTreeMap<String, Template>,
    pub parameters: BTreeMap<String, Parameter>,
}

pub(super) enum Parameter {
    /// With a default.
    File(Template, Option<String>),
    Text(Template),
}

impl Container {
    pub(super) fn holes_beside_spec(&self) -> Vec<&Hole> {
        let files = &self.files;
        let inputs = files.inputs.values();
        let parameters = files.parameters.values();
        let templates = (inputs.flat_map(|(path, raw)| raw.iter().chain([path])))
            .chain(parameters.map(|(Parameter::File(it, _) | Parameter::Text(it))| it))
            .chain(files.artifacts.values())
            .chain(&self.script);
        let shapes = self.patches.iter().chain([&self.metadata]);
        (templates
            .flat_map(Template::holes)
            .chain(shapes.flat_map(Shape::holes)))
        .collect()
    }

    fn fill(&self, hole: &Hole, task: &Task, attempt: &Attempt) -> Found {
        let files = &self.files;
        let path = match hole {
            Hole::Late(Late::InputArtifact(name, _)) => files.inputs.get(name).map(|it| &it.0),
            Hole::Late(Late::OutputArtifact(name, _)) => files.artifacts.get(name),
            Hole::Late(Late::OutputFile(name)) => match files.parameters.get(name) {
                Some(Parameter::File(path, _)) => Some(path),
                _ => None,
            },
            _ => None,
        };
        match path {
            Some(path) => Ok(Arc::new(path.render(&|it| task.fill(it, attempt))?.into())),
            None => task.fill(hole, attempt),
        }
    }

    pub fn render(&self, task: &Task, attempt: &Attempt) -> Result<PodStep, String> {
        let fill = bounded(|hole| self.fill(hole, task, attempt));
        let mut step = PodStep::new();
        self.place_inputs(task, attempt, &fill, &mut step)?;
        self.place_outputs(task, attempt, &fill, &mut step)?;
        step.has_fixed_paths = !step.inputs.is_empty() || !step.outputs.is_empty();
        let mut spec = self.spec.render(&fill)?;
        if let Some(script) = &self.script {
            let uri = attempt.uri(SCRIPT);
            let path = path_of(&uri);
            kube::push(&mut spec["containers"][0]["args"], escape(&path).into());
            step.give(SCRIPT.into(), uri, path, script.render(&fill)?);
        }
        for patch in &self.patches {
            kube::merge(&mut spec, render_map(patch, &fill, "`podSpecPatch`")?);
        }
        if spec["containers"][0]["name"] != MAIN {
            return Err(format!("its `podSpecPatch` removes the container `{MAIN}`"));
        }
        step.pod = kube::assemble(task, self.metadata.render(&fill)?, spec);
        Ok(step)
    }

    fn place_inputs(
        &self,
        task: &Task,
        attempt: &Attempt,
        fill: Fill<'_>,
        step: &mut PodStep,
    ) -> Result<(), String> {
        for (name, (path, raw)) in &self.files.inputs {
            let path = path.render(fill)?;
            let text = match (task.bound.artifacts.get(name).map(|it| &**it), raw) {
                (Some([artifact]), _) if let Some(text) = raw_text(artifact) => text.into(),
                (Some([artifact]), _) => {
                    step.inputs.push(Input {
                        uri: artifact.uri.clone(),
                        path,
                        is_shared: false,
                    });
                    continue;
                }
                (_, Some(raw)) => raw.render(fill)?,
                (_, None) => continue,
            };
            let file = format!(".input.{name}");
            let uri = attempt.uri(&file);
            step.give(file, uri, path, text);
        }
        Ok(())
    }

    fn place_outputs(
        &self,
        task: &Task,
        attempt: &Attempt,
        fill: Fill<'_>,
        step: &mut PodStep,
    ) -> Result<(), Gap> {
        let expected = &mut step.expected;
        let mut names = BTreeMap::new();
        for (name, port) in &task.component().outputs.artifacts {
            let Some(path) = self.files.artifacts.get(name) else {
                continue;
            };
            let artifact = port.artifact(name, attempt.uri(name));
            expected
                .known
                .artifacts
                .insert(name.clone(), vec![artifact]);
            expected
                .required
                .extend((!port.is_optional).then(|| name.clone()));
            let (name, path) = (name.clone(), path.render(fill)?);
            names.insert(path.clone(), name.clone());
            step.outputs.push(Output { name, path });
        }
        for (name, parameter) in &self.files.parameters {
            let (path, default) = match parameter {
                Parameter::File(path, default) => (path.render(fill)?, default.clone()),
                Parameter::Text(text) => {
                    let value = Value::from(text.render(fill)?);
                    expected.known.parameters.insert(name.clone(), value);
                    continue;
                }
            };
            // kfp makes an artifact of the same file, which is stored once.
            let file = names.entry(path.clone()).or_insert_with(|| {
                let (name, path) = (format!(".output.{name}"), path.clone());
                step.outputs.push(Output {
                    name: name.clone(),
                    path,
                });
                name
            });
            expected.parameters.push(ExpectedParameter {
                name: name.clone(),
                file: file.clone(),
                path,
                kind: None,
                default,
            });
        }
        if self.wants_stdout {
            step.wants_stdout = Some(LOG.into());
            expected.parameters.push(ExpectedParameter {
                name: RESULT.into(),
                file: LOG.into(),
                path: "its log".into(),
                kind: None,
                default: Some(String::new()),
            });
        }
        let parents = names
            .keys()
            .filter_map(|path| path.trim_end_matches('/').rsplit_once('/'));
        step.folders = (parents.filter(|it| !it.0.is_empty()).map(|it| it.0.into())).collect();
        step.folders.dedup();
        Ok(())
    }
}
