//! One Experiment's search: ask for a point, tell it the result.

use std::collections::BTreeMap;

use proa_api::Problems;
use proa_api::katib::{ExperimentSpec, NameValue};
use rand::SeedableRng;

use crate::history::{History, Id, Stage, Trial};
use crate::initial::InitialPoints;
use crate::method::Method;
use crate::sampler::Sampler;
use crate::shuffle::shuffled;
use crate::space::{Point, key};
use crate::turn::{Budget, Origin, Turn};
use crate::{Rng, Space};

const INITIAL_POINT_LABEL: &str = "proa.dev/initial-point";
/// Katib's default.
const PARALLEL: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Asked {
    Try(Proposal),
    /// The next suggestion depends on trials that still run.
    Later,
    /// Nothing more will come.
    Done,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Proposal {
    /// The parameters whose `when` holds.
    pub assignments: Vec<NameValue>,
    /// The others, each with its first value, so that a template can still be filled.
    pub inactive: Vec<NameValue>,
    /// To be stored on the Trial and given back to [`Search::tell`].
    pub labels: BTreeMap<String, String>,
    /// The trial whose checkpoints this one starts from.
    pub parent: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Running,
    /// It ended without a number for every objective.
    Failed,
    /// One finite loss for each objective. Lower is better.
    Scored(Vec<f64>),
}

#[derive(Debug)]
pub struct Search {
    space: Space,
    sampler: Sampler,
    seed: u64,
    initial: InitialPoints,
    budget: Budget,
    history: History,
    /// Every point before this place in the shuffled order has been tried.
    walked: u64,
}

impl Search {
    /// `default_seed` serves where the settings have no `random_state`.
    pub fn new(spec: &ExperimentSpec, default_seed: u64, problems: &mut Problems) -> Option<Self> {
        let mut found = Problems::new();
        let search = Method::read(spec, &mut found).map(|method| {
            let count = |count: Option<i32>| u32::try_from(count?).ok();
            Self {
                initial: match spec.nas_config {
                    Some(_) => InitialPoints::default(),
                    None => InitialPoints::read(&spec.initial_points, &method.space, &mut found),
                },
                space: method.space,
                sampler: method.sampler,
                seed: method.seed.unwrap_or(default_seed),
                budget: Budget {
                    max_trials: count(spec.max_trial_count),
                    parallel: count(spec.parallel_trial_count).unwrap_or(PARALLEL),
                },
                history: History::new(spec.objective.objectives().count()),
                walked: 0,
            }
        });
        let search = search.filter(|_| !found.has_errors());
        problems.extend(found);
        search
    }

    /// A suggestion for trial `index`, which counts as running from now on if there is one.
    pub fn ask(&mut self, index: u32) -> Asked {
        if self.is_done() {
            return Asked::Done;
        }
        if self.sampler.fits_a_model() {
            self.history.refresh();
        }
        let mut rng = Rng::seed_from_u64(self.seed);
        rng.set_stream(index.into());
        let turn = Turn {
            space: &self.space,
            history: &self.history,
            budget: self.budget,
            seed: self.seed,
        };
        let Some(pick) = self.sampler.pick(turn, index, &mut rng) else {
            return Asked::Later;
        };
        // A continuous range may hold too few floating-point numbers to avoid a repeat.
        let point = pick.point.or_else(|| self.walk());
        let point = point.unwrap_or_else(|| self.space.draw(&mut rng));
        let initial = match pick.origin {
            Origin::New => self
                .initial
                .next(&point, &self.space, &self.history, &mut rng),
            _ => None,
        };
        let (initial, point) =
            initial.map_or((None, point), |(number, point)| (Some(number), point));

        let (assignments, inactive) = self.sampler.assignments(&self.space, &point, pick.stage);
        let labels = self.labels(pick.stage, initial);
        self.record(
            index,
            Trial {
                point,
                outcome: Outcome::Running,
                stage: pick.stage,
                initial,
            },
        );
        let parent = match pick.origin {
            Origin::Child(parent) => Some(parent),
            _ => None,
        };
        Asked::Try(Proposal {
            assignments,
            inactive,
            labels,
            parent,
        })
    }

    /// Records trial `index`, in any order and as often as it changes.
    pub fn tell(
        &mut self,
        index: u32,
        assignments: &[NameValue],
        labels: &BTreeMap<String, String>,
        outcome: Outcome,
    ) {
        let Some(point) = self.sampler.point(&self.space, assignments) else {
            return self.forget(index);
        };
        let outcome = match outcome {
            Outcome::Scored(losses) if !self.are_usable(&losses) => Outcome::Failed,
            outcome => outcome,
        };
        let (stage, initial) = self.read_labels(labels);
        self.record(
            index,
            Trial {
                point,
                outcome,
                stage,
                initial,
            },
        );
    }

    /// Frees the point of a trial that was deleted, or could not be made.
    pub fn forget(&mut self, index: u32) {
        if let Some(trial) = self.history.remove(Id::Own(index)) {
            self.sampler.revise(trial.stage);
            self.walked = 0;
        }
    }

    /// Adds another Experiment's result to the model, if it fits the space and the objectives.
    /// Its point does not count as tried. Call this before [`Self::ask`] and [`Self::tell`].
    pub fn learn(&mut self, assignments: &[NameValue], losses: Vec<f64>) -> bool {
        match self.sampler.point(&self.space, assignments) {
            Some(point) if self.are_usable(&losses) => {
                self.history.learn(point, losses);
                true
            }
            _ => false,
        }
    }

    /// Whether [`Self::learn`] has any effect on this algorithm.
    pub fn can_learn(&self) -> bool {
        self.sampler.fits_a_model()
    }

    pub fn set_budget(&mut self, max_trials: Option<u32>, parallel: u32) {
        self.budget = Budget {
            max_trials,
            parallel,
        };
    }

    /// Whether [`Self::ask`] would say [`Asked::Done`].
    pub fn is_done(&self) -> bool {
        self.sampler.is_done(self.turn())
    }

    /// Whether a suggestion is more than a few random draws.
    pub fn is_slow(&self) -> bool {
        self.sampler.fits_a_model()
    }

    /// One sentence on what `auto` is using now, and why.
    pub fn choice(&self) -> Option<String> {
        self.sampler.choice(self.turn())
    }

    /// Where the trials of `pbt` keep their checkpoints.
    pub fn checkpoint_folder(&self) -> Option<&str> {
        self.sampler.checkpoint_folder()
    }

    fn turn(&self) -> Turn<'_> {
        Turn {
            space: &self.space,
            history: &self.history,
            budget: self.budget,
            seed: self.seed,
        }
    }

    /// What a Trial must carry for a rebuilt search to place it.
    fn labels(&self, stage: Option<Stage>, initial: Option<u32>) -> BTreeMap<String, String> {
        let keys = self.sampler.stage_labels().iter().copied();
        keys.zip(stage.into_iter().flatten())
            .chain(initial.map(|number| (INITIAL_POINT_LABEL, number)))
            .map(|(key, number)| (key.into(), number.to_string()))
            .collect()
    }

    /// The reverse of [`Self::labels`].
    fn read_labels(&self, labels: &BTreeMap<String, String>) -> (Option<Stage>, Option<u32>) {
        // A label can be edited, and the numbers must leave room to count on from them.
        let number = |key: &str| {
            let number: u32 = labels.get(key)?.parse().ok()?;
            (number < 1 << 31).then_some(number)
        };
        let stage = match *self.sampler.stage_labels() {
            [] => None,
            [first] => number(first).map(|first| [first, 0]),
            [first, second, ..] => number(first).zip(number(second)).map(Stage::from),
        };
        (stage, number(INITIAL_POINT_LABEL))
    }

    fn are_usable(&self, losses: &[f64]) -> bool {
        losses.len() == self.history.objectives() && losses.iter().all(|loss| loss.is_finite())
    }

    fn record(&mut self, index: u32, trial: Trial) {
        self.sampler.revise(trial.stage);
        if let Some(replaced) = self.history.put(Id::Own(index), trial) {
            self.sampler.revise(replaced.stage);
            if key(&replaced.point) != key(&self.history.own(index).point) {
                self.walked = 0;
            }
        }
    }

    /// The first untried point of the shuffled grid, if the space is finite and has one.
    fn walk(&mut self) -> Option<Point> {
        let size = self.space.size().filter(|_| !self.turn().is_exhausted())?;
        while self.walked < size {
            let point = self.space.nth(shuffled(self.walked, size, self.seed));
            if !self.history.has_tried(&point) {
                return Some(point);
            }
            self.walked += 1;
        }
        None
    }
}
