//! The distribution of CMA-ES and its update, with negative weights for the worse half.
//!
//! Ranges are modelled together, in unit space. Each list has chances of its own.

use nalgebra::{DMatrix, DVector};

use crate::bell::normal;
use crate::dimension::Dimension;
use crate::space::Point;
use crate::{Rng, Space, weighted};

/// A search narrower than this share of every range has converged.
const NARROW: f64 = 1e-4;
/// Draws before one outside the space is moved to its edge.
const DRAWS: usize = 20;
const CHOICE_RATE: f64 = 0.3;
/// The share of a list's chances that is spread evenly, so that no choice dies out.
const CHOICE_FLOOR: f64 = 0.1;

#[derive(Clone, Debug)]
pub(super) struct State {
    pub population: usize,
    mean: DVector<f64>,
    sigma: f64,
    covariance: DMatrix<f64>,
    /// The covariance's eigenvectors, and the roots of its eigenvalues.
    basis: DMatrix<f64>,
    scales: DVector<f64>,
    sigma_path: DVector<f64>,
    covariance_path: DVector<f64>,
    /// For each axis. Empty for a range.
    chances: Vec<Vec<f64>>,
    generations: u32,
    /// The best loss, and the generation that found it.
    record: (f64, u32),
}

/// The learning rates of Hansen's tutorial, for one size of generation.
struct Rates {
    /// One for each rank. The positive ones add up to 1.
    weights: Vec<f64>,
    /// How many equal parents the positive weights are worth.
    mass: f64,
    rank_one: f64,
    rank_many: f64,
    sigma_path: f64,
    covariance_path: f64,
    damping: f64,
}

impl Rates {
    fn new(n: f64, count: usize) -> Self {
        let raw = |rank: usize| libm::log((count + 1) as f64 / 2.0 / rank as f64);
        let mut weights: Vec<f64> = (1..=count).map(raw).collect();
        let sum_and_mass = |weights: &[f64]| {
            let sum = weights.iter().sum::<f64>().abs();
            (
                sum,
                sum * sum / weights.iter().map(|weight| weight * weight).sum::<f64>(),
            )
        };
        let (better, worse) = weights.split_at_mut(count / 2);
        let ((sum, mass), (worse_sum, worse_mass)) = (sum_and_mass(better), sum_and_mass(worse));
        let rank_one = 2.0 / ((n + 1.3) * (n + 1.3) + mass);
        let rank_many = (2.0 * (mass - 1.75 + 1.0 / mass) / ((n + 2.0) * (n + 2.0) + mass))
            .min(1.0 - rank_one - 1e-8);
        let worse_total = (1.0 + rank_one / rank_many)
            .min(1.0 + 2.0 * worse_mass / (mass + 2.0))
            .min((1.0 - rank_one - rank_many) / (n * rank_many));
        better.iter_mut().for_each(|weight| *weight /= sum);
        worse
            .iter_mut()
            .for_each(|weight| *weight *= worse_total / worse_sum);
        let sigma_path = (mass + 2.0) / (n + mass + 5.0);
        Self {
            weights,
            mass,
            rank_one,
            rank_many,
            sigma_path,
            covariance_path: (4.0 + mass / n) / (n + 4.0 + 2.0 * mass / n),
            damping: 1.0
                + sigma_path
                + 2.0 * (((mass - 1.0).max(0.0) / (n + 1.0)).sqrt() - 1.0).max(0.0),
        }
    }
}

impl State {
    pub fn new(
        space: &Space,
        mean: DVector<f64>,
        deviations: &DVector<f64>,
        population: usize,
    ) -> Self {
        let (n, sigma) = (mean.len(), deviations.max());
        let scales = deviations / sigma;
        let chances = |dimension: &Dimension| match dimension {
            Dimension::Choice(choices) => vec![1.0 / choices.len() as f64; choices.len()],
            Dimension::Range(_) => Vec::new(),
        };
        Self {
            population,
            mean,
            sigma,
            covariance: DMatrix::from_diagonal(&scales.component_mul(&scales)),
            basis: DMatrix::identity(n, n),
            scales,
            sigma_path: DVector::zeros(n),
            covariance_path: DVector::zeros(n),
            chances: space.dimensions.iter().map(chances).collect(),
            generations: 0,
            record: (f64::INFINITY, 0),
        }
    }

    /// A point from the distribution, made `widening` times as wide.
    pub fn draw(&self, space: &Space, widening: f64, rng: &mut Rng) -> Point {
        let sigma = (self.sigma * widening).min(1.0);
        let mut draw =
            || &self.mean + &self.basis * self.scales.map(|scale| sigma * scale * normal(rng));
        let is_inside = |units: &DVector<f64>| units.iter().all(|unit| (0.0..=1.0).contains(unit));
        let units = (0..DRAWS)
            .map(|_| draw())
            .find(is_inside)
            .unwrap_or_else(draw);
        let mut units = units.iter();
        space.build(|axis, dimension| match (dimension, dimension.movable()) {
            (_, Some(range)) => {
                range.coordinate(units.next().expect("each range has a unit").clamp(0.0, 1.0))
            }
            (Dimension::Choice(_), _) => weighted::draw(&self.chances[axis], rng) as f64,
            _ => dimension.nth(0),
        })
    }

    /// Learns from one generation's points and losses, best first.
    pub fn update(&mut self, space: &Space, ranked: &[(&[f64], f64)]) {
        self.generations += 1;
        if ranked.len() < 2 {
            // Nearly all failed, so the way out lies further off.
            self.sigma = (self.sigma * 1.5).min(1.0);
            return;
        }
        if ranked[0].1 < self.record.0 {
            self.record = (ranked[0].1, self.generations);
        }
        let rates = Rates::new(self.mean.len() as f64, ranked.len());
        self.update_ranges(
            &rates,
            ranked
                .iter()
                .map(|(point, _)| units(space, point))
                .collect(),
        );
        for (axis, chances) in self
            .chances
            .iter_mut()
            .enumerate()
            .filter(|(_, chances)| !chances.is_empty())
        {
            let even = CHOICE_FLOOR / chances.len() as f64;
            chances
                .iter_mut()
                .for_each(|chance| *chance += CHOICE_RATE * (even - *chance));
            for ((point, _), weight) in ranked.iter().zip(&rates.weights) {
                chances[point[axis] as usize] +=
                    CHOICE_RATE * (1.0 - CHOICE_FLOOR) * weight.max(0.0);
            }
        }
    }

    pub fn has_stalled(&self, space: &Space) -> bool {
        let patience = 10 + 30 * self.mean.len() / self.population;
        let mut ranges = space.free_ranges().enumerate();
        (self.generations - self.record.1) as usize > patience
            || ranges.all(|(i, range)| {
                self.sigma * self.covariance[(i, i)].sqrt() < NARROW.max(range.grain() / 10.0)
            })
    }

    fn update_ranges(&mut self, rates: &Rates, ranked: Vec<DVector<f64>>) {
        let n = self.mean.len() as f64;
        let whiten = |step: &DVector<f64>| self.basis.tr_mul(step).component_div(&self.scales);
        // An initial point or a widened draw can lie where the distribution would never reach.
        let longest = n.sqrt() + 2.0 * n / (n + 2.0);
        let mut shift = DVector::zeros(self.mean.len());
        let mut covariance = &self.covariance
            * (1.0 - rates.rank_one - rates.rank_many * rates.weights.iter().sum::<f64>());
        for (units, weight) in ranked.into_iter().zip(rates.weights.iter().copied()) {
            let mut step = (units - &self.mean) / self.sigma;
            let length = whiten(&step).norm().max(1e-8);
            step *= if weight > 0.0 {
                (longest / length).min(1.0)
            } else {
                n.sqrt() / length
            };
            shift.axpy(weight.max(0.0), &step, 1.0);
            covariance.ger(rates.rank_many * weight, &step, &step, 1.0);
        }
        let follow = |path: &mut DVector<f64>, rate: f64, step: &DVector<f64>| {
            path.axpy((rate * (2.0 - rate) * rates.mass).sqrt(), step, 1.0 - rate);
        };
        let whitened = &self.basis * whiten(&shift);
        follow(&mut self.sigma_path, rates.sigma_path, &whitened);
        let excess =
            self.sigma_path.norm() / (n.sqrt() * (1.0 - 1.0 / (4.0 * n) + 1.0 / (21.0 * n * n)));
        let maturity =
            (1.0 - libm::pow(1.0 - rates.sigma_path, 2.0 * f64::from(self.generations))).sqrt();
        if excess / maturity < 1.4 + 2.0 / (n + 1.0) {
            follow(&mut self.covariance_path, rates.covariance_path, &shift);
        } else {
            // The step size is growing fast, and the covariance must not grow with it.
            self.covariance_path *= 1.0 - rates.covariance_path;
            covariance += &self.covariance
                * (rates.rank_one * rates.covariance_path * (2.0 - rates.covariance_path));
        }
        covariance.ger(
            rates.rank_one,
            &self.covariance_path,
            &self.covariance_path,
            1.0,
        );
        self.mean.axpy(self.sigma, &shift, 1.0);
        self.sigma *= libm::exp((rates.sigma_path / rates.damping * (excess - 1.0)).min(1.0));
        self.adopt(covariance);
    }

    /// Moves the covariance's size into `sigma`, which keeps every number within bounds.
    fn adopt(&mut self, covariance: DMatrix<f64>) {
        let found = covariance.clone().try_symmetric_eigen(f64::EPSILON, 10_000);
        if let Some(eigen) = found
            .filter(|eigen| eigen.eigenvalues.max().is_normal() && eigen.eigenvalues.max() > 0.0)
        {
            let largest = eigen.eigenvalues.max();
            self.scales = eigen
                .eigenvalues
                .map(|value| (value / largest).max(1e-14).sqrt());
            self.basis = eigen.eigenvectors;
            self.covariance = covariance / largest;
            self.covariance_path /= largest.sqrt();
            self.sigma *= largest.sqrt();
        }
        self.sigma = self.sigma.clamp(1e-12, 1.0);
    }
}

/// Where a point lies on each range that has more than one value.
pub(super) fn units(space: &Space, point: &[f64]) -> DVector<f64> {
    let units = space
        .dimensions
        .iter()
        .zip(point)
        .filter_map(|(one, at)| Some(one.movable()?.unit(*at)));
    DVector::from_vec(units.collect())
}
