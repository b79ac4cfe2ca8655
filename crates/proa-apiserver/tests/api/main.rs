//! The API, as a real client sees it.
//!
//! The cases outside `embedded` take a [`support::Subject`], which is only a client and a
//! namespace, and expect only what Kubernetes does too. They are the contract: with
//! `PROA_CONTRACT_CONTEXT` set, they run against that kubeconfig context, whose cluster needs
//! proa's CRDs and none of its webhooks. `tests/cluster/test_contract.py` runs them so.

mod claims;
mod deletion;
mod embedded;
mod reading;
mod statuses;
mod support;
mod writing;
