//! Turns a Pod into a workload for a shim. Every step can be repeated.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use proa_api::keys;
use proa_shim::{Memo, Restart, Workload};
use tokio::sync::watch;

use super::container::Builder;
use super::object::{containers, grace, volumes};
use super::sources::Sources;
use super::volumes::Volumes;
use super::{files, metrics};
use crate::callers::Origin;
use crate::folders::create_private_folder;
use crate::python::warm::Ticket;
use crate::reasons::{self, Failure};
use crate::{Caller, Error, Shared, lock};

/// A file's objects are applied one by one, and the Pod's may come before its claim's.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);

/// Why a container has not started.
#[derive(Clone)]
pub struct Waiting {
    pub reason: &'static str,
    pub message: String,
}

impl Waiting {
    pub const CREATING: Waiting = Waiting {
        reason: "ContainerCreating",
        message: String::new(),
    };
    pub const INITIALIZING: Waiting = Waiting {
        reason: "PodInitializing",
        message: String::new(),
    };
    pub const NEVER_STARTED: Waiting = Waiting {
        reason: "NotStarted",
        message: String::new(),
    };
}

pub async fn workload(
    shared: &Shared,
    pod: &Pod,
    folder: &Path,
    gpus: Vec<String>,
    waiting: &watch::Sender<Waiting>,
) -> Result<(Workload, Option<Ticket>), Failure> {
    let caller = pod.annotations().get(keys::CALLER).map(String::as_str);
    let origin = shared.callers.origin(caller).map_err(|error| match error {
        Error::UnknownCaller => Failure::config(
            "the folder and environment of the work that made this Pod are gone; submit it again",
        ),
        other => Failure::config(other.to_string()),
    })?;
    let restart = match pod
        .spec
        .as_ref()
        .and_then(|spec| spec.restart_policy.as_deref())
    {
        Some("Never") => Restart::Never,
        Some("OnFailure") => Restart::OnFailure,
        _ => Restart::Always,
    };
    let serves = restart == Restart::Always && pod.labels().contains_key(keys::SERVING_UID_LABEL);
    let origin = match serves && !origin.caller.folder.is_dir() {
        true => rehoused(&origin, folder)?,
        false => origin,
    };
    let plan = metrics::plan(pod)?;
    if let Some(plan) = &plan {
        shared
            .pods
            .metrics
            .grammar(&plan.source)
            .map_err(Failure::config)?;
    }
    let machine = shared.machine();
    let mut sources = Sources::new(
        &shared.config.client,
        pod.metadata.namespace.as_deref().unwrap_or_default(),
        waiting,
    );
    let files = files::plan(pod)?;
    let claims = claims(shared, pod, waiting).await?;
    let volumes = Volumes::create(
        pod,
        folder,
        &origin.caller.folder,
        &mut sources,
        &machine,
        &claims,
    )
    .await?;
    let mut builder = Builder {
        shared,
        pod,
        folder,
        origin: &origin,
        plan: plan.as_ref(),
        files,
        machine: &machine,
        waiting,
        sources,
        volumes,
        memo: Memo {
            gpus,
            ..Memo::default()
        },
        gpus_taken: 0,
    };
    let mut prepared = Vec::new();
    for (container, is_init) in containers(pod).collect::<Vec<_>>() {
        let named = |failure: Failure| Failure {
            message: format!("container `{}`: {}", container.name, failure.message),
            ..failure
        };
        prepared.push(builder.container(container, is_init).await.map_err(named)?);
    }
    let ticket = match prepared.as_slice() {
        [only] if only.late_env.is_some() => ticket(shared, &origin, only).await,
        _ => None,
    };
    let workload = Workload {
        id: pod.uid().unwrap_or_default(),
        folder: folder.into(),
        containers: prepared,
        restart,
        restart_limit: pod
            .annotations()
            .get(reasons::RESTART_LIMIT)
            .and_then(|limit| limit.parse().ok()),
        grace: grace(pod),
        memo: builder.memo,
    };
    Ok((workload, ticket))
}

/// A model outlives the folder that it was deployed from. Its Pod then works in an empty one.
fn rehoused(origin: &Origin, pod_folder: &Path) -> Result<Arc<Origin>, Failure> {
    let folder = pod_folder.join("work");
    create_private_folder(&folder)
        .map_err(|error| Failure::config(format!("{}: {error}", folder.display())))?;
    let env = origin.caller.env.clone();
    Ok(Arc::new(Origin {
        caller: Caller { folder, env },
        images: origin.images.clone(),
        id: origin.id,
        environments: lock(&origin.environments).clone().into(),
    }))
}

/// The folder of each claim that the Pod names.
async fn claims<'a>(
    shared: &Shared,
    pod: &'a Pod,
    waiting: &watch::Sender<Waiting>,
) -> Result<HashMap<&'a str, PathBuf>, Failure> {
    // Nothing that a step waits for comes after it.
    let is_step = pod.labels().contains_key(keys::RUN_LABEL);
    let patience = if is_step {
        Duration::ZERO
    } else {
        CLAIM_PATIENCE
    };
    let say = |message| {
        _ = waiting.send_replace(Waiting {
            message,
            ..Waiting::CREATING
        })
    };
    let mut folders = HashMap::new();
    for volume in volumes(pod) {
        if let Some(claim) = &volume.persistent_volume_claim {
            let name = claim.claim_name.as_str();
            let folder = (shared.claims).mount(&shared.config.client, pod, name, patience, say);
            folders.insert(name, folder.await.map_err(Failure::config)?);
        }
    }
    Ok(folders)
}

async fn ticket(
    shared: &Shared,
    origin: &Origin,
    container: &proa_shim::Container,
) -> Option<Ticket> {
    let program = proa_shim::locate(container).ok()?;
    let caller = Caller {
        folder: container.directory.as_path().into(),
        env: origin.caller.env.clone(),
    };
    let interpreters = &shared.pods.python.interpreters;
    let python = interpreters.get(&program, &caller, origin.id).await.ok()?;
    shared
        .pods
        .servers
        .ticket(container, &python.executable)
        .await
}
