//! Which runs exist, where their files are, and who still needs those files.

use std::collections::BTreeSet;

use proa_api::pipelines::Values;
use rusqlite::{Connection, OptionalExtension, Params, Row};

use super::History;
use super::blobs::add_uses;
use crate::Error;
use crate::sql::{self, to_json};

#[derive(Clone, Debug, PartialEq)]
pub struct RunRecord {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    /// A key of the artifact store, once the run has begun.
    pub folder: Option<String>,
    /// The folder goes with the run. One under a root that the user chose does not.
    pub owns_folder: bool,
}

const RECORDS: &str = "SELECT uid, namespace, name, folder, owns_folder FROM runs";

impl History {
    /// Notes a run and the blobs that it uses. Gives what was known of it before.
    ///
    /// A folder that is on record stays. Not flushed.
    pub async fn note_run(
        &self,
        run: RunRecord,
        blobs: Vec<String>,
    ) -> Result<Option<RunRecord>, Error> {
        let statement = "INSERT INTO runs (uid, namespace, name, folder, owns_folder)
            VALUES (?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET folder = excluded.folder, owns_folder = excluded.owns_folder
            WHERE folder IS NULL";
        self.write_unflushed(move |db| {
            let known = records(db, "uid = ?", [&run.uid])?.pop();
            add_uses(db, &run.uid, &blobs)?;
            let row = (
                run.uid,
                run.namespace,
                run.name,
                run.folder,
                run.owns_folder,
            );
            db.prepare_cached(statement)?.execute(row)?;
            Ok(known)
        })
        .await
    }

    pub async fn run(&self, uid: String) -> Result<Option<RunRecord>, Error> {
        let found = move |db: &Connection| records(db, "uid = ? AND NOT deleted", [uid]);
        Ok(self.database.read(found).await?.pop())
    }

    pub async fn run_uids(&self) -> Result<Vec<String>, Error> {
        let query = "SELECT uid FROM runs WHERE NOT deleted";
        sql::all(&self.database, query, (), sql::plain).await
    }

    /// Also flushes every step before it.
    pub async fn end_run(&self, uid: String, outputs: &Values) -> Result<(), Error> {
        let statement = "UPDATE runs SET ended = unixepoch(), outputs = ? WHERE uid = ?";
        sql::execute(&self.database, statement, (to_json(outputs), uid)).await
    }

    pub async fn run_outputs(&self, uid: String) -> Result<Option<Values>, Error> {
        let query = "SELECT outputs FROM runs WHERE uid = ? AND outputs IS NOT NULL";
        sql::first(&self.database, query, [uid], sql::json).await
    }

    /// Runs that ended over `seconds` ago, and whose TaskRuns still exist.
    pub async fn runs_with_old_objects(&self, seconds: i64) -> Result<Vec<RunRecord>, Error> {
        self.database
            .read(move |db| records(db, "ended < unixepoch() - ? AND NOT deleted", [seconds]))
            .await
    }

    pub async fn note_objects_removed(&self, uid: String) -> Result<(), Error> {
        let statement = "UPDATE runs SET ended = NULL WHERE uid = ?";
        self.write_unflushed(move |db| db.execute(statement, [uid]).map(drop))
            .await
    }

    /// Removes all that is known of a deleted run, but for where its files are.
    pub async fn forget_run(&self, uid: String) -> Result<(), Error> {
        const STATEMENTS: [&str; 6] = [
            "UPDATE runs SET deleted = 1, outputs = NULL WHERE uid = ?",
            "DELETE FROM steps WHERE run = ?",
            "DELETE FROM lineage WHERE run = ?",
            "DELETE FROM cache WHERE run = ?",
            "DELETE FROM holds WHERE holder = ?",
            "DELETE FROM blob_uses WHERE owner = ?",
        ];
        self.write_unflushed(move |db| {
            (STATEMENTS.iter())
                .try_for_each(|sql| db.prepare_cached(sql)?.execute([&uid]).map(drop))
        })
        .await
    }

    /// Keeps the folders of the runs in which `keys` lie, for as long as `holder` exists.
    /// Says whether none of them was already free to be removed. Not flushed.
    pub async fn hold(&self, holder: String, keys: Vec<String>) -> Result<bool, Error> {
        const OWNER: &str =
            "SELECT uid, deleted AND NOT EXISTS (SELECT 1 FROM holds WHERE owner = uid)
            FROM runs WHERE folder = ? AND uid != ?";
        self.write_unflushed(move |db| {
            let above = keys
                .iter()
                .flat_map(|key| key.match_indices('/').map(|(end, _)| &key[..end]));
            let mut is_in_time = true;
            for folder in above
                .chain(keys.iter().map(String::as_str))
                .collect::<BTreeSet<_>>()
            {
                let read = |row: &Row<'_>| <(String, bool)>::try_from(row);
                if let Some((owner, was_free)) = db
                    .prepare_cached(OWNER)?
                    .query_row((folder, &holder), read)
                    .optional()?
                {
                    db.prepare_cached("INSERT OR IGNORE INTO holds VALUES (?, ?)")?
                        .execute((&holder, owner))?;
                    is_in_time &= !was_free;
                }
            }
            Ok(is_in_time)
        })
        .await
    }

    /// The UIDs of the runs that use this one's files.
    pub async fn holders(&self, uid: String) -> Result<Vec<String>, Error> {
        let query = "SELECT holder FROM holds WHERE owner = ?";
        sql::all(&self.database, query, [uid], sql::plain).await
    }

    /// Deleted runs whose files no other run has taken over.
    pub async fn unneeded_runs(&self) -> Result<Vec<RunRecord>, Error> {
        let condition = "deleted AND NOT EXISTS (SELECT 1 FROM holds WHERE owner = uid)";
        (self.database.read(move |db| records(db, condition, []))).await
    }

    pub async fn note_files_removed(&self, uid: String) -> Result<(), Error> {
        let statement = "DELETE FROM runs WHERE uid = ? AND deleted";
        self.write_unflushed(move |db| db.execute(statement, [uid]).map(drop))
            .await
    }
}

fn records(db: &Connection, condition: &str, of: impl Params) -> rusqlite::Result<Vec<RunRecord>> {
    let read = |row: &Row<'_>| {
        Ok(RunRecord {
            uid: row.get(0)?,
            namespace: row.get(1)?,
            name: row.get(2)?,
            folder: row.get(3)?,
            owns_folder: row.get(4)?,
        })
    };
    let mut query = db.prepare_cached(&format!("{RECORDS} WHERE {condition}"))?;
    query.query_map(of, read)?.collect()
}
