//! Single statements, each run on its own, and JSON in columns.

use proa_sqlite::Database;
use rusqlite::types::{FromSql, Type};
use rusqlite::{OptionalExtension, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

pub type ReadRow<T> = fn(&Row<'_>) -> rusqlite::Result<T>;

/// Returns once the change is on the disk.
pub async fn execute(
    database: &Database,
    statement: &'static str,
    params: impl Params + Send + 'static,
) -> Result<(), Error> {
    database
        .write(move |db| db.prepare_cached(statement)?.execute(params).map(drop))
        .await
}

pub async fn exists(
    database: &Database,
    query: &'static str,
    params: impl Params + Send + 'static,
) -> Result<bool, Error> {
    database
        .read(move |db| db.prepare_cached(query)?.exists(params))
        .await
}

pub async fn first<T: Send + 'static>(
    database: &Database,
    query: &'static str,
    params: impl Params + Send + 'static,
    read: ReadRow<T>,
) -> Result<Option<T>, Error> {
    database
        .read(move |db| db.prepare_cached(query)?.query_row(params, read).optional())
        .await
}

pub async fn all<T: Send + 'static>(
    database: &Database,
    query: &'static str,
    params: impl Params + Send + 'static,
    read: ReadRow<T>,
) -> Result<Vec<T>, Error> {
    database
        .read(move |db| db.prepare_cached(query)?.query_map(params, read)?.collect())
        .await
}

/// Reads a row of one column.
pub fn plain<T: FromSql>(row: &Row<'_>) -> rusqlite::Result<T> {
    row.get(0)
}

/// Reads a row whose first column is JSON.
pub fn json<T: DeserializeOwned>(row: &Row<'_>) -> rusqlite::Result<T> {
    from_json(row, 0)
}

pub fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into())
    })
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records have only text keys")
}
