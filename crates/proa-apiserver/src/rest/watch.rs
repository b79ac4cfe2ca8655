//! Watches.
//!
//! Invariants:
//! - A watcher gets every change in its scope once and in order, or an error that ends the watch.
//! - It holds only a revision, and does its work when its client reads. A slow one delays nobody.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use futures::stream;
use http::StatusCode;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::view::View;
use super::{Call, list, respond};
use crate::object::Json;
use crate::status::{Failure, Result};
use crate::store::{Change, Cursor, Record, Scope, Store, Verb};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

pub(super) async fn watch(call: Call) -> Result<Response> {
    call.options.allow(list::OPTIONS)?;
    call.options.choice("resourceVersionMatch", &[])?;
    let scope = list::scope(&call)?;
    let from = call
        .options
        .number::<u64>("resourceVersion")?
        .filter(|revision| *revision > 0);
    let timeout = call
        .options
        .number::<u32>("timeoutSeconds")?
        .filter(|seconds| *seconds > 0);
    let revision = from.unwrap_or_else(|| call.store.history().latest());
    let watcher = Watcher {
        signal: call.store.history().subscribe(scope.kind),
        stage: match from {
            Some(_) => Stage::Resuming,
            None => Stage::Listing(Cursor {
                revision,
                after: String::new(),
            }),
        },
        revision,
        deadline: timeout.map(|seconds| Instant::now() + Duration::from_secs(seconds.into())),
        next_bookmark: call
            .options
            .flag("allowWatchBookmarks")?
            .then(|| Instant::now() + BOOKMARK_INTERVAL),
        store: call.store,
        view: call.view,
        scope,
    };
    let chunks = stream::unfold(watcher, |mut watcher| async move {
        let chunk = watcher.next_chunk().await?;
        Some((Ok::<_, Infallible>(chunk), watcher))
    });
    Ok(respond(StatusCode::OK, Body::from_stream(chunks)))
}

enum Stage {
    /// Sending the objects that exist, as additions.
    Listing(Cursor),
    /// The client's revision is not yet known to be one of ours.
    Resuming,
    Following,
    Ended,
}

struct Watcher {
    store: Store,
    scope: Arc<Scope>,
    view: View,
    signal: watch::Receiver<()>,
    stage: Stage,
    /// Every change up to here has been sent.
    revision: u64,
    deadline: Option<Instant>,
    next_bookmark: Option<Instant>,
}

impl Watcher {
    async fn next_chunk(&mut self) -> Option<Vec<u8>> {
        let mut chunk = Vec::new();
        while chunk.is_empty() {
            let step = match std::mem::replace(&mut self.stage, Stage::Following) {
                Stage::Listing(cursor) => self.list(cursor, &mut chunk).await,
                Stage::Resuming => self.store.catch_up(self.revision).await,
                Stage::Following => self.follow(&mut chunk).await,
                Stage::Ended => return None,
            };
            if let Err(failure) = step {
                write_event(
                    &mut chunk,
                    "ERROR",
                    failure.to_json().to_string().as_bytes(),
                );
                self.stage = Stage::Ended;
            }
        }
        Some(chunk)
    }

    async fn list(&mut self, cursor: Cursor, chunk: &mut Vec<u8>) -> Result<()> {
        let page = self
            .store
            .page(&self.scope, Some(cursor), usize::MAX)
            .await?;
        self.stage = page.next.map_or(Stage::Following, Stage::Listing);
        page.records
            .iter()
            .try_for_each(|record| self.write(chunk, "ADDED", record))
    }

    async fn follow(&mut self, chunk: &mut Vec<u8>) -> Result<()> {
        self.signal.mark_unchanged();
        let (changes, revision) = self.store.history().since(self.scope.kind, self.revision)?;
        self.revision = revision;
        for change in &changes {
            self.write_change(chunk, change)?;
        }
        let now = Instant::now();
        let is_over = self.deadline.is_some_and(|deadline| deadline <= now);
        if self.next_bookmark.is_some_and(|due| is_over || due <= now) {
            write_event(
                chunk,
                "BOOKMARK",
                self.view
                    .bookmark(self.scope.kind, revision)
                    .to_string()
                    .as_bytes(),
            );
            self.next_bookmark = Some(now + BOOKMARK_INTERVAL);
        }
        if is_over {
            self.stage = Stage::Ended;
        } else if changes.is_empty() && chunk.is_empty() {
            let changed = self.signal.changed();
            let signalled = match self.deadline.into_iter().chain(self.next_bookmark).min() {
                Some(alarm) => timeout_at(alarm, changed).await.unwrap_or(Ok(())),
                None => changed.await,
            };
            signalled.map_err(Failure::internal)?;
        }
        Ok(())
    }

    /// An object that enters the scope is added, and one that leaves it is deleted.
    fn write_change(&self, chunk: &mut Vec<u8>, change: &Change) -> Result<()> {
        let before = change
            .previous
            .as_ref()
            .filter(|previous| self.scope.holds(previous));
        let is_inside = change.verb != Verb::Delete && self.scope.holds(&change.record);
        match (before, is_inside) {
            (None, false) => Ok(()),
            (None, true) => self.write(chunk, "ADDED", &change.record),
            (Some(_), true) => self.write(chunk, "MODIFIED", &change.record),
            (Some(_), false) if change.verb == Verb::Delete => {
                self.write(chunk, "DELETED", &change.record)
            }
            (Some(before), false) => {
                // As on Kubernetes: the last state that was in scope, under the new version.
                let mut object = before.parse()?;
                object
                    .child("metadata")
                    .set("resourceVersion", change.record.revision.to_string());
                self.write(
                    chunk,
                    "DELETED",
                    &Record {
                        json: object.to_string().into(),
                        ..change.record.clone()
                    },
                )
            }
        }
    }

    fn write(&self, chunk: &mut Vec<u8>, event: &str, record: &Record) -> Result<()> {
        write_event(chunk, event, &self.view.one(self.scope.kind, record)?);
        Ok(())
    }
}

fn write_event(chunk: &mut Vec<u8>, event: &str, object: &[u8]) {
    let parts = [
        br#"{"type":""#,
        event.as_bytes(),
        br#"","object":"#,
        object,
        b"}\n",
    ];
    chunk.reserve(parts.iter().map(|part| part.len()).sum());
    for part in parts {
        chunk.extend_from_slice(part);
    }
}
