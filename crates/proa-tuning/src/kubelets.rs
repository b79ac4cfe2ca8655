//! What the controllers must be told where Pods run out of proa's sight.
//!
//! The local node stores a Pod's metrics before it reports the Pod's end, refuses what it
//! cannot run, and has one user. Kubelets promise none of that, so whoever runs the
//! controllers on them supplies it here.

use std::net::IpAddr;
use std::sync::Arc;

use futures::future::BoxFuture;
use proa_api::katib::Trial;
use proa_records::Sample;
use tonic::Status;

use crate::Error;

/// How a trial stands, beyond what its job says.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Clear,
    /// It cannot go on, for a reason that may pass.
    Waiting(String),
    /// It must never run.
    Refused(String),
    /// Its training has succeeded, but its job will never say so.
    Done,
}

pub trait Kubelets: Send + Sync {
    /// Whether the trial's job may be made and followed. Cheap enough to ask every second.
    fn clearance<'a>(&'a self, trial: &'a Trial) -> BoxFuture<'a, Result<Standing, Error>>;

    /// Waits until a trial that has its job stands otherwise than `known`.
    fn change<'a>(&'a self, trial: &'a Trial, known: &'a Standing) -> BoxFuture<'a, Standing>;

    /// Waits until the records hold just the samples that count. Says why some are missing.
    fn settle<'a>(&'a self, trial: &'a Trial) -> BoxFuture<'a, Result<Option<String>, Error>>;

    /// Stores samples for the one of `namesakes` that has a Pod at `peer`.
    fn push(
        &self,
        peer: IpAddr,
        namesakes: Vec<Arc<Trial>>,
        samples: Vec<Sample>,
    ) -> BoxFuture<'_, Result<(), Status>>;

    /// The one namespace whose metrics `peer` may read, or `None` for all.
    fn readable(&self, peer: IpAddr) -> BoxFuture<'_, Result<Option<String>, Status>>;
}
