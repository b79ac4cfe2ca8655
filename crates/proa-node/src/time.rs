//! Times, and waiting for them.

use jiff::{SignedDuration, Timestamp};

/// Sleeps until `time`, or for ever without one.
pub async fn sleep_until(time: Option<Timestamp>) {
    match time {
        Some(time) => {
            let left = Timestamp::now().duration_until(time);
            tokio::time::sleep(left.try_into().unwrap_or_default()).await
        }
        None => std::future::pending().await,
    }
}

/// As [`sleep_until`], for a pause that a change of the time of day must not stretch.
pub async fn pause_until(end: Option<tokio::time::Instant>) {
    match end {
        Some(end) => tokio::time::sleep_until(end).await,
        None => std::future::pending().await,
    }
}

/// `seconds` after `start`, or the end of time.
pub fn after(start: Timestamp, seconds: i64) -> Timestamp {
    start
        .checked_add(SignedDuration::from_secs(seconds.max(0)))
        .unwrap_or(Timestamp::MAX)
}

/// A time as objects store it: to the second.
pub fn stamp(time: Timestamp) -> String {
    format!("{time:.0}")
}
