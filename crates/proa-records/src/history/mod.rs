//! What pipelines did: their steps, cached results, lineage, and texts too large for an object.

mod blobs;
mod cache;
mod entries;
mod runs;
mod stamps;
mod steps;

use std::path::Path;

use proa_sqlite::{Database, Flush};
use rusqlite::Connection;

use crate::Error;
pub use blobs::digest;
pub use cache::Cached;
pub use entries::{Entry, Shelf};
pub use runs::RunRecord;
pub use steps::{Detail, Mention, Started, Step, Summary};

const MIGRATIONS: &[&str] = &["
    CREATE TABLE blobs (digest TEXT PRIMARY KEY, stored INTEGER NOT NULL, body TEXT NOT NULL);
    CREATE TABLE blob_uses (
        owner TEXT NOT NULL,
        digest TEXT NOT NULL,
        PRIMARY KEY (owner, digest)
    ) WITHOUT ROWID;
    CREATE INDEX blob_users ON blob_uses (digest);

    CREATE TABLE runs (
        uid TEXT PRIMARY KEY,
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        folder TEXT,
        owns_folder INTEGER NOT NULL DEFAULT 0,
        -- When it ended, for as long as its TaskRuns exist.
        ended INTEGER,
        deleted INTEGER NOT NULL DEFAULT 0,
        outputs TEXT
    );
    CREATE INDEX runs_by_folder ON runs (folder);
    CREATE INDEX ended_runs ON runs (ended) WHERE ended IS NOT NULL;
    CREATE INDEX deleted_runs ON runs (deleted) WHERE deleted;
    CREATE TABLE holds (
        holder TEXT NOT NULL,
        owner TEXT NOT NULL,
        PRIMARY KEY (holder, owner)
    ) WITHOUT ROWID;
    CREATE INDEX holders ON holds (owner);

    CREATE TABLE steps (
        -- Rises with every write, so that a reader can ask for what has changed.
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        run TEXT NOT NULL,
        path TEXT NOT NULL,
        epoch INTEGER NOT NULL,
        removed_claim TEXT,
        summary TEXT NOT NULL,
        detail TEXT NOT NULL,
        UNIQUE (run, path, epoch)
    );
    CREATE INDEX steps_in_order ON steps (run, epoch);
    CREATE INDEX removed_claims ON steps (run, removed_claim) WHERE removed_claim IS NOT NULL;
    CREATE TABLE lineage (
        run TEXT NOT NULL,
        uri TEXT NOT NULL,
        path TEXT NOT NULL,
        is_output INTEGER NOT NULL,
        PRIMARY KEY (run, uri, path, is_output)
    ) WITHOUT ROWID;
    CREATE INDEX lineage_by_uri ON lineage (uri);

    CREATE TABLE cache (key TEXT NOT NULL UNIQUE, run TEXT NOT NULL, step TEXT NOT NULL, body TEXT NOT NULL);
    CREATE INDEX cache_by_run ON cache (run);
    CREATE INDEX cache_by_step ON cache (step);

    CREATE TABLE catalog (
        id TEXT NOT NULL UNIQUE,
        shelf TEXT NOT NULL,
        namespace TEXT NOT NULL,
        parent TEXT NOT NULL,
        name TEXT NOT NULL,
        body TEXT NOT NULL,
        UNIQUE (shelf, namespace, parent, name)
    );
    CREATE INDEX catalog_by_parent ON catalog (parent);
"];

#[derive(Clone)]
pub struct History {
    database: Database,
}

impl History {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self {
            database: Database::open(path, MIGRATIONS)?,
        })
    }

    /// Brings every write so far to the disk.
    pub async fn flush(&self) -> std::io::Result<()> {
        self.database.flush().await
    }

    /// A write that survives this process at once, and a power cut after [`Self::flush`].
    async fn write_unflushed<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.database.write_with(Flush::Later, change).await
    }
}
