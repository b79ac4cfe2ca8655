//! Follows a metric while its trial runs, at a cost that grows only with what is new.

use std::collections::BTreeMap;

use rusqlite::Connection;
use tokio::sync::broadcast::Receiver;

use crate::{Error, Records};

const MOST_VALUES: usize = 10_000;

/// The next position to read in each attempt.
#[derive(Clone, Debug, Default)]
pub struct Cursor(BTreeMap<i64, i64>);

pub struct Tail {
    /// An attempt has failed, so the values that were given before no longer count.
    pub starts_again: bool,
    pub values: Vec<String>,
    pub has_more: bool,
    pub cursor: Cursor,
}

impl Records {
    /// Gives the UID of each trial that gets samples from now on.
    pub fn news(&self) -> Receiver<String> {
        self.news.subscribe()
    }

    pub(crate) fn announce(&self, trial_uid: String) {
        // Mostly nobody listens.
        let _ = self.news.send(trial_uid);
    }

    /// The next values of `metric` that count.
    pub async fn tail(
        &self,
        trial_uid: String,
        metric: String,
        cursor: Cursor,
    ) -> Result<Tail, Error> {
        self.database
            .read(move |db| tail(db, &trial_uid, &metric, cursor))
            .await
    }
}

fn tail(
    db: &Connection,
    trial: &str,
    metric: &str,
    Cursor(mut next): Cursor,
) -> rusqlite::Result<Tail> {
    let attempts: Vec<i64> = db
        .prepare_cached("SELECT id FROM attempts WHERE trial = ? AND NOT failed ORDER BY id")?
        .query_map([trial], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    let starts_again = next.keys().any(|known| !attempts.contains(known));
    if starts_again {
        next.clear();
    }
    let mut samples = db.prepare_cached(
        "SELECT position, iif(name = ?, value, NULL) FROM samples WHERE attempt = ? AND position >= ? ORDER BY position",
    )?;
    let mut values = Vec::new();
    for attempt in attempts {
        let position = next.entry(attempt).or_default();
        let mut rows = samples.query((metric, attempt, *position))?;
        while values.len() < MOST_VALUES
            && let Some(row) = rows.next()?
        {
            *position = row.get::<_, i64>(0)? + 1;
            values.extend(row.get::<_, Option<String>>(1)?);
        }
    }
    Ok(Tail {
        starts_again,
        has_more: values.len() == MOST_VALUES,
        values,
        cursor: Cursor(next),
    })
}
