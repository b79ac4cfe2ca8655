//! A Suggestion: the record of an Experiment's algorithm.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Algorithm, Conditions, EarlyStoppingRule, NameValue, ResumePolicy, record};

record!(
    #[derive(kube_derive::CustomResource)]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(group = "kubeflow.org", version = "v1beta1", kind = "Suggestion", namespaced)]
    #[kube(status = "SuggestionStatus", derive = "Default", derive = "PartialEq")]
    SuggestionSpec {
        algorithm: Algorithm,
        early_stopping: Option<Algorithm>,
        resume_policy: Option<ResumePolicy>,
        requests: u32,
    }
);

record!(SuggestionStatus {
    start_time: Option<Time>,
    completion_time: Option<Time>,
    last_reconcile_time: Option<Time>,
    conditions: Conditions,
    suggestion_count: u32,
    algorithm_settings: Vec<NameValue>,
    suggestions: Vec<TrialAssignment>,
});

record!(TrialAssignment {
    name: String,
    parameter_assignments: Vec<NameValue>,
    early_stopping_rules: Vec<EarlyStoppingRule>,
    labels: BTreeMap<String, String>,
});
