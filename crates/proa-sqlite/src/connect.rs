//! Opens connections, and brings the schema up to date in one transaction.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use crate::Error;

const CACHED_STATEMENTS: usize = 48;

// Cache sizes are in KiB. The system's file cache does the rest, at no cost to our memory.
const WRITER_SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 16777216;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -1024;";
const READER_SETTINGS: &str = "PRAGMA cache_size = -256;";

pub(crate) fn for_writing(path: &Path, migrations: &[&str]) -> Result<Connection, Error> {
    let failed = |cause| Error::sqlite(path, cause);
    let access = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
    let mut connection = open(path, access).map_err(failed)?;
    let found: u32 = connection
        .pragma_query_value(None, "user_version", |row| row.get(0))
        .map_err(failed)?;
    let missing = migrations.get(found as usize..).ok_or(Error::Newer {
        path: path.to_owned(),
        found,
        known: migrations.len(),
    })?;
    connection.execute_batch(WRITER_SETTINGS).map_err(failed)?;
    migrate(&mut connection, found, missing).map_err(failed)?;
    Ok(connection)
}

pub(crate) fn for_reading(path: &Path) -> rusqlite::Result<Connection> {
    let connection = open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.execute_batch(READER_SETTINGS)?;
    Ok(connection)
}

fn open(path: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    Ok(connection)
}

fn migrate(connection: &mut Connection, applied: u32, missing: &[&str]) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    for (version, sql) in (applied + 1..).zip(missing) {
        transaction.execute_batch(sql)?;
        transaction.pragma_update(None, "user_version", version)?;
    }
    transaction.commit()
}
