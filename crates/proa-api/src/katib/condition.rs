//! Conditions in Katib's order: the last one is the object's state.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record;

record!(Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_update_time: Option<Time>,
    last_transition_time: Option<Time>,
});

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    /// The condition of this type, if it holds.
    pub fn holding(&self, kind: &str) -> Option<&Condition> {
        self.0
            .iter()
            .find(|found| found.r#type == kind && found.status == "True")
    }

    pub fn holds(&self, kind: &str) -> bool {
        self.holding(kind).is_some()
    }

    pub fn last(&self) -> Option<&Condition> {
        self.0.last()
    }

    /// Records a condition. One that changed moves to the end; one that did not keeps its times.
    pub fn set(&mut self, kind: &str, holds: bool, reason: &str, message: &str, now: &Time) {
        let status = if holds { "True" } else { "False" };
        let mut since = Some(now.clone());
        if let Some(old) = self
            .0
            .iter()
            .find(|old| old.r#type == kind && old.status == status)
        {
            if old.reason == reason && old.message == message {
                return;
            }
            since.clone_from(&old.last_transition_time);
        }
        self.remove(kind);
        self.0.push(Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            last_update_time: Some(now.clone()),
            last_transition_time: since,
        });
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|old| old.r#type != kind);
    }
}
