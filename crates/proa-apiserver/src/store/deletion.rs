//! Deleting one object: at once, or by marking it until nothing holds it.

use serde_json::Value;

use super::{Record, Stored, Transaction};
use crate::kinds::{NAMESPACE, POD};
use crate::object::{DEFAULT_NAMESPACE, Json, now, seconds_of, timestamp};
use crate::status::{Failure, Result};

const FOREGROUND: &str = "foregroundDeletion";
const ORPHAN: &str = "orphan";

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub(crate) enum Propagation {
    Background,
    Foreground,
    Orphan,
}

impl Propagation {
    /// What the object's finalizers ask for.
    pub(super) fn of(object: &Value) -> Self {
        let has = |name| {
            object
                .finalizers()
                .iter()
                .any(|finalizer| finalizer == name)
        };
        match (has(ORPHAN), has(FOREGROUND)) {
            (true, _) => Self::Orphan,
            (false, true) => Self::Foreground,
            (false, false) => Self::Background,
        }
    }

    /// Leaves the object with this policy's finalizer, and not another policy's.
    pub(super) fn apply(self, object: &mut Value) {
        let others = object
            .finalizers()
            .iter()
            .filter(|name| *name != FOREGROUND && *name != ORPHAN);
        let own = match self {
            Self::Background => None,
            Self::Foreground => Some(FOREGROUND.into()),
            Self::Orphan => Some(ORPHAN.into()),
        };
        let finalizers: Vec<Value> = others.cloned().chain(own).collect();
        object
            .child("metadata")
            .set("finalizers", Some(finalizers).filter(|all| !all.is_empty()));
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Deletion {
    /// Absent, the object's finalizers decide.
    pub propagation: Option<Propagation>,
    pub grace_seconds: Option<i64>,
}

pub(crate) enum Deleted {
    Gone(Record),
    Marked(Record),
}

/// Whether the object stays until its dependents are deleted or let go.
pub(super) fn waits_for_dependents(object: &Value) -> bool {
    object.is_terminating()
        && (Propagation::of(object) != Propagation::Background || object["kind"] == NAMESPACE.kind)
}

impl Transaction<'_> {
    pub fn delete(&mut self, old: Stored, deletion: Deletion) -> Result<Deleted> {
        if is_permanent(&old) {
            return Err(Failure::forbidden(
                old.kind,
                DEFAULT_NAMESPACE,
                "this namespace always exists",
            ));
        }
        let mut object = old.object.clone();
        if let Some(propagation) = deletion.propagation {
            propagation.apply(&mut object);
        }
        mark(&mut object, grace_seconds(&old, deletion.grace_seconds));
        if *old.kind == NAMESPACE {
            object.child("status").set("phase", "Terminating");
        }
        if self.is_held(old.kind, &object)? {
            return self.update(old, object).map(Deleted::Marked);
        }
        let last = old.object.clone();
        self.remove(old, last).map(Deleted::Gone)
    }
}

pub(super) fn is_permanent(stored: &Stored) -> bool {
    *stored.kind == NAMESPACE && stored.object.name() == DEFAULT_NAMESPACE
}

/// Only a Pod that may have processes gets time to end them.
fn grace_seconds(stored: &Stored, asked: Option<i64>) -> i64 {
    let pod = &stored.object;
    let may_run = *stored.kind == POD
        && !pod.at("spec.nodeName").text().is_empty()
        && !matches!(pod.at("status.phase").text(), "Succeeded" | "Failed");
    let given = pod.at("metadata.deletionGracePeriodSeconds").as_i64();
    match asked
        .or(given)
        .or(pod.at("spec.terminationGracePeriodSeconds").as_i64())
    {
        Some(seconds) if may_run && seconds < 0 => 1,
        Some(seconds) if may_run => seconds,
        _ => 0,
    }
}

/// A second deletion can shorten the grace period, but not lengthen it.
fn mark(object: &mut Value, grace: i64) {
    let metadata = object.child("metadata");
    let given = metadata["deletionGracePeriodSeconds"].as_i64();
    let start = match seconds_of(&metadata["deletionTimestamp"]).zip(given) {
        Some((_, given)) if given <= grace => return,
        Some((deadline, given)) => deadline.saturating_sub(given),
        None => {
            metadata.set(
                "generation",
                metadata["generation"]
                    .as_i64()
                    .map(|generation| generation + 1),
            );
            now()
        }
    };
    metadata.set("deletionTimestamp", timestamp(start.saturating_add(grace)));
    metadata.set("deletionGracePeriodSeconds", grace);
}
