//! The end of a trial's log, kept when its job is deleted.

use crate::{Error, Records, sql};

impl Records {
    /// Keeps `tail`, unless a longer one is kept: a repeat may find the Pods half deleted.
    pub async fn keep_log(&self, trial_uid: String, tail: Vec<u8>) -> Result<(), Error> {
        let statement = "INSERT INTO logs VALUES (?, ?)
            ON CONFLICT DO UPDATE SET tail = excluded.tail WHERE length(excluded.tail) > length(tail)";
        sql::execute(&self.database, statement, (trial_uid, tail)).await
    }

    pub async fn log(&self, trial_uid: String) -> Result<Option<Vec<u8>>, Error> {
        let query = "SELECT tail FROM logs WHERE trial = ?";
        sql::first(&self.database, query, [trial_uid], sql::plain).await
    }
}
