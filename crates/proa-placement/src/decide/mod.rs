//! Chooses a node for one Pod, or for a whole gang: PreFilter to Score.
//!
//! Invariants:
//! - For a Pod without spreading or affinity, allocations do not depend on the number of nodes.
//! - Counters are touched once a plugin and step, never once a node.
//! - The same seed and inputs give the same choices.

mod explain;
mod filters;
mod gang;
mod impasse;
mod scores;

use std::sync::Arc;
use std::time::Duration;

pub use explain::{Explanation, Holding, Refusal};
pub use gang::GangUnplaced;
pub use impasse::{Impasse, NodeRejection};

use crate::{Attempt, Cluster, Code, PodInfo, Profile, Room, Status, Waiters};
use filters::Search;

/// Plugins are timed in one of this many attempts.
const SAMPLING: u64 = 10;

/// Why an attempt chose no node.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Unplaced {
    /// Unschedulable with Kubernetes' `0/N nodes are available` message, or an error.
    pub status: Status,
    /// The plugins that rejected the Pod, or a node for it.
    pub plugins: Vec<&'static str>,
    /// Where a PostFilter plugin is making room.
    pub room: Option<Box<Room>>,
    /// When to try again, though nothing changes.
    pub retry_after: Option<Duration>,
    /// Whether PostFilter plugins were asked.
    pub sought_room: bool,
}

impl Unplaced {
    /// Keeps the sooner of the two times to try again.
    fn retry_within(&mut self, after: Option<Duration>) {
        self.retry_after = after.into_iter().chain(self.retry_after).min();
    }
}

impl From<Status> for Unplaced {
    fn from(status: Status) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }
}

/// Makes decisions, and keeps what passes from one to the next.
#[derive(Debug)]
pub struct Decider {
    random: u64,
    /// Where the next search starts, so that sampling reaches every node.
    next_node: usize,
    attempts: u64,
    is_measured: bool,
}

/// What one attempt is, besides its Pod.
#[derive(Clone, Copy, Default)]
struct Manner {
    is_measured: bool,
    is_sampled: bool,
    /// Its gang is being planned, whose other members are charged to their nodes for now.
    is_in_gang: bool,
}

impl Decider {
    /// `seed` settles ties between nodes.
    pub fn new(seed: u64) -> Self {
        Self {
            random: seed,
            next_node: 0,
            attempts: 0,
            is_measured: true,
        }
    }

    /// Chooses a node. It charges nothing: that is [`Cluster::add_pod`].
    pub fn decide(
        &mut self,
        profile: &Profile,
        cluster: &Cluster,
        pod: &Arc<PodInfo>,
        waiters: &mut Waiters,
    ) -> Result<Attempt, Unplaced> {
        self.attempt(profile, cluster, pod, false, Some(waiters))
    }

    /// Without `waiters`, no room is sought.
    fn attempt(
        &mut self,
        profile: &Profile,
        cluster: &Cluster,
        pod: &Arc<PodInfo>,
        is_in_gang: bool,
        waiters: Option<&mut Waiters>,
    ) -> Result<Attempt, Unplaced> {
        if cluster.nodes().is_empty() {
            return Err(
                Status::new(Code::Unschedulable, "no nodes available to schedule pods").into(),
            );
        }
        let is_sampled = self.is_measured && self.attempts.is_multiple_of(SAMPLING);
        self.attempts += 1;
        let mut search = Search::new(
            profile,
            cluster,
            pod,
            Manner {
                is_measured: self.is_measured,
                is_sampled,
                is_in_gang,
            },
        );
        let feasible = search.find_feasible(&mut self.next_node)?;
        let chosen = match *feasible {
            [] => return Err(search.post_filter(self.next_random(), waiters)),
            [only] => only,
            _ => feasible[self.best(&search.score(&feasible)?)],
        };
        Ok(Attempt {
            pod: Arc::clone(pod),
            node: Arc::clone(chosen.name()),
            state: std::mem::take(&mut search.state),
            is_sampled,
        })
    }

    /// The index of the highest total, chosen evenly among equals.
    fn best(&mut self, totals: &[i64]) -> usize {
        let highest = totals.iter().copied().max().unwrap_or_default();
        let tied = || {
            totals
                .iter()
                .enumerate()
                .filter(|(_, total)| **total == highest)
        };
        let choice = self.next_random() % tied().count().max(1) as u64;
        tied().nth(choice as usize).map_or(0, |(index, _)| index)
    }

    /// SplitMix64.
    fn next_random(&mut self) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ (self.random >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}
