//! What the scheduler knows, and every decision that it makes. No I/O happens here.
//!
//! Invariants:
//! - Only unfinished Pods are remembered, each as a summary.
//! - A Pod is in the queue exactly when its stage is `Queued`, and charged
//!   to a node exactly when it is `Assumed` or `Bound`.

mod attempts;
mod explain;
mod gangs;
mod observe;
mod reports;
mod rooms;
mod waiting;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use proa_placement::{
    Arrival, Cluster, ClusterEvent, Decider, ObjectKind, PluginMetrics, PodInfo, Profile,
    ProfileBuilder, Waiters,
};
use prometheus_client::registry::Registry;

use crate::config::Backoff;
use crate::metrics::Metrics;
use crate::queue::{Place, Queue};
use crate::writes::{Eviction, Notice, PodEvent};
use crate::{Configuration, Site, inputs};
use gangs::Gangs;
use observe::Listing;

/// Past this, Events are dropped.
const MOST_WAITING_EVENTS: usize = 20_000;

pub(crate) struct State {
    site: Site,
    profiles: Vec<Arc<Profile>>,
    backoff: Backoff,
    metrics: Metrics,
    cluster: Cluster,
    decider: Decider,
    waiters: Waiters,
    queue: Queue,
    pods: HashMap<Arc<str>, Tracked>,
    gangs: Gangs,
    /// The waiting Pods that something other than room on a node may help.
    listeners: HashSet<Arc<str>>,
    /// While a list arrives: the UIDs or names that it has not yet mentioned.
    unlisted_pods: Option<HashSet<Arc<str>>>,
    unlisted_nodes: Option<HashSet<Arc<str>>>,
    objects: HashMap<ObjectKind, Listing>,
    /// The attempts that are past their decision. One may outlive its Pod.
    in_flight: HashMap<Arc<str>, Flight>,
    reports_due: BTreeSet<(Instant, Arc<str>)>,
    pub evictions: VecDeque<Eviction>,
    pub events: VecDeque<PodEvent>,
    pods_seen: u64,
    /// Until it leads and has every list, it only watches.
    has_begun: bool,
}

struct Tracked {
    info: Arc<PodInfo>,
    /// An index among the profiles. It means nothing for a Pod that another scheduler bound.
    profile: usize,
    stage: Stage,
    arrival: Arrival,
    resource_version: String,
    effort: Option<Effort>,
    /// The plugins that turned it down last time, while it waits.
    rejecters: Vec<&'static str>,
    /// Why it waits, and what its status says.
    notice: Option<Notice>,
    published: Option<Notice>,
    reporting: Reporting,
}

#[derive(Clone, PartialEq)]
enum Stage {
    Queued(Place),
    /// Charged to this node, though no watch has shown the binding yet.
    Assumed(Arc<str>),
    Bound(Arc<str>),
    /// Neither queued nor charged: between two stages.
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

#[derive(Clone, Copy)]
struct Flight {
    effort: Effort,
    profile: usize,
    held_since: Option<Instant>,
}

impl State {
    pub fn new(configuration: &Configuration, registry: &mut Registry) -> Self {
        let plugin_metrics = PluginMetrics::register(registry).timed(registry, Instant::now);
        let build = |builder: &ProfileBuilder| {
            Arc::new(
                builder
                    .clone()
                    .build(&plugin_metrics)
                    .expect("the configuration was checked"),
            )
        };
        let profiles: Vec<_> = configuration.profiles.iter().map(build).collect();
        let mut cluster = Cluster::default();
        if configuration.site == Site::Cluster {
            cluster.include_storage();
        }
        Self {
            site: configuration.site,
            metrics: Metrics::register(registry, &profiles),
            profiles,
            backoff: configuration.backoff,
            cluster,
            decider: Decider::new(rand::random()),
            waiters: Waiters::default(),
            queue: Queue::default(),
            pods: HashMap::new(),
            gangs: Gangs::default(),
            listeners: HashSet::new(),
            unlisted_pods: Some(HashSet::new()),
            unlisted_nodes: Some(HashSet::new()),
            objects: inputs::kinds(configuration.site)
                .map(|(kind, _)| (kind, Listing::awaited()))
                .collect(),
            in_flight: HashMap::new(),
            reports_due: BTreeSet::new(),
            evictions: VecDeque::new(),
            events: VecDeque::new(),
            pods_seen: 0,
            has_begun: false,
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

    /// A kind that is listed again keeps its old objects meanwhile, so only Pods and Nodes pause placing.
    pub fn is_synced(&self) -> bool {
        self.unlisted_pods.is_none()
            && self.unlisted_nodes.is_none()
            && (self.has_begun || self.objects.values().all(Listing::is_complete))
    }

    /// Takes over the room that an earlier scheduler was keeping.
    pub fn begin(&mut self) {
        if std::mem::replace(&mut self.has_begun, true) {
            return;
        }
        for pod in self
            .pods
            .values()
            .filter(|pod| matches!(pod.stage, Stage::Queued(_)))
        {
            self.cluster.nominate(
                &pod.info,
                pod.published
                    .as_ref()
                    .and_then(|notice| notice.nominated_node.as_deref()),
            );
        }
        self.renew_shares();
    }

    /// Charges a Pod that is aside to a node.
    fn charge(&mut self, info: &Arc<PodInfo>, node: &Arc<str>, stage: fn(Arc<str>) -> Stage) {
        self.pods
            .get_mut(&info.uid)
            .expect("the Pod is tracked")
            .stage = stage(Arc::clone(node));
        self.cluster.add_pod(node, Arc::clone(info));
        if let Some(kept) = self
            .cluster
            .nominate(info, None)
            .filter(|kept| kept != node)
        {
            self.open(&kept);
        }
        self.set_rejecters(&info.uid, Vec::new());
        self.set_notice(&info.uid, None);
        self.renew_share(&info.tenant);
        self.wake(ClusterEvent::Placed(info));
    }

    /// Takes a Pod out of the queue, or off its node, which others may then use.
    fn set_aside(&mut self, uid: &str) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let info = Arc::clone(&pod.info);
        match std::mem::replace(&mut pod.stage, Stage::Aside) {
            Stage::Queued(place) => {
                self.gangs.leave(&info, pod.arrival);
                self.queue.remove(&place);
                self.listeners.remove(uid);
            }
            Stage::Assumed(node) | Stage::Bound(node) => {
                self.cluster.remove_pod(&node, uid);
                self.renew_share(&info.tenant);
                self.open(&node);
                self.wake(ClusterEvent::Left(&info));
                self.waiters
                    .reject(uid, "the Pod has gone, or was bound by another scheduler");
            }
            Stage::Aside => {}
        }
    }

    fn record_event(
        &mut self,
        pod: &Arc<PodInfo>,
        profile: &Arc<Profile>,
        sort: [&'static str; 3],
        note: impl FnOnce() -> String,
    ) {
        if self.site == Site::Cluster && self.events.len() < MOST_WAITING_EVENTS {
            self.events
                .push_back(PodEvent::new(pod, profile, sort, note()));
        }
    }
}
