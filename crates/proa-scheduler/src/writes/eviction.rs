//! Ends a Pod to make room for another.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use kube::{Client, Resource};
use proa_control::is_status;
use proa_placement::{PodInfo, Profile};
use serde_json::json;

pub(crate) struct Eviction {
    pub victim: Arc<PodInfo>,
    pub preemptor: Arc<PodInfo>,
    pub profile: Arc<Profile>,
    pub node: Arc<str>,
}

impl Eviction {
    pub async fn send(self, client: &Client) -> (Self, kube::Result<()>) {
        let result = self.evict(client).await;
        (self, result)
    }

    async fn evict(&self, client: &Client) -> kube::Result<()> {
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": proa_api::scheduling::PREEMPTED,
            "message": format!("{}: preempting to accommodate a higher priority pod", self.profile.name()),
            "lastTransitionTime": proa_control::now(),
        });
        let patch =
            json!({"metadata": {"uid": self.victim.uid}, "status": {"conditions": [condition]}});
        match super::patch_status(client, &self.victim, patch).await {
            // It has gone, and its name may have a new Pod.
            Err(error) if [404, 409, 422].iter().any(|code| is_status(&error, *code)) => {}
            patched => patched?,
        }
        let meta = ObjectMeta {
            name: Some(self.victim.name.to_string()),
            uid: Some(self.victim.uid.to_string()),
            ..ObjectMeta::default()
        };
        proa_control::delete(
            client,
            &Pod::url_path(&(), Some(&self.victim.namespace)),
            &meta,
            Default::default(),
        )
        .await
        .map(drop)
    }
}
