//! How many of a run's steps are under way, so that a wide loop costs little memory and few writes.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MOST_ACTIVE: usize = 1000;
/// Steps whose Pod has not been seen to run.
const MOST_WAITING: usize = 128;
/// Steps that have had no cause yet to report. Short ones come and go at this width, and so
/// never queue long enough to be written about.
const MOST_YOUNG: usize = 16;

pub struct Pace {
    active: Arc<Semaphore>,
    waiting: Arc<Semaphore>,
    young: Arc<Semaphore>,
}

/// A step's places. Dropping it frees them all.
pub struct Turn {
    _active: OwnedSemaphorePermit,
    waiting: Option<OwnedSemaphorePermit>,
    young: Option<OwnedSemaphorePermit>,
}

impl Pace {
    pub fn new(parallelism: Option<usize>) -> Self {
        let places = |count| Arc::new(Semaphore::new(count));
        Self {
            active: places(parallelism.unwrap_or(MOST_ACTIVE).clamp(1, MOST_ACTIVE)),
            waiting: places(MOST_WAITING),
            young: places(MOST_YOUNG),
        }
    }

    /// Safe in `select!`.
    pub async fn turn(&self) -> Turn {
        let take = async |places: &Arc<Semaphore>| {
            let place = places.clone().acquire_owned().await;
            place.expect("nothing closes the semaphore")
        };
        Turn {
            _active: take(&self.active).await,
            waiting: Some(take(&self.waiting).await),
            young: Some(take(&self.young).await),
        }
    }
}

impl Turn {
    pub fn has_reported(&mut self) {
        self.young = None;
    }

    pub fn has_started(&mut self) {
        self.waiting = None;
    }
}
