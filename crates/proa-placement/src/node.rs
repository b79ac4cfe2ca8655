//! The little of a Node that placement needs, with running totals of its Pods.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use proa_api::resources;

use crate::{Labels, PodInfo, Resources};

/// What a taint does to Pods that do not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaintEffect {
    /// They are not placed on the node.
    NoSchedule,
    /// They are placed elsewhere if possible.
    PreferNoSchedule,
    /// They are not placed on the node, and those there are evicted.
    NoExecute,
}

impl TaintEffect {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text {
            "NoSchedule" => Some(Self::NoSchedule),
            "PreferNoSchedule" => Some(Self::PreferNoSchedule),
            "NoExecute" => Some(Self::NoExecute),
            _ => None,
        }
    }
}

/// One of a node's `spec.taints`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    /// The taint's key.
    pub key: Cow<'static, str>,
    /// Empty if it has none.
    pub value: String,
    /// What it does.
    pub effect: TaintEffect,
}

/// What comes from the Node object. A heartbeat changes none of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offer {
    is_cordoned: bool,
    pod_slots: usize,
    allocatable: Resources,
    taints: Box<[Taint]>,
    labels: Labels,
}

impl Offer {
    pub fn new(node: &Node) -> Self {
        let allocatable = node
            .status
            .as_ref()
            .and_then(|status| status.allocatable.as_ref());
        let mut allocatable = allocatable.map(resources::amounts).unwrap_or_default();
        let taints = node
            .spec
            .iter()
            .flat_map(|spec| spec.taints.iter().flatten())
            .filter_map(|taint| {
                let (key, value) = (
                    taint.key.clone().into(),
                    taint.value.clone().unwrap_or_default(),
                );
                Some(Taint {
                    key,
                    value,
                    effect: TaintEffect::parse(&taint.effect)?,
                })
            });
        Self {
            is_cordoned: node
                .spec
                .as_ref()
                .is_some_and(|spec| spec.unschedulable == Some(true)),
            pod_slots: allocatable
                .remove("pods")
                .and_then(|slots| slots.try_into().ok())
                .unwrap_or(0),
            allocatable: Resources::new(allocatable),
            taints: taints.collect(),
            labels: Labels::new(node.metadata.labels.as_ref()),
        }
    }
}

/// A summary of a node and of the Pods that hold its resources.
#[derive(Clone, Debug)]
pub struct NodeInfo {
    name: Arc<str>,
    pub(crate) offer: Offer,
    requested: Resources,
    scored_requested: Resources,
    /// A node has few, and plugins go through them far more often than one is looked up.
    pods: Vec<Arc<PodInfo>>,
    pub(crate) nominees: Vec<Arc<PodInfo>>,
    suppositions: Vec<(Arc<PodInfo>, i64)>,
    /// The size of each, by name.
    pub(crate) images: Option<Arc<HashMap<Arc<str>, i64>>>,
    /// Its index among the cluster's nodes.
    pub(crate) place: usize,
}

impl NodeInfo {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            offer: Offer::default(),
            requested: Resources::default(),
            scored_requested: Resources::default(),
            pods: Vec::new(),
            nominees: Vec::new(),
            suppositions: Vec::new(),
            images: None,
            place: 0,
        }
    }

    /// `metadata.name`.
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// `metadata.labels`.
    pub fn labels(&self) -> &Labels {
        &self.offer.labels
    }

    /// `spec.taints`.
    pub fn taints(&self) -> &[Taint] {
        &self.offer.taints
    }

    /// `spec.unschedulable`.
    pub fn is_cordoned(&self) -> bool {
        self.offer.is_cordoned
    }

    /// `status.allocatable`, but for the number of Pods.
    pub fn allocatable(&self) -> &Resources {
        &self.offer.allocatable
    }

    /// How many Pods the node takes.
    pub fn pod_slots(&self) -> usize {
        self.offer.pod_slots
    }

    /// The sum of its Pods' [`requests`](PodInfo::requests).
    pub fn requested(&self) -> &Resources {
        &self.requested
    }

    /// The sum of its Pods' [`scored_requests`](PodInfo::scored_requests).
    pub fn scored_requested(&self) -> &Resources {
        &self.scored_requested
    }

    /// Its unfinished Pods, bound or about to be, in no order.
    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<PodInfo>> {
        self.pods.iter()
    }

    /// What is left of one resource. It is negative where others have overbooked the node.
    pub fn free(&self, resource: &str) -> i64 {
        self.allocatable().get(resource) - self.requested.get(resource)
    }

    /// The waiting Pods for which room is kept here.
    pub fn nominees(&self) -> &[Arc<PodInfo>] {
        &self.nominees
    }

    /// Adds a Pod to a copy of the node, to see what filters would say then.
    pub fn suppose_placed(&mut self, pod: &Arc<PodInfo>) {
        self.add_pod(Arc::clone(pod));
        self.note(pod, 1);
    }

    /// Takes a Pod off a copy of the node, to see what filters would say then.
    pub fn suppose_gone(&mut self, pod: &Arc<PodInfo>) {
        if self.remove_pod(&pod.uid).is_some() {
            self.note(pod, -1);
        }
    }

    /// How this copy differs from the node in the cluster: each Pod with 1 if it is supposed placed,
    /// and -1 if gone. A filter that counted Pods at PreFilter must allow for these.
    pub fn suppositions(&self) -> &[(Arc<PodInfo>, i64)] {
        &self.suppositions
    }

    fn note(&mut self, pod: &Arc<PodInfo>, change: i64) {
        match self
            .suppositions
            .iter()
            .position(|(known, _)| known.uid == pod.uid)
        {
            Some(undone) => drop(self.suppositions.swap_remove(undone)),
            None => self.suppositions.push((Arc::clone(pod), change)),
        }
    }

    /// The node does not have it yet.
    pub(crate) fn add_pod(&mut self, pod: Arc<PodInfo>) {
        self.requested.add(&pod.requests);
        self.scored_requested.add(&pod.scored_requests);
        self.pods.push(pod);
    }

    pub(crate) fn remove_pod(&mut self, uid: &str) -> Option<Arc<PodInfo>> {
        let pod = self
            .pods
            .swap_remove(self.pods.iter().position(|pod| *pod.uid == *uid)?);
        if self.requested.is_saturated() || self.scored_requested.is_saturated() {
            (self.requested, self.scored_requested) = Default::default();
            std::mem::take(&mut self.pods)
                .into_iter()
                .for_each(|pod| self.add_pod(pod));
        } else {
            self.requested.subtract(&pod.requests);
            self.scored_requested.subtract(&pod.scored_requests);
        }
        Some(pod)
    }
}
