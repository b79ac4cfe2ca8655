//! The API, as a real client sees it.
//!
//! The cases outside `embedded` take a [`support::Subject`], which is only a client and a
//! namespace, and expect only what Kubernetes does too.

mod deletion;
mod embedded;
mod reading;
mod support;
mod writing;
