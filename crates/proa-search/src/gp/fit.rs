//! Finds the length scales, noise and warp that explain the results best.
//!
//! The losses are modelled as `ln(1 + excess / knee)`, where `excess` is the distance from the
//! best. A small knee tames diverged trials, and a large one leaves the losses as they are.
//! The mean and the variance have closed forms. The rest climb their posterior by Rprop,
//! which needs no line search and so has a fixed cost.

use super::Observation;
use super::chart::gaps;
use super::factor::{Factor, add, dot};

const STEPS: usize = 24;
/// How far the logarithms of most length scales lie from their mean.
const KINSHIP: f64 = 0.3;
/// Among the worse half of the results, those beyond a jump of this factor have diverged.
const CLIFF: f64 = 100.0;

/// A normal belief about the logarithm of a setting, and the limits of that logarithm.
struct Belief {
    centre: f64,
    deviation: f64,
    limits: (f64, f64),
}

pub(super) struct Fit {
    /// One over the squared length scale of each axis.
    pub relevance: Vec<f64>,
    /// As a share of the variance.
    pub noise: f64,
    pub factor: Factor,
    /// The warped losses, with mean 0 and variance 1, divided by the factor.
    pub whitened: Vec<f64>,
    /// The same, divided by the whole matrix.
    pub weights: Vec<f64>,
    /// For each pair of places, how fast their correlation falls with the squared distance.
    slopes: Vec<f64>,
    deviation: f64,
    knee: f64,
}

struct Problem {
    axes: usize,
    /// For each pair, one for each axis.
    gaps: Vec<f64>,
    /// In units of their median.
    excess: Vec<f64>,
}

/// There is at least one observation, on at least one axis.
pub(super) fn fit(observations: &[Observation<'_>]) -> Fit {
    let least = observations
        .iter()
        .map(|one| one.loss)
        .fold(f64::MAX, f64::min);
    let mut above: Vec<f64> = observations
        .iter()
        .map(|one| one.loss - least)
        .filter(|gap| *gap > 1e-100)
        .collect();
    above.sort_by(f64::total_cmp);
    let quantile = |part: usize| above.get(above.len() / part).copied().unwrap_or(1.0);
    let cliff = above[above.len() / 2..]
        .windows(2)
        .find(|pair| pair[1] > CLIFF * pair[0]);
    let ceiling = cliff.map_or(f64::MAX, |pair| 2.0 * pair[0]);
    let pairs = observations
        .iter()
        .enumerate()
        .flat_map(|(i, one)| observations[..i].iter().map(move |other| (one, other)));
    let axes = observations[0].place.len();
    let problem = Problem {
        axes,
        gaps: pairs
            .flat_map(|(one, other)| gaps(&one.place, &other.place))
            .collect(),
        excess: observations
            .iter()
            .map(|one| (one.loss - least).min(ceiling) / quantile(2))
            .collect(),
    };

    // Distances grow with the number of axes, and so must the length scales.
    let length = libm::log(0.3 * (axes as f64).sqrt());
    let mut beliefs: Vec<_> = (0..axes)
        .map(|_| Belief {
            centre: length,
            deviation: 1.0,
            limits: (-5.0, 5.0),
        })
        .collect();
    beliefs.push(Belief {
        centre: -6.0,
        deviation: 4.0,
        limits: (-23.0, 1.0),
    });
    // The likelihood grows without limit as the knee nears zero, which sets the best apart.
    let least_knee = libm::log(quantile(5) / quantile(2)).max(-20.0);
    beliefs.push(Belief {
        centre: 1.0,
        deviation: 3.0,
        limits: (least_knee, 8.0),
    });

    let mut logs: Vec<f64> = beliefs.iter().map(|belief| belief.centre).collect();
    let mut strides: Vec<f64> = beliefs
        .iter()
        .map(|belief| 0.3 * belief.deviation)
        .collect();
    let mut last_slopes = vec![0.0; logs.len()];
    for _ in 0..STEPS {
        let mut gradient = problem.gradient(&problem.solve(&logs));
        pool(&logs[..axes], &mut gradient);
        for (i, belief) in beliefs.iter().enumerate() {
            let mut slope =
                gradient[i] - (logs[i] - belief.centre) / (belief.deviation * belief.deviation);
            if slope * last_slopes[i] < 0.0 {
                (strides[i], slope) = (strides[i] / 2.0, 0.0);
            } else {
                strides[i] = (strides[i] * 1.2).min(belief.deviation / 2.0);
                logs[i] =
                    (logs[i] + strides[i].copysign(slope)).clamp(belief.limits.0, belief.limits.1);
            }
            last_slopes[i] = slope;
        }
    }
    problem.solve(&logs)
}

/// Pulls the length scales together, so that a few results cannot dismiss an axis by chance.
/// The pull is that of Student's t, which lets go of an axis that clearly differs.
fn pool(logs: &[f64], gradient: &mut [f64]) {
    let mean = logs.iter().sum::<f64>() / logs.len() as f64;
    for (slope, log) in gradient.iter_mut().zip(logs) {
        let offset = log - mean;
        *slope -= 4.0 * offset / (3.0 * KINSHIP * KINSHIP + offset * offset);
    }
}

impl Problem {
    /// `logs` has the length scales, then the noise, then the knee.
    fn solve(&self, logs: &[f64]) -> Fit {
        let relevance: Vec<f64> = logs[..self.axes]
            .iter()
            .map(|log| libm::exp(-2.0 * log))
            .collect();
        let (noise, knee) = (libm::exp(logs[self.axes]), libm::exp(logs[self.axes + 1]));
        let count = self.excess.len();
        let pairs = self
            .gaps
            .chunks_exact(self.axes)
            .map(|gaps| matern(dot(gaps, &relevance)));
        let (correlations, slopes): (Vec<f64>, Vec<f64>) = pairs.unzip();
        let mut factor = Factor::default();
        for row in 0..count {
            let start = row * row.saturating_sub(1) / 2;
            factor.push(correlations[start..start + row].to_vec(), noise);
        }
        let mut whitened: Vec<f64> = self
            .excess
            .iter()
            .map(|excess| libm::log1p(excess / knee))
            .collect();
        let mut ones = vec![1.0; count];
        factor.whiten(&mut whitened);
        factor.whiten(&mut ones);
        let mean = dot(&ones, &whitened) / dot(&ones, &ones);
        add(&mut whitened, -mean, &ones);
        let deviation = (dot(&whitened, &whitened) / count as f64).sqrt().max(1e-30);
        whitened.iter_mut().for_each(|value| *value /= deviation);
        let mut weights = whitened.clone();
        factor.finish_solving(&mut weights);
        Fit {
            relevance,
            noise,
            factor,
            whitened,
            weights,
            slopes,
            deviation,
            knee,
        }
    }

    /// Of the log likelihood, by each of the logarithms that gave `fit`.
    fn gradient(&self, fit: &Fit) -> Vec<f64> {
        let mut gradient = vec![0.0; self.axes];
        let (mut by_noise, mut by_knee) = (0.0, 0.0);
        let mut pairs = self.gaps.chunks_exact(self.axes).zip(&fit.slopes);
        for (i, inverse) in fit.factor.inverse().iter().enumerate() {
            let weight = fit.weights[i];
            for (j, (gaps, slope)) in pairs.by_ref().take(i).enumerate() {
                add(
                    &mut gradient,
                    (weight * fit.weights[j] - inverse[j]) * slope,
                    gaps,
                );
            }
            by_noise += (weight * weight - inverse[i]) * fit.noise / 2.0;
            by_knee +=
                (weight * self.excess[i] / fit.deviation - fit.knee) / (self.excess[i] + fit.knee);
        }
        gradient
            .iter_mut()
            .zip(&fit.relevance)
            .for_each(|(slope, relevance)| *slope *= 2.0 * relevance);
        gradient.extend([by_noise, by_knee]);
        gradient
    }
}

/// The Matérn 5/2 correlation at a squared distance, and how fast it falls with that.
pub(super) fn matern(squared: f64) -> (f64, f64) {
    let distance = (5.0 * squared).sqrt();
    let decay = libm::exp(-distance);
    (
        (1.0 + distance + 5.0 / 3.0 * squared) * decay,
        5.0 / 6.0 * (1.0 + distance) * decay,
    )
}
