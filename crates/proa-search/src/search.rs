//! One Experiment's search: ask for a point, tell it the result.

use proa_api::katib::NameValue;
use rand::SeedableRng;

use crate::history::History;
use crate::method::Sampler;
use crate::shuffle::shuffled;
use crate::space::Point;
use crate::{Method, Rng, Space};

/// Random draws before falling back on a walk through the whole space.
const DRAWS: usize = 64;

#[derive(Debug)]
pub struct Search {
    space: Space,
    sampler: Sampler,
    seed: u64,
    history: History,
    /// Every point before this place in the shuffled order has been tried.
    walked: u64,
}

impl Search {
    /// `default_seed` serves where the settings have no `random_state`.
    pub fn new(space: Space, method: Method, default_seed: u64) -> Self {
        let seed = method.seed.unwrap_or(default_seed);
        Self {
            space,
            sampler: method.sampler,
            seed,
            history: History::default(),
            walked: 0,
        }
    }

    /// Whether every point has been tried.
    pub fn is_exhausted(&self) -> bool {
        self.space.size() == Some(self.history.distinct_points())
    }

    /// Whether the algorithm goes on, with repeats, in an exhausted space.
    pub fn can_repeat(&self) -> bool {
        !matches!(self.sampler, Sampler::Grid)
    }

    /// Whether a suggestion is more than a few random draws.
    pub fn fits_a_model(&self) -> bool {
        matches!(self.sampler, Sampler::Tpe(_))
    }

    /// The assignments for trial `index`, which counts as running from now on.
    pub fn ask(&mut self, index: u32) -> Vec<NameValue> {
        let mut rng = Rng::seed_from_u64(self.seed);
        rng.set_stream(index.into());
        let is_exhausted = self.is_exhausted();
        let is_wanted = |point: &[f64]| is_exhausted || !self.history.has_tried(point);
        let point = match &self.sampler {
            Sampler::Grid => None,
            Sampler::Random => self.draw(&mut rng, is_wanted),
            Sampler::Tpe(tpe) => tpe
                .propose(&self.space, &self.history, &mut rng, is_wanted)
                .or_else(|| self.draw(&mut rng, is_wanted)),
        };
        // A continuous range may hold too few floating-point numbers to avoid a repeat.
        let point = point
            .or_else(|| self.walk())
            .or_else(|| self.draw(&mut rng, |_| true));
        let point = point.expect("any draw is accepted");
        let assignments = self.space.assignments(&point);
        self.history.put(index, point, None);
        assignments
    }

    /// Records trial `index`. `loss` is lower when better, and absent unless the trial succeeded.
    pub fn tell(&mut self, index: u32, assignments: &[NameValue], loss: Option<f64>) {
        if let Some(point) = self.space.point(assignments) {
            self.history
                .put(index, point, loss.filter(|loss| loss.is_finite()));
        }
    }

    /// Frees the point of a trial that was deleted.
    pub fn forget(&mut self, index: u32) {
        self.history.remove(index);
        self.walked = 0;
    }

    fn draw(&self, rng: &mut Rng, is_wanted: impl Fn(&[f64]) -> bool) -> Option<Point> {
        let mut draws = (0..DRAWS).map(|_| {
            self.space
                .dimensions
                .iter()
                .map(|axis| axis.draw(rng))
                .collect::<Point>()
        });
        draws.find(|point| is_wanted(point))
    }

    fn walk(&mut self) -> Option<Point> {
        let size = self.space.size()?;
        while self.walked < size {
            let point = self.space.nth(shuffled(self.walked, size, self.seed));
            self.walked += 1;
            if !self.history.has_tried(&point) {
                return Some(point);
            }
        }
        None
    }
}
