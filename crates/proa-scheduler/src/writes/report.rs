//! Writes to a Pod's status why it is not running.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use proa_control::is_status;
use proa_placement::{Code, PodInfo, Status};
use serde_json::json;

const SCHEDULED: &str = "PodScheduled";
const GATED: &str = "SchedulingGated";

/// The content of the condition `PodScheduled=False`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Notice {
    reason: String,
    pub message: String,
    pub nominated_node: Option<Box<str>>,
}

impl Notice {
    pub fn new(status: &Status, nominated_node: Option<Box<str>>) -> Self {
        let reason = if status.code() == Code::Error {
            "SchedulerError"
        } else {
            "Unschedulable"
        };
        Self {
            reason: reason.into(),
            message: status.message().into(),
            nominated_node,
        }
    }

    pub fn gated(status: &Status) -> Self {
        Self {
            reason: GATED.into(),
            ..Self::new(status, None)
        }
    }

    pub fn is_gate(&self) -> bool {
        self.reason == GATED
    }

    /// What the Pod says now.
    pub fn on(pod: &Pod) -> Option<Self> {
        let status = pod.status.as_ref()?;
        let condition = status
            .conditions
            .iter()
            .flatten()
            .find(|one| one.type_ == SCHEDULED && one.status == "False")?;
        Some(Self {
            reason: condition.reason.clone().unwrap_or_default(),
            message: condition.message.clone().unwrap_or_default(),
            nominated_node: status
                .nominated_node_name
                .as_deref()
                .filter(|name| !name.is_empty())
                .map(Box::from),
        })
    }
}

pub(crate) struct Report {
    pub pod: Arc<PodInfo>,
    /// The write applies only to this version, so it cannot land after a binding.
    pub resource_version: String,
    pub notice: Notice,
    /// The Pod has no such condition yet.
    pub is_first: bool,
}

impl Report {
    /// Says whether it was written.
    pub async fn send(self, client: &Client) -> (Self, bool) {
        let result = self.patch(client).await;
        if let Err(error) = &result
            && !is_status(error, 404)
            && !is_status(error, 409)
        {
            tracing::warn!(
                "could not say why Pod {}/{} waits: {error}",
                self.pod.namespace,
                self.pod.name
            );
        }
        (self, result.is_ok())
    }

    async fn patch(&self, client: &Client) -> kube::Result<()> {
        let Notice {
            reason,
            message,
            nominated_node,
        } = &self.notice;
        let mut condition =
            json!({"type": SCHEDULED, "status": "False", "reason": reason, "message": message});
        if self.is_first {
            condition["lastTransitionTime"] = json!(proa_control::now());
        }
        let status = json!({"conditions": [condition], "nominatedNodeName": nominated_node});
        let patch =
            json!({"metadata": {"resourceVersion": self.resource_version}, "status": status});
        super::patch_status(client, &self.pod, patch).await
    }
}
