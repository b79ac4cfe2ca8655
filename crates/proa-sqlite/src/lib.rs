//! One SQLite file behind an asynchronous interface. Internal to proa.
//!
//! Invariants:
//! - A write resolves only after its commit, which reaches the disk first unless [`Flush::Later`].
//! - Commits reach the disk in order: a power cut loses none before one that it spares.
//! - Each write is atomic, although writes queued together share a commit.
//! - A read sees one snapshot, which holds every write that has resolved.
//! - A file from a newer schema is refused before anything is written to it.

mod connect;
mod copy;
#[cfg(test)]
mod tests;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rusqlite::{Connection, ErrorCode};
use tokio::sync::Semaphore;

pub use crate::copy::{copy_together, replace_text};
use crate::writer::Writer;

/// Reads that may run at once. Each holds a connection and its page cache.
const READERS: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("database {}: {cause}{}", path.display(), remedy(cause))]
    Sqlite {
        path: PathBuf,
        /// Shared, because one failed commit fails every write in it.
        cause: Arc<rusqlite::Error>,
    },
    #[error(
        "database {} has schema version {found}, but this proa reads up to {known}; \
         upgrade proa, or use another state directory",
        path.display()
    )]
    Newer {
        path: PathBuf,
        found: u32,
        known: usize,
    },
    #[error("database {}: cannot start its writer thread: {cause}", path.display())]
    Thread {
        path: PathBuf,
        cause: std::io::Error,
    },
    #[error("database {}: the operation panicked or was stopped", path.display())]
    Interrupted { path: PathBuf },
}

impl Error {
    fn sqlite(path: &Path, cause: impl Into<Arc<rusqlite::Error>>) -> Self {
        Self::Sqlite {
            path: path.to_owned(),
            cause: cause.into(),
        }
    }
}

/// SQLite's own words name neither the system's error nor what to do.
fn remedy(cause: &rusqlite::Error) -> &'static str {
    match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => "; free some space on its disk, and work goes on",
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            "; stop proa and restore the file from a backup, or move it and its `-wal` away to start without what it held"
        }
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => {
            "; check that it and its folder can be written, and the limit on open files"
        }
        Some(ErrorCode::SystemIoFailure) => "; check whether its disk is full or failing",
        _ => "",
    }
}

/// When a commit must be on the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Before the write resolves.
    Now,
    /// With the next commit that is flushed, or at [`Database::flush`]. Until then it survives
    /// the death of this process, and not a power cut.
    Later,
}

/// A handle to the file. Dropping the last one waits for the queued writes.
#[derive(Clone)]
pub struct Database(Arc<Shared>);

struct Shared {
    path: PathBuf,
    // Declared before the writer, which closes last and so folds the log into the file.
    idle_readers: Mutex<Vec<Connection>>,
    read_slots: Arc<Semaphore>,
    writer: Writer,
}

impl Database {
    /// Opens or creates the file, and applies the migrations that it lacks.
    ///
    /// `migrations` may only ever grow: the file records how many it has had.
    pub fn open(path: &Path, migrations: &[&str]) -> Result<Self, Error> {
        let connection = connect::for_writing(path, migrations)?;
        let writer = Writer::start(connection).map_err(|cause| Error::Thread {
            path: path.to_owned(),
            cause,
        })?;
        let shared = Arc::new(Shared {
            path: path.to_owned(),
            idle_readers: Mutex::default(),
            read_slots: Arc::new(Semaphore::new(READERS)),
            writer,
        });
        let mut all = open_databases();
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&shared));
        Ok(Self(shared))
    }

    /// Runs `change` atomically on the writer thread. An error undoes it.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.write_with(Flush::Now, change).await
    }

    /// Like [`write`](Self::write), with a say in when the commit reaches the disk.
    pub async fn write_with<T: Send + 'static>(
        &self,
        flush: Flush,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let result = self.write_then(flush, change, |value| value).await?;
        result.map_err(|cause| Error::sqlite(&self.0.path, cause))
    }

    /// Like [`write`](Self::write), with the caller's own error type, and passes
    /// the value through `committed`.
    ///
    /// `committed` runs once the change is committed, in
    /// commit order, even if this future was dropped after it was queued.
    pub async fn write_then<T: Send + 'static, U: Send + 'static, E: Send + 'static>(
        &self,
        flush: Flush,
        change: impl FnOnce(&Connection) -> Result<T, E> + Send + 'static,
        committed: impl FnOnce(T) -> U + Send + 'static,
    ) -> Result<Result<U, E>, Error> {
        match self.0.writer.submit(flush, change, committed).await {
            Some(result) => result.map_err(|cause| Error::sqlite(&self.0.path, cause)),
            None => Err(self.interrupted()),
        }
    }

    /// Brings every commit so far to the disk.
    pub async fn flush(&self) -> std::io::Result<()> {
        let mut log = self.0.path.clone().into_os_string();
        log.push("-wal");
        // SQLite holds no lock on its log, so closing a second handle to it releases none.
        tokio::task::spawn_blocking(move || std::fs::File::open(log)?.sync_data()).await?
    }

    /// Runs `query` on one snapshot, off the asynchronous threads.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let slot = Arc::clone(&self.0.read_slots).acquire_owned().await;
        let database = self.clone();
        tokio::task::spawn_blocking(move || {
            let _slot = slot;
            database.read_blocking(query)
        })
        .await
        .map_err(|_| self.interrupted())?
    }

    /// Runs `query` on one snapshot, on this thread. It never waits for the
    /// writer, so it suits start-up and look-ups that cost less than a thread hop.
    pub fn read_blocking<T>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        let attempt = || {
            let idle = self.idle_readers().pop();
            let connection = idle.map_or_else(|| connect::for_reading(&self.0.path), Ok)?;
            execute(&connection, "BEGIN")?;
            let result = query(&connection);
            execute(&connection, "ROLLBACK")?;
            let mut idle = self.idle_readers();
            if idle.len() < READERS {
                idle.push(connection);
            }
            result
        };
        attempt().map_err(|cause| Error::sqlite(&self.0.path, cause))
    }

    fn idle_readers(&self) -> MutexGuard<'_, Vec<Connection>> {
        let readers = self.0.idle_readers.lock();
        readers.unwrap_or_else(PoisonError::into_inner)
    }

    fn interrupted(&self) -> Error {
        Error::Interrupted {
            path: self.0.path.clone(),
        }
    }
}

/// Frees the page caches of every open database, and runs `then` on each writer's thread.
pub async fn shrink_all(then: fn()) {
    let all = Vec::from_iter(open_databases().iter().filter_map(Weak::upgrade));
    for database in all.into_iter().map(Database) {
        database.idle_readers().clear();
        let shrink = move |connection: &Connection| {
            then();
            connection.execute_batch("PRAGMA shrink_memory")
        };
        // A fault shows in the next write.
        let _ = database.write(shrink).await;
    }
}

fn open_databases() -> MutexGuard<'static, Vec<Weak<Shared>>> {
    static ALL: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

fn execute(connection: &Connection, sql: &str) -> rusqlite::Result<()> {
    connection.prepare_cached(sql)?.execute([]).map(drop)
}
