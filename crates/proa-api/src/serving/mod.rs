//! The resources that serve models: KServe's InferenceService, and two of proa's own.
//!
//! Parts of a Pod stay JSON, and have only their schema from Kubernetes' types: they are copied,
//! and hardly read.

mod endpoint;
pub mod gateway;
mod job;
mod service;

pub use endpoint::*;
pub use job::*;
pub use service::*;

pub const KSERVE_API_VERSION: &str = "serving.kserve.io/v1beta1";
