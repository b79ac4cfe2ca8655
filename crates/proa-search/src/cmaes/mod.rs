//! CMA-ES: a normal distribution that moves towards the best of each generation.
//!
//! Invariants:
//! - The distribution is replayed from the trials, whose labels hold a restart and a generation.
//! - It never waits. A generation takes trials until enough of them have ended, and results
//!   that come later still count.

mod restart;
mod state;

use std::collections::VecDeque;

use proa_api::FieldPath;

use self::restart::Restarts;
use self::state::State;
use crate::history::{Cohort, Stage};
use crate::settings::Settings;
use crate::turn::{Pick, Turn};
use crate::{Rng, Space};

/// An update costs the cube of this.
const MOST_AXES: usize = 100;
/// A result for an older generation than these replays its restart from the beginning.
const REMEMBERED: usize = 32;
const DRAWS: u32 = 48;

#[derive(Debug)]
pub(crate) struct Cmaes {
    sigma: Option<f64>,
    restarts: Restarts,
    /// The states after the latest generations, oldest first.
    replayed: VecDeque<(Stage, State)>,
}

impl Cmaes {
    pub fn read(settings: &mut Settings<'_>, space: Option<&Space>) -> Self {
        let ranges = space.map(|space| space.free_ranges().count());
        if let Some(ranges) = ranges.filter(|ranges| !(2..=MOST_AXES).contains(ranges)) {
            let message = format!(
                "`cmaes` needs from 2 to {MOST_AXES} `double` or `int` ranges, and there are {ranges}"
            );
            settings.problems.error(
                FieldPath::of("spec.parameters"),
                message,
                "use `auto`, `tpe` or `multivariate-tpe`",
            );
        }
        let strategies = [
            ("none", Restarts::Never),
            ("ipop", Restarts::Growing),
            ("bipop", Restarts::Alternating),
        ];
        Self {
            sigma: settings.positive("sigma"),
            restarts: settings
                .word("restart_strategy", &strategies, &[])
                .unwrap_or(Restarts::Never),
            replayed: VecDeque::new(),
        }
    }

    pub fn pick(&mut self, turn: Turn<'_>, rng: &mut Rng) -> Pick {
        let last = turn.history.cohorts.last_key_value();
        let mut restart = last.map_or(0, |([restart, _], _)| *restart);
        let (mut generation, mut state) = self.replay(turn, restart);
        if self.restarts != Restarts::Never && state.has_stalled(turn.space) {
            restart += 1;
            (generation, state) = (0, self.restarts.start(turn, restart, self.sigma));
        }
        // A distribution that has shrunk onto tried points must reach further.
        let mut draws = (0..DRAWS).map(|draw| {
            state.draw(
                turn.space,
                libm::pow(1.5, draw.saturating_sub(8).into()),
                rng,
            )
        });
        Pick {
            stage: Some([restart, generation]),
            ..Pick::new(draws.find(|point| turn.is_wanted(point)))
        }
    }

    /// Forgets what depends on the trials of `stage`.
    pub fn revise(&mut self, stage: Stage) {
        self.replayed.retain(|(after, _)| *after < stage);
    }

    /// The generation of `restart` that takes new trials, and its distribution.
    fn replay(&mut self, turn: Turn<'_>, restart: u32) -> (u32, State) {
        self.replayed.retain(|([of, _], _)| *of == restart);
        let cohorts = &turn.history.cohorts;
        let last = cohorts.last_key_value().map(|(stage, _)| *stage);
        // The last generation may be open again, if those after it were deleted.
        self.replayed.pop_back_if(|(after, _)| Some(*after) >= last);
        let (mut next, mut state) = match self.replayed.back() {
            Some(([_, generation], state)) => (generation + 1, state.clone()),
            None => (0, self.restarts.start(turn, restart, self.sigma)),
        };
        for (&stage @ [_, generation], cohort) in cohorts.range([restart, next]..) {
            if Some(stage) == last && cohort.members.len() - cohort.running < state.population {
                return (generation, state);
            }
            state.update(turn.space, &ranked(turn, cohort));
            next = generation + 1;
            if self.replayed.len() == REMEMBERED {
                self.replayed.pop_front();
            }
            self.replayed.push_back((stage, state.clone()));
        }
        (next, state)
    }
}

/// The points that have a result and their losses, best first.
fn ranked<'a>(turn: Turn<'a>, cohort: &Cohort) -> Vec<(&'a [f64], f64)> {
    let trials = cohort.ranked().map(|index| turn.history.own(index));
    trials
        .map(|trial| (&*trial.point, trial.losses()[0]))
        .collect()
}
