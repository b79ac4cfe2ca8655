//! The searches, through the same types that a manifest gives them. Every test is seeded.

mod auto;
mod cmaes;
mod features;
mod hyperband;
mod importance;
mod invariants;
mod nas;
mod pbt;
mod quality;
mod refusals;
mod spaces;
mod support;
