//! What experiments, pipelines and versions share: each is an entry on a shelf of the records.

use axum::http::StatusCode;
use jiff::Timestamp;
use proa_records::history::{Entry, Shelf};

use super::call::{Call, Outcome, Refusal, not_found};
use crate::Right;

pub fn new_entry(shelf: Shelf, namespace: &str, name: &str) -> Entry {
    Entry {
        id: uuid::Uuid::new_v4().to_string(),
        shelf,
        namespace: namespace.into(),
        name: name.into(),
        display_name: name.into(),
        created: Timestamp::now(),
        ..Entry::default()
    }
}

impl Call {
    /// The entry with this ID, once the caller is found to have `right` in its namespace.
    pub async fn entry(&self, shelf: Shelf, id: &str, right: Right) -> Outcome<Entry> {
        let entry = self.cx.history.entry(shelf, id.into()).await?;
        let entry = entry.ok_or_else(|| not_found(noun(shelf), id))?;
        self.permit(&entry.namespace, right).await?;
        Ok(entry)
    }

    /// Only versions have a `parent`. The caller's rights are not checked.
    pub async fn entries(
        &self,
        shelf: Shelf,
        namespace: &str,
        parent: &str,
    ) -> Outcome<Vec<Entry>> {
        let history = &self.cx.history;
        Ok(history
            .entries(shelf, namespace.into(), parent.into())
            .await?)
    }

    /// One of [`Self::entries`].
    pub async fn entry_named(
        &self,
        shelf: Shelf,
        namespace: &str,
        parent: &str,
        name: &str,
    ) -> Outcome<Entry> {
        let all = self.entries(shelf, namespace, parent).await?;
        let found = all.into_iter().find(|entry| entry.name == name);
        found.ok_or_else(|| not_found(noun(shelf), name))
    }

    /// Adds all of them or none. A conflict is told of the first.
    pub async fn add_entries(&self, entries: Vec<Entry>) -> Outcome<()> {
        let (noun, name) = (noun(entries[0].shelf), &entries[0].name);
        let taken = format!("the {noun} `{name}` already exists; choose another name");
        match self.cx.history.add_entries(entries).await? {
            true => Ok(()),
            false => Err(Refusal(StatusCode::CONFLICT, taken)),
        }
    }
}

fn noun(shelf: Shelf) -> &'static str {
    match shelf {
        Shelf::Experiment => "experiment",
        Shelf::Pipeline => "pipeline",
        Shelf::Version => "version",
    }
}
