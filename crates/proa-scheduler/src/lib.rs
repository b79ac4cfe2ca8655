//! proa's scheduler: watches Pods and Nodes, asks `proa-placement`, and binds.
//!
//! [`run`] is `proa scheduler` with plugins of your own. `proa-placement` tells how to write one, and
//! the example `spot` is a whole program.
//!
//! Invariants:
//! - Nothing is placed until every list is complete.
//! - A node is charged before the binding is sent, and until the Pod is known not to be there.
//! - The loop never waits for a write, so it never stalls the watches.

mod config;
mod inputs;
mod metrics;
mod queue;
mod scheduler;
mod standalone;
mod state;
mod why;
mod writes;

pub use standalone::{Error, Options, run};

// Internal to proa.
#[doc(hidden)]
pub use {
    config::{Configuration, KIND, Site},
    scheduler::Scheduler,
    why::{Explainer, Why},
};
