//! Everything that the scheduler writes to the API server.

mod binder;
mod event;
mod eviction;
mod report;

pub(crate) use binder::ApiBinder;
pub(crate) use event::PodEvent;
pub(crate) use eviction::Eviction;
pub(crate) use report::{Notice, Report};

use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use kube::core::Request;
use kube::{Client, Resource};
use proa_placement::PodInfo;
use serde_json::Value;

async fn patch_status(client: &Client, pod: &PodInfo, patch: Value) -> kube::Result<()> {
    let request = Request::new(Pod::url_path(&(), Some(&pod.namespace)))
        .patch_subresource(
            "status",
            &pod.name,
            &Default::default(),
            &Patch::Strategic(patch),
        )
        .map_err(kube::Error::BuildRequest)?;
    client.request_text(request).await.map(drop)
}
