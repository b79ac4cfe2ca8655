//! Where objects are kept. All of the server's SQL is in this module.
//!
//! Invariants:
//! - Every change takes the next revision, which is its `resourceVersion`.
//! - Changes reach the history in commit order, even if their caller has gone.
//! - Work that a change leaves to do is recorded in the same commit.

mod arrivals;
mod awake;
mod deletion;
mod history;
mod links;
mod page;
mod sweep;
mod transaction;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use proa_sqlite::{Database, Error, Flush};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use rusqlite::{Connection, OptionalExtension, Row};
use serde_json::Value;
use tokio::sync::{Notify, OnceCell, watch};

use self::arrivals::{Arrival, Arrivals};
pub(crate) use self::deletion::{Deleted, Deletion, Propagation};
pub(crate) use self::history::{Change, History, Verb};
pub(crate) use self::page::{Cursor, Page, Scope};
pub(crate) use self::transaction::Transaction;
use crate::kinds::{Kind, kinds};
use crate::object::DEFAULT_NAMESPACE;
use crate::status::{Failure, Result};

const MIGRATIONS: &[&str] = &["
    CREATE TABLE revision (latest INTEGER NOT NULL) STRICT;
    INSERT INTO revision VALUES (1);
    CREATE TABLE objects (
        id INTEGER PRIMARY KEY,
        key TEXT NOT NULL UNIQUE,
        revision INTEGER NOT NULL,
        terminating INTEGER NOT NULL,
        json BLOB NOT NULL
    ) STRICT;
    CREATE TABLE links (
        value TEXT, role INTEGER, key TEXT, holds INTEGER NOT NULL,
        PRIMARY KEY (value, role, key)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE sweeps (uid TEXT PRIMARY KEY, after TEXT NOT NULL) STRICT, WITHOUT ROWID;
", "
    CREATE TABLE awake (key TEXT PRIMARY KEY, family TEXT, is_over INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    INSERT INTO awake SELECT key, iif(key GLOB 'trials/*', key,
            'trials/' || (CAST(json AS TEXT) ->> '$.metadata.namespace') || '/'
                || (CAST(json AS TEXT) ->> '$.metadata.labels.\"katib.kubeflow.org/trial\"')
        ), 0 FROM objects
        WHERE key GLOB 'trials/*' OR key GLOB 'jobs/*' OR key GLOB 'pods/*';
"];

/// Dependents that a request handles in its own commit. A Job and its Pod go in one.
const DEPENDENTS_PER_REQUEST: usize = 8;
/// Dependents in one background commit, which other writes wait behind.
const DEPENDENTS_PER_BATCH: usize = 96;

/// One version of an object, as it is stored and sent.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub key: String,
    pub revision: u64,
    pub json: Bytes,
}

impl Record {
    /// Reads the columns `key, revision, json`.
    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            key: row.get(0)?,
            revision: row.get::<_, i64>(1)?.cast_unsigned(),
            json: row.get::<_, Vec<u8>>(2)?.into(),
        })
    }

    fn find(connection: &Connection, key: &str) -> rusqlite::Result<Option<Self>> {
        let mut select =
            connection.prepare_cached("SELECT key, revision, json FROM objects WHERE key = ?1")?;
        select.query_row([key], Self::from_row).optional()
    }

    pub fn parse(&self) -> Result<Value> {
        serde_json::from_slice(&self.json).map_err(|error| self.damaged(error))
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::internal(format_args!(
            "the stored object {} cannot be read: {cause}",
            self.key
        ))
    }
}

/// A record with its JSON parsed.
#[derive(Clone)]
pub(crate) struct Stored {
    pub kind: &'static Kind,
    pub record: Record,
    pub object: Value,
}

impl Stored {
    pub fn new(record: Record) -> Result<Self> {
        let kind =
            Kind::of_key(&record.key).ok_or_else(|| record.damaged("its kind is unknown"))?;
        Ok(Self {
            kind,
            object: record.parse()?,
            record,
        })
    }
}

#[derive(Clone)]
pub(crate) struct Store {
    database: Database,
    shared: Arc<Shared>,
    durability: Durability,
}

/// When a committed write reaches the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    BeforeAnyoneSees,
    /// Watchers may see it first.
    BeforeAnswer,
    /// With the next write that is flushed, or after a short delay.
    Soon,
}

struct Shared {
    ready: OnceCell<()>,
    history: History,
    arrivals: Arrivals,
    unflushed: Notify,
    has_sweeps: watch::Sender<bool>,
    writes: HashMap<(&'static str, Verb), Counter>,
}

impl Store {
    pub fn open(path: &Path, registry: &mut Registry) -> std::result::Result<Self, Error> {
        let database = Database::open(path, MIGRATIONS)?;
        let (revision, has_sweeps) = database.read_blocking(|connection| {
            Ok((latest_revision(connection)?, sweep::any_saved(connection)?))
        })?;
        let shared = Shared {
            ready: OnceCell::new(),
            history: History::new(revision),
            arrivals: Arrivals::default(),
            unflushed: Notify::new(),
            has_sweeps: watch::Sender::new(has_sweeps),
            writes: write_counters(registry),
        };
        Ok(Self {
            database,
            shared: Arc::new(shared),
            durability: Durability::BeforeAnyoneSees,
        })
    }

    /// Makes the namespace `default` before the first request is answered, as `open` cannot wait.
    pub async fn ready(&self) -> Result<()> {
        let create = || {
            self.write(false, |transaction| {
                transaction.ensure_namespace(DEFAULT_NAMESPACE)
            })
        };
        self.shared.ready.get_or_try_init(create).await.copied()
    }

    pub fn with(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// Bounds what a power cut can take. Runs until it is dropped.
    pub async fn keep_flushing(&self) {
        const MOST_DELAY: Duration = Duration::from_millis(100);
        loop {
            self.shared.unflushed.notified().await;
            tokio::time::sleep(MOST_DELAY).await;
            if let Err(error) = self.database.flush().await {
                tracing::warn!("could not flush the objects to disk: {error}");
            }
        }
    }

    pub fn history(&self) -> &History {
        &self.shared.history
    }

    /// One look-up costs less than handing it to another thread.
    pub fn get(&self, key: &str) -> Result<Option<Record>> {
        Ok(self
            .database
            .read_blocking(|connection| Record::find(connection, key))?)
    }

    /// Keeps a new object's UID from counting as [absent](Self::absent).
    pub fn arrival(&self, uid: &str) -> Arrival {
        self.shared.arrivals.add(uid)
    }

    pub async fn absent(&self, mut uids: Vec<String>) -> std::result::Result<Vec<String>, Error> {
        /// Requests get their turn to read between the batches.
        const BATCH: usize = 200;
        // First, so that an object that stops arriving meanwhile is found in the database.
        uids.retain(|uid| !self.shared.arrivals.has(uid));
        // In the index's order, neighbours share its pages.
        uids.sort_unstable();
        let mut absent = Vec::new();
        for batch in uids.chunks(BATCH).map(<[String]>::to_vec) {
            let look = move |connection: &Connection| {
                let mut absent = Vec::new();
                for uid in batch {
                    if links::identity(connection, &uid)?.is_none() {
                        absent.push(uid);
                    }
                }
                Ok(absent)
            };
            absent.extend(self.database.read(look).await?);
        }
        Ok(absent)
    }

    /// Runs `change` atomically. A dry run goes through the same checks and stores nothing.
    pub async fn write<T: Send + 'static>(
        &self,
        dry_run: bool,
        change: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.transact(dry_run, DEPENDENTS_PER_REQUEST, change).await
    }

    /// Waits for unfinished deletions, and carries them on by one batch.
    pub async fn sweep_when_needed(&self) -> Result<()> {
        // The sender lives as long as `self`.
        let _ = self
            .shared
            .has_sweeps
            .subscribe()
            .wait_for(|any| *any)
            .await;
        self.transact(false, DEPENDENTS_PER_BATCH, |transaction| {
            transaction.resume_sweeps(DEPENDENTS_PER_BATCH)
        })
        .await
    }

    pub fn has_sweeps(&self) -> bool {
        *self.shared.has_sweeps.borrow()
    }

    /// A reader can see a commit just before the history does. This waits out that moment.
    pub async fn catch_up(&self, revision: u64) -> Result<()> {
        if self.history().latest() < revision {
            self.database.write(|_| Ok(())).await?;
        }
        if self.history().latest() < revision {
            return Err(Failure::expired(revision));
        }
        Ok(())
    }

    async fn transact<T: Send + 'static>(
        &self,
        dry_run: bool,
        dependents: usize,
        change: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = Arc::clone(&self.shared);
        let apply = move |connection: &Connection| {
            let mut transaction = Transaction::begin(connection, dry_run)?;
            let value = change(&mut transaction)?;
            let has_sweeps = transaction.sweep(dependents)?;
            Ok((value, transaction.finish()?, has_sweeps))
        };
        let announce = move |(value, changes, has_sweeps): (T, Vec<Change>, Option<bool>)| {
            for change in &changes {
                shared.writes[&(change.kind.plural, change.verb)].inc();
            }
            if let Some(has_sweeps) = has_sweeps {
                shared
                    .has_sweeps
                    .send_if_modified(|old| std::mem::replace(old, has_sweeps) != has_sweeps);
            }
            shared.history.append(changes);
            value
        };
        let flush = match self.durability {
            Durability::BeforeAnyoneSees => Flush::Now,
            Durability::BeforeAnswer | Durability::Soon => Flush::Later,
        };
        let result = self.database.write_then(flush, apply, announce).await?;
        match self.durability {
            Durability::BeforeAnyoneSees => {}
            Durability::BeforeAnswer => self.database.flush().await.map_err(Failure::internal)?,
            Durability::Soon => self.shared.unflushed.notify_one(),
        }
        result
    }
}

fn latest_revision(connection: &Connection) -> rusqlite::Result<u64> {
    let mut select = connection.prepare_cached("SELECT latest FROM revision")?;
    select
        .query_row([], |row| row.get(0))
        .map(i64::cast_unsigned)
}

/// The first key after all that start with `prefix`.
fn end_of(prefix: &str) -> String {
    format!("{prefix}{}", char::MAX)
}

fn write_counters(registry: &mut Registry) -> HashMap<(&'static str, Verb), Counter> {
    let family = Family::<[(&str, &str); 2], Counter>::default();
    registry.register(
        "proa_object_writes",
        "Committed writes of objects",
        family.clone(),
    );
    let mut counters = HashMap::new();
    for kind in kinds() {
        for (verb, name) in [
            (Verb::Create, "create"),
            (Verb::Update, "update"),
            (Verb::Delete, "delete"),
        ] {
            let counter = family.get_or_create_owned(&[("kind", kind.kind), ("verb", name)]);
            counters.insert((kind.plural, verb), counter);
        }
    }
    counters
}
