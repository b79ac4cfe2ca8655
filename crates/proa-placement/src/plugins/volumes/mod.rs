//! The plugins that a Pod's claims and disks concern. Each skips Pods that have none.

mod binding;
mod limits;
mod restrictions;
mod zone;

use std::sync::Arc;

pub use binding::{VolumeBinding, VolumeChoice};
pub use limits::NodeVolumeLimits;
pub use restrictions::VolumeRestrictions;
pub use zone::VolumeZone;

use crate::attachments::ClaimUse;
use crate::storage::Claim;
use crate::{Cluster, ClusterEvent, PodInfo};

fn uses<'a>(pod: &'a PodInfo, cluster: &Cluster) -> &'a [ClaimUse] {
    if cluster.objects.has_storage {
        &pod.claims
    } else {
        &[]
    }
}

/// The error is Kubernetes' message.
fn claim<'a>(
    pod: &PodInfo,
    used: &ClaimUse,
    cluster: &'a Cluster,
) -> Result<&'a Arc<Claim>, String> {
    let name = &used.name;
    cluster.objects.claims.get(&pod.namespace, name).ok_or_else(|| match used.is_ephemeral {
        true => format!("waiting for ephemeral volume controller to create the persistentvolumeclaim \"{name}\""),
        false => format!("persistentvolumeclaim \"{name}\" not found"),
    })
}

fn is_about_storage(event: &ClusterEvent<'_>) -> bool {
    matches!(event, ClusterEvent::Changed(kind) if kind.is_storage())
}

/// A Pod that gives up its node gives up its claims, and the volumes that were chosen for it.
fn frees_claims(event: &ClusterEvent<'_>) -> bool {
    matches!(event, ClusterEvent::Left(other) if !other.claims.is_empty())
}
