//! Binds through `pods/binding`.
//!
//! A failure frees the node's resources for other Pods, so it is reported only when the
//! Pod is certainly not there. A request whose outcome is unknown is sent again instead.

use k8s_openapi::api::core::v1::Pod;
use kube::core::Request;
use kube::{Api, Client, Resource};
use proa_control::{error_text, is_refusal, is_status, retrying};
use proa_placement::{Attempt, Code, ExtensionPoint, Plugin, Status, StatusFuture};
use serde_json::json;

pub(crate) struct DefaultBinder(pub Client);

impl Plugin for DefaultBinder {
    fn name(&self) -> &'static str {
        "DefaultBinder"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[ExtensionPoint::Bind]
    }

    fn bind<'a>(&'a self, attempt: &'a Attempt) -> StatusFuture<'a> {
        Box::pin(retrying("bind a Pod", move || async move {
            match self.post(attempt).await {
                Ok(()) => Ok(Status::SUCCESS),
                Err(error) if !is_refusal(&error) && !is_status(&error, 409) => Err(error),
                // An earlier request may have succeeded unheard.
                Err(_) if self.is_bound(attempt).await? => Ok(Status::SUCCESS),
                Err(refusal) => Ok(Status::new(Code::Error, error_text(&refusal))),
            }
        }))
    }
}

impl DefaultBinder {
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
        self.0.request_text(request).await.map(drop)
    }

    async fn is_bound(&self, Attempt { pod, node, .. }: &Attempt) -> kube::Result<bool> {
        let found = Api::<Pod>::namespaced(self.0.clone(), &pod.namespace)
            .get_opt(&pod.name)
            .await?;
        let same = found.filter(|found| found.metadata.uid.as_deref() == Some(&pod.uid));
        Ok(same.and_then(|found| found.spec?.node_name).as_deref() == Some(node))
    }
}
