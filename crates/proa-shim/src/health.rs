//! When a running container's probes are tried, and what their verdicts add up to.
//!
//! Invariants:
//! - Only the startup probe runs until it has passed.
//! - Until a container is first ready it is probed far more often than its period asks, but
//!   at most one failure in a period counts against a threshold.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::unistd::Pid;

use crate::probe::{Try, Verdict};
use crate::{Container, End, Health, Probe, Purpose, Workload};

const LEAST_PAUSE: Duration = Duration::from_millis(10);
const MOST_PAUSE: Duration = Duration::from_secs(1);
/// An eager pause is this part of the wait so far, which bounds what it adds to a start.
const PAUSE_DIVISOR: u32 = 16;

/// The probes of one attempt of a container. Times are ages of the workload.
pub struct Monitor {
    probers: Vec<Prober>,
    pub health: Health,
    /// Set once the container must be restarted: how long it has to stop.
    pub condemned: Option<Duration>,
}

struct Prober {
    probe: Probe,
    count: Count,
    current: Try,
    /// When the current try is given up.
    deadline: Duration,
    is_judged: bool,
}

/// One probe's schedule, and its run of like verdicts.
struct Count {
    began: Duration,
    next: Duration,
    /// An eager probe's failures do not count before this.
    counts_from: Duration,
    is_eager: bool,
    successes: u32,
    failures: u32,
}

impl Count {
    fn new(probe: &Probe, now: Duration) -> Count {
        let is_eager = probe.purpose != Purpose::Liveness;
        let wait = if is_eager { LEAST_PAUSE } else { probe.period };
        let next = now + probe.delay.max(wait);
        Count {
            began: next,
            next,
            counts_from: next + probe.period,
            is_eager,
            successes: 0,
            failures: 0,
        }
    }

    /// Whether the probe now passes or fails, if a threshold is reached.
    fn record(&mut self, probe: &Probe, passed: bool, now: Duration) -> Option<bool> {
        self.next = now + probe.period;
        if passed {
            (self.successes, self.failures) = (self.successes.saturating_add(1), 0);
            self.is_eager &= self.successes < probe.successes;
            return (self.successes >= probe.successes).then_some(true);
        }
        self.successes = 0;
        if self.is_eager {
            let pause = now.saturating_sub(self.began) / PAUSE_DIVISOR;
            self.next = now + pause.clamp(LEAST_PAUSE, MOST_PAUSE);
            if now < self.counts_from {
                return None;
            }
            self.counts_from += probe.period;
        }
        self.failures = self.failures.saturating_add(1);
        (self.failures >= probe.failures).then_some(false)
    }
}

impl Monitor {
    /// `None` for a container without probes.
    pub fn new(container: &Container, now: Duration) -> Option<Monitor> {
        let lacks = |purpose| !container.probes.iter().any(|one| one.purpose == purpose);
        let prober = |probe: &Probe| Prober {
            count: Count::new(probe, now),
            probe: probe.clone(),
            current: Try::Over,
            deadline: now,
            is_judged: true,
        };
        (!container.probes.is_empty()).then(|| Monitor {
            probers: container.probes.iter().map(prober).collect(),
            health: Health {
                started: lacks(Purpose::Startup),
                ready: lacks(Purpose::Startup) && lacks(Purpose::Readiness),
                complaint: None,
            },
            condemned: None,
        })
    }

    fn is_active(&self, prober: &Prober) -> bool {
        self.condemned.is_none()
            && self.health.started != (prober.probe.purpose == Purpose::Startup)
    }

    /// Starts the tries that are due, and takes the others further.
    pub fn advance(&mut self, workload: &Workload, container: &Container, now: Duration) {
        for index in 0..self.probers.len() {
            let is_active = self.is_active(&self.probers[index]);
            let prober = &mut self.probers[index];
            if is_active && prober.is_judged && prober.count.next <= now {
                (prober.current, prober.is_judged) = (Try::Due, false);
                prober.deadline = now + prober.probe.timeout;
            }
            let mut verdict = (prober.current).advance(&prober.probe.action, workload, container);
            if prober.deadline <= now {
                prober.current = Try::Over;
                if !prober.is_judged {
                    let seconds = prober.probe.timeout.as_secs();
                    verdict.get_or_insert(Err(format!("there was no answer within {seconds} s")));
                }
            }
            if let Some(verdict) = verdict {
                self.record(index, verdict, now);
            }
        }
    }

    pub fn reaped(&mut self, pid: Pid, end: &End, now: Duration) {
        for index in 0..self.probers.len() {
            if let Some(verdict) = self.probers[index].current.reaped(pid, end) {
                self.record(index, verdict, now);
            }
        }
    }

    fn record(&mut self, index: usize, verdict: Verdict, now: Duration) {
        if self.condemned.is_some() {
            return;
        }
        let is_readiness = |prober: &Prober| prober.probe.purpose == Purpose::Readiness;
        let awaits_readiness = self.probers.iter().any(is_readiness);
        let (prober, health) = (&mut self.probers[index], &mut self.health);
        let purpose = prober.probe.purpose;
        prober.is_judged = true;
        match (
            purpose,
            prober.count.record(&prober.probe, verdict.is_ok(), now),
        ) {
            (_, None) | (Purpose::Liveness, Some(true)) => {}
            (Purpose::Readiness, Some(passes)) => health.ready = passes,
            (Purpose::Startup, Some(true)) => {
                (health.started, health.ready) = (true, !awaits_readiness);
                health.complaint = None;
            }
            (_, Some(false)) => (health.ready, self.condemned) = (false, Some(prober.probe.grace)),
        }
        if health.ready {
            health.complaint = None;
        } else if let Err(why) = verdict
            && (purpose != Purpose::Liveness || self.condemned.is_some())
        {
            health.complaint = Some(format!("its {} probe failed: {why}", purpose.name()));
        }
    }

    /// The age at which there is something to do.
    pub fn due(&self) -> Option<Duration> {
        let times = self.probers.iter().flat_map(|prober| {
            let current = match prober.current {
                Try::Over => None,
                Try::Due => Some(Duration::ZERO),
                _ => Some(prober.deadline),
            };
            let is_next = prober.is_judged && self.is_active(prober);
            [current, is_next.then_some(prober.count.next)]
        });
        times.flatten().min()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        (self.probers.iter()).filter_map(|prober| prober.current.descriptor())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Action;

    fn probe(purpose: Purpose, successes: u32) -> Probe {
        Probe {
            purpose,
            action: Action::Exec(Vec::new()),
            delay: Duration::ZERO,
            period: Duration::from_secs(10),
            timeout: Duration::from_secs(1),
            successes,
            failures: 3,
            grace: Duration::ZERO,
        }
    }

    /// Gives one verdict whenever a try is due: the tries until it settles, and that second.
    fn settle(count: &mut Count, probe: &Probe, passed: bool) -> (u32, u64) {
        let mut tries = 0;
        loop {
            let now = count.next;
            tries += 1;
            if count.record(probe, passed, now) == Some(passed) {
                return (tries, now.as_secs());
            }
        }
    }

    #[test]
    fn eager_tries_leave_a_slow_start_its_whole_time() {
        let startup = probe(Purpose::Startup, 1);
        let (tries, second) = settle(&mut Count::new(&startup, Duration::ZERO), &startup, false);
        assert!((50..200).contains(&tries), "{tries}");
        assert_eq!(second, 30);
    }

    #[test]
    fn a_container_that_was_ready_is_probed_once_a_period() {
        let readiness = probe(Purpose::Readiness, 2);
        let count = &mut Count::new(&readiness, Duration::ZERO);
        assert_eq!(settle(count, &readiness, true), (2, 10));
        assert_eq!(settle(count, &readiness, false), (3, 40));
        let liveness = probe(Purpose::Liveness, 1);
        let count = &mut Count::new(&liveness, Duration::ZERO);
        assert_eq!(settle(count, &liveness, false), (3, 30));
    }
}
