//! The built-in plugins. One that has the name of a plugin of kube-scheduler behaves as that does.
//!
//! Each with settings is made from its `args` in a configuration, and its default is Kubernetes'.

mod balanced_allocation;
mod binder;
mod coscheduling;
mod gpu_packing;
mod image_locality;
mod inter_pod_affinity;
mod node_affinity;
mod node_ports;
mod node_resources_fit;
mod preemption;
mod queueing;
mod reservation;
mod resource_claims;
mod taints;
mod topology_spread;
mod volumes;

pub use balanced_allocation::NodeResourcesBalancedAllocation;
pub use binder::{Binder, DefaultBinder};
pub use coscheduling::Coscheduling;
pub use gpu_packing::GpuPacking;
pub use image_locality::ImageLocality;
pub use inter_pod_affinity::InterPodAffinity;
pub use node_affinity::{NodeAffinity, NodeName};
pub use node_ports::NodePorts;
pub use node_resources_fit::NodeResourcesFit;
pub use preemption::{DefaultPreemption, MinimalPreemption};
pub use queueing::{FairShare, PrioritySort, SchedulingGates};
pub use reservation::Reservation;
pub use resource_claims::DynamicResources;
pub use taints::{NodeUnschedulable, TaintToleration};
pub use topology_spread::PodTopologySpread;
pub use volumes::{NodeVolumeLimits, VolumeBinding, VolumeChoice, VolumeRestrictions, VolumeZone};

use serde::Deserialize;

use crate::{MAX_SCORE, PreFiltered, Status};

/// Scales scores so that the highest becomes [`MAX_SCORE`]. Zeros stay.
pub fn scale_to_highest(scores: &mut [i64]) {
    let highest = scores.iter().copied().max().unwrap_or(0);
    if highest > 0 {
        for score in scores {
            *score = percentage(*score, highest);
        }
    }
}

/// `100 × part / whole`, truncated, and exact where the product would overflow.
#[inline]
fn percentage(part: i64, whole: i64) -> i64 {
    // Below this, a quotient of floats cannot be rounded up to a whole number. It is much quicker.
    const EXACT: i64 = 1 << 45;
    match (0..EXACT).contains(&part) && whole < EXACT {
        true => ((part * MAX_SCORE) as f64 / whole as f64) as i64,
        false => (i128::from(part) * i128::from(MAX_SCORE) / i128::from(whole)) as i64,
    }
}

fn skip_unless(is_concerned: bool) -> Status {
    if is_concerned {
        Status::SUCCESS
    } else {
        Status::SKIP
    }
}

fn unresolvable(message: String) -> PreFiltered {
    Status::new(crate::Code::UnschedulableAndUnresolvable, message).into()
}

/// A resource that counts in a score.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Weighted {
    name: String,
    #[serde(default)]
    weight: u32,
}

impl Weighted {
    fn cpu_and_memory() -> Vec<Self> {
        ["cpu", "memory"]
            .map(|name| Self {
                name: name.into(),
                weight: 1,
            })
            .into()
    }

    /// A device or the like counts only for a Pod that asks for it.
    #[inline]
    fn counts_for(&self, asked: i64) -> bool {
        asked > 0 || matches!(&*self.name, "cpu" | "memory" | "ephemeral-storage")
    }
}
