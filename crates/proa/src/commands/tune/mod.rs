//! `proa tune`: writes the Experiment that a command line stands for, and runs it.

mod objectives;
mod placeholders;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use proa_api::katib::{self, Algorithm, NameValue, Parameter, shorthand};
use proa_api::{FieldPath, Problems, Severity, choices, keys};
use proa_tuning::StoredTemplate;
use serde_json::{Value, json};

use super::run;
use crate::cli::{Format, Start};
use crate::client::Engine;
use crate::exit::{Exit, bad_input};
use crate::manifests::{Here, Manifest};
use crate::pipelines::read_pipeline;
use crate::place::Place;
use crate::{objects, output};
use objectives::Objectives;

const CONTAINER: &str = "train";

#[derive(Args)]
#[command(
    after_help = "The command prints its result as `METRIC=0.93`.\n\nExample:\n  \
    proa tune --minimize loss -p lr=log:1e-4..1e-1 -p depth=2..10 -- python3 train.py --lr {lr} --depth {depth}"
)]
pub struct Tune {
    #[command(flatten)]
    objectives: Objectives,
    /// `lr=log:1e-4..1e-1`, `x=-5.0..5.0`, `depth=2..10` (whole numbers), `drop=0.1..0.5:0.1`, `opt=sgd,adam` or `'momentum=0.0..1.0 if opt=sgd'`
    #[arg(short, long = "parameter", value_name = "NAME=VALUES", required = true)]
    parameters: Vec<String>,
    /// [default: 30, or every point of a smaller space or a grid; no limit with `--max-duration`]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    trials: Option<i32>,
    /// Trials at a time
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(i32).range(1..))]
    parallel: i32,
    /// Stop if this many trials end before any has a result
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(i32).range(1..))]
    give_up_after: i32,
    /// Stop after this time, such as `90s`, `2h30m` or `7d`
    #[arg(long, value_name = "TIME")]
    max_duration: Option<String>,
    /// `auto`, `random`, `grid`, `sobol`, `tpe`, `multivariate-tpe`, `bayesianoptimization`, `cmaes`, `hyperband` or `pbt`, with any settings as in `cmaes:sigma=0.1,restart_strategy=ipop`
    #[arg(long, value_name = "NAME", default_value = "auto", value_parser = shorthand::algorithm)]
    algorithm: Algorithm,
    /// Stop poor trials by the values that they print as they go: `asha` or `medianstop`, with any settings as in `asha:eta=4`
    #[arg(long, value_name = "RULE", value_parser = shorthand::algorithm)]
    early_stopping: Option<Algorithm>,
    /// A point to try first, such as `lr=0.01,depth=6`
    #[arg(long, value_name = "NAME=VALUE,...", value_parser = shorthand::point)]
    initial_point: Vec<BTreeMap<String, String>>,
    /// Start from what an earlier Experiment found
    #[arg(long, value_name = "EXPERIMENT")]
    warm_start: Option<String>,
    /// Makes the search repeatable
    #[arg(long)]
    seed: Option<u64>,
    /// GPUs for each trial
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// The image on a cluster. Here it is not pulled, and names a table of `proa.toml`
    #[arg(long, default_value = "python:3")]
    image: String,
    /// Tune this compiled pipeline's parameters, in place of a command's arguments
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "gpus", "image"])]
    pipeline: Option<PathBuf>,
    /// Print the Experiment, and start nothing
    #[arg(long, conflicts_with = "detach")]
    dry_run: bool,
    #[command(flatten)]
    start: Start,
    /// The program and its arguments, with `{NAME}` where a value goes
    #[arg(last = true, required_unless_present = "pipeline")]
    command: Vec<String>,
}

impl Tune {
    pub async fn run(self, place: &Place) -> anyhow::Result<()> {
        let read = |text: &String| {
            shorthand::parameter(text)
                .map_err(|why| bad_input(format!("-p {text}: {why}"), shorthand::FORMS))
        };
        let parameters: Vec<Parameter> =
            self.parameters.iter().map(read).collect::<Result<_, _>>()?;
        let command = placeholders::command(&self.command, &parameters);
        let (name, template) = match &self.pipeline {
            Some(file) => pipeline_template(file, &parameters, place)?,
            None => (name(&self.command), self.job_template(&command)),
        };
        let written = self.experiment(&name, &parameters, template, place);

        let site = place.site(self.start.fit)?;
        let mut manifest =
            Manifest::new(objects::kind("Experiment")?, written.clone(), None, place);
        // What is printed may be meant for a cluster.
        let severity = if self.dry_run {
            Severity::Warning
        } else {
            Severity::Error
        };
        manifest.check(
            StoredTemplate::Missing,
            site.as_ref().map(|site| Here { site, severity }),
        );
        let problems = match self.pipeline {
            Some(_) => manifest.problems.clone(),
            None => self.reword(&manifest.problems, &parameters, &command),
        };
        problems
            .iter()
            .for_each(|problem| output::problem(&self.origin(&problem.field), problem));
        if problems.has_errors() {
            return Err(Exit::Refused.into());
        }
        if self.dry_run {
            return output::object(&written, self.start.output.unwrap_or(Format::Yaml));
        }
        for parameter in &parameters {
            note!(
                "{}: {}",
                parameter.name,
                output::plain(&shorthand::space(parameter))
            );
        }
        let engine = Engine::start(place).await?;
        if self.gpus.is_none()
            && self.pipeline.is_none()
            && engine.is_local()
            && has_gpus(&engine).await
        {
            note!("trials see none of this machine's GPUs; add `--gpus 1` to give each its own");
        }
        run::run(&engine, &[manifest], &self.start).await
    }

    fn job_template(&self, command: &placeholders::Command) -> Value {
        let mut container =
            json!({"name": CONTAINER, "image": self.image, "command": command.words});
        if let Some(gpus) = self.gpus.filter(|gpus| *gpus > 0) {
            container["resources"] = json!({"limits": {keys::GPU: gpus.to_string()}});
        }
        json!({
            "retain": true,
            "primaryContainerName": CONTAINER,
            "trialParameters": command.used.iter().map(|name| json!({"name": name, "reference": name})).collect::<Value>(),
            "trialSpec": {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "spec": {"backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
            },
        })
    }

    fn experiment(
        &self,
        name: &str,
        parameters: &[Parameter],
        template: Value,
        place: &Place,
    ) -> Value {
        let has_time_limit = self.max_duration.is_some();
        let trials = (self.trials)
            .or_else(|| proa_search::default_trials(&self.algorithm, parameters, has_time_limit));
        let mut algorithm = self.algorithm.clone();
        let seed = self.seed.map(|seed| NameValue {
            name: "random_state".into(),
            value: seed.to_string(),
        });
        algorithm.algorithm_settings.extend(seed);
        let mut metadata = json!({"name": name, "namespace": place.namespace()});
        if self.start.fit {
            metadata["annotations"] = json!({keys::FIT: "true"});
        }
        let mut experiment = json!({
            "apiVersion": katib::API_VERSION,
            "kind": "Experiment",
            "metadata": metadata,
            "spec": {
                "objective": self.objectives.0,
                "algorithm": algorithm,
                "parallelTrialCount": self.parallel.min(trials.unwrap_or(i32::MAX)),
                "giveUpAfter": self.give_up_after,
                "resumePolicy": "LongRunning",
                "parameters": parameters,
                "trialTemplate": template,
            },
        });
        let warm_start = self
            .warm_start
            .as_ref()
            .map(|name| json!({"experimentName": name.trim_start_matches("experiment/")}));
        for (field, value) in [
            ("maxTrialCount", json!(trials)),
            ("maxDuration", json!(self.max_duration)),
            ("earlyStopping", json!(self.early_stopping)),
            (
                "initialPoints",
                json!(self.initial_point.first().map(|_| &self.initial_point)),
            ),
            ("warmStart", json!(warm_start)),
        ] {
            if !value.is_null() {
                experiment["spec"][field] = value;
            }
        }
        experiment
    }

    /// The Experiment's problems, with those about placeholders put in the command line's terms.
    fn reword(
        &self,
        found: &Problems,
        parameters: &[Parameter],
        command: &placeholders::Command,
    ) -> Problems {
        let is_unused_parameter = |problem: &&proa_api::Problem| {
            problem.severity == Severity::Warning && problem.field.to_string().ends_with("].name")
        };
        let mut problems: Problems = found
            .iter()
            .filter(|problem| !is_unused_parameter(problem))
            .cloned()
            .collect();
        let mut has_unused = false;
        for (index, Parameter { name, .. }) in parameters
            .iter()
            .enumerate()
            .filter(|(_, found)| !command.used.contains(&found.name))
        {
            let at = FieldPath::of("spec.parameters").index(index);
            problems.warn(
                at,
                "the command is never given this value",
                format!("write `{{{name}}}` where it goes"),
            );
            has_unused = true;
        }
        // Braces inside a script may be the script's own.
        for (name, is_whole_value) in &command.undeclared {
            let severity = if *is_whole_value || has_unused {
                Severity::Error
            } else {
                Severity::Warning
            };
            let help = format!(
                "{}, or declare it with `-p {name}=…`",
                choices(name, parameters.iter().map(|found| found.name.as_str()))
                    .trim_end_matches('?')
            );
            problems.add(
                severity,
                FieldPath::of("spec.trialTemplate"),
                format!("`{{{name}}}` is not a parameter"),
                help,
            );
        }
        problems
    }

    /// The part of the command line that a field came from.
    fn origin(&self, field: &FieldPath) -> String {
        const PLACES: [(&str, &str); 10] = [
            ("algorithm", "--algorithm"),
            ("earlyStopping", "--early-stopping"),
            ("initialPoints", "--initial-point"),
            ("maxDuration", "--max-duration"),
            ("maxTrialCount", "--trials"),
            ("objective", "the metric"),
            ("parallelTrialCount", "--parallel"),
            ("parameters", "-p"),
            ("trialTemplate", "the command"),
            ("warmStart", "--warm-start"),
        ];
        let spec = FieldPath::of("spec");
        let parameter = (0..self.parameters.len())
            .find(|index| field.starts_with(&spec.child("parameters").index(*index)));
        match (
            parameter,
            PLACES
                .iter()
                .find(|(name, _)| field.starts_with(&spec.child(name))),
        ) {
            (Some(index), _) => format!("-p {}", self.parameters[index]),
            (None, Some(("trialTemplate", _))) if let Some(file) = &self.pipeline => {
                file.display().to_string()
            }
            (None, Some((_, place))) => (*place).into(),
            (None, None) => field.to_string(),
        }
    }
}

/// With a name for the Experiment.
fn pipeline_template(
    file: &Path,
    parameters: &[Parameter],
    place: &Place,
) -> anyhow::Result<(String, Value)> {
    let (text, pipeline) = read_pipeline(file, place)?;
    let name = proa_pipelines::name_from(
        pipeline
            .name()
            .trim_start_matches(|letter: char| !letter.is_ascii_alphabetic()),
        30,
        "tune",
    );
    Ok((
        name,
        katib::pipeline::template(json!({"pipeline": text}), parameters),
    ))
}

/// The name of the script, such as `train` for `python3 train.py`.
fn name(command: &[String]) -> String {
    let is_script = |word: &&String| {
        Path::new(word)
            .extension()
            .is_some_and(|found| ["py", "sh", "R", "jl"].iter().any(|known| found == *known))
    };
    let stem = command
        .iter()
        .find(is_script)
        .and_then(|word| Path::new(word).file_stem()?.to_str())
        .unwrap_or_default();
    let name = stem.to_ascii_lowercase().replace(['_', '.'], "-");
    let is_fit = name.len() <= 30
        && name.starts_with(char::is_alphabetic)
        && proa_api::metadata::is_dns_label(&name);
    if is_fit { name } else { "tune".into() }
}

async fn has_gpus(engine: &Engine) -> bool {
    let node = Api::<Node>::all(engine.kube.clone())
        .get(proa_node::NODE_NAME)
        .await;
    let allocatable = node
        .ok()
        .and_then(|node| node.status?.allocatable)
        .unwrap_or_default();
    proa_api::resources::amounts(&allocatable)
        .get(keys::GPU)
        .is_some_and(|count| *count > 0)
}
