//! The scheduler against the embedded API server.

mod configuration;
mod overbooking;
mod placing;
mod support;
mod training;
