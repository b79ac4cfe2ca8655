//! What an Experiment's trials add up to, kept up one trial at a time.
//!
//! Invariant: a trial's phase only advances, so news that arrives late or twice changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use proa_api::katib::{OptimalTrial, Phase, Trial};
use proa_search::ParetoFront;

#[derive(Default)]
pub struct Ledger {
    phases: BTreeMap<Phase, BTreeSet<u32>>,
    best: Option<Best>,
    /// Empty unless there are several objectives.
    front: ParetoFront,
    /// Above every index that was ever used.
    next_index: u32,
}

struct Best {
    index: u32,
    /// Absent for an objective that is text, which any number beats.
    loss: Option<f64>,
    trial: OptimalTrial,
}

impl Ledger {
    /// Takes an index for a new trial, which is active from now on.
    pub fn reserve(&mut self) -> u32 {
        let index = self.next_index;
        self.advance(index, Phase::Pending);
        index
    }

    /// Says whether this was news.
    pub fn record(&mut self, index: u32, trial: &Trial) -> bool {
        let phase = trial.phase();
        if !self.advance(index, phase) {
            return false;
        }
        if let Some(losses) = trial.losses().filter(|losses| losses.len() > 1) {
            self.front.insert(index, losses);
        }
        // Ties go to the earlier trial, whatever order they are seen in.
        let rank = |loss: Option<f64>, index| (loss.unwrap_or(f64::INFINITY), index);
        let loss = trial.loss();
        let is_better = self
            .best
            .as_ref()
            .is_none_or(|best| rank(loss, index) < rank(best.loss, best.index));
        if is_better && matches!(phase, Phase::Succeeded | Phase::EarlyStopped) {
            let trial = OptimalTrial {
                best_trial_name: trial.name_any(),
                parameter_assignments: trial.spec.parameter_assignments.clone(),
                observation: trial.observation().cloned().unwrap_or_default(),
            };
            self.best = Some(Best { index, loss, trial });
        }
        true
    }

    /// Says whether one of the best trials went, in which case the ledger must be read again.
    pub fn remove(&mut self, index: u32) -> bool {
        for indexes in self.phases.values_mut() {
            indexes.remove(&index);
        }
        self.best.take_if(|best| best.index == index).is_some() || self.front.contains(index)
    }

    /// An empty ledger that reuses none of this one's indexes.
    pub fn emptied(&self) -> Self {
        Self {
            next_index: self.next_index,
            ..Self::default()
        }
    }

    pub fn count(&self, phase: Phase) -> u32 {
        self.phases
            .get(&phase)
            .map_or(0, |indexes| indexes.len() as u32)
    }

    pub fn total(&self) -> u32 {
        self.phases
            .values()
            .map(|indexes| indexes.len() as u32)
            .sum()
    }

    /// Oldest first.
    pub fn indexes(&self, phase: Phase) -> impl DoubleEndedIterator<Item = u32> {
        self.phases.get(&phase).into_iter().flatten().copied()
    }

    /// Oldest first.
    pub fn active(&self) -> BTreeSet<u32> {
        self.indexes(Phase::Pending)
            .chain(self.indexes(Phase::Running))
            .collect()
    }

    pub fn is_active(&self, index: u32) -> bool {
        let is_in = |phase| {
            self.phases
                .get(&phase)
                .is_some_and(|indexes| indexes.contains(&index))
        };
        is_in(Phase::Pending) || is_in(Phase::Running)
    }

    /// Oldest first.
    pub fn front(&self) -> impl Iterator<Item = u32> {
        self.front.indexes()
    }

    pub fn suggested(&self) -> u32 {
        self.next_index
    }

    pub fn best(&self) -> Option<&OptimalTrial> {
        self.best.as_ref().map(|best| &best.trial)
    }

    pub fn best_loss(&self) -> Option<f64> {
        self.best.as_ref()?.loss
    }

    fn advance(&mut self, index: u32, phase: Phase) -> bool {
        if let Some((known, indexes)) = self
            .phases
            .iter_mut()
            .find(|(_, indexes)| indexes.contains(&index))
        {
            if known.is_finished() || *known >= phase {
                return false;
            }
            indexes.remove(&index);
        }
        self.next_index = self.next_index.max(index.saturating_add(1));
        self.phases.entry(phase).or_default().insert(index)
    }
}
