//! A VolumeSnapshot: a copy of a claim. It is a custom resource, which `k8s-openapi` lacks.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::declare::record;

pub const GROUP: &str = "snapshot.storage.k8s.io";
pub const API_VERSION: &str = "snapshot.storage.k8s.io/v1";

record!(
    #[derive(kube_derive::CustomResource)]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(group = "snapshot.storage.k8s.io", version = "v1")]
    #[kube(kind = "VolumeSnapshot", namespaced, status = "VolumeSnapshotStatus")]
    VolumeSnapshotSpec {
        source: VolumeSnapshotSource,
        volume_snapshot_class_name: Option<String>,
    }
);

record!(VolumeSnapshotSource {
    persistent_volume_claim_name: Option<String>,
    volume_snapshot_content_name: Option<String>,
});

record!(VolumeSnapshotStatus {
    bound_volume_snapshot_content_name: Option<String>,
    creation_time: Option<Time>,
    ready_to_use: Option<bool>,
    restore_size: Option<Quantity>,
    error: Option<VolumeSnapshotError>,
});

record!(VolumeSnapshotError {
    time: Option<Time>,
    message: Option<String>,
});
