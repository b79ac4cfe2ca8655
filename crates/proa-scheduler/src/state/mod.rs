//! What the scheduler knows, and every decision that it makes. No I/O happens here.
//!
//! Invariants:
//! - Only unfinished Pods are remembered, each as a summary.
//! - A Pod is in the queue exactly when its stage is `Queued`, and charged
//!   to a node exactly when it is `Assumed` or `Bound`.

mod attempts;
mod observe;
mod reports;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use proa_placement::{Arrival, Cluster, Decider, PodInfo, Profile, Waiters};

use crate::metrics::Metrics;
use crate::queue::{Lane, Queue, Rank};
use crate::report::Notice;

pub(crate) struct State {
    profile: Arc<Profile>,
    metrics: Metrics,
    cluster: Cluster,
    decider: Decider,
    waiters: Waiters,
    queue: Queue,
    pods: HashMap<Arc<str>, Tracked>,
    /// While a list arrives: the UIDs or names that it has not yet mentioned.
    unlisted_pods: Option<HashSet<Arc<str>>>,
    unlisted_nodes: Option<HashSet<Arc<str>>>,
    /// When the attempts that are past their decision began. One may outlive its Pod.
    in_flight: HashMap<Arc<str>, Effort>,
    reports_due: BTreeSet<(Instant, Arc<str>)>,
    pods_seen: u64,
}

struct Tracked {
    info: Arc<PodInfo>,
    stage: Stage,
    arrival: Arrival,
    resource_version: String,
    effort: Option<Effort>,
    /// Why it waits, and what its status says.
    notice: Option<Notice>,
    published: Option<Notice>,
    reporting: Reporting,
}

#[derive(Clone, PartialEq)]
enum Stage {
    Queued(Rank),
    /// Charged to this node, though no watch has shown the binding yet.
    Assumed(Arc<str>),
    Bound(Arc<str>),
    /// Neither queued nor charged: between two stages, or about to be failed.
    Aside,
}

#[derive(Clone, Copy, PartialEq)]
enum Reporting {
    Idle,
    Due(Instant),
    Sending,
}

#[derive(Clone, Copy)]
struct Effort {
    first_attempt: Instant,
    latest_attempt: Instant,
    attempts: u32,
    backoffs: u32,
}

impl State {
    pub fn new(profile: Arc<Profile>, metrics: Metrics, seed: u64) -> Self {
        Self {
            profile,
            metrics,
            cluster: Cluster::default(),
            decider: Decider::new(seed),
            waiters: Waiters::default(),
            queue: Queue::default(),
            pods: HashMap::new(),
            unlisted_pods: Some(HashSet::new()),
            unlisted_nodes: Some(HashSet::new()),
            in_flight: HashMap::new(),
            reports_due: BTreeSet::new(),
            pods_seen: 0,
        }
    }

    /// When there is next something to do, if nothing happens meanwhile.
    pub fn next_alarm(&self, can_report: bool) -> Option<Instant> {
        let report = self
            .reports_due
            .first()
            .filter(|_| can_report)
            .map(|(due, _)| *due);
        [self.queue.next_due(), self.waiters.next_deadline(), report]
            .into_iter()
            .flatten()
            .min()
    }

    fn is_synced(&self) -> bool {
        self.unlisted_pods.is_none() && self.unlisted_nodes.is_none()
    }

    /// Queues a Pod in `lane`, unless PreEnqueue holds it back.
    fn enqueue(&mut self, uid: &str, lane: Lane, now: Instant) {
        self.set_aside(uid);
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let rank = (self.profile.queue_key(&pod.info, pod.arrival), pod.arrival);
        let gate = self.profile.pre_enqueue(&pod.info);
        pod.stage = Stage::Queued(rank);
        self.queue.insert(
            rank,
            Arc::clone(&pod.info),
            if gate.is_success() { lane } else { Lane::Gated },
        );
        if !gate.is_success() {
            self.set_notice(uid, Some(Notice::gated(&gate)), now);
        }
    }

    /// Takes a Pod out of the queue, or off its node, which others may then use.
    fn set_aside(&mut self, uid: &str) {
        match self
            .pods
            .get_mut(uid)
            .map(|pod| std::mem::replace(&mut pod.stage, Stage::Aside))
        {
            Some(Stage::Queued(rank)) => drop(self.queue.remove(rank)),
            Some(Stage::Assumed(node) | Stage::Bound(node)) => {
                self.cluster.remove_pod(&node, uid);
                self.queue.open(&node);
                self.waiters
                    .reject(uid, "the Pod has gone, or was bound by another scheduler");
            }
            Some(Stage::Aside) | None => {}
        }
    }
}
