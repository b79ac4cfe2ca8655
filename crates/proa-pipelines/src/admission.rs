//! Checks a Run before it is stored, and moves what is large out of it.

use std::collections::BTreeMap;

use proa_api::pipelines::{Run, RunSpec, ScheduleSpec};
use proa_api::{FieldPath, Problem, Problems, keys, metadata};
use proa_dag::Pipeline;
use proa_records::Error;
use serde_json::Value;

use crate::library::{Loaded, MOST_DEPTH, depth};
use crate::{Context, Pipelines, Preflight, check_pods, schedule};

const GIVE_TEXT: &str = "give the text of a compiled pipeline as `pipeline`";

impl Pipelines {
    /// Admits a new or an edited object of `proa.dev`, which conforms to its schema.
    ///
    /// TaskRuns are refused: call this only for others' writes. An error is no fault of the object.
    pub async fn admit(
        &self,
        object: &mut Value,
        old: Option<&Value>,
        dry_run: bool,
        preflight: Preflight<'_>,
    ) -> Result<Problems, Error> {
        let review = Review {
            cx: &self.0,
            dry_run,
            preflight,
        };
        Ok(match object["kind"].as_str().unwrap_or_default() {
            _ if old.is_some_and(|old| old["spec"] == object["spec"]) => Problems::new(),
            "TaskRun" => refusal(
                FieldPath::of("kind"),
                "a TaskRun is written by its Run",
                "create, cancel or retry a Run",
            ),
            kind if !metadata::is_label_value(
                object["metadata"]["name"].as_str().unwrap_or_default(),
            ) =>
            {
                let message = format!("a {kind}'s name has at most 63 characters");
                refusal(FieldPath::of("metadata.name"), message, "shorten it")
            }
            "Schedule" => review.schedule(object).await?,
            _ => review.run(object, old).await?,
        })
    }
}

/// What can be found wrong with a Run or a Schedule without the records.
pub fn check(object: &Value, at: &FieldPath, preflight: &dyn Fn(&Value) -> Problems) -> Problems {
    let (spec, at) = (object["spec"].clone(), at.child("spec"));
    if object["kind"] != "Schedule" {
        return check_text(
            serde_json::from_value(spec).unwrap_or_default(),
            at,
            preflight,
        );
    }
    let spec: ScheduleSpec = serde_json::from_value(spec).unwrap_or_default();
    let mut problems = schedule::check(&spec);
    problems.extend(check_text(spec.run, at.child("run"), preflight));
    problems
}

fn check_text(spec: RunSpec, at: FieldPath, preflight: &dyn Fn(&Value) -> Problems) -> Problems {
    match spec.pipeline.as_deref().map(Pipeline::parse) {
        Some(Ok((pipeline, warnings))) => {
            // Only the records know the large ones.
            let arguments = spec.large_parameters.is_empty().then_some(&spec.parameters);
            check_parsed(&pipeline, warnings, arguments, &at, preflight)
        }
        Some(Err(problems)) => within(problems, &at.child("pipeline")),
        None if spec.pipeline_digest.is_empty() => {
            refusal(at.child("pipeline"), "there is no pipeline", GIVE_TEXT)
        }
        None => Problems::new(),
    }
}

fn check_parsed(
    pipeline: &Pipeline,
    mut warnings: Problems,
    arguments: Option<&BTreeMap<String, Value>>,
    at: &FieldPath,
    preflight: &dyn Fn(&Value) -> Problems,
) -> Problems {
    let findings = check_pods(pipeline, preflight);
    warnings.extend(findings.into_iter().map(|finding| finding.problem));
    let mut problems = within(warnings, &at.child("pipeline"));
    let parameters = at.child("parameters");
    for (name, _) in arguments
        .into_iter()
        .flatten()
        .filter(|(_, value)| depth(value) > MOST_DEPTH)
    {
        let message = format!("it is nested over {MOST_DEPTH} deep");
        problems.error(parameters.child(name), message, "pass it as text");
    }
    let wrong = arguments
        .into_iter()
        .flat_map(|given| pipeline.check_arguments(given));
    problems.extend(wrong.map(|problem| Problem {
        field: problem.field.moved(&FieldPath::root(), &parameters),
        ..problem
    }));
    problems
}

struct Review<'a> {
    cx: &'a Context,
    dry_run: bool,
    preflight: Preflight<'a>,
}

impl Review<'_> {
    async fn run(&self, object: &mut Value, old: Option<&Value>) -> Result<Problems, Error> {
        let at = FieldPath::of("spec");
        let mut spec: RunSpec = match serde_json::from_value(object["spec"].clone()) {
            Ok(spec) => spec,
            Err(error) => return Ok(refusal(at, error.to_string(), "correct the field")),
        };
        let mut problems = self.spec(&mut spec, &at).await?;
        let old = old.and_then(|old| serde_json::from_value::<Run>(old.clone()).ok());
        if let Some(old) = old.filter(|old| old.spec != spec && !problems.has_errors()) {
            problems.extend(check_retry(&old, &spec));
            if let Some(annotations) = object["metadata"]["annotations"].as_object_mut() {
                annotations.remove(keys::CANCEL);
            }
        }
        object["spec"] = serde_json::json!(spec);
        Ok(problems)
    }

    async fn schedule(&self, object: &mut Value) -> Result<Problems, Error> {
        let at = FieldPath::of("spec");
        let mut spec: ScheduleSpec = match serde_json::from_value(object["spec"].clone()) {
            Ok(spec) => spec,
            Err(error) => return Ok(refusal(at, error.to_string(), "correct the field")),
        };
        let mut problems = schedule::check(&spec);
        problems.extend(self.spec(&mut spec.run, &at.child("run")).await?);
        object["spec"] = serde_json::json!(spec);
        Ok(problems)
    }

    /// Checks the pipeline and its parameters, and leaves digests in place of what is large.
    async fn spec(&self, spec: &mut RunSpec, at: &FieldPath) -> Result<Problems, Error> {
        let (library, text) = (&self.cx.library, spec.pipeline.take());
        let loaded = match self.load(text.clone(), &spec.pipeline_digest, at).await {
            Ok(loaded) => loaded,
            Err(problems) => return Ok(problems),
        };
        let mut arguments = match library.arguments(spec).await {
            Ok(arguments) => arguments,
            Err(message) => {
                return Ok(refusal(
                    at.child("largeParameters"),
                    message,
                    "give the value",
                ));
            }
        };
        let mut problems = check_parsed(
            &loaded.pipeline,
            loaded.warnings,
            Some(&arguments),
            at,
            self.preflight,
        );
        let account = spec.service_account_name.as_deref();
        if let Some(account) = account.filter(|name| !metadata::is_dns_name(name)) {
            let message = format!("`{account}` is not a valid name");
            problems.error(at.child("serviceAccountName"), message, "correct it");
        }
        if problems.has_errors() {
            return Ok(problems);
        }
        if let Some(text) = text.filter(|_| !self.dry_run) {
            self.cx.history.store_blob(text).await?;
        }
        spec.large_parameters = library.shrink(&mut arguments, self.dry_run).await?;
        spec.parameters = arguments;
        spec.pipeline_digest = loaded.digest;
        Ok(problems)
    }

    async fn load(
        &self,
        text: Option<String>,
        digest: &str,
        at: &FieldPath,
    ) -> Result<Loaded, Problems> {
        match text {
            Some(text) => (self.cx.library.read(text).await)
                .map_err(|problems| within(problems, &at.child("pipeline"))),
            None if digest.is_empty() => Err(refusal(
                at.child("pipeline"),
                "there is no pipeline",
                GIVE_TEXT,
            )),
            None => (self.cx.library.pipeline(digest).await)
                .map_err(|message| refusal(at.child("pipelineDigest"), message, GIVE_TEXT)),
        }
    }
}

fn check_retry(old: &Run, new: &RunSpec) -> Problems {
    let at = FieldPath::of("spec.retries");
    if Some(new.retries) != old.spec.retries.checked_add(1) {
        let help = "raise `retries` by one in the same edit, as `proa retry` does";
        refusal(at, "a Run changes only with a retry", help)
    } else if !old.phase().is_final() {
        refusal(at, "the run has not ended", "wait for it, or cancel it")
    } else if new.pipeline_root != old.spec.pipeline_root {
        let message = "a retry keeps the run's folder";
        refusal(
            FieldPath::of("spec.pipelineRoot"),
            message,
            "start a new run",
        )
    } else {
        Problems::new()
    }
}

/// Problems of a pipeline's text, as problems of the field that holds it.
fn within(problems: Problems, field: &FieldPath) -> Problems {
    let moved = |problem: Problem| Problem {
        message: match problem.field.is_root() {
            true => problem.message,
            false => format!("{}: {}", problem.field, problem.message),
        },
        field: field.clone(),
        ..problem
    };
    problems.into_iter().map(moved).collect()
}

pub(crate) fn refusal(at: FieldPath, message: impl Into<String>, help: &str) -> Problems {
    let mut problems = Problems::new();
    problems.error(at, message, help);
    problems
}
