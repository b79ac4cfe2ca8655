//! The embedded API server: a stated subset of Kubernetes' REST API on SQLite.
//! Internal to proa.
//!
//! Invariants:
//! - A write is answered, and shown to watchers, only after its commit.
//! - What lies outside the subset is refused by name. `docs/api.md` lists it.
//! - Memory, and the cost of a write, do not grow with the number of objects.
//!
//! It knows nothing of tokens or TLS, and nothing of what the objects make happen.

mod columns;
mod hooks;
mod kinds;
mod object;
mod patch;
mod rest;
mod rules;
mod selector;
mod status;
mod store;

use std::path::Path;
use std::time::Duration;

use axum::Router;
use prometheus_client::registry::Registry;
use tower::ServiceExt;

pub use crate::hooks::{AdmitHook, Admitted, Hooks, LogHook, LogRequest, LogStream, Review};
pub use crate::kinds::{Kind, kinds};
pub use proa_sqlite::Error;

use crate::store::Store;

#[derive(Clone)]
pub struct ApiServer {
    store: Store,
}

impl ApiServer {
    /// Opens or creates the objects' file. One process at a time may hold it.
    pub fn open(path: &Path, registry: &mut Registry) -> Result<Self, Error> {
        Store::open(path, registry).map(|store| Self { store })
    }

    /// The whole API, as the router's fallback. Routers of one server share its objects.
    pub fn router(&self, hooks: Hooks) -> Router {
        rest::router(self.store.clone(), hooks)
    }

    /// Those of `uids` that no object of any kind has, not even one that is being created.
    pub async fn absent(&self, uids: Vec<String>) -> Result<Vec<String>, Error> {
        self.store.absent(uids).await
    }

    /// Carries on the deletions that were too large for their request, or that
    /// a crash interrupted, and flushes the controllers' steps. Runs until it is dropped.
    pub async fn run(&self) {
        tokio::join!(self.sweep(), self.store.keep_flushing());
    }

    async fn sweep(&self) {
        const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
        loop {
            if let Err(failure) = self.store.sweep_when_needed().await {
                tracing::warn!("could not delete dependents, trying again: {failure}");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    /// Waits for `quiet`, and frees the history for watches if nothing was written meanwhile.
    /// A watcher that is up to date goes on; any other has to list again. Says whether there was
    /// a history to free.
    pub async fn rest(&self, quiet: Duration) -> bool {
        let revision = self.store.history().latest();
        tokio::time::sleep(quiet).await;
        self.store.history().forget_if_at(revision)
    }

    /// Whether [`run`](Self::run) has deletions to carry on.
    pub fn is_busy(&self) -> bool {
        self.store.has_sweeps()
    }
}

/// A client that calls `router` in this process. It needs a Tokio runtime.
pub fn client(router: Router) -> kube::Client {
    marking(router, rest::InProcess)
}

/// For controllers' watches. Its lists leave out finished trials with their Jobs and Pods, so only
/// [`ApiServer::absent`] tells whether one of those has gone.
pub fn watching_client(router: Router) -> kube::Client {
    marking(router, rest::SkipsSleepers)
}

/// As [`client`], but its requests are admitted and flushed as those from outside are.
pub fn outside_client(router: Router) -> kube::Client {
    kube::Client::new(router, object::DEFAULT_NAMESPACE)
}

fn marking(router: Router, mark: impl Copy + Send + Sync + 'static) -> kube::Client {
    let service = router.map_request(move |mut request: http::Request<kube::client::Body>| {
        request.extensions_mut().insert(mark);
        request
    });
    kube::Client::new(service, object::DEFAULT_NAMESPACE)
}
