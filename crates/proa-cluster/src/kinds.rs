//! Which kinds of job the cluster has, and whether proa may run them.
//!
//! Answers are kept for each kind, so the load does not grow with the number of trials.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use k8s_openapi::api::authorization::v1::{SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::api::{ApiResource, GroupVersionKind, PostParams};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Client, ResourceExt};
use proa_api::katib::Trial;
use proa_api::keys::ADMITTED_KIND;
use proa_control::is_status;
use proa_tuning::{Standing, job_kind};
use tokio::time::Instant;

use crate::access::right;

const VERBS: [&str; 5] = ["create", "get", "list", "watch", "delete"];
const TRUST_CLEAR: Duration = Duration::from_secs(60);
const TRUST_OBSTACLE: Duration = Duration::from_secs(3);

pub struct Kinds {
    client: Client,
    resources: Mutex<HashMap<GroupVersionKind, ApiResource>>,
    /// Held while asking, so that many trials ask once. With each, when to ask again.
    standings: tokio::sync::Mutex<HashMap<GroupVersionKind, (Standing, Instant)>>,
}

/// The value of [`ADMITTED_KIND`].
pub fn pin(kind: &GroupVersionKind) -> String {
    format!("{}/{}", kind.api_version(), kind.kind)
}

pub fn unpin(pin: &str) -> Option<GroupVersionKind> {
    let (api_version, kind) = pin.rsplit_once('/')?;
    job_kind(api_version, kind)
}

impl Kinds {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            resources: Mutex::default(),
            standings: Default::default(),
        }
    }

    /// The resource that serves `kind` in namespaces, as it was when first found.
    pub async fn resource(&self, kind: &GroupVersionKind) -> kube::Result<Option<ApiResource>> {
        let known = self
            .resources
            .lock()
            .expect("no holder panics")
            .get(kind)
            .cloned();
        match known {
            None => self.discover(kind).await,
            known => Ok(known),
        }
    }

    pub async fn discover(&self, kind: &GroupVersionKind) -> kube::Result<Option<ApiResource>> {
        let found = match pinned_kind(&self.client, kind).await {
            Ok((resource, found)) => (found.scope == Scope::Namespaced).then_some(resource),
            Err(error) if is_status(&error, 404) || matches!(error, kube::Error::Discovery(_)) => {
                None
            }
            Err(error) => return Err(error),
        };
        let mut resources = self.resources.lock().expect("no holder panics");
        resources.remove(kind);
        resources.extend(found.clone().map(|resource| (kind.clone(), resource)));
        Ok(found)
    }

    pub async fn clearance(&self, trial: &Trial) -> kube::Result<Standing> {
        let kind = match admitted_kind(trial) {
            Ok(kind) => kind,
            Err(why) => return Ok(Standing::Refused(why)),
        };
        let mut standings = self.standings.lock().await;
        standings.retain(|_, (_, until)| Instant::now() < *until);
        if let Some((standing, _)) = standings.get(&kind) {
            return Ok(standing.clone());
        }
        let (standing, trust) = match self.obstacle(&kind).await? {
            Some(why) => (Standing::Waiting(why), TRUST_OBSTACLE),
            None => (Standing::Clear, TRUST_CLEAR),
        };
        standings.insert(kind, (standing.clone(), Instant::now() + trust));
        Ok(standing)
    }

    async fn obstacle(&self, kind: &GroupVersionKind) -> kube::Result<Option<String>> {
        let Some(ApiResource { group, plural, .. }) = self.discover(kind).await? else {
            return Ok(Some(format!(
                "the cluster has no kind {} in {}; install its CRD",
                kind.kind,
                kind.api_version()
            )));
        };
        let mut denied = Vec::new();
        for verb in VERBS {
            let spec = SelfSubjectAccessReviewSpec {
                resource_attributes: Some(right(verb, &group, &plural, "", "")),
                non_resource_attributes: None,
            };
            let review = SelfSubjectAccessReview {
                spec,
                ..Default::default()
            };
            let review = Api::all(self.client.clone())
                .create(&PostParams::default(), &review)
                .await?;
            if !review.status.is_some_and(|status| status.allowed) {
                denied.push(verb);
            }
        }
        Ok((!denied.is_empty()).then(|| {
            format!(
                "proa is forbidden to {} {plural}; add `{{group: \"{group}\", resource: {plural}}}` to the chart's value `tuning.extraJobKinds`",
                denied.join(", ")
            )
        }))
    }
}

/// The kind of the trial's job, if that is the one which its submitter was allowed.
fn admitted_kind(trial: &Trial) -> Result<GroupVersionKind, String> {
    let text = |field| {
        trial
            .spec
            .run_spec
            .get(field)
            .and_then(|text| text.as_str())
            .unwrap_or_default()
    };
    let Some(admitted) = trial.annotations().get(ADMITTED_KIND) else {
        return Err("proa's webhook never checked its submitter's rights; delete the work and submit it again".into());
    };
    let kind = job_kind(text("apiVersion"), text("kind")).filter(|kind| pin(kind) == *admitted);
    kind.ok_or_else(|| {
        format!(
            "Its job is a {}/{}, but a {admitted} was admitted; restore the template, or submit the Experiment again",
            text("apiVersion"),
            text("kind")
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_admitted_kind_runs() {
        for (annotations, api_version, runs) in [
            (json!({ADMITTED_KIND: "batch/v1/Job"}), "batch/v1", true),
            (
                json!({ADMITTED_KIND: "batch/v1/Job"}),
                "batch.volcano.sh/v1",
                false,
            ),
            (json!({}), "batch/v1", false),
        ] {
            let trial = json!({"metadata": {"annotations": annotations}, "spec": {"runSpec": {"apiVersion": api_version, "kind": "Job"}}});
            let found = admitted_kind(&serde_json::from_value(trial).unwrap());
            assert_eq!(
                found.ok(),
                unpin("batch/v1/Job").filter(|_| runs),
                "{annotations} {api_version}"
            );
        }
    }
}
