//! What outlasts a job: a trial's metrics and log, a pipeline's [`history`], and the
//! [`catalogue`] of models. Internal to proa.
//!
//! Invariants:
//! - Everything is keyed by a UID or a number that is used once, so a reused name inherits nothing.
//! - A method returns only after its change is durable, unless it says otherwise, and may be
//!   repeated.
//! - All SQL stays in this crate.

pub mod catalogue;
pub mod history;
mod live;
mod logs;
mod series;
mod sql;

use std::path::Path;

use proa_sqlite::Database;
use tokio::sync::broadcast;

pub use live::{Cursor, Tail};
pub use logs::LogEnd;
pub use proa_shim::collect::{Notes, Sample};
pub use proa_sqlite::Error;
pub use series::{Attempt, AttemptEnd, Report};

const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE attempts (
        id INTEGER PRIMARY KEY,
        trial TEXT NOT NULL,
        name TEXT NOT NULL,
        failed INTEGER NOT NULL DEFAULT 0,
        notes TEXT,
        UNIQUE (trial, name)
    );
    CREATE TABLE samples (
        attempt INTEGER NOT NULL,
        position INTEGER NOT NULL,
        name TEXT NOT NULL,
        value TEXT NOT NULL,
        microsecond INTEGER NOT NULL,
        PRIMARY KEY (attempt, position)
    ) WITHOUT ROWID;
    CREATE TABLE logs (trial TEXT PRIMARY KEY, tail BLOB NOT NULL);
",
    "ALTER TABLE attempts ADD ended INTEGER NOT NULL DEFAULT 0;",
    "ALTER TABLE attempts ADD kept INTEGER NOT NULL DEFAULT 0;",
];
/// A listener that is further behind learns only that it has missed something.
const MOST_NEWS: usize = 1024;

#[derive(Clone)]
pub struct Records {
    database: Database,
    /// The UID of each trial that gets samples.
    news: broadcast::Sender<String>,
}

impl Records {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self {
            database: Database::open(path, MIGRATIONS)?,
            news: broadcast::Sender::new(MOST_NEWS),
        })
    }

    /// The UID of every Trial that has something here.
    pub async fn trials(&self) -> Result<Vec<String>, Error> {
        let query = "SELECT trial FROM attempts UNION SELECT trial FROM logs";
        sql::all(&self.database, query, (), sql::plain).await
    }

    /// Removes everything about these Trials.
    pub async fn forget(&self, trial_uids: Vec<String>) -> Result<(), Error> {
        const STATEMENTS: [&str; 3] = [
            "DELETE FROM samples WHERE attempt IN (SELECT id FROM attempts WHERE trial = ?)",
            "DELETE FROM attempts WHERE trial = ?",
            "DELETE FROM logs WHERE trial = ?",
        ];
        self.database
            .write(move |db| {
                for uid in &trial_uids {
                    for statement in STATEMENTS {
                        db.prepare_cached(statement)?.execute([uid])?;
                    }
                }
                Ok(())
            })
            .await
    }
}
