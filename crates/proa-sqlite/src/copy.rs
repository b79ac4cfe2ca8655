//! Copies databases that another process may be writing to, and adapts such a copy.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::backup::Backup;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::Error;

/// Less than a writer waits for its turn, so that none fails meanwhile.
const GATE_PATIENCE: Duration = Duration::from_secs(1);
const MOST_TRIES: usize = 60;

/// Copies each file into `folder`, all as they were at one instant.
pub fn copy_together(files: &[PathBuf], folder: &Path) -> Result<(), Error> {
    let mut tries = (1..MOST_TRIES).map(|_| snapshots(files));
    let snapshots = tries
        .find(|tried| !tried.as_ref().is_err_and(is_busy))
        .unwrap_or_else(|| snapshots(files))?;
    for (file, snapshot) in files.iter().zip(&snapshots) {
        let copy = || {
            let mut target = Connection::open(folder.join(file.file_name().unwrap_or_default()))?;
            Backup::new(snapshot, &mut target)?.run_to_completion(i32::MAX, Duration::ZERO, None)
        };
        copy().map_err(|cause| Error::sqlite(file, cause))?;
    }
    Ok(())
}

fn is_busy(error: &Error) -> bool {
    match error {
        Error::Sqlite { cause, .. } => cause.sqlite_error_code() == Some(ErrorCode::DatabaseBusy),
        _ => false,
    }
}

/// Holds every writer back until a read has begun on each file.
fn snapshots(files: &[PathBuf]) -> Result<Vec<Connection>, Error> {
    let begin = |start: &str| -> Result<Vec<Connection>, Error> {
        let open = |file: &PathBuf| {
            let connection = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.busy_timeout(GATE_PATIENCE)?;
            connection.execute_batch(start)?;
            connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
            Ok::<_, rusqlite::Error>(connection)
        };
        files
            .iter()
            .map(|file| open(file).map_err(|cause| Error::sqlite(file, cause)))
            .collect()
    };
    let _gates = begin("BEGIN IMMEDIATE")?;
    begin("BEGIN")
}

/// Replaces `old` with `new` in every text of a database that nothing else has open.
pub fn replace_text(file: &Path, old: &str, new: &str) -> Result<(), Error> {
    const COLUMNS: &str = "SELECT quote(tables.name), columns.name FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
        WHERE tables.type = 'table' AND columns.type IN ('TEXT', 'BLOB')";
    let replace = || {
        let db = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let columns: Vec<(String, String)> = db
            .prepare(COLUMNS)?
            .query_map([], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        for (table, column) in columns {
            let column = format!("\"{}\"", column.replace('"', "\"\""));
            let text = format!("replace(CAST({column} AS TEXT), ?1, ?2)");
            let same_type = format!("iif(typeof({column}) = 'blob', CAST({text} AS BLOB), {text})");
            db.execute(&format!("UPDATE {table} SET {column} = {same_type} WHERE instr(CAST({column} AS TEXT), ?1)"), [old, new])?;
        }
        Ok::<_, rusqlite::Error>(())
    };
    replace().map_err(|cause| Error::sqlite(file, cause))
}
