//! The end of a trial's log, kept when its job is deleted.

use std::collections::VecDeque;

use crate::{Error, Records, sql};

/// The last bytes of several logs, one after another.
pub struct LogEnd {
    bytes: VecDeque<u8>,
    most_bytes: usize,
}

impl LogEnd {
    pub fn new(most_bytes: usize) -> Self {
        Self {
            bytes: VecDeque::new(),
            most_bytes,
        }
    }

    /// Names the log that follows, on a line of its own.
    pub fn heading(&mut self, name: &str) {
        if self.bytes.back().is_some_and(|last| *last != b'\n') {
            self.bytes.push_back(b'\n');
        }
        self.bytes.extend(format!("==> {name} <==\n").bytes());
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.bytes.extend(chunk);
        self.bytes
            .drain(..self.bytes.len().saturating_sub(self.most_bytes));
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes.into()
    }
}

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
