//! A smooth estimate of where a set of points lies: one kernel for each, and the prior.
//!
//! On an axis where a point is inactive, its kernel is the prior.

use std::ops::Range as Axes;

use rand::RngExt;

use crate::bell::Bell;
use crate::dimension::{Dimension, Range};
use crate::{Rng, Space, weighted};

/// Kernels this far below the nearest, as a logarithm, add nothing to a density.
const NEGLIGIBLE: f64 = -20.0;

/// The kernels along one axis: one for each point, then the prior's.
enum Column<'a> {
    Range {
        range: &'a Range,
        bells: Vec<Bell>,
    },
    /// A kernel keeps its own choice, or with chance `stray` picks any.
    Choice {
        count: usize,
        picks: Vec<f64>,
        stray: f64,
    },
}

pub(crate) struct Parzen<'a> {
    axes: Axes<usize>,
    columns: Vec<Column<'a>>,
    /// One for each kernel. They add up to 1.
    weights: Vec<f64>,
}

impl<'a> Parzen<'a> {
    /// An estimate on `axes` alone, from points and their weights.
    pub fn new(
        space: &'a Space,
        axes: Axes<usize>,
        points: impl Iterator<Item = (&'a [f64], f64)>,
        prior_weight: f64,
    ) -> Self {
        let is_present = |point: &[f64]| point[axes.clone()].iter().any(|at| !at.is_nan());
        let (points, mut weights): (Vec<_>, Vec<_>) =
            points.filter(|(point, _)| is_present(point)).unzip();
        weights.push(prior_weight);
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
        let column = |axis: usize| {
            let coordinates = points.iter().map(|point| point[axis]).chain([f64::NAN]);
            match &space.dimensions[axis] {
                Dimension::Range(range) => Column::Range {
                    range,
                    bells: bells(range, coordinates),
                },
                Dimension::Choice(choices) => Column::Choice {
                    count: choices.len(),
                    picks: coordinates.collect(),
                    stray: choices.len() as f64 / (choices.len() + points.len() + 1) as f64,
                },
            }
        };
        Self {
            columns: axes.clone().map(column).collect(),
            axes,
            weights,
        }
    }

    pub fn draw_kernel(&self, rng: &mut Rng) -> usize {
        weighted::draw(&self.weights, rng)
    }

    /// A coordinate on `axis` from one kernel.
    pub fn draw(&self, kernel: usize, axis: usize, rng: &mut Rng) -> f64 {
        match &self.columns[axis - self.axes.start] {
            Column::Range { range, bells } => range.coordinate(bells[kernel].draw(rng)),
            Column::Choice {
                count,
                picks,
                stray,
            } => match picks[kernel].is_nan() || rng.random_bool(*stray) {
                true => rng.random_range(0..*count as u64) as f64,
                false => picks[kernel],
            },
        }
    }

    /// `coordinates` has one for each of the estimate's axes.
    pub fn log_density(&self, coordinates: &[f64]) -> f64 {
        let mut logs = vec![0.0; self.weights.len()];
        for (column, at) in self
            .columns
            .iter()
            .zip(coordinates)
            .filter(|(_, at)| !at.is_nan())
        {
            match column {
                Column::Range { range, bells } => {
                    let at = range.unit(*at);
                    for (log, bell) in logs.iter_mut().zip(bells) {
                        *log += bell.log_density(at);
                    }
                }
                Column::Choice {
                    count,
                    picks,
                    stray,
                } => {
                    let any = 1.0 / *count as f64;
                    let [same, other, any] =
                        [1.0 - stray + stray * any, stray * any, any].map(libm::log);
                    for (log, pick) in logs.iter_mut().zip(picks) {
                        *log += match pick {
                            _ if pick == at => same,
                            _ if pick.is_nan() => any,
                            _ => other,
                        };
                    }
                }
            }
        }
        let peak = logs.iter().copied().fold(f64::MIN, f64::max);
        let near = logs
            .iter()
            .zip(&self.weights)
            .filter(|(log, _)| *log - peak > NEGLIGIBLE);
        peak + libm::log(
            near.map(|(log, weight)| weight * libm::exp(log - peak))
                .sum(),
        )
    }
}

/// Each bell reaches its farther neighbour, so kernels narrow where points gather. The
/// floor shrinks with the number of points, which keeps an early search broad.
fn bells(range: &Range, coordinates: impl Iterator<Item = f64>) -> Vec<Bell> {
    let mut bells = Vec::new();
    let mut sorted = Vec::new();
    for (kernel, at) in coordinates.enumerate() {
        bells.push(range.prior.unwrap_or(Bell::FLAT));
        if !at.is_nan() {
            sorted.push((range.unit(at), kernel));
        }
    }
    sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let floor = (1.0 / (sorted.len() + 2).min(100) as f64).max(range.grain() / 2.0);
    for (place, (centre, kernel)) in sorted.iter().enumerate() {
        let neighbours = &sorted[place.saturating_sub(1)..(place + 2).min(sorted.len())];
        let gaps = neighbours.iter().map(|(other, _)| (other - centre).abs());
        bells[*kernel] = Bell::new(*centre, gaps.fold(floor, f64::max));
    }
    bells
}
