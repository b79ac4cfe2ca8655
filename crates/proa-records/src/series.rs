//! Metric samples, by attempt.
//!
//! Invariants:
//! - A collected sample is keyed by its position in its attempt's output, so reading
//!   that output again after a crash stores nothing twice.
//! - The samples of a failed attempt are stored, but never count.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row};

use crate::{Error, Notes, Records, Sample, sql};

/// The attempt under which samples that arrive over gRPC are kept.
const PUSHED: &str = "pushed";

/// Samples read from one attempt's output.
#[derive(Clone, Debug)]
pub struct Report {
    pub trial_uid: String,
    /// Tells one run of a container from the trial's others.
    pub attempt: String,
    /// The position of the first sample among all of the attempt's.
    pub first: u64,
    pub samples: Vec<Sample>,
    /// Given with the last samples. Any stored beyond them are dropped.
    pub end: Option<AttemptEnd>,
}

#[derive(Clone, Debug, Default)]
pub struct AttemptEnd {
    pub failed: bool,
    /// No other Pod of the trial runs, so whatever was pushed so far was this attempt's.
    pub alone: bool,
    pub notes: Notes,
}

/// What is known of an attempt whose end is told apart from its samples.
#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub name: String,
    /// [`Records::end_attempt`] was called for it.
    pub ended: bool,
    pub failed: bool,
}

impl Records {
    pub async fn report(&self, report: Report) -> Result<(), Error> {
        let trial_uid = report.trial_uid.clone();
        self.database
            .write(move |db| {
                let attempt = attempt_id(db, &report.trial_uid, &report.attempt)?;
                let after = put(db, attempt, report.first as i64, &report.samples)?;
                match &report.end {
                    Some(end) => close(db, attempt, after, &report, end),
                    None => Ok(()),
                }
            })
            .await?;
        self.announce(trial_uid);
        Ok(())
    }

    /// Appends samples that a program reported by itself.
    pub async fn push(&self, trial_uid: String, samples: Vec<Sample>) -> Result<(), Error> {
        self.append(trial_uid, PUSHED.into(), samples).await
    }

    /// As [`Records::push`], where the attempt that sent them is known.
    pub async fn append(
        &self,
        trial_uid: String,
        attempt: String,
        samples: Vec<Sample>,
    ) -> Result<(), Error> {
        let uid = trial_uid.clone();
        self.database
            .write(move |db| {
                let next = length(db, &uid, &attempt)?;
                put(db, attempt_id(db, &uid, &attempt)?, next, &samples).map(drop)
            })
            .await?;
        self.announce(trial_uid);
        Ok(())
    }

    /// The position after an attempt's last sample.
    pub async fn length(&self, trial_uid: String, attempt: String) -> Result<u64, Error> {
        let read = self
            .database
            .read(move |db| length(db, &trial_uid, &attempt));
        Ok(read.await?.unsigned_abs())
    }

    /// Makes the attempts that count now count for good, however they end.
    pub async fn keep(&self, trial_uid: String) -> Result<(), Error> {
        let statement = "UPDATE attempts SET kept = 1 WHERE trial = ? AND NOT failed";
        sql::execute(&self.database, statement, [trial_uid]).await
    }

    pub async fn attempts(&self, trial_uid: String) -> Result<Vec<Attempt>, Error> {
        let query = "SELECT name, ended, failed FROM attempts WHERE trial = ? ORDER BY id";
        let read = |row: &Row<'_>| {
            Ok(Attempt {
                name: row.get(0)?,
                ended: row.get(1)?,
                failed: row.get(2)?,
            })
        };
        sql::all(&self.database, query, [trial_uid], read).await
    }

    /// Records how an attempt ended, and leaves its samples alone. A failure is final.
    pub async fn end_attempt(
        &self,
        trial_uid: String,
        attempt: String,
        failed: bool,
    ) -> Result<(), Error> {
        let statement = "UPDATE attempts SET ended = 1, failed = failed OR (? AND NOT kept) WHERE trial = ? AND name = ?";
        sql::execute(&self.database, statement, (failed, trial_uid, attempt)).await
    }

    /// Shows `visit` every sample that counts, in order of arrival, without holding them all.
    pub async fn scan<State: Send + 'static>(
        &self,
        trial_uid: String,
        mut state: State,
        visit: fn(&mut State, Sample),
    ) -> Result<State, Error> {
        // A few samples cost less to read than to hand to another thread.
        let is_long = self.database.read_blocking(|db| {
            let query = "SELECT 1 FROM attempts JOIN samples ON attempt = id WHERE trial = ? LIMIT 1 OFFSET 100";
            db.prepare_cached(query)?.exists([&trial_uid])
        })?;
        let read = move |db: &Connection| {
            let mut attempts = db.prepare_cached(
                "SELECT id FROM attempts WHERE trial = ? AND NOT failed ORDER BY id",
            )?;
            let mut samples = db.prepare_cached(
                "SELECT name, value, microsecond FROM samples WHERE attempt = ? ORDER BY position",
            )?;
            for attempt in attempts.query_map([trial_uid], |row| row.get::<_, i64>(0))? {
                let mut rows = samples.query([attempt?])?;
                while let Some(row) = rows.next()? {
                    let time = Timestamp::from_microsecond(row.get(2)?).unwrap_or_default();
                    visit(
                        &mut state,
                        Sample {
                            name: row.get(0)?,
                            value: row.get(1)?,
                            time,
                        },
                    );
                }
            }
            Ok(state)
        };
        match is_long {
            true => self.database.read(read).await,
            false => self.database.read_blocking(read),
        }
    }

    /// The notes of the last attempt that counts and has any.
    pub async fn notes(&self, trial_uid: String) -> Result<Notes, Error> {
        let query = "SELECT notes FROM attempts WHERE trial = ? AND NOT failed AND notes NOTNULL ORDER BY id DESC";
        let stored: Option<String> =
            sql::first(&self.database, query, [trial_uid], sql::plain).await?;
        Ok(stored
            .and_then(|json| serde_json::from_str(&json).ok())
            .unwrap_or_default())
    }
}

fn length(db: &Connection, trial: &str, attempt: &str) -> rusqlite::Result<i64> {
    let query = "SELECT coalesce(max(position) + 1, 0) FROM samples
        WHERE attempt = (SELECT id FROM attempts WHERE trial = ? AND name = ?)";
    db.prepare_cached(query)?
        .query_row([trial, attempt], |row| row.get(0))
}

fn attempt_id(db: &Connection, trial: &str, name: &str) -> rusqlite::Result<i64> {
    let known = db
        .prepare_cached("SELECT id FROM attempts WHERE trial = ? AND name = ?")?
        .query_row([trial, name], |row| row.get(0))
        .optional()?;
    match known {
        Some(id) => Ok(id),
        None => db
            .prepare_cached("INSERT INTO attempts (trial, name) VALUES (?, ?)")?
            .insert([trial, name]),
    }
}

/// Gives the position after the last sample. A sample that is read again keeps its first time.
fn put(
    db: &Connection,
    attempt: i64,
    mut position: i64,
    samples: &[Sample],
) -> rusqlite::Result<i64> {
    let mut insert = db.prepare_cached(
        "INSERT INTO samples VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
         SET name = excluded.name, value = excluded.value, microsecond = excluded.microsecond
         WHERE name != excluded.name OR value != excluded.value",
    )?;
    for sample in samples {
        insert.execute((
            attempt,
            position,
            &sample.name,
            &sample.value,
            sample.time.as_microsecond(),
        ))?;
        position += 1;
    }
    Ok(position)
}

fn close(
    db: &Connection,
    attempt: i64,
    after: i64,
    report: &Report,
    end: &AttemptEnd,
) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM samples WHERE attempt = ? AND position >= ?")?
        .execute([attempt, after])?;
    if end.notes != Notes::default() {
        let notes = serde_json::json!(end.notes).to_string();
        db.prepare_cached("UPDATE attempts SET notes = ? WHERE id = ?")?
            .execute((notes, attempt))?;
    }
    // On a repeat, what has been pushed since belongs to a later attempt.
    let is_news = end.failed
        && db.execute(
            "UPDATE attempts SET failed = 1 WHERE id = ? AND NOT failed AND NOT kept",
            [attempt],
        )? == 1;
    if is_news && end.alone {
        db.execute(
            "UPDATE attempts SET failed = 1, name = name || '/' || ? WHERE trial = ? AND name = ? AND NOT kept",
            [&report.attempt, &report.trial_uid, PUSHED],
        )?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(values: &[&str]) -> Vec<Sample> {
        let sample = |value: &&str| Sample {
            name: "loss".into(),
            value: (*value).into(),
            time: Timestamp::UNIX_EPOCH,
        };
        values.iter().map(sample).collect()
    }

    fn report(attempt: &str, first: u64, values: &[&str], failed: Option<bool>) -> Report {
        let end = failed.map(|failed| AttemptEnd {
            failed,
            alone: true,
            notes: Notes::default(),
        });
        Report {
            trial_uid: "t".into(),
            attempt: attempt.into(),
            first,
            samples: samples(values),
            end,
        }
    }

    async fn values(records: &Records) -> Vec<String> {
        records
            .scan("t".into(), Vec::new(), |all, sample| all.push(sample.value))
            .await
            .unwrap()
    }

    #[tokio::test]
    async fn reading_output_again_stores_nothing_twice() {
        let folder = tempfile::tempdir().unwrap();
        let records = Records::open(&folder.path().join("series.db")).unwrap();
        records
            .report(report("a", 0, &["1", "2"], None))
            .await
            .unwrap();
        records
            .report(report("a", 0, &["1", "2", "3"], None))
            .await
            .unwrap();
        assert_eq!(values(&records).await, ["1", "2", "3"]);

        records
            .report(report("a", 0, &["9"], Some(false)))
            .await
            .unwrap();
        assert_eq!(
            values(&records).await,
            ["9"],
            "a rewritten file replaces the series"
        );

        records
            .forget(records.trials().await.unwrap())
            .await
            .unwrap();
        assert!(values(&records).await.is_empty() && records.trials().await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_failed_attempt_does_not_count() {
        let folder = tempfile::tempdir().unwrap();
        let records = Records::open(&folder.path().join("series.db")).unwrap();
        records.push("t".into(), samples(&["0.1"])).await.unwrap();
        records
            .report(report("a", 0, &["0"], Some(true)))
            .await
            .unwrap();
        records.push("t".into(), samples(&["6"])).await.unwrap();
        records
            .report(report("a", 0, &["0"], Some(true)))
            .await
            .unwrap();
        records
            .report(report("b", 0, &["5"], Some(false)))
            .await
            .unwrap();
        assert_eq!(values(&records).await, ["6", "5"]);
    }

    #[tokio::test]
    async fn a_tail_gives_each_value_once_and_starts_again_after_a_failure() {
        let folder = tempfile::tempdir().unwrap();
        let records = Records::open(&folder.path().join("series.db")).unwrap();
        let (mut news, mut cursor) = (records.news(), crate::Cursor::default());
        for (report, is_kept, starts_again, expected) in [
            (
                report("a", 0, &["1", "2"], None),
                false,
                false,
                &["1", "2"][..],
            ),
            (report("a", 1, &["2", "3"], None), false, false, &["3"]),
            (report("a", 3, &["4"], Some(true)), false, true, &[]),
            (report("b", 0, &["5"], None), false, false, &["5"]),
            (report("b", 1, &["6"], Some(true)), true, false, &["6"]),
        ] {
            if is_kept {
                records.keep("t".into()).await.unwrap();
            }
            records.report(report).await.unwrap();
            assert_eq!(news.try_recv().unwrap(), "t");
            let tail = records
                .tail("t".into(), "loss".into(), cursor)
                .await
                .unwrap();
            assert_eq!(tail.starts_again, starts_again);
            assert_eq!(tail.values, expected);
            cursor = tail.cursor;
        }
    }

    #[tokio::test]
    async fn a_failure_told_apart_is_final_and_covers_late_samples() {
        let folder = tempfile::tempdir().unwrap();
        let records = Records::open(&folder.path().join("series.db")).unwrap();
        let append =
            |attempt: &str, value| records.append("t".into(), attempt.into(), samples(&[value]));
        append("a", "1").await.unwrap();
        append("b", "2").await.unwrap();
        for (attempt, failed) in [("a", true), ("a", false), ("b", false)] {
            records
                .end_attempt("t".into(), attempt.into(), failed)
                .await
                .unwrap();
        }
        append("a", "3").await.unwrap();
        assert_eq!(values(&records).await, ["2"]);
        let attempts = records.attempts("t".into()).await.unwrap();
        let ends: Vec<_> = attempts
            .iter()
            .map(|found| (found.ended, found.failed))
            .collect();
        assert_eq!(ends, [(true, true), (true, false)]);
    }
}
