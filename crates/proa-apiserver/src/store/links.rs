//! The one index: from a UID or a label's value to the objects that mention it.
//!
//! Labels are indexed by value alone. A Pod's six labels and its owner hold only
//! three different values, so a write touches three pages of the index, not seven.
//! Whoever reads label links therefore checks the selector again.

use std::collections::BTreeSet;

use rusqlite::{Connection, OptionalExtension, Result, params};
use serde_json::Value;

use super::deletion;
use crate::object::Json;

/// The numbers are stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// The value is the object's UID. It holds while the object waits for its dependents.
    Identity = 0,
    /// The value is an owner's UID. It holds if it blocks that owner's deletion.
    Owner = 1,
    Label = 2,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Link<'a> {
    pub value: &'a str,
    pub role: Role,
    pub holds: bool,
}

pub(super) type Links<'a> = BTreeSet<Link<'a>>;

pub(super) fn of(object: &Value) -> Links<'_> {
    let link = |value, role, holds| Link { value, role, holds };
    let identity = link(
        object.uid(),
        Role::Identity,
        deletion::waits_for_dependents(object),
    );
    let owners = (object.owners().iter()).map(|owner| {
        link(
            owner["uid"].text(),
            Role::Owner,
            owner["blockOwnerDeletion"] == true,
        )
    });
    let labels = (object.at("metadata.labels").entries())
        .map(|(_, value)| link(value.text(), Role::Label, false));
    owners.chain(labels).chain([identity]).collect()
}

pub(super) fn replace(connection: &Connection, key: &str, old: &Links, new: &Links) -> Result<()> {
    for link in old.difference(new) {
        let mut delete = connection
            .prepare_cached("DELETE FROM links WHERE value = ?1 AND role = ?2 AND key = ?3")?;
        delete.execute(params![link.value, link.role as u8, key])?;
    }
    for link in new.difference(old) {
        let mut insert =
            connection.prepare_cached("INSERT OR REPLACE INTO links VALUES (?1, ?2, ?3, ?4)")?;
        insert.execute(params![link.value, link.role as u8, key, link.holds])?;
    }
    Ok(())
}

pub(super) struct Identity {
    pub key: String,
    pub waits_for_dependents: bool,
}

pub(super) fn identity(connection: &Connection, uid: &str) -> Result<Option<Identity>> {
    let mut select =
        connection.prepare_cached("SELECT key, holds FROM links WHERE value = ?1 AND role = ?2")?;
    let read = |row: &rusqlite::Row| {
        Ok(Identity {
            key: row.get(0)?,
            waits_for_dependents: row.get(1)?,
        })
    };
    select
        .query_row(params![uid, Role::Identity as u8], read)
        .optional()
}

/// The key of the owner's first dependent after `after`.
pub(super) fn next_dependent(
    connection: &Connection,
    owner: &str,
    after: &str,
) -> Result<Option<String>> {
    let mut select = connection.prepare_cached(
        "SELECT key FROM links WHERE value = ?1 AND role = ?2 AND key > ?3 ORDER BY key LIMIT 1",
    )?;
    select
        .query_row(params![owner, Role::Owner as u8, after], |row| row.get(0))
        .optional()
}

pub(super) fn is_blocked(connection: &Connection, owner: &str) -> Result<bool> {
    let mut select = connection
        .prepare_cached("SELECT 1 FROM links WHERE value = ?1 AND role = ?2 AND holds")?;
    select.exists(params![owner, Role::Owner as u8])
}

/// Of several label values, the one that the fewest objects in a range of keys have.
pub(super) fn rarest<'a>(
    connection: &Connection,
    values: Vec<&'a str>,
    after: &str,
    end: &str,
) -> Result<Option<&'a str>> {
    if values.len() < 2 {
        return Ok(values.first().copied());
    }
    let mut count = connection.prepare_cached(
        "SELECT count(*) FROM (
            SELECT 1 FROM links WHERE value = ?1 AND role = ?2 AND key > ?3 AND key < ?4 LIMIT 2000)",
    )?;
    let counted = values.into_iter().map(|value| {
        count.query_row(params![value, Role::Label as u8, after, end], |row| {
            Ok((row.get::<_, i64>(0)?, value))
        })
    });
    Ok(counted
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .min()
        .map(|(_, value)| value))
}
