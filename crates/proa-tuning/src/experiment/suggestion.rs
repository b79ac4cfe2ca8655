//! Keeps an Experiment's Suggestion, for clients that read it. proa's own algorithms never
//! do: each Trial is the record of its assignment.

use kube::api::{Patch, PatchParams};
use kube::{Client, ResourceExt};
use proa_api::katib::{
    Experiment, NameValue, ResumePolicy, Suggestion, SuggestionSpec, Trial, TrialAssignment,
};
use proa_api::keys;
use proa_control::{Created, child_meta, create_child, is_status, now, set_status};
use serde_json::json;

use super::plan::Ending;
use crate::objects::{beside, is_child};

const MOST_SUGGESTIONS: usize = 100;

/// Assignments that the Suggestion does not show yet.
#[derive(Default)]
pub struct Unpublished(Vec<TrialAssignment>);

impl Unpublished {
    pub fn push(&mut self, trial: &Trial) {
        self.0.push(TrialAssignment {
            name: trial.name_any(),
            parameter_assignments: trial.spec.parameter_assignments.clone(),
            labels: trial.spec.labels.clone(),
            ..TrialAssignment::default()
        });
        keep_newest(&mut self.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `service_state` is `None` for one of proa's own algorithms.
    pub async fn publish(
        &mut self,
        client: &Client,
        experiment: &Experiment,
        count: u32,
        service_state: Option<&[NameValue]>,
        ending: Option<&Ending>,
    ) -> kube::Result<()> {
        let Some(suggestion) = ensure(client, experiment, count).await? else {
            return Ok(());
        };
        let (now, mut status) = (now(), suggestion.status.clone().unwrap_or_default());
        status.start_time.get_or_insert_with(|| now.clone());
        status.suggestion_count = count;
        status.algorithm_settings = service_state.unwrap_or_default().to_vec();
        status
            .suggestions
            .retain(|old| self.0.iter().all(|new| new.name != old.name));
        status.suggestions.extend(self.0.iter().cloned());
        keep_newest(&mut status.suggestions);

        let stays_up = ending == Some(&Ending::MaxTrials)
            && experiment.spec.resume_policy == Some(ResumePolicy::LongRunning);
        let is_up = ending.is_none() || stays_up;
        let (ready, message) = match is_up {
            true if service_state.is_some() => {
                ("DeploymentReady", "The algorithm's Service answers")
            }
            true => ("DeploymentReady", "The algorithm runs inside proa"),
            false => ("DeploymentNotReady", "The Experiment has ended"),
        };
        let conditions = &mut status.conditions;
        conditions.set(
            "Created",
            true,
            "SuggestionCreated",
            "The Suggestion is created",
            &now,
        );
        conditions.set("DeploymentReady", is_up, ready, message, &now);
        conditions.set("Running", is_up, "SuggestionRunning", message, &now);
        match ending {
            _ if is_up => conditions.remove("Succeeded"),
            Some(broken @ Ending::Broken(_)) => {
                conditions.set("Failed", true, "SuggestionFailed", &broken.message(), &now)
            }
            _ => conditions.set("Succeeded", true, "Experiment is succeeded", message, &now),
        }
        status.completion_time = (!is_up).then(|| now.clone());
        status.last_reconcile_time = Some(now);
        set_status(client, &suggestion, &status).await?;
        self.0.clear();
        Ok(())
    }
}

/// The Suggestion, with `requests` brought up to date. An earlier namesake's is left to go.
async fn ensure(
    client: &Client,
    experiment: &Experiment,
    requests: u32,
) -> kube::Result<Option<Suggestion>> {
    let (name, api) = (
        experiment.name_any(),
        beside::<Suggestion>(client, experiment),
    );
    let patch = Patch::Merge(json!({"spec": {"requests": requests}}));
    match api.patch(&name, &PatchParams::default(), &patch).await {
        Ok(found) => return Ok(is_child(&found.metadata, experiment).then_some(found)),
        Err(error) if !is_status(&error, 404) => return Err(error),
        Err(_) => {}
    }
    let mut metadata = child_meta(experiment, name.clone());
    metadata.labels = Some([(keys::EXPERIMENT_LABEL.into(), name.clone())].into());
    let spec = SuggestionSpec {
        algorithm: experiment.spec.algorithm.clone(),
        early_stopping: experiment.spec.early_stopping.clone(),
        resume_policy: experiment.spec.resume_policy,
        requests,
    };
    let suggestion = Suggestion {
        metadata,
        spec,
        status: None,
    };
    match create_child(client, api.resource_url(), &suggestion).await? {
        Created::Taken => Ok(None),
        Created::New | Created::Already => api.get_opt(&name).await,
    }
}

fn keep_newest(suggestions: &mut Vec<TrialAssignment>) {
    suggestions.drain(..suggestions.len().saturating_sub(MOST_SUGGESTIONS));
}
