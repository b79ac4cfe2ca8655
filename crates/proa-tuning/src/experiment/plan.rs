//! Decides when an Experiment starts trials and when it ends.
//!
//! Invariants:
//! - Cost does not depend on how many trials have finished.
//! - An Experiment finishes only when none of its trials is active.

use proa_api::katib::{ExperimentSpec, MAX_DURATION_REACHED, MAX_TRIALS_REACHED};

/// With no budget at all, a program that cannot work would be tried forever.
const HOPELESS_TRIALS: u32 = 100;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub total: Option<u32>,
    pub parallel: u32,
    pub failures: Option<u32>,
    /// Trials that may end before any has a result.
    pub in_vain: Option<u32>,
}

impl Budget {
    pub fn of(spec: &ExperimentSpec) -> Self {
        let count = |count: Option<i32>| count.map(|count| count.max(0).unsigned_abs());
        let (total, failures) = (
            count(spec.max_trial_count),
            count(spec.max_failed_trial_count),
        );
        let is_unbounded = total.is_none() && failures.is_none();
        Self {
            total,
            parallel: count(spec.parallel_trial_count).unwrap_or(1),
            failures,
            in_vain: count(spec.give_up_after).or(is_unbounded.then_some(HOPELESS_TRIALS)),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub active: u32,
    pub finished: u32,
    /// Those that failed or gave no metric.
    pub failed: u32,
    pub has_reached_goal: bool,
    pub is_cancelled: bool,
    pub is_out_of_time: bool,
    /// The search has no more points to give.
    pub is_exhausted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Goal,
    MaxTrials,
    Exhausted,
    OutOfTime,
    TooManyFailures,
    Hopeless,
    Cancelled,
    /// No trial can be made, for this reason.
    Broken(String),
}

impl Ending {
    pub fn is_success(&self) -> bool {
        matches!(
            self,
            Self::Goal | Self::MaxTrials | Self::Exhausted | Self::OutOfTime
        )
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Goal => "ExperimentGoalReached",
            Self::MaxTrials => MAX_TRIALS_REACHED,
            Self::Exhausted => "ExperimentSuggestionEndReached",
            Self::OutOfTime => MAX_DURATION_REACHED,
            Self::TooManyFailures | Self::Hopeless | Self::Broken(_) => "ExperimentFailed",
            Self::Cancelled => "ExperimentCancelled",
        }
    }

    pub fn message(&self) -> String {
        match self {
            Self::Goal => "The objective reached its goal".into(),
            Self::MaxTrials => "Every trial of the budget has run".into(),
            Self::Exhausted => "The algorithm has nothing more to try".into(),
            Self::OutOfTime => "The time budget is spent".into(),
            Self::TooManyFailures => "The failed trials reached maxFailedTrialCount".into(),
            Self::Hopeless => "None of the first trials gave a result; to try more, raise giveUpAfter (--give-up-after)".into(),
            Self::Cancelled => "The Experiment was cancelled".into(),
            Self::Broken(why) => format!("{}: {why}", crate::NO_TRIAL),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Start(u32),
    /// Delete this many of the newest active trials.
    Shed(u32),
    /// Kill every active trial.
    Kill,
    Wait,
    Finish(Ending),
}

pub fn next_step(budget: Budget, tally: Tally) -> Step {
    match ending(budget, tally) {
        Some(ending) if tally.active == 0 => return Step::Finish(ending),
        Some(_) => return Step::Kill,
        None if tally.active > budget.parallel => {
            return Step::Shed(tally.active - budget.parallel);
        }
        None => {}
    }
    let left = budget.total.map_or(u32::MAX, |total| {
        total.saturating_sub(tally.active + tally.finished)
    });
    match left.min(budget.parallel - tally.active) {
        // A trial that still runs may yet give the first result.
        slots if slots == 0 || tally.is_exhausted || is_hopeless(budget, tally) => Step::Wait,
        slots => Step::Start(slots),
    }
}

fn is_hopeless(budget: Budget, tally: Tally) -> bool {
    tally.failed == tally.finished && budget.in_vain.is_some_and(|most| tally.failed >= most)
}

/// The first rule that matches.
fn ending(budget: Budget, tally: Tally) -> Option<Ending> {
    let is_idle = tally.active == 0;
    [
        (tally.has_reached_goal, Ending::Goal),
        (
            budget
                .failures
                .is_some_and(|most| tally.failed >= most.max(1)),
            Ending::TooManyFailures,
        ),
        (tally.is_cancelled, Ending::Cancelled),
        (
            is_idle && budget.total.is_some_and(|total| tally.finished >= total),
            Ending::MaxTrials,
        ),
        (is_idle && tally.is_exhausted, Ending::Exhausted),
        (is_idle && is_hopeless(budget, tally), Ending::Hopeless),
        (tally.is_out_of_time, Ending::OutOfTime),
    ]
    .into_iter()
    .find_map(|(holds, ending)| holds.then_some(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(active: u32, finished: u32, failed: u32) -> Tally {
        Tally {
            active,
            finished,
            failed,
            ..Tally::default()
        }
    }

    #[test]
    fn trials_stay_within_the_budget_and_the_first_rule_ends_it() {
        let ten = Budget {
            total: Some(10),
            parallel: 3,
            failures: None,
            in_vain: None,
        };
        let impatient = Budget {
            in_vain: Some(5),
            ..ten
        };
        let strict = |failures| Budget {
            failures: Some(failures),
            ..ten
        };
        let open = Budget { total: None, ..ten };
        for (case, budget, tally, expected) in [
            ("fills every slot", ten, tally(0, 0, 0), Step::Start(3)),
            ("stops at the total", ten, tally(1, 8, 0), Step::Start(1)),
            (
                "trials without a metric count",
                ten,
                tally(1, 9, 9),
                Step::Wait,
            ),
            (
                "parallelism was lowered",
                ten,
                tally(5, 0, 0),
                Step::Shed(2),
            ),
            (
                "all done, all failed",
                ten,
                tally(0, 10, 10),
                Step::Finish(Ending::MaxTrials),
            ),
            ("no failure yet", strict(0), tally(0, 0, 0), Step::Start(3)),
            ("children go first", strict(1), tally(2, 1, 1), Step::Kill),
            (
                "failures before the total",
                strict(2),
                tally(0, 10, 2),
                Step::Finish(Ending::TooManyFailures),
            ),
            (
                "goal before failures",
                strict(1),
                Tally {
                    has_reached_goal: true,
                    ..tally(0, 2, 1)
                },
                Step::Finish(Ending::Goal),
            ),
            (
                "cancelled",
                ten,
                Tally {
                    is_cancelled: true,
                    ..tally(0, 10, 0)
                },
                Step::Finish(Ending::Cancelled),
            ),
            (
                "the last points run",
                ten,
                Tally {
                    is_exhausted: true,
                    ..tally(2, 4, 0)
                },
                Step::Wait,
            ),
            (
                "no more points",
                ten,
                Tally {
                    is_exhausted: true,
                    ..tally(0, 6, 0)
                },
                Step::Finish(Ending::Exhausted),
            ),
            (
                "nothing ever worked",
                impatient,
                tally(0, 5, 5),
                Step::Finish(Ending::Hopeless),
            ),
            (
                "a slow trial may yet work",
                impatient,
                tally(1, 5, 5),
                Step::Wait,
            ),
            ("it did", impatient, tally(0, 6, 5), Step::Start(3)),
            (
                "time is up",
                open,
                Tally {
                    is_out_of_time: true,
                    ..tally(2, 4, 0)
                },
                Step::Kill,
            ),
            ("something worked", open, tally(0, 101, 100), Step::Start(3)),
        ] {
            assert_eq!(next_step(budget, tally), expected, "{case}");
        }
    }
}
