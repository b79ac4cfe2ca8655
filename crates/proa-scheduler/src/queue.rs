//! The Pods that wait for a node.
//!
//! Invariants:
//! - A Pod keeps its rank through every failure, so room goes to the earliest Pod that fits it.
//! - Room on a node wakes Pods one at a time, each checked against the room that is left.
//!   Those that cannot use it are not tried.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;
use std::time::Instant;

use proa_placement::{Arrival, PodInfo, QueueKey};

/// Lower goes first. No two Pods share one.
pub(crate) type Rank = (QueueKey, Arrival);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Active,
    /// Until this time.
    Backoff(Instant),
    /// Until a node may fit it, or else this time.
    Unschedulable(Instant),
    Gated,
}

impl Lane {
    fn index(self) -> usize {
        match self {
            Self::Active => 0,
            Self::Backoff(_) => 1,
            Self::Unschedulable(_) => 2,
            Self::Gated => 3,
        }
    }

    fn end(self) -> Option<Instant> {
        match self {
            Self::Backoff(end) | Self::Unschedulable(end) => Some(end),
            Self::Active | Self::Gated => None,
        }
    }
}

const ACTIVE: usize = 0;
const UNSCHEDULABLE: usize = 2;

#[derive(Default)]
pub(crate) struct Queue {
    lanes: [BTreeMap<Rank, (Arc<PodInfo>, Lane)>; 4],
    ends: BTreeSet<(Instant, Rank)>,
    /// Nodes that have gained room, each with the first rank not yet checked against it.
    openings: HashMap<Arc<str>, Rank>,
}

impl Queue {
    pub fn insert(&mut self, rank: Rank, pod: Arc<PodInfo>, lane: Lane) {
        self.ends.extend(lane.end().map(|end| (end, rank)));
        self.lanes[lane.index()].insert(rank, (pod, lane));
    }

    pub fn remove(&mut self, rank: Rank) -> Option<Arc<PodInfo>> {
        let (pod, lane) = self.lanes.iter_mut().find_map(|lane| lane.remove(&rank))?;
        if let Some(end) = lane.end() {
            self.ends.remove(&(end, rank));
        }
        Some(pod)
    }

    /// Notes that `node` may now fit Pods that it did not.
    pub fn open(&mut self, node: &Arc<str>) {
        if let Some((first, _)) = self.lanes[UNSCHEDULABLE].first_key_value() {
            self.openings.insert(Arc::clone(node), *first);
        }
    }

    pub fn activate_unschedulable(&mut self) {
        while let Some((&rank, _)) = self.lanes[UNSCHEDULABLE].first_key_value() {
            self.activate(rank);
        }
    }

    pub fn activate_due(&mut self, now: Instant) {
        while let Some(&(_, rank)) = self.ends.first().filter(|(end, _)| *end <= now) {
            self.activate(rank);
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.ends.first().map(|(end, _)| *end)
    }

    /// Takes the first Pod that is active, or that `may_fit` a node that has opened.
    pub fn pop(&mut self, may_fit: impl Fn(&PodInfo, &str) -> bool) -> Option<Arc<PodInfo>> {
        let mut best = self.lanes[ACTIVE].first_key_value().map(|(rank, _)| *rank);
        let waiting = &self.lanes[UNSCHEDULABLE];
        self.openings.retain(|node, unchecked| {
            let mut rest = waiting.range((Included(*unchecked), Unbounded));
            let is_behind = |rank: &Rank| best.is_some_and(|best| best <= *rank);
            let Some((rank, _)) =
                rest.find(|(rank, (pod, _))| is_behind(rank) || may_fit(pod, node))
            else {
                return false;
            };
            *unchecked = *rank;
            if !is_behind(rank) {
                best = Some(*rank);
            }
            true
        });
        let best = best?;
        // If this attempt fails, the same openings must not wake the Pod again.
        for unchecked in self
            .openings
            .values_mut()
            .filter(|unchecked| **unchecked == best)
        {
            unchecked.1.sequence += 1;
        }
        self.remove(best)
    }

    /// Active, backoff, unschedulable and gated.
    pub fn counts(&self) -> [usize; 4] {
        self.lanes.each_ref().map(BTreeMap::len)
    }

    fn activate(&mut self, rank: Rank) {
        if let Some(pod) = self.remove(rank) {
            self.insert(rank, pod, Lane::Active);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn insert(queue: &mut Queue, sequence: u64, lane: Lane) {
        let mut pod = PodInfo::new(&Default::default());
        pod.priority = sequence as i32;
        queue.insert(
            (
                QueueKey::default(),
                Arrival {
                    created: 0,
                    sequence,
                },
            ),
            pod.into(),
            lane,
        );
    }

    fn drain(queue: &mut Queue, may_fit: fn(&PodInfo, &str) -> bool) -> Vec<i32> {
        std::iter::from_fn(|| queue.pop(may_fit))
            .map(|pod| pod.priority)
            .collect()
    }

    #[test]
    fn an_opening_wakes_those_that_may_fit_in_their_order() {
        let (mut queue, later) = (Queue::default(), Instant::now() + Duration::from_secs(60));
        for sequence in [1, 2, 4, 6] {
            insert(&mut queue, sequence, Lane::Unschedulable(later));
        }
        insert(&mut queue, 3, Lane::Active);
        insert(&mut queue, 0, Lane::Backoff(later));
        insert(&mut queue, 5, Lane::Gated);
        queue.open(&"a".into());
        queue.open(&"b".into());
        assert_eq!(
            drain(&mut queue, |pod, node| matches!(
                (pod.priority, node),
                (2, "a") | (4, "b")
            )),
            [2, 3, 4]
        );
        assert_eq!(
            drain(&mut queue, |_, _| true),
            [0; 0],
            "the openings are used up"
        );
        queue.activate_due(later);
        assert_eq!(drain(&mut queue, |_, _| false), [0, 1, 6]);
        assert_eq!((queue.counts(), queue.next_due()), ([0, 0, 0, 1], None));
    }

    #[test]
    fn an_opening_wakes_a_pod_once() {
        let (mut queue, lane) = (Queue::default(), Lane::Unschedulable(Instant::now()));
        insert(&mut queue, 1, lane);
        queue.open(&"a".into());
        assert!(queue.pop(|_, _| true).is_some());
        insert(&mut queue, 1, lane);
        assert!(queue.pop(|_, _| true).is_none());
    }
}
