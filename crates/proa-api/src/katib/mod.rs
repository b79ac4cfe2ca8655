//! Katib's `kubeflow.org/v1beta1` resources.
//!
//! Every field may be absent, so that validation can name all that is missing at once.

mod condition;
mod experiment;
mod metrics;
pub mod pipeline;
pub mod shorthand;
mod suggestion;
mod trial;

use crate::declare::{record, words};

pub use condition::{Condition, Conditions};
pub use experiment::*;
pub use metrics::*;
pub use suggestion::*;
pub use trial::*;

pub const API_VERSION: &str = "kubeflow.org/v1beta1";
