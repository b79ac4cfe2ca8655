//! Small pipelines, and a controller that does no work.

use std::collections::BTreeMap;
use std::sync::Arc;

use proa_api::pipelines::Values;
use proa_dag::*;
use serde_json::{Value, json};

pub const KFP1: &str = include_str!("fixtures/kfp1.yaml");
pub const KFP2: &str = include_str!("fixtures/kfp2.yaml");

pub fn yaml(text: &str) -> Value {
    proa_api::document::parse(text).unwrap()[0].to_value()
}

/// A workflow that starts at `main`. Its template `echo` takes `x` and gives `out`.
pub fn v1(spec: &str, templates: &str) -> String {
    format!(
        "apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {{generateName: test-}}
spec:
  entrypoint: main
  {spec}
  templates: [
    {{name: echo, inputs: {{parameters: [{{name: x, value: ''}}]}},
     metadata: {{labels: {{pipelines.kubeflow.org/enable_caching: 'true'}}}},
     container: {{image: alpine, command: [echo, '{{{{inputs.parameters.x}}}}']}},
     outputs: {{parameters: [{{name: out, valueFrom: {{path: /tmp/out}}}}]}}}},
    {templates}]"
    )
}

pub fn v1_tasks(tasks: &str) -> String {
    v1("", &format!("{{name: main, dag: {{tasks: [{tasks}]}}}}"))
}

/// A v2 pipeline with this `root`, and these components beside `text`, `number` and `list`.
/// Each of those takes an optional `x` of its type and gives `out`.
pub fn v2(root: &str, components: &str) -> String {
    let mut all = yaml(&format!("{{{components}}}"));
    for (name, kind) in [
        ("text", "STRING"),
        ("number", "NUMBER_INTEGER"),
        ("list", "LIST"),
    ] {
        all[name] = json!({
            "executorLabel": "echo",
            "inputDefinitions": {"parameters": {"x": {"parameterType": kind, "isOptional": true}}},
            "outputDefinitions": {"parameters": {"out": {"parameterType": kind}}},
        });
    }
    let echo = json!({"image": "alpine", "command": ["echo", "{{$.inputs.parameters['x']}}"]});
    let file = json!({
        "pipelineInfo": {"name": "test"},
        "deploymentSpec": {"executors": {"echo": {"container": echo}}},
        "components": all,
        "root": yaml(root),
    });
    format!("{file:#}")
}

pub fn v2_tasks(tasks: &str, components: &str) -> String {
    v2(&format!("dag: {{tasks: {{{tasks}}}}}"), components)
}

pub fn load(text: &str) -> Arc<Pipeline> {
    match Pipeline::parse(text) {
        Ok((pipeline, _)) => Arc::new(pipeline),
        Err(problems) => panic!("{problems}"),
    }
}

pub fn facts(pipeline: &Pipeline, name: &str) -> RunFacts {
    let claims = pipeline.claims().iter();
    RunFacts {
        name: name.into(),
        uid: format!("uid-{name}"),
        namespace: "default".into(),
        root: "/store".into(),
        claims: (claims.map(|(it, _)| (it.clone(), format!("{name}-{it}")))).collect(),
        ..RunFacts::default()
    }
}

pub fn start_as(name: &str, text: &str, arguments: Value) -> Execution {
    let pipeline = load(text);
    let facts = facts(&pipeline, name);
    Execution::new(pipeline, serde_json::from_value(arguments).unwrap(), facts).unwrap()
}

pub fn start(text: &str) -> Execution {
    start_as("run", text, json!({}))
}

pub fn attempt() -> Attempt {
    Attempt {
        number: 0,
        pod_name: "pod".into(),
        task_uid: "1234".into(),
        folder: "s3://store/a".into(),
    }
}

pub fn pod(task: &Task) -> PodStep {
    match task.action(&attempt()) {
        Ok(Action::Pod(step)) => step,
        other => panic!("{other:?}"),
    }
}

pub fn resource(task: &Task) -> ResourceStep {
    match task.action(&attempt()) {
        Ok(Action::Resource(step)) => step,
        other => panic!("{other:?}"),
    }
}

pub fn main_of(task: &Task) -> Value {
    pod(task).pod["spec"]["containers"][0].clone()
}

/// The outputs of a step whose folder holds what `file` gives.
pub fn read(step: &PodStep, file: impl Fn(&str) -> Option<String>) -> Result<Values, String> {
    let mut files = BTreeMap::new();
    loop {
        match step.outputs(&files)? {
            Reading::Done(values) => return Ok(values),
            Reading::Need(names) => {
                for name in names {
                    let bytes = file(&name).map(String::into_bytes);
                    assert!(files.insert(name, bytes).is_none(), "asked twice");
                }
            }
        }
    }
}

pub fn gives(out: Value) -> Outcome {
    Outcome::Succeeded(Values {
        parameters: BTreeMap::from([("out".into(), out)]),
        ..Values::default()
    })
}

/// Gives `x` back as `out`. A task named `bad` fails, and one named `stop` is cancelled.
pub fn echo(task: &Task) -> Outcome {
    match task.name.as_str() {
        "bad" => Outcome::Failed("exit 1".into()),
        "stop" => Outcome::Cancelled,
        _ => gives(
            task.inputs
                .parameters
                .get("x")
                .cloned()
                .unwrap_or(json!("")),
        ),
    }
}

/// Does each step as if it wrote `text` to all of its parameters' files.
pub fn writes(text: &str) -> impl Fn(&Task) -> Outcome {
    move |task| {
        let outputs = task.action(&attempt()).and_then(|action| match action {
            Action::Import(values) => Ok(values),
            Action::Resource(step) => Ok(step.outputs(&step.object)),
            Action::Pod(step) => read(&step, |name| {
                (!name.ends_with(".json")).then(|| text.into())
            }),
        });
        outputs.map_or_else(Outcome::Failed, Outcome::Succeeded)
    }
}

pub struct Story {
    pub tasks: BTreeMap<String, Task>,
    /// The phase and the message of each task that needed no work.
    pub settled: BTreeMap<String, String>,
    /// The most tasks that were running at once.
    pub width: usize,
    pub ending: Outcome,
}

impl Story {
    pub fn ran(&self) -> String {
        Vec::from_iter(self.tasks.keys().map(String::as_str)).join(" ")
    }

    pub fn x(&self, path: &str) -> &Value {
        (self.tasks[path].inputs.parameters.get("x")).unwrap_or(&Value::Null)
    }
}

/// Starts all that it can, and finishes the newest first.
pub fn play(execution: Execution, work: impl Fn(&Task) -> Outcome) -> Story {
    play_in_order(execution, |task| (work(task), 0), |count| count - 1)
}

pub fn play_in_order(
    mut execution: Execution,
    work: impl Fn(&Task) -> (Outcome, u32),
    mut pick: impl FnMut(usize) -> usize,
) -> Story {
    let (mut tasks, mut settled) = (BTreeMap::new(), BTreeMap::new());
    let (mut running, mut width) = (Vec::new(), 0);
    loop {
        while let Some(event) = execution.next_event() {
            match event {
                Event::Ready(task) => running.push(task),
                Event::Settled {
                    path,
                    phase,
                    message,
                    ..
                } => {
                    assert_eq!(settled.insert(path, format!("{phase:?}: {message}")), None);
                }
            }
        }
        width = width.max(running.len());
        if running.is_empty() {
            let ending = execution
                .ending()
                .expect("nothing runs, so it has ended")
                .clone();
            assert_eq!(execution.open_scopes(), 0);
            return Story {
                tasks,
                settled,
                width,
                ending,
            };
        }
        let task: Task = running.swap_remove(pick(running.len()));
        let (outcome, epoch) = work(&task);
        execution.finish(task.id, outcome, epoch);
        assert!(
            tasks.insert(task.path.clone(), task).is_none(),
            "a path came twice"
        );
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "no `{part}` in: {text}");
}
