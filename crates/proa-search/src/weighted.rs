//! Choosing among options of unequal chances.

use rand::RngExt;

use crate::Rng;

/// The position of one of `weights`, of which there is at least one.
pub(crate) fn draw(weights: &[f64], rng: &mut Rng) -> usize {
    let mut left = rng.random::<f64>() * weights.iter().sum::<f64>();
    let found = weights.iter().position(|weight| {
        left -= weight;
        left < 0.0
    });
    found.unwrap_or(weights.len() - 1)
}

/// Chances that add up to 1, in proportion to the exponentials of `logits`.
pub(crate) fn softmax(mut logits: Vec<f64>) -> Vec<f64> {
    let peak = logits.iter().copied().fold(f64::MIN, f64::max);
    logits
        .iter_mut()
        .for_each(|logit| *logit = libm::exp(*logit - peak));
    let total: f64 = logits.iter().sum();
    logits.iter_mut().for_each(|chance| *chance /= total);
    logits
}
