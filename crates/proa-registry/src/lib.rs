//! Merlin's job: projects, models, versions and endpoints, deployed to environments. Internal to
//! proa.
//!
//! Invariants:
//! - What a policy forbids is refused before anything is stored.
//! - A change is stored as pending before it is made, and is taken up again after a restart.
//! - A change that fails leaves what served before it.
//! - A model's records change only under its lock.
//! - Neither a credential of `k8s_config` nor a secret's data is ever shown.
//!
//! It only writes InferenceServices, ModelEndpoints and PredictionJobs; `proa-serving` runs them.

mod copies;
mod failure;
mod jobs;
mod place;
mod policy;
mod records;
mod render;
mod rest;
mod rollout;
mod settings;
mod tasks;
mod traffic;
mod versions;
mod wish;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::{HeaderMap, StatusCode};
use futures::future::BoxFuture;
use proa_artifacts::{Key, Store};
use proa_control::{Locks, Watches, retrying};
use proa_records::catalogue::{Catalogue, Entry, Shelf};
use serde_json::Value;
use tokio::sync::{OnceCell, OwnedMutexGuard, mpsc, watch};
use tokio::task::JoinSet;

pub use policy::{Policy, check_settings, is_environments, read_environments};
pub use rest::{CALLER_HEADER, MOST_FILE_BYTES, Prefix, artifact_path};

use failure::{Failure, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Right {
    /// Of anyone who is known, whatever the namespace.
    Enter,
    Read,
    Write,
}

/// What differs between one machine and a cluster.
pub trait Site: Send + Sync + 'static {
    /// As it stands now, so that an edit needs no restart.
    fn policy(&self) -> std::result::Result<Policy, String>;

    fn store(&self) -> &Store;

    /// The folder of the store that is a namespace's own.
    fn root(&self, namespace: &str) -> Key;

    /// The place of `uri` in the store, if `namespace` may read it.
    fn locate(&self, namespace: &str, uri: &str) -> Option<Key>;

    /// Where this process reaches a Service.
    fn address(&self, service: &Value) -> Option<SocketAddr>;

    fn permit<'a>(
        &'a self,
        headers: &'a HeaderMap,
        namespace: &'a str,
        right: Right,
    ) -> BoxFuture<'a, std::result::Result<(), (StatusCode, String)>>;
}

#[derive(Clone)]
pub struct Registry(Arc<Context>);

struct Context {
    client: kube::Client,
    site: Arc<dyn Site>,
    path: PathBuf,
    /// Opened when first needed, since it costs a thread and memory.
    catalogue: OnceCell<Catalogue>,
    locks: Locks<i64>,
    has_live_tasks: AtomicBool,
    /// Each pending record is sent once, which bounds the queue.
    changes: mpsc::UnboundedSender<Change>,
    /// How many changes are under way. It is sent whenever one ends.
    under_way: watch::Sender<usize>,
    /// The pending deployments that are no longer wanted, by endpoint and revision.
    cancelled: watch::Sender<HashSet<(i64, u32)>>,
}

/// The number of a pending record.
#[derive(Clone, Copy)]
enum Change {
    Endpoint(i64),
    Traffic(i64),
}

impl Registry {
    /// The future makes the changes that are asked for, until it is dropped.
    pub fn new(
        client: kube::Client,
        path: PathBuf,
        site: Arc<dyn Site>,
        watches: &mut Watches,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let (changes, queue) = mpsc::unbounded_channel();
        let cx = Arc::new(Context {
            client,
            site,
            path,
            catalogue: OnceCell::new(),
            locks: Locks::default(),
            has_live_tasks: true.into(),
            changes,
            under_way: watch::Sender::default(),
            cancelled: watch::Sender::default(),
        });
        let tasks = tasks::control(cx.clone(), watches.subscribe());
        (Self(cx.clone()), async move {
            tokio::select! {
                () = run(cx, queue) => {}
                () = tasks => {}
            }
        })
    }

    /// Merlin's routes, and those of MLflow that its SDK calls.
    pub fn routes(&self) -> axum::Router {
        rest::routes(self.0.clone())
    }

    pub fn is_busy(&self) -> bool {
        *self.0.under_way.borrow() > 0 || self.0.has_live_tasks.load(Ordering::Relaxed)
    }
}

async fn run(cx: Arc<Context>, mut queue: mpsc::UnboundedReceiver<Change>) {
    if cx.path.exists()
        && let Err(failure) = cx.records().await
    {
        tracing::error!("models cannot be deployed: {failure}");
    }
    let mut changes = JoinSet::new();
    loop {
        tokio::select! {
            Some(change) = queue.recv() => {
                let cx = cx.clone();
                changes.spawn(async move {
                    retrying("finish a deployment", || async {
                        match change {
                            Change::Endpoint(id) => rollout::carry_out(&cx, id).await,
                            Change::Traffic(id) => traffic::carry_out(&cx, id).await,
                        }
                    })
                    .await
                });
            }
            Some(ended) = changes.join_next() => {
                if let Err(error) = ended {
                    return tracing::error!("a deployment stopped: {error}");
                }
                cx.under_way.send_modify(|count| *count -= 1);
            }
        }
    }
}

impl Context {
    /// Opening them takes up what an earlier process left pending.
    async fn records(&self) -> Result<&Catalogue> {
        let open = || async {
            let catalogue = Catalogue::open(&self.path)?;
            let endpoints = catalogue.unfinished::<records::Endpoint>().await?;
            let traffic = catalogue.unfinished::<records::Traffic>().await?;
            for open in endpoints {
                self.begin(Change::Endpoint(open.id));
            }
            for open in traffic {
                self.begin(Change::Traffic(open.id));
            }
            Ok(catalogue)
        };
        self.catalogue.get_or_try_init(open).await
    }

    fn policy(&self) -> Result<Policy> {
        self.site.policy().map_err(Failure::internal)
    }

    fn store(&self) -> &Store {
        self.site.store()
    }

    fn begin(&self, change: Change) {
        self.under_way.send_modify(|count| *count += 1);
        // The receiver goes only with the process.
        let _ = self.changes.send(change);
    }

    async fn lock(&self, model: i64) -> OwnedMutexGuard<()> {
        self.locks.lock(model).await
    }

    /// The record, once it is no longer pending.
    async fn settled<T: Shelf>(&self, id: i64) -> Result<Entry<T>> {
        let mut ends = self.under_way.subscribe();
        loop {
            let entry = self.find::<T>(id).await?;
            if !entry.is_open() {
                return Ok(entry);
            }
            ends.changed().await.expect("the context holds the sender");
        }
    }
}
