//! Experiments, Trials and proposals as Katib's gRPC messages have them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use proa_api::katib::{
    Algorithm, Distribution, Experiment, NameValue, NasConfig, Objective, Parameter, ParameterType,
    Phase, Trial,
};
use proa_search::Proposal;

use crate::proto::trial::Condition;
use crate::proto::{
    self, GetSuggestionsReply, Pair, Pairs, feasible_space, nas, objective, parameter,
};
use crate::template::Reference;

/// Label on a Trial: the name that the service gave it, and knows it by.
const SUGGESTED_NAME: &str = "proa.dev/suggested-name";

impl From<Pair> for NameValue {
    fn from(Pair { name, value }: Pair) -> Self {
        Self { name, value }
    }
}

fn pairs(list: &[NameValue]) -> Vec<Pair> {
    list.iter()
        .cloned()
        .map(|NameValue { name, value }| Pair { name, value })
        .collect()
}

/// Replaces the setting of that name, or adds it.
pub fn set(settings: &mut Vec<NameValue>, new: NameValue) {
    match settings.iter_mut().find(|old| old.name == new.name) {
        Some(old) => *old = new,
        None => settings.push(new),
    }
}

/// `state` overlays the algorithm's settings.
pub fn experiment(experiment: &Experiment, state: &[NameValue]) -> proto::Experiment {
    let spec = &experiment.spec;
    let mut own = spec.algorithm.clone();
    state
        .iter()
        .for_each(|setting| set(&mut own.algorithm_settings, setting.clone()));
    let spec = proto::experiment::Spec {
        parameter_specs: Some(parameters(&spec.parameters)),
        objective: Some(objective(&spec.objective)),
        algorithm: Some(algorithm(&own)),
        early_stopping: spec.early_stopping.as_ref().map(algorithm),
        parallel_trial_count: spec.parallel_trial_count.unwrap_or_default(),
        max_trial_count: spec.max_trial_count.unwrap_or_default(),
        nas_config: spec.nas_config.as_ref().map(architecture),
    };
    proto::Experiment {
        name: experiment.name_any(),
        spec: Some(spec),
    }
}

fn algorithm(algorithm: &Algorithm) -> proto::Algorithm {
    proto::Algorithm {
        algorithm_name: algorithm.algorithm_name.clone(),
        algorithm_settings: pairs(&algorithm.algorithm_settings),
    }
}

fn objective(objective: &Objective) -> proto::Objective {
    let direction = if objective.maximizes() {
        objective::Type::Maximize
    } else {
        objective::Type::Minimize
    };
    proto::Objective {
        r#type: direction.into(),
        goal: objective.goal.unwrap_or_default(),
        objective_metric_name: objective.objective_metric_name.clone(),
        additional_metric_names: objective.additional_metric_names.clone(),
    }
}

fn parameters(parameters: &[Parameter]) -> proto::Parameters {
    let one = |parameter: &Parameter| {
        let space = parameter.feasible_space.clone();
        let kind = match parameter.parameter_type {
            Some(ParameterType::Double) => parameter::Type::Double,
            Some(ParameterType::Int) => parameter::Type::Int,
            Some(ParameterType::Discrete) => parameter::Type::Discrete,
            Some(ParameterType::Categorical) => parameter::Type::Categorical,
            _ => parameter::Type::Unspecified,
        };
        let distribution = match space.distribution {
            Some(Distribution::LogUniform) => feasible_space::Distribution::LogUniform,
            Some(Distribution::Normal) => feasible_space::Distribution::Normal,
            Some(Distribution::LogNormal) => feasible_space::Distribution::LogNormal,
            _ => feasible_space::Distribution::Uniform,
        };
        let feasible_space = proto::FeasibleSpace {
            max: space.max,
            min: space.min,
            list: space.list,
            step: space.step,
            distribution: distribution.into(),
        };
        proto::Parameter {
            name: parameter.name.clone(),
            parameter_type: kind.into(),
            feasible_space: Some(feasible_space),
        }
    };
    proto::Parameters {
        parameters: parameters.iter().map(one).collect(),
    }
}

fn architecture(config: &NasConfig) -> proto::Nas {
    let graph = config.graph_config.clone();
    let operations = config.operations.iter().map(|one| nas::Operation {
        operation_type: one.operation_type.clone(),
        parameter_specs: Some(parameters(&one.parameters)),
    });
    proto::Nas {
        graph_config: Some(nas::Graph {
            num_layers: graph.num_layers.unwrap_or_default(),
            input_sizes: graph.input_sizes,
            output_sizes: graph.output_sizes,
        }),
        operations: Some(nas::Operations {
            operation: operations.collect(),
        }),
    }
}

pub fn trial(trial: &Trial) -> proto::Trial {
    let mut labels = trial.spec.labels.clone();
    let name = labels
        .remove(SUGGESTED_NAME)
        .unwrap_or_else(|| trial.name_any());
    let condition = match trial.phase() {
        Phase::Pending => Condition::Created,
        Phase::Running => Condition::Running,
        Phase::Succeeded => Condition::Succeeded,
        Phase::Failed => Condition::Failed,
        Phase::Killed => Condition::Killed,
        Phase::EarlyStopped => Condition::EarlyStopped,
        Phase::MetricsUnavailable => Condition::MetricsUnavailable,
    };
    let metrics = trial.spec.objective.metric_names().filter_map(|name| {
        Some(Pair {
            name: name.clone(),
            value: trial.value(name)?.into(),
        })
    });
    let status = trial.status.clone().unwrap_or_default();
    let text = |time: Option<Time>| time.map(|time| time.0.to_string()).unwrap_or_default();
    proto::Trial {
        name,
        spec: Some(proto::trial::Spec {
            objective: Some(objective(&trial.spec.objective)),
            parameter_assignments: Some(Pairs {
                pairs: pairs(&trial.spec.parameter_assignments),
            }),
            labels: labels.into_iter().collect(),
        }),
        status: Some(proto::trial::Status {
            start_time: text(status.start_time),
            completion_time: text(status.completion_time),
            condition: condition.into(),
            observation: Some(Pairs {
                pairs: metrics.collect(),
            }),
        }),
    }
}

fn condition(trial: &proto::Trial) -> Condition {
    trial
        .status
        .as_ref()
        .map(|status| status.condition())
        .unwrap_or_default()
}

pub fn is_active(trial: &proto::Trial) -> bool {
    matches!(condition(trial), Condition::Created | Condition::Running)
}

/// Services written for Katib expect no trial without its metric.
pub fn is_told(trial: &proto::Trial) -> bool {
    condition(trial) != Condition::MetricsUnavailable
}

/// The proposals in a reply, or what is wrong with it.
pub fn proposals(
    reply: GetSuggestionsReply,
    experiment: &Experiment,
    count: u32,
) -> Result<Vec<Proposal>, String> {
    if reply.parameter_assignments.len() > count as usize {
        return Err(format!(
            "it gave {} suggestions, and {count} were asked for",
            reply.parameter_assignments.len()
        ));
    }
    if !reply.early_stopping_rules.is_empty() {
        return Err(
            "it gave `early_stopping_rules`, which are not supported; use `earlyStopping`".into(),
        );
    }
    let references = experiment
        .spec
        .trial_template
        .iter()
        .flat_map(|template| &template.trial_parameters);
    let needed = references.filter(|one| {
        matches!(
            Reference::parse(&one.reference),
            Some(Reference::Parameter(_))
        )
    });
    let proposal = |one: proto::get_suggestions_reply::Assignments| {
        if let Some(missing) = needed.clone().find(|needed| {
            one.assignments
                .iter()
                .all(|pair| pair.name != needed.reference)
        }) {
            return Err(format!("it assigned nothing to `{}`", missing.reference));
        }
        let name = Some(one.trial_name).filter(|name| !name.is_empty());
        Ok(Proposal {
            assignments: one.assignments.into_iter().map(Into::into).collect(),
            labels: one
                .labels
                .into_iter()
                .chain(name.map(|name| (SUGGESTED_NAME.into(), name)))
                .collect(),
            ..Proposal::default()
        })
    };
    reply
        .parameter_assignments
        .into_iter()
        .map(proposal)
        .collect()
}
