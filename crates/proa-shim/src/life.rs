//! Decides which container starts, restarts or is signalled next.
//!
//! Time is an argument: the workload's age, which no clock change disturbs.
//! Acting on the decisions belongs to `supervise`.

use std::time::Duration;

use crate::{End, Outcome, Restart, Role};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(300);
/// A container that ran this long starts its backoff afresh.
const HEALTHY_RUN: Duration = Duration::from_secs(60);
/// A dismissed collector has nothing left to save.
const COLLECTOR_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Start(usize),
    Terminate(usize),
    Kill(usize),
    /// Nothing to do before this age, or before something happens.
    Wait(Option<Duration>),
    Finish(Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Waiting,
    Running { since: Duration },
    Terminating { kill_at: Duration },
    Killed,
    BackingOff { until: Duration },
    Over { at: Duration },
}

struct Slot {
    role: Role,
    stage: Stage,
    backoff: Duration,
    succeeded: bool,
    dismissed: bool,
    /// Its startup probe has yet to pass.
    is_starting: bool,
    /// A probe has ended this attempt, which began at this age.
    condemned: Option<Duration>,
}

pub struct Life {
    slots: Vec<Slot>,
    restart: Restart,
    restarts_left: Option<u32>,
    grace: Duration,
    /// Once set, nothing starts, and what still runs at this age is killed.
    end_by: Option<Duration>,
    stopped: bool,
}

impl Slot {
    fn is_alive(&self) -> bool {
        matches!(
            self.stage,
            Stage::Running { .. } | Stage::Terminating { .. } | Stage::Killed
        )
    }

    fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over { .. })
    }
}

impl Life {
    pub fn new(
        roles: impl Iterator<Item = Role>,
        restart: Restart,
        limit: Option<u32>,
        grace: Duration,
    ) -> Life {
        let slot = |role| Slot {
            role,
            stage: Stage::Waiting,
            backoff: FIRST_BACKOFF,
            succeeded: false,
            dismissed: false,
            is_starting: false,
            condemned: None,
        };
        Life {
            slots: roles.map(slot).collect(),
            restart,
            restarts_left: limit,
            grace,
            end_by: None,
            stopped: false,
        }
    }

    /// True if this is what cuts the work short.
    pub fn stop(&mut self, now: Duration, grace: Duration) -> bool {
        let is_cause = self.end_by.is_none() && !self.work_is_over();
        self.stopped |= is_cause;
        self.wind_down(now, grace);
        is_cause
    }

    /// Whether the container has been asked to end and still has time.
    pub fn is_in_grace(&self, index: usize) -> bool {
        matches!(self.slots[index].stage, Stage::Terminating { .. })
    }

    /// A sidecar that is starting holds back the containers after it.
    pub fn set_starting(&mut self, index: usize, is_starting: bool) {
        self.slots[index].is_starting = is_starting;
    }

    /// Ends an attempt as failed. True if the container must now get SIGTERM.
    pub fn condemn(&mut self, index: usize, now: Duration, grace: Duration) -> bool {
        let slot = &mut self.slots[index];
        let (Stage::Running { since }, None) = (slot.stage, self.end_by) else {
            return false;
        };
        slot.condemned = Some(since);
        slot.stage = Stage::Terminating {
            kill_at: now.saturating_add(grace),
        };
        true
    }

    pub fn is_condemned(&self, index: usize) -> bool {
        self.slots[index].condemned.is_some()
    }

    pub fn is_dismissed(&self, index: usize) -> bool {
        self.slots[index].dismissed
    }

    pub fn will_restart(&self, index: usize) -> bool {
        matches!(self.slots[index].stage, Stage::BackingOff { .. })
    }

    pub fn ended(&mut self, index: usize, end: &End, now: Duration) {
        let slot = &mut self.slots[index];
        slot.succeeded = *end == End::Code(0);
        let wanted = match (slot.role, self.restart) {
            (Role::Sidecar, _) | (Role::Main, Restart::Always) => true,
            (_, Restart::Never) => false,
            _ => !slot.succeeded || slot.condemned.is_some(),
        };
        let counted = slot.role != Role::Sidecar;
        let spent = counted && self.restarts_left == Some(0);
        let since = match slot.stage {
            Stage::Running { since } => Some(since),
            _ => slot.condemned.take(),
        };
        match since {
            Some(since) if wanted && !spent && !end.is_permanent() && self.end_by.is_none() => {
                if now - since >= HEALTHY_RUN {
                    slot.backoff = FIRST_BACKOFF;
                }
                slot.stage = Stage::BackingOff {
                    until: now + slot.backoff,
                };
                slot.backoff = MAX_BACKOFF.min(slot.backoff * 2);
                self.restarts_left = self.restarts_left.map(|left| left - u32::from(counted));
            }
            _ => {
                slot.stage = Stage::Over { at: now };
                let failed = !slot.succeeded && !slot.dismissed;
                if end.is_permanent() || (failed && (slot.role == Role::Init || (wanted && spent)))
                {
                    self.wind_down(now, self.grace);
                }
            }
        }
    }

    /// The next thing to do, which is then taken as done.
    pub fn next(&mut self, now: Duration) -> Step {
        if self.end_by.is_none() && self.work_is_over() {
            self.wind_down(now, self.grace);
        }
        let mut wake = None;
        for index in 0..self.slots.len() {
            match self.due(index) {
                Some(at) if at <= now => return self.advance(index, now),
                Some(at) => wake = Some(wake.map_or(at, |wake| at.min(wake))),
                None => {}
            }
        }
        if self.end_by.is_none() || self.slots.iter().any(Slot::is_alive) {
            return Step::Wait(wake);
        }
        let passed = |slot: &Slot| slot.role == Role::Sidecar || slot.succeeded || slot.dismissed;
        match !self.stopped && self.slots.iter().all(passed) {
            true => Step::Finish(Outcome::Succeeded),
            false => Step::Finish(Outcome::Failed),
        }
    }

    fn work_is_over(&self) -> bool {
        self.slots
            .iter()
            .all(|slot| slot.role == Role::Sidecar || slot.is_over())
    }

    fn wind_down(&mut self, now: Duration, grace: Duration) {
        let end_by = now
            .saturating_add(grace)
            .min(self.end_by.unwrap_or(Duration::MAX));
        self.end_by = Some(end_by);
        for slot in &mut self.slots {
            match &mut slot.stage {
                Stage::Terminating { kill_at } => *kill_at = end_by.min(*kill_at),
                Stage::BackingOff { .. } => slot.stage = Stage::Over { at: now },
                _ => {}
            }
        }
    }

    /// The age at which the container moves on by itself.
    fn due(&self, index: usize) -> Option<Duration> {
        let slot = &self.slots[index];
        match (slot.stage, self.end_by) {
            (Stage::Waiting, None) => {
                let initialized = self.slots[..index].iter().all(|s| match s.role {
                    Role::Init => s.is_over(),
                    Role::Sidecar => !s.is_starting,
                    _ => true,
                });
                initialized.then_some(Duration::ZERO)
            }
            (Stage::BackingOff { until }, _) => Some(until),
            (Stage::Terminating { kill_at }, _) => Some(kill_at),
            // Sidecars serve whatever started after them, so they end last, in reverse.
            (Stage::Running { .. }, Some(end_by)) => {
                let is_needed = slot.role == Role::Sidecar
                    && self.slots[index + 1..].iter().any(Slot::is_alive);
                Some(if is_needed { end_by } else { Duration::ZERO })
            }
            (Stage::Running { .. }, None) => {
                let Role::Collector { of, patience } = slot.role else {
                    return None;
                };
                let primary = self.slots.get(of)?;
                let Stage::Over { at } = primary.stage else {
                    return None;
                };
                Some(if primary.succeeded { at + patience } else { at })
            }
            _ => None,
        }
    }

    fn advance(&mut self, index: usize, now: Duration) -> Step {
        let slot = &mut self.slots[index];
        match slot.stage {
            Stage::Running { .. } => {
                slot.dismissed = matches!(slot.role, Role::Sidecar | Role::Collector { .. });
                let kill_at = self.end_by.unwrap_or(now + self.grace.min(COLLECTOR_GRACE));
                slot.stage = Stage::Terminating { kill_at };
                Step::Terminate(index)
            }
            Stage::Terminating { .. } => {
                slot.stage = Stage::Killed;
                Step::Kill(index)
            }
            _ => {
                slot.stage = Stage::Running { since: now };
                Step::Start(index)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Step::{Finish, Kill, Start, Terminate, Wait};
    use super::*;
    use crate::Outcome::{Failed, Succeeded};
    use crate::StartError;

    fn s(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn life(roles: &[Role], restart: Restart, limit: Option<u32>) -> Life {
        Life::new(roles.iter().copied(), restart, limit, s(30))
    }

    fn steps(life: &mut Life, now: u64) -> Vec<Step> {
        let mut steps = vec![life.next(s(now))];
        while !matches!(steps.last(), Some(Wait(_) | Finish(_))) {
            steps.push(life.next(s(now)));
        }
        steps
    }

    fn after_exit(life: &mut Life, index: usize, code: i32, now: u64) -> Vec<Step> {
        life.ended(index, &End::Code(code), s(now));
        steps(life, now)
    }

    #[test]
    fn sidecars_start_in_turn_and_end_last_in_reverse() {
        let life = &mut life(
            &[Role::Sidecar, Role::Init, Role::Sidecar, Role::Main],
            Restart::Never,
            None,
        );
        assert_eq!(steps(life, 0), [Start(0), Start(1), Wait(None)]);
        assert_eq!(after_exit(life, 1, 0, 1), [Start(2), Start(3), Wait(None)]);
        assert_eq!(after_exit(life, 0, 0, 2), [Wait(Some(s(3)))]);
        assert_eq!(steps(life, 3), [Start(0), Wait(None)]);
        assert_eq!(after_exit(life, 3, 0, 4), [Terminate(2), Wait(Some(s(34)))]);
        assert!(!life.stop(s(4), s(60)), "the work was over");
        assert_eq!(
            after_exit(life, 2, 143, 5),
            [Terminate(0), Wait(Some(s(34)))]
        );
        assert_eq!(steps(life, 34), [Kill(0), Wait(None)]);
        assert_eq!(after_exit(life, 0, 137, 34), [Finish(Succeeded)]);
    }

    #[test]
    fn a_failed_init_container_starts_nothing_more() {
        let life = &mut life(&[Role::Init, Role::Main], Restart::Never, None);
        assert_eq!(steps(life, 0), [Start(0), Wait(None)]);
        assert_eq!(after_exit(life, 0, 1, 1), [Finish(Failed)]);
    }

    #[test]
    fn restarts_back_off_up_to_their_limit() {
        let life = &mut life(&[Role::Main], Restart::OnFailure, Some(3));
        steps(life, 0);
        for (ends, restarts) in [(0, 1), (1, 3), (700, 701)] {
            assert_eq!(after_exit(life, 0, 1, ends), [Wait(Some(s(restarts)))]);
            assert_eq!(steps(life, restarts), [Start(0), Wait(None)]);
        }
        assert_eq!(after_exit(life, 0, 1, 702), [Finish(Failed)]);
    }

    #[test]
    fn probes_hold_back_and_restart() {
        let life = &mut life(&[Role::Sidecar, Role::Main], Restart::OnFailure, None);
        life.set_starting(0, true);
        assert_eq!(steps(life, 0), [Start(0), Wait(None)]);
        life.set_starting(0, false);
        assert_eq!(steps(life, 1), [Start(1), Wait(None)]);
        assert!(life.condemn(1, s(2), s(5)));
        assert_eq!(steps(life, 7), [Kill(1), Wait(None)]);
        assert_eq!(after_exit(life, 1, 0, 7), [Wait(Some(s(8)))]);
    }

    #[test]
    fn a_missing_program_ends_everything() {
        let life = &mut life(&[Role::Main, Role::Main], Restart::Always, None);
        steps(life, 0);
        life.ended(
            1,
            &End::NotStarted(StartError::MissingProgram("x".into())),
            s(0),
        );
        assert_eq!(steps(life, 0), [Terminate(0), Wait(Some(s(30)))]);
        assert_eq!(after_exit(life, 0, 0, 1), [Finish(Failed)]);
    }

    #[test]
    fn a_collector_is_dismissed_without_failing_the_workload() {
        let roles = [
            Role::Main,
            Role::Collector {
                of: 0,
                patience: s(300),
            },
        ];
        let passing = &mut life(&roles, Restart::Never, None);
        steps(passing, 0);
        assert_eq!(after_exit(passing, 0, 0, 10), [Wait(Some(s(310)))]);
        assert_eq!(steps(passing, 310), [Terminate(1), Wait(Some(s(312)))]);
        assert_eq!(after_exit(passing, 1, 143, 310), [Finish(Succeeded)]);

        let failing = &mut life(&roles, Restart::Never, None);
        steps(failing, 0);
        assert_eq!(
            after_exit(failing, 0, 1, 10),
            [Terminate(1), Wait(Some(s(12)))]
        );
        assert_eq!(after_exit(failing, 1, 0, 10), [Finish(Failed)]);
    }

    #[test]
    fn a_second_stop_only_shortens_the_grace() {
        let life = &mut life(&[Role::Main], Restart::Always, None);
        steps(life, 0);
        assert!(life.stop(s(1), s(20)));
        assert_eq!(steps(life, 1), [Terminate(0), Wait(Some(s(21)))]);
        assert!(!life.stop(s(2), s(60)));
        assert_eq!(steps(life, 2), [Wait(Some(s(21)))]);
        life.stop(s(3), s(0));
        assert_eq!(steps(life, 3), [Kill(0), Wait(None)]);
        assert_eq!(after_exit(life, 0, 0, 3), [Finish(Failed)]);
    }
}
