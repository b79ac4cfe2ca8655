//! A Gaussian process of the losses, and the search for the point that it favours.

mod acquire;
mod chart;
mod factor;
mod fit;
mod process;

pub(crate) use acquire::{Acquisition, Hunt};
pub(crate) use chart::Chart;
pub(crate) use process::{Observation, Process};
