//! Turns what a workload prints into metric samples.

mod plan;

pub use plan::{FileFormat, Plan, Sample, Source};
