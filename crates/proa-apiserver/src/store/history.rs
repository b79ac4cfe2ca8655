//! The most recent changes, which all watchers share.
//!
//! Invariants:
//! - Its size is bounded, whatever watchers do. One that falls behind is told to list again.
//! - A busy kind cannot push out the changes of a quiet one.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use super::Record;
use crate::kinds::{Kind, kinds};
use crate::status::{Failure, Result};

/// A version is counted by both changes that share it, so about half as much is held.
const MOST_BYTES: usize = 8 << 20;
/// Handed to a watcher at once.
const BATCH_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Verb {
    Create,
    Update,
    Delete,
}

pub(crate) struct Change {
    pub kind: &'static Kind,
    pub verb: Verb,
    pub record: Record,
    pub previous: Option<Record>,
}

impl Change {
    fn bytes(&self) -> usize {
        let records = self.previous.iter().chain([&self.record]);
        size_of::<Self>()
            + records
                .map(|record| record.key.len() + record.json.len())
                .sum::<usize>()
    }
}

pub(crate) struct History {
    state: Mutex<State>,
    signals: HashMap<&'static str, watch::Sender<()>>,
}

struct State {
    latest: u64,
    bytes: usize,
    rings: HashMap<&'static str, Ring>,
}

#[derive(Default)]
struct Ring {
    /// Every change after this revision is here.
    complete_after: u64,
    bytes: usize,
    changes: VecDeque<Arc<Change>>,
}

impl Ring {
    fn since(&self, revision: u64) -> Result<impl Iterator<Item = &Arc<Change>>> {
        if revision < self.complete_after {
            return Err(Failure::expired(revision));
        }
        let first = self
            .changes
            .partition_point(|change| change.record.revision <= revision);
        Ok(self.changes.range(first..))
    }
}

impl History {
    pub(super) fn new(latest: u64) -> Self {
        let ring = || Ring {
            complete_after: latest,
            ..Ring::default()
        };
        let rings = kinds().map(|kind| (kind.plural, ring())).collect();
        Self {
            state: Mutex::new(State {
                latest,
                bytes: 0,
                rings,
            }),
            signals: kinds()
                .map(|kind| (kind.plural, watch::Sender::new(())))
                .collect(),
        }
    }

    pub fn latest(&self) -> u64 {
        self.state().latest
    }

    /// Signals each change of `kind` from now on.
    pub fn subscribe(&self, kind: &Kind) -> watch::Receiver<()> {
        self.signals[kind.plural].subscribe()
    }

    /// The next changes after `revision`, and the revision that they bring a watcher up to.
    pub fn since(&self, kind: &Kind, revision: u64) -> Result<(Vec<Arc<Change>>, u64)> {
        let state = self.state();
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for change in state.rings[kind.plural].since(revision)? {
            batch.push(Arc::clone(change));
            bytes += change.record.json.len();
            if bytes >= BATCH_BYTES {
                return Ok((batch, change.record.revision));
            }
        }
        Ok((batch, state.latest.max(revision)))
    }

    /// How the objects that have changed since `revision` were then, if that is still known.
    pub(super) fn versions_at(
        &self,
        kind: &Kind,
        revision: u64,
        wanted: impl Fn(&str) -> bool,
    ) -> BTreeMap<String, Option<Record>> {
        let state = self.state();
        let changes = state.rings[kind.plural]
            .since(revision)
            .into_iter()
            .flatten();
        let mut versions = BTreeMap::new();
        for change in changes.filter(|change| wanted(&change.record.key)) {
            versions
                .entry(change.record.key.clone())
                .or_insert_with(|| change.previous.clone());
        }
        versions
    }

    /// Empties the history, unless there has been a change since `revision`. Says whether it
    /// has freed anything.
    pub fn forget_if_at(&self, revision: u64) -> bool {
        let mut state = self.state();
        if state.latest != revision || state.bytes == 0 {
            return false;
        }
        state.bytes = 0;
        for ring in state.rings.values_mut() {
            let last = ring.changes.back().map(|change| change.record.revision);
            *ring = Ring {
                complete_after: last.unwrap_or(ring.complete_after),
                ..Ring::default()
            };
        }
        true
    }

    pub(super) fn append(&self, changes: Vec<Change>) {
        let mut changed_kinds = Vec::new();
        let mut state = self.state();
        for change in changes {
            if !changed_kinds.contains(&change.kind.plural) {
                changed_kinds.push(change.kind.plural);
            }
            state.push(change);
        }
        drop(state);
        for plural in changed_kinds {
            self.signals[plural].send_replace(());
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn push(&mut self, change: Change) {
        let bytes = change.bytes();
        while self.bytes + bytes > MOST_BYTES
            && let Some(largest) = self.rings.values_mut().max_by_key(|ring| ring.bytes)
            && let Some(oldest) = largest.changes.pop_front()
        {
            largest.complete_after = oldest.record.revision;
            largest.bytes -= oldest.bytes();
            self.bytes -= oldest.bytes();
        }
        self.latest = change.record.revision;
        self.bytes += bytes;
        let ring = self
            .rings
            .get_mut(change.kind.plural)
            .expect("every kind has a ring");
        ring.bytes += bytes;
        ring.changes.push_back(Arc::new(change));
    }
}
