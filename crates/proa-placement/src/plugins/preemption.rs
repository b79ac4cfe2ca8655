//! Making room by evicting Pods of lower priority.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use crate::ExtensionPoint::{self, PostFilter, PreEnqueue};
use crate::{
    Cluster, Code, Impasse, NodeInfo, Plugin, PodInfo, PostFiltered, Reasons, Room, Status, Waiters,
};

type Pods = Vec<Arc<PodInfo>>;

/// Evictions on one node that make the Pod fit there.
struct Plan<'a> {
    node: &'a NodeInfo,
    victims: Pods,
    /// How many of them take a disruption budget below zero.
    violations: usize,
}

impl Plan<'_> {
    fn top_priority(&self) -> Option<i32> {
        self.victims.iter().map(|victim| victim.priority).max()
    }

    /// When the oldest of the most important victims started.
    fn oldest_start(&self) -> Option<i64> {
        let top = self
            .victims
            .iter()
            .filter(|victim| Some(victim.priority) == self.top_priority());
        top.map(|victim| victim.start_order()).min()
    }

    fn answer(self, awaited: Pods) -> PostFiltered {
        let room = Room {
            victims: self.victims,
            awaited,
            ..Room::on(self.node.name())
        };
        PostFiltered {
            room: Some(room),
            ..Status::SUCCESS.into()
        }
    }
}

/// The node's Pods of lower priority, the most important first.
fn lesser_pods(pod: &PodInfo, node: &NodeInfo) -> Pods {
    let mut lesser: Pods = node
        .pods()
        .filter(|other| other.priority < pod.priority)
        .cloned()
        .collect();
    lesser.sort_by_cached_key(|other| {
        (
            Reverse(other.priority),
            other.start_order(),
            Arc::clone(&other.uid),
        )
    });
    lesser
}

/// Those of the [`lesser_pods`] that are on their way out already.
fn leaving_for(pod: &PodInfo, node: &NodeInfo, cluster: &Cluster) -> Pods {
    let mut leaving = lesser_pods(pod, node);
    leaving.retain(|other| cluster.is_leaving(other));
    leaving
}

/// For each Pod, whether a budget is used up by it and those before it.
fn violators(pods: &[Arc<PodInfo>], cluster: &Cluster) -> Vec<bool> {
    let mut used = HashMap::<_, i64>::new();
    let violates = |pod: &Arc<PodInfo>| {
        let budgets = cluster
            .objects
            .budgets
            .within(&pod.namespace)
            .filter(|(_, budget)| {
                !budget.selector.selects_everything()
                    && budget.selector.matches(&pod.labels)
                    && !budget.disrupted.iter().any(|name| **name == *pod.name)
            });
        budgets.fold(false, |violates, (name, budget)| {
            let used = used.entry((pod.namespace.clone(), name)).or_default();
            *used += 1;
            violates || *used > budget.disruptions_allowed
        })
    };
    pods.iter().map(violates).collect()
}

/// Puts the Pods back on `emptied` one by one, those under a budget first, while the Pod still fits.
fn reprieve<'a>(
    node: &'a NodeInfo,
    mut emptied: NodeInfo,
    pods: &[Arc<PodInfo>],
    impasse: &mut Impasse<'_, '_>,
) -> Plan<'a> {
    let mut ordered: Vec<_> = pods
        .iter()
        .zip(violators(pods, impasse.cluster()))
        .collect();
    ordered.sort_by_key(|(_, violates)| !violates);
    let mut plan = Plan {
        node,
        victims: Vec::new(),
        violations: 0,
    };
    for (other, violates) in ordered {
        emptied.suppose_placed(other);
        if !impasse.fits(&emptied, &mut Reasons::default()) {
            emptied.suppose_gone(other);
            plan.victims.push(Arc::clone(other));
            plan.violations += usize::from(violates);
        }
    }
    plan
}

fn without(node: &NodeInfo, pods: &[Arc<PodInfo>]) -> NodeInfo {
    let mut emptied = node.clone();
    pods.iter().for_each(|pod| emptied.suppose_gone(pod));
    emptied
}

fn gives_up(message: impl Into<String>) -> PostFiltered {
    Status::new(Code::Unschedulable, message.into()).into()
}

/// kube-scheduler's preemption. A disruption budget is kept where that is possible.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DefaultPreemption {
    min_candidate_nodes_percentage: u8,
    min_candidate_nodes_absolute: u32,
}

impl Default for DefaultPreemption {
    fn default() -> Self {
        Self {
            min_candidate_nodes_percentage: 10,
            min_candidate_nodes_absolute: 100,
        }
    }
}

impl DefaultPreemption {
    pub(crate) fn checked(self) -> Result<Self, String> {
        match (self.min_candidate_nodes_percentage, self.min_candidate_nodes_absolute) {
            (101.., _) | (0, 0) => Err("`minCandidateNodesPercentage` is from 0 to 100, and not 0 if `minCandidateNodesAbsolute` is".into()),
            _ => Ok(self),
        }
    }
}

impl Plugin for DefaultPreemption {
    fn name(&self) -> &'static str {
        "DefaultPreemption"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PreEnqueue, PostFilter]
    }

    fn post_filter(
        &self,
        pod: &PodInfo,
        impasse: &mut Impasse<'_, '_>,
        _: &mut Waiters,
    ) -> PostFiltered {
        if !pod.may_preempt {
            return gives_up("preemption: not eligible due to preemptionPolicy=Never.");
        }
        let (cluster, mut nodes) = (impasse.cluster(), impasse.hopeful_nodes());
        if let Some(node) = cluster
            .nomination(&pod.uid)
            .filter(|node| nodes.iter().any(|hopeful| hopeful.place == node.place))
        {
            let awaited = leaving_for(pod, node, cluster);
            if !awaited.is_empty() {
                let room = Some(Room {
                    awaited,
                    ..Room::on(node.name())
                });
                return PostFiltered {
                    room,
                    ..gives_up(
                        "preemption: not eligible due to a terminating pod on the nominated node.",
                    )
                };
            }
        }
        let share = nodes.len() * usize::from(self.min_candidate_nodes_percentage) / 100;
        let enough = share.max(self.min_candidate_nodes_absolute as usize);
        let offset = impasse.random() as usize % nodes.len().max(1);
        nodes.rotate_left(offset);

        let (mut plans, mut reasons) = (Vec::<Plan>::new(), Reasons::default());
        for node in &nodes {
            let lesser = lesser_pods(pod, node);
            if lesser.is_empty() {
                reasons.add("No preemption victims found for incoming pod");
                continue;
            }
            let emptied = without(node, &lesser);
            if impasse.fits(&emptied, &mut reasons) {
                plans.extend(
                    Some(reprieve(node, emptied, &lesser, impasse))
                        .filter(|plan| !plan.victims.is_empty()),
                );
            }
            if plans.len() >= enough && plans.iter().any(|plan| plan.violations == 0) {
                break;
            }
        }
        let cost = |plan: &Plan| {
            let priorities: i64 = plan
                .victims
                .iter()
                .map(|victim| i64::from(victim.priority) + (1 << 31))
                .sum();
            (
                plan.violations,
                plan.top_priority(),
                priorities,
                plan.victims.len(),
                Reverse(plan.oldest_start()),
            )
        };
        if let Some(plan) = plans.into_iter().min_by_key(cost) {
            return plan.answer(Vec::new());
        }
        let all = cluster.nodes().len();
        if all > nodes.len() {
            let hopeless = all - nodes.len();
            reasons.add_times("Preemption is not helpful for scheduling", "", hopeless);
        }
        gives_up(format!(
            "preemption: 0/{all} nodes are available: {}.",
            reasons.summary()
        ))
    }
}

/// Evicts as little as it can: it looks at every node, tries several choices of victims on each,
/// counts on Pods that are leaving anyway, and takes a victim that would break a gang to cost all
/// of the gang.
#[derive(Clone, Copy, Debug, Default)]
pub struct MinimalPreemption;

/// The Pods that are evicted, or that would be left running in a gang that is too small.
fn losses(victims: &[Arc<PodInfo>], cluster: &Cluster) -> usize {
    let loss = |(index, victim): (usize, &Arc<PodInfo>)| {
        let evicted = victims
            .iter()
            .filter(|other| other.is_in_gang_of(victim))
            .count();
        let is_first = !victims[..index]
            .iter()
            .any(|other| other.is_in_gang_of(victim));
        match cluster.gang_size(victim) {
            Some((least, placed))
                if is_first && placed >= least && placed.saturating_sub(evicted) < least =>
            {
                1 + placed.saturating_sub(evicted)
            }
            _ => 1,
        }
    };
    victims.iter().enumerate().map(loss).sum()
}

impl Plugin for MinimalPreemption {
    fn name(&self) -> &'static str {
        "MinimalPreemption"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PostFilter]
    }

    fn post_filter(
        &self,
        pod: &PodInfo,
        impasse: &mut Impasse<'_, '_>,
        _: &mut Waiters,
    ) -> PostFiltered {
        let cluster = impasse.cluster();
        let cost = |plan: &Plan| {
            let mut freed = crate::Resources::default();
            plan.victims
                .iter()
                .for_each(|victim| freed.add(&victim.requests));
            let is_elsewhere = cluster
                .nomination(&pod.uid)
                .is_none_or(|node| node.place != plan.node.place);
            (
                plan.violations,
                plan.top_priority(),
                losses(&plan.victims, cluster),
                freed.bulk(),
                Reverse(plan.oldest_start()),
                is_elsewhere,
            )
        };
        let mut plans = Vec::new();
        for node in impasse
            .hopeful_nodes()
            .into_iter()
            .filter(|_| pod.may_preempt)
        {
            let mut lesser = lesser_pods(pod, node);
            if lesser.is_empty() {
                continue;
            }
            let emptied = without(node, &lesser);
            if !impasse.fits(&emptied, &mut Reasons::default()) {
                continue;
            }
            lesser.retain(|other| !cluster.is_leaving(other));
            // Sparing the small first finds few victims, and sparing the large first, small ones.
            for sign in [1, -1] {
                lesser.sort_by_cached_key(|other| {
                    let loss = losses(std::slice::from_ref(other), cluster);
                    (
                        Reverse(other.priority),
                        Reverse(loss),
                        other.requests.bulk().map(|amount| sign * amount),
                    )
                });
                plans.push(reprieve(node, emptied.clone(), &lesser, impasse));
            }
        }
        let Some(plan) = plans.into_iter().min_by_key(cost) else {
            return gives_up("");
        };
        let awaited = leaving_for(pod, plan.node, cluster);
        let status = Status::new(
            Code::Success,
            format!(
                "Pods of lower priority are making way for it on {}.",
                plan.node.name()
            ),
        );
        PostFiltered {
            status,
            ..plan.answer(awaited)
        }
    }
}
