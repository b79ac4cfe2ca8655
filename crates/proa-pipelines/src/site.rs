//! What differs between one machine and a cluster. Every error is a message for the user.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, StatusCode};
use futures::future::BoxFuture;
use proa_api::pipelines::Run;
use proa_artifacts::{Key, Store};
use proa_shim::files::Plan;
use serde_json::Value;

/// What a caller of the HTTP routes must be allowed, in terms of Kubernetes' resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Get and list Runs.
    Read,
    /// As `Read`, and read Pods' logs. Artifacts count as logs.
    ReadLogs,
    /// Create, change and delete Runs and Schedules, and create Pods.
    Write,
}

pub type Denied = (StatusCode, String);

pub trait Site: Send + Sync + 'static {
    fn store(&self) -> &Store;

    /// The folder under which a namespace's runs keep their files.
    fn root(&self, namespace: &str) -> Key;

    /// The place of `uri` in the store, if `run` may use it.
    fn locate(&self, run: &Run, uri: &str) -> Option<Key>;

    /// Whether a step that names no fixed paths gets the store's own files, not copies.
    fn reads_in_place(&self) -> bool;

    /// Whether runs in `namespace` may keep their files at `key`.
    fn may_write(&self, namespace: &str, key: &Key) -> bool;

    /// Makes `pod` carry out `plan`. `scratch` is a free place in the store, which goes with the run.
    fn equip<'a>(
        &'a self,
        pod: &'a mut Value,
        plan: Plan,
        scratch: Key,
    ) -> BoxFuture<'a, Result<(), String>>;

    /// What `pod`'s result depends on beyond its spec, as digests under readable names such as
    /// ``the file `train.py` ``. An error says why that cannot be known, so nothing is cached.
    fn surroundings<'a>(
        &'a self,
        pod: &'a Value,
    ) -> BoxFuture<'a, Result<BTreeMap<String, String>, String>>;

    /// The service account of steps: the one that was asked for, or else this site's default.
    fn account<'a>(
        &'a self,
        namespace: &'a str,
        asked: Option<&'a str>,
    ) -> BoxFuture<'a, Option<String>>;

    /// A client with the rights of `account` and no more, for a resource step. What it sends is
    /// admitted as a user's would be. `object` is about to be sent through it, and may be marked.
    fn acting_for<'a>(
        &'a self,
        run: &'a Run,
        account: Option<&'a str>,
        object: &'a mut Value,
    ) -> BoxFuture<'a, Result<kube::Client, String>>;

    fn permit<'a>(
        &'a self,
        headers: &'a HeaderMap,
        namespace: &'a str,
        right: Right,
    ) -> BoxFuture<'a, Result<(), Denied>>;
}
