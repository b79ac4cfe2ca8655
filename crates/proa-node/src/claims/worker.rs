//! One claim or snapshot, until its object says what its folder does.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kube::api::Patch;
use kube::core::Request;
use proa_api::keys;
use proa_control::{is_refusal, is_status, retrying};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::volume::Volume;
use super::{Claims, Lookup};
use crate::folders::{create_private_folder, discard};
use crate::{Shared, blocking};

/// After a full disk, or a file that cannot be read.
const RETRY: Duration = Duration::from_secs(60);

enum Wait {
    Itself,
    Source,
    Repair,
}

pub async fn run(shared: Arc<Shared>, mut latest: watch::Receiver<Volume>) {
    let claims = &shared.claims;
    let mut changes = claims.changes.subscribe();
    loop {
        changes.mark_unchanged();
        let volume = latest.borrow_and_update().clone();
        let wait = if volume.gone {
            return remove(claims, &volume).await;
        } else if claims.is_settled(&volume) {
            return;
        } else if let Some(others) = (volume.other_finalizers()).filter(|_| volume.is_terminating())
        {
            remove(claims, &volume).await;
            let version = &volume.meta.resource_version;
            let metadata = json!({"resourceVersion": version, "finalizers": others});
            patch(&shared, &volume, json!({"metadata": metadata})).await;
            Wait::Itself
        } else {
            settle(&shared, &volume).await
        };
        let is_leaving = |volume: &Volume| volume.gone || volume.is_terminating();
        let is_watched = match wait {
            Wait::Itself => latest.changed().await.is_ok(),
            Wait::Source => changes.changed().await.is_ok(),
            Wait::Repair => {
                let _ = tokio::time::timeout(RETRY, latest.wait_for(is_leaving)).await;
                true
            }
        };
        if !is_watched {
            return;
        }
    }
}

async fn settle(shared: &Shared, volume: &Volume) -> Wait {
    let claims = &shared.claims;
    let (_work, folder) = (claims.work.subscribe(), claims.folder_of(volume));
    let report = async |error: Option<&str>| {
        if volume.error.as_deref() != error {
            set_status(shared, volume, volume.unready_status(error)).await;
        }
    };
    let mut size = volume.asked_size.clone().or(volume.size.clone());
    if !volume.is_ready {
        // After a crash the copy may be there already, and the source gone.
        let is_made = folder.exists();
        let _hold = volume.source.clone().map(|source| claims.hold(source));
        let source = match &volume.source {
            Some(_) if is_own_source(shared, volume).await => Some(Lookup::Unusable(
                "its sources lead back to itself; name another".into(),
            )),
            Some(name) => Some((claims.look_up(&shared.config.client, name, &volume.meta)).await),
            None => None,
        };
        let source = match source {
            Some(Lookup::Ready { folder, size: own }) => {
                size = size.or(own);
                Some(folder)
            }
            Some(Lookup::Filling) if !is_made => {
                report(None).await;
                return Wait::Source;
            }
            Some(Lookup::Unusable(message)) if !is_made => {
                report(Some(&message)).await;
                return Wait::Source;
            }
            _ => None,
        };
        let (folder, spare) = (folder.clone(), claims.spare_folder());
        if !is_made
            && let Err(error) = blocking(move || fill(&folder, source.as_deref(), &spare)).await
        {
            report(Some(&format!("its folder cannot be made: {error}"))).await;
            return Wait::Repair;
        }
    }
    let shown = folder.to_string_lossy();
    if volume.shown_folder() != Some(&shown) {
        let metadata = json!({"uid": volume.uid(), "annotations": {keys::FOLDER: shown}});
        patch(shared, volume, json!({"metadata": metadata})).await;
    }
    if !volume.is_ready || size != volume.size {
        set_status(shared, volume, volume.ready_status(size.as_deref())).await;
    }
    Wait::Itself
}

async fn is_own_source(shared: &Shared, volume: &Volume) -> bool {
    let (mut next, mut seen) = (volume.source.clone(), std::collections::HashSet::new());
    while let Some(name) = next.filter(|name| seen.insert(name.clone())) {
        let found = retrying("read a volume", || name.fetch(&shared.config.client)).await;
        next = found
            .filter(|found| !found.is_ready)
            .and_then(|found| found.source);
    }
    seen.contains(&volume.name)
}

fn fill(folder: &Path, source: Option<&Path>, spare: &Path) -> io::Result<()> {
    let fill = || {
        create_private_folder(spare)?;
        if let Some(source) = source {
            proa_shim::files::copy_tree(source, spare)?;
            fs::set_permissions(spare, Permissions::from_mode(0o700))?;
            #[cfg(target_os = "linux")]
            nix::unistd::syncfs(File::open(spare)?)?;
        }
        fs::rename(spare, folder)?;
        File::open(folder.parent().unwrap_or(folder))?.sync_all()
    };
    fill().inspect_err(|_| discard(spare))
}

async fn remove(claims: &Claims, volume: &Volume) {
    let (folder, spare) = (claims.folder_of(volume), claims.spare_folder());
    let mut usage = claims.usage.subscribe();
    while folder.exists() {
        let is_free = usage
            .wait_for(|usage| usage.are_pods_known && !usage.holders.contains_key(&volume.name));
        // While the answer is borrowed nobody can take a hold, so whoever does finds no folder.
        let moved = is_free.await.map(|_| fs::rename(&folder, &spare));
        if let Ok(Err(error)) = moved {
            tracing::warn!("could not remove {}: {error}", folder.display());
            tokio::time::sleep(RETRY).await;
        }
    }
    let _work = claims.work.subscribe();
    blocking(move || discard(&spare)).await;
}

/// A JSON patch, since a custom kind's status ignores the UID in any other.
async fn set_status(shared: &Shared, volume: &Volume, status: Value) {
    let operations = json!([
        {"op": "test", "path": "/metadata/uid", "value": volume.uid()},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let operations = serde_json::from_value(operations).expect("a well-formed patch");
    send(shared, volume, Some("status"), Patch::Json(operations)).await;
}

async fn patch(shared: &Shared, volume: &Volume, patch: Value) {
    send(shared, volume, None, Patch::Merge(patch)).await;
}

/// A refusal means that the object has changed or gone, which the watch will show.
async fn send(shared: &Shared, volume: &Volume, part: Option<&str>, patch: Patch<Value>) {
    let (collection, name) = (Request::new(volume.name.collection()), &volume.name.name);
    retrying("write a volume's object", || async {
        let request = match part {
            Some(part) => collection.patch_subresource(part, name, &Default::default(), &patch),
            None => collection.patch(name, &Default::default(), &patch),
        };
        let request = request.map_err(kube::Error::BuildRequest)?;
        match shared.config.client.request_text(request).await {
            Err(error) if !is_refusal(&error) && !is_status(&error, 409) => Err(error),
            _ => Ok(()),
        }
    })
    .await;
}
