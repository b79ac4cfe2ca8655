//! Which Trials, Jobs and Pods a controller may still have work for. Controllers list only those,
//! so an engine's start does not grow with the trials that it has stored.
//!
//! A trial's objects are a family. It falls asleep whole, once all of them are over: a Job's
//! controller counts the Pods that have ended, and a Trial's clears its Job away.

use proa_api::{keys, work};
use rusqlite::{Connection, Result, params};
use serde_json::Value;

use super::links::Role;
use crate::kinds::Kind;
use crate::object::Json;

/// The family `?1`, whose Trial has the name `?2`. `?3` is the role of a label's link.
macro_rules! on_family {
    ($statement:literal) => {
        concat!(
            $statement,
            " family = ?1 AND key IN (SELECT key FROM links WHERE value = ?2 AND role = ?3 UNION ALL SELECT ?1)"
        )
    };
}
const RESTLESS: &str = on_family!("SELECT 1 FROM awake WHERE NOT is_over AND");
const SLEEP: &str = on_family!("DELETE FROM awake WHERE");

pub(super) fn may_sleep(kind: &Kind) -> bool {
    matches!(kind.kind, "Trial" | "Job" | "Pod")
}

#[derive(PartialEq)]
struct Standing<'a> {
    /// Names its family. Without one it never sleeps.
    trial: Option<&'a str>,
    is_over: bool,
}

/// None for an object that neither sleeps nor keeps others awake.
fn standing<'a>(kind: &Kind, object: &'a Value) -> Option<Standing<'a>> {
    let labels = object.at("metadata.labels");
    let trial = match kind.kind {
        "Trial" => Some(object.name()),
        _ => labels[keys::TRIAL_LABEL].as_str(),
    };
    // One that a controller deletes when it ends is not over until it has gone.
    let is_kept = match kind.kind {
        "Job" => {
            !labels[keys::RETAIN_LABEL].is_null()
                && object.at("spec.ttlSecondsAfterFinished").is_null()
        }
        _ => may_sleep(kind) || kind.kind == "Run",
    };
    (may_sleep(kind) || trial.is_some()).then(|| Standing {
        trial,
        is_over: is_kept && !object.is_terminating() && work::has_ended(kind.kind, object),
    })
}

/// Follows a change of the object at `key`, after its links have.
pub(super) fn note(
    connection: &Connection,
    kind: &Kind,
    key: &str,
    old: Option<&Value>,
    new: Option<&Value>,
) -> Result<()> {
    let namespace = new.or(old).map_or("", Json::namespace);
    let [old, new] = [old, new].map(|object| standing(kind, object?));
    if old == new {
        return Ok(());
    }
    let family = |trial: &str| format!("trials/{namespace}/{trial}");
    match &new {
        Some(new) => connection
            .prepare_cached("INSERT OR REPLACE INTO awake VALUES (?1, ?2, ?3)")?
            .execute(params![key, new.trial.map(family), new.is_over])?,
        None => connection
            .prepare_cached("DELETE FROM awake WHERE key = ?1")?
            .execute([key])?,
    };
    // Only a member that is over, or has gone, can let its family sleep.
    let settled = match new {
        Some(new) => new.trial.filter(|_| new.is_over),
        None => old.and_then(|old| old.trial),
    };
    if let Some(trial) = settled {
        let values = params![family(trial), trial, Role::Label as u8];
        if !connection.prepare_cached(RESTLESS)?.exists(values)? {
            connection.prepare_cached(SLEEP)?.execute(values)?;
        }
    }
    Ok(())
}
