//! What a Pod asks of the Pods around it: affinity, and spreading.

use k8s_openapi::api::core::v1::{
    PodAffinityTerm, PodSpec, TopologySpreadConstraint, WeightedPodAffinityTerm,
};

use crate::selector::Selector;
use crate::{Cluster, Labels, PodInfo};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodTerm {
    pub topology_key: Box<str>,
    selector: Selector,
    namespaces: Vec<String>,
    namespace_selector: Selector,
}

impl PodTerm {
    fn new(term: &PodAffinityTerm, own_namespace: &str) -> Self {
        let mut namespaces = term.namespaces.clone().unwrap_or_default();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(own_namespace.into());
        }
        Self {
            topology_key: term.topology_key.as_str().into(),
            // The API server has already merged `matchLabelKeys` into it.
            selector: Selector::new(term.label_selector.as_ref()),
            namespaces,
            namespace_selector: Selector::new(term.namespace_selector.as_ref()),
        }
    }

    pub fn matches(&self, pod: &PodInfo, namespace_labels: impl FnOnce() -> Labels) -> bool {
        self.selector.matches(&pod.labels)
            && (self.namespaces.iter().any(|name| **name == *pod.namespace)
                || (self.has_namespace_selector()
                    && self.namespace_selector.matches(&namespace_labels())))
    }

    pub fn has_namespace_selector(&self) -> bool {
        self.namespace_selector != Selector::default()
    }

    pub fn selects(&self, pod: &PodInfo, cluster: &Cluster) -> bool {
        self.matches(pod, || {
            cluster
                .objects
                .namespaces
                .get("", &pod.namespace)
                .cloned()
                .unwrap_or_default()
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodAffinity {
    pub near: Vec<PodTerm>,
    pub apart: Vec<PodTerm>,
    /// A wish to be apart has a negative weight.
    pub preferred: Vec<(i64, PodTerm)>,
}

impl PodAffinity {
    /// None if the Pod has no terms.
    pub fn of(spec: &PodSpec, namespace: &str) -> Option<Box<Self>> {
        let mut all = Self::default();
        let required = |terms: &Option<Vec<PodAffinityTerm>>| {
            terms
                .iter()
                .flatten()
                .map(|term| PodTerm::new(term, namespace))
                .collect()
        };
        let mut prefer = |terms: &Option<Vec<WeightedPodAffinityTerm>>, sign: i64| {
            let weighted = |one: &WeightedPodAffinityTerm| {
                (
                    sign * i64::from(one.weight),
                    PodTerm::new(&one.pod_affinity_term, namespace),
                )
            };
            all.preferred.extend(terms.iter().flatten().map(weighted));
        };
        let affinity = spec.affinity.as_ref()?;
        if let Some(near) = &affinity.pod_affinity {
            all.near = required(&near.required_during_scheduling_ignored_during_execution);
            prefer(
                &near.preferred_during_scheduling_ignored_during_execution,
                1,
            );
        }
        if let Some(apart) = &affinity.pod_anti_affinity {
            all.apart = required(&apart.required_during_scheduling_ignored_during_execution);
            prefer(
                &apart.preferred_during_scheduling_ignored_during_execution,
                -1,
            );
        }
        (all != Self::default()).then(|| all.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Spread {
    pub topology_key: Box<str>,
    pub max_skew: i64,
    pub min_domains: usize,
    /// `DoNotSchedule`.
    pub is_hard: bool,
    pub selector: Selector,
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

impl Spread {
    pub fn new(constraint: &TopologySpreadConstraint, labels: &Labels) -> Self {
        let own = (constraint.match_label_keys.iter().flatten())
            .filter_map(|key| Some((key.as_str(), labels.get(key)?)));
        Self {
            topology_key: constraint.topology_key.as_str().into(),
            max_skew: constraint.max_skew.into(),
            min_domains: constraint
                .min_domains
                .map_or(1, |count| count.max(1) as usize),
            is_hard: constraint.when_unsatisfiable == "DoNotSchedule",
            selector: Selector::new(constraint.label_selector.as_ref()).and_equal(own),
            honours_affinity: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
        }
    }
}
