//! Results that a later step may take over. An entry goes with the run that made it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use proa_api::pipelines::Values;
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::History;
use crate::Error;
use crate::sql::{self, to_json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cached {
    pub key: String,
    /// The same for this step in every run of its pipeline.
    pub step: String,
    /// What the key is made of, to say why another one differs.
    pub parts: BTreeMap<String, String>,
    pub run_name: String,
    pub made: Timestamp,
    pub outputs: Values,
    /// As [`super::Detail::stamps`].
    pub stamps: BTreeMap<String, String>,
    pub logs: Vec<String>,
}

impl History {
    /// The entry for `key`, or else the newest one for `step`.
    pub async fn nearest_cached(&self, key: String, step: String) -> Result<Option<Cached>, Error> {
        let find = |db: &Connection, condition: &str, value: String| {
            db.prepare_cached(&format!("SELECT body FROM cache WHERE {condition}"))?
                .query_row([value], sql::json)
                .optional()
        };
        self.database
            .read(move |db| match find(db, "key = ?", key)? {
                None => find(db, "step = ? ORDER BY rowid DESC LIMIT 1", step),
                exact => Ok(exact),
            })
            .await
    }

    /// Whether `run` has the newest entry of any step.
    pub async fn has_newest_result(&self, run: String) -> Result<bool, Error> {
        let query = "SELECT 1 FROM cache AS own WHERE run = ? AND rowid = (SELECT max(rowid) FROM cache WHERE step = own.step)";
        sql::exists(&self.database, query, [run]).await
    }
}

pub(super) fn store(db: &Connection, run: &str, entry: &Cached) -> rusqlite::Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO cache VALUES (?, ?, ?, ?)")?
        .execute((&entry.key, run, &entry.step, to_json(entry)))
        .map(drop)
}
