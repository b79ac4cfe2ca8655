//! Holds a pipeline's Pods and searches to others' rules, before any of them is made.

use std::collections::HashSet;

use proa_api::{FieldPath, Problem, Problems};
use proa_dag::{Finding, Pipeline};
use serde_json::Value;

use crate::admission::refusal;
use crate::step::complete_budget;

/// What a site finds wrong with a Pod.
pub type Preflight<'a> = &'a (dyn Fn(&Value) -> Problems + Sync);

/// The errors that `check` finds in the Experiment of each tuning step.
pub fn check_searches(pipeline: &Pipeline, check: impl Fn(Value) -> Problems) -> Vec<Finding> {
    let mut findings = Vec::new();
    for search in pipeline.searches() {
        let problems = match search.experiment {
            Ok(mut experiment) => {
                complete_budget(&mut experiment["spec"]);
                check(experiment)
            }
            Err(message) => refusal(FieldPath::of("spec"), message, "correct the argument"),
        };
        findings.extend(problems.errors().map(|problem| Finding {
            document: search.document,
            problem: Problem {
                field: search.field.clone(),
                message: format!(
                    "the step `{}`: {}: {}",
                    search.step, problem.field, problem.message
                ),
                ..problem.clone()
            },
        }));
    }
    findings
}

/// What many steps share is told once, for the first of them.
pub fn check_pods(pipeline: &Pipeline, preflight: impl Fn(&Value) -> Problems) -> Vec<Finding> {
    let (mut told, mut findings) = (HashSet::new(), Vec::new());
    for mut sample in pipeline.samples() {
        // The site chooses the account, and the compilers name one whether it matters or not.
        if let Some(spec) = sample.pod["spec"].as_object_mut() {
            spec.remove("serviceAccountName");
        }
        for problem in preflight(&sample.pod) {
            let field = problem.field.to_string();
            let field = field
                .trim_start_matches("spec.")
                .trim_start_matches("containers[0].");
            let message = format!("{field}: {}", problem.message);
            if told.insert(message.clone()) {
                let problem = Problem {
                    field: sample.field.clone(),
                    message: format!("the step `{}`: {message}", sample.step),
                    ..problem
                };
                let document = sample.document;
                findings.push(Finding { document, problem });
            }
        }
    }
    findings
}
