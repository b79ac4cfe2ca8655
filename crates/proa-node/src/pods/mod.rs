//! Runs the Pods: a worker for each unfinished one, a shim for each running one.
//!
//! Invariants:
//! - No Pod starts before the resources of those that outlived the last engine are known.
//! - A Pod's folder goes when the Pod and its processes have both gone.
//! - Nothing is held for a finished Pod.

mod container;
mod downward;
mod files;
mod interpreter;
mod ledger;
mod logs;
mod metrics;
mod moves;
mod prepare;
mod probes;
mod projection;
mod reader;
mod rewrite;
mod shim;
mod sources;
mod status;
mod template;
mod variables;
mod volumes;
mod worker;

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use proa_api::resources;
use proa_control::{Census, Change, Workers};
use proa_shim::{Journal, Spawner};
use tokio::sync::mpsc;

pub use downward::{check_field, check_resource};
pub use files::annotation as plan_annotation;
pub use interpreter::{Env, provide as provide_python};
pub use logs::{LogQuery, logs, read_tail};
pub use moves::{Moves, is_local_host};
pub use prepare::{Waiting, containers};
pub use probes::is_header;
pub use sources::Sources;
pub use status::{ADDRESS, ready_since};
pub use template::from_template;
pub use variables::{Variables, command};
pub use volumes::{is_inner_path, is_mount_path, on_host};

use crate::callers::is_uid;
use crate::python::Environments;
use crate::python::warm::Servers;
use crate::{Config, Error, Shared, blocking, create_private_folder};

/// Folders that wait for removal. Any beyond these are swept at the next start.
const MAX_DOOMED: usize = 1 << 16;
/// Each running Pod holds a socket, and 1,024 is a common limit.
const OPEN_FILES: nix::libc::rlim_t = 10_000;

/// What all the workers share.
pub struct Services {
    folder: PathBuf,
    spawner: Mutex<Spawner>,
    ledger: ledger::Ledger,
    metrics: metrics::Metrics,
    pub python: Environments,
    servers: Servers,
}

impl Services {
    pub fn open(config: &Config) -> Result<Services, Error> {
        let folder = config.home.join("pods");
        create_private_folder(&folder).map_err(Error::file(&folder))?;
        if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            // If this fails, so does only a start that runs out, with its own error.
            let _ = setrlimit(
                Resource::RLIMIT_NOFILE,
                soft.max(OPEN_FILES.min(hard)),
                hard,
            );
        }
        let python = Environments::new(&config.home);
        Ok(Services {
            folder,
            spawner: Mutex::new(Spawner::new(&config.shim)),
            ledger: ledger::Ledger::default(),
            metrics: metrics::Metrics::default(),
            servers: Servers::new(python.folder(), &config.shim),
            python,
        })
    }

    fn folder_of(&self, pod: &Pod) -> PathBuf {
        self.folder.join(
            pod.metadata
                .uid
                .as_deref()
                .filter(|uid| is_uid(uid))
                .unwrap_or("invalid-uid"),
        )
    }
}

/// The latest that is known of a Pod.
#[derive(Clone)]
struct Latest {
    pod: Arc<Pod>,
    /// The object no longer exists.
    gone: bool,
}

pub fn runs_for_ever(pod: &Pod) -> bool {
    (pod.spec.as_ref()).is_some_and(|spec| spec.restart_policy.as_deref() == Some("Always"))
}

/// When the last of its containers ended.
pub fn ended_at(pod: &Pod) -> Option<jiff::Timestamp> {
    let containers = pod.status.as_ref()?.container_statuses.iter().flatten();
    let ends = containers.filter_map(|one| one.state.as_ref()?.terminated.as_ref());
    ends.filter_map(|end| Some(end.finished_at.as_ref()?.0))
        .max()
}

pub fn is_finished(pod: &Pod) -> bool {
    matches!(
        pod.status
            .as_ref()
            .and_then(|status| status.phase.as_deref()),
        Some("Succeeded" | "Failed")
    )
}

/// Whether the API server waits for the node to confirm the deletion.
fn awaits_deletion(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
        && pod.metadata.deletion_grace_period_seconds != Some(0)
}

fn needs_worker(pod: &Pod) -> bool {
    !is_finished(pod) || awaits_deletion(pod)
}

/// A list in progress.
#[derive(Default)]
struct Listing {
    uids: HashSet<String>,
    unfinished: HashMap<String, Arc<Pod>>,
}

struct Controller {
    shared: Arc<Shared>,
    workers: Workers<String, Latest>,
    listing: Option<Listing>,
    census: Census,
    doomed: mpsc::Sender<PathBuf>,
}

pub async fn run(shared: Arc<Shared>, mut changes: mpsc::Receiver<Change<Pod>>, census: Census) {
    let (doomed, folders) = mpsc::channel(MAX_DOOMED);
    let mut controller = Controller {
        shared: shared.clone(),
        workers: Workers::default(),
        listing: Some(Listing::default()),
        census,
        doomed,
    };
    let control = async {
        loop {
            tokio::select! {
                change = changes.recv() => match change {
                    Some(change) => controller.changed(change).await,
                    None => return,
                },
                (uid, latest) = controller.workers.ended() => {
                    // It may have changed again after the worker's last look.
                    let latest = latest.borrow().clone();
                    controller.observe(uid, latest);
                }
            }
            let busy = controller.listing.is_some() || !controller.workers.is_empty();
            controller.shared.pods_busy.store(busy, Ordering::Relaxed);
        }
    };
    tokio::select! {
        () = control => {}
        () = remove_folders(folders) => {}
        () = shared.pods.servers.expire() => {}
    }
}

impl Controller {
    async fn changed(&mut self, change: Change<Pod>) {
        let uid = |pod: &Pod| pod.uid().unwrap_or_default();
        match change {
            Change::Relisting => self.listing = Some(Listing::default()),
            Change::Listed(pod) => {
                let listing = self.listing.get_or_insert_default();
                listing.uids.insert(uid(&pod));
                if needs_worker(&pod) || self.workers.contains(&uid(&pod)) {
                    listing.unfinished.insert(uid(&pod), pod);
                }
            }
            Change::Synced => self.synced().await,
            Change::Applied(pod) => self.observe(uid(&pod), Latest { pod, gone: false }),
            Change::Deleted(pod) => self.observe(uid(&pod), Latest { pod, gone: true }),
        }
    }

    fn observe(&mut self, uid: String, latest: Latest) {
        if latest.gone || is_finished(&latest.pod) {
            // The scheduler has just given its room away.
            self.shared.pods.ledger.mark_leaving(&uid);
        }
        if self.workers.update(&uid, |known| *known = latest.clone()) {
            return;
        }
        if latest.gone {
            let _ = self
                .doomed
                .try_send(self.shared.pods.folder_of(&latest.pod));
        } else if needs_worker(&latest.pod) {
            self.start(uid, latest);
        }
    }

    fn start(&mut self, uid: String, latest: Latest) {
        let shared = self.shared.clone();
        let holds = shared.claims.hold_for(&latest.pod);
        self.workers
            .start(uid, latest, |latest| worker::run(shared, holds, latest));
    }

    async fn synced(&mut self) {
        let Listing { uids, unfinished } = self.listing.take().unwrap_or_default();
        let services = &self.shared.clone().pods;
        let top = services.folder.clone();
        let mut unlisted: Vec<String> = blocking(move || {
            let entries = fs::read_dir(top).into_iter().flatten().flatten();
            entries
                .filter_map(|entry| entry.file_name().into_string().ok())
                .collect()
        })
        .await;
        unlisted.extend(self.workers.keys().cloned());
        unlisted.retain(|uid| !uids.contains(uid));
        let gone = self.census.gone(unlisted).await;
        let (tended, deserted): (Vec<_>, Vec<_>) =
            gone.into_iter().partition(|uid| self.workers.contains(uid));
        for uid in &tended {
            services.ledger.mark_leaving(uid);
            self.workers.update(uid, |latest| latest.gone = true);
        }
        for (uid, pod) in unfinished
            .iter()
            .filter(|(uid, _)| !self.workers.contains(uid))
        {
            if let Some(state) =
                Journal::peek(&services.folder_of(pod)).filter(|state| state.outcome.is_none())
            {
                let requests = pod
                    .spec
                    .as_ref()
                    .map(resources::pod_requests)
                    .unwrap_or_default();
                services.ledger.restore(uid, requests, state.memo.gpus);
            }
        }
        for uid in deserted {
            let folder = services.folder.join(&uid);
            match Journal::peek(&folder).filter(|state| state.outcome.is_none() && is_uid(&uid)) {
                None => _ = self.doomed.try_send(folder),
                // Its Pod was deleted while no engine was watching.
                Some(state) => {
                    services
                        .ledger
                        .restore(&uid, Default::default(), state.memo.gpus);
                    services.ledger.mark_leaving(&uid);
                    let mut pod = Pod::default();
                    pod.metadata.uid = Some(uid.clone());
                    self.start(
                        uid,
                        Latest {
                            pod: Arc::new(pod),
                            gone: true,
                        },
                    );
                }
            }
        }
        for (uid, pod) in unfinished {
            self.observe(uid, Latest { pod, gone: false });
        }
        self.shared.claims.pods_are_known();
    }
}

async fn remove_folders(mut folders: mpsc::Receiver<PathBuf>) {
    let mut batch = Vec::new();
    while folders.recv_many(&mut batch, 256).await > 0 {
        let batch = std::mem::take(&mut batch);
        blocking(move || batch.iter().for_each(|folder| discard(folder))).await;
    }
}

pub fn discard(folder: &Path) {
    if let Err(error) = remove_tree(folder) {
        tracing::warn!("could not remove {}: {error}", folder.display());
    }
}

/// Removes a folder, if it exists, even where a workload made parts of it read-only.
pub fn remove_tree(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mut pending = vec![folder.to_owned()];
            while let Some(inner) = pending.pop() {
                fs::set_permissions(&inner, fs::Permissions::from_mode(0o700))?;
                let entries = fs::read_dir(&inner)?.flatten();
                pending.extend(
                    entries
                        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                        .map(|entry| entry.path()),
                );
            }
            fs::remove_dir_all(folder)
        }
        other => other,
    }
}
