//! Where artifacts are kept. Internal to proa.
//!
//! Invariants:
//! - A file that is written appears whole or not at all.
//! - Nothing that a step leaves behind (a pipe, a loop of links) makes a call hang.
//! - No call blocks an async thread.

mod bucket;
mod folder;
mod key;
#[cfg(test)]
mod tests;
mod tree;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use sha2::{Digest, Sha256};

use crate::bucket::Bucket;
pub use crate::bucket::S3Settings;
use crate::folder::Folder;
pub use crate::key::Key;

/// The most files of one artifact.
const MOST_FILES: usize = 1_000_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "`{}` is not a place for an artifact; use a relative path with no empty, `.` or `..` part",
        .0.escape_debug()
    )]
    BadKey(String),
    #[error("{uri} is larger than {most} bytes")]
    TooLarge { uri: String, most: usize },
    #[error("{uri} is not a file")]
    NotAFile { uri: String },
    #[error("{uri} holds more than {MOST_FILES} files; pack them into an archive")]
    TooManyFiles { uri: String },
    #[error("cannot {action} {uri}: {cause}")]
    Io {
        action: &'static str,
        uri: String,
        cause: io::Error,
    },
}

impl Error {
    /// Whether the store was unreachable, so that the caller tries again.
    pub fn is_temporary(&self) -> bool {
        use io::ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable, TimedOut};
        // A folder may be on a network's file system.
        matches!(self, Self::Io { cause, .. }
            if matches!(cause.kind(), HostUnreachable | NetworkDown | NetworkUnreachable | TimedOut))
    }
}

/// One file of an artifact.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    /// Below the key. Empty if the key is itself a file.
    pub path: String,
    pub bytes: u64,
    pub is_executable: bool,
    /// Changes whenever the file does.
    version: String,
}

#[derive(Clone)]
pub struct Store {
    /// What every URI starts with. It ends in a slash.
    prefix: Arc<str>,
    backend: Backend,
}

#[derive(Clone)]
enum Backend {
    Folder(Arc<Folder>),
    Bucket(Arc<Bucket>),
}

impl Store {
    /// Keeps files under `root`, which steps see at the path `seen_at`.
    pub fn folder(root: PathBuf, seen_at: &str) -> Self {
        Self {
            prefix: format!("{}/", seen_at.trim_end_matches('/')).into(),
            backend: Backend::Folder(Arc::new(Folder::new(root))),
        }
    }

    /// The whole file system, where a URI is an absolute path.
    pub fn disk() -> Self {
        Self::folder("/".into(), "/")
    }

    pub fn s3(settings: S3Settings) -> Result<Self, Error> {
        Ok(Self {
            prefix: format!("s3://{}/", settings.bucket).into(),
            backend: Backend::Bucket(Arc::new(Bucket::new(settings)?)),
        })
    }

    pub fn uri(&self, key: &Key) -> String {
        format!("{}{key}", self.prefix)
    }

    /// None if `uri` is elsewhere, or has a `..` part. `a//b`, `a/./b` and `a/b/` are `a/b`.
    pub fn key_of(&self, uri: &str) -> Option<Key> {
        let parts = uri.strip_prefix(&*self.prefix)?.split('/');
        let parts: Vec<&str> = parts.filter(|part| !matches!(*part, "" | ".")).collect();
        Key::new(&parts.join("/")).ok()
    }

    pub async fn put(&self, key: &Key, bytes: Bytes) -> Result<(), Error> {
        match &self.backend {
            Backend::Folder(folder) => folder.put(key, bytes).await,
            Backend::Bucket(bucket) => bucket.put(key, bytes).await,
        }
    }

    /// Appears whole or not at all. An empty stream makes an empty file. Gives the size.
    pub async fn write(
        &self,
        key: &Key,
        stream: BoxStream<'_, io::Result<Bytes>>,
    ) -> Result<u64, Error> {
        match &self.backend {
            Backend::Folder(folder) => folder.write(key, stream).await,
            Backend::Bucket(bucket) => bucket.write(key, stream).await,
        }
    }

    /// None if absent. Refuses what is past `most` bytes, or is a folder, a pipe or a device.
    pub async fn read(&self, key: &Key, most: usize) -> Result<Option<Bytes>, Error> {
        match &self.backend {
            Backend::Folder(folder) => folder.read(key, most).await,
            Backend::Bucket(bucket) => bucket.read(key, most).await,
        }
    }

    /// As [`read`](Self::read), for a file of any size.
    pub async fn open(
        &self,
        key: &Key,
    ) -> Result<Option<BoxStream<'static, io::Result<Bytes>>>, Error> {
        match &self.backend {
            Backend::Folder(folder) => folder.open(key).await,
            Backend::Bucket(bucket) => bucket.open(key).await,
        }
    }

    /// Every file at or below the key, sorted. None if absent.
    pub async fn list(&self, key: &Key) -> Result<Option<Vec<Entry>>, Error> {
        match &self.backend {
            Backend::Folder(folder) => folder.list(key).await,
            Backend::Bucket(bucket) => bucket.list(key).await,
        }
    }

    /// A short digest that changes when any file at or below the key does. None if absent.
    pub async fn stamp(&self, key: &Key) -> Result<Option<String>, Error> {
        Ok(self.list(key).await?.as_deref().map(digest))
    }

    /// As [`stamp`](Self::stamp), after bringing those files, and the folders that lead to
    /// them, to the disk.
    pub async fn seal(&self, key: &Key) -> Result<Option<String>, Error> {
        let entries = match &self.backend {
            Backend::Folder(folder) => folder.seal(key).await?,
            Backend::Bucket(bucket) => bucket.list(key).await?,
        };
        Ok(entries.as_deref().map(digest))
    }

    /// Removes all at and below the key. What is absent is no error.
    pub async fn remove(&self, key: &Key) -> Result<(), Error> {
        match &self.backend {
            Backend::Folder(folder) => folder.remove(key).await,
            Backend::Bucket(bucket) => bucket.remove(key).await,
        }
    }
}

fn digest(entries: &[Entry]) -> String {
    let mut hasher = Sha256::new();
    for entry in entries {
        hasher.update(format!(
            "{}\0{}\0{}\0",
            entry.path, entry.bytes, entry.version
        ));
    }
    hex::encode(&hasher.finalize()[..12])
}
