//! Volumes that only one Pod can have.

use super::{claim, frees_claims, is_about_storage, uses};
use crate::ExtensionPoint::{self, Filter, PreFilter};
use crate::plugins::{skip_unless, unresolvable};
use crate::{
    AttemptState, Cluster, ClusterEvent, Code, NodeInfo, Plugin, PodInfo, PreFiltered, Reasons,
};

/// Keeps a Pod from a `ReadWriteOncePod` claim that another has, and from a node on which another
/// writes one of its disks.
#[derive(Clone, Copy, Debug, Default)]
pub struct VolumeRestrictions;

/// The Pod's `ReadWriteOncePod` claims, and how many placed Pods have one of them.
struct Exclusive(Vec<Box<str>>, i64);

fn shares(pod: &PodInfo, other: &PodInfo, claims: &[Box<str>]) -> bool {
    other.claims.iter().any(|used| claims.contains(&used.name)) && other.namespace == pod.namespace
}

impl Plugin for VolumeRestrictions {
    fn name(&self) -> &'static str {
        "VolumeRestrictions"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PreFilter, Filter]
    }

    fn pre_filter(
        &self,
        state: &mut AttemptState,
        pod: &PodInfo,
        cluster: &Cluster,
    ) -> PreFiltered {
        let mut claims = Vec::new();
        for used in uses(pod, cluster).iter().filter(|used| !used.is_ephemeral) {
            match claim(pod, used, cluster) {
                Ok(found)
                    if found
                        .shape
                        .access_modes
                        .iter()
                        .any(|mode| mode == "ReadWriteOncePod") =>
                {
                    claims.push(used.name.clone())
                }
                Ok(_) => {}
                Err(message) => return unresolvable(message),
            }
        }
        let mut users = 0;
        if !claims.is_empty() {
            users = cluster
                .nodes()
                .iter()
                .flat_map(NodeInfo::pods)
                .filter(|other| shares(pod, other, &claims))
                .count() as i64;
            state.insert(Exclusive(claims, users));
        }
        skip_unless(users > 0 || !pod.disks.is_empty()).into()
    }

    fn filter(
        &self,
        state: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        if self.rules_out(pod, node) {
            return reasons.unschedulable("node(s) had no available disk");
        }
        let is_taken = state.get().is_some_and(|Exclusive(claims, users)| {
            let supposed = node
                .suppositions()
                .iter()
                .filter(|(other, _)| shares(pod, other, claims));
            users + supposed.map(|(_, change)| change).sum::<i64>() > 0
        });
        match is_taken {
            true => reasons.unschedulable("node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"),
            false => Code::Success,
        }
    }

    fn rules_out(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        pod.disks.iter().any(|disk| {
            node.pods()
                .flat_map(|other| &other.disks)
                .any(|taken| taken.clashes(disk))
        })
    }

    fn remedy(&self, _: &AttemptState, _: &PodInfo, _: &NodeInfo) -> Option<String> {
        Some("end the Pod that has its volume".into())
    }

    fn is_helped_by(&self, _: &PodInfo, event: &ClusterEvent<'_>, _: &Cluster) -> bool {
        is_about_storage(event) || frees_claims(event)
    }
}
