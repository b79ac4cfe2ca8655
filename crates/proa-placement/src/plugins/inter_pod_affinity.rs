//! Pods that want to be near others, or apart from them.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;

use super::skip_unless;
use crate::ExtensionPoint::{self, Filter, PreFilter, PreScore, Score};
use crate::neighbours::{PodAffinity, PodTerm};
use crate::{
    AttemptState, Cluster, ClusterEvent, Code, Labels, MAX_SCORE, NodeInfo, ObjectKind, Plugin,
    PodInfo, PreFiltered, Reasons, Status,
};

/// Applies Pod affinity and anti-affinity: the Pod's own, and that of the Pods that are placed.
/// It skips where no term concerns the Pod.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct InterPodAffinity {
    hard_pod_affinity_weight: u8,
    ignore_preferred_terms_of_existing_pods: bool,
}

impl Default for InterPodAffinity {
    fn default() -> Self {
        Self {
            hard_pod_affinity_weight: 1,
            ignore_preferred_terms_of_existing_pods: false,
        }
    }
}

impl InterPodAffinity {
    pub(crate) fn checked(self) -> Result<Self, String> {
        (self.hard_pod_affinity_weight <= 100)
            .then_some(self)
            .ok_or("`hardPodAffinityWeight` is from 0 to 100".into())
    }
}

/// A sum for each domain, by its key and its value.
#[derive(Default)]
struct Sums(BTreeMap<Box<str>, HashMap<Box<str>, i64>>);

impl Sums {
    fn add(&mut self, node: &NodeInfo, key: &str, amount: i64) {
        let Some(value) = node.labels().get(key) else {
            return;
        };
        match self.0.get_mut(key).and_then(|values| values.get_mut(value)) {
            Some(sum) => *sum += amount,
            None => drop(
                self.0
                    .entry(key.into())
                    .or_default()
                    .insert(value.into(), amount),
            ),
        }
    }

    fn at(&self, node: &NodeInfo, key: &str) -> i64 {
        let sum = || self.0.get(key)?.get(node.labels().get(key)?);
        sum().copied().unwrap_or(0)
    }

    fn total(&self) -> i64 {
        self.0.values().flat_map(HashMap::values).sum()
    }
}

/// Where the Pods are that the Pod needs, that it shuns, and that shun it.
#[derive(Default)]
struct Required {
    near: Sums,
    apart: Sums,
    shunned: Sums,
}

struct Prepared {
    required: Required,
    /// Filters do not see the cluster, and must judge Pods that are supposed to come or go.
    namespaces: HashMap<String, Labels>,
}

struct Preferred(Sums);

static NO_TERMS: PodAffinity = PodAffinity {
    near: Vec::new(),
    apart: Vec::new(),
    preferred: Vec::new(),
};

fn terms(pod: &PodInfo) -> &PodAffinity {
    pod.pod_affinity.as_deref().unwrap_or(&NO_TERMS)
}

type Selects<'a> = &'a dyn Fn(&PodTerm, &PodInfo) -> bool;

impl Required {
    fn add_own(
        &mut self,
        pod: &PodInfo,
        (node, other): (&NodeInfo, &PodInfo),
        change: i64,
        selects: Selects<'_>,
    ) {
        let own = terms(pod);
        if own.near.iter().all(|term| selects(term, other)) {
            own.near
                .iter()
                .for_each(|term| self.near.add(node, &term.topology_key, change));
        }
        for term in own.apart.iter().filter(|term| selects(term, other)) {
            self.apart.add(node, &term.topology_key, change);
        }
    }

    fn add_theirs(
        &mut self,
        pod: &PodInfo,
        (node, other): (&NodeInfo, &PodInfo),
        change: i64,
        selects: Selects<'_>,
    ) {
        for term in terms(other).apart.iter().filter(|term| selects(term, pod)) {
            self.shunned.add(node, &term.topology_key, change);
        }
    }
}

enum Fault<'a> {
    Alone(&'a str),
    TooNear(&'a str),
    Shunned(String),
}

impl Prepared {
    fn fault<'a>(&self, pod: &'a PodInfo, node: &NodeInfo) -> Option<Fault<'a>> {
        let selects = |term: &PodTerm, other: &PodInfo| {
            term.matches(other, || {
                self.namespaces
                    .get(&*other.namespace)
                    .cloned()
                    .unwrap_or_default()
            })
        };
        let (own, known, mut supposed) = (terms(pod), &self.required, Required::default());
        for (other, change) in node.suppositions() {
            supposed.add_own(pod, (node, other), *change, &selects);
            supposed.add_theirs(pod, (node, other), *change, &selects);
        }
        let is_there = |sums: fn(&Required) -> &Sums, key: &str| {
            sums(known).at(node, key) + sums(&supposed).at(node, key) > 0
        };

        // The first of a set of Pods that want each other must be able to go somewhere.
        let is_first = || {
            known.near.total() + supposed.near.total() == 0
                && own.near.iter().all(|term| selects(term, pod))
        };
        let mut keys = own.near.iter().map(|term| &*term.topology_key);
        if let Some(key) = keys.find(|key| {
            !is_there(|all| &all.near, key) && (node.labels().get(key).is_none() || !is_first())
        }) {
            return Some(Fault::Alone(key));
        }
        if let Some(term) = own
            .apart
            .iter()
            .find(|term| is_there(|all| &all.apart, &term.topology_key))
        {
            return Some(Fault::TooNear(&term.topology_key));
        }
        let mut keys = known.shunned.0.keys().chain(supposed.shunned.0.keys());
        keys.find(|key| is_there(|all| &all.shunned, key))
            .map(|key| Fault::Shunned(key.to_string()))
    }
}

fn placed_pods(cluster: &Cluster) -> impl Iterator<Item = (&NodeInfo, &PodInfo)> {
    cluster
        .nodes()
        .iter()
        .flat_map(|node| node.pods().map(move |pod| (node, &**pod)))
}

impl Plugin for InterPodAffinity {
    fn name(&self) -> &'static str {
        "InterPodAffinity"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PreFilter, Filter, PreScore, Score]
    }

    fn pre_filter(
        &self,
        state: &mut AttemptState,
        pod: &PodInfo,
        cluster: &Cluster,
    ) -> PreFiltered {
        let (own, mut required) = (terms(pod), Required::default());
        let selects = |term: &PodTerm, other: &PodInfo| term.selects(other, cluster);
        cluster
            .pods_with_affinity()
            .for_each(|placed| required.add_theirs(pod, placed, 1, &selects));
        if !own.near.is_empty() || !own.apart.is_empty() {
            placed_pods(cluster).for_each(|placed| required.add_own(pod, placed, 1, &selects));
        } else if required.shunned.0.is_empty() {
            return Status::SKIP.into();
        }
        let asks_of_others = own
            .near
            .iter()
            .chain(&own.apart)
            .any(PodTerm::has_namespace_selector);
        let namespaces = cluster
            .objects
            .namespaces
            .within("")
            .filter(|(name, _)| asks_of_others || ***name == *pod.namespace);
        let namespaces = namespaces
            .map(|(name, labels)| (name.clone(), labels.clone()))
            .collect();
        state.insert(Prepared {
            required,
            namespaces,
        });
        Status::SUCCESS.into()
    }

    fn filter(
        &self,
        state: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        let Some(prepared) = state.get::<Prepared>() else {
            return reasons.unprepared();
        };
        match prepared.fault(pod, node) {
            None => Code::Success,
            Some(Fault::Alone(_)) => {
                reasons.unresolvable("node(s) didn't match pod affinity rules")
            }
            Some(Fault::TooNear(_)) => {
                reasons.unschedulable("node(s) didn't match pod anti-affinity rules")
            }
            Some(Fault::Shunned(_)) => {
                reasons.unschedulable("node(s) didn't satisfy existing pods anti-affinity rules")
            }
        }
    }

    fn remedy(&self, state: &AttemptState, pod: &PodInfo, node: &NodeInfo) -> Option<String> {
        Some(match state.get::<Prepared>()?.fault(pod, node)? {
            Fault::Alone(key) => format!(
                "start a Pod that its affinity selects in the same {key}, or make that a preference"
            ),
            Fault::TooNear(key) => format!("make its anti-affinity over {key} a preference"),
            Fault::Shunned(key) => {
                format!("end the Pod in the same {key} whose anti-affinity selects it")
            }
        })
    }

    fn is_helped_by(&self, pod: &PodInfo, event: &ClusterEvent<'_>, cluster: &Cluster) -> bool {
        let selects =
            |terms: &[PodTerm], other| terms.iter().any(|term| term.selects(other, cluster));
        match event {
            ClusterEvent::Placed(other) => selects(&terms(pod).near, other),
            ClusterEvent::Left(other) => {
                selects(&terms(pod).apart, other)
                    || selects(&terms(pod).near, other)
                    || selects(&terms(other).apart, pod)
            }
            ClusterEvent::NodeChanged => true,
            ClusterEvent::Changed(kind) => *kind == ObjectKind::Namespace,
        }
    }

    fn pre_score(
        &self,
        state: &mut AttemptState,
        pod: &PodInfo,
        _: &[&NodeInfo],
        cluster: &Cluster,
    ) -> Status {
        let (own, mut sums) = (&terms(pod).preferred, Sums::default());
        if own.is_empty() && self.ignore_preferred_terms_of_existing_pods {
            return Status::SKIP;
        }
        for (weight, term) in own {
            let selected = placed_pods(cluster).filter(|(_, other)| term.selects(other, cluster));
            selected.for_each(|(node, _)| sums.add(node, &term.topology_key, *weight));
        }
        let hard_weight = i64::from(self.hard_pod_affinity_weight);
        for (node, other) in cluster.pods_with_affinity() {
            let required = terms(other)
                .near
                .iter()
                .filter(|_| hard_weight > 0)
                .map(|term| (hard_weight, term));
            let all = required.chain(
                terms(other)
                    .preferred
                    .iter()
                    .map(|(weight, term)| (*weight, term)),
            );
            all.filter(|(_, term)| term.selects(pod, cluster))
                .for_each(|(weight, term)| sums.add(node, &term.topology_key, weight));
        }
        let is_concerned = !sums.0.is_empty();
        if is_concerned {
            state.insert(Preferred(sums));
        }
        skip_unless(is_concerned)
    }

    fn score(
        &self,
        state: &AttemptState,
        _: &PodInfo,
        node: &NodeInfo,
        _: &Cluster,
    ) -> Result<i64, String> {
        let Preferred(sums) = state.get().ok_or("it needs its PreScore")?;
        Ok(sums.0.keys().map(|key| sums.at(node, key)).sum())
    }

    fn normalize_scores(&self, _: &AttemptState, _: &[&NodeInfo], scores: &mut [i64]) {
        let least = scores.iter().copied().min().unwrap_or(0);
        let range = scores
            .iter()
            .map(|score| score - least)
            .max()
            .unwrap_or(0)
            .max(1);
        for score in scores {
            *score = (MAX_SCORE as f64 * ((*score - least) as f64 / range as f64)) as i64;
        }
    }
}
