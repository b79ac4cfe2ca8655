//! An InferenceService's status.
//!
//! `Ready` means that the present spec answers. `IngressReady` means that some revision does.

use proa_api::serving::{
    Address, ComponentStatus, Failure, InferenceService, InferenceServiceStatus, ModelStatus,
    RevisionTraffic,
};

use super::plan::Plan;
use super::revision::{Revision, Role};
use crate::facts::{Facts, Trouble};
use crate::gateway::{self, Door};
use crate::status::{condition, holds};

pub const INGRESS_READY: &str = "IngressReady";
const READY: &str = "Ready";
const UP_TO_DATE: &str = "UpToDate";

pub struct Standing<'a> {
    pub service: &'a InferenceService,
    pub wanted: &'a [Revision],
    pub plan: &'a Plan,
    pub facts: &'a Facts,
    pub doors: &'a [Door],
    /// The gateways follow the plan's traffic.
    pub is_routed: bool,
    /// With the Deployment that has it.
    pub trouble: Option<(String, Trouble)>,
}

impl Standing<'_> {
    pub fn status(&self, before: &InferenceServiceStatus) -> InferenceServiceStatus {
        let generation = self.service.metadata.generation.unwrap_or_default();
        let components = Role::ALL.into_iter().filter_map(|role| {
            let status = self.component(role, before.components.get(role.name()))?;
            Some((role.name().to_owned(), status))
        });
        let mut status = InferenceServiceStatus {
            observed_generation: generation,
            url: Some(self.doors[0].url.clone()),
            address: Some(Address {
                url: self.doors[0].url.clone(),
            }),
            components: components.collect(),
            ..InferenceServiceStatus::default()
        };
        // A new controller has no reports yet, which is no reason to take back what was known.
        let traffic = |status: &InferenceServiceStatus| -> Vec<_> {
            status
                .components
                .values()
                .map(|component| component.traffic.clone())
                .collect()
        };
        let was_routed = before.model_status.transition_status == UP_TO_DATE
            && traffic(before) == traffic(&status);
        let is_rolled_out = self.plan.is_current && (self.is_routed || was_routed);
        let has_traffic = !self.plan.traffic[&Role::Predictor].is_empty();
        let has_ingress =
            has_traffic && (self.is_routed || holds(&before.conditions, INGRESS_READY));

        let trouble = self.trouble.as_ref();
        let has_failed = trouble.is_some_and(|(_, trouble)| trouble.is_lasting);
        let (reason, message) = match trouble {
            Some((_, trouble)) if has_failed => ("ModelLoadFailed", trouble.message.as_str()),
            Some((_, trouble)) => ("Waiting", trouble.message.as_str()),
            None => ("Starting", "replicas are starting"),
        };
        let state = |kind: &str, is_met: bool| {
            let holds = if is_met {
                Some(true)
            } else {
                has_failed.then_some(false)
            };
            condition(&before.conditions, kind, holds, reason, message)
        };
        let answers = |role| is_rolled_out && self.answers(role);
        status.conditions.push(state(INGRESS_READY, has_ingress));
        status
            .conditions
            .push(state("PredictorReady", answers(Role::Predictor)));
        if self.service.spec.transformer.is_some() {
            status
                .conditions
                .push(state("TransformerReady", answers(Role::Transformer)));
        }
        let is_ready = gateway::is_up(self.facts) && Role::ALL.into_iter().all(answers);
        status.conditions.push(state(READY, is_ready));
        status.model_status = ModelStatus {
            transition_status: match (is_rolled_out, has_failed) {
                (true, _) => UP_TO_DATE,
                (false, true) => "BlockedByFailedLoad",
                (false, false) => "InProgress",
            }
            .into(),
            last_failure_info: trouble
                .filter(|_| has_failed)
                .map(|(location, trouble)| Failure {
                    location: location.clone(),
                    reason: reason.into(),
                    message: trouble.message.clone(),
                    exit_code: trouble.exit_code,
                }),
        };
        status
    }

    /// One that may scale to zero answers while it sleeps or wakes, unless it cannot wake.
    fn answers(&self, role: Role) -> bool {
        self.plan.traffic[&role].iter().all(|(name, percent)| {
            let is_broken = self
                .facts
                .trouble(name)
                .is_some_and(|(_, trouble)| trouble.is_lasting);
            *percent == 0
                || self.facts.ready(name) > 0
                || (self.plan.policies[name].min == 0 && !is_broken)
        })
    }

    fn component(&self, role: Role, before: Option<&ComponentStatus>) -> Option<ComponentStatus> {
        let latest = self.wanted.iter().find(|revision| revision.role == role);
        let shares = &self.plan.traffic[&role];
        if latest.is_none() && shares.is_empty() {
            return None;
        }
        let name = latest
            .map(|revision| revision.name.clone())
            .unwrap_or_default();
        let mut status = before.cloned().unwrap_or_default();
        if self.plan.is_current {
            status.latest_ready_revision = name.clone();
            let is_held_back = latest
                .is_some_and(|latest| latest.component.canary_traffic_percent.is_some())
                && shares.len() > 1;
            if !is_held_back && status.latest_rolledout_revision != name {
                status.previous_rolledout_revision =
                    std::mem::replace(&mut status.latest_rolledout_revision, name.clone());
            }
        }
        let traffic = shares.iter().map(|(revision, percent)| RevisionTraffic {
            revision_name: revision.clone(),
            percent: *percent,
            latest_revision: *revision == name,
        });
        let replicas = |(name, _): &(String, u32)| {
            self.facts
                .deployments
                .get(name)
                .map_or(0, |known| known.replicas)
        };
        Some(ComponentStatus {
            url: Some(self.doors[usize::from(role == Role::Predictor)].url.clone()),
            traffic: traffic.collect(),
            replicas: shares.iter().map(replicas).sum(),
            ready_replicas: shares.iter().map(|(name, _)| self.facts.ready(name)).sum(),
            latest_created_revision: name,
            ..status
        })
    }
}

/// Says in `status` that the present spec cannot be carried out.
pub fn refuse(status: &mut InferenceServiceStatus, before: &InferenceServiceStatus, message: &str) {
    const REASON: &str = "InvalidSpec";
    status.conditions.retain(|known| known.r#type != READY);
    (status.conditions).push(condition(
        &before.conditions,
        READY,
        Some(false),
        REASON,
        message,
    ));
    status.model_status = ModelStatus {
        transition_status: REASON.into(),
        last_failure_info: Some(Failure {
            reason: REASON.into(),
            message: message.into(),
            ..Failure::default()
        }),
    };
}

pub fn refused(
    service: &InferenceService,
    before: &InferenceServiceStatus,
    message: &str,
) -> InferenceServiceStatus {
    let mut status = before.clone();
    status.observed_generation = service.metadata.generation.unwrap_or_default();
    refuse(&mut status, before, message);
    status
}
