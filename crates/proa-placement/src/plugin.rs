//! The interface between the framework and a plugin.

use std::any::Any;
use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use crate::{Cluster, Code, Impasse, NodeInfo, ObjectKind, PodInfo, Reasons, Status, Waiters};

/// The highest score, after normalising. The lowest is zero.
pub const MAX_SCORE: i64 = 100;

/// The steps of placing a Pod, in order. Each is the [`Plugin`] method of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExtensionPoint {
    /// May the Pod be queued?
    PreEnqueue,
    /// Where in the queue?
    QueueSort,
    /// Preparation for Filter, once an attempt.
    PreFilter,
    /// Does the Pod fit this node?
    Filter,
    /// No node fits: can room be made?
    PostFilter,
    /// Preparation for Score, once an attempt.
    PreScore,
    /// How good is this node? Includes [`Plugin::normalize_scores`].
    Score,
    /// The node is chosen. Includes [`Plugin::unreserve`].
    Reserve,
    /// May the Pod be bound now?
    Permit,
    /// Work that must precede binding.
    PreBind,
    /// Assigning the Pod to its node.
    Bind,
    /// The Pod is bound.
    PostBind,
}

/// The answer of a step that may wait on the outside world.
pub type StatusFuture<'a> = Pin<Box<dyn Future<Output = Status> + Send + 'a>>;

/// One concern of placement. It is called only at the points where a profile enables it.
///
/// Steps up to Permit run for one Pod at a time and must not block. Later
/// steps overlap across Pods. `filter` and `score` run for each node, so they
/// should not allocate: prepare in `pre_filter` or `pre_score` instead.
#[expect(unused_variables, reason = "the names document the default methods")]
pub trait Plugin: Send + Sync + 'static {
    /// Its name in profiles, metrics and messages.
    fn name(&self) -> &'static str;

    /// The points that it implements.
    fn extension_points(&self) -> &[ExtensionPoint];

    /// Anything but success keeps the Pod gated until it changes.
    fn pre_enqueue(&self, pod: &PodInfo) -> Status {
        Status::SUCCESS
    }

    /// Pods with lower keys are tried first. Equal keys go by arrival.
    fn queue_sort(&self, pod: &PodInfo, arrival: Arrival) -> QueueKey {
        QueueKey::default()
    }

    /// Whether, among equal keys, the [tenant](PodInfo::tenant) with the smallest
    /// [share](Cluster::share) goes first. It is asked of the QueueSort plugin.
    fn takes_turns(&self) -> bool {
        false
    }

    /// How many more members of the Pod's [group](PodInfo::group) must be placed at once, if any.
    /// It is asked of PreFilter plugins.
    fn members_needed(&self, pod: &PodInfo, cluster: &Cluster) -> usize {
        0
    }

    /// Skip leaves out this plugin's `filter` for the attempt. Unschedulable
    /// rejects the Pod after the later PreFilters have run; other failures stop at once.
    fn pre_filter(
        &self,
        state: &mut AttemptState,
        pod: &PodInfo,
        cluster: &Cluster,
    ) -> PreFiltered {
        Status::SUCCESS.into()
    }

    /// Success, a rejection or Error, with any explanation added to `reasons`.
    /// A node's first failure ends its filtering.
    fn filter(
        &self,
        state: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        Code::Success
    }

    /// Whether `filter` is sure to reject `node` as it is now.
    ///
    /// When a node changes, this spares waiting Pods a useless attempt. It is not counted as an evaluation.
    fn rules_out(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        false
    }

    /// Whether a Pod that this plugin rejected may fit after `event`.
    ///
    /// Room on a node needs no answer here: a Pod is tried whenever a node that changed, or that a
    /// Pod left, is not [ruled out](Self::rules_out). Every Pod is also tried after five minutes.
    fn is_helped_by(&self, pod: &PodInfo, event: &ClusterEvent<'_>, cluster: &Cluster) -> bool {
        false
    }

    /// False promises that `is_helped_by` is always false, which spares asking it for every waiting Pod.
    fn heeds_events(&self) -> bool {
        true
    }

    /// The smallest change after which `filter` would accept `node`, as an order such as
    /// `tolerate the taint a=b:NoSchedule`. `proa why` shows it.
    fn remedy(&self, state: &AttemptState, pod: &PodInfo, node: &NodeInfo) -> Option<String> {
        None
    }

    /// Runs when no node fits. Unschedulable passes to the next plugin; any other answer is final.
    fn post_filter(
        &self,
        pod: &PodInfo,
        impasse: &mut Impasse<'_, '_>,
        waiters: &mut Waiters,
    ) -> PostFiltered {
        Status::new(Code::Unschedulable, "").into()
    }

    /// Runs when several nodes fit. Skip leaves out this plugin's `score`; any other failure is an error.
    fn pre_score(
        &self,
        state: &mut AttemptState,
        pod: &PodInfo,
        nodes: &[&NodeInfo],
        cluster: &Cluster,
    ) -> Status {
        Status::SUCCESS
    }

    /// Higher is better. An error, with its message, fails the attempt.
    fn score(
        &self,
        state: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        cluster: &Cluster,
    ) -> Result<i64, String> {
        Ok(0)
    }

    /// Brings the scores of `nodes` within 0 to [`MAX_SCORE`]. One left outside fails the attempt.
    fn normalize_scores(&self, state: &AttemptState, nodes: &[&NodeInfo], scores: &mut [i64]) {}

    /// Sets aside whatever the Pod will need on its node.
    fn reserve(&self, attempt: &mut Attempt) -> Status {
        Status::SUCCESS
    }

    /// Undoes `reserve` after any failure from Reserve to Bind, even if `reserve` never ran.
    fn unreserve(&self, attempt: &Attempt, waiters: &mut Waiters) {}

    /// Allows, rejects or holds the Pod. Through `waiters` it can settle the Pods that it held earlier.
    fn permit(&self, attempt: &Attempt, waiters: &mut Waiters) -> PermitVerdict {
        PermitVerdict::Allow
    }

    /// Anything but success fails the attempt.
    fn pre_bind<'a>(&'a self, attempt: &'a Attempt) -> StatusFuture<'a> {
        Box::pin(async { Status::SUCCESS })
    }

    /// The first plugin that does not answer Skip decides. A failure releases
    /// the node's resources, so it must mean that the Pod is not bound there.
    fn bind<'a>(&'a self, attempt: &'a Attempt) -> StatusFuture<'a> {
        Box::pin(async { Status::SKIP })
    }

    /// For information only.
    fn post_bind(&self, attempt: &Attempt) {}
}

/// What plugins pass from one step to a later one. Each attempt starts with none.
///
/// Values are found by type, so a plugin keeps its own apart with a private type.
#[derive(Debug, Default)]
pub struct AttemptState(Vec<Box<dyn Any + Send + Sync>>);

impl AttemptState {
    /// Stores `value`, in place of any other of its type.
    pub fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        self.0.retain(|stored| !stored.is::<T>());
        self.0.push(Box::new(value));
    }

    /// The stored value of this type.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.iter().find_map(|stored| stored.downcast_ref())
    }
}

/// A Pod with the node chosen for it, on its way to being bound.
#[derive(Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// The Pod.
    pub pod: Arc<PodInfo>,
    /// The node's name.
    pub node: Arc<str>,
    /// What the earlier steps stored.
    pub state: AttemptState,
    /// Whether its plugins are timed.
    pub(crate) is_sampled: bool,
}

/// When a Pod came. Earlier is less.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    /// `metadata.creationTimestamp` in Unix seconds, which survives a restart of the scheduler.
    pub created: i64,
    /// The order in which the scheduler first saw Pods.
    pub sequence: u64,
}

/// A place in the queue: up to three numbers, compared in turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey(pub [i64; 3]);

/// The answer at PreFilter. Make one from a [`Status`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PreFiltered {
    /// How the step went.
    pub status: Status,
    /// The only nodes worth filtering, by name. Several plugins' sets are intersected.
    pub only_nodes: Option<BTreeSet<String>>,
}

impl From<Status> for PreFiltered {
    fn from(status: Status) -> Self {
        Self {
            status,
            only_nodes: None,
        }
    }
}

/// A change in the cluster.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ClusterEvent<'a> {
    /// A Pod was given a node.
    Placed(&'a PodInfo),
    /// A Pod has left its node, or has begun to.
    Left(&'a PodInfo),
    /// A node came, went or changed.
    NodeChanged,
    /// An object of this kind came, went or changed.
    Changed(ObjectKind),
}

/// The answer at PostFilter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PostFiltered {
    /// Success means that room is being made. The message is added to the Pod's.
    pub status: Status,
    /// Where the Pod will fit. If no plugin gives any, the room that was kept for it is given up.
    pub room: Option<Room>,
    /// When the plugin may answer otherwise, though nothing changes.
    pub retry_after: Option<Duration>,
}

impl From<Status> for PostFiltered {
    fn from(status: Status) -> Self {
        Self {
            status,
            room: None,
            retry_after: None,
        }
    }
}

/// A node on which a Pod will fit once others have left. Meanwhile the room is kept from Pods of no
/// higher priority.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Room {
    /// The node's name.
    pub node: Arc<str>,
    /// The Pods to evict.
    pub victims: Vec<Arc<PodInfo>>,
    /// The Pods that will leave by themselves.
    pub awaited: Vec<Arc<PodInfo>>,
}

impl Room {
    /// Room that no Pod needs to leave for.
    pub fn on(node: &Arc<str>) -> Self {
        Self {
            node: Arc::clone(node),
            victims: Vec::new(),
            awaited: Vec::new(),
        }
    }
}

/// The answer at Permit.
#[derive(Clone, Debug)]
pub enum PermitVerdict {
    /// This plugin lets the Pod be bound.
    Allow,
    /// Hold the Pod, with its resources, until [`Waiters::allow`]. It is rejected
    /// after this long, or after 15 minutes if that is sooner.
    Wait(Duration),
    /// A rejection or an error.
    Fail(Status),
}

impl PermitVerdict {
    pub(crate) fn code(&self) -> Code {
        match self {
            Self::Allow => Code::Success,
            Self::Wait(_) => Code::Wait,
            Self::Fail(status) => status.code(),
        }
    }
}
