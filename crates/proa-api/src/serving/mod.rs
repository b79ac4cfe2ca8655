//! The resources that serve models: KServe's InferenceService, and three of proa's own.
//!
//! Parts of a Pod stay JSON, and have only their schema from Kubernetes' types: they are copied,
//! and hardly read.

pub mod annotations;
mod endpoint;
pub mod gateway;
mod job;
mod service;
mod task;
mod task_check;

pub use endpoint::*;
pub use job::*;
pub use service::*;
pub use task::*;
pub use task_check::*;

pub const KSERVE_API_VERSION: &str = "serving.kserve.io/v1beta1";

/// Where KServe gives a container its model.
pub const MODELS_FOLDER: &str = "/mnt/models";
/// The longest name of a serving object: a DNS label, less the longest suffix of a child.
pub const LONGEST_NAME: usize = 43;
pub const MOST_REPLICAS: u32 = 1000;

/// Kubernetes expands `$(NAME)` in an argument and in a variable's value.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
