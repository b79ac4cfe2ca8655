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
mod object;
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
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use proa_control::{Census, Change, Workers, retrying};
use proa_shim::{Journal, Spawner, State};
use tokio::sync::mpsc;

pub use downward::{check_field, check_resource};
pub use files::annotation as plan_annotation;
pub use interpreter::{Env, provide as provide_python};
pub use logs::{LogQuery, logs, read_tail};
pub use moves::{Moves, is_local_host};
pub use object::{containers, ended_at, is_finished, phase, runs_for_ever, volumes};
pub use prepare::Waiting;
pub use probes::is_header;
pub use sources::Sources;
pub use status::{ADDRESS, ready_since};
pub use template::from_template;
pub use variables::{Variables, command};
pub use volumes::{is_inner_path, is_mount_path, on_host};

use crate::folders::{create_private_folder, discard, folder_of, is_uid, names_in};
use crate::python::Environments;
use crate::python::warm::Servers;
use crate::{Config, Error, Shared, blocking};

/// Folders that wait for removal. Any beyond these are swept at the next start.
const MAX_DOOMED: usize = 1 << 16;
/// Each running Pod holds a socket, and 1,024 is a common limit.
const OPEN_FILES: nix::libc::rlim_t = 10_000;

/// What all the workers share.
pub struct Runtime {
    folder: PathBuf,
    spawner: Mutex<Spawner>,
    ledger: ledger::Ledger,
    metrics: metrics::Metrics,
    pub python: Environments,
    servers: Servers,
}

impl Runtime {
    pub fn open(config: &Config) -> Result<Runtime, Error> {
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
        Ok(Runtime {
            folder,
            spawner: Mutex::new(Spawner::new(&config.shim)),
            ledger: ledger::Ledger::default(),
            metrics: metrics::Metrics::default(),
            servers: Servers::new(python.folder(), &config.shim),
            python,
        })
    }

    fn folder_of(&self, pod: &Pod) -> PathBuf {
        folder_of(&self.folder, pod.metadata.uid.as_deref())
    }
}

/// The state of a workload that has started, and whose journal has no end yet.
fn unended(folder: &Path) -> Option<State> {
    Journal::peek(folder).filter(|state| state.outcome.is_none())
}

/// The latest that is known of a Pod.
#[derive(Clone)]
struct Latest {
    pod: Arc<Pod>,
    /// The object no longer exists.
    gone: bool,
}

fn needs_worker(pod: &Pod) -> bool {
    !is_finished(pod) || object::awaits_deletion(pod)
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

    /// The ledger gets all that outlived the last engine before any listed Pod gets a worker.
    async fn synced(&mut self) {
        let Listing { uids, unfinished } = self.listing.take().unwrap_or_default();
        let deserted = self.deserted(&uids).await;
        let unlisted = self.workers.keys().filter(|uid| !uids.contains(*uid));
        for uid in unlisted.cloned().collect::<Vec<_>>() {
            self.look_up(uid).await;
        }
        let runtime = &self.shared.clone().pods;
        for (uid, pod) in &unfinished {
            if !self.workers.contains(uid)
                && let Some(state) = unended(&runtime.folder_of(pod))
            {
                (runtime.ledger).restore(uid, object::requests(pod), state.memo.gpus);
            }
        }
        for uid in deserted {
            self.clear_deserted(uid);
        }
        for (uid, pod) in unfinished {
            self.observe(uid, Latest { pod, gone: false });
        }
        self.shared.claims.pods_are_known();
    }

    /// The UIDs that have a folder, and neither a Pod nor a worker.
    async fn deserted(&self, listed: &HashSet<String>) -> Vec<String> {
        let top = self.shared.pods.folder.clone();
        let mut unlisted: Vec<String> = blocking(move || names_in(&top).collect()).await;
        unlisted.retain(|uid| !listed.contains(uid) && !self.workers.contains(uid));
        self.census.gone(unlisted).await
    }

    /// Tells a worker of its Pod, which a list left out because it has gone, or ended and sleeps.
    async fn look_up(&mut self, uid: String) {
        let mut known = None;
        self.workers
            .update(&uid, |latest| known = Some(latest.clone()));
        let Some(Latest { pod, .. }) = known.filter(|latest| !latest.gone) else {
            return;
        };
        let client = self.shared.config.client.clone();
        let pods = Api::<Pod>::namespaced(client, &pod.namespace().unwrap_or_default());
        let name = pod.name_any();
        let found = retrying("read a Pod", || pods.get_opt(&name)).await;
        let found = found.filter(|now| now.metadata.uid == pod.metadata.uid);
        let gone = found.is_none();
        self.observe(
            uid,
            Latest {
                pod: found.map_or(pod, Arc::new),
                gone,
            },
        );
    }

    /// Removes a folder whose Pod was deleted while no engine was watching, once nothing runs there.
    fn clear_deserted(&mut self, uid: String) {
        let runtime = &self.shared.pods;
        let folder = runtime.folder.join(&uid);
        let Some(state) = unended(&folder).filter(|_| is_uid(&uid)) else {
            let _ = self.doomed.try_send(folder);
            return;
        };
        (runtime.ledger).restore(&uid, Default::default(), state.memo.gpus);
        runtime.ledger.mark_leaving(&uid);
        let mut pod = Pod::default();
        pod.metadata.uid = Some(uid.clone());
        let pod = Arc::new(pod);
        self.start(uid, Latest { pod, gone: true });
    }
}

async fn remove_folders(mut folders: mpsc::Receiver<PathBuf>) {
    let mut batch = Vec::new();
    while folders.recv_many(&mut batch, 256).await > 0 {
        let batch = std::mem::take(&mut batch);
        blocking(move || batch.iter().for_each(|folder| discard(folder))).await;
    }
}
