//! One module for each command, or for a few that are small.

pub mod access;
pub mod apply;
pub mod cancel;
pub mod check;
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
mod objectives;
pub mod plugins;
pub mod retry;
pub mod run;
pub mod scheduler;
mod shorthand;
pub mod tune;
pub mod ui;
pub mod why;
