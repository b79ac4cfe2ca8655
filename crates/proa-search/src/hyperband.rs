//! Hyperband: brackets of trials, whose best go on from rung to rung with a larger budget.
//!
//! Invariants:
//! - A rung starts only when the one before it has ended, at any parallelism.
//! - Only trials with a result are promoted.
//! - The parameter that takes the budget is no part of the space.

use std::collections::HashSet;

use proa_api::katib::{ExperimentSpec, NameValue};
use proa_api::{FieldPath, Problems, choices};

use crate::history::Stage;
use crate::settings::Settings;
use crate::shuffle::shuffled;
use crate::space::key;
use crate::turn::{Origin, Pick, Turn};
use crate::{Rng, Space};

/// Keeps 1000 / 10³ from rounding below 1.
const SLACK: f64 = 1.0 + 1e-12;

#[derive(Debug)]
pub(crate) struct Hyperband {
    resource: String,
    /// Its place among the parameters.
    resource_axis: usize,
    most_budget: f64,
    eta: f64,
    brackets: u32,
}

enum Next {
    Fill(Stage),
    Wait,
    Done,
}

impl Hyperband {
    /// Also gives the space of the other parameters, if all of them `are_sound`.
    pub fn read(
        settings: &mut Settings<'_>,
        spec: &ExperimentSpec,
        are_sound: bool,
    ) -> Option<(Self, Space)> {
        settings.require("resource_name", "the parameter that takes a trial's budget");
        settings.require("r_l", "the largest budget of one trial");
        let resource = settings.text("resource_name");
        let most_budget = settings.number("r_l", 1.0..=1e9);
        let eta = settings.number("eta", 1.1..=1e9).unwrap_or(3.0);
        let resource = resource?;
        let names = || spec.parameters.iter().map(|one| &*one.name);
        let Some(resource_axis) = names().position(|name| name == resource) else {
            let message = format!("`{resource}` is not a parameter");
            settings.refuse("resource_name", message, choices(resource, names()));
            return None;
        };
        let mut others = spec.parameters.clone();
        let is_conditional = others.remove(resource_axis).when.is_some();
        let mut conditions = others.iter().filter_map(|one| one.when.as_ref());
        if is_conditional || conditions.any(|when| when.parameter == resource) {
            let message =
                format!("`{resource}` takes the budget, so it can be no part of a `when`");
            settings.refuse("resource_name", message, "remove the condition");
            return None;
        }
        if others.is_empty() {
            let message = format!("`{resource}` takes the budget, which leaves nothing to search");
            settings.refuse("resource_name", message, "add a parameter");
        }
        let space = Space::new(&others, &FieldPath::root(), &mut Problems::new());
        let (space, most_budget) = (space.filter(|_| are_sound)?, most_budget?);
        let brackets = 1 + (libm::log(most_budget * SLACK) / libm::log(eta)) as u32;
        let this = Self {
            resource: resource.into(),
            resource_axis,
            most_budget,
            eta,
            brackets,
        };

        let needed = 1
            + (0..brackets - 1)
                .map(|rung| this.seats([0, rung], &space))
                .sum::<u64>();
        if spec
            .max_trial_count
            .is_some_and(|most| i64::from(most) < needed as i64)
        {
            settings.problems.warn(
                FieldPath::of("spec.maxTrialCount"),
                format!("the search ends before any trial gets the full `{resource}`"),
                format!("raise it to {needed} or more, or lower `r_l`"),
            );
        }
        Some((this, space))
    }

    pub fn is_done(&self, turn: Turn<'_>) -> bool {
        matches!(self.next(turn), Next::Done)
    }

    pub fn pick(&self, turn: Turn<'_>, rng: &mut Rng) -> Option<Pick> {
        let Next::Fill(stage @ [bracket, rung]) = self.next(turn) else {
            return None;
        };
        let Turn { history, space, .. } = turn;
        let seated = || -> HashSet<_> {
            let members = history
                .cohorts
                .get(&stage)
                .into_iter()
                .flat_map(|cohort| &cohort.members);
            members
                .map(|index| key(&history.own(*index).point))
                .collect()
        };
        let (point, origin) = match (rung, space.size()) {
            (0, Some(size)) if turn.is_exhausted() => {
                let (seated, seed) = (seated(), turn.seed ^ u64::from(bracket));
                let mut points = (0..size).map(|place| space.nth(shuffled(place, size, seed)));
                (
                    points.find(|point| !seated.contains(&key(point))),
                    Origin::New,
                )
            }
            (0, _) => (turn.draw(rng), Origin::New),
            _ => {
                let (seated, below) = (seated(), history.cohorts.get(&[bracket, rung - 1]));
                let mut points = below
                    .into_iter()
                    .flat_map(|cohort| cohort.ranked())
                    .map(|index| &history.own(index).point);
                (
                    points.find(|point| !seated.contains(&key(point))).cloned(),
                    Origin::Promoted,
                )
            }
        };
        Some(Pick {
            point,
            stage: Some(stage),
            origin,
        })
    }

    /// Adds the budget to the assignments of `point`, at its parameter's place.
    pub fn add_resource(
        &self,
        assignments: &mut Vec<NameValue>,
        point: &[f64],
        [bracket, rung]: Stage,
    ) {
        let rungs_above = self.brackets - 1 - bracket - rung;
        let budget = (self.most_budget * SLACK / self.power(rungs_above)).max(1.0) as u64;
        let place = point[..self.resource_axis]
            .iter()
            .filter(|at| !at.is_nan())
            .count();
        assignments.insert(
            place,
            NameValue {
                name: self.resource.clone(),
                value: budget.to_string(),
            },
        );
    }

    fn next(&self, turn: Turn<'_>) -> Next {
        let cohorts = &turn.history.cohorts;
        let is_planned = |[bracket, rung]: Stage| bracket + rung < self.brackets;
        let Some((&stage @ [bracket, rung], cohort)) =
            cohorts.iter().rfind(|(stage, _)| is_planned(**stage))
        else {
            return Next::Fill([0, 0]);
        };
        let seats = |stage @ [bracket, rung]: Stage| {
            let candidates = match rung.checked_sub(1) {
                Some(below) => cohorts
                    .get(&[bracket, below])
                    .map_or(0, |cohort| cohort.ranked().len() as u64),
                None => u64::MAX,
            };
            self.seats(stage, turn.space).min(candidates)
        };
        let above = [bracket, rung + 1];
        if (cohort.members.len() as u64) < seats(stage) {
            Next::Fill(stage)
        } else if is_planned(above) && cohort.running > 0 {
            Next::Wait
        } else if is_planned(above) && seats(above) > 0 {
            Next::Fill(above)
        } else if is_planned([bracket + 1, 0]) {
            // Nothing depends on a bracket's last rung.
            Next::Fill([bracket + 1, 0])
        } else {
            Next::Done
        }
    }

    /// How many trials a rung has if none fails.
    fn seats(&self, [bracket, rung]: Stage, space: &Space) -> u64 {
        let rungs = self.brackets - bracket;
        let first =
            (f64::from(self.brackets) * self.power(rungs - 1) / f64::from(rungs) / SLACK).ceil();
        let first = first.min(space.size().unwrap_or(u64::MAX) as f64);
        (first / self.power(rung) / SLACK).ceil() as u64
    }

    fn power(&self, exponent: u32) -> f64 {
        libm::pow(self.eta, exponent.into())
    }
}
