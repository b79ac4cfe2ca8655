//! Changes to objects inside one commit.
//!
//! Invariants:
//! - An update that changes nothing writes nothing.
//! - An object that is being deleted goes with the change that releases it.
//! - Every namespaced object has a Namespace.

use rusqlite::{Connection, OptionalExtension, params};
use serde_json::{Value, json};

use super::history::{Change, Verb};
use super::links::{self, Role};
use super::sweep::{Sweep, is_served};
use super::{Record, Stored, awake, end_of, latest_revision};
use crate::kinds::{Kind, NAMESPACE, kinds};
use crate::object::{Json, MOST_BYTES};
use crate::rules;
use crate::status::{Failure, Result};

/// Lets an object at the size limit still be marked for deletion.
const ROOM_FOR_DELETION: usize = 1024;

pub(crate) struct Transaction<'a> {
    pub(super) connection: &'a Connection,
    /// Owners whose dependents need attention because of these changes.
    pub(super) sweeps: Vec<Sweep>,
    /// Whether saved sweeps were taken up.
    pub(super) took_sweeps: bool,
    dry_run: bool,
    revision: u64,
    changes: Vec<Change>,
}

impl<'a> Transaction<'a> {
    pub(super) fn begin(connection: &'a Connection, dry_run: bool) -> Result<Self> {
        let revision = latest_revision(connection)?;
        Ok(Self {
            connection,
            sweeps: Vec::new(),
            took_sweeps: false,
            dry_run,
            revision,
            changes: Vec::new(),
        })
    }

    pub(super) fn finish(self) -> Result<Vec<Change>> {
        if !self.changes.is_empty() {
            let mut update = self
                .connection
                .prepare_cached("UPDATE revision SET latest = ?1")?;
            update.execute([self.revision.cast_signed()])?;
        }
        Ok(self.changes)
    }

    pub fn get(&self, key: &str) -> Result<Option<Stored>> {
        Record::find(self.connection, key)?
            .map(Stored::new)
            .transpose()
    }

    /// Whether `stored`, read earlier, is still the latest version.
    pub fn is_current(&self, stored: &Stored) -> Result<bool> {
        let mut select = self
            .connection
            .prepare_cached("SELECT 1 FROM objects WHERE key = ?1 AND revision = ?2")?;
        Ok(select.exists(params![
            stored.record.key,
            stored.record.revision.cast_signed()
        ])?)
    }

    pub fn create(&mut self, kind: &'static Kind, mut object: Value) -> Result<Record> {
        if kind.namespaced {
            self.enter_namespace(kind, &object)?;
        }
        let key = kind.key(object.namespace(), object.name());
        if self.is_terminating(&key)?.is_some() {
            return Err(Failure::already_exists(kind, object.name()));
        }
        let record = self.next_version(key, &mut object)?;
        check_size(&record, 0)?;
        if !self.dry_run {
            let sql =
                "INSERT INTO objects (key, revision, terminating, json) VALUES (?1, ?2, 0, ?3)";
            let values = params![record.key, record.revision.cast_signed(), &*record.json];
            self.connection.prepare_cached(sql)?.execute(values)?;
            self.relink(kind, &record.key, None, Some(&object))?;
            self.changes.push(Change {
                kind,
                verb: Verb::Create,
                record: record.clone(),
                previous: None,
            });
        }
        Ok(record)
    }

    pub fn update(&mut self, old: Stored, mut object: Value) -> Result<Record> {
        if object.is_terminating() && !self.is_held(old.kind, &object)? {
            return self.remove(old, object);
        }
        if object == old.object {
            return Ok(old.record);
        }
        let record = self.next_version(old.record.key.clone(), &mut object)?;
        check_size(
            &record,
            if object.is_terminating() {
                ROOM_FOR_DELETION
            } else {
                0
            },
        )?;
        if !self.dry_run {
            let sql =
                "UPDATE objects SET revision = ?2, terminating = ?3, json = ?4 WHERE key = ?1";
            let values = params![
                record.key,
                record.revision.cast_signed(),
                object.is_terminating(),
                &*record.json
            ];
            self.connection.prepare_cached(sql)?.execute(values)?;
            self.relink(old.kind, &record.key, Some(&old.object), Some(&object))?;
            let previous = Some(old.record);
            self.changes.push(Change {
                kind: old.kind,
                verb: Verb::Update,
                record: record.clone(),
                previous,
            });
        }
        Ok(record)
    }

    /// Removes the object. Watchers see `last` as its final state.
    pub(super) fn remove(&mut self, old: Stored, mut last: Value) -> Result<Record> {
        let record = self.next_version(old.record.key.clone(), &mut last)?;
        if !self.dry_run {
            self.connection
                .prepare_cached("DELETE FROM objects WHERE key = ?1")?
                .execute([&record.key])?;
            self.relink(old.kind, &record.key, Some(&old.object), None)?;
            self.start_sweep(last.uid());
            if old.kind.namespaced {
                self.leave_namespace(last.namespace())?;
            }
            let previous = Some(old.record);
            self.changes.push(Change {
                kind: old.kind,
                verb: Verb::Delete,
                record: record.clone(),
                previous,
            });
        }
        Ok(record)
    }

    /// Whether something keeps an object that is being deleted.
    pub(super) fn is_held(&self, kind: &Kind, object: &Value) -> Result<bool> {
        Ok(!object.finalizers().is_empty()
            || object.at("metadata.deletionGracePeriodSeconds").as_i64() > Some(0)
            || (*kind == NAMESPACE && self.next_in_namespace(object.name(), "")?.is_some()))
    }

    /// The key of the namespace's first object after `after`.
    pub(super) fn next_in_namespace(&self, namespace: &str, after: &str) -> Result<Option<String>> {
        let sql = "SELECT key FROM objects WHERE key > ?1 AND key < ?2 ORDER BY key LIMIT 1";
        let mut select = self.connection.prepare_cached(sql)?;
        let mut firsts = Vec::new();
        for kind in kinds().filter(|kind| kind.namespaced) {
            let prefix = kind.prefix(Some(namespace));
            let range = params![after.max(&prefix), end_of(&prefix)];
            firsts.extend(
                select
                    .query_row(range, |row| row.get::<_, String>(0))
                    .optional()?,
            );
        }
        Ok(firsts.into_iter().min())
    }

    pub(super) fn ensure_namespace(&mut self, name: &str) -> Result<()> {
        if self.is_terminating(&NAMESPACE.key("", name))?.is_none() {
            let mut namespace =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            rules::initialise(&NAMESPACE, &mut namespace);
            self.create(&NAMESPACE, namespace)?;
        }
        Ok(())
    }

    fn enter_namespace(&mut self, kind: &Kind, object: &Value) -> Result<()> {
        let namespace = object.namespace();
        match self.is_terminating(&NAMESPACE.key("", namespace))? {
            Some(false) => Ok(()),
            None => self.ensure_namespace(namespace),
            Some(true) => {
                let why =
                    format!("the namespace {namespace} is being deleted; wait until it is gone");
                Err(Failure::forbidden(kind, object.name(), why))
            }
        }
    }

    fn leave_namespace(&mut self, name: &str) -> Result<()> {
        let key = NAMESPACE.key("", name);
        if self.is_terminating(&key)? == Some(true)
            && self.next_in_namespace(name, "")?.is_none()
            && let Some(namespace) = self.get(&key)?
        {
            self.start_sweep(namespace.object.uid());
        }
        Ok(())
    }

    /// `None` if there is no such object.
    fn is_terminating(&self, key: &str) -> Result<Option<bool>> {
        let mut select = self
            .connection
            .prepare_cached("SELECT terminating FROM objects WHERE key = ?1")?;
        Ok(select.query_row([key], |row| row.get(0)).optional()?)
    }

    fn next_version(&mut self, key: String, object: &mut Value) -> Result<Record> {
        if !self.dry_run {
            self.revision += 1;
            object
                .child("metadata")
                .set("resourceVersion", self.revision.to_string());
        }
        let json = serde_json::to_vec(object).map_err(Failure::internal)?;
        // The history counts lengths, so spare capacity must not linger.
        Ok(Record {
            key,
            revision: self.revision,
            json: json.into_boxed_slice().into(),
        })
    }

    /// Updates the indexes, and starts the sweeps that the difference calls for.
    fn relink(
        &mut self,
        kind: &Kind,
        key: &str,
        old: Option<&Value>,
        new: Option<&Value>,
    ) -> Result<()> {
        let owners = new.map(Json::owners).unwrap_or_default();
        let is_collected = |uid: &str| {
            owners
                .iter()
                .any(|owner| owner["uid"] == uid && is_served(owner))
        };
        let [old_links, new_links] =
            [old, new].map(|object| object.map(links::of).unwrap_or_default());
        links::replace(self.connection, key, &old_links, &new_links)?;
        awake::note(self.connection, kind, key, old, new)?;
        for added in new_links.difference(&old_links) {
            let needs_sweep = match added.role {
                Role::Identity => added.holds,
                Role::Owner => links::identity(self.connection, added.value)?.map_or_else(
                    || is_collected(added.value),
                    |owner| owner.waits_for_dependents,
                ),
                Role::Label => false,
            };
            if needs_sweep {
                self.start_sweep(added.value);
            }
        }
        for released in old_links
            .difference(&new_links)
            .filter(|link| link.role == Role::Owner && link.holds)
        {
            if links::identity(self.connection, released.value)?
                .is_some_and(|owner| owner.waits_for_dependents)
                && !links::is_blocked(self.connection, released.value)?
            {
                self.start_sweep(released.value);
            }
        }
        Ok(())
    }
}

fn check_size(record: &Record, allowance: usize) -> Result<()> {
    if record.json.len() > MOST_BYTES + allowance {
        return Err(Failure::too_large("the object"));
    }
    Ok(())
}
