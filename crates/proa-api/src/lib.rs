//! Resource types, loading, validation and quantities. Internal to proa.
//!
//! Nothing here reads a file, a clock or the network.

mod declare;
pub mod document;
pub mod json;
pub mod katib;
pub mod keys;
pub mod labels;
pub mod lineage;
pub mod metadata;
pub mod pipelines;
mod problem;
pub mod pytorch;
pub mod quantity;
pub mod resources;
pub mod scheduling;
pub mod schema;
pub mod serving;
pub mod snapshot;
pub mod spreadsheet;
pub mod work;

pub use problem::{FieldPath, Problem, Problems, Severity, choices, nearest};
