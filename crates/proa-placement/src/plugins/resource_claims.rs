//! Devices that are asked for by claim, which proa does not allocate.

use super::unresolvable;
use crate::ExtensionPoint::{self, Filter, PreFilter};
use crate::{AttemptState, Cluster, Plugin, PodInfo, PreFiltered, Status};

/// Keeps a Pod that has `spec.resourceClaims` pending, and says why. It skips the others.
#[derive(Clone, Copy, Debug, Default)]
pub struct DynamicResources;

impl Plugin for DynamicResources {
    fn name(&self) -> &'static str {
        "DynamicResources"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PreFilter, Filter]
    }

    fn pre_filter(&self, _: &mut AttemptState, pod: &PodInfo, _: &Cluster) -> PreFiltered {
        match pod.has_resource_claims {
            true => unresolvable("proa's scheduler does not allocate `resourceClaims`; ask for the device under `limits`, or use kube-scheduler for this Pod".into()),
            false => Status::SKIP.into(),
        }
    }
}
