//! What an algorithm is given for one suggestion, and what it answers.

use crate::history::{History, Stage};
use crate::space::Point;
use crate::{Rng, Space};

/// Random draws before falling back on a walk through the whole space.
const DRAWS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub max_trials: Option<u32>,
    pub parallel: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Turn<'a> {
    pub space: &'a Space,
    pub history: &'a History,
    pub budget: Budget,
    pub seed: u64,
}

impl Turn<'_> {
    /// Whether every point has been tried.
    pub fn is_exhausted(&self) -> bool {
        self.space.size() == Some(self.history.distinct_points())
    }

    /// Whether suggesting `point` keeps the rule against repeats.
    pub fn is_wanted(&self, point: &[f64]) -> bool {
        self.is_exhausted() || !self.history.has_tried(point)
    }

    /// A wanted point from the declared distributions, unless few are left.
    pub fn draw(&self, rng: &mut Rng) -> Option<Point> {
        (0..DRAWS)
            .map(|_| self.space.draw(rng))
            .find(|point| self.is_wanted(point))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Pick {
    /// `None` is the next untried point of the shuffled grid.
    pub point: Option<Point>,
    pub stage: Option<Stage>,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Origin {
    /// An initial point may take its place.
    #[default]
    New,
    /// An earlier trial's values, with a larger budget.
    Promoted,
    /// It goes on from this trial's checkpoints.
    Child(u32),
}

impl Pick {
    pub fn new(point: Option<Point>) -> Self {
        Self {
            point,
            ..Self::default()
        }
    }
}
