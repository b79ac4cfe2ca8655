//! A compiled pipeline's file, with what is wrong with it.

use std::path::Path;

use proa_api::document::Document;
use proa_api::schema::Schema;
use proa_api::{FieldPath, Problems, Severity, katib};
use proa_dag::{Finding, Pipeline};
use proa_node::{preflight, refusals};
use proa_tuning::{Checker, StoredTemplate};
use serde_json::{Value, json};

use crate::exit::bad_input;
use crate::manifests::{Here, Manifests};
use crate::output;
use crate::place::Place;

/// The longest name that a run is given, which leaves room for the names of its claims.
const MOST_NAME_LENGTH: usize = 40;

pub struct PipelineFile {
    pub file: String,
    pub text: String,
    documents: Vec<Document>,
    pipeline: Option<Pipeline>,
    findings: Vec<Finding>,
}

impl PipelineFile {
    pub fn load(file: String, text: String, documents: Vec<Document>) -> Self {
        let (pipeline, findings) = Pipeline::load(&documents);
        Self {
            file,
            text,
            documents,
            pipeline,
            findings,
        }
    }

    /// `here` is absent for a cluster.
    pub fn check(&mut self, here: Option<Here<'_>>) {
        if let Some(pipeline) = &self.pipeline {
            let found = proa_pipelines::check_pods(pipeline, |pod| check_step(pod, here));
            self.findings.extend(found);
            self.findings
                .extend(proa_pipelines::check_searches(pipeline, check_search));
        }
    }

    /// The pipeline, unless anything in it is refused.
    pub fn sound(&self) -> Option<&Pipeline> {
        let is_error = |finding: &Finding| finding.problem.severity == Severity::Error;
        (self.pipeline.as_ref()).filter(|_| !self.findings.iter().any(is_error))
    }

    /// Shows every problem, in the order of the lines.
    pub fn report(&self) {
        let line = |Finding { document, problem }: &Finding| {
            (self.documents.get(*document)).map_or(1, |found| found.line(&problem.field))
        };
        let found = self.findings.iter().map(|one| (line(one), &one.problem));
        output::problems_by_line(&self.file, found);
    }

    /// The metadata of a run. A workflow that asks for a fresh name gets one each time, since
    /// its claims are named after it and may outlive it.
    pub fn metadata(&self, pipeline: &Pipeline) -> Value {
        let name = proa_pipelines::name_from(pipeline.name(), MOST_NAME_LENGTH, "pipeline");
        let written = match pipeline.format() {
            proa_dag::Format::V1 => self.documents[0].to_value()["metadata"].take(),
            proa_dag::Format::V2 => return json!({"name": name}),
        };
        let naming = match written["name"].is_string() {
            true => ("name", name),
            false => ("generateName", name + "-"),
        };
        let mut metadata = json!({naming.0: naming.1});
        if let Some(namespace) = written["namespace"].as_str() {
            metadata["namespace"] = namespace.into();
        }
        metadata
    }
}

/// The text of a file that must be a pipeline, and that pipeline. Its problems are shown.
pub fn read_pipeline(path: &Path, place: &Place) -> anyhow::Result<(String, Pipeline)> {
    let manifests = Manifests::read(&[path.into()], place);
    manifests.report()?;
    let first = manifests.pipelines.into_iter().next();
    first
        .and_then(|file| Some((file.text, file.pipeline?)))
        .ok_or_else(|| {
            let message = format!("{} is not a pipeline", path.display());
            bad_input(message, "name a file that kfp compiled")
        })
}

/// Its trial was read with the pipeline, and gets its arguments only at run time.
fn check_search(mut experiment: Value) -> Problems {
    let schema = Schema::of(katib::API_VERSION, "Experiment").expect("it is a served kind");
    let mut problems = schema.conform(&mut experiment);
    let checker = Checker {
        source: None,
        stored: StoredTemplate::Missing,
        job: &|_, _| Problems::new(),
    };
    problems.extend_new(checker.experiment(&mut experiment));
    problems
}

/// What this machine lacks is only a warning: an earlier step may supply it, or the branch
/// may never be taken.
pub fn check_step(pod: &Value, here: Option<Here<'_>>) -> Problems {
    let at = FieldPath::root();
    let mut problems = match here {
        Some(here) if here.severity == Severity::Error => refusals(pod, &at),
        _ => preflight(pod, &at, None),
    };
    if let Some(here) = here {
        problems.extend_new(preflight(pod, &at, Some(here.site)).into_warnings());
    }
    problems
}
