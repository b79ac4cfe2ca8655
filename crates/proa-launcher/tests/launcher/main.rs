//! The launcher as a process, reporting to a stand-in for proa on loopback.

mod metrics;
mod support;
mod workload;
