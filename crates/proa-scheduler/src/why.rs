//! Answers why a Pod waits.

use k8s_openapi::api::core::v1::Pod;
use kube::{Client, ResourceExt};
use proa_placement::{Catalog, Explanation};
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::config::DEFAULT_NAME;
use crate::state::State;
use crate::{Configuration, Site, inputs};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Why {
    pub profile: String,
    /// Where it is being bound.
    pub chosen_node: Option<String>,
    /// Where room is kept for it.
    pub kept_node: Option<String>,
    /// How many of its gang must start together, or zero.
    pub members_needed: usize,
    pub members_waiting: usize,
    #[serde(flatten)]
    pub explanation: Explanation,
}

pub(crate) type Question = (String, oneshot::Sender<Option<Why>>);

/// Asks a running scheduler.
#[derive(Clone)]
pub struct Explainer(pub(crate) mpsc::Sender<Question>);

impl Explainer {
    /// None unless the Pod waits for a node.
    pub async fn why(&self, uid: String) -> Option<Why> {
        let (answer, answered) = oneshot::channel();
        self.0.send((uid, answer)).await.ok()?;
        answered.await.ok()?
    }
}

impl Why {
    /// Works it out from a cluster's lists, with the caller's rights. A Pod that names `proa` is
    /// judged by that profile, and any other by kube-scheduler's defaults.
    pub async fn on_cluster(client: &Client, pod: &Pod) -> kube::Result<Option<Self>> {
        let name = pod
            .spec
            .as_ref()
            .and_then(|spec| spec.scheduler_name.as_deref())
            .unwrap_or(DEFAULT_NAME);
        let configuration = match name {
            "proa" => Configuration::built_in(Site::Cluster, Catalog::default()),
            name => Configuration::of_defaults(name),
        };
        let Ok(mut state) =
            configuration.map(|configuration| State::new(&configuration, &mut Registry::default()))
        else {
            return Ok(None);
        };
        inputs::list(client, |input| state.take(input)).await?;
        state.begin();
        Ok(state.why(&pod.uid().unwrap_or_default()))
    }
}
