//! Turns an algorithm's proposals into Trials.

use kube::ResourceExt;
use proa_api::katib::{Experiment, Trial, TrialSpec, pipeline};
use proa_api::keys;
use proa_api::metadata::is_on;
use proa_control::child_meta;
use proa_search::Proposal;
use serde_json::{Value, json};

use crate::check::{self, StoredTemplate};
use crate::checkpoints::Checkpoints;
use crate::names::TrialNames;
use crate::read_template;
use crate::template::{Filling, Template};

const PARENT_LABEL: &str = "pbt.suggestion.katib.kubeflow.org/parent";

/// The Experiment's template as it is now, or why there is none.
pub async fn template(
    client: &kube::Client,
    experiment: &Experiment,
) -> kube::Result<Result<Template, String>> {
    let source = experiment
        .spec
        .trial_template
        .as_ref()
        .and_then(|settings| settings.config_map.as_ref());
    let stored = match source {
        Some(source) => read_template(client, source).await?,
        None => StoredTemplate::Missing,
    };
    let mut problems = proa_api::Problems::new();
    let template =
        check::load(&experiment.spec, &stored, &mut problems).filter(|_| !problems.has_errors());
    Ok(template.ok_or_else(|| problems.to_string()))
}

/// `checkpoints` is the folder in which the trial finds its parent's.
pub fn new_trial(
    experiment: &Experiment,
    template: &Template,
    name: String,
    proposal: Proposal,
    checkpoints: Option<&str>,
) -> Trial {
    let Proposal {
        assignments,
        inactive,
        mut labels,
        parent,
    } = proposal;
    let settings = experiment
        .spec
        .trial_template
        .as_ref()
        .expect("the template came from these settings");
    let filling = Filling {
        name: &name,
        namespace: experiment.metadata.namespace.as_deref().unwrap_or_default(),
        assignments: &[&assignments[..], &inactive].concat(),
        uses_shell: is_on(&experiment.metadata, keys::SHELL),
    };
    let mut job = template.fill(&settings.trial_parameters, &filling);
    if let Some(schema) = template.schema() {
        // Gives a tuned `parallelism` its type. A value that does not suit is the server's to refuse.
        let mut typed = job.clone();
        if !schema.conform(&mut typed).has_errors() {
            job = typed;
        }
    }
    let parent = parent.map(|index| TrialNames::of(experiment).name(index));
    labels.extend(parent.clone().map(|name| (PARENT_LABEL.into(), name)));

    let mut metadata = child_meta(experiment, name);
    let all_labels = metadata.labels.insert(experiment.labels().clone());
    all_labels.extend(labels.clone());
    all_labels.insert(keys::EXPERIMENT_LABEL.into(), experiment.name_any());
    let annotations = metadata.annotations.get_or_insert_default();
    if let Some(rule) = &experiment.spec.early_stopping {
        annotations.insert(keys::EARLY_STOPPING.into(), rule.algorithm_name.clone());
    }
    if let Some(folder) = checkpoints {
        annotations.insert(
            keys::CHECKPOINTS.into(),
            json!(Checkpoints::new(experiment, folder, parent)).to_string(),
        );
    }
    let spec = TrialSpec {
        objective: experiment.spec.objective.clone(),
        parameter_assignments: assignments,
        run_spec: if let Value::Object(fields) = pipeline::as_run(job) {
            fields
        } else {
            Default::default()
        },
        retain_run: settings.retain,
        metrics_collector: experiment.spec.metrics_collector_spec.clone(),
        primary_pod_labels: settings.primary_pod_labels.clone(),
        primary_container_name: settings.primary_container_name.clone(),
        success_condition: settings.success_condition.clone(),
        failure_condition: settings.failure_condition.clone(),
        labels,
        ..TrialSpec::default()
    };
    Trial {
        metadata,
        spec,
        status: None,
    }
}
