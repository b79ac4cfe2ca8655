//! The trials that a search knows of, indexed for the questions that samplers ask.
//!
//! Invariant: every answer depends on the set of trials, never on the order of their arrival.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use crate::Outcome;
use crate::pareto::Front;
use crate::shuffle::mix;
use crate::space::{Point, key};

/// Results of a warm start come before the Experiment's own, in the order of a digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Id {
    Learned(u64),
    Own(u32),
}

/// A trial's place in an algorithm's plan, such as a bracket and a rung. Labels carry it.
pub(crate) type Stage = [u32; 2];

#[derive(Debug)]
pub(crate) struct Trial {
    pub point: Point,
    pub outcome: Outcome,
    pub stage: Option<Stage>,
    /// Which of the initial points it tries.
    pub initial: Option<u32>,
}

impl Trial {
    /// Empty unless the trial has a result.
    pub fn losses(&self) -> &[f64] {
        match &self.outcome {
            Outcome::Scored(losses) => losses,
            _ => &[],
        }
    }
}

/// The trials of one stage.
#[derive(Debug, Default)]
pub(crate) struct Cohort {
    pub members: BTreeSet<u32>,
    pub running: usize,
    ranking: BTreeSet<(i64, u32)>,
}

impl Cohort {
    /// Those with a result, best first.
    pub fn ranked(&self) -> impl ExactSizeIterator<Item = u32> {
        self.ranking.iter().map(|(_, index)| *index)
    }
}

#[derive(Debug)]
pub(crate) struct History {
    trials: BTreeMap<Id, Trial>,
    /// One for each objective.
    rankings: Vec<BTreeSet<(i64, Id)>>,
    running: BTreeSet<Id>,
    ended: BTreeSet<Id>,
    /// Kept only for several objectives. Absent from a member's removal until `refresh`.
    front: Option<Front<Id>>,
    /// How many of the Experiment's own trials hold each point, and each initial point.
    tries: HashMap<Box<[u64]>, u32>,
    initials: HashMap<u32, u32>,
    pub cohorts: BTreeMap<Stage, Cohort>,
    /// How many trials have each first number of a stage.
    pub totals: BTreeMap<u32, u32>,
}

impl History {
    pub fn new(objectives: usize) -> Self {
        Self {
            trials: BTreeMap::new(),
            rankings: vec![BTreeSet::new(); objectives],
            running: BTreeSet::new(),
            ended: BTreeSet::new(),
            front: None,
            tries: HashMap::new(),
            initials: HashMap::new(),
            cohorts: BTreeMap::new(),
            totals: BTreeMap::new(),
        }
    }

    pub fn learn(&mut self, point: Point, losses: Vec<f64>) {
        let words = key(&point).into_iter().chain(key(&losses));
        let digest = words.fold(0, |digest, word| {
            mix(digest ^ word) << 32 | mix(!digest ^ word)
        });
        let outcome = Outcome::Scored(losses);
        self.put(
            Id::Learned(digest),
            Trial {
                point,
                outcome,
                stage: None,
                initial: None,
            },
        );
    }

    /// Gives back the trial that this replaces.
    pub fn put(&mut self, id: Id, trial: Trial) -> Option<Trial> {
        // Removing a member drops the whole front, which is still right if its result stays.
        let is_same_result = self.is_on_front(id) && self.trials[&id].outcome == trial.outcome;
        let front = self.front.take_if(|_| is_same_result);
        let replaced = self.remove(id);
        self.front = front.or(self.front.take());

        let is_running = trial.outcome == Outcome::Running;
        match is_running {
            true => self.running.insert(id),
            false => self.ended.insert(id),
        };
        for (ranking, loss) in self.rankings.iter_mut().zip(trial.losses()) {
            ranking.insert((rank(*loss), id));
        }
        if let (Some(front), Outcome::Scored(losses)) = (&mut self.front, &trial.outcome) {
            front.insert(id, losses);
        }
        if let Id::Own(index) = id {
            *self.tries.entry(key(&trial.point)).or_default() += 1;
            if let Some(initial) = trial.initial {
                *self.initials.entry(initial).or_default() += 1;
            }
            if let Some(stage) = trial.stage {
                *self.totals.entry(stage[0]).or_default() += 1;
                let cohort = self.cohorts.entry(stage).or_default();
                cohort.members.insert(index);
                cohort.running += usize::from(is_running);
                cohort
                    .ranking
                    .extend(trial.losses().first().map(|loss| (rank(*loss), index)));
            }
        }
        self.trials.insert(id, trial);
        replaced
    }

    pub fn remove(&mut self, id: Id) -> Option<Trial> {
        let trial = self.trials.remove(&id)?;
        let was_running = self.running.remove(&id);
        self.ended.remove(&id);
        for (ranking, loss) in self.rankings.iter_mut().zip(trial.losses()) {
            ranking.remove(&(rank(*loss), id));
        }
        self.front.take_if(|front| front.contains(id));
        if let Id::Own(index) = id {
            release(&mut self.tries, key(&trial.point));
            if let Some(initial) = trial.initial {
                release(&mut self.initials, initial);
            }
            if let Some(stage) = trial.stage {
                let total = self
                    .totals
                    .get_mut(&stage[0])
                    .expect("every trial is counted");
                *total -= 1;
                if *total == 0 {
                    self.totals.remove(&stage[0]);
                }
                let cohort = self
                    .cohorts
                    .get_mut(&stage)
                    .expect("every stage has a cohort");
                cohort.members.remove(&index);
                cohort.running -= usize::from(was_running);
                if let Some(loss) = trial.losses().first() {
                    cohort.ranking.remove(&(rank(*loss), index));
                }
                if cohort.members.is_empty() {
                    self.cohorts.remove(&stage);
                }
            }
        }
        Some(trial)
    }

    /// Brings [`Self::front`] up to date.
    pub fn refresh(&mut self) {
        if self.objectives() > 1 && self.front.is_none() {
            let mut front = Front::default();
            for id in self.ranked(0) {
                front.insert(id, self.trials[&id].losses());
            }
            self.front = Some(front);
        }
    }

    pub fn get(&self, id: Id) -> &Trial {
        &self.trials[&id]
    }

    pub fn own(&self, index: u32) -> &Trial {
        self.get(Id::Own(index))
    }

    pub fn objectives(&self) -> usize {
        self.rankings.len()
    }

    pub fn has_tried(&self, point: &[f64]) -> bool {
        self.tries.contains_key(&key(point))
    }

    pub fn has_served(&self, initial: u32) -> bool {
        self.initials.contains_key(&initial)
    }

    pub fn distinct_points(&self) -> u64 {
        self.tries.len() as u64
    }

    /// How many trials have a result, those of a warm start included.
    pub fn scored(&self) -> usize {
        self.rankings[0].len()
    }

    /// Best first.
    pub fn ranked(&self, objective: usize) -> impl Iterator<Item = Id> {
        self.rankings[objective].iter().map(|(_, id)| *id)
    }

    /// Newest first, as are the next two.
    pub fn running(&self) -> impl ExactSizeIterator<Item = Id> {
        self.running.iter().rev().copied()
    }

    pub fn ended(&self) -> impl Iterator<Item = Id> {
        self.ended.iter().rev().copied()
    }

    pub fn front(&self) -> impl Iterator<Item = Id> {
        self.front.iter().flat_map(|front| front.members().rev())
    }

    pub fn is_on_front(&self, id: Id) -> bool {
        self.front.as_ref().is_some_and(|front| front.contains(id))
    }

    pub fn learned(&self) -> impl Iterator<Item = &Trial> {
        self.trials.range(..Id::Own(0)).map(|(_, trial)| trial)
    }
}

fn release<K: Hash + Eq>(counts: &mut HashMap<K, u32>, key: K) {
    let count = counts.get_mut(&key).expect("every trial is counted");
    *count -= 1;
    if *count == 0 {
        counts.remove(&key);
    }
}

/// An integer that sorts as the number does.
fn rank(loss: f64) -> i64 {
    let magnitude = loss.abs().to_bits() as i64;
    if loss < 0.0 { -magnitude } else { magnitude }
}
