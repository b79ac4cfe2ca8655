//! Loads pipelines and runs them with made-up outcomes. No process starts.

mod corpus;
mod drawing;
mod flow;
mod harness;
mod loading;
mod properties;
mod v1_steps;
mod v2_steps;
