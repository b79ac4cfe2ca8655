//! Writes to a Pod's status why it is not running.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use kube::core::Request;
use kube::{Client, Resource};
use proa_control::is_status;
use proa_placement::{Code, PodInfo, Status};
use serde_json::json;

const SCHEDULED: &str = "PodScheduled";

/// The content of the condition `PodScheduled=False`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Notice {
    reason: String,
    message: String,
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
            reason: "SchedulingGated".into(),
            ..Self::new(status, None)
        }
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
        let patch = Patch::Strategic(
            json!({"metadata": {"resourceVersion": self.resource_version}, "status": status}),
        );
        let request = Request::new(Pod::url_path(&(), Some(&self.pod.namespace)))
            .patch_subresource("status", &self.pod.name, &Default::default(), &patch)
            .map_err(kube::Error::BuildRequest)?;
        client.request_text(request).await.map(drop)
    }
}
