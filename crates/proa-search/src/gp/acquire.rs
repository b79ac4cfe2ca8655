//! Looks for the untried point that a process rates highest.
//!
//! Every candidate is a point of the space, so steps, choices and conditions need no rounding
//! afterwards.

use std::f64::consts::TAU;

use rand::RngExt;

use super::{Chart, Observation, Process};
use crate::Rng;
use crate::bell::{below, normal};
use crate::dimension::Dimension;
use crate::space::Point;
use crate::turn::Turn;

const DRAWS: usize = 256;
const CLIMBS: usize = 3;
/// Katib's bound lies this many deviations below the mean.
const CONFIDENCE: f64 = 1.96;
/// The least gain that counts for the chance of improvement, which otherwise only creeps.
const MARGIN: f64 = 0.01;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Acquisition {
    ExpectedImprovement,
    ChanceOfImprovement,
    LowerBound,
}

pub(crate) struct Hunt<'a> {
    pub turn: Turn<'a>,
    pub chart: &'a Chart<'a>,
    pub process: &'a Process,
    /// Those that the process was fitted to.
    pub observations: &'a [Observation<'a>],
    pub acquisition: Acquisition,
    /// How many length scales from the leader a range may lie, if that is limited.
    pub radius: Option<f64>,
    /// Whether to refine the best of the random candidates.
    pub climbs: bool,
}

impl Hunt<'_> {
    /// `None` when only unwanted points come up.
    pub fn best(&self, rng: &mut Rng) -> Option<Point> {
        let leader = self.observations[self.process.leader].point;
        let rated = |point: Point| (self.rate(&point), point);
        let best_first = |a: &(f64, Point), b: &(f64, Point)| b.0.total_cmp(&a.0);
        let mut far: Vec<_> = (0..DRAWS).map(|_| rated(self.anywhere(rng))).collect();
        let mut near: Vec<_> = (0..DRAWS / 2)
            .map(|draw| {
                let from = if draw % 2 == 0 {
                    leader
                } else {
                    self.observations[draw / 2 % self.observations.len().min(8)].point
                };
                rated(self.step(from, libm::pow(10.0, rng.random_range(-3.0..-0.3)), rng))
            })
            .collect();
        far.sort_by(best_first);
        near.sort_by(best_first);
        let starts = far
            .into_iter()
            .take(CLIMBS - 1)
            .chain(near.into_iter().take(1));
        let ends = starts.map(|start| {
            if self.climbs {
                self.climb(start, rng)
            } else {
                start
            }
        });
        ends.min_by(best_first)
            .map(|(_, point)| point)
            .filter(|point| self.turn.is_wanted(point))
    }

    /// Random steps that grow after a gain and shrink otherwise.
    fn climb(&self, mut best: (f64, Point), rng: &mut Rng) -> (f64, Point) {
        let mut stride = 0.1 * self.radius.unwrap_or(1.0).min(1.0);
        for _ in 0..(50 + 20 * self.chart.axes.len()).min(400) {
            let point = self.step(&best.1, stride, rng);
            let rating = self.rate(&point);
            if rating > best.0 {
                (best, stride) = ((rating, point), (stride * 1.5).min(0.5));
            } else {
                stride *= 0.9;
            }
        }
        best
    }

    fn anywhere(&self, rng: &mut Rng) -> Point {
        let mut point = self.turn.space.draw(rng);
        if self.radius.is_some() {
            for (position, axis) in self.chart.axes.iter().enumerate() {
                if let Dimension::Range(range) = &self.turn.space.dimensions[*axis] {
                    let (low, high) = self.limits(position);
                    point[*axis] = range.coordinate(low + (high - low) * rng.random::<f64>());
                }
            }
            point = self.turn.space.complete(&point, rng);
        }
        point
    }

    /// Moves a few axes, by about `stride` length scales.
    fn step(&self, from: &[f64], stride: f64, rng: &mut Rng) -> Point {
        let mut point = from.to_vec();
        let count = self.chart.axes.len();
        let certain = rng.random_range(0..count as u32) as usize;
        for (position, axis) in self.chart.axes.iter().copied().enumerate() {
            let is_certain = position == certain;
            match &self.turn.space.dimensions[axis] {
                _ if from[axis].is_nan() => {}
                Dimension::Range(range) => {
                    let (low, high) = self.limits(position);
                    let mut unit = range.unit(from[axis]);
                    if is_certain || rng.random_bool((4.0 / count as f64).min(0.8)) {
                        let least = if is_certain { range.grain() } else { 0.0 };
                        unit += normal(rng)
                            * (stride * self.process.length(position).min(1.0)).max(least);
                    }
                    point[axis] = range.coordinate(unit.clamp(low, high));
                }
                choice if is_certain && rng.random_bool(0.5) => point[axis] = choice.draw(rng),
                Dimension::Choice(_) => {}
            }
        }
        self.turn.space.complete(&point, rng)
    }

    /// The part of unit space to search, on a range.
    fn limits(&self, position: usize) -> (f64, f64) {
        let centre = self.observations[self.process.leader].place[position];
        let reach = self
            .radius
            .map_or(1.0, |radius| radius * self.process.length(position));
        ((centre - reach).max(0.0), (centre + reach).min(1.0))
    }

    fn rate(&self, point: &[f64]) -> f64 {
        if !self.turn.is_wanted(point) {
            return f64::NEG_INFINITY;
        }
        let (mean, deviation) = self.process.predict(&self.chart.place(point));
        let gain = self.process.record - mean;
        match self.acquisition {
            Acquisition::ExpectedImprovement => {
                // Without the signal's share, a noisy search keeps measuring its leader again.
                libm::log(deviation * self.process.signal(deviation))
                    + log_improvement(gain / deviation)
            }
            Acquisition::ChanceOfImprovement => (gain - MARGIN) / deviation,
            Acquisition::LowerBound => gain + CONFIDENCE * deviation,
        }
    }
}

/// The logarithm of how far a standard normal value is expected to fall below `z`. It keeps
/// a slope where the expectation itself rounds to zero.
fn log_improvement(z: f64) -> f64 {
    let log_density = -z * z / 2.0 - libm::log(TAU) / 2.0;
    match z < -8.0 {
        true => log_density - libm::log(z * z + 3.0),
        false => libm::log(libm::exp(log_density) + z * below(z)),
    }
}
