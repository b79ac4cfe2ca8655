//! Supervises one workload and reads its metrics. Internal to proa.

pub mod collect;
