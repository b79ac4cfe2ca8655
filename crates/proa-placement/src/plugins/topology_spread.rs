//! Spreading Pods over zones, nodes or any other domains.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::TopologySpreadConstraint;
use proa_api::metadata::is_label_key;
use serde::Deserialize;

use super::percentage;
use super::taints::keeps_out;
use crate::ExtensionPoint::{self, Filter, PreFilter, PreScore, Score};
use crate::neighbours::Spread;
use crate::{
    AttemptState, Cluster, ClusterEvent, Code, Labels, MAX_SCORE, NodeInfo, Plugin, PodInfo,
    PreFiltered, Reasons, Status,
};

const HOSTNAME: &str = "kubernetes.io/hostname";
const SYSTEM_DEFAULTS: [(&str, i32); 2] = [(HOSTNAME, 3), ("topology.kubernetes.io/zone", 5)];
/// The score of a node that lacks a key, until scores are normalised.
const IGNORED: i64 = -1;

/// Applies `topologySpreadConstraints`. A Pod without any is spread from the others of its Services
/// and its controller, and is skipped if it has neither.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct PodTopologySpread {
    defaults: Vec<Spread>,
    /// With these, a node need not have every key.
    has_system_defaults: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Written {
    default_constraints: Vec<DefaultConstraint>,
    defaulting_type: Defaulting,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct DefaultConstraint {
    max_skew: i32,
    topology_key: String,
    when_unsatisfiable: String,
    min_domains: Option<i32>,
    node_affinity_policy: Option<String>,
    node_taints_policy: Option<String>,
}

#[derive(Default, Deserialize, PartialEq)]
enum Defaulting {
    #[default]
    System,
    List,
}

impl Default for PodTopologySpread {
    fn default() -> Self {
        let soft = |(key, max_skew): (&str, i32)| TopologySpreadConstraint {
            topology_key: key.into(),
            max_skew,
            ..Default::default()
        };
        let defaults = SYSTEM_DEFAULTS
            .map(|one| Spread::new(&soft(one), &Labels::default()))
            .into();
        Self {
            defaults,
            has_system_defaults: true,
        }
    }
}

impl TryFrom<Written> for PodTopologySpread {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        if written.defaulting_type == Defaulting::System {
            return written
                .default_constraints
                .is_empty()
                .then(Self::default)
                .ok_or("`defaultConstraints` needs `defaultingType: List`");
        }
        let read = |one: DefaultConstraint| {
            let is_policy = |policy: &Option<String>| {
                matches!(policy.as_deref(), None | Some("Honor" | "Ignore"))
            };
            if one.max_skew < 1
                || !is_label_key(&one.topology_key)
                || !matches!(&*one.when_unsatisfiable, "DoNotSchedule" | "ScheduleAnyway")
            {
                return Err(
                    "a constraint has `maxSkew` from 1, a `topologyKey`, and `whenUnsatisfiable` as `DoNotSchedule` or `ScheduleAnyway`",
                );
            } else if !is_policy(&one.node_affinity_policy) || !is_policy(&one.node_taints_policy) {
                return Err("a constraint's policy is `Honor` or `Ignore`");
            }
            let DefaultConstraint {
                max_skew,
                topology_key,
                when_unsatisfiable,
                min_domains,
                node_affinity_policy,
                node_taints_policy,
            } = one;
            let whole = TopologySpreadConstraint {
                max_skew,
                topology_key,
                when_unsatisfiable,
                min_domains,
                node_affinity_policy,
                node_taints_policy,
                ..Default::default()
            };
            Ok(Spread::new(&whole, &Labels::default()))
        };
        let defaults = written
            .default_constraints
            .into_iter()
            .map(read)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            defaults,
            has_system_defaults: false,
        })
    }
}

impl Spread {
    fn counts(&self, pod: &PodInfo, other: &PodInfo) -> bool {
        !other.is_terminating
            && self.selector.matches(&other.labels)
            && other.namespace == pod.namespace
            && !self.selector.selects_everything()
    }

    fn count_on(&self, pod: &PodInfo, node: &NodeInfo) -> i64 {
        node.pods().filter(|other| self.counts(pod, other)).count() as i64
    }

    fn includes(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        (!self.honours_affinity || pod.selects(node))
            && !(self.honours_taints && keeps_out(node, pod).is_some())
    }
}

fn has_keys(node: &NodeInfo, constraints: &[Spread]) -> bool {
    constraints
        .iter()
        .all(|one| node.labels().get(&one.topology_key).is_some())
}

/// A hard constraint, with how things stand.
struct Tally {
    spread: Spread,
    /// By node: its domain if it has the key, and whether its Pods count.
    nodes: Vec<Option<(usize, bool)>>,
    /// By domain. None where no node counts.
    counts: Vec<Option<i64>>,
    /// The two emptiest domains, each after its count.
    lowest: Vec<(i64, usize)>,
    has_enough_domains: bool,
}

struct Hard(Vec<Tally>);

/// By node. It is worked out at once, since that takes every node's Pods anyway.
struct Soft(Vec<i64>);

impl Tally {
    fn new(spread: &Spread, all: &[Spread], pod: &PodInfo, cluster: &Cluster) -> Self {
        let (mut domains, mut counts) = (HashMap::<&str, usize>::new(), Vec::<Option<i64>>::new());
        let nodes = cluster.nodes().iter().map(|node| {
            let next = domains.len();
            let domain = *domains
                .entry(node.labels().get(&spread.topology_key)?)
                .or_insert(next);
            counts.resize(domains.len(), None);
            let is_included = (all.len() == 1 || has_keys(node, all)) && spread.includes(pod, node);
            if is_included {
                *counts[domain].get_or_insert(0) += spread.count_on(pod, node);
            }
            Some((domain, is_included))
        });
        let nodes = nodes.collect();
        let mut lowest: Vec<_> = counts
            .iter()
            .enumerate()
            .filter_map(|(domain, count)| Some(((*count)?, domain)))
            .collect();
        let has_enough_domains = lowest.len() >= spread.min_domains;
        if lowest.len() > 2 {
            lowest.select_nth_unstable(1);
            lowest.truncate(2);
        }
        Self {
            spread: spread.clone(),
            nodes,
            counts,
            lowest,
            has_enough_domains,
        }
    }

    /// What placing the Pod there would make it. None if the node lacks the key.
    fn skew(&self, pod: &PodInfo, node: &NodeInfo) -> Option<i64> {
        let (domain, is_included) = self.nodes[node.place]?;
        let supposed = node
            .suppositions()
            .iter()
            .filter(|(other, _)| is_included && self.spread.counts(pod, other));
        let count = self.counts[domain]
            .map(|count| count + supposed.map(|(_, change)| change).sum::<i64>());
        let others = self
            .lowest
            .iter()
            .filter(|(_, other)| *other != domain)
            .map(|(count, _)| *count);
        let least = others
            .chain(count)
            .min()
            .filter(|_| self.has_enough_domains);
        Some(
            count.unwrap_or(0) + i64::from(self.spread.selector.matches(&pod.labels))
                - least.unwrap_or(0),
        )
    }
}

impl PodTopologySpread {
    fn constraints(&self, pod: &PodInfo, cluster: &Cluster, is_hard: bool) -> Vec<Spread> {
        let is_wanted = |one: &&Spread| one.is_hard == is_hard;
        if !pod.spread.is_empty() {
            return pod.spread.iter().filter(is_wanted).cloned().collect();
        }
        let siblings = self
            .defaults
            .iter()
            .find(is_wanted)
            .and_then(|_| cluster.objects.siblings_of(pod));
        let with_selector = |one: &Spread| {
            Some(Spread {
                selector: siblings.clone()?,
                ..one.clone()
            })
        };
        self.defaults
            .iter()
            .filter(is_wanted)
            .filter_map(with_selector)
            .collect()
    }
}

impl Plugin for PodTopologySpread {
    fn name(&self) -> &'static str {
        "PodTopologySpread"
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
        let all = self.constraints(pod, cluster, true);
        if all.is_empty() {
            return Status::SKIP.into();
        }
        state.insert(Hard(
            all.iter()
                .map(|one| Tally::new(one, &all, pod, cluster))
                .collect(),
        ));
        Status::SUCCESS.into()
    }

    fn filter(
        &self,
        state: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        let Some(Hard(tallies)) = state.get() else {
            return reasons.unprepared();
        };
        for tally in tallies {
            match tally.skew(pod, node) {
                None => return reasons.unresolvable(
                    "node(s) didn't match pod topology spread constraints (missing required label)",
                ),
                Some(skew) if skew > tally.spread.max_skew => {
                    return reasons
                        .unschedulable("node(s) didn't match pod topology spread constraints");
                }
                Some(_) => {}
            }
        }
        Code::Success
    }

    fn remedy(&self, state: &AttemptState, pod: &PodInfo, node: &NodeInfo) -> Option<String> {
        state.get::<Hard>()?.0.iter().find_map(|tally| {
            match (tally.skew(pod, node), &tally.spread.topology_key) {
                (None, key) => Some(format!("give the node the label {key}")),
                (Some(skew), key) => (skew > tally.spread.max_skew)
                    .then(|| format!("raise `maxSkew` over {key} to {skew}")),
            }
        })
    }

    fn is_helped_by(&self, pod: &PodInfo, event: &ClusterEvent<'_>, _: &Cluster) -> bool {
        match event {
            ClusterEvent::Placed(other) | ClusterEvent::Left(other) => {
                other.namespace == pod.namespace
                    && (pod.spread.is_empty()
                        || pod
                            .spread
                            .iter()
                            .any(|one| one.selector.matches(&other.labels)))
            }
            ClusterEvent::NodeChanged => true,
            ClusterEvent::Changed(_) => false,
        }
    }

    fn pre_score(
        &self,
        state: &mut AttemptState,
        pod: &PodInfo,
        nodes: &[&NodeInfo],
        cluster: &Cluster,
    ) -> Status {
        let all = self.constraints(pod, cluster, false);
        if all.is_empty() {
            return Status::SKIP;
        }
        let needs_keys = !pod.spread.is_empty() || !self.has_system_defaults;
        let is_counted = |node: &NodeInfo| !needs_keys || has_keys(node, &all);
        let scored: Vec<&NodeInfo> = nodes
            .iter()
            .copied()
            .filter(|node| is_counted(node))
            .collect();
        let mut sums = vec![0.0; scored.len()];
        for spread in &all {
            let key = &*spread.topology_key;
            let (counts, domains): (Vec<i64>, usize) = if key == HOSTNAME {
                (
                    scored
                        .iter()
                        .map(|node| spread.count_on(pod, node))
                        .collect(),
                    scored.len(),
                )
            } else {
                let domain = |node| NodeInfo::labels(node).get(key).unwrap_or_default();
                let mut by_domain: HashMap<&str, i64> =
                    scored.iter().map(|node| (domain(node), 0)).collect();
                for node in cluster
                    .nodes()
                    .iter()
                    .filter(|node| is_counted(node) && spread.includes(pod, node))
                {
                    by_domain
                        .entry(domain(node))
                        .and_modify(|count| *count += spread.count_on(pod, node));
                }
                (
                    scored.iter().map(|node| by_domain[domain(node)]).collect(),
                    by_domain.len(),
                )
            };
            let weight = (domains as f64 + 2.0).ln();
            for ((sum, count), node) in sums.iter_mut().zip(counts).zip(&scored) {
                if node.labels().get(key).is_some() {
                    *sum += count as f64 * weight + (spread.max_skew - 1) as f64;
                }
            }
        }
        let mut by_node = vec![IGNORED; cluster.nodes().len()];
        scored
            .iter()
            .zip(sums)
            .for_each(|(node, sum)| by_node[node.place] = sum.round() as i64);
        state.insert(Soft(by_node));
        Status::SUCCESS
    }

    fn score(
        &self,
        state: &AttemptState,
        _: &PodInfo,
        node: &NodeInfo,
        _: &Cluster,
    ) -> Result<i64, String> {
        let Soft(by_node) = state.get().ok_or("it needs its PreScore")?;
        Ok(by_node[node.place])
    }

    fn normalize_scores(&self, _: &AttemptState, _: &[&NodeInfo], scores: &mut [i64]) {
        let counted = || scores.iter().copied().filter(|score| *score != IGNORED);
        let (least, most) = (counted().min().unwrap_or(0), counted().max().unwrap_or(0));
        for score in scores {
            *score = match (*score, most) {
                (IGNORED, _) => 0,
                (_, 0) => MAX_SCORE,
                (own, _) => percentage(most + least - own, most),
            };
        }
    }
}
