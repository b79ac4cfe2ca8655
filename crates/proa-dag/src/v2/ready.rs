//! The components of `proa.components`. Each is a step without a Pod, which makes one object and
//! waits for it.
//!
//! Compiled pipelines are kept for years, so the images, inputs and outputs here are a stored format.

use std::collections::BTreeMap;

use proa_api::katib::{self, NameValue, Parameter, shorthand};
use proa_api::pipelines::API_VERSION;
use proa_api::schema::Schema;
use proa_api::serving::check_task;
use proa_api::{FieldPath, Problem, choices};
use serde_json::{Map, Value, json};

use crate::model::{Call, Leaf, Work};
use crate::read::Node;
use crate::step::query::JsonPath;
use crate::step::resource::{HAS_EFFECTS, Origin, Resource};
use crate::template::Shape;
use crate::value::{self, without_nulls};
use crate::{Attempt, Pipeline, ResourceStep, Task, Verb};

pub(super) const IMAGES: &str = "proastub/";
const NAMES: [&str; 5] = ["tune", "experiment", "register", "deploy", "batch-predict"];
/// Starts the inputs that go to every trial.
const ARGUMENT: &str = "argument_";
const MOST_DEPTH: usize = 8;

pub(crate) enum Ready {
    Tune {
        trial: String,
        parameters: Vec<Parameter>,
    },
    Experiment,
    Model(ModelVerb),
}

#[derive(Clone, Copy)]
pub(crate) enum ModelVerb {
    Register,
    Deploy,
    BatchPredict,
}

/// A tuning step, as far as its constant arguments decide it.
pub struct Search {
    pub document: usize,
    pub field: FieldPath,
    pub step: String,
    /// A setting that is known only at run time has its default, and trials have no arguments.
    pub experiment: Result<Value, String>,
}

impl Pipeline {
    /// Each tuning step once.
    pub fn searches(&self) -> Vec<Search> {
        let search = |call: &Call| {
            let leaf = self.components[call.component].leaf()?;
            let Work::Ready(Ready::Tune { trial, parameters }) = &leaf.work else {
                return None;
            };
            let mut inputs = BTreeMap::from([
                ("search_direction".into(), "minimize".into()),
                ("search_metric".into(), "unknown".into()),
            ]);
            for argument in call.arguments.iter().filter(|it| it.selector.is_empty()) {
                if let Shape::Fixed(value) = &argument.shape
                    && !value.is_null()
                {
                    inputs.insert(argument.name.clone(), whole(value));
                }
            }
            let run = json!({"pipeline": trial});
            Some(Search {
                document: leaf.document,
                field: leaf.field.clone(),
                step: call.name.clone(),
                experiment: experiment(&inputs, run, parameters),
            })
        };
        self.first_calls().filter_map(search).collect()
    }
}

/// kfp writes every number with a fraction.
fn whole(value: &Value) -> Value {
    match value.as_f64() {
        Some(number) if number.fract() == 0.0 => (number as i64).into(),
        _ => value.clone(),
    }
}

pub(super) fn read(container: &Node<'_>, name: &str) -> Option<Leaf> {
    let ready = match name {
        "tune" => search(&container.get("args"))?,
        "experiment" => Ready::Experiment,
        "register" => Ready::Model(ModelVerb::Register),
        "deploy" => Ready::Model(ModelVerb::Deploy),
        "batch-predict" => Ready::Model(ModelVerb::BatchPredict),
        _ => {
            let message = format!(
                "this proa has no ready component `{}`",
                value::shorten(name)
            );
            container.get("image").error(message, choices(name, NAMES));
            return None;
        }
    };
    Some(Leaf::uncached(Work::Ready(ready), container, HAS_EFFECTS))
}

/// The arguments are the trial's pipeline, and then each parameter as `proa tune -p` takes it.
/// Their placeholders are the trial's own, and are not filled.
fn search(arguments: &Node<'_>) -> Option<Ready> {
    let words = arguments.items();
    let [trial, ranges @ ..] = &words[..] else {
        arguments.error(
            "the tuning step has no trial",
            "make it with `proa.components.tune`",
        );
        return None;
    };
    let depth = trial.source.depth + 1;
    if depth > MOST_DEPTH {
        trial.error(
            format!("searches are nested over {MOST_DEPTH} deep"),
            "search in one step",
        );
        return None;
    }
    let text = trial.text().unwrap_or_default().to_string();
    let (pipeline, problems) = match Pipeline::parse_within(&text, depth) {
        Ok((pipeline, warnings)) => (Some(pipeline), warnings),
        Err(problems) => (None, problems),
    };
    for problem in problems {
        let (field, message) = (
            trial.at.clone(),
            format!("in the trial, {}: {}", problem.field, problem.message),
        );
        trial.source.problems.borrow_mut().push(Problem {
            field,
            message,
            ..problem
        });
    }
    let parameters = ranges
        .iter()
        .filter_map(|range| searched(range, pipeline.as_ref()))
        .collect();
    Some(Ready::Tune {
        trial: text,
        parameters,
    })
}

fn searched(range: &Node<'_>, trial: Option<&Pipeline>) -> Option<Parameter> {
    let written = range.text().unwrap_or_default();
    let refuse =
        |why: &str, help: &str| range.error(format!("`{}`: {why}", value::shorten(&written)), help);
    let parameter = shorthand::parameter(&written)
        .map_err(|why| refuse(why, shorthand::FORMS))
        .ok()?;
    let space = &parameter.feasible_space;
    let ends = [&space.min, &space.max]
        .into_iter()
        .filter(|end| !end.is_empty());
    let misfit = |value: &String| trial?.argument(&parameter.name, value).err();
    if let Some(problem) = ends.chain(&space.list).find_map(misfit) {
        refuse(&problem.message, &problem.help);
    }
    Some(parameter)
}

impl Ready {
    pub fn render(&self, task: &Task, attempt: &Attempt) -> Result<ResourceStep, String> {
        let input = |name: &str| {
            task.inputs
                .parameters
                .get(name)
                .cloned()
                .unwrap_or_default()
        };
        let model = task
            .inputs
            .artifacts
            .get("model")
            .and_then(|all| all.first());
        let (object, output) = match self {
            Self::Tune { trial, parameters } => {
                let run = trial_run(task, trial);
                (experiment(&task.inputs.parameters, run, parameters)?, None)
            }
            Self::Experiment => (renamed(input("manifest"))?, None),
            Self::Model(verb) => (
                verb.task(input, model.map_or("", |model| &model.uri)),
                Some(verb.output()),
            ),
        };
        let mut resource = Resource::new(Verb::Create, "", Shape::fixed(object));
        resource.is_owned = true;
        resource.outputs.extend(output.map(|(name, path)| {
            let path = JsonPath::parse(path).expect("the path is valid");
            (name.into(), Origin::Object(path, String::new()))
        }));
        let mut step = resource.render(task, attempt)?;
        step.is_ready_made = true;
        step.is_shorthand = matches!(self, Self::Tune { .. });
        Ok(step)
    }

    /// Mistakes in constants would otherwise show only after the search that comes before.
    pub(super) fn check(&self, inputs: &Node<'_>) {
        let Self::Model(verb) = self else { return };
        let constant = |name: &str| {
            let value = &inputs.value["parameters"][name]["runtimeValue"]["constant"];
            let is_known = !value.is_null() && !value::mentions(value, "{{");
            match name {
                _ if is_known => whole(value),
                "name" | "version" | "source" | "sink" => "unknown".into(),
                _ => Value::Null,
            }
        };
        let mut task = verb.task(constant, "unknown");
        let schema = Schema::of(API_VERSION, "ModelTask").expect("it is one of proa's kinds");
        let mut problems = schema.conform(&mut task);
        if !problems.has_errors() {
            problems.extend(check_task(&task, None));
        }
        for problem in problems {
            inputs.error(problem.message, problem.help);
        }
    }
}

impl ModelVerb {
    fn task(self, input: impl Fn(&str) -> Value, model_uri: &str) -> Value {
        let (name, model, field, wish) = match self {
            Self::Register => {
                let register = json!({
                    "storageUri": model_uri,
                    "format": input("format"),
                    "labels": input("labels"),
                    "packages": input("packages"),
                });
                ("register", input("name"), "register", register)
            }
            Self::Deploy => {
                let deploy = json!({
                    "environment": input("environment"),
                    "traffic": input("traffic"),
                    "replaceCanary": input("replace_canary"),
                    "cpu": input("cpu"),
                    "memory": input("memory"),
                    "minReplicas": input("min_replicas"),
                    "maxReplicas": input("max_replicas"),
                    "variables": input("variables"),
                });
                ("deploy", input("version"), "deploy", deploy)
            }
            Self::BatchPredict => {
                let batch = json!({
                    "environment": input("environment"),
                    "source": input("source"),
                    "sink": input("sink"),
                    "features": input("features"),
                    "resultColumn": input("result_column"),
                    "saveMode": Some(input("save_mode")).filter(|mode| mode != "error"),
                    "shards": input("shards"),
                    "variables": input("variables"),
                });
                ("batch-predict", input("version"), "batchPredict", batch)
            }
        };
        let spec = json!({"model": model, field: without_nulls(wish)});
        json!({"apiVersion": API_VERSION, "kind": "ModelTask", "metadata": {"generateName": name}, "spec": spec})
    }

    /// Its name, and where the ModelTask has it.
    fn output(self) -> (&'static str, &'static str) {
        match self {
            Self::Register => ("version", "{.status.version}"),
            Self::Deploy => ("url", "{.status.url}"),
            Self::BatchPredict => ("predictions", "{.spec.batchPredict.sink}"),
        }
    }
}

/// The spec of each trial's Run, without the searched inputs.
fn trial_run(task: &Task, trial: &str) -> Value {
    let artifacts = task
        .inputs
        .artifacts
        .iter()
        .filter_map(|(name, all)| Some((name, all.first()?.uri.as_str().into())));
    let given = task
        .inputs
        .parameters
        .iter()
        .map(|(name, value)| (name, value.clone()));
    let arguments: Map<String, Value> = (given.chain(artifacts))
        .filter_map(|(name, value)| Some((name.strip_prefix(ARGUMENT)?.into(), value)))
        .collect();
    json!({"pipeline": trial, "parameters": arguments, "serviceAccountName": task.run.facts.service_account})
}

fn experiment(
    inputs: &BTreeMap<String, Value>,
    run: Value,
    parameters: &[Parameter],
) -> Result<Value, String> {
    let input = |name: &str| inputs.get(&format!("search_{name}"));
    let rule = |name| {
        input(name)
            .map(|text| shorthand::algorithm(&value::text(text)))
            .transpose()
    };
    let mut algorithm = rule("algorithm")?.unwrap_or(shorthand::algorithm("auto")?);
    algorithm
        .algorithm_settings
        .extend(input("seed").map(|seed| NameValue {
            name: "random_state".into(),
            value: value::text(seed).into(),
        }));
    let spec = json!({
        "objective": {"type": input("direction"), "objectiveMetricName": input("metric")},
        "algorithm": algorithm,
        "earlyStopping": rule("early_stopping")?,
        "maxTrialCount": input("trials"),
        "parallelTrialCount": input("parallel"),
        "maxDuration": input("max_duration"),
        "parameters": parameters,
        "trialTemplate": katib::pipeline::template(without_nulls(run), parameters),
    });
    Ok(
        json!({"apiVersion": katib::API_VERSION, "kind": "Experiment", "metadata": {"generateName": "tune"}, "spec": without_nulls(spec)}),
    )
}

/// Each run makes an Experiment of its own, beside itself.
fn renamed(mut manifest: Value) -> Result<Value, String> {
    if manifest["kind"] != "Experiment" {
        return Err("its manifest is not an Experiment".into());
    }
    let mut metadata = manifest["metadata"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    let name = metadata.remove("name").unwrap_or("experiment".into());
    metadata.entry("generateName").or_insert(name);
    metadata.remove("namespace");
    manifest["metadata"] = metadata.into();
    Ok(manifest)
}
