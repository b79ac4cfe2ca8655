//! Carries out a step's file plan. A key `K` is the host's path `/K`.
//!
//! Invariants:
//! - A path that is its key's own costs no copy. Any other input is a copy.
//! - An input in place that no step made is read-only, where there are views. One that a step
//!   made costs no mount and stays writable: once it is changed, the controller fails its readers.
//! - Both placing inputs and storing outputs can be repeated after a crash.

mod host_tmp;
mod places;

use std::cell::LazyCell;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use proa_api::json::items;
use proa_api::keys;
use proa_shim::Sight;
use proa_shim::files::{Plan, copy_custom_paths, copy_tree, fill_once};
use serde_json::Value;

pub use places::{Ground, Places};

use super::volumes::{self, is_mount_path};
use crate::Shared;
use crate::reasons::{self, Failure};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// Each read-only input costs a mount, and room in the annotation.
const MAX_READ_ONLY: usize = 256;

pub fn plan(pod: &Pod) -> Result<Option<Plan>, Failure> {
    let Some(json) = pod.annotations().get(keys::FILES) else {
        return Ok(None);
    };
    let refuse = |cause| Failure::config(format!("the annotation {}: {cause}", keys::FILES));
    let plan: Plan = serde_json::from_str(json).map_err(|error| refuse(error.to_string()))?;
    if !super::object::containers(pod).any(|(container, _)| container.name == plan.container) {
        return Err(refuse(format!(
            "there is no container `{}`",
            plan.container
        )));
    }
    let is_bad = |(key, path): &(&str, &str)| !is_mount_path(key) || !is_mount_path(path);
    if let Some((key, path)) = transfers(&plan).find(is_bad) {
        return Err(Failure::config(format!(
            "the artifact /{key} cannot lie at `{path}`; give a path below `/`, without `..`"
        )));
    }
    Ok(Some(plan))
}

/// The key and the path of each input and output.
fn transfers(plan: &Plan) -> impl Iterator<Item = (&str, &str)> {
    let inputs = plan.inputs.iter().map(|one| (&*one.key, &*one.path));
    inputs.chain(plan.outputs.iter().map(|one| (&*one.key, &*one.path)))
}

fn stored(key: &str) -> PathBuf {
    Path::new("/").join(key)
}

/// The annotation for `plan`, without what `pod` may use in place as it is.
pub fn annotation(shared: &Shared, mut plan: Plan, pod: &Value) -> String {
    let containers = items(&pod["spec"]["containers"]);
    let mut covered = Vec::from_iter(plan.has_fixed_paths.then(|| PathBuf::from(places::TMP)));
    for container in containers.filter(|container| container["name"] == *plan.container) {
        let mounts = items(&container["volumeMounts"]);
        covered.extend(mounts.filter_map(|one| one["mountPath"].as_str().map(stored)));
        // Without its caller the Pod will not start.
        let caller = pod["metadata"]["annotations"][keys::CALLER].as_str();
        if let Ok(origin) = shared.callers.origin(caller) {
            let image = origin
                .images
                .get(container["image"].as_str().unwrap_or_default());
            covered.extend(image.mounts.keys().map(PathBuf::from));
        }
    }
    let home = &shared.config.home;
    let is_in_place = |key: &str, path: &str| {
        let is_kept = |cover: &Path| Path::new(path).starts_with(home) && !cover.starts_with(home);
        path.strip_prefix('/') == Some(key)
            && (covered.iter()).all(|cover| !Path::new(path).starts_with(cover) || is_kept(cover))
    };
    let stores = LazyCell::new(|| own_stores(home, &plan.folders, pod));
    let mut imported = 0;
    plan.inputs.retain(|one| {
        if !is_in_place(&one.key, &one.path) {
            return true;
        }
        let is_made = (stores.iter()).any(|store| Path::new(&one.path).starts_with(store));
        imported += usize::from(!is_made);
        !is_made && imported <= MAX_READ_ONLY
    });
    plan.outputs.retain(|one| !is_in_place(&one.key, &one.path));
    serde_json::to_string(&plan).expect("a plan is plain data")
}

/// Where steps leave artifacts: in the state directory, and in the folder of the Pod's run.
fn own_stores(home: &Path, folders: &[String], pod: &Value) -> Vec<PathBuf> {
    let run = pod["metadata"]["labels"][keys::RUN_LABEL].as_str();
    let is_runs = |folder: &&Path| {
        let name = folder.file_name().and_then(|name| name.to_str());
        (name.zip(run)).is_some_and(|(name, run)| name.starts_with(run))
    };
    let own =
        (folders.first()).and_then(|first| Path::new(first).ancestors().skip(1).find(is_runs));
    let home = home.canonicalize().unwrap_or_else(|_| home.to_owned());
    let stores = [Some(home.join("artifacts")), own.map(Path::to_owned)];
    stores.into_iter().flatten().collect()
}

/// Where the host sees the container's `path`, with no link followed.
fn on_host(sight: &Sight, path: impl AsRef<Path>) -> PathBuf {
    let path: PathBuf = sight.directory.as_path().join(path).components().collect();
    volumes::on_host(&sight.mounts, &path)
}

/// As [`on_host`], for what the step has left, whose links lead to the container's paths.
fn follow(sight: &Sight, path: impl AsRef<Path>) -> PathBuf {
    let parts = |path: &Path| path.iter().rev().map(PathBuf::from).collect::<Vec<_>>();
    let mut pending = parts(&sight.directory.as_path().join(path));
    let (mut seen, mut links) = (PathBuf::new(), 0);
    while let Some(part) = pending.pop() {
        if part == Path::new("..") {
            seen.pop();
            continue;
        }
        seen.push(part);
        if let Some(target) =
            (fs::read_link(on_host(sight, &seen)).ok()).filter(|_| links < MAX_LINKS)
        {
            links += 1;
            seen.pop();
            pending.extend(parts(&target));
        }
    }
    on_host(sight, seen)
}

/// Makes the folders and copies the inputs.
pub fn place_inputs(plan: &Plan, sight: &Sight) -> Result<(), Failure> {
    let failed = |what: &str, path: &str, error: io::Error| {
        Failure::new(
            reasons::FILES_FAILED,
            format!("cannot make {what} {path}: {error}"),
        )
    };
    for path in &plan.folders {
        fs::create_dir_all(on_host(sight, path)).map_err(|e| failed("the folder", path, e))?;
    }
    for input in &plan.inputs {
        let (from, to) = (stored(&input.key), on_host(sight, &input.path));
        let copied = match from.try_exists() {
            Ok(true) if from != to && input.is_shared => fill_once(&to, |to| copy_tree(&from, to)),
            Ok(true) if from != to => copy_tree(&from, &to),
            other => other.map(drop),
        };
        copied.map_err(|error| failed("the input", &input.path, error))?;
    }
    Ok(())
}

/// Brings the outputs to their keys. What lies in `scratch` may be moved.
pub fn store_outputs(plan: &Plan, sight: &Sight, scratch: &Path) -> Result<(), Failure> {
    let failed = |what: String| Failure::new(reasons::FILES_FAILED, format!("cannot store {what}"));
    if let Some(path) = &plan.executor_output {
        copy_custom_paths(&follow(sight, path), |path| follow(sight, path))
            .map_err(|error| failed(error.to_string()))?;
    }
    let sources: Vec<PathBuf> = (plan.outputs.iter())
        .map(|output| follow(sight, &output.path))
        .collect();
    let is_movable = |from: &Path| {
        let overlaps = |other: &&PathBuf| other.starts_with(from) || from.starts_with(other);
        from.starts_with(scratch) && sources.iter().filter(overlaps).count() == 1
    };
    // Moves come last, since a repeated copy must find what the first one did.
    for is_move in [false, true] {
        for (output, from) in plan.outputs.iter().zip(&sources) {
            let to = stored(&output.key);
            let store = || {
                if is_movable(from) != is_move || *from == to || !from.try_exists()? {
                    return Ok(());
                }
                fs::create_dir_all(to.parent().unwrap_or(&to))?;
                if is_move && fs::rename(from, &to).is_ok() {
                    return Ok(());
                }
                copy_tree(from, &to)
            };
            store().map_err(|error| failed(format!("the output {}: {error}", output.path)))?;
        }
    }
    Ok(())
}

/// Moves what a step has made in a layer over its working folder to the real one.
pub fn return_new_files(sight: &Sight) -> Result<(), Failure> {
    for layer in &sight.kept_layers {
        let give_back = || {
            let entries = fs::read_dir(layer.source.as_path()).into_iter().flatten();
            for entry in entries {
                let from = entry?.path();
                let to = (layer.target.as_path()).join(from.file_name().unwrap_or_default());
                let is_declared = layer.hidden.iter().any(|hidden| hidden.as_path() == to);
                let is_hosts = proa_shim::is_mount_point(&from)
                    || (from.is_symlink() && from.read_link().ok() == to.read_link().ok());
                if !is_declared && !is_hosts && fs::rename(&from, &to).is_err() {
                    copy_tree(&from, &to)?;
                }
            }
            Ok(())
        };
        give_back().map_err(|error: io::Error| {
            let folder = layer.target.as_path().display();
            let message = format!("cannot keep the files made in {folder}: {error}");
            Failure::new(reasons::FILES_FAILED, message)
        })?;
    }
    Ok(())
}
