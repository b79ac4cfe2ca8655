//! The built-in plugins. Each behaves as kube-scheduler's plugin of the same name.

mod node_affinity;
mod node_resources_fit;
mod queueing;
mod taints;

pub use node_affinity::{NodeAffinity, NodeName};
pub use node_resources_fit::NodeResourcesFit;
pub use queueing::{PrioritySort, SchedulingGates};
pub use taints::{NodeUnschedulable, TaintToleration};

use crate::MAX_SCORE;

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
fn percentage(part: i64, whole: i64) -> i64 {
    match part.checked_mul(MAX_SCORE) {
        Some(product) => product / whole,
        None => (i128::from(part) * i128::from(MAX_SCORE) / i128::from(whole)) as i64,
    }
}
