//! The trials that a search knows of, indexed for the questions that samplers ask.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::space::Point;

#[derive(Debug, Default)]
pub(crate) struct History {
    trials: BTreeMap<u32, Entry>,
    ranking: BTreeSet<(i64, u32)>,
    /// How many trials hold each point.
    tries: HashMap<Box<[u64]>, u32>,
}

#[derive(Debug)]
struct Entry {
    point: Point,
    /// Absent while the trial runs, and if it failed.
    rank: Option<i64>,
}

impl History {
    pub fn put(&mut self, index: u32, point: Point, loss: Option<f64>) {
        self.remove(index);
        *self.tries.entry(key(&point)).or_default() += 1;
        let rank = loss.map(rank);
        self.ranking.extend(rank.map(|rank| (rank, index)));
        self.trials.insert(index, Entry { point, rank });
    }

    pub fn remove(&mut self, index: u32) {
        let Some(Entry { point, rank }) = self.trials.remove(&index) else {
            return;
        };
        if let Some(rank) = rank {
            self.ranking.remove(&(rank, index));
        }
        let key = key(&point);
        let tries = self.tries.get_mut(&key).expect("every trial is counted");
        *tries -= 1;
        if *tries == 0 {
            self.tries.remove(&key);
        }
    }

    pub fn has_tried(&self, point: &[f64]) -> bool {
        self.tries.contains_key(&key(point))
    }

    pub fn distinct_points(&self) -> u64 {
        self.tries.len() as u64
    }

    /// How many trials have a result.
    pub fn scored(&self) -> usize {
        self.ranking.len()
    }

    /// The `good` best points, best first, and the newest `most_others` of the rest.
    /// Running and failed trials are among the rest, which steers the search away from them.
    pub fn split(&self, good: usize, most_others: usize) -> (Vec<&[f64]>, Vec<&[f64]>) {
        let best: Vec<u32> = self
            .ranking
            .iter()
            .take(good)
            .map(|(_, index)| *index)
            .collect();
        let others = self
            .trials
            .iter()
            .rev()
            .filter(|(index, _)| !best.contains(index));
        (
            best.iter()
                .map(|index| &*self.trials[index].point)
                .collect(),
            others
                .take(most_others)
                .map(|(_, entry)| &*entry.point)
                .collect(),
        )
    }
}

fn key(point: &[f64]) -> Box<[u64]> {
    point
        .iter()
        .map(|coordinate| coordinate.to_bits())
        .collect()
}

/// An integer that sorts as the number does.
fn rank(loss: f64) -> i64 {
    let magnitude = loss.abs().to_bits() as i64;
    if loss < 0.0 { -magnitude } else { magnitude }
}
