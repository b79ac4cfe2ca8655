//! The flags that turn a pipeline into a Run.

use std::collections::BTreeMap;
use std::path::Path;

use clap::Args;
use proa_api::pipelines::{API_VERSION, RunSpec};
use proa_api::{FieldPath, Problem, Problems, choices};
use proa_dag::Pipeline;
use serde_json::{Value, json};

use super::PipelineFile;
use crate::exit::{Exit, bad_input};
use crate::manifests::{Manifest, read_text};
use crate::place::{Host, Place};
use crate::{objects, output};

/// With JSON's escapes, so that it fits in a request to Kubernetes.
const MOST_RUN_BYTES: usize = (3 << 20) - (64 << 10);

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "For pipelines")]
pub struct Settings {
    /// Set a parameter; a list or a dictionary is JSON
    #[arg(short, long = "parameter", value_name = "NAME=VALUE", value_parser = assignment)]
    parameters: Vec<(String, String)>,
    /// Set a parameter to a file's text
    #[arg(long = "parameter-file", value_name = "NAME=FILE", value_parser = assignment)]
    parameter_files: Vec<(String, String)>,
    /// Run every step, even if an earlier run has its result
    #[arg(long)]
    no_cache: bool,
    /// On a cluster, the account that steps act as
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

impl Settings {
    /// A Run for each file, all of which are sound. A parameter goes to those that declare it.
    pub fn runs_of(&self, files: &[PipelineFile], place: &Place) -> anyhow::Result<Vec<Manifest>> {
        if files.is_empty() && *self != Self::default() {
            return Err(bad_input(
                "`-p`, `--parameter-file`, `--no-cache` and `--service-account` are for a pipeline's file",
                "drop them, or name a compiled pipeline",
            ));
        }
        self.suit(place)?;
        let sound: Vec<_> = (files.iter().filter_map(|file| Some((file, file.sound()?)))).collect();
        let texts = self.texts(sound.iter().map(|(_, pipeline)| *pipeline))?;
        let mut runs = Vec::new();
        for (file, pipeline) in sound {
            let spec = RunSpec {
                pipeline: Some(file.text.clone()),
                parameters: arguments(&file.file, pipeline, &texts, BTreeMap::new())?,
                no_cache: self.no_cache,
                service_account_name: self.service_account.clone(),
                ..RunSpec::default()
            };
            let metadata = file.metadata(pipeline);
            let run = json!({"apiVersion": API_VERSION, "kind": "Run", "metadata": metadata, "spec": spec});
            if run.to_string().len() > MOST_RUN_BYTES {
                return Err(bad_input(
                    format!("{} and its parameters come to over 3 MB", file.file),
                    "pass data as artifacts, or on a volume",
                ));
            }
            let manifest = Manifest::new(objects::kind("run")?, run, None, place);
            refuse(&file.file, &manifest.problems, |field| field.to_string())?;
            runs.push(manifest);
        }
        Ok(runs)
    }

    /// The parameters of a retry: those of before, less what `pipeline` no longer declares.
    pub fn revise(
        &self,
        source: &str,
        pipeline: &Pipeline,
        spec: &mut RunSpec,
        place: &Place,
    ) -> anyhow::Result<()> {
        self.suit(place)?;
        let texts = self.texts([pipeline])?;
        let stays = |name: &String| declares(pipeline, name) && !texts.contains_key(name);
        spec.parameters.retain(|name, _| stays(name));
        spec.large_parameters.retain(|name, _| stays(name));
        match spec.large_parameters.is_empty() {
            true => spec.parameters = arguments(source, pipeline, &texts, spec.parameters.clone())?,
            // Only the engine has all the values to check.
            false => spec.parameters.extend(parsed(source, pipeline, &texts)?),
        }
        spec.no_cache |= self.no_cache;
        spec.service_account_name =
            (self.service_account.clone()).or(spec.service_account_name.take());
        Ok(())
    }

    fn suit(&self, place: &Place) -> anyhow::Result<()> {
        match (&place.host, &self.service_account) {
            (Host::Machine(_), Some(_)) => Err(bad_input(
                "on this machine steps run as you",
                "drop `--service-account`, or add `--context`",
            )),
            _ => Ok(()),
        }
    }

    fn texts<'a>(
        &self,
        pipelines: impl IntoIterator<Item = &'a Pipeline>,
    ) -> anyhow::Result<BTreeMap<String, String>> {
        let mut given = self.parameters.clone();
        for (name, file) in &self.parameter_files {
            let text = read_text(Path::new(file)).map_err(|(message, _)| {
                bad_input(format!("{file}: {message}"), "name a file of UTF-8 text")
            })?;
            given.push((
                name.clone(),
                text.strip_prefix('\u{feff}').unwrap_or(&text).into(),
            ));
        }
        let declared = pipelines.into_iter().flat_map(Pipeline::parameters);
        let declared: Vec<&str> = declared.map(|parameter| parameter.name.as_str()).collect();
        let mut texts = BTreeMap::new();
        for (name, text) in given {
            if !declared.contains(&name.as_str()) {
                let message = format!("the pipeline has no parameter `{name}`");
                return Err(bad_input(message, choices(&name, declared)));
            } else if texts.insert(name.clone(), text).is_some() {
                let message = format!("the parameter `{name}` is given twice");
                return Err(bad_input(message, "drop one"));
            }
        }
        Ok(texts)
    }
}

fn declares(pipeline: &Pipeline, name: &str) -> bool {
    (pipeline.parameters().iter()).any(|parameter| parameter.name == name)
}

fn parsed(
    source: &str,
    pipeline: &Pipeline,
    texts: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, Value>, Exit> {
    let (mut values, mut problems) = (BTreeMap::new(), Problems::new());
    for (name, text) in texts.iter().filter(|(name, _)| declares(pipeline, name)) {
        match pipeline.argument(name, text) {
            Ok(value) => drop(values.insert(name.clone(), value)),
            Err(problem) => problems.push(Problem {
                field: FieldPath::root().child(name),
                ..problem
            }),
        }
    }
    refuse(source, &problems, flag).map(|()| values)
}

fn arguments(
    source: &str,
    pipeline: &Pipeline,
    texts: &BTreeMap<String, String>,
    mut values: BTreeMap<String, Value>,
) -> Result<BTreeMap<String, Value>, Exit> {
    values.extend(parsed(source, pipeline, texts)?);
    refuse(source, &pipeline.check_arguments(&values), flag).map(|()| values)
}

fn flag(name: &FieldPath) -> String {
    format!("-p {}", name.to_string().trim_matches(['[', ']']))
}

fn refuse(source: &str, problems: &Problems, place: fn(&FieldPath) -> String) -> Result<(), Exit> {
    for problem in problems.iter() {
        output::problem(&format!("{source}: {}", place(&problem.field)), problem);
    }
    if problems.has_errors() {
        Err(Exit::Refused)
    } else {
        Ok(())
    }
}
