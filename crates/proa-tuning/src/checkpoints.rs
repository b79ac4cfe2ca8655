//! The checkpoints that the trials of `pbt` hand on: a folder for each trial, on one claim.
//!
//! Invariant: a trial's folder is empty or holds a whole copy of its parent's, so a Pod that
//! is retried, or one of several, never copies over what another has begun.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Client, Resource, ResourceExt};
use proa_api::json::items;
use proa_api::katib::{Experiment, Trial};
use proa_api::{FieldPath, Problems, keys};
use proa_control::{child_meta, create_child};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::instrument::push;
use crate::names::TrialNames;

const VOLUME: &str = "proa-checkpoints";
const SIZE: &str = "10Gi";
const WHOLE_CLAIM: &str = "/var/lib/proa-checkpoints";
/// Its arguments are the claim, the parent and the trial. A folder is renamed only onto an empty one.
const INHERIT: &str = r#"set -e
cd "$1"
is_empty() { [ -z "$(ls -A "$1" 2>/dev/null)" ]; }
if is_empty "$2" || ! is_empty "$3"; then exit 0; fi
draft=$(mktemp -d .draft.XXXXXX)
trap 'rm -rf "$draft"' EXIT
cp -a "$2" "$draft/$3"
mv "$draft/$3" . || ! is_empty "$3""#;

/// The value of [`keys::CHECKPOINTS`].
#[derive(Serialize, Deserialize)]
pub struct Checkpoints {
    claim: String,
    folder: String,
    parent: Option<String>,
}

impl Checkpoints {
    pub fn new(experiment: &Experiment, folder: &str, parent: Option<String>) -> Self {
        Self {
            claim: claim_name(experiment),
            folder: folder.into(),
            parent,
        }
    }
}

/// Whether proa will make a claim for this Experiment.
pub fn makes_claim(experiment: &Value) -> bool {
    let algorithm = &experiment["spec"]["algorithm"];
    algorithm["algorithmName"]
        .as_str()
        .is_some_and(|name| name.eq_ignore_ascii_case("pbt"))
        && algorithm["service"].is_null()
        && experiment["metadata"]["annotations"][keys::CHECKPOINT_CLAIM].is_null()
}

fn claim_name(experiment: &Experiment) -> String {
    let named = experiment
        .annotations()
        .get(keys::CHECKPOINT_CLAIM)
        .cloned();
    named.unwrap_or_else(|| TrialNames::of(experiment).sibling("checkpoints"))
}

/// Makes the Experiment's claim, unless it names one.
pub async fn ensure_claim(client: &Client, experiment: &Experiment) -> kube::Result<()> {
    if experiment
        .annotations()
        .contains_key(keys::CHECKPOINT_CLAIM)
    {
        return Ok(());
    }
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": SIZE}}});
    let mut claim = PersistentVolumeClaim {
        metadata: child_meta(experiment, claim_name(experiment)),
        spec: serde_json::from_value(spec).expect("a fixed spec"),
        status: None,
    };
    claim
        .labels_mut()
        .insert(keys::EXPERIMENT_LABEL.into(), experiment.name_any());
    let collection = PersistentVolumeClaim::url_path(&(), experiment.metadata.namespace.as_deref());
    create_child(client, &collection, &claim).await.map(drop)
}

/// Gives the primary container of a Pod's `spec` its trial's folder.
pub fn mount(spec: &mut Value, trial: &Trial, problems: &mut Problems) {
    let annotation = trial.annotations().get(keys::CHECKPOINTS);
    let Some(Checkpoints {
        claim,
        folder,
        parent,
    }) = annotation.and_then(|text| serde_json::from_str(text).ok())
    else {
        return;
    };
    let Some(index) = items(&spec["containers"])
        .position(|one| one["name"] == *trial.spec.primary_container_name)
    else {
        return;
    };
    let (name, primary) = (trial.name_any(), &mut spec["containers"][index]);
    let is_there = |mount: &Value| {
        mount["mountPath"].as_str().map(std::path::Path::new) == Some(folder.as_ref())
    };
    if let Some(taken) = items(&primary["volumeMounts"]).position(is_there) {
        return problems.error(
            FieldPath::of("spec.containers")
                .index(index)
                .child("volumeMounts")
                .index(taken),
            format!("`{folder}` is where each trial gets its checkpoints"),
            format!(
                "remove this mount; the annotation `{}` puts them on a claim of yours",
                keys::CHECKPOINT_CLAIM
            ),
        );
    }
    push(
        &mut primary["volumeMounts"],
        json!({"name": VOLUME, "mountPath": folder, "subPath": name}),
    );
    if let Some(parent) = parent {
        let mut copier = json!({
            "name": "inherit-checkpoints",
            "command": ["sh", "-c", INHERIT, "sh", WHOLE_CLAIM, parent, name],
            "volumeMounts": [{"name": VOLUME, "mountPath": WHOLE_CLAIM}],
        });
        // As the same user, and within any quota that the primary container keeps.
        for field in ["image", "imagePullPolicy", "securityContext", "resources"] {
            if let Some(value) = primary.get(field) {
                copier[field] = value.clone();
            }
        }
        let own = spec["initContainers"].take();
        spec["initContainers"] = [copier].into_iter().chain(items(&own).cloned()).collect();
    }
    push(
        &mut spec["volumes"],
        json!({"name": VOLUME, "persistentVolumeClaim": {"claimName": claim}}),
    );
}
