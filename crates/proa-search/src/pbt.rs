//! Population-based training: each generation goes on from the last one's checkpoints.
//!
//! Invariants:
//! - A generation starts only when the one before it has ended, so ranks compare trials that
//!   have trained equally long.
//! - A parent has a result.
//! - Member `n` descends from the trial of rank `n`, or from one of the best if that was
//!   culled. So a generation that the budget cuts short still holds the best.

use rand::RngExt;

use crate::dimension::Dimension;
use crate::history::History;
use crate::settings::Settings;
use crate::space::Point;
use crate::turn::{Origin, Pick, Turn};
use crate::{Rng, sobol};

/// How far back to look for parents when whole generations have failed.
const MOST_GENERATIONS_BACK: u32 = 3;
/// Tries at values that no trial has had. A repeat is still new, since its checkpoint is.
const ATTEMPTS: usize = 16;
/// A list has no near values, so moving in it is a large step and is taken seldom.
const SWITCH_CHANCE: f64 = 0.2;

#[derive(Debug)]
pub(crate) struct Pbt {
    pub folder: String,
    population: u32,
    culled_share: f64,
    resample_chance: Option<f64>,
}

impl Pbt {
    pub fn read(settings: &mut Settings<'_>) -> Option<Self> {
        settings.require(
            "suggestion_trial_dir",
            "the folder where a trial keeps its checkpoints",
        );
        settings.require("n_population", "the number of trials in a generation");
        settings.require(
            "truncation_threshold",
            "the share of a generation to replace, such as 0.2",
        );
        let folder = settings.read(
            "suggestion_trial_dir",
            "an absolute path below `/`, without `..`",
            |path: &String| {
                let mut parts = path
                    .split('/')
                    .filter(|part| !["", "."].contains(part))
                    .peekable();
                path.starts_with('/') && parts.peek().is_some() && parts.all(|part| part != "..")
            },
        );
        let population = settings.whole("n_population", 5..=10_000);
        let culled_share = settings.number("truncation_threshold", 0.0..=1.0);
        let resample_chance = settings.number("resample_probability", 0.0..=1.0);
        Some(Self {
            folder: folder?,
            population: population? as u32,
            culled_share: culled_share?,
            resample_chance,
        })
    }

    pub fn pick(&self, turn: Turn<'_>, index: u32, rng: &mut Rng) -> Option<Pick> {
        let cohorts = &turn.history.cohorts;
        let last = cohorts
            .last_key_value()
            .map_or(0, |([generation, _], _)| *generation);
        let vacant = (0..self.population).find(|member| !cohorts.contains_key(&[last, *member]));
        let stage @ [generation, member] = match vacant {
            Some(member) => [last, member],
            None if cohorts
                .range([last, 0]..)
                .any(|(_, cohort)| cohort.running > 0) =>
            {
                return None;
            }
            None => [last + 1, 0],
        };
        let earlier = (generation.saturating_sub(MOST_GENERATIONS_BACK)..generation).rev();
        let mut rankings = earlier.map(|generation| ranked(turn.history, generation));
        let Some(ranked) = rankings.find(|ranked| !ranked.is_empty()) else {
            return Some(Pick {
                stage: Some(stage),
                ..Pick::new(sobol::propose(turn, index))
            });
        };
        let culled = (self.culled_share * f64::from(self.population)).round() as usize;
        let culled = culled.max(usize::from(self.culled_share > 0.0));
        let kept = (self.population as usize - culled).clamp(1, ranked.len());
        let parent = match member as usize {
            rank if rank < kept => ranked[rank],
            _ => ranked[rng.random_range(0..culled.clamp(1, kept) as u32) as usize],
        };
        let from = &turn.history.own(parent).point;
        let mut vary = || -> Point {
            turn.space
                .build(|axis, dimension| self.vary(dimension, from[axis], rng))
        };
        let untried = (0..ATTEMPTS)
            .map(|_| vary())
            .find(|point| turn.is_wanted(point));
        Some(Pick {
            point: Some(untried.unwrap_or_else(vary)),
            stage: Some(stage),
            origin: Origin::Child(parent),
        })
    }

    fn vary(&self, dimension: &Dimension, at: f64, rng: &mut Rng) -> f64 {
        let is_up = rng.random_bool(0.5);
        match (self.resample_chance, dimension) {
            (Some(chance), _) if rng.random_bool(chance) => dimension.draw(rng),
            (None, Dimension::Choice(choices)) if rng.random_bool(SWITCH_CHANCE) => {
                (at + if is_up { 1.0 } else { -1.0 }).rem_euclid(choices.len() as f64) + 0.0
            }
            (None, Dimension::Range(range)) => {
                let scaled = range.nearest(range.value(at) * if is_up { 1.2 } else { 0.8 });
                if scaled != at {
                    return scaled;
                }
                // Scaling moves neither zero nor a small whole number.
                let step = range.grain().max(0.02);
                let is_up = is_up == (range.value(at) >= 0.0);
                range.coordinate(range.unit(at) + if is_up { step } else { -step })
            }
            _ => at,
        }
    }
}

/// The trials of a generation that have a result, best first.
fn ranked(history: &History, generation: u32) -> Vec<u32> {
    let cohorts = history
        .cohorts
        .range([generation, 0]..=[generation, u32::MAX]);
    let mut indexes: Vec<u32> = cohorts.flat_map(|(_, cohort)| cohort.ranked()).collect();
    indexes.sort_by(|a, b| history.own(*a).losses()[0].total_cmp(&history.own(*b).losses()[0]));
    indexes
}
