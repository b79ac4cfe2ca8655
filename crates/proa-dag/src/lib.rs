//! Both pipeline formats as one graph, and what runs next. Internal to proa.
//!
//! `v1` and `v2` lower a file into the `model`, and an [`Execution`] runs that. The formats
//! differ only in how a step becomes a Pod. Nothing here reads a file, a clock or the network.

mod condition;
mod execution;
mod graph;
mod model;
mod pipeline;
mod read;
mod step;
mod template;
mod upstream;
mod v1;
mod v2;
mod value;

pub use execution::{Event, Execution, Outcome, RunFacts};
pub use graph::{Edge, EdgeKind, Graph, Node, NodeKind};
pub use pipeline::{Finding, Format, Parameter, Pipeline, is_pipeline};
pub use step::best::Best;
pub use step::pod::{Input, Output, PodStep, Reading};
pub use step::resource::{MergeStrategy, ResourceStep, Verb, Verdict};
pub use step::retry::{Fault, Retry};
pub use step::sample::Sample;
pub use step::{Action, Attempt, Caching, Task, TaskId};
pub use upstream::Upstream;
pub use v2::{Search, path_of};
pub use value::Kind;
