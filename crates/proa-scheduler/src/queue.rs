//! The Pods that wait for a node.
//!
//! Invariants:
//! - A Pod keeps its rank through every failure, so room goes to the earliest Pod that fits it.
//! - Room on a node wakes Pods one at a time, each checked against the room that is left.
//!   Those that cannot use it are not tried.
//! - Where tenants take turns, each has a line. Among equal keys the smallest share goes first.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use proa_placement::{Arrival, PodInfo, QueueKey};

/// Lower goes first. No two Pods share one.
pub(crate) type Rank = (QueueKey, Arrival);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub rank: Rank,
    pub line: Arc<str>,
}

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
    pub const NAMES: [&str; 4] = ["active", "backoff", "unschedulable", "gated"];

    pub fn index(self) -> usize {
        match self {
            Self::Active => ACTIVE,
            Self::Backoff(_) => 1,
            Self::Unschedulable(_) => UNSCHEDULABLE,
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

/// A line's turn: none of its Pods that could be tried comes before this.
type Turn = (QueueKey, u64, Arrival, Arc<str>);

#[derive(Default)]
struct Line {
    lanes: [BTreeMap<Rank, (Arc<PodInfo>, Lane)>; 4],
    /// Nodes that have gained room, each with the first rank not yet checked against it.
    openings: HashMap<Arc<str>, Rank>,
    share: f64,
    turn: Option<Turn>,
}

impl Line {
    fn first_active(&self) -> Option<Rank> {
        self.lanes[ACTIVE].first_key_value().map(|(rank, _)| *rank)
    }

    /// The first Pod that is active, or that `may_fit` a node that has opened.
    fn first(&mut self, may_fit: impl Fn(&PodInfo, &str) -> bool) -> Option<Rank> {
        let (mut best, waiting) = (self.first_active(), &self.lanes[UNSCHEDULABLE]);
        self.openings.retain(|node, unchecked| {
            let is_behind = |rank: &Rank| best.is_some_and(|best| best <= *rank);
            let mut rest = waiting.range(*unchecked..);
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
        best
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    lines: HashMap<Arc<str>, Line>,
    turns: BTreeSet<Turn>,
    ends: BTreeSet<(Instant, Place)>,
    counts: [usize; 4],
}

impl Queue {
    /// `share` is that of the Pod's line.
    pub fn insert(&mut self, place: &Place, pod: Arc<PodInfo>, lane: Lane, share: f64) {
        self.ends.extend(lane.end().map(|end| (end, place.clone())));
        self.counts[lane.index()] += 1;
        let line = self.lines.entry(Arc::clone(&place.line)).or_default();
        line.lanes[lane.index()].insert(place.rank, (pod, lane));
        line.share = share;
        self.take_turn(&place.line);
    }

    pub fn remove(&mut self, place: &Place) {
        let lanes = self
            .lines
            .get_mut(&place.line)
            .into_iter()
            .flat_map(|line| &mut line.lanes);
        let Some((_, lane)) = lanes.into_iter().find_map(|lane| lane.remove(&place.rank)) else {
            return;
        };
        self.counts[lane.index()] -= 1;
        if let Some(end) = lane.end() {
            self.ends.remove(&(end, place.clone()));
        }
        self.take_turn(&place.line);
    }

    pub fn get(&self, place: &Place) -> Option<&(Arc<PodInfo>, Lane)> {
        self.lines
            .get(&place.line)?
            .lanes
            .iter()
            .find_map(|lane| lane.get(&place.rank))
    }

    pub fn set_share(&mut self, name: &Arc<str>, share: impl FnOnce() -> f64) {
        if let Some(line) = self.lines.get_mut(name) {
            line.share = share();
            self.take_turn(name);
        }
    }

    pub fn lines(&self) -> Vec<Arc<str>> {
        self.lines.keys().cloned().collect()
    }

    /// Notes that `node` may now fit Pods that it did not.
    pub fn open(&mut self, node: &Arc<str>) {
        if self.counts[UNSCHEDULABLE] == 0 {
            return;
        }
        let open = |(name, line): (&Arc<str>, &mut Line)| {
            let first = *line.lanes[UNSCHEDULABLE].first_key_value()?.0;
            line.openings.insert(Arc::clone(node), first);
            Some(Arc::clone(name))
        };
        for name in self.lines.iter_mut().filter_map(open).collect::<Vec<_>>() {
            self.take_turn(&name);
        }
    }

    pub fn unschedulable(&self) -> impl Iterator<Item = &Arc<PodInfo>> {
        self.lines
            .values()
            .flat_map(|line| line.lanes[UNSCHEDULABLE].values())
            .map(|(pod, _)| pod)
    }

    /// A Pod whose time in its lane is over.
    pub fn due(&self, now: Instant) -> Option<(Arc<PodInfo>, Lane)> {
        let (_, place) = self.ends.first().filter(|(end, _)| *end <= now)?;
        self.get(place).cloned()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.ends.first().map(|(end, _)| *end)
    }

    /// The next Pod to try, which stays in its lane. An opening offers each Pod once.
    pub fn next(
        &mut self,
        may_fit: impl Fn(&PodInfo, &str) -> bool,
    ) -> Option<(Arc<PodInfo>, Lane)> {
        loop {
            let (key, _, arrival, name) = self.turns.first()?.clone();
            let line = self
                .lines
                .get_mut(&name)
                .expect("a line that has a turn exists");
            // If its first Pod comes later than its turn promised, another line may go before it.
            let first = line.first(&may_fit).filter(|rank| *rank == (key, arrival));
            for unchecked in line
                .openings
                .values_mut()
                .filter(|unchecked| Some(**unchecked) == first)
            {
                unchecked.1.sequence += 1;
            }
            self.take_turn(&name);
            if let Some(rank) = first {
                return self.get(&Place { rank, line: name }).cloned();
            }
        }
    }

    /// In the order of [`Lane::NAMES`].
    pub fn counts(&self) -> [usize; 4] {
        self.counts
    }

    fn take_turn(&mut self, name: &Arc<str>) {
        let line = self.lines.get_mut(name).expect("the line was just changed");
        if let Some(turn) = line.turn.take() {
            self.turns.remove(&turn);
        }
        if line.lanes.iter().all(BTreeMap::is_empty) {
            self.lines.remove(name);
            return;
        }
        let first = line
            .openings
            .values()
            .copied()
            .chain(line.first_active())
            .min();
        // The bits of floats that are not negative sort as the floats do.
        line.turn =
            first.map(|(key, arrival)| (key, line.share.to_bits(), arrival, Arc::clone(name)));
        self.turns.extend(line.turn.clone());
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn place(line: &str, sequence: u64) -> Place {
        Place {
            rank: (
                QueueKey::default(),
                Arrival {
                    created: 0,
                    sequence,
                },
            ),
            line: line.into(),
        }
    }

    fn insert(queue: &mut Queue, line: &str, sequence: u64, lane: Lane) {
        let mut pod = PodInfo::new(&Default::default());
        (pod.priority, pod.tenant) = (sequence as i32, line.into());
        queue.insert(&place(line, sequence), pod.into(), lane, 0.0);
    }

    fn pop(queue: &mut Queue, may_fit: fn(&PodInfo, &str) -> bool) -> Option<i32> {
        let (pod, _) = queue.next(may_fit)?;
        queue.remove(&place(&pod.tenant, pod.priority as u64));
        Some(pod.priority)
    }

    fn drain(queue: &mut Queue, may_fit: fn(&PodInfo, &str) -> bool) -> Vec<i32> {
        std::iter::from_fn(|| pop(queue, may_fit)).collect()
    }

    #[test]
    fn an_opening_wakes_those_that_may_fit_in_their_order() {
        let (mut queue, later) = (Queue::default(), Instant::now() + Duration::from_secs(60));
        for (line, sequence) in [("x", 1), ("y", 2), ("x", 4), ("y", 6)] {
            insert(&mut queue, line, sequence, Lane::Unschedulable(later));
        }
        insert(&mut queue, "y", 3, Lane::Active);
        insert(&mut queue, "x", 0, Lane::Backoff(later));
        insert(&mut queue, "x", 5, Lane::Gated);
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
        assert_eq!(
            (queue.counts(), queue.next_due()),
            ([0, 1, 2, 1], Some(later))
        );
    }

    #[test]
    fn an_opening_wakes_a_pod_once() {
        let mut queue = Queue::default();
        insert(&mut queue, "", 1, Lane::Unschedulable(Instant::now()));
        queue.open(&"a".into());
        assert!(queue.next(|_, _| true).is_some());
        assert!(queue.next(|_, _| true).is_none());
    }

    #[test]
    fn the_line_with_the_smallest_share_goes_first() {
        let mut queue = Queue::default();
        for (line, sequence) in [("x", 1), ("x", 2), ("y", 3), ("y", 4)] {
            insert(&mut queue, line, sequence, Lane::Active);
        }
        queue.set_share(&"x".into(), || 0.25);
        assert_eq!(pop(&mut queue, |_, _| false), Some(3));
        queue.set_share(&"y".into(), || 0.5);
        assert_eq!(drain(&mut queue, |_, _| false), [1, 2, 4]);
    }
}
