//! Resource types, loading, validation and quantities. Internal to proa.
//!
//! Nothing here reads a file, a clock or the network.

mod declare;
pub mod document;
pub mod katib;
pub mod keys;
pub mod metadata;
pub mod pipelines;
mod problem;
pub mod quantity;
pub mod resources;
pub mod schema;
pub mod snapshot;

pub use problem::{FieldPath, Problem, Problems, Severity, choices, nearest};
