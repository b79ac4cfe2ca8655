//! The bounded part of the history that a model is fitted to, with one loss for each trial.
//!
//! Several objectives become one loss by weights that are drawn for each suggestion, so
//! that successive suggestions aim at different parts of the Pareto front.

use std::collections::BTreeSet;

use rand::RngExt;

use crate::Rng;
use crate::history::{History, Id};

/// Differences and squares of losses up to this size stay finite.
const LARGEST_LOSS: f64 = 1e100;

/// How many trials of each kind to take.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub best: usize,
    pub newest: usize,
    pub running: usize,
}

pub(crate) struct Scored<'a> {
    pub id: Id,
    pub point: &'a [f64],
    pub loss: f64,
}

pub(crate) struct Evidence<'a> {
    /// Best first.
    pub scored: Vec<Scored<'a>>,
    pub failed: Vec<&'a [f64]>,
    pub running: Vec<&'a [f64]>,
}

impl<'a> Evidence<'a> {
    pub fn gather(history: &'a History, limits: Limits, rng: &mut Rng) -> Self {
        let objectives = history.objectives();
        let mut ids: BTreeSet<Id> = history.ended().take(limits.newest).collect();
        ids.extend(history.front().take(limits.best));
        for objective in 0..objectives {
            let share = if objectives == 1 {
                limits.best
            } else {
                (limits.best / (4 * objectives)).max(1)
            };
            ids.extend(history.ranked(objective).take(share));
        }
        let (scored, failed): (Vec<Id>, Vec<Id>) = ids
            .iter()
            .partition(|id| !history.get(**id).losses().is_empty());
        let loss = |id: Id, objective: usize| bounded(history.get(id).losses()[objective]);
        let column = |objective| scored.iter().map(|id| loss(*id, objective)).collect();
        let losses: Vec<f64> = match objectives {
            1 => column(0),
            _ => blend((0..objectives).map(column).collect(), rng),
        };
        let point = |id: Id| &*history.get(id).point;
        let one = |(id, loss): (Id, f64)| Scored {
            id,
            point: point(id),
            loss,
        };
        let mut scored: Vec<_> = scored.into_iter().zip(losses).map(one).collect();
        scored.sort_by(|a, b| a.loss.total_cmp(&b.loss));
        Self {
            scored,
            failed: failed.into_iter().map(point).collect(),
            running: history.running().take(limits.running).map(point).collect(),
        }
    }
}

pub(crate) fn bounded(loss: f64) -> f64 {
    loss.clamp(-LARGEST_LOSS, LARGEST_LOSS)
}

/// The augmented Chebyshev distance from the best of each column. Unlike a weighted sum,
/// it reaches the hollow parts of a front.
fn blend(columns: Vec<Vec<f64>>, rng: &mut Rng) -> Vec<f64> {
    let mut parts = vec![(0.0f64, 0.0); columns[0].len()];
    for column in columns.iter().filter(|column| !column.is_empty()) {
        let mut sorted = column.clone();
        sorted.sort_by(f64::total_cmp);
        let mut gaps = sorted[sorted.len() * 3 / 4..]
            .iter()
            .map(|loss| loss - sorted[0]);
        let spread = gaps.find(|gap| *gap > 1.0 / LARGEST_LOSS).unwrap_or(1.0);
        let weight = -libm::log(1.0 - rng.random::<f64>()) / spread;
        for ((largest, sum), loss) in parts.iter_mut().zip(column) {
            let part = (weight * (loss - sorted[0])).min(LARGEST_LOSS);
            (*largest, *sum) = (largest.max(part), *sum + part);
        }
    }
    parts
        .iter()
        .map(|(largest, sum)| largest + 0.05 * sum)
        .collect()
}
