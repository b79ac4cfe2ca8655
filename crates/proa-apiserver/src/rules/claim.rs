//! Claims and their snapshots.

use proa_api::{FieldPath, Problems, keys, quantity, snapshot};
use serde_json::Value;

use super::{NONE, Rules, check_choice, refuse_change};
use crate::object::{Json, changed_fields, is_blank};

pub(crate) const CLAIM: Rules = Rules {
    finalizer: Some(keys::CLAIM_FINALIZER),
    default: default_claim,
    check: check_claim,
    check_update: check_claim_update,
};

pub(crate) const SNAPSHOT: Rules = Rules {
    check: check_snapshot,
    check_update: |old, new, problems| {
        if old.at("spec.source") != new.at("spec.source") {
            refuse_change(FieldPath::of("spec.source"), "VolumeSnapshot", problems);
        }
    },
    finalizer: Some(keys::SNAPSHOT_FINALIZER),
    ..NONE
};

const SIZE: &str = "spec.resources.requests.storage";
const MODES: [&str; 4] = [
    "ReadWriteOnce",
    "ReadWriteMany",
    "ReadOnlyMany",
    "ReadWriteOncePod",
];

fn default_claim(claim: &mut Value) {
    claim.child("status").set_if_absent("phase", "Pending");
    let spec = claim.child("spec");
    spec.set_if_absent("volumeMode", "Filesystem");
    spec.set_if_absent("dataSourceRef", spec["dataSource"].clone());
    if spec.at("dataSourceRef.namespace").is_null() {
        spec.set_if_absent("dataSource", spec["dataSourceRef"].clone());
    }
}

fn check_claim(claim: &Value, problems: &mut Problems) {
    let (modes, at) = (
        claim.at("spec.accessModes").items(),
        FieldPath::of("spec.accessModes"),
    );
    if modes.is_empty() {
        check_choice(&Value::Null, at.clone(), &MODES, problems);
    }
    for (index, mode) in modes.iter().enumerate() {
        check_choice(mode, at.index(index), &MODES, problems);
    }
    if size(claim).is_none_or(|bytes| bytes <= 0) {
        let message = "a claim needs a size above zero";
        problems.error(FieldPath::of(SIZE), message, quantity::HELP);
    }
    check_choice(
        claim.at("spec.volumeMode"),
        FieldPath::of("spec.volumeMode"),
        &["Filesystem"],
        problems,
    );
    let (source, at) = (
        claim.at("spec.dataSource"),
        FieldPath::of("spec.dataSource"),
    );
    if changed_fields(source, claim.at("spec.dataSourceRef")).count() > 0 {
        problems.error(
            FieldPath::of("spec.dataSourceRef"),
            "it must be the same as `dataSource`, in the claim's own namespace",
            "give `dataSource` alone",
        );
    }
    let is_known = matches!(
        (source["apiGroup"].text(), source["kind"].text()),
        ("", "PersistentVolumeClaim") | (snapshot::GROUP, "VolumeSnapshot")
    );
    if !is_blank(source) && (!is_known || source["name"].text().is_empty()) {
        let help = format!(
            "name a `PersistentVolumeClaim`, or a `VolumeSnapshot` with `apiGroup: {}`",
            snapshot::GROUP
        );
        problems.error(at, "a claim cannot be filled from this", help);
    }
}

fn check_claim_update(old: &Value, new: &Value, problems: &mut Problems) {
    for field in changed_fields(&old["spec"], &new["spec"]) {
        if field != "resources" {
            let at = FieldPath::of("spec").child(field);
            refuse_change(at, "PersistentVolumeClaim", problems);
        }
    }
    if size(new) < size(old) {
        let help = "keep its size, or raise it";
        problems.error(FieldPath::of(SIZE), "a claim cannot shrink", help);
    }
}

fn size(claim: &Value) -> Option<i64> {
    match claim.at(SIZE) {
        Value::String(text) => quantity::units(text).ok(),
        number => quantity::units(&number.to_string()).ok(),
    }
}

fn check_snapshot(snapshot: &Value, problems: &mut Problems) {
    let source = snapshot.at("spec.source");
    if source["persistentVolumeClaimName"].text().is_empty()
        || !source["volumeSnapshotContentName"].is_null()
    {
        problems.error(
            FieldPath::of("spec.source"),
            "on one machine a snapshot is made from a claim",
            "give `persistentVolumeClaimName` alone",
        );
    }
}
