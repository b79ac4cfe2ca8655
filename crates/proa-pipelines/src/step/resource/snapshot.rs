//! kfp 1.8 writes snapshots in a version that Kubernetes has long dropped.

use serde_json::{Value, json};

pub const GROUP: &str = "snapshot.storage.k8s.io";
const FIRST_VERSION: &str = "snapshot.storage.k8s.io/v1alpha1";

/// Rewrites a VolumeSnapshot for the version `served`.
pub fn convert(snapshot: &mut Value, served: &str) {
    if snapshot["apiVersion"] == FIRST_VERSION
        && served != FIRST_VERSION
        && let Some(spec) = snapshot["spec"].as_object_mut()
    {
        if let Some(class) = spec.remove("snapshotClassName") {
            spec.insert("volumeSnapshotClassName".into(), class);
        }
        let claim = spec
            .get("source")
            .and_then(|source| source.get("name"))
            .cloned();
        if let Some(content) = spec.remove("snapshotContentName") {
            spec.insert(
                "source".into(),
                json!({"volumeSnapshotContentName": content}),
            );
        } else if let Some(claim) = claim {
            spec.insert("source".into(), json!({"persistentVolumeClaimName": claim}));
        }
    }
    snapshot["apiVersion"] = served.into();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_and_the_class_move() {
        let source = json!({"kind": "PersistentVolumeClaim", "name": "data"});
        let old = json!({"apiVersion": FIRST_VERSION, "spec": {"source": source, "snapshotClassName": "fast"}});
        let (mut kept, mut converted) = (old.clone(), old.clone());
        convert(&mut kept, FIRST_VERSION);
        convert(&mut converted, "snapshot.storage.k8s.io/v1");
        assert_eq!(kept, old);
        let spec = json!({"source": {"persistentVolumeClaimName": "data"}, "volumeSnapshotClassName": "fast"});
        assert_eq!(
            converted,
            json!({"apiVersion": "snapshot.storage.k8s.io/v1", "spec": spec})
        );
    }
}
