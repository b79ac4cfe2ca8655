//! One row for each step and epoch. A run's epoch is the number of its retries.

use std::collections::BTreeMap;

use jiff::Timestamp;
use proa_api::pipelines::{TaskRunStatus, Values};
use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};

use super::{Cached, History, cache};
use crate::Error;
use crate::sql::{self, ReadRow, from_json, to_json};

const MOST_MENTIONS: u32 = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub summary: Summary,
    pub detail: Detail,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    pub path: String,
    /// For display.
    pub name: String,
    /// Absent for a step that was never taken up.
    pub task_run: Option<String>,
    /// The epoch in which it ran. A retry keeps steps of earlier ones.
    pub made_in: u32,
    /// An earlier result was there, and could not be used.
    pub missed_cache: bool,
    pub status: TaskRunStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Started>,
}

/// Work that a step has started, such as an Experiment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Started {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Of an Experiment: the trial whose results the step passed on.
    pub best_trial: Option<String>,
    /// Of a ModelTask: the model's name.
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Detail {
    /// Long parameters are cut short.
    pub inputs: Values,
    pub outputs: Values,
    /// A digest of the step's definition and inputs.
    pub identity: String,
    /// The store's stamp of each output artifact that has files, by key.
    pub stamps: BTreeMap<String, String>,
    /// The keys of its logs, oldest first.
    pub logs: Vec<String>,
    /// The claims that it mounted or made, each with its UID if it was there.
    pub claims: BTreeMap<String, Option<String>>,
    /// The digests of the host's files and folders that it is known to read, by path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// It made those claims.
    pub makes_claim: bool,
    /// The keys of input artifacts that changed while it ran.
    pub spoiled: Vec<String>,
    /// When its next attempt is due.
    pub retry_time: Option<Timestamp>,
    /// A claim that it deleted in the ordinary course of the pipeline, not as an exit task.
    pub removed_claim: Option<String>,
}

/// A step that made or read an artifact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mention {
    pub run: String,
    pub path: String,
    pub is_output: bool,
}

impl History {
    /// Writes a step with its lineage and its cache entry, as one change. Not flushed.
    pub async fn write_step(
        &self,
        run: String,
        epoch: u32,
        step: Step,
        entry: Option<Cached>,
    ) -> Result<(), Error> {
        let statement =
            "INSERT OR REPLACE INTO steps (run, path, epoch, removed_claim, summary, detail)
            VALUES (?, ?, ?, ?, ?, ?)";
        let texts = (to_json(&step.summary), to_json(&step.detail));
        self.write_unflushed(move |db| {
            // A deleted run's worker may write once more before it stops.
            if !db
                .prepare_cached("SELECT 1 FROM runs WHERE uid = ? AND NOT deleted")?
                .exists([&run])?
            {
                return Ok(());
            }
            let Step { summary, detail } = &step;
            let claim = &detail.removed_claim;
            db.prepare_cached(statement)?.execute((
                &run,
                &summary.path,
                epoch,
                claim,
                texts.0,
                texts.1,
            ))?;
            trace(db, &run, &step)?;
            entry.map_or(Ok(()), |entry| cache::store(db, &run, &entry))
        })
        .await
    }

    pub async fn step(&self, run: String, epoch: u32, path: String) -> Result<Option<Step>, Error> {
        let query = "SELECT summary, detail FROM steps WHERE run = ? AND path = ? AND epoch = ?";
        sql::first(&self.database, query, (run, path, epoch), step).await
    }

    /// The last time before `epoch` that the step was taken up.
    pub async fn earlier_step(
        &self,
        run: String,
        epoch: u32,
        path: String,
    ) -> Result<Option<Step>, Error> {
        let query = "SELECT summary, detail FROM steps WHERE run = ? AND path = ? AND epoch < ?
            AND summary ->> 'taskRun' IS NOT NULL ORDER BY epoch DESC LIMIT 1";
        sql::first(&self.database, query, (run, path, epoch), step).await
    }

    /// Whether the run itself was done with `claim` before `epoch`: it deleted it in the ordinary
    /// course, and no step that mounts it has failed since.
    pub async fn is_done_with(
        &self,
        run: String,
        epoch: u32,
        claim: String,
    ) -> Result<bool, Error> {
        let query = "SELECT 1 FROM steps WHERE run = ?1 AND removed_claim = ?3 AND NOT EXISTS (
            SELECT 1 FROM steps, json_each(detail, '$.claims') WHERE run = ?1 AND epoch = ?2 - 1
            AND key = ?3 AND summary ->> '$.status.phase' IS NOT 'Succeeded')";
        sql::exists(&self.database, query, (run, epoch, claim)).await
    }

    /// At most `most` steps that were written after the position `after`, with their positions.
    pub async fn summaries(
        &self,
        run: String,
        epoch: u32,
        after: i64,
        most: u32,
    ) -> Result<Vec<(i64, Summary)>, Error> {
        self.page("", run, epoch, after, most, sql::json).await
    }

    /// As [`Self::summaries`], with the details.
    pub async fn steps(
        &self,
        run: String,
        epoch: u32,
        after: i64,
        most: u32,
    ) -> Result<Vec<(i64, Step)>, Error> {
        self.page(", detail", run, epoch, after, most, step).await
    }

    async fn page<T: Send + 'static>(
        &self,
        more_columns: &str,
        run: String,
        epoch: u32,
        after: i64,
        most: u32,
        read: ReadRow<T>,
    ) -> Result<Vec<(i64, T)>, Error> {
        let query = format!(
            "SELECT summary{more_columns}, position FROM steps
            WHERE run = ? AND epoch = ? AND position > ? ORDER BY position LIMIT ?"
        );
        self.database
            .read(move |db| {
                let mut query = db.prepare_cached(&query)?;
                let with_position = |row: &Row<'_>| Ok((row.get("position")?, read(row)?));
                (query.query_map((run, epoch, after, most), with_position)?).collect()
            })
            .await
    }

    /// The first steps in `namespace` that made or read `uri`, the makers first.
    pub async fn mentions(&self, namespace: String, uri: String) -> Result<Vec<Mention>, Error> {
        let query = "SELECT name, path, is_output FROM lineage JOIN runs ON uid = run
            WHERE uri = ? AND namespace = ? ORDER BY is_output DESC, runs.rowid LIMIT ?";
        let read = |row: &Row<'_>| {
            Ok(Mention {
                run: row.get(0)?,
                path: row.get(1)?,
                is_output: row.get(2)?,
            })
        };
        sql::all(&self.database, query, (uri, namespace, MOST_MENTIONS), read).await
    }

    /// Whether a step of `run` made or read `uri`.
    pub async fn mentions_artifact(&self, run: String, uri: String) -> Result<bool, Error> {
        let query = "SELECT 1 FROM lineage WHERE run = ? AND uri = ?";
        sql::exists(&self.database, query, (run, uri)).await
    }
}

fn step(row: &Row<'_>) -> rusqlite::Result<Step> {
    Ok(Step {
        summary: from_json(row, 0)?,
        detail: from_json(row, 1)?,
    })
}

fn trace(db: &Connection, run: &str, step: &Step) -> rusqlite::Result<()> {
    for (values, is_output) in [(&step.detail.inputs, false), (&step.detail.outputs, true)] {
        for artifact in values.artifacts.values().flatten() {
            db.prepare_cached("INSERT OR IGNORE INTO lineage VALUES (?, ?, ?, ?)")?
                .execute((run, &artifact.uri, &step.summary.path, is_output))?;
        }
    }
    Ok(())
}
