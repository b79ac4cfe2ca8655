//! The two writes that a decision leads to.

use std::sync::Arc;
use std::time::Duration;

use super::VolumeChoice;
use crate::{Attempt, ExtensionPoint, Plugin, StatusFuture};

/// Writes to the API server for the built-in plugins, which do no I/O.
pub trait Binder: Send + Sync + 'static {
    /// Assigns the Pod to its node. A failure must mean that it is not there.
    fn bind<'a>(&'a self, attempt: &'a Attempt) -> StatusFuture<'a>;

    /// Has each claim bound, and waits for that at most `timeout`.
    fn bind_volumes<'a>(
        &'a self,
        attempt: &'a Attempt,
        choices: &'a [VolumeChoice],
        timeout: Duration,
    ) -> StatusFuture<'a>;
}

/// Posts to `pods/binding`.
pub struct DefaultBinder(pub Arc<dyn Binder>);

impl Plugin for DefaultBinder {
    fn name(&self) -> &'static str {
        "DefaultBinder"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[ExtensionPoint::Bind]
    }

    fn bind<'a>(&'a self, attempt: &'a Attempt) -> StatusFuture<'a> {
        self.0.bind(attempt)
    }
}
