//! The scheduler against the embedded API server.

mod placing;
mod support;
