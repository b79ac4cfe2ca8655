//! The stamps of artifacts, which a copy of their files does not keep.

use std::collections::BTreeMap;

use super::History;
use crate::{Error, sql};

impl History {
    /// Each key of the store with a stamp that is on record for it.
    pub async fn stamps(&self) -> Result<Vec<(String, String)>, Error> {
        let query = "SELECT DISTINCT key, value FROM steps, json_each(detail, '$.stamps')";
        sql::all(&self.database, query, (), |row| row.try_into()).await
    }

    /// Replaces each stamp that `fresh` has a new one for.
    pub async fn restamp(&self, fresh: BTreeMap<String, String>) -> Result<(), Error> {
        self.database
            .write(move |db| {
                db.execute("CREATE TEMP TABLE fresh (old TEXT PRIMARY KEY, new TEXT)", [])?;
                for pair in fresh {
                    db.prepare_cached("INSERT INTO fresh VALUES (?, ?)")?.execute(pair)?;
                }
                for (table, column) in [("steps", "detail"), ("cache", "body")] {
                    let stamps = format!(
                        "SELECT json_group_object(each.key, coalesce(new, value))
                        FROM json_each({column}, '$.stamps') AS each LEFT JOIN fresh ON old = value"
                    );
                    db.execute(&format!("UPDATE {table} SET {column} = json_set({column}, '$.stamps', json(({stamps})))"), [])?;
                }
                db.execute("DROP TABLE fresh", []).map(drop)
            })
            .await
    }
}
