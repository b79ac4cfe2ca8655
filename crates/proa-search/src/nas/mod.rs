//! Neural architecture search, with the assignments that Katib's trial images read.

mod config;
mod darts;
mod enas;
mod policy;
mod text;

pub(crate) use darts::Darts;
pub(crate) use enas::Enas;
