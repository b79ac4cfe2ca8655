//! A Trial: one assignment, the job that tries it and what came of it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Map, Value};

use super::{Conditions, MetricsCollectorSpec, NameValue, Objective, Observation, record};

record!(
    #[derive(kube_derive::CustomResource)]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(group = "kubeflow.org", version = "v1beta1", kind = "Trial", namespaced)]
    #[kube(status = "TrialStatus", derive = "Default", derive = "PartialEq")]
    TrialSpec {
        objective: Objective,
        parameter_assignments: Vec<NameValue>,
        early_stopping_rules: Vec<EarlyStoppingRule>,
        run_spec: Map<String, Value>,
        retain_run: bool,
        metrics_collector: MetricsCollectorSpec,
        primary_pod_labels: BTreeMap<String, String>,
        primary_container_name: String,
        success_condition: String,
        failure_condition: String,
        labels: BTreeMap<String, String>,
    }
);

record!(EarlyStoppingRule {
    name: String,
    value: String,
    comparison: String,
    start_step: i32,
});

record!(TrialStatus {
    start_time: Option<Time>,
    completion_time: Option<Time>,
    last_reconcile_time: Option<Time>,
    conditions: Conditions,
    observation: Option<Observation>,
});

/// Where a Trial stands, as its conditions tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
    Killed,
    EarlyStopped,
    MetricsUnavailable,
}

impl Phase {
    pub fn is_finished(self) -> bool {
        self > Phase::Running
    }

    /// The type of the condition that stands for this phase.
    pub fn name(self) -> &'static str {
        match self {
            Phase::Pending => "Created",
            Phase::Running => "Running",
            Phase::Succeeded => "Succeeded",
            Phase::Failed => "Failed",
            Phase::Killed => "Killed",
            Phase::EarlyStopped => "EarlyStopped",
            Phase::MetricsUnavailable => "MetricsUnavailable",
        }
    }
}

impl Trial {
    pub fn phase(&self) -> Phase {
        use Phase::*;
        let holds = |phase: &Phase| {
            self.status
                .as_ref()
                .is_some_and(|status| status.conditions.holds(phase.name()))
        };
        [
            Killed,
            Failed,
            Succeeded,
            EarlyStopped,
            MetricsUnavailable,
            Running,
        ]
        .into_iter()
        .find(holds)
        .unwrap_or(Pending)
    }

    /// What the last condition says.
    pub fn message(&self) -> &str {
        let last = self
            .status
            .as_ref()
            .and_then(|status| status.conditions.last());
        last.map_or("", |condition| &condition.message)
    }

    pub fn observation(&self) -> Option<&Observation> {
        self.status.as_ref()?.observation.as_ref()
    }

    /// The value that stands for `metric`, as it was printed.
    pub fn value(&self, metric: &str) -> Option<&str> {
        self.spec.objective.value(self.observation()?, metric)
    }

    /// Every objective as a number to minimise, if this trial competes.
    pub fn losses(&self) -> Option<Vec<f64>> {
        self.loss()?;
        self.spec.objective.losses(self.observation()?)
    }

    /// The objective as a number to minimise, if this trial competes.
    pub fn loss(&self) -> Option<f64> {
        let competes = matches!(self.phase(), Phase::Succeeded | Phase::EarlyStopped);
        self.spec
            .objective
            .loss(self.observation().filter(|_| competes)?)
    }
}
