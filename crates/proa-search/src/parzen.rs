//! A smooth estimate of where a set of points lies: one kernel for each, and the prior.

use std::f64::consts::{SQRT_2, TAU};

use rand::RngExt;

use crate::Rng;
use crate::dimension::{Dimension, Range};

/// A normal distribution, cut to the range from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bell {
    centre: f64,
    width: f64,
    log_height: f64,
}

impl Bell {
    /// The centre lies in the range and the width is at most 1, so most draws land inside.
    pub fn new(centre: f64, width: f64) -> Self {
        let width = width.clamp(1e-9, 1.0);
        let below = |edge: f64| libm::erf((edge - centre) / (width * SQRT_2)) / 2.0;
        let log_height = -libm::log(width * TAU.sqrt() * (below(1.0) - below(0.0)));
        Self {
            centre,
            width,
            log_height,
        }
    }

    pub fn draw(&self, rng: &mut Rng) -> f64 {
        loop {
            let radius = (-2.0 * libm::log(1.0 - rng.random::<f64>())).sqrt();
            let value = self.centre + self.width * radius * libm::cos(TAU * rng.random::<f64>());
            if (0.0..=1.0).contains(&value) {
                return value;
            }
        }
    }

    fn log_density(&self, at: f64) -> f64 {
        let distance = (at - self.centre) / self.width;
        self.log_height - distance * distance / 2.0
    }
}

/// The kernels of all points along one dimension.
enum Column<'a> {
    Range {
        range: &'a Range,
        bells: Vec<Bell>,
    },
    /// A kernel keeps its own choice, or with chance `stray` picks any.
    Choice {
        count: f64,
        picks: Vec<f64>,
        stray: f64,
    },
}

pub(crate) struct Parzen<'a> {
    dimensions: &'a [Dimension],
    columns: Vec<Column<'a>>,
    /// One for each point, then the prior's. They add up to 1.
    weights: Vec<f64>,
}

impl<'a> Parzen<'a> {
    /// Each point has a weight, and a coordinate for each of `dimensions`.
    pub fn new(dimensions: &'a [Dimension], points: &[(&[f64], f64)], prior_weight: f64) -> Self {
        let column = |(axis, dimension): (usize, &'a Dimension)| {
            let coordinates = points.iter().map(|(point, _)| point[axis]);
            match dimension {
                Dimension::Range(range) => {
                    let centres: Vec<f64> = coordinates.map(|at| range.unit(at)).collect();
                    Column::Range {
                        range,
                        bells: bells(&centres, range.grain()),
                    }
                }
                Dimension::Choice(choices) => {
                    let count = choices.len() as f64;
                    let stray = count / (count + points.len() as f64 + 1.0);
                    Column::Choice {
                        count,
                        picks: coordinates.collect(),
                        stray,
                    }
                }
            }
        };
        let mut weights: Vec<f64> = points
            .iter()
            .map(|(_, weight)| *weight)
            .chain([prior_weight])
            .collect();
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
        Self {
            dimensions,
            columns: dimensions.iter().enumerate().map(column).collect(),
            weights,
        }
    }

    pub fn draw(&self, rng: &mut Rng) -> Vec<f64> {
        let mut left: f64 = rng.random();
        let kernel = self.weights[..self.weights.len() - 1]
            .iter()
            .position(|weight| {
                left -= weight;
                left < 0.0
            });
        let coordinate = |(column, dimension): (&Column<'_>, &Dimension)| match (kernel, column) {
            (Some(kernel), Column::Range { range, bells }) => {
                range.coordinate(bells[kernel].draw(rng))
            }
            (Some(kernel), Column::Choice { picks, stray, .. }) if !rng.random_bool(*stray) => {
                picks[kernel]
            }
            _ => dimension.draw(rng),
        };
        self.columns
            .iter()
            .zip(self.dimensions)
            .map(coordinate)
            .collect()
    }

    pub fn log_density(&self, point: &[f64]) -> f64 {
        let mut logs = vec![0.0; self.weights.len()];
        let (prior, kernels) = logs.split_last_mut().expect("the prior has a weight");
        for (column, at) in self.columns.iter().zip(point) {
            match column {
                Column::Range { range, bells } => {
                    let at = range.unit(*at);
                    *prior += range.prior.map_or(0.0, |bell| bell.log_density(at));
                    kernels
                        .iter_mut()
                        .zip(bells)
                        .for_each(|(log, bell)| *log += bell.log_density(at));
                }
                Column::Choice {
                    count,
                    picks,
                    stray,
                } => {
                    let (same, other) = (
                        libm::log(1.0 - stray + stray / count),
                        libm::log(stray / count),
                    );
                    *prior -= libm::log(*count);
                    kernels
                        .iter_mut()
                        .zip(picks)
                        .for_each(|(log, pick)| *log += if pick == at { same } else { other });
                }
            }
        }
        let peak = logs.iter().copied().fold(f64::MIN, f64::max);
        let sum: f64 = logs
            .iter()
            .zip(&self.weights)
            .map(|(log, weight)| weight * libm::exp(log - peak))
            .sum();
        peak + libm::log(sum)
    }
}

/// Each bell reaches its farther neighbour, so kernels narrow where points gather. The
/// floor shrinks with the number of points, which keeps an early search broad.
fn bells(centres: &[f64], grain: f64) -> Vec<Bell> {
    let floor = (1.0 / (centres.len() + 2).min(100) as f64).max(grain / 2.0);
    let mut sorted = centres.to_vec();
    sorted.sort_by(f64::total_cmp);
    let bell = |centre: &f64| {
        let at = sorted.partition_point(|other| other < centre);
        let neighbours = &sorted[at.saturating_sub(1)..(at + 2).min(sorted.len())];
        Bell::new(
            *centre,
            neighbours
                .iter()
                .map(|other| (other - centre).abs())
                .fold(floor, f64::max),
        )
    };
    centres.iter().map(bell).collect()
}
