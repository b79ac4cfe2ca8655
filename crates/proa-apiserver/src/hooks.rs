//! What the rest of the engine lends to the server.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use proa_api::Problems;
use serde_json::Value;

/// An error is the message of a 500 answer: the object may be sound, as when the disk is full.
pub type AdmitHook =
    Arc<dyn Fn(Review) -> BoxFuture<'static, Result<Admitted, String>> + Send + Sync>;
pub type LogStream = BoxStream<'static, io::Result<Bytes>>;
/// An error is the message of a 400 answer.
pub type LogHook =
    Arc<dyn Fn(LogRequest) -> BoxFuture<'static, Result<LogStream, String>> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Hooks {
    /// Sees each create, update and patch of a main resource. It runs again if
    /// the object changes meanwhile, and its answer may yet be refused.
    pub admit: Option<AdmitHook>,
    pub logs: Option<LogHook>,
}

/// An object about to be stored: named, conformed to its schema, and defaulted.
#[derive(Clone, Debug)]
pub struct Review {
    pub kind: &'static str,
    pub object: Value,
    /// The stored object, except on creation.
    pub old: Option<Value>,
    pub dry_run: bool,
    /// The request came from [`client`](crate::client).
    pub in_process: bool,
}

#[derive(Clone, Debug)]
pub struct Admitted {
    /// What to store. It must keep its name, namespace and UID.
    pub object: Value,
    /// Errors refuse the write. Warnings go back as `Warning` headers.
    pub problems: Problems,
}

#[derive(Clone, Debug)]
pub struct LogRequest {
    pub pod: Pod,
    /// One of the Pod's containers or init containers.
    pub container: String,
    pub follow: bool,
    pub previous: bool,
    pub tail_lines: Option<u64>,
    pub limit_bytes: Option<u64>,
}
