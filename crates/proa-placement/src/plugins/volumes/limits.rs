//! How many volumes a node can attach.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{claim, is_about_storage, uses};
use crate::ExtensionPoint::{self, Filter, PreFilter};
use crate::storage::AttachLimits;
use crate::{
    AttemptState, Cluster, ClusterEvent, Code, NodeInfo, Plugin, PodInfo, PreFiltered, Reasons,
    Status,
};

/// Rejects a node that would have more volumes of one CSI driver than its CSINode allows.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeVolumeLimits;

/// A driver, and what tells its volume from others.
type Attachment = (String, String);

#[derive(Default)]
struct Prepared {
    wanted: HashSet<Attachment>,
    /// By node, for those that limit a wanted driver.
    limits: HashMap<usize, AttachLimits>,
    /// By UID, for the Pods of those nodes.
    held: HashMap<Arc<str>, Vec<Attachment>>,
}

fn attachments(pod: &PodInfo, cluster: &Cluster) -> impl Iterator<Item = Attachment> {
    let objects = &cluster.objects;
    let claims = pod
        .claims
        .iter()
        .filter_map(|used| claim(pod, used, cluster).ok());
    claims.filter_map(|claim| match objects.volumes.get("", &claim.volume) {
        Some(volume) => volume.csi.clone(),
        None => Some((
            objects
                .classes
                .get("", &claim.shape.class)?
                .provisioner
                .clone(),
            claim.uid.clone(),
        )),
    })
}

impl Plugin for NodeVolumeLimits {
    fn name(&self) -> &'static str {
        "NodeVolumeLimits"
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
        if uses(pod, cluster).is_empty() {
            return Status::SKIP.into();
        }
        let mut prepared = Prepared {
            wanted: attachments(pod, cluster).collect(),
            ..Prepared::default()
        };
        for node in cluster.nodes() {
            let limits = cluster.objects.attach_limits.get("", node.name());
            if let Some(limits) = limits.filter(|limits| {
                prepared
                    .wanted
                    .iter()
                    .any(|(driver, _)| limits.contains_key(driver))
            }) {
                prepared.limits.insert(node.place, limits.clone());
                let pods = node
                    .pods()
                    .chain(node.nominees())
                    .filter(|other| !other.claims.is_empty());
                prepared.held.extend(pods.map(|other| {
                    (
                        Arc::clone(&other.uid),
                        attachments(other, cluster).collect(),
                    )
                }));
            }
        }
        state.insert(prepared);
        Status::SUCCESS.into()
    }

    fn filter(
        &self,
        state: &AttemptState,
        _: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        let Some(Prepared {
            wanted,
            limits,
            held,
        }) = state.get()
        else {
            return reasons.unprepared();
        };
        let Some(limits) = limits.get(&node.place) else {
            return Code::Success;
        };
        let attached: HashSet<&Attachment> = node
            .pods()
            .filter_map(|other| held.get(&other.uid))
            .flatten()
            .collect();
        let is_over = |(driver, limit): (&String, &usize)| {
            let new = wanted
                .iter()
                .filter(|one| one.0 == *driver && !attached.contains(one))
                .count();
            new > 0 && new + attached.iter().filter(|one| one.0 == *driver).count() > *limit
        };
        match limits.iter().any(is_over) {
            true => reasons.unschedulable("node(s) exceed max volume count"),
            false => Code::Success,
        }
    }

    fn remedy(&self, _: &AttemptState, _: &PodInfo, _: &NodeInfo) -> Option<String> {
        Some("use fewer volumes, or end a Pod there that has some".into())
    }

    fn is_helped_by(&self, _: &PodInfo, event: &ClusterEvent<'_>, _: &Cluster) -> bool {
        is_about_storage(event)
    }
}
