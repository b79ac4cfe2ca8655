//! Tells why a Pod waits, and what would let it in. Nothing here counts as an evaluation.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use proa_api::resources;
use serde::{Deserialize, Serialize};

use super::filters::Search;
use super::gang::{Draft, largest_first};
use super::{Decider, Manner};
use crate::{Cluster, Code, NodeInfo, PodInfo, Profile, Reasons};

const MOST_NAMED_NODES: usize = 5;

/// Why a Pod waits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Explanation {
    /// What turned the nodes down, the commonest first.
    pub refusals: Vec<Refusal>,
    /// The node that comes nearest to fitting.
    pub nearest_node: Option<String>,
    /// Who has what the Pod lacks on that node, the largest first.
    pub holdings: Vec<Holding>,
    /// What would make the Pod fit there. All of them are needed.
    pub changes: Vec<String>,
    /// How many members of its gang fit before one does not.
    pub members_that_fit: Option<usize>,
}

/// One plugin's one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refusal {
    /// The plugin's name.
    pub plugin: String,
    /// As the Pod's condition gives it.
    pub reason: String,
    /// How many nodes it turned down.
    pub count: usize,
    /// The first few of them.
    pub nodes: Vec<String>,
}

/// An amount of a resource that others have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Holding {
    /// The resource's name.
    pub resource: String,
    /// As a quantity.
    pub amount: String,
    /// The namespace of those that have it.
    pub namespace: String,
    /// Such as `experiment/search`, or `pod/a`.
    pub holder: String,
    /// It is kept for Pods that wait.
    pub is_reserved: bool,
}

impl Explanation {
    /// For a Pod alone. It is empty if the Pod fits.
    pub fn of(profile: &Profile, cluster: &Cluster, pod: &PodInfo) -> Self {
        Self::in_manner(profile, cluster, pod, Manner::default())
    }

    /// For the member of a gang that is one too many. The cluster is left as it was.
    pub fn of_gang(
        profile: &Profile,
        cluster: &mut Cluster,
        members: &[Arc<PodInfo>],
        needed: usize,
    ) -> Self {
        let (mut decider, mut draft) = (
            Decider {
                is_measured: false,
                ..Decider::new(0)
            },
            Draft::new(cluster),
        );
        let Err((pod, placed, _)) =
            decider.place_members(profile, &mut draft, &largest_first(members), needed)
        else {
            return Self::default();
        };
        let manner = Manner {
            is_in_gang: true,
            ..Manner::default()
        };
        Self {
            members_that_fit: Some(placed),
            ..Self::in_manner(profile, draft.cluster, &pod, manner)
        }
    }

    fn in_manner(profile: &Profile, cluster: &Cluster, pod: &PodInfo, manner: Manner) -> Self {
        let (mut search, mut found) = (Search::new(profile, cluster, pod, manner), Self::default());
        let Ok(only) = search.pre_filter() else {
            return found;
        };
        let objector = search.objectors.last().copied().unwrap_or_default();
        let mut nearest = None;
        for node in cluster.nodes() {
            let excluded = only
                .as_ref()
                .filter(|only| !only.contains(&node.place))
                .map(|_| "node(s) were not among those that it names");
            if let Some(reason) = search.objection.as_deref().or(excluded) {
                found.note(objector, reason, node);
                continue;
            }
            let node_then = search.with_nominees(node);
            let mut failing = 0;
            for (enabled, _) in &search.filters {
                let mut reasons = Reasons::default();
                if enabled
                    .plugin
                    .filter(&search.state, pod, &node_then, &mut reasons)
                    != Code::Success
                {
                    reasons
                        .iter()
                        .filter(|_| failing == 0)
                        .for_each(|reason| found.note(enabled.name, reason, node));
                    failing += 1;
                }
            }
            if failing == 0 {
                return Self::default();
            }
            let distance = (failing, lack(pod, &node_then));
            if nearest.is_none_or(|(least, _)| distance < least) {
                nearest = Some((distance, node));
            }
        }
        found.refusals.sort_by_key(|refusal| Reverse(refusal.count));
        if let Some((_, node)) = nearest {
            found.look_at(&search, node);
        }
        found
    }

    fn note(&mut self, plugin: &str, reason: &str, node: &NodeInfo) {
        let known = self
            .refusals
            .iter()
            .position(|one| (&*one.plugin, &*one.reason) == (plugin, reason));
        let at = known.unwrap_or_else(|| {
            self.refusals.push(Refusal {
                plugin: plugin.into(),
                reason: reason.into(),
                count: 0,
                nodes: Vec::new(),
            });
            self.refusals.len() - 1
        });
        let refusal = &mut self.refusals[at];
        refusal.count += 1;
        if refusal.nodes.len() < MOST_NAMED_NODES {
            refusal.nodes.push(node.name().to_string());
        }
    }

    fn look_at(&mut self, search: &Search<'_>, node: &NodeInfo) {
        let (pod, node_then) = (search.pod, search.with_nominees(node));
        self.nearest_node = Some(node.name().to_string());
        for (enabled, _) in &search.filters {
            if enabled
                .plugin
                .filter(&search.state, pod, &node_then, &mut Reasons::default())
                != Code::Success
            {
                let change = enabled.plugin.remedy(&search.state, pod, &node_then);
                self.changes
                    .push(change.unwrap_or_else(|| format!("satisfy the plugin {}", enabled.name)));
            }
        }
        for (resource, _) in pod
            .requests
            .iter()
            .filter(|(name, amount)| *amount > node_then.free(name))
        {
            let mut held = BTreeMap::<_, i64>::new();
            for other in node_then.pods() {
                let is_reserved = node
                    .nominees()
                    .iter()
                    .any(|nominee| nominee.uid == other.uid);
                let sum = held
                    .entry((&*other.namespace, other.holder(), is_reserved))
                    .or_default();
                *sum = sum.saturating_add(other.requests.get(resource));
            }
            let mut held: Vec<_> = held.into_iter().filter(|(_, amount)| *amount > 0).collect();
            held.sort_by_key(|(_, amount)| Reverse(*amount));
            self.holdings.extend(held.into_iter().map(
                |((namespace, holder, is_reserved), amount)| Holding {
                    resource: resource.into(),
                    amount: resources::format(resource, amount),
                    namespace: namespace.into(),
                    holder,
                    is_reserved,
                },
            ));
        }
    }
}

/// In thousandths of each request, summed: first what the node can never give, then what it cannot now.
fn lack(pod: &PodInfo, node: &NodeInfo) -> [i64; 2] {
    let short = |has: &dyn Fn(&str) -> i64| {
        let parts = pod
            .requests
            .iter()
            .map(|(name, asked)| (1.0 - has(name).max(0) as f64 / asked as f64).max(0.0));
        (parts.sum::<f64>() * 1e3).ceil() as i64
    };
    [
        short(&|name| node.allocatable().get(name)),
        short(&|name| node.free(name)),
    ]
}
