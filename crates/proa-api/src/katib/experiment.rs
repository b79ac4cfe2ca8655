//! An Experiment: a search space, a budget and a template for trials.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Map, Value};

use super::{Condition, Conditions, MetricsCollectorSpec, Objective, Observation, record, words};

/// Why an Experiment ended: it used up its time, or its trials.
pub const MAX_DURATION_REACHED: &str = "ExperimentMaxDurationReached";
pub const MAX_TRIALS_REACHED: &str = "ExperimentMaxTrialsReached";

record!(
    #[derive(kube_derive::CustomResource)]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(group = "kubeflow.org", version = "v1beta1", kind = "Experiment", namespaced)]
    #[kube(status = "ExperimentStatus", derive = "Default", derive = "PartialEq")]
    ExperimentSpec {
        objective: Objective,
        algorithm: Algorithm,
        early_stopping: Option<Algorithm>,
        parallel_trial_count: Option<i32>,
        max_trial_count: Option<i32>,
        max_failed_trial_count: Option<i32>,
        resume_policy: Option<ResumePolicy>,
        parameters: Vec<Parameter>,
        nas_config: Option<NasConfig>,
        metrics_collector_spec: MetricsCollectorSpec,
        trial_template: Option<TrialTemplate>,
        // Katib has none of the rest.
        /// Such as `2h`. The time between an end and a resumption does not count.
        max_duration: String,
        /// It fails if this many trials end before any has a result.
        give_up_after: Option<i32>,
        /// Values by parameter, to try first. The algorithm chooses those that are left out.
        initial_points: Vec<BTreeMap<String, String>>,
        warm_start: Option<WarmStart>,
    }
);

record!(Algorithm {
    algorithm_name: String,
    algorithm_settings: Vec<NameValue>,
    service: Option<AlgorithmService>,
});

record!(
    /// A Service in the Experiment's namespace, which speaks Katib's gRPC `Suggestion`.
    AlgorithmService {
        name: String,
        port: Option<i32>,
    }
);

record!(
    /// An earlier Experiment of the same namespace, whose results the algorithm starts from.
    WarmStart {
        experiment_name: String
    }
);

/// An algorithm's setting, or a parameter's assignment.
#[derive(
    Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(default)]
pub struct NameValue {
    pub name: String,
    pub value: String,
}

words!(ResumePolicy {
    Never,
    LongRunning,
    FromVolume
});

record!(Parameter {
    name: String,
    parameter_type: Option<ParameterType>,
    feasible_space: FeasibleSpace,
    when: Option<ParameterCondition>,
});

record!(
    /// A parameter is searched only where an earlier one has one of these values.
    ParameterCondition {
        parameter: String,
        values: Vec<String>,
    }
);

words!(
    #[serde(rename_all = "camelCase")]
    ParameterType {
        Double,
        Int,
        Discrete,
        Categorical,
        Unknown
    }
);

record!(FeasibleSpace {
    min: String,
    max: String,
    step: String,
    list: Vec<String>,
    distribution: Option<Distribution>,
});

words!(
    #[serde(rename_all = "camelCase")]
    Distribution {
        Uniform,
        LogUniform,
        Normal,
        LogNormal,
        Unknown
    }
);

record!(NasConfig {
    graph_config: GraphConfig,
    operations: Vec<Operation>,
});

record!(GraphConfig {
    num_layers: Option<i32>,
    input_sizes: Vec<i32>,
    output_sizes: Vec<i32>,
});

record!(Operation {
    operation_type: String,
    parameters: Vec<Parameter>,
});

record!(TrialTemplate {
    retain: bool,
    trial_spec: Option<Map<String, Value>>,
    config_map: Option<ConfigMapSource>,
    trial_parameters: Vec<TrialParameter>,
    primary_pod_labels: BTreeMap<String, String>,
    primary_container_name: String,
    success_condition: String,
    failure_condition: String,
});

record!(ConfigMapSource {
    config_map_name: String,
    config_map_namespace: String,
    template_path: String,
});

record!(TrialParameter {
    name: String,
    reference: String,
    description: String,
});

record!(ExperimentStatus {
    start_time: Option<Time>,
    completion_time: Option<Time>,
    last_reconcile_time: Option<Time>,
    conditions: Conditions,
    current_optimal_trial: Option<OptimalTrial>,
    trials: u32,
    trials_pending: u32,
    trials_running: u32,
    trials_succeeded: u32,
    trials_failed: u32,
    trials_killed: u32,
    trials_early_stopped: u32,
    trial_metrics_unavailable: u32,
    pending_trial_list: Vec<String>,
    running_trial_list: Vec<String>,
    succeeded_trial_list: Vec<String>,
    failed_trial_list: Vec<String>,
    killed_trial_list: Vec<String>,
    early_stopped_trial_list: Vec<String>,
    metrics_unavailable_trial_list: Vec<String>,
    /// With several objectives, the trials that no other beats in all of them.
    pareto_trial_list: Vec<String>,
    /// What `auto` chose, and why.
    algorithm_choice: String,
    /// The time between its ends and their resumptions.
    idle_seconds: u32,
});

/// `observation` is always written: Katib's SDK crashes without it.
#[derive(
    Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(default, rename_all = "camelCase")]
pub struct OptimalTrial {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub best_trial_name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parameter_assignments: Vec<NameValue>,
    pub observation: Observation,
}

impl Experiment {
    /// The `Succeeded` or `Failed` condition, once there is one.
    pub fn ending(&self) -> Option<&Condition> {
        let conditions = &self.status.as_ref()?.conditions;
        conditions
            .holding("Succeeded")
            .or_else(|| conditions.holding("Failed"))
    }

    /// Whether it has ended in a way that a larger budget undoes.
    pub fn is_resumable(&self) -> bool {
        self.ending().is_some_and(|ending| {
            [MAX_TRIALS_REACHED, MAX_DURATION_REACHED].contains(&&*ending.reason)
        }) && matches!(
            self.spec.resume_policy,
            Some(ResumePolicy::LongRunning | ResumePolicy::FromVolume)
        )
    }

    /// The ending, unless a larger budget is about to undo it.
    pub fn final_condition(&self) -> Option<&Condition> {
        let started = i64::from(self.status.as_ref()?.trials);
        let has_budget = self
            .spec
            .max_trial_count
            .is_none_or(|total| i64::from(total) > started);
        self.ending()
            .filter(|_| !(has_budget && self.is_resumable() && self.has_time_left()))
    }

    /// Whether `maxDuration` allows more than the Experiment had used when it ended.
    pub fn has_time_left(&self) -> bool {
        let used = self
            .status
            .as_ref()
            .and_then(ExperimentStatus::time_used)
            .unwrap_or_default();
        // Each of the stored times was rounded down.
        self.spec
            .time_budget()
            .is_none_or(|budget| budget >= used + SignedDuration::from_secs(1))
    }

    pub fn best(&self) -> Option<&OptimalTrial> {
        let best = self.status.as_ref()?.current_optimal_trial.as_ref();
        best.filter(|best| !best.best_trial_name.is_empty())
    }
}

impl ExperimentSpec {
    /// `maxDuration`, if it is a time above zero.
    pub fn time_budget(&self) -> Option<SignedDuration> {
        duration(&self.max_duration).filter(SignedDuration::is_positive)
    }
}

/// Such as `90s`, `2h30m` or `7d`.
pub fn duration(text: &str) -> Option<SignedDuration> {
    let span: Span = text.trim().parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
}

impl ExperimentStatus {
    /// Once it has ended.
    pub fn time_used(&self) -> Option<SignedDuration> {
        let whole = self
            .completion_time
            .as_ref()?
            .0
            .duration_since(self.start_time.as_ref()?.0);
        Some(whole - SignedDuration::from_secs(self.idle_seconds.into()))
    }

    pub fn trials_finished(&self) -> u32 {
        self.trials
            .saturating_sub(self.trials_pending)
            .saturating_sub(self.trials_running)
    }
}

/// `search.categorical` in Katib's SDK sends its choices as the `distribution`.
pub(crate) fn mend_lists(experiment: &mut Value) {
    let parameters = experiment
        .pointer_mut("/spec/parameters")
        .and_then(Value::as_array_mut);
    let spaces = parameters.into_iter().flatten();
    for space in spaces.filter_map(|parameter| parameter.get_mut("feasibleSpace")?.as_object_mut())
    {
        let is_misplaced = space.get("distribution").is_some_and(Value::is_array);
        if is_misplaced && space.get("list").is_none_or(Value::is_null) {
            let list = space.remove("distribution");
            space.insert("list".into(), list.into());
        }
    }
}
