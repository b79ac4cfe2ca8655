//! proa's own `proa.dev/v1` resources, which run pipelines.

mod run;
mod schedule;
mod task;

pub use run::*;
pub use schedule::*;
pub use task::*;

pub const API_VERSION: &str = "proa.dev/v1";
