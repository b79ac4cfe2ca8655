//! The tree-structured Parzen estimator: try where good trials are dense and others are not.

use std::ops::Range;

use crate::history::History;
use crate::parzen::Parzen;
use crate::space::Point;
use crate::{Rng, Space};

const MOST_GOOD: usize = 25;
/// Only the newest others are modelled, which bounds the cost of a suggestion.
const MOST_OTHERS: usize = 200;
/// Rounds of candidates before giving up on finding an untried point.
const ROUNDS: usize = 6;

#[derive(Clone, Debug)]
pub(crate) struct Tpe {
    /// Model all dimensions together, not one by one.
    pub is_joint: bool,
    pub startup_trials: usize,
    pub good_share: f64,
    pub prior_weight: f64,
    pub candidates: usize,
}

impl Tpe {
    /// `None` before there are enough results, and when only unwanted points come up.
    pub fn propose(
        &self,
        space: &Space,
        history: &History,
        rng: &mut Rng,
        is_wanted: impl Fn(&[f64]) -> bool,
    ) -> Option<Point> {
        if history.scored() < self.startup_trials.max(1) {
            return None;
        }
        let good_count =
            ((self.good_share * history.scored() as f64).ceil() as usize).clamp(1, MOST_GOOD);
        let (good, others) = history.split(good_count, MOST_OTHERS);
        let width = if self.is_joint {
            space.dimensions.len()
        } else {
            1
        };
        let model = |axes: Range<usize>| {
            // Better trials weigh more, 1 on average.
            let weight = |rank: usize| 2.0 * (good_count - rank) as f64 / (good_count + 1) as f64;
            let good: Vec<_> = good
                .iter()
                .enumerate()
                .map(|(rank, point)| (&point[axes.clone()], weight(rank)))
                .collect();
            let others: Vec<_> = others
                .iter()
                .map(|point| (&point[axes.clone()], 1.0))
                .collect();
            let dimensions = &space.dimensions[axes];
            (
                Parzen::new(dimensions, &good, self.prior_weight),
                Parzen::new(dimensions, &others, self.prior_weight),
            )
        };
        let models: Vec<_> = (0..space.dimensions.len())
            .step_by(width)
            .map(|first| model(first..first + width))
            .collect();
        // Fewer candidates make a less greedy choice, which finds what is still untried.
        (0..ROUNDS)
            .map(|round| {
                let candidates = (self.candidates >> round).max(1);
                models
                    .iter()
                    .flat_map(|(good, others)| most_promising(good, others, candidates, rng))
                    .collect::<Point>()
            })
            .find(|point| is_wanted(point))
    }
}

fn most_promising(
    good: &Parzen<'_>,
    others: &Parzen<'_>,
    candidates: usize,
    rng: &mut Rng,
) -> Vec<f64> {
    let scored = (0..candidates).map(|_| {
        let point = good.draw(rng);
        (good.log_density(&point) - others.log_density(&point), point)
    });
    scored
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .expect("there is a candidate")
        .1
}
