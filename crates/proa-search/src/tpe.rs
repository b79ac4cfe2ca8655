//! The tree-structured Parzen estimator: try where good trials are dense and others are not.

use std::ops::Range;

use crate::evidence::{Evidence, Limits};
use crate::parzen::Parzen;
use crate::settings::Settings;
use crate::space::Point;
use crate::turn::Turn;
use crate::{Rng, sobol};

const LIMITS: Limits = Limits {
    best: 25,
    newest: 150,
    running: 50,
};
const MOST_CANDIDATES: usize = 1000;
/// Rounds of candidates before giving up on finding an untried point.
const ROUNDS: usize = 6;

#[derive(Clone, Debug)]
pub(crate) struct Tpe {
    /// Model all dimensions together, not one by one.
    is_joint: bool,
    startup_trials: usize,
    good_share: f64,
    prior_weight: f64,
    candidates: usize,
}

impl Tpe {
    pub const JOINT: Self = Self {
        is_joint: true,
        startup_trials: 10,
        good_share: 0.1,
        prior_weight: 1.0,
        candidates: 24,
    };

    pub fn read_independent(settings: &mut Settings<'_>) -> Self {
        let is_share = |share: &f64| *share > 0.0 && *share < 1.0;
        let good_share = settings.read("gamma", "a number between 0 and 1", is_share);
        let prior_weight = settings.positive("prior_weight");
        let joint = Self::read_joint(settings);
        Self {
            is_joint: false,
            good_share: good_share.unwrap_or(joint.good_share),
            prior_weight: prior_weight.unwrap_or(joint.prior_weight),
            ..joint
        }
    }

    pub fn read_joint(settings: &mut Settings<'_>) -> Self {
        let startup_trials = settings.whole("n_startup_trials", 0..=usize::MAX);
        let candidates = settings.whole("n_ei_candidates", 1..=MOST_CANDIDATES);
        Self {
            startup_trials: startup_trials.unwrap_or(Self::JOINT.startup_trials),
            candidates: candidates.unwrap_or(Self::JOINT.candidates),
            ..Self::JOINT
        }
    }

    /// `None` when only unwanted points come up.
    pub fn propose(&self, turn: Turn<'_>, index: u32, rng: &mut Rng) -> Option<Point> {
        let Turn { space, history, .. } = turn;
        if history.scored() < self.startup_trials.max(1) {
            return sobol::propose(turn, index);
        }
        let mut evidence = Evidence::gather(history, LIMITS, rng);
        // Of several objectives, the whole front is good for something, and none of it is bad.
        evidence
            .scored
            .sort_by_key(|one| !history.is_on_front(one.id));
        let good_count = (self.good_share * history.scored() as f64).ceil() as usize;
        let good_count = good_count.clamp(1, LIMITS.best).min(evidence.scored.len());
        let (good, others) = evidence.scored.split_at(good_count);
        let model = |axes: Range<usize>| {
            // Better trials weigh more, 1 on average.
            let weight = |rank: usize| 2.0 * (good_count - rank) as f64 / (good_count + 1) as f64;
            let good = good
                .iter()
                .enumerate()
                .map(|(rank, one)| (one.point, weight(rank)));
            // A running trial counts as bad, which steers others away from it.
            let unscored = evidence.failed.iter().chain(&evidence.running).copied();
            let others = others.iter().filter(|one| !history.is_on_front(one.id));
            let others = others.map(|one| one.point).chain(unscored);
            Model {
                good: Parzen::new(space, axes.clone(), good, self.prior_weight),
                others: Parzen::new(
                    space,
                    axes,
                    others.map(|point| (point, 1.0)),
                    self.prior_weight,
                ),
            }
        };
        let axes = 0..space.dimensions.len();
        let models: Vec<_> = match self.is_joint {
            true => vec![model(axes)],
            false => axes.map(|axis| model(axis..axis + 1)).collect(),
        };
        let mut propose = |candidates: usize| match self.is_joint {
            true => models[0].best_of(candidates, rng, |good, kernel, rng| {
                space.build(|axis, _| good.draw(kernel, axis, rng))
            }),
            false => space.build(|axis, _| {
                models[axis].best_of(candidates, rng, |good, kernel, rng| {
                    [good.draw(kernel, axis, rng)]
                })[0]
            }),
        };
        // Fewer candidates make a less greedy choice, which finds what is still untried.
        (0..ROUNDS)
            .map(|round| propose((self.candidates >> round).max(1)))
            .find(|point| turn.is_wanted(point))
    }
}

struct Model<'a> {
    good: Parzen<'a>,
    others: Parzen<'a>,
}

impl Model<'_> {
    fn best_of<T: AsRef<[f64]>>(
        &self,
        candidates: usize,
        rng: &mut Rng,
        draw: impl Fn(&Parzen<'_>, usize, &mut Rng) -> T,
    ) -> T {
        let scored = (0..candidates).map(|_| {
            let drawn = draw(&self.good, self.good.draw_kernel(rng), rng);
            (
                self.good.log_density(drawn.as_ref()) - self.others.log_density(drawn.as_ref()),
                drawn,
            )
        });
        scored
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .expect("there is a candidate")
            .1
    }
}
