//! Warns of a `priorityClassName` that would have no effect on this machine.

use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use proa_api::FieldPath;
use serde_json::Value;

use super::Manifest;
use crate::client::{Engine, again_if_cut};
use crate::place::Place;

pub async fn warn_of_missing(manifests: &mut [Manifest], place: &Place) -> anyhow::Result<()> {
    let mut uses = Vec::new();
    for (index, manifest) in manifests.iter().enumerate() {
        find(
            &manifest.object["spec"],
            FieldPath::of("spec"),
            &mut |at, name| uses.push((index, at, name.to_owned())),
        );
    }
    uses.retain(|(_, _, name)| {
        !manifests
            .iter()
            .any(|one| (one.kind.kind, one.name()) == ("PriorityClass", name))
    });
    if uses.is_empty() {
        return Ok(());
    }
    let classes = Api::<PriorityClass>::all(Engine::start(place).await?.kube);
    let all = ListParams::default();
    let stored = again_if_cut(|| classes.list(&all)).await?;
    for (index, at, name) in uses {
        if !stored.iter().any(|class| class.name_any() == name) {
            manifests[index].problems.warn(
                at,
                format!("there is no PriorityClass `{name}`, so this has no effect"),
                "create the class",
            );
        }
    }
    Ok(())
}

fn find(value: &Value, at: FieldPath, found: &mut impl FnMut(FieldPath, &str)) {
    for (key, value) in value.as_object().into_iter().flatten() {
        match value {
            Value::String(name) if key == "priorityClassName" && !name.is_empty() => {
                found(at.child(key), name)
            }
            Value::Object(_) => find(value, at.child(key), found),
            _ => {}
        }
    }
}
