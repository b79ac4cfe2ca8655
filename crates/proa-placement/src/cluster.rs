//! The nodes, what is charged to each, and the other objects that placement reads.
//!
//! Invariants:
//! - Nodes lie side by side in memory, in the order that a search visits them.
//! - A charge outlives its node, so Pods and Nodes may be reported in any order.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use crate::node::Offer;
use crate::objects::Objects;
use crate::plugins::VolumeChoice;
use crate::{NodeInfo, ObjectKind, PodInfo, Resources};

/// What a decision is made against.
#[derive(Debug, Default)]
pub struct Cluster {
    nodes: Vec<NodeInfo>,
    places: HashMap<Arc<str>, usize>,
    /// Nodes that Pods name, but that do not exist.
    absent: HashMap<Arc<str>, NodeInfo>,
    pub(crate) objects: Objects,
    /// By a waiting Pod's UID, the node on which room is kept for it.
    nominations: HashMap<Arc<str>, Arc<str>>,
    /// The UIDs of Pods that are being evicted, though they may not show it yet.
    evicted: HashSet<Arc<str>>,
    /// By UID, the few placed Pods that have affinity for others, each with its node.
    with_affinity: HashMap<Arc<str>, (Arc<str>, Arc<PodInfo>)>,
    /// How many nodes have each image.
    images: HashMap<Arc<str>, usize>,
    allocatable: Resources,
    /// What each tenant's Pods hold, and how many they are.
    usage: HashMap<Arc<str>, (Resources, usize)>,
    /// By namespace and PodGroup, how many members have a node and are not being deleted.
    members: HashMap<(Box<str>, Box<str>), usize>,
    /// While a gang is planned, the node and the volumes of each member that is placed so far.
    pub(crate) drafted: Vec<(Arc<str>, Vec<VolumeChoice>)>,
    now: i64,
}

impl Cluster {
    /// Every node.
    pub fn nodes(&self) -> &[NodeInfo] {
        &self.nodes
    }

    /// One node, by name.
    pub fn node(&self, name: &str) -> Option<&NodeInfo> {
        self.place_of(name).map(|place| &self.nodes[place])
    }

    /// The time that [`set_time`](Self::set_time) gave.
    pub fn time(&self) -> i64 {
        self.now
    }

    /// Sets the present, in Unix seconds.
    pub fn set_time(&mut self, now: i64) {
        self.now = now;
    }

    /// Adds or updates a node. Says whether it may now fit other Pods than before.
    pub fn set_node(&mut self, node: &Node) -> bool {
        let (name, offer) = (
            node.metadata.name.as_deref().unwrap_or_default(),
            Offer::new(node),
        );
        let is_new = self.place_of(name).is_none();
        let place = self.place_of(name).unwrap_or_else(|| {
            let mut info = self
                .absent
                .remove(name)
                .unwrap_or_else(|| NodeInfo::new(name));
            info.place = self.nodes.len();
            self.places.insert(Arc::clone(info.name()), info.place);
            self.nodes.push(info);
            self.nodes.len() - 1
        });
        let is_changed = is_new || self.nodes[place].offer != offer;
        self.set_offer(place, offer);
        let images = node
            .status
            .iter()
            .flat_map(|status| status.images.iter().flatten());
        let sizes = images.flat_map(|image| {
            (image.names.iter().flatten())
                .map(|name| (name.as_str(), image.size_bytes.unwrap_or_default()))
        });
        self.set_images(place, sizes.collect());
        is_changed
    }

    fn set_offer(&mut self, place: usize, offer: Offer) {
        let node = &mut self.nodes[place];
        self.allocatable.subtract(node.allocatable());
        node.offer = offer;
        self.allocatable.add(node.allocatable());
    }

    fn set_images(&mut self, place: usize, sizes: HashMap<&str, i64>) {
        for name in self.nodes[place]
            .images
            .iter()
            .flat_map(|known| known.keys())
        {
            match self.images.get_mut(name) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.images.remove(name)),
            }
        }
        // Nodes share the text of a name.
        let shared = sizes.into_iter().map(|(name, size)| {
            let entry = self.images.entry(name.into());
            let name = Arc::clone(entry.key());
            *entry.or_default() += 1;
            (name, size)
        });
        let images: HashMap<_, _> = shared.collect();
        self.nodes[place].images = (!images.is_empty()).then(|| images.into());
    }

    /// Removes a node. Its Pods stay charged to its name until they are removed.
    pub fn remove_node(&mut self, name: &str) {
        let Some(place) = self.places.remove(name) else {
            return;
        };
        self.set_offer(place, Offer::default());
        self.set_images(place, HashMap::new());
        let mut removed = self.nodes.swap_remove(place);
        if let Some(moved) = self.nodes.get_mut(place) {
            moved.place = place;
            self.places.insert(Arc::clone(moved.name()), place);
        }
        for nominee in std::mem::take(&mut removed.nominees) {
            self.nominations.remove(&nominee.uid);
        }
        if removed.pods().len() > 0 {
            self.absent.insert(Arc::clone(removed.name()), removed);
        }
    }

    /// Charges a Pod to a node, in place of an earlier summary of it there.
    pub fn add_pod(&mut self, node: &str, pod: Arc<PodInfo>) {
        self.remove_pod(node, &pod.uid);
        let (held, count) = self.usage.entry(Arc::clone(&pod.tenant)).or_default();
        held.add(&pod.requests);
        *count += 1;
        if let Some(group) = pod.group().filter(|_| !pod.is_terminating) {
            *self
                .members
                .entry((pod.namespace.clone(), group.into()))
                .or_default() += 1;
        }
        if pod.pod_affinity.is_some() {
            self.with_affinity
                .insert(Arc::clone(&pod.uid), (node.into(), Arc::clone(&pod)));
        }
        match self.place_of(node) {
            Some(place) => self.nodes[place].add_pod(pod),
            None => self
                .absent
                .entry(node.into())
                .or_insert_with(|| NodeInfo::new(node))
                .add_pod(pod),
        }
    }

    /// Releases a Pod's charge, if the node has it.
    pub fn remove_pod(&mut self, node: &str, uid: &str) {
        let removed = match self.place_of(node) {
            Some(place) => self.nodes[place].remove_pod(uid),
            None => self
                .absent
                .get_mut(node)
                .and_then(|absent| absent.remove_pod(uid)),
        };
        let Some(pod) = removed else {
            return;
        };
        if self
            .absent
            .get(node)
            .is_some_and(|absent| absent.pods().len() == 0)
        {
            self.absent.remove(node);
        }
        self.with_affinity.remove(uid);
        match self.usage.get_mut(&pod.tenant) {
            Some((held, count @ 2..)) => {
                held.subtract(&pod.requests);
                *count -= 1;
            }
            _ => drop(self.usage.remove(&pod.tenant)),
        }
        if let Some(key) = pod
            .group()
            .filter(|_| !pod.is_terminating)
            .map(|group| (pod.namespace.clone(), group.into()))
        {
            match self.members.get_mut(&key) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.members.remove(&key)),
            }
        }
    }

    /// Keeps room on a node for a waiting Pod, from Pods of no higher priority; or with `None`,
    /// stops. Gives the node that had it before.
    pub fn nominate(&mut self, pod: &Arc<PodInfo>, node: Option<&str>) -> Option<Arc<str>> {
        let before = self.nominations.remove(&pod.uid);
        if let Some(place) = before.as_ref().and_then(|name| self.place_of(name)) {
            self.nodes[place]
                .nominees
                .retain(|nominee| nominee.uid != pod.uid);
        }
        if let Some(place) = node.and_then(|name| self.place_of(name)) {
            self.nodes[place].nominees.push(Arc::clone(pod));
            self.nominations
                .insert(Arc::clone(&pod.uid), Arc::clone(self.nodes[place].name()));
        }
        before
    }

    /// The node on which room is kept for a Pod. It is tried first.
    pub fn nomination(&self, uid: &str) -> Option<&NodeInfo> {
        self.node(self.nominations.get(uid)?)
    }

    /// Notes that a Pod's eviction has begun, or that it is over.
    pub fn set_evicted(&mut self, uid: &str, is_evicted: bool) {
        match is_evicted {
            true => self.evicted.insert(uid.into()),
            false => self.evicted.remove(uid),
        };
    }

    /// Whether a Pod is being deleted or evicted.
    pub fn is_leaving(&self, pod: &PodInfo) -> bool {
        pod.is_terminating || self.evicted.contains(&pod.uid)
    }

    /// The largest fraction of any of the cluster's resources that a [tenant](PodInfo::tenant) holds.
    pub fn share(&self, tenant: &str) -> f64 {
        let held = self
            .usage
            .get(tenant)
            .into_iter()
            .flat_map(|(held, _)| held.iter());
        held.map(|(name, amount)| amount as f64 / self.allocatable.get(name).max(1) as f64)
            .fold(0.0, f64::max)
    }

    /// Adds or updates an object, or with `None` removes it. Says whether anything that placement
    /// reads has changed.
    pub fn set_object(
        &mut self,
        kind: ObjectKind,
        namespace: &str,
        name: &str,
        object: Option<&Value>,
    ) -> bool {
        self.objects.set(kind, (namespace, name), object)
    }

    /// Promises that claims and volumes are [set](Self::set_object). Until then, the volume
    /// plugins skip every Pod.
    pub fn include_storage(&mut self) {
        self.objects.has_storage = true;
    }

    /// How many of the Pod's gang must run, and how many have a node. None without a PodGroup.
    pub fn gang_size(&self, pod: &PodInfo) -> Option<(usize, usize)> {
        let group = pod.group()?;
        let placed = self.members.get(&(pod.namespace.clone(), group.into()));
        Some((
            *self.objects.groups.get(&pod.namespace, group)?,
            placed.copied().unwrap_or(0),
        ))
    }

    /// Whether the room that is kept for `nominee` is closed to `pod`.
    pub(crate) fn comes_first(&self, nominee: &PodInfo, pod: &PodInfo) -> bool {
        // The nominee may be waiting for the end of the very gang that lacks this member.
        let is_missed = || {
            self.gang_size(pod).is_some_and(|(least, placed)| {
                (1..least).contains(&placed.saturating_sub(self.drafted.len()))
            })
        };
        nominee.uid != pod.uid
            && (nominee.priority > pod.priority || nominee.priority == pod.priority && !is_missed())
    }

    pub(crate) fn pods_with_affinity(&self) -> impl Iterator<Item = (&NodeInfo, &PodInfo)> {
        self.with_affinity
            .values()
            .filter_map(|(node, pod)| Some((self.node(node)?, &**pod)))
    }

    pub(crate) fn nodes_with_image(&self, name: &str) -> usize {
        self.images.get(name).copied().unwrap_or(0)
    }

    pub(crate) fn place_of(&self, name: &str) -> Option<usize> {
        self.places.get(name).copied()
    }
}
