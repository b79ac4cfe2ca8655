//! One module for each command, or for a few that are small.

pub mod access;
pub mod apply;
pub mod backup;
pub mod cancel;
pub mod check;
pub mod clean;
pub mod delete;
pub mod describe;
pub mod doctor;
pub mod example;
pub mod export;
pub mod fetch;
pub mod get;
pub mod graph;
pub mod logs;
pub mod metrics;
pub mod model;
pub mod plugins;
pub mod retry;
pub mod run;
pub mod scheduler;
pub mod tune;
pub mod ui;
pub mod why;
