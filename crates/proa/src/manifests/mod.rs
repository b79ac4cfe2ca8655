//! Reads the files that users name, and finds every problem before anything starts.

mod manifest;
mod priorities;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use proa_api::document::{self, Document, MOST_BYTES};
use proa_api::katib::ConfigMapSource;
use proa_api::{FieldPath, Problem, Problems, Severity, choices};
use proa_apiserver::kinds;
use proa_pipelines::package;
use proa_tuning::{StoredTemplate, read_template, stored_template};

use crate::client::{Engine, again_if_cut};
use crate::exit::Exit;
use crate::output;
use crate::pipelines::PipelineFile;
use crate::place::Place;
pub use manifest::{Here, Manifest, check_job};

/// The kinds that users write; proa makes the others.
const WRITTEN: [&str; 20] = [
    "Experiment",
    "Run",
    "Schedule",
    "Trial",
    "InferenceService",
    "ModelEndpoint",
    "PredictionJob",
    "ModelTask",
    "Job",
    "Pod",
    "Deployment",
    "Service",
    "PodDisruptionBudget",
    "PodGroup",
    "PriorityClass",
    "ConfigMap",
    "Secret",
    "PersistentVolumeClaim",
    "VolumeSnapshot",
    "Namespace",
];

#[derive(Default)]
pub struct Manifests {
    pub all: Vec<Manifest>,
    pub pipelines: Vec<PipelineFile>,
    /// Merlin's files, each with its name. Only `proa check` takes them.
    pub environments: Vec<(String, Document)>,
    /// The scheduler's files, likewise.
    pub schedulers: Vec<(String, Document)>,
    /// Something could not even be read, and that has been shown.
    has_unread: bool,
}

impl Manifests {
    pub fn read(files: &[PathBuf], place: &Place) -> Self {
        let mut manifests = Self::default();
        for path in files {
            manifests.add_file(path, place);
        }
        manifests
    }

    fn add_file(&mut self, path: &Path, place: &Place) {
        let file = path.display().to_string();
        if path.extension().is_some_and(|extension| extension == "py") {
            let help = "run it with Python to compile a pipeline, and name the YAML file that it writes; `proa tune` takes a training script";
            return self.refuse(&file, "this is Python source", help);
        }
        let text = match read_text(path) {
            Ok(text) => text,
            Err((message, help)) => return self.refuse(&file, message, help),
        };
        let mut documents = match document::parse(&text) {
            Ok(documents) => documents,
            Err(error) => {
                return self.refuse(&format!("{file}:{}", error.line), error.message, error.help);
            }
        };
        if documents.is_empty() {
            self.refuse(
                &file,
                "the file is empty",
                "`proa example` has files to start from",
            );
        } else if proa_registry::is_environments(&documents) {
            self.environments.push((file, documents.remove(0)));
        } else if proa_dag::is_pipeline(&documents) {
            self.pipelines
                .push(PipelineFile::load(file, text, documents));
        } else {
            for document in documents {
                self.add(&file, document, place);
            }
        }
    }

    fn add(&mut self, file: &str, document: Document, place: &Place) {
        let object = document.to_value();
        let word = object["kind"].as_str().unwrap_or_default();
        if word.eq_ignore_ascii_case(proa_scheduler::KIND) {
            return self.schedulers.push((file.into(), document));
        }
        match kinds()
            .find(|kind| WRITTEN.contains(&kind.kind) && kind.kind.eq_ignore_ascii_case(word))
        {
            Some(kind) => self.all.push(Manifest::new(
                kind,
                object,
                Some((file.into(), document)),
                place,
            )),
            None => {
                let message = if word.is_empty() {
                    "this has no `kind`, and is not a compiled pipeline".into()
                } else {
                    format!("the kind `{word}` is not supported")
                };
                self.refuse(
                    &format!("{file}:{}: kind", document.line(&FieldPath::of("kind"))),
                    message,
                    &choices(word, WRITTEN),
                );
            }
        }
    }

    fn refuse(&mut self, place: &str, message: impl Into<String>, help: &str) {
        show_refusal(place, message, help);
        self.has_unread = true;
    }

    /// Reads and checks the files. What the host cannot run is a problem of `severity`.
    pub async fn checked(
        files: &[PathBuf],
        place: &Place,
        fit: bool,
        severity: Severity,
    ) -> anyhow::Result<Self> {
        let site = place.site(fit)?;
        let here = site.as_ref().map(|site| Here { site, severity });
        let mut manifests = Self::read(files, place);
        for pipeline in &mut manifests.pipelines {
            pipeline.check(here);
        }
        for index in 0..manifests.all.len() {
            let stored = match stored_template(&manifests.all[index].object) {
                Some(source) => match manifests.config_map(&source) {
                    Some(data) => StoredTemplate::Found(data),
                    // Only looking must not start an engine.
                    None if site.is_some() && severity == Severity::Warning => {
                        StoredTemplate::Unknown
                    }
                    None => {
                        let engine = Engine::start(place).await?;
                        again_if_cut(|| read_template(&engine.kube, &source)).await?
                    }
                },
                None => StoredTemplate::Missing,
            };
            manifests.all[index].check(stored, here);
        }
        if site.is_some() && severity == Severity::Error {
            priorities::warn_of_missing(&mut manifests.all, place).await?;
        }
        Ok(manifests)
    }

    /// The data of a ConfigMap that is among these files.
    fn config_map(&self, source: &ConfigMapSource) -> Option<BTreeMap<String, String>> {
        let wanted = (
            "ConfigMap",
            source.config_map_name.as_str(),
            source.config_map_namespace.as_str(),
        );
        let holder = self
            .all
            .iter()
            .rfind(|found| (found.kind.kind, found.name(), found.namespace()) == wanted)?;
        Some(serde_json::from_value(holder.object["data"].clone()).unwrap_or_default())
    }

    /// Shows every problem, in the order of the files' lines, and refuses if any is an error.
    pub fn report(&self) -> Result<(), Exit> {
        for manifest in &self.all {
            let (file, document) = manifest.source.as_ref().expect("these came from files");
            show_problems(file, document, &manifest.problems);
        }
        for (files, message, help) in [
            (
                &self.environments,
                "this is a list, as an environments file is",
                "name such a file in proa.toml, as `environments` under `[serving]`",
            ),
            (
                &self.schedulers,
                "this configures a scheduler",
                "give it to `proa scheduler --config`, or save it as scheduler.yaml in the state directory",
            ),
        ] {
            files
                .iter()
                .for_each(|(file, _)| show_refusal(file, message, help));
        }
        self.pipelines.iter().for_each(PipelineFile::report);
        let is_sound = !self.has_unread
            && self.environments.is_empty()
            && self.schedulers.is_empty()
            && self.pipelines.iter().all(|file| file.sound().is_some())
            && self
                .all
                .iter()
                .all(|manifest| !manifest.problems.has_errors());
        if is_sound { Ok(()) } else { Err(Exit::Refused) }
    }
}

fn show_refusal(place: &str, message: impl Into<String>, help: &str) {
    let problem = Problem {
        severity: Severity::Error,
        field: FieldPath::root(),
        message: message.into(),
        help: help.into(),
    };
    output::problem(place, &problem);
}

/// In the order of the file's lines.
pub fn show_problems(file: &str, document: &Document, problems: &Problems) {
    let found = problems
        .iter()
        .map(|problem| (document.line(&problem.field), problem));
    output::problems_by_line(file, found);
}

pub fn read_text(path: &Path) -> Result<String, (String, &'static str)> {
    let open = || -> io::Result<Box<dyn Read>> {
        Ok(if path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        })
    };
    let mut bytes = Vec::new();
    match open().and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)) {
        Ok(length) if length > MOST_BYTES => Err((
            format!("the file is over {} MiB", MOST_BYTES >> 20),
            "keep data out of manifests",
        )),
        Ok(_) if package::is_archive(&bytes) => package::unpack(&bytes)
            .map_err(|message| (message, "name an archive that kfp compiled")),
        Ok(_) => String::from_utf8(bytes)
            .map_err(|_| ("the file is not UTF-8 text".into(), "save it as UTF-8")),
        Err(error) => Err((error.to_string(), "name a YAML or JSON file")),
    }
}
