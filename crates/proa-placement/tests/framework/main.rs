//! The framework and its plugins, through the public API alone.

mod allocations;
mod built_in;
mod extension_points;
mod support;
