//! The end of a trial's log, kept when its job is deleted.

use rusqlite::OptionalExtension;

use crate::{Error, Records};

impl Records {
    /// Keeps `tail`, unless a longer one is kept: a repeat may find the Pods half deleted.
    pub async fn keep_log(&self, trial_uid: String, tail: Vec<u8>) -> Result<(), Error> {
        let statement = "INSERT INTO logs VALUES (?, ?)
            ON CONFLICT DO UPDATE SET tail = excluded.tail WHERE length(excluded.tail) > length(tail)";
        self.database
            .write(move |db| {
                db.prepare_cached(statement)?
                    .execute((trial_uid, tail))
                    .map(drop)
            })
            .await
    }

    pub async fn log(&self, trial_uid: String) -> Result<Option<Vec<u8>>, Error> {
        let query = "SELECT tail FROM logs WHERE trial = ?";
        self.database
            .read(move |db| {
                db.query_row(query, [trial_uid], |row| row.get(0))
                    .optional()
            })
            .await
    }
}
