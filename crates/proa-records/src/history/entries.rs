//! What Kubeflow's clients file their runs under: experiments, pipelines and their versions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::History;
use super::blobs::add_uses;
use crate::Error;
use crate::sql::{self, to_json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shelf {
    #[default]
    Experiment,
    Pipeline,
    Version,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Entry {
    pub id: String,
    pub shelf: Shelf,
    pub namespace: String,
    /// A version's pipeline.
    pub parent: String,
    /// Unique among its siblings.
    pub name: String,
    pub display_name: String,
    pub description: String,
    pub created: Timestamp,
    pub is_archived: bool,
    pub tags: BTreeMap<String, String>,
    /// A version's text.
    pub digest: String,
    /// A version's parameters, with their defaults as text.
    pub parameters: Vec<(String, Option<String>)>,
    pub code_source_url: String,
    /// A pipeline's chosen version, in place of its newest.
    pub default_version: Option<String>,
}

impl History {
    /// Adds all of them, or none if a name is taken.
    pub async fn add_entries(&self, entries: Vec<Entry>) -> Result<bool, Error> {
        const SAME: &str = "SELECT 1 FROM catalog
            WHERE shelf = ? AND namespace = ? AND parent = ? AND name = ?";
        let add = move |db: &Connection| {
            for entry in &entries {
                let place = (
                    to_json(&entry.shelf),
                    &entry.namespace,
                    &entry.parent,
                    &entry.name,
                );
                if db.prepare(SAME)?.exists(place)? {
                    return Ok(false);
                }
            }
            for entry in &entries {
                let (shelf, body) = (to_json(&entry.shelf), to_json(entry));
                let row = (
                    &entry.id,
                    shelf,
                    &entry.namespace,
                    &entry.parent,
                    &entry.name,
                    body,
                );
                db.execute("INSERT INTO catalog VALUES (?, ?, ?, ?, ?, ?)", row)?;
                if entry.shelf == Shelf::Version {
                    add_uses(db, &entry.id, std::slice::from_ref(&entry.digest))?;
                }
            }
            Ok(true)
        };
        self.database.write(add).await
    }

    /// Its name and its place stay as they are.
    pub async fn update_entry(&self, entry: Entry) -> Result<(), Error> {
        let statement = "UPDATE catalog SET body = ? WHERE id = ?";
        sql::execute(&self.database, statement, (to_json(&entry), entry.id)).await
    }

    pub async fn entry(&self, shelf: Shelf, id: String) -> Result<Option<Entry>, Error> {
        let query = "SELECT body FROM catalog WHERE id = ? AND shelf = ?";
        sql::first(&self.database, query, (id, to_json(&shelf)), sql::json).await
    }

    /// Oldest first.
    pub async fn entries(
        &self,
        shelf: Shelf,
        namespace: String,
        parent: String,
    ) -> Result<Vec<Entry>, Error> {
        let query = "SELECT body FROM catalog WHERE shelf = ? AND namespace = ? AND parent = ? ORDER BY rowid";
        let place = (to_json(&shelf), namespace, parent);
        sql::all(&self.database, query, place, sql::json).await
    }

    /// The chosen version of a pipeline, or else its newest.
    pub async fn current_version(&self, pipeline: &Entry) -> Result<Option<Entry>, Error> {
        let query =
            "SELECT body FROM catalog WHERE parent = ? ORDER BY id IS ? DESC, rowid DESC LIMIT 1";
        let of = (pipeline.id.clone(), pipeline.default_version.clone());
        sql::first(&self.database, query, of, sql::json).await
    }

    /// A pipeline takes its versions with it.
    pub async fn remove_entry(&self, id: String) -> Result<(), Error> {
        const STATEMENTS: [&str; 2] = [
            "DELETE FROM blob_uses WHERE owner IN (SELECT id FROM catalog WHERE id = ?1 OR parent = ?1)",
            "DELETE FROM catalog WHERE id = ?1 OR parent = ?1",
        ];
        self.database
            .write(move |db| {
                STATEMENTS
                    .iter()
                    .try_for_each(|sql| db.execute(sql, [&id]).map(drop))
            })
            .await
    }
}
