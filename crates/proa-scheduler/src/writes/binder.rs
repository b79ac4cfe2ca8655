//! Binds Pods to nodes, and their claims to volumes.
//!
//! A failure frees the node's resources for other Pods, so it is reported only when the
//! Pod is certainly not there. A request whose outcome is unknown is sent again instead.

use std::sync::OnceLock;
use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::api::Patch;
use kube::core::Request;
use kube::{Api, Client, Resource, ResourceExt};
use proa_api::keys::{BIND_COMPLETED, SELECTED_NODE};
use proa_control::{error_text, is_refusal, is_status, retrying};
use proa_placement::plugins::{Binder, VolumeChoice};
use proa_placement::{Attempt, Code, Status, StatusFuture};
use serde_json::json;
use tokio::sync::Semaphore;

/// Each needs a connection of its own.
const MOST_REQUESTS: usize = 32;
const CLAIM_POLLS: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

pub(crate) struct ApiBinder {
    client: OnceLock<Client>,
    requests: Semaphore,
}

impl Default for ApiBinder {
    fn default() -> Self {
        Self {
            client: OnceLock::new(),
            requests: Semaphore::new(MOST_REQUESTS),
        }
    }
}

impl Binder for ApiBinder {
    fn bind<'a>(&'a self, attempt: &'a Attempt) -> StatusFuture<'a> {
        Box::pin(retrying("bind a Pod", move || async move {
            // For one request only, so that bindings which keep failing hold up no others.
            let _turn = self.requests.acquire().await;
            // Boxed here, so that the many that wait their turn stay small.
            Box::pin(self.bind_once(attempt)).await
        }))
    }

    fn bind_volumes<'a>(
        &'a self,
        attempt: &'a Attempt,
        choices: &'a [VolumeChoice],
        timeout: Duration,
    ) -> StatusFuture<'a> {
        let all = async move {
            for choice in choices {
                self.request_volume(attempt, choice)
                    .await
                    .map_err(|error| error_text(&error))?;
            }
            for choice in choices {
                self.await_volume(attempt, choice).await?;
            }
            Ok(())
        };
        Box::pin(async move {
            let late = |_| {
                Err(format!(
                    "the Pod's claims were not bound within {} s",
                    timeout.as_secs()
                ))
            };
            match tokio::time::timeout(timeout, all)
                .await
                .unwrap_or_else(late)
            {
                Ok(()) => Status::SUCCESS,
                Err(message) => Status::new(Code::Error, message),
            }
        })
    }
}

impl ApiBinder {
    pub fn connect(&self, client: Client) {
        self.client.get_or_init(|| client);
    }

    fn client(&self) -> Client {
        self.client
            .get()
            .expect("the scheduler connects its binder before it places a Pod")
            .clone()
    }

    async fn bind_once(&self, attempt: &Attempt) -> kube::Result<Status> {
        match self.post(attempt).await {
            Ok(()) => Ok(Status::SUCCESS),
            Err(error) if !is_refusal(&error) && !is_status(&error, 409) => Err(error),
            // An earlier request may have succeeded unheard.
            Err(_) if self.is_bound(attempt).await? => Ok(Status::SUCCESS),
            Err(refusal) => Ok(Status::new(Code::Error, error_text(&refusal))),
        }
    }

    async fn post(&self, Attempt { pod, node, .. }: &Attempt) -> kube::Result<()> {
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.uid},
            "target": {"kind": "Node", "name": node},
        });
        let request = Request::new(Pod::url_path(&(), Some(&pod.namespace)))
            .create_subresource(
                "binding",
                &pod.name,
                &Default::default(),
                binding.to_string().into(),
            )
            .map_err(kube::Error::BuildRequest)?;
        self.client().request_text(request).await.map(drop)
    }

    async fn is_bound(&self, Attempt { pod, node, .. }: &Attempt) -> kube::Result<bool> {
        let found = Api::<Pod>::namespaced(self.client(), &pod.namespace)
            .get_opt(&pod.name)
            .await?;
        let same = found.filter(|found| found.metadata.uid.as_deref() == Some(&pod.uid));
        Ok(same.and_then(|found| found.spec?.node_name).as_deref() == Some(node))
    }

    /// Kubernetes' volume controller, or a provisioner, does the rest.
    async fn request_volume(
        &self,
        Attempt { pod, node, .. }: &Attempt,
        choice: &VolumeChoice,
    ) -> kube::Result<()> {
        let Some((volume, resource_version)) = &choice.volume else {
            let patch = json!({"metadata": {"uid": choice.claim_uid, "annotations": {SELECTED_NODE: node}}});
            let claims = Api::<PersistentVolumeClaim>::namespaced(self.client(), &pod.namespace);
            return claims
                .patch(&choice.claim, &Default::default(), &Patch::Merge(patch))
                .await
                .map(drop);
        };
        let volumes = Api::<PersistentVolume>::all(self.client());
        let kept_for = volumes
            .get(volume)
            .await?
            .spec
            .and_then(|spec| spec.claim_ref);
        if kept_for
            .as_ref()
            .is_some_and(|claim| claim.uid.as_ref() == Some(&choice.claim_uid))
        {
            return Ok(());
        }
        let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": pod.namespace, "name": choice.claim, "uid": choice.claim_uid});
        let mut patch =
            json!({"metadata": {"resourceVersion": resource_version}, "spec": {"claimRef": claim}});
        if kept_for.is_none() {
            patch["metadata"]["annotations"] =
                json!({"pv.kubernetes.io/bound-by-controller": "yes"});
        }
        volumes
            .patch(volume, &Default::default(), &Patch::Merge(patch))
            .await
            .map(drop)
    }

    async fn await_volume(
        &self,
        Attempt { pod, node, .. }: &Attempt,
        choice: &VolumeChoice,
    ) -> Result<(), String> {
        let (claims, name) = (
            Api::<PersistentVolumeClaim>::namespaced(self.client(), &pod.namespace),
            &choice.claim,
        );
        let [mut pause, longest] = CLAIM_POLLS;
        loop {
            tokio::time::sleep(pause).await;
            pause = longest.min(pause * 2);
            let claim = retrying("read a claim", || claims.get_opt(name)).await;
            let claim = claim
                .filter(|claim| claim.uid().as_ref() == Some(&choice.claim_uid))
                .ok_or(format!("the claim {name} has gone"))?;
            let bound_to = claim
                .spec
                .as_ref()
                .and_then(|spec| spec.volume_name.as_ref())
                .filter(|_| claim.annotations().contains_key(BIND_COMPLETED));
            match (&choice.volume, bound_to) {
                (Some((chosen, _)), Some(other)) if chosen != other => {
                    return Err(format!("the claim {name} was bound to another volume"));
                }
                // A provisioner takes the annotation off to ask for another node.
                (None, _)
                    if claim.annotations().get(SELECTED_NODE).map(String::as_str) != Some(node) =>
                {
                    return Err(format!(
                        "no volume could be provisioned for the claim {name} on {node}"
                    ));
                }
                (_, Some(_)) => return Ok(()),
                (_, None) => {}
            }
        }
    }
}
