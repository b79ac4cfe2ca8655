//! The trials that no other beats in every objective.

use std::collections::BTreeMap;

/// Trials with equal losses all stay, so the order of insertion does not matter.
#[derive(Clone, Debug, Default)]
pub struct ParetoFront(Front<u32>);

impl ParetoFront {
    /// Offers a trial, with one loss for each objective.
    pub fn insert(&mut self, index: u32, losses: Vec<f64>) {
        self.0.insert(index, &losses);
    }

    pub fn contains(&self, index: u32) -> bool {
        self.0.contains(index)
    }

    /// In ascending order.
    pub fn indexes(&self) -> impl Iterator<Item = u32> {
        self.0.members()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Front<K>(BTreeMap<K, Box<[f64]>>);

impl<K> Default for Front<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Copy + Ord> Front<K> {
    pub fn insert(&mut self, member: K, losses: &[f64]) {
        self.0.remove(&member);
        if !self.0.values().any(|known| beats(known, losses)) {
            self.0.retain(|_, known| !beats(losses, known));
            self.0.insert(member, losses.into());
        }
    }

    pub fn contains(&self, member: K) -> bool {
        self.0.contains_key(&member)
    }

    pub fn members(&self) -> impl DoubleEndedIterator<Item = K> {
        self.0.keys().copied()
    }
}

fn beats(one: &[f64], other: &[f64]) -> bool {
    one.iter().zip(other).all(|(a, b)| a <= b) && one != other
}
