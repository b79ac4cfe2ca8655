//! A pipeline as a trial. Its job is always a Run, however its template is written.

use serde_json::{Map, Value, json};

use super::{Parameter, Trial};
use crate::pipelines::API_VERSION;

const ARGO: &str = "argoproj.io/v1alpha1";
const CACHING_LABEL: &str = "pipelines.kubeflow.org/enable_caching";

pub fn is_pipeline(api_version: &str, kind: &str) -> bool {
    matches!(
        (api_version, kind),
        (API_VERSION, "Run") | (ARGO, "Workflow")
    )
}

impl Trial {
    pub fn runs_pipeline(&self) -> bool {
        let text = |field| self.spec.run_spec.get(field).and_then(Value::as_str);
        (text("apiVersion").zip(text("kind")))
            .is_some_and(|(version, kind)| is_pipeline(version, kind))
    }
}

/// The `trialTemplate` that gives `searched` to the parameters of the same names. `run` is a Run's spec.
pub fn template(mut run: Value, searched: &[Parameter]) -> Value {
    let mut declared = Vec::new();
    for Parameter { name, .. } in searched {
        run["parameters"][name] = format!("${{trialParameters.{name}}}").into();
        declared.push(json!({"name": name, "reference": name}));
    }
    json!({
        "trialParameters": declared,
        "trialSpec": {"apiVersion": API_VERSION, "kind": "Run", "spec": run},
    })
}

/// An Argo Workflow as the Run that carries it out. Any other job stays as it is.
pub fn as_run(mut job: Value) -> Value {
    if job["apiVersion"] != ARGO || job["kind"] != "Workflow" {
        return job;
    }
    let metadata = job["metadata"].clone();
    // Cached results are kept apart by the pipeline's name, which must not be the trial's.
    if let Some(own) = job["metadata"].as_object_mut() {
        own.remove("name");
    }
    let templates = job
        .pointer_mut("/spec/templates")
        .and_then(Value::as_array_mut);
    templates.into_iter().flatten().for_each(|template| {
        cache_by_default(template);
    });
    let text = serde_json::to_string_pretty(&job).expect("it is JSON");
    json!({"apiVersion": API_VERSION, "kind": "Run", "metadata": metadata, "spec": {"pipeline": text}})
}

fn cache_by_default(template: &mut Value) -> Option<()> {
    let mut map = template.as_object_mut()?;
    if !map.contains_key("container") && !map.contains_key("script") {
        return None;
    }
    for key in ["metadata", "labels"] {
        map = map
            .entry(key)
            .or_insert(Map::new().into())
            .as_object_mut()?;
    }
    map.entry(CACHING_LABEL).or_insert("true".into());
    Some(())
}
