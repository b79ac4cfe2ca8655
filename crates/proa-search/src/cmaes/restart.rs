//! Where each restart of CMA-ES begins, and with how large a population.

use nalgebra::DVector;
use rand::{RngExt, SeedableRng};

use super::state::{State, units};
use crate::Rng;
use crate::turn::Turn;

/// Three deviations reach from the middle of a range to its ends.
const DEVIATION: f64 = 1.0 / 6.0;
const MOST_DOUBLINGS: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Restarts {
    Never,
    /// IPOP: each has twice the population of the last.
    Growing,
    /// BIPOP: growing populations and small, narrow ones get equally many trials.
    Alternating,
}

impl Restarts {
    /// `sigma` is in the parameters' own units.
    pub fn start(self, turn: Turn<'_>, restart: u32, sigma: Option<f64>) -> State {
        let ranges: Vec<_> = turn.space.free_ranges().collect();
        let mut rng = Rng::seed_from_u64(turn.seed);
        // Trials have the streams below 2³².
        rng.set_stream(1 << 32 | u64::from(restart));
        let mean = match restart {
            0 => warm_mean(turn).unwrap_or_else(|| DVector::repeat(ranges.len(), 0.5)),
            _ => DVector::from_fn(ranges.len(), |_, _| rng.random()),
        };
        let (doublings, narrowing) = match self.regime(turn, restart) {
            (doublings, false) => (f64::from(doublings), 1.0),
            (doublings, true) => {
                let share: f64 = rng.random();
                (
                    f64::from(doublings.saturating_sub(1)) * share * share,
                    libm::pow(0.01, rng.random()),
                )
            }
        };
        let deviation = |axis: usize, _| {
            narrowing
                * sigma.map_or(DEVIATION, |sigma| {
                    (sigma / ranges[axis].width()).clamp(1e-6, 1.0)
                })
        };
        let population =
            (4.0 + 3.0 * libm::log(ranges.len() as f64)).floor() * libm::exp2(doublings);
        State::new(
            turn.space,
            mean,
            &DVector::from_fn(ranges.len(), deviation),
            population as usize,
        )
    }

    /// How often the population has doubled, and whether this restart is a small one.
    fn regime(self, turn: Turn<'_>, restart: u32) -> (u32, bool) {
        match self {
            Self::Never => (0, false),
            Self::Growing => (restart.min(MOST_DOUBLINGS), false),
            Self::Alternating => {
                // The first run counts as small, so the first restart is a large one.
                let (mut doublings, mut is_small, mut small_lead) = (0, true, 0);
                for (_, trials) in turn.history.totals.range(..restart) {
                    small_lead += if is_small {
                        i64::from(*trials)
                    } else {
                        -i64::from(*trials)
                    };
                    is_small = small_lead < 0;
                    doublings += u32::from(!is_small);
                }
                (doublings.min(MOST_DOUBLINGS), is_small && restart > 0)
            }
        }
    }
}

/// The middle of the best tenth of a warm start's results.
fn warm_mean(turn: Turn<'_>) -> Option<DVector<f64>> {
    let mut learned: Vec<_> = turn.history.learned().collect();
    learned.sort_by(|a, b| a.losses()[0].total_cmp(&b.losses()[0]));
    learned.truncate(learned.len().div_ceil(10));
    let sum = learned
        .iter()
        .map(|trial| units(turn.space, &trial.point))
        .reduce(|a, b| a + b)?;
    Some(sum / learned.len() as f64)
}
