//! Runs pipelines. Internal to proa.

mod site;

pub use site::{Denied, Right, Site};
