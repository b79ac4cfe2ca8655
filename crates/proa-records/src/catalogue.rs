//! A tree of named records, each of a kind that its reader defines. The registry keeps its
//! projects, models and deployments here.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use proa_sqlite::Database;
use rusqlite::types::Value;
use rusqlite::{Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::sql::{self, from_json, to_json};

const MIGRATIONS: &[&str] = &["
    CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        shelf TEXT NOT NULL,
        parent INTEGER NOT NULL,
        name TEXT,
        is_open INTEGER NOT NULL,
        body TEXT NOT NULL,
        UNIQUE (shelf, name, parent)
    );
    CREATE INDEX children ON entries (parent, shelf);
    CREATE INDEX open ON entries (shelf) WHERE is_open;
"];

/// The parent of what has none.
pub const TOP: i64 = 0;

/// A kind of record.
pub trait Shelf: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &str;

    /// Whether something is left to do about it, after a restart too.
    fn is_open(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug)]
pub struct Entry<T> {
    pub id: i64,
    pub parent: i64,
    /// Unique among its parent's children of this kind, unless empty.
    pub name: String,
    pub body: T,
}

impl<T> Deref for Entry<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}

impl<T> DerefMut for Entry<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.body
    }
}

#[derive(Clone)]
pub struct Catalogue {
    database: Database,
}

impl Catalogue {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self {
            database: Database::open(path, MIGRATIONS)?,
        })
    }

    /// Adds a record, unless the name is taken. Gives the one that has the name now.
    pub async fn add<T: Shelf>(&self, parent: i64, name: &str, body: T) -> Result<Entry<T>, Error> {
        // The update changes nothing, and makes `RETURNING` give the row that was there.
        const ADD: &str = "
            INSERT INTO entries (shelf, parent, name, is_open, body) VALUES (?, ?, nullif(?, ''), ?, ?)
            ON CONFLICT DO UPDATE SET name = name
            RETURNING id, parent, name, body";
        let name = name.to_owned();
        (self.database)
            .write(move |db| {
                let values = params![T::NAME, parent, name, body.is_open(), to_json(&body)];
                db.prepare_cached(ADD)?.query_row(values, entry)
            })
            .await
    }

    /// Stores a changed record. One that was removed stays so.
    pub async fn save<T: Shelf>(&self, entry: &Entry<T>) -> Result<(), Error> {
        let values = (entry.is_open(), to_json(&entry.body), entry.id);
        let save = "UPDATE entries SET is_open = ?, body = ? WHERE id = ?";
        sql::execute(&self.database, save, values).await
    }

    /// Removes a record with all that is below it.
    pub async fn remove(&self, id: i64) -> Result<(), Error> {
        const REMOVE: &str = "
            WITH RECURSIVE below (id) AS (
                SELECT ? UNION ALL SELECT entries.id FROM entries JOIN below ON parent = below.id
            )
            DELETE FROM entries WHERE id IN below";
        sql::execute(&self.database, REMOVE, [id]).await
    }

    pub async fn get<T: Shelf>(&self, id: i64) -> Result<Option<Entry<T>>, Error> {
        Ok(self.select("id = ?", vec![id.into()]).await?.pop())
    }

    pub async fn child<T: Shelf>(
        &self,
        parent: i64,
        name: &str,
    ) -> Result<Option<Entry<T>>, Error> {
        let values = vec![parent.into(), name.to_owned().into()];
        Ok(self.select("parent = ? AND name = ?", values).await?.pop())
    }

    /// For a kind whose names are unique everywhere.
    pub async fn named<T: Shelf>(&self, name: &str) -> Result<Option<Entry<T>>, Error> {
        Ok(self
            .select("name = ?", vec![name.to_owned().into()])
            .await?
            .pop())
    }

    /// Oldest first.
    pub async fn children<T: Shelf>(&self, parent: i64) -> Result<Vec<Entry<T>>, Error> {
        self.select("parent = ?", vec![parent.into()]).await
    }

    /// Those that are [open](Shelf::is_open).
    pub async fn unfinished<T: Shelf>(&self) -> Result<Vec<Entry<T>>, Error> {
        self.select("is_open", Vec::new()).await
    }

    async fn select<T: Shelf>(
        &self,
        test: &str,
        mut values: Vec<Value>,
    ) -> Result<Vec<Entry<T>>, Error> {
        let query = format!(
            "SELECT id, parent, name, body FROM entries WHERE {test} AND shelf = ? ORDER BY id"
        );
        values.push(T::NAME.to_owned().into());
        (self.database)
            .read(move |db| {
                db.prepare_cached(&query)?
                    .query_map(rusqlite::params_from_iter(values), entry)?
                    .collect()
            })
            .await
    }
}

fn entry<T: Shelf>(row: &Row<'_>) -> rusqlite::Result<Entry<T>> {
    Ok(Entry {
        id: row.get(0)?,
        parent: row.get(1)?,
        name: row.get::<_, Option<String>>(2)?.unwrap_or_default(),
        body: from_json(row, 3)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Serialize, serde::Deserialize)]
    struct Note(u32);

    impl Shelf for Note {
        const NAME: &str = "note";

        fn is_open(&self) -> bool {
            self.0 == 0
        }
    }

    #[tokio::test]
    async fn names_are_unique_numbers_are_used_once_and_children_go_with_their_parent() {
        let folder = tempfile::tempdir().unwrap();
        let notes = Catalogue::open(&folder.path().join("notes.db")).unwrap();
        let first = notes.add(TOP, "a", Note(1)).await.unwrap();
        let again = notes.add(TOP, "a", Note(2)).await.unwrap();
        assert_eq!((again.id, again.0), (first.id, 1));

        let mut last = first.id;
        for _ in 0..2 {
            last = notes.add(first.id, "", Note(0)).await.unwrap().id;
        }
        assert_eq!(notes.unfinished::<Note>().await.unwrap().len(), 2);

        notes.remove(first.id).await.unwrap();
        assert!(notes.unfinished::<Note>().await.unwrap().is_empty());
        assert!(notes.add(TOP, "a", Note(1)).await.unwrap().id > last);
    }
}
