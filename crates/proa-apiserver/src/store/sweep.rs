//! Owner-based deletion, and the emptying of namespaces.
//!
//! A sweep walks the dependents of one UID in key order. What it does to each
//! follows from the owner's present state alone, so it can stop, be saved and
//! start again anywhere.
//!
//! Invariants:
//! - A commit handles a bounded number of dependents, and saves the rest of its sweeps.
//! - A dependent with another owner that stays is kept.

use std::collections::HashSet;

use rusqlite::{Connection, params};
use serde_json::Value;

use super::deletion::{is_permanent, waits_for_dependents};
use super::{Deletion, Propagation, Stored, Transaction, links};
use crate::kinds::{NAMESPACE, kinds};
use crate::object::Json;
use crate::status::Result;

pub(super) struct Sweep {
    uid: String,
    /// The key of the last dependent handled.
    after: String,
}

pub(super) fn any_saved(connection: &Connection) -> rusqlite::Result<bool> {
    connection
        .prepare_cached("SELECT 1 FROM sweeps")?
        .exists([])
}

impl Transaction<'_> {
    pub(super) fn start_sweep(&mut self, uid: &str) {
        self.sweeps.push(Sweep {
            uid: uid.into(),
            after: String::new(),
        });
    }

    pub(super) fn resume_sweeps(&mut self, most: usize) -> Result<()> {
        let sql = "DELETE FROM sweeps WHERE uid IN (SELECT uid FROM sweeps LIMIT ?1) RETURNING uid, after";
        let mut take = self.connection.prepare_cached(sql)?;
        let taken = take.query_map([most as i64], |row| {
            Ok(Sweep {
                uid: row.get(0)?,
                after: row.get(1)?,
            })
        })?;
        self.sweeps = taken.collect::<rusqlite::Result<_>>()?;
        self.took_sweeps = true;
        Ok(())
    }

    /// Handles up to `budget` dependents. Says whether saved sweeps remain, if that may have changed.
    pub(super) fn sweep(&mut self, mut budget: usize) -> Result<Option<bool>> {
        let mut unfinished = Vec::new();
        // Last in, first out: a dependent's own dependents go before its siblings do.
        while let Some(sweep) = self.sweeps.pop() {
            let owner = self.by_uid(&sweep.uid)?;
            if owner
                .as_ref()
                .is_some_and(|owner| !waits_for_dependents(&owner.object))
            {
                continue;
            }
            let next = match &owner {
                Some(owner) if *owner.kind == NAMESPACE => {
                    self.next_in_namespace(owner.object.name(), &sweep.after)?
                }
                _ => links::next_dependent(self.connection, &sweep.uid, &sweep.after)?,
            };
            match (next, owner) {
                (None, None) => {}
                _ if budget == 0 => unfinished.push(sweep),
                (None, Some(owner)) => {
                    budget -= 1;
                    self.release(owner)?;
                }
                (Some(key), owner) => {
                    budget -= 1;
                    let dependent = self.get(&key)?;
                    self.sweeps.push(Sweep {
                        uid: sweep.uid.clone(),
                        after: key,
                    });
                    if let Some(dependent) = dependent {
                        self.handle(dependent, &sweep.uid, owner.as_ref())?;
                    }
                }
            }
        }
        for sweep in &unfinished {
            let sql = "INSERT INTO sweeps VALUES (?1, ?2) ON CONFLICT DO UPDATE SET after = min(after, ?2)";
            self.connection
                .prepare_cached(sql)?
                .execute(params![sweep.uid, sweep.after])?;
        }
        let changed = self.took_sweeps || !unfinished.is_empty();
        Ok(changed.then(|| any_saved(self.connection)).transpose()?)
    }

    /// Deals with one dependent of `uid`, whose object is gone or waits for its dependents.
    fn handle(&mut self, dependent: Stored, uid: &str, owner: Option<&Stored>) -> Result<()> {
        let propagation = match owner {
            Some(owner) if *owner.kind == NAMESPACE => {
                return self.delete(dependent, Deletion::default()).map(drop);
            }
            Some(owner) => Propagation::of(&owner.object),
            None => Propagation::Background,
        };
        let references = dependent.object.owners();
        // This server cannot know that an owner of a kind that it does not store is gone.
        if references
            .iter()
            .any(|reference| reference["uid"] == uid && !is_served(reference))
            && owner.is_none()
        {
            return Ok(());
        }
        if propagation == Propagation::Orphan
            || is_permanent(&dependent)
            || self.has_staying_owner(references, uid)?
        {
            return self.disown(dependent, uid);
        }
        if let Some(owner) = owner
            && waits_for_dependents(&dependent.object)
            && self.descends_from(&owner.object, dependent.object.uid())?
        {
            // Owners in a circle would wait for each other for ever.
            return self.disown(dependent, uid);
        }
        let passes_down = propagation == Propagation::Foreground
            && links::next_dependent(self.connection, dependent.object.uid(), "")?.is_some();
        let deletion = Deletion {
            propagation: passes_down.then_some(propagation),
            grace_seconds: None,
        };
        self.delete(dependent, deletion).map(drop)
    }

    /// Lets an owner go on with its own deletion, once no dependent blocks it.
    fn release(&mut self, owner: Stored) -> Result<()> {
        if *owner.kind == NAMESPACE || !links::is_blocked(self.connection, owner.object.uid())? {
            let mut object = owner.object.clone();
            Propagation::Background.apply(&mut object);
            self.update(owner, object)?;
        }
        Ok(())
    }

    fn disown(&mut self, dependent: Stored, uid: &str) -> Result<()> {
        let mut object = dependent.object.clone();
        let others: Vec<Value> = object
            .owners()
            .iter()
            .filter(|owner| owner["uid"] != uid)
            .cloned()
            .collect();
        object.child("metadata").set(
            "ownerReferences",
            Some(others).filter(|all| !all.is_empty()),
        );
        self.update(dependent, object).map(drop)
    }

    fn has_staying_owner(&self, references: &[Value], besides: &str) -> Result<bool> {
        for reference in references
            .iter()
            .filter(|reference| reference["uid"] != besides)
        {
            let stays = match self.by_uid(reference["uid"].text())? {
                Some(owner) => {
                    !owner.object.is_terminating()
                        || Propagation::of(&owner.object) != Propagation::Foreground
                }
                None => !is_served(reference),
            };
            if stays {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn descends_from(&self, object: &Value, ancestor: &str) -> Result<bool> {
        let owner_uids = |object: &Value| -> Vec<String> {
            object
                .owners()
                .iter()
                .map(|owner| owner["uid"].text().into())
                .collect()
        };
        let (mut pending, mut seen) = (owner_uids(object), HashSet::new());
        while let Some(uid) = pending.pop() {
            if uid == ancestor {
                return Ok(true);
            }
            if seen.insert(uid.clone()) {
                pending.extend(
                    self.by_uid(&uid)?
                        .iter()
                        .flat_map(|owner| owner_uids(&owner.object)),
                );
            }
        }
        Ok(false)
    }

    fn by_uid(&self, uid: &str) -> Result<Option<Stored>> {
        links::identity(self.connection, uid)?.map_or(Ok(None), |identity| self.get(&identity.key))
    }
}

pub(super) fn is_served(reference: &Value) -> bool {
    kinds()
        .any(|kind| reference["kind"] == kind.kind && reference["apiVersion"] == kind.api_version())
}
