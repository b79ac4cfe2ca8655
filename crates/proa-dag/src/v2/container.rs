//! Makes the Pod of a v2 step, and speaks kfp's executor protocol to it.
//!
//! Each output is a file or a folder of the attempt's folder, under its own name.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use proa_api::pipelines::Artifact;
use serde_json::{Value, json};

use super::placeholder::Word;
use super::platform::{self, Draft};
use super::{IN_WORKSPACE, WORKSPACE, WORKSPACE_PATH, path_of};
use crate::step::kube::{self, MAIN};
use crate::step::pod::{EXECUTOR_OUTPUT, ExpectedParameter};
use crate::template::{self, Aspect, Hole, Late, Part, Shape, Template, WORD_LIMIT};
use crate::value::{self, Copies, Found, Gap, Kind, mentions};
use crate::{Attempt, Input, Output, PodStep, Task};

const LONG_INPUT: &str = ".executor_input.json";

pub(crate) struct Container {
    pub(super) image: Template,
    pub(super) command: Vec<Word>,
    pub(super) args: Vec<Word>,
    pub(super) env: Shape,
    /// Each as its list, its name and its amount.
    pub(super) resources: Vec<(&'static str, Template, Template)>,
    pub(super) platform: Value,
    pub(super) passthroughs: Vec<Passthrough>,
    pub(super) names_workspace: bool,
}

/// Settings that go to a `TaskConfig` input, and to the step's own Pod only if `is_applied`.
pub(super) struct Passthrough {
    pub fields: &'static [&'static str],
    pub is_applied: bool,
}

fn is_in_workspace(artifact: &Artifact) -> bool {
    artifact.metadata.get(IN_WORKSPACE) == Some(&Value::Bool(true))
}

fn local_path(artifact: &Artifact) -> String {
    let path = path_of(&artifact.uri);
    match is_in_workspace(artifact) {
        true => format!(
            "{WORKSPACE_PATH}/.artifacts/{}",
            path.trim_start_matches('/')
        ),
        false => path,
    }
}

impl Container {
    pub fn uses_workspace(&self, task: &Task) -> bool {
        let mut artifacts = task.bound.artifacts.values().flat_map(|list| list.iter());
        !task.run.pipeline.claims().is_empty()
            && (self.names_workspace
                || (task.bound.parameters.values()).any(|value| mentions(value, WORKSPACE_PATH))
                || artifacts.any(is_in_workspace))
    }

    pub fn render(&self, task: &Task, attempt: &Attempt) -> Result<PodStep, String> {
        let mut view = View {
            task,
            attempt,
            parameters: task.bound.parameters.clone(),
        };
        let copies = Copies::default();
        for (name, shape) in &task.late {
            let value = shape.share(&|hole| view.fill(hole))?;
            copies.count(&value)?;
            view.parameters.insert(name.clone(), value);
        }
        let mut pod = self.draft(&view)?;
        let config = Arc::new(self.pass_through(task, &mut pod));
        for (name, port) in &task.component().inputs.parameters {
            if port.kind == Some(Kind::TaskConfig) {
                view.parameters.insert(name.clone(), config.clone());
            }
        }
        let mut step = view.files();
        [pod.main["command"], pod.main["args"]] = self.words(&view, &mut step)?;
        pod.spec["containers"] = Value::Array(vec![pod.main]);
        step.pod = kube::assemble(task, pod.metadata, pod.spec);
        Ok(step)
    }

    /// The Pod without its command.
    fn draft(&self, view: &View<'_>) -> Result<Draft, String> {
        let fill = template::bounded(|hole| view.fill(hole));
        let mut pod = Draft {
            metadata: json!({}),
            spec: json!({}),
            main: json!({"name": MAIN, "image": self.image.render(&fill)?}),
        };
        pod.main["env"] = self.env.render(&fill)?;
        for (list, name, amount) in &self.resources {
            let (name, amount) = (name.render(&fill)?, amount.render(&fill)?);
            if !name.is_empty() && !amount.is_empty() {
                pod.main["resources"][list][name] = amount.into();
            }
        }
        if self.platform.is_object() {
            platform::apply(&self.platform, view.task, &mut pod)?;
        }
        if self.uses_workspace(view.task) {
            let claim = view.task.run.facts.claims.get(WORKSPACE);
            let claim =
                json!({"claimName": claim.ok_or("the run has no claim for its workspace")?});
            let volume = json!({"name": WORKSPACE, "persistentVolumeClaim": claim});
            kube::push(&mut pod.spec["volumes"], volume);
            let mount = json!({"name": WORKSPACE, "mountPath": WORKSPACE_PATH});
            kube::push(&mut pod.main["volumeMounts"], mount);
        }
        Ok(pod)
    }

    /// The value of a `TaskConfig` input. What is not to be applied leaves the Pod.
    fn pass_through(&self, task: &Task, pod: &mut Draft) -> Value {
        let mut config = json!({});
        if self.passthroughs.is_empty() {
            return config;
        }
        // Users hand these to Kubernetes, so they get the types that it expects.
        let mut typed = kube::assemble(task, Value::Null, pod.spec.clone());
        typed["spec"]["containers"] = json!([pod.main]);
        typed["spec"]["volumes"] = pod.spec["volumes"].clone();
        kube::conform_pod(&mut typed);
        let spec = &typed["spec"];
        for Passthrough { fields, is_applied } in &self.passthroughs {
            for &field in *fields {
                let (own, from) = match field {
                    "resources" | "env" | "volumeMounts" => (&mut pod.main, &spec["containers"][0]),
                    _ => (&mut pod.spec, spec),
                };
                config[field] = from[field].clone();
                // Volumes that nothing mounts are dropped later, and init containers may use some.
                if !is_applied && field != "volumes" {
                    own[field] = Value::Null;
                }
            }
        }
        if let Some(resources) = config["resources"].as_object_mut() {
            resources.remove("claims");
        }
        let claims = value::items(&pod.spec["resourceClaims"]).iter();
        let claims: Vec<Value> = claims.map(|it| json!({"name": it["name"]})).collect();
        pod.main["resources"]["claims"] = Some(claims).filter(|it| !it.is_empty()).into();
        config
    }

    /// The command and the arguments. An executor input that is too long goes into a file.
    fn words(&self, view: &View<'_>, step: &mut PodStep) -> Result<[Value; 2], String> {
        let is_present = |name: &str| {
            view.parameters.get(name).is_some_and(|it| !it.is_null())
                || (view.task.bound.artifacts.get(name)).is_some_and(|it| !it.is_empty())
        };
        let [command, args] = [&self.command, &self.args]
            .map(|words| Vec::from_iter(words.iter().flat_map(|word| word.expand(&is_present))));
        let whole = Part::Hole(Hole::Late(Late::ExecutorInput));
        let is_wanted = command
            .iter()
            .chain(&args)
            .flatten()
            .any(|it| **it == whole);
        let mut input = String::new();
        if is_wanted {
            input = view.executor_input();
        }
        let bytes = input.len();
        if bytes >= WORD_LIMIT {
            let (uri, path) = (view.attempt.uri(LONG_INPUT), view.path(LONG_INPUT));
            let text = std::mem::replace(&mut input, path.clone());
            step.give(LONG_INPUT.into(), uri, path, text);
        }
        let input = Arc::new(Value::from(input));
        let fill = template::bounded(|hole| match hole {
            Hole::Late(Late::ExecutorInput) => Ok(input.clone()),
            _ => view.fill(hole),
        });
        let render = |words: Vec<Vec<&Part>>| -> Result<Vec<String>, Gap> {
            (words.into_iter().map(|it| template::word(it, &fill))).collect()
        };
        let (mut command, args) = (render(command)?, render(args)?);
        if bytes >= WORD_LIMIT && !read_input_from_file(&mut command) {
            return Err(template::too_long(&view.largest_input(), bytes));
        }
        Ok([command, args].map(|words| Some(words).filter(|it| !it.is_empty()).into()))
    }
}

/// Has a command that runs kfp's executor take `--executor_input` as the name of a file.
fn read_input_from_file(command: &mut [String]) -> bool {
    for module in ["kfp.dsl", "kfp.components", "kfp.v2.components"] {
        let module = format!("{module}.executor_main");
        let program = format!(
            r#"import runpy, sys; at = sys.argv.index("--executor_input") + 1; sys.argv[at] = open(sys.argv[at], encoding="utf-8").read(); runpy.run_module("{module}", run_name="__main__", alter_sys=True)"#
        );
        let call = format!(" -m {module}");
        if let Some(script) = command.iter_mut().find(|word| word.contains(&call)) {
            *script = script.replacen(&call, &format!(" -c '{program}'"), 1);
            return true;
        }
        if let Some(at) = command.windows(2).position(|pair| pair == ["-m", &module]) {
            (command[at], command[at + 1]) = ("-c".into(), program);
            return true;
        }
    }
    false
}

/// One attempt, as the step's placeholders see it.
struct View<'a> {
    task: &'a Task,
    attempt: &'a Attempt,
    parameters: BTreeMap<String, Arc<Value>>,
}

impl View<'_> {
    fn path(&self, name: &str) -> String {
        path_of(&self.attempt.uri(name))
    }

    fn offered(&self, name: &str) -> Vec<Artifact> {
        let port = self.task.component().outputs.artifacts.get(name);
        Vec::from_iter(port.map(|port| port.artifact(name, self.attempt.uri(name))))
    }

    fn fill(&self, hole: &Hole) -> Found {
        Ok(Arc::new(match hole {
            Hole::Input(name) if let Some(value) = self.parameters.get(name) => {
                return Ok(value.clone());
            }
            Hole::Late(Late::ExecutorInput) => self.executor_input().into(),
            Hole::Late(Late::ExecutorOutput) => self.path(EXECUTOR_OUTPUT).into(),
            Hole::Late(Late::OutputFile(name)) => self.path(name).into(),
            Hole::Late(Late::OutputArtifact(name, aspect)) => describe(&self.offered(name), aspect),
            Hole::Late(Late::InputArtifact(name, aspect)) => describe(
                self.task.bound.artifacts.get(name).map_or(&[], |it| it),
                aspect,
            ),
            _ => return self.task.fill(hole, self.attempt),
        }))
    }

    fn executor_input(&self) -> String {
        let component = self.task.component();
        let values: Value = (component.inputs.parameters.iter())
            .filter_map(|(name, port)| {
                let value = self.parameters.get(name).filter(|it| !it.is_null())?;
                // Python converts no numbers, so a `float` must not arrive as `2`.
                let double = value.as_f64().filter(|_| port.kind == Some(Kind::Double));
                Some((name, double.map_or_else(|| (**value).clone(), Value::from)))
            })
            .collect();
        let listed = |list: &[Artifact]| json!({"artifacts": describe(list, &Aspect::Whole)});
        let inputs = self.task.bound.artifacts.iter();
        let inputs: Value = inputs.map(|(name, list)| (name, listed(list))).collect();
        let files: Value = (component.outputs.parameters.keys())
            .map(|name| (name, json!({"outputFile": self.path(name)})))
            .collect();
        let outputs: Value = (component.outputs.artifacts.keys())
            .map(|name| (name, listed(&self.offered(name))))
            .collect();
        let report = Value::from(self.path(EXECUTOR_OUTPUT));
        format!(
            r#"{{"inputs":{{"artifacts":{inputs},"parameterValues":{values}}},"outputs":{{"artifacts":{outputs},"outputFile":{report},"parameters":{files}}}}}"#
        )
    }

    fn largest_input(&self) -> String {
        let parameters = self.parameters.iter();
        let artifacts = self.task.bound.artifacts.iter();
        let sizes = (parameters.map(|(name, value)| (value::text(value).len(), name)))
            .chain(artifacts.map(|(name, list)| (json!(**list).to_string().len(), name)));
        (sizes.max()).map_or("`{{$}}`".into(), |(_, name)| format!("the input `{name}`"))
    }

    /// A step with its files, and no Pod yet.
    fn files(&self) -> PodStep {
        let mut step = PodStep::new();
        let mut paths = HashSet::new();
        step.inputs = (self
            .task
            .bound
            .artifacts
            .values()
            .flat_map(|list| list.iter()))
        .filter(|artifact| !artifact.uri.is_empty())
        .map(|artifact| Input {
            uri: artifact.uri.clone(),
            path: local_path(artifact),
            is_shared: is_in_workspace(artifact),
        })
        .filter(|input| paths.insert(input.path.clone()))
        .collect();
        let folder = path_of(self.attempt.folder.trim_end_matches('/'));
        step.folders = vec![folder.clone()];
        step.outputs = vec![Output {
            name: String::new(),
            path: folder,
        }];
        step.executor_output = Some(self.path(EXECUTOR_OUTPUT));
        let outputs = &self.task.component().outputs;
        for (name, port) in &outputs.parameters {
            step.expected.parameters.push(ExpectedParameter {
                name: name.clone(),
                file: name.clone(),
                path: self.path(name),
                kind: port.kind,
                default: None,
            });
        }
        for name in outputs.artifacts.keys() {
            (step.expected.known.artifacts).insert(name.clone(), self.offered(name));
        }
        step
    }
}

/// What a placeholder says of some artifacts. An optional one that is absent gives null.
fn describe(list: &[Artifact], aspect: &Aspect) -> Value {
    let whole = |it: &Artifact| {
        let kind = json!({"schemaTitle": it.schema_title, "schemaVersion": it.schema_version});
        json!({"name": it.name, "uri": it.uri, "type": kind, "metadata": it.metadata})
    };
    match (aspect, list.first()) {
        (Aspect::Whole, _) => list.iter().map(whole).collect(),
        (_, None) => Value::Null,
        (Aspect::Path, Some(first)) => local_path(first).into(),
        (Aspect::Uri, Some(first)) => first.uri.as_str().into(),
        (Aspect::Metadata(None), Some(first)) => first.metadata.clone().into(),
        (Aspect::Metadata(Some(key)), Some(first)) => first.metadata.get(key).cloned().into(),
    }
}
