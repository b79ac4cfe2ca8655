//! Whether a failed step is tried again, and after how long.

use std::time::Duration;

/// Keeps a pause within what a timer can hold.
const LONGEST_PAUSE: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The command's own.
    Failure,
    /// The Pod was lost or evicted.
    Error,
}

/// The default allows one attempt.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Retry {
    /// Attempts after the first.
    pub(crate) limit: u32,
    /// The one fault that is retried, if not both.
    pub(crate) only: Option<Fault>,
    pub(crate) first_pause: Duration,
    pub(crate) factor: f64,
    pub(crate) longest_pause: Option<Duration>,
    /// No attempt begins later than this after the first.
    pub(crate) longest_total: Option<Duration>,
}

impl Retry {
    /// How long to wait before the next attempt. None: there is no further one.
    pub fn pause(&self, failed_attempts: u32, elapsed: Duration, fault: Fault) -> Option<Duration> {
        if failed_attempts > self.limit || self.only.is_some_and(|only| only != fault) {
            return None;
        }
        let growth = self.factor.powf(failed_attempts.saturating_sub(1).into());
        let seconds = self.first_pause.as_secs_f64() * growth.min(f64::MAX);
        let pause = (Duration::try_from_secs_f64(seconds).unwrap_or(LONGEST_PAUSE))
            .min(self.longest_pause.unwrap_or(LONGEST_PAUSE));
        let is_late = (self.longest_total).is_some_and(|most| elapsed.saturating_add(pause) > most);
        (!is_late).then_some(pause)
    }
}
