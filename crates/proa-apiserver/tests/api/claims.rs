//! The rules of claims, which a cluster shares, and of snapshots, which it may not serve.

use kube::ResourceExt;
use serde_json::{Value, json};

use crate::support::*;

fn claim(name: &str, changes: Value) -> Value {
    let mut spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}});
    json_patch::merge(&mut spec, &changes);
    json!({"metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn a_claim_is_checked_protected_and_mostly_immutable() {
    let subject = Subject::start().await;
    let claims = subject.api("PersistentVolumeClaim");
    let size = |size| json!({"resources": {"requests": {"storage": size}}});
    for faulty in [
        json!({"accessModes": null}),
        json!({"accessModes": ["Sometimes"]}),
        json!({"resources": null}),
        size("0"),
    ] {
        let refused = refusal(try_create(&claims, claim("bad", faulty.clone())).await);
        assert_eq!(refused.code, 422, "{faulty}");
    }
    let made = create(&claims, claim("data", json!({}))).await;
    assert_eq!(made.finalizers(), ["kubernetes.io/pvc-protection"]);
    assert_eq!(made.data["status"]["phase"], "Pending");
    assert_eq!(made.data["spec"]["volumeMode"], "Filesystem");
    for change in [json!({"accessModes": ["ReadWriteMany"]}), size("1Gi")] {
        let refused = refusal(merge(&claims, "data", json!({"spec": change})).await);
        assert_eq!(refused.code, 422, "{change}");
    }
}

#[tokio::test]
async fn only_claims_and_snapshots_are_sources() {
    let subject = Subject::embedded();
    let (claims, snapshots) = (
        subject.api("PersistentVolumeClaim"),
        subject.api("VolumeSnapshot"),
    );
    let source =
        json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "s"});
    let made = create(&claims, claim("a", json!({"dataSourceRef": source}))).await;
    assert_eq!(made.data["spec"]["dataSource"], source);
    let odd = json!({"dataSource": {"kind": "Secret", "name": "s"}});
    let refused = refusal(try_create(&claims, claim("b", odd)).await);
    assert!(refused.message.contains("spec.dataSource"), "{refused:?}");

    let of = |claim: &str| json!({"metadata": {"name": "s"}, "spec": {"source": {"persistentVolumeClaimName": claim}}});
    assert_eq!(refusal(try_create(&snapshots, of("")).await).code, 422);
    create(&snapshots, of("a")).await;
    assert_eq!(refusal(merge(&snapshots, "s", of("b")).await).code, 422);
}
