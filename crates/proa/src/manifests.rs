//! Reads the files that users name, and finds every problem before anything starts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use proa_api::document::{self, Document, MOST_BYTES};
use proa_api::katib::ConfigMapSource;
use proa_api::schema::{Reading, Schema};
use proa_api::{FieldPath, Problem, Problems, Severity, choices, keys, metadata};
use proa_apiserver::{Kind, kinds};
use proa_node::{Site, preflight, refusals};
use proa_pipelines::package;
use proa_tuning::{Checker, StoredTemplate, read_template, stored_template};
use serde_json::Value;

use crate::client::Engine;
use crate::exit::Exit;
use crate::output;
use crate::pipelines::{PipelineFile, check_step};
use crate::place::Place;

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

pub struct Manifest {
    pub kind: &'static Kind,
    pub object: Value,
    /// The file's name and text, unless a command made the object.
    source: Option<(String, Document)>,
    pub problems: Problems,
}

/// How to treat what Kubernetes could run and this machine cannot.
#[derive(Clone, Copy)]
pub struct Here<'a> {
    pub site: &'a Site,
    pub severity: Severity,
}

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
            let file = path.display().to_string();
            match read_text(path)
                .map(|text| document::parse(&text).map(|documents| (documents, text)))
            {
                Err((message, help)) => manifests.refuse(&file, message, help),
                Ok(Err(error)) => {
                    manifests.refuse(&format!("{file}:{}", error.line), error.message, error.help)
                }
                Ok(Ok((documents, _))) if documents.is_empty() => manifests.refuse(
                    &file,
                    "the file is empty",
                    "`proa example` has files to start from",
                ),
                Ok(Ok((mut documents, _))) if proa_registry::is_environments(&documents) => {
                    manifests.environments.push((file, documents.remove(0)))
                }
                Ok(Ok((documents, text))) if proa_dag::is_pipeline(&documents) => manifests
                    .pipelines
                    .push(PipelineFile::load(file, text, documents)),
                Ok(Ok((documents, _))) => documents
                    .into_iter()
                    .for_each(|document| manifests.add(&file, document, place)),
            }
        }
        manifests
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
        let mut manifests = Self::read(files, place);
        for pipeline in &mut manifests.pipelines {
            pipeline.check(site.as_ref().map(|site| Here { site, severity }));
        }
        for index in 0..manifests.all.len() {
            let stored = match stored_template(&manifests.all[index].object) {
                Some(source) => match manifests.config_map(&source) {
                    Some(data) => StoredTemplate::Found(data),
                    // Only looking must not start an engine.
                    None if site.is_some() && severity == Severity::Warning => {
                        StoredTemplate::Unknown
                    }
                    None => read_template(&Engine::start(place).await?.kube, &source).await?,
                },
                None => StoredTemplate::Missing,
            };
            manifests.all[index].check(stored, site.as_ref().map(|site| Here { site, severity }));
        }
        if site.is_some() && severity == Severity::Error {
            crate::priorities::warn_of_missing(&mut manifests.all, place).await?;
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
    let mut found: Vec<_> = problems
        .iter()
        .map(|problem| (document.line(&problem.field), problem))
        .collect();
    found.sort_by_key(|(line, _)| *line);
    for (line, problem) in found {
        output::problem(
            format!("{file}:{line}: {}", problem.field).trim_end_matches(": "),
            problem,
        );
    }
}

impl Manifest {
    /// Holds `object`, a map, to its schema and gives it a namespace.
    pub fn new(
        kind: &'static Kind,
        mut object: Value,
        source: Option<(String, Document)>,
        place: &Place,
    ) -> Self {
        let api_version = kind.api_version();
        let schema = Schema::of(&api_version, kind.kind).expect("every served kind has a schema");
        let reading = Reading {
            source: source.as_ref().map(|(_, document)| document),
            ..Reading::default()
        };
        let mut problems = schema.conform_with(&mut object, reading);
        if !object["apiVersion"]
            .as_str()
            .is_some_and(|given| given.eq_ignore_ascii_case(&api_version))
        {
            let message = format!("{} is served only as `{api_version}`", kind.kind);
            problems.error(
                FieldPath::of("apiVersion"),
                message,
                format!("write `apiVersion: {api_version}`"),
            );
        }
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.kind.into();

        let (meta, at) = (&mut object["metadata"], FieldPath::of("metadata"));
        let mut found = metadata::check(meta, &at);
        if ["name", "generateName"]
            .iter()
            .all(|field| meta[field].as_str().is_none_or(str::is_empty))
        {
            found.error(at.child("name"), "the object has no name", "give it one");
        }
        match meta["namespace"]
            .as_str()
            .filter(|written| !written.is_empty())
        {
            Some(written) if place.asked.as_ref().is_some_and(|asked| asked != written) => {
                found.error(
                    at.child("namespace"),
                    format!("`{written}` is not `{}`", place.namespace()),
                    "drop `-n`, or this line",
                );
            }
            None if kind.namespaced => meta["namespace"] = place.namespace().into(),
            _ => {}
        }
        problems.extend_new(found);
        Self {
            kind,
            object,
            source,
            problems,
        }
    }

    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.object["metadata"]["namespace"]
            .as_str()
            .unwrap_or_default()
    }

    pub fn file(&self) -> &str {
        self.source.as_ref().map_or("", |(file, _)| file)
    }

    /// Stores the defaults, and adds what the rules of its kind find.
    ///
    /// `here` is absent for a cluster, which may have any kind and any program.
    pub fn check(&mut self, stored: StoredTemplate, here: Option<Here<'_>>) {
        let job = |job: &Value, at: &FieldPath| match here {
            _ if is_run(job) => proa_pipelines::check(job, at, &|pod| check_step(pod, here)),
            Some(here) => check_job(job, at, here.severity, |job, at| here.preflight(job, at)),
            None if matches!(job["kind"].as_str(), Some("Job" | "Pod")) => preflight(job, at, None),
            None => Problems::new(),
        };
        if here.is_none()
            && self.object["metadata"]["annotations"]
                .get(keys::PIP)
                .is_some()
        {
            let at = FieldPath::of("metadata.annotations").child(keys::PIP);
            self.problems.warn(
                at,
                "a cluster installs no packages",
                "use an image that has them",
            );
        }
        let checker = Checker {
            source: self.source.as_ref().map(|(_, document)| document),
            stored,
            job: &job,
        };
        self.problems.extend_new(match self.kind.kind {
            "Experiment" => checker.experiment(&mut self.object),
            "Trial" => checker.trial(&mut self.object),
            "Job" | "PyTorchJob" | "Pod" => job(&self.object, &FieldPath::root()),
            "Deployment" => match here {
                Some(here) => here.preflight(&self.object, &FieldPath::root()),
                None => preflight(&self.object, &FieldPath::root(), None),
            },
            "PersistentVolumeClaim" | "Service" if here.is_some() => {
                refusals(&self.object, &FieldPath::root())
            }
            "PodGroup" => proa_api::scheduling::check_group(&self.object),
            kind if proa_serving::KINDS.contains(&kind) => proa_serving::check(&self.object),
            "ModelTask" => proa_api::serving::check_task(&self.object, None),
            "Run" | "Schedule" => proa_pipelines::check(&self.object, &FieldPath::root(), &|pod| {
                check_step(pod, here)
            }),
            _ => Problems::new(),
        });
    }
}

impl Here<'_> {
    fn preflight(self, job: &Value, at: &FieldPath) -> Problems {
        let local = preflight(job, at, Some(self.site));
        if self.severity == Severity::Error {
            return local;
        }
        let mut problems = preflight(job, at, None);
        problems.extend_new(local.into_warnings());
        problems
    }
}

pub fn is_run(job: &Value) -> bool {
    job["apiVersion"] == proa_api::pipelines::API_VERSION && job["kind"] == "Run"
}

/// Gives a Job or a Pod to `preflight`. A kind that is not served here is a problem of `severity`.
pub fn check_job(
    job: &Value,
    at: &FieldPath,
    severity: Severity,
    preflight: impl Fn(&Value, &FieldPath) -> Problems,
) -> Problems {
    let text = |field| job[field].as_str().unwrap_or_default();
    let mut problems = Problems::new();
    match kinds().find(|kind| kind.kind == text("kind") && kind.api_version() == text("apiVersion"))
    {
        Some(Kind {
            kind: "Job" | "PyTorchJob" | "Pod",
            ..
        }) => return preflight(job, at),
        Some(_) => {}
        None => problems.add(
            severity,
            at.child("kind"),
            format!(
                "only a cluster can run a `{}` of `{}`",
                text("kind"),
                text("apiVersion")
            ),
            "on one machine, use a `Job`, a `PyTorchJob`, a `Run` or an Argo `Workflow`",
        ),
    }
    problems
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
