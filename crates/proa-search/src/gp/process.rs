//! What a fitted process predicts. Losses are warped, and have mean 0 and variance 1.

use super::chart::gaps;
use super::factor::dot;
use super::fit::{Fit, fit, matern};

/// A running trial is taken to leave no doubt about its place, even in a noisy search.
const PENDING_NOISE: f64 = 1e-6;

#[derive(Clone)]
pub(crate) struct Observation<'a> {
    pub point: &'a [f64],
    pub place: Vec<f64>,
    pub loss: f64,
}

pub(crate) struct Process {
    fit: Fit,
    /// Those observed, then those of running trials.
    places: Vec<Vec<f64>>,
    /// The observation with the lowest prediction. Noise can make another look better.
    pub leader: usize,
    /// The lowest prediction at any of the places.
    pub record: f64,
}

impl Process {
    /// There is at least one observation, on at least one axis.
    pub fn fit(observations: &[Observation<'_>]) -> Self {
        let places = observations.iter().map(|one| one.place.clone()).collect();
        let mut this = Self {
            fit: fit(observations),
            places,
            leader: 0,
            record: 0.0,
        };
        let means = this.places.iter().map(|place| this.mean(place)).enumerate();
        (this.leader, this.record) = means
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .expect("there is an observation");
        this
    }

    /// Assumes that a running trial gives what is predicted, which leaves nothing to gain there.
    pub fn add_running(&mut self, place: Vec<f64>) {
        self.record = self.record.min(self.mean(&place));
        self.fit
            .factor
            .push(self.correlations(&place), PENDING_NOISE);
        self.fit.whitened.push(0.0);
        self.places.push(place);
    }

    pub fn mean(&self, place: &[f64]) -> f64 {
        dot(
            &self.correlations(place)[..self.fit.weights.len()],
            &self.fit.weights,
        )
    }

    /// The mean and the deviation.
    pub fn predict(&self, place: &[f64]) -> (f64, f64) {
        let mut whitened = self.correlations(place);
        self.fit.factor.whiten(&mut whitened);
        (
            dot(&whitened, &self.fit.whitened),
            (1.0 - dot(&whitened, &whitened)).max(1e-16).sqrt(),
        )
    }

    /// How much of the doubt about a result, at a place of this deviation, is not just noise.
    pub fn signal(&self, deviation: f64) -> f64 {
        let variance = deviation * deviation;
        let total = variance + self.fit.noise;
        variance / (total + (total * self.fit.noise).sqrt())
    }

    /// The length scale of the chart's axis number `position`.
    pub fn length(&self, position: usize) -> f64 {
        1.0 / self.fit.relevance[position].sqrt()
    }

    /// Squared, and in length scales.
    pub fn distance(&self, one: &[f64], other: &[f64]) -> f64 {
        gaps(one, other)
            .zip(&self.fit.relevance)
            .map(|(gap, relevance)| gap * relevance)
            .sum()
    }

    fn correlations(&self, place: &[f64]) -> Vec<f64> {
        self.places
            .iter()
            .map(|known| matern(self.distance(known, place)).0)
            .collect()
    }
}
