//! What the three workers share in reading their object and writing its status.

use std::time::Duration;

use kube::api::DynamicObject;
use proa_api::serving::Condition;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::children::Children;
use crate::facts::{Facts, Trouble};
use crate::index::View;

/// A part of an object, such as its spec. On a cluster it may have been stored unchecked.
pub fn part<T: DeserializeOwned>(object: &DynamicObject, name: &str) -> Result<T, String> {
    let value = object.data.get(name).cloned();
    serde_json::from_value(value.unwrap_or_else(|| Value::Object(Default::default())))
        .map_err(|error| format!("its {name} is malformed: {error}"))
}

/// It keeps its time from `before`, unless its truth has changed.
pub fn condition(
    before: &[Condition],
    kind: &str,
    holds: Option<bool>,
    reason: &str,
    message: &str,
) -> Condition {
    let status = match holds {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    };
    let same = (before.iter()).find(|old| old.r#type == kind && old.status == status);
    let unless_true = |text: &str| {
        if holds == Some(true) {
            String::new()
        } else {
            text.into()
        }
    };
    Condition {
        r#type: kind.into(),
        status: status.into(),
        reason: unless_true(reason),
        message: unless_true(message),
        last_transition_time: (same.and_then(|old| old.last_transition_time.clone()))
            .or_else(|| Some(proa_control::now())),
    }
}

pub fn holds(conditions: &[Condition], kind: &str) -> bool {
    (conditions.iter()).any(|found| found.r#type == kind && found.status == "True")
}

/// Waits for news, or for `pause`.
pub async fn rest(view: &mut View, pause: Option<Duration>) {
    let _ = tokio::time::timeout(pause.unwrap_or(Duration::MAX), view.changed()).await;
}

/// Says why Pods are not ready, and reads a log only once for each trouble.
#[derive(Default)]
pub struct Explainer(Option<(String, Trouble, String)>);

impl Explainer {
    pub async fn trouble(
        &mut self,
        children: &Children<'_>,
        facts: &Facts,
        parent: &str,
    ) -> Option<Trouble> {
        let Some((pod, trouble)) = facts.trouble(parent) else {
            let message = facts.deployments.get(parent)?.complaint.clone()?;
            return Some(Trouble {
                message,
                ..Trouble::default()
            });
        };
        let message = match self.0.take() {
            Some((uid, known, message)) if uid == pod.uid && known == *trouble => message,
            _ => children.explain(pod, trouble).await,
        };
        self.0 = Some((pod.uid.clone(), trouble.clone(), message.clone()));
        Some(Trouble {
            message,
            ..trouble.clone()
        })
    }
}
