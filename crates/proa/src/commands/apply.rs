//! `proa apply`, and the steps that `proa run` shares with it.

use std::path::PathBuf;

use kube::ResourceExt;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use proa_api::{Severity, keys};
use proa_control::replacing;
use proa_node::Caller;
use serde_json::Value;

use crate::client::{Engine, again_if_cut};
use crate::manifests::{Manifest, Manifests};
use crate::objects::{self, Object, WORK, has_caller};
use crate::pipelines::Settings;
use crate::place::Place;
use crate::protocol;

/// kubectl's record of what was applied, so that either tool can remove what the other added.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// What a server writes, and so what a file saved from `proa get` brings along.
const SERVER_FIELDS: [&str; 7] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "ownerReferences",
    "managedFields",
];

pub async fn run(place: &Place, files: &[PathBuf]) -> anyhow::Result<()> {
    let manifests = prepare(place, files, &Settings::default(), false).await?;
    let engine = Engine::start(place).await?;
    let (work, support): (Vec<_>, Vec<_>) =
        manifests.iter().partition(|manifest| is_work(manifest));
    let mut done = Vec::new();
    for manifest in support {
        done.push(applied(&engine, manifest).await?);
    }
    // Work needs its ConfigMaps to be tried out, and if the server refuses one, none may have started.
    for manifest in work.iter().skip(1) {
        apply(&engine, manifest, true).await?;
    }
    for manifest in work {
        done.push(applied(&engine, manifest).await?);
    }
    outln!("{}", done.join("\n"))?;
    Ok(())
}

/// Applies the manifest, and gives the line that tells of it.
async fn applied(engine: &Engine, manifest: &Manifest) -> anyhow::Result<String> {
    let (object, verb) = apply(engine, manifest, false).await?;
    Ok(format!("{} {verb}", object.title()))
}

/// The files' objects, checked for where they go, with those that work depends on first.
pub async fn prepare(
    place: &Place,
    files: &[PathBuf],
    settings: &Settings,
    fit: bool,
) -> anyhow::Result<Vec<Manifest>> {
    let mut manifests = Manifests::checked(files, place, fit, Severity::Error).await?;
    manifests.report()?;
    manifests
        .all
        .extend(settings.runs_of(&manifests.pipelines, place)?);
    manifests
        .all
        .sort_by_key(|manifest| (is_work(manifest), manifest.kind.namespaced));
    Ok(manifests.all)
}

pub fn is_work(manifest: &Manifest) -> bool {
    WORK.contains(&manifest.kind.kind)
}

/// The manifest as a new object, with nothing of an earlier life.
pub fn fresh(manifest: &Manifest) -> serde_json::Result<DynamicObject> {
    let mut object = manifest.object.clone();
    remove(&mut object, &["status"]);
    remove(&mut object["metadata"], &SERVER_FIELDS);
    if let Some(annotations) = object["metadata"].get_mut("annotations") {
        remove(
            annotations,
            &[keys::CALLER, keys::ADMITTED_KIND, LAST_APPLIED],
        );
    }
    serde_json::from_value(object)
}

fn remove(map: &mut Value, keys: &[&str]) {
    map.as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|key, _| !keys.contains(&key.as_str())));
}

/// Creates `object`. Local work runs in this command's folder and environment.
pub async fn create(
    engine: &Engine,
    manifest: &Manifest,
    mut object: DynamicObject,
    params: &PostParams,
) -> kube::Result<DynamicObject> {
    if has_caller(manifest.kind.kind) && engine.is_local() {
        let id = stage_caller(engine).await?;
        object.annotations_mut().insert(keys::CALLER.into(), id);
    }
    objects::api(engine, manifest.kind, Some(manifest.namespace()))
        .create(params, &object)
        .await
}

/// Gives the engine this command's folder and environment, for [`keys::CALLER`] to name.
pub async fn stage_caller(engine: &Engine) -> kube::Result<String> {
    let caller = Caller::current().map_err(|error| kube::Error::Service(error.into()))?;
    engine.post(protocol::CALLERS, &caller).await
}

/// Creates or updates the object, and says which.
pub async fn apply(
    engine: &Engine,
    manifest: &Manifest,
    dry_run: bool,
) -> anyhow::Result<(Object, &'static str)> {
    let mut object = fresh(manifest)?;
    let written = serde_json::to_string(&object)?;
    // A pipeline's text may be longer than all annotations together may be.
    if object.data["spec"].get("pipeline").is_none() {
        object
            .annotations_mut()
            .insert(LAST_APPLIED.into(), written.clone());
    }
    let wanted = serde_json::to_value(&object)?;
    let api = objects::api(engine, manifest.kind, Some(manifest.namespace()));
    let attempt = || async {
        let stored = if manifest.name().is_empty() {
            None
        } else {
            api.get_opt(manifest.name()).await?
        };
        let Some(stored) = stored else {
            let params = PostParams {
                dry_run,
                ..PostParams::default()
            };
            let created = create(engine, manifest, object.clone(), &params).await?;
            return Ok((created, "created"));
        };
        let last = stored.annotations().get(LAST_APPLIED);
        // The stored containers have gained defaults, which a patch would take for a change.
        if last == Some(&written) && matches!(manifest.kind.kind, "Job" | "Pod") {
            return Ok((stored, "unchanged"));
        }
        let last = last.and_then(|text| serde_json::from_str(text).ok());
        let patch = Patch::Merge(replacing(&last.unwrap_or_default(), wanted.clone()));
        let params = PatchParams {
            dry_run,
            ..PatchParams::default()
        };
        let patched = api.patch(manifest.name(), &params, &patch).await?;
        let verb = if patched.resource_version() == stored.resource_version() {
            "unchanged"
        } else {
            "configured"
        };
        Ok((patched, verb))
    };
    let (stored, verb) = again_if_cut(attempt).await?;
    Ok((
        Object {
            kind: manifest.kind,
            stored,
        },
        verb,
    ))
}
