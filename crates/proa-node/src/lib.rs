//! Runs Jobs, PyTorchJobs, Deployments and Pods as processes of this machine. Internal to proa.
//!
//! It does what their controllers, a kubelet and kube-proxy do on a cluster, and meets
//! the rest of proa only through objects and records. In the state directory
//! it owns `pods/`, `callers/`, `python/` and `volumes/`.

mod admit;
mod callers;
mod claims;
mod deployments;
mod folders;
mod jobs;
mod machine;
mod node_object;
mod objects;
mod owners;
mod pods;
mod ports;
mod preflight;
mod python;
mod pytorch;
mod reasons;
mod services;
mod settings;
mod surroundings;
mod time;

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use proa_api::{FieldPath, Problems, keys};
use proa_control::Watches;
use proa_shim::collect::{Plan, Source};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use callers::Callers;
pub use callers::{Caller, is_staged};
use machine::Machine;
pub use preflight::{Site, preflight, refusals};
pub use settings::{Settings, SettingsError, check_settings};

/// The name of the one Node.
pub const NODE_NAME: &str = "local";

pub struct Config {
    /// The state directory.
    pub home: PathBuf,
    /// A program that calls [`proa_shim::dispatch`].
    pub shim: PathBuf,
    pub client: kube::Client,
    pub records: proa_records::Records,
    /// Where Katib's metrics service listens.
    pub db_manager: SocketAddr,
    /// A loopback address where it also listens on Katib's own port.
    pub db_manager_alias: Option<IpAddr>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("the engine no longer knows the command that submitted this")]
    UnknownCaller,
    #[error("an object needs its UID before it can have a caller")]
    NoUid,
}

impl Error {
    fn file(path: &Path) -> impl FnOnce(io::Error) -> Error {
        let path = path.to_owned();
        |cause| Error::File { path, cause }
    }
}

#[derive(Clone)]
pub struct Node(Arc<Shared>);

struct Shared {
    config: Config,
    machine: watch::Sender<Arc<Machine>>,
    /// Whether the Node object has been made true to the machine.
    is_registered: watch::Sender<bool>,
    callers: Callers,
    claims: claims::Claims,
    digests: surroundings::Digests,
    pods: pods::Runtime,
    ports: ports::Ports,
    deployments_busy: AtomicBool,
    jobs_busy: AtomicBool,
    pods_busy: AtomicBool,
}

impl Shared {
    fn machine(&self) -> Arc<Machine> {
        self.machine.borrow().clone()
    }

    fn reconfigure(&self, settings: &Settings) {
        let machine = Arc::new(Machine::detect(&settings.node, &self.config.home));
        self.machine
            .send_if_modified(|current| std::mem::replace(current, machine) != *current);
    }
}

impl Node {
    /// The future runs the controllers, the Pods, the Services and the claims until it is dropped.
    /// Dropping it ends no workload: the next node adopts them.
    pub fn open(
        mut config: Config,
        watches: &mut Watches,
    ) -> Result<(Node, impl Future<Output = ()> + Send + use<>), Error> {
        config.home = std::path::absolute(&config.home).map_err(Error::file(&config.home))?;
        let machine = Machine::detect(&Settings::of_home(&config.home)?.node, &config.home);
        let shared = Arc::new(Shared {
            machine: watch::Sender::new(Arc::new(machine)),
            is_registered: watch::Sender::new(false),
            callers: Callers::open(&config.home)?,
            claims: claims::Claims::open(&config.home)?,
            digests: Default::default(),
            pods: pods::Runtime::open(&config)?,
            ports: ports::Ports::new(),
            deployments_busy: AtomicBool::new(true),
            jobs_busy: AtomicBool::new(true),
            pods_busy: AtomicBool::new(true),
            config,
        });
        let jobs = jobs::run(shared.clone(), watches.subscribe(), watches.subscribe());
        let pods = pods::run(shared.clone(), watches.subscribe(), watches.census());
        let claims = claims::run(shared.clone(), watches.subscribe(), watches.subscribe());
        let deployments =
            deployments::run(shared.clone(), watches.subscribe(), watches.subscribe());
        let services = services::run(shared.clone(), watches.subscribe(), watches.subscribe());
        let pytorch = pytorch::run(shared.clone(), watches.subscribe(), watches.subscribe());
        let object = node_object::run(shared.clone(), watches.subscribe());
        Ok((Node(shared), async {
            tokio::select! {
                () = jobs => {}
                () = pods => {}
                () = claims => {}
                () = deployments => {}
                () = services => {}
                () = pytorch => {}
                () = object => {}
            }
        }))
    }

    /// Waits until the Node object first describes this machine.
    pub async fn registered(&self) {
        let _ = self.0.is_registered.subscribe().wait_for(|is| *is).await;
    }

    /// Holds a caller for ten minutes, under an id for the annotation
    /// [`keys::CALLER`]. Edits to `[node]` take effect here.
    pub async fn stage_caller(&self, caller: Caller) -> Result<String, Error> {
        self.blocking(|shared| {
            let settings = Settings::load(&shared.config.home, &caller.folder)?;
            shared.reconfigure(&settings);
            Ok(shared
                .callers
                .stage(Arc::new(callers::Origin::new(caller, settings))))
        })
        .await
    }

    /// Stages a stored caller again, for an object that its work creates.
    pub async fn restage(&self, caller_uid: &str) -> Result<String, Error> {
        let uid = caller_uid.to_owned();
        self.blocking(move |shared| Ok(shared.callers.stage(shared.callers.origin(Some(&uid))?)))
            .await
    }

    /// Whether the id was staged too long ago, or with an earlier engine.
    pub fn has_forgotten(&self, id: &str) -> bool {
        is_staged(id) && self.0.callers.staged(id).is_err()
    }

    /// Whether a stored caller and a staged one are both known, and work in one folder.
    pub fn have_same_folder(&self, stored_uid: &str, staged_id: &str) -> bool {
        let callers = &self.0.callers;
        match (callers.origin(Some(stored_uid)), callers.staged(staged_id)) {
            (Ok(stored), Ok(staged)) => stored.caller.folder == staged.caller.folder,
            _ => false,
        }
    }

    /// Sets the caller of work that names none.
    pub async fn set_default_caller(&self, caller: Caller) -> Result<(), Error> {
        self.blocking(move |shared| {
            shared.reconfigure(&Settings::load(&shared.config.home, &caller.folder)?);
            shared.callers.set_default(&caller)
        })
        .await
    }

    pub async fn default_caller(&self) -> Result<Caller, Error> {
        self.blocking(|shared| Ok(shared.callers.origin(None)?.caller.clone()))
            .await
    }

    /// Where the work of the default caller would run.
    pub async fn default_site(&self) -> Result<Site, Error> {
        self.blocking(|shared| {
            Ok(Site::new(
                &shared.config.home,
                &shared.callers.origin(None)?.caller,
                false,
            )?)
        })
        .await
    }

    /// Stores the caller of a new top-level object under its UID, and points its annotation there.
    /// Called again, it replaces that caller, unless the annotation still points there.
    pub async fn adopt_caller(&self, object: &mut Value) -> Result<(), Error> {
        let uid = object["metadata"]["uid"]
            .as_str()
            .ok_or(Error::NoUid)?
            .to_owned();
        let named = object["metadata"]["annotations"][keys::CALLER]
            .as_str()
            .map(str::to_owned);
        let key = uid.clone();
        self.blocking(move |shared| shared.callers.adopt(&key, named.as_deref()))
            .await?;
        admit::object_at(&mut object["metadata"], "annotations")
            .insert(keys::CALLER.into(), uid.into());
        Ok(())
    }

    /// The UIDs that have a stored caller.
    pub fn callers(&self) -> Vec<String> {
        self.0.callers.uids()
    }

    pub fn forget_caller(&self, uid: &str) {
        self.0.callers.forget(uid);
    }

    /// Fills in the default CPU request, applies [`keys::FIT`], and settles the port of a
    /// Prometheus collector.
    pub async fn admit_pod(&self, pod: &mut Value) -> Problems {
        let fit = admit::asks_to_fit(&pod["metadata"]);
        if let Some(spec) = pod.get_mut("spec") {
            admit::adjust(spec, &self.0.machine(), fit);
        }
        let mut problems = Problems::new();
        let plan = pod["metadata"]["annotations"][keys::COLLECT].as_str();
        let plan = plan.and_then(|text| serde_json::from_str::<Plan>(text).ok());
        if plan.is_some_and(|plan| matches!(plan.source, Source::Scrape(_)))
            && let Ok(mut typed) = Pod::deserialize(&*pod)
        {
            match pods::Moves::assign_scraped(&mut typed, &self.0.ports).await {
                Ok(()) => *pod = serde_json::json!(typed),
                Err(why) => problems.error(FieldPath::root(), why, "run fewer servers at once"),
            }
        }
        problems
    }

    /// Checks a new or changed Service as [`refusals`] does, and gives it its address and ports.
    /// It waits until the node's future has seen the stored Pods and Services.
    pub async fn admit_service(&self, service: &mut Value, old: Option<&Value>) -> Problems {
        services::admit(&self.0.ports, service, old).await
    }

    /// The value of [`keys::FILES`] for `pod`, whose mounts and caller must be set.
    pub fn plan_annotation(&self, plan: proa_shim::files::Plan, pod: &Value) -> String {
        pods::plan_annotation(&self.0, plan, pod)
    }

    /// What `pod`'s result depends on beyond its spec, as digests under readable names. An error
    /// says why that cannot be known. It builds the Python environment that the Pod asks for.
    pub async fn surroundings(&self, pod: &Value) -> Result<BTreeMap<String, String>, String> {
        let pod =
            Pod::deserialize(pod).map_err(|error| format!("its Pod is malformed: {error}"))?;
        surroundings::of(&self.0, &pod).await
    }

    /// A container's output. An empty `container` means the only one. Following
    /// waits for the container to start, and ends when it does.
    pub async fn logs(
        &self,
        pod: &Pod,
        container: &str,
        follow: bool,
        previous: bool,
        tail_lines: Option<u64>,
        limit_bytes: Option<u64>,
    ) -> Result<BoxStream<'static, io::Result<Bytes>>, String> {
        let query = pods::LogQuery {
            follow,
            previous,
            tail_lines,
            limit_bytes,
        };
        pods::logs(&self.0, pod, container, query).await
    }

    /// Whether an unfinished Job or Pod exists or may exist, a Deployment wants Pods, or a volume
    /// is being copied or removed.
    pub fn is_busy(&self) -> bool {
        self.0.jobs_busy.load(Ordering::Relaxed)
            || self.0.pods_busy.load(Ordering::Relaxed)
            || self.0.deployments_busy.load(Ordering::Relaxed)
            || self.0.claims.is_busy()
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> T + Send + 'static,
    ) -> T {
        let shared = self.0.clone();
        blocking(move || work(&shared)).await
    }
}

/// Runs `work` off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this task too.
        Err(_) => std::future::pending().await,
    }
}

/// No lock here guards an invariant that a panic could leave broken.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A short digest of plain data.
fn digest(data: &impl Serialize) -> String {
    let json = serde_json::to_vec(data).expect("only plain data is digested");
    hex::encode(&Sha256::digest(json)[..16])
}

/// Gives other work time to close its descriptors.
async fn await_files(error: &io::Error) {
    tracing::warn!("a Pod waits: {error}; raise `ulimit -Hn`, or run fewer Pods at once");
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
}
