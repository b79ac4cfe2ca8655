//! Listing, one bounded page at a time.
//!
//! Later pages show the objects as they were at the first, by undoing what the
//! history holds. If it has moved on, they show the present instead of failing.
//! A watch from that list's revision then expires, so no watcher goes back in time.

use std::sync::Arc;

use rusqlite::{Connection, params};

use super::links::{self, Role};
use super::{Record, Store, awake, end_of, latest_revision};
use crate::kinds::{Kind, POD};
use crate::selector::Selector;
use crate::status::Result;

/// A page ends with the object that takes it past this size.
const PAGE_BYTES: usize = 2 << 20;

const BY_KEY: &str =
    "SELECT key, revision, json FROM objects WHERE key > ?1 AND key < ?2 ORDER BY key";
const BY_LABEL: &str = "
    SELECT links.key, revision, json FROM links CROSS JOIN objects ON objects.key = links.key
    WHERE links.key > ?1 AND links.key < ?2 AND value = ?3 AND role = ?4 ORDER BY links.key";
const AWAKE: &str = "
    SELECT awake.key, revision, json FROM awake CROSS JOIN objects ON objects.key = awake.key
    WHERE awake.key > ?1 AND awake.key < ?2 ORDER BY awake.key";

/// Which objects a list, a watch or a deletion is about.
pub(crate) struct Scope {
    pub kind: &'static Kind,
    prefix: String,
    /// Set where the selector allows only one key.
    only_key: Option<String>,
    selector: Selector,
    skips_sleepers: bool,
}

impl Scope {
    pub fn new(kind: &'static Kind, namespace: Option<&str>, selector: Selector) -> Self {
        let prefix = kind.prefix(namespace);
        let name = selector
            .required_name()
            .filter(|_| namespace.is_some() || !kind.namespaced);
        // Only a Pod that has ended can be asleep.
        let ends = ["Succeeded", "Failed"];
        let wants_no_ended_pod = *kind == POD
            && ends
                .iter()
                .all(|end| selector.rules_out("status.phase", end));
        Self {
            kind,
            only_key: name.map(|name| format!("{prefix}{name}")),
            prefix,
            skips_sleepers: wants_no_ended_pod,
            selector,
        }
    }

    /// Its lists leave out what is [asleep](awake). Its watches miss no change.
    pub fn without_sleepers(mut self) -> Self {
        self.skips_sleepers = awake::may_sleep(self.kind);
        self
    }

    pub fn holds(&self, record: &Record) -> bool {
        record.key.starts_with(&self.prefix)
            && self.only_key.as_ref().is_none_or(|key| *key == record.key)
            && self.selector.matches(&record.json)
    }
}

/// Where a list goes on.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Cursor {
    pub revision: u64,
    pub after: String,
}

pub(crate) struct Page {
    pub revision: u64,
    pub records: Vec<Record>,
    pub next: Option<Cursor>,
}

impl Store {
    /// Up to `limit` objects in key order. A page may be short, or empty, and not be the last.
    pub async fn page(
        &self,
        scope: &Arc<Scope>,
        cursor: Option<Cursor>,
        limit: usize,
    ) -> Result<Page> {
        let after = cursor
            .as_ref()
            .map_or("", |cursor| &cursor.after)
            .max(&scope.prefix)
            .to_owned();
        let (shared_scope, start) = (Arc::clone(scope), after.clone());
        let mut page = self
            .database
            .read(move |connection| read(connection, &shared_scope, &start, limit))
            .await?;
        if let Some(cursor) = cursor.filter(|cursor| cursor.revision < page.revision) {
            self.catch_up(page.revision).await?;
            self.rewind(&mut page, scope, &after, cursor.revision, limit);
        }
        Ok(page)
    }

    fn rewind(&self, page: &mut Page, scope: &Scope, after: &str, revision: u64, limit: usize) {
        let mut last = page.next.take().map(|next| next.after);
        let in_page = |key: &str| key > after && last.as_deref().is_none_or(|last| key <= last);
        let earlier = self.history().versions_at(scope.kind, revision, in_page);
        page.records
            .retain(|record| !earlier.contains_key(&record.key));
        page.records.extend(
            earlier
                .into_values()
                .flatten()
                .filter(|record| scope.holds(record)),
        );
        page.records.sort_by(|a, b| a.key.cmp(&b.key));
        if page.records.len() > limit {
            page.records.truncate(limit);
            last = page.records.last().map(|record| record.key.clone());
        }
        page.revision = revision;
        page.next = last.map(|after| Cursor { revision, after });
    }
}

fn read(
    connection: &Connection,
    scope: &Scope,
    after: &str,
    limit: usize,
) -> rusqlite::Result<Page> {
    let mut page = Page {
        revision: latest_revision(connection)?,
        records: Vec::new(),
        next: None,
    };
    if let Some(key) = &scope.only_key {
        page.records.extend(
            Record::find(connection, key)?
                .filter(|record| key.as_str() > after && scope.holds(record)),
        );
        return Ok(page);
    }
    let end = end_of(&scope.prefix);
    let value = links::rarest(
        connection,
        scope.selector.required_values().collect(),
        after,
        &end,
    )?;
    let mut select = connection.prepare_cached(match value {
        Some(_) => BY_LABEL,
        None if scope.skips_sleepers => AWAKE,
        None => BY_KEY,
    })?;
    let mut rows = match value {
        Some(value) => select.query(params![after, end, value, Role::Label as u8])?,
        None => select.query(params![after, end])?,
    };
    let mut bytes = 0;
    while let Some(row) = rows.next()? {
        let record = Record::from_row(row)?;
        if !scope.holds(&record) {
            continue;
        }
        if let Some(last) = page
            .records
            .last()
            .filter(|_| page.records.len() >= limit || bytes >= PAGE_BYTES)
        {
            page.next = Some(Cursor {
                revision: page.revision,
                after: last.key.clone(),
            });
            break;
        }
        bytes += record.json.len();
        page.records.push(record);
    }
    Ok(page)
}

#[cfg(test)]
mod tests {
    use rusqlite::StatementStatus;

    use super::*;

    /// SQLite's steps to list two labelled Pods among `others`.
    fn steps_to_list_among(others: usize) -> i32 {
        let connection = Connection::open_in_memory().unwrap();
        connection
            .execute_batch(&crate::store::MIGRATIONS.concat())
            .unwrap();
        for (index, job) in std::iter::repeat_n("other", others)
            .chain(["mine"; 2])
            .enumerate()
        {
            let key = POD.key("default", &index.to_string());
            let pod =
                serde_json::json!({"metadata": {"uid": key, "labels": {"app": "all", "job": job}}});
            let sql =
                "INSERT INTO objects (key, revision, terminating, json) VALUES (?1, 1, 0, ?2)";
            connection
                .execute(sql, params![key, pod.to_string().as_bytes()])
                .unwrap();
            links::replace(&connection, &key, &Default::default(), &links::of(&pod)).unwrap();
        }
        let scope = Scope::new(
            &POD,
            None,
            Selector::parse(&POD, "app=all,job=mine", "").unwrap(),
        );
        assert_eq!(
            read(&connection, &scope, "pods/", 10)
                .unwrap()
                .records
                .len(),
            2
        );
        let steps = |sql| {
            connection
                .prepare_cached(sql)
                .unwrap()
                .get_status(StatementStatus::VmStep)
        };
        steps(BY_LABEL) + steps(BY_KEY)
    }

    #[test]
    fn listing_by_label_does_not_visit_other_objects() {
        let (few, many) = (steps_to_list_among(10), steps_to_list_among(3000));
        assert!(few > 0 && many == few, "{few} steps grew to {many}");
    }
}
