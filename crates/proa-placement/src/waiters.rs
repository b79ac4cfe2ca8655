//! Attempts between Permit and binding.
//!
//! Invariant: every attempt that goes in comes out of `next_decided` exactly once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Attempt, Code, Status};

const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);

/// The Pods that Permit plugins hold, and those whose Permit has been decided.
#[derive(Debug, Default)]
pub struct Waiters {
    held: BTreeMap<Arc<str>, Held>,
    deadlines: BTreeSet<(Instant, Arc<str>, &'static str)>,
    decided: VecDeque<(Attempt, Status)>,
}

#[derive(Debug)]
struct Held {
    attempt: Attempt,
    /// The plugins that have not yet allowed it.
    holds: Vec<(&'static str, Instant)>,
}

impl Waiters {
    /// The attempts being held.
    pub fn iter(&self) -> impl Iterator<Item = &Attempt> {
        self.held.values().map(|held| &held.attempt)
    }

    /// Whether a Pod is being held.
    pub fn holds(&self, uid: &str) -> bool {
        self.held.contains_key(uid)
    }

    /// Lifts `plugin`'s hold on a Pod. It goes on when no other plugin holds it.
    pub fn allow(&mut self, uid: &str, plugin: &str) {
        let Some(held) = self.held.get_mut(uid) else {
            return;
        };
        for (name, deadline) in held.holds.extract_if(.., |(name, _)| *name == plugin) {
            self.deadlines
                .remove(&(deadline, Arc::clone(&held.attempt.pod.uid), name));
        }
        if held.holds.is_empty() {
            self.release(uid, Status::SUCCESS);
        }
    }

    /// Rejects a Pod, if it is held.
    pub fn reject(&mut self, uid: &str, message: impl Into<String>) {
        self.release(uid, Status::new(Code::Unschedulable, message.into()));
    }

    /// An attempt that may be bound, with success; or one that has failed or timed out, with the cause.
    pub fn next_decided(&mut self, now: Instant) -> Option<(Attempt, Status)> {
        if let Some((_, uid, plugin)) = self
            .deadlines
            .first()
            .filter(|(deadline, ..)| *deadline <= now)
            .cloned()
        {
            self.reject(
                &uid,
                format!("Permit plugin {plugin} did not allow the Pod in time"),
            );
        }
        self.decided.pop_front()
    }

    /// When the next hold runs out.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, ..)| *deadline)
    }

    pub(crate) fn decide(&mut self, attempt: Attempt, status: Status) {
        self.decided.push_back((attempt, status));
    }

    pub(crate) fn hold(
        &mut self,
        attempt: Attempt,
        holds: Vec<(&'static str, Duration)>,
        now: Instant,
    ) {
        if holds.is_empty() {
            return self.decide(attempt, Status::SUCCESS);
        }
        let uid = Arc::clone(&attempt.pod.uid);
        let holds: Vec<_> = holds
            .into_iter()
            .map(|(name, timeout)| (name, now + timeout.min(LONGEST_WAIT)))
            .collect();
        self.deadlines.extend(
            holds
                .iter()
                .map(|(name, deadline)| (*deadline, Arc::clone(&uid), *name)),
        );
        self.held.insert(uid, Held { attempt, holds });
    }

    fn release(&mut self, uid: &str, status: Status) {
        if let Some((uid, held)) = self.held.remove_entry(uid) {
            for (name, deadline) in held.holds {
                self.deadlines.remove(&(deadline, Arc::clone(&uid), name));
            }
            self.decide(held.attempt, status);
        }
    }
}
