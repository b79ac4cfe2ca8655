//! The controller of ENAS: chances for each decision, trained by REINFORCE.
//!
//! It is trained afresh for each suggestion, on a bounded part of the history in the order
//! of the trials. Rewards are ranks, so the objective's scale does not matter.

use rand::RngExt;

use super::enas::split;
use crate::evidence::{Evidence, Limits};
use crate::history::History;
use crate::settings::Settings;
use crate::space::Point;
use crate::{Rng, weighted};

const LIMITS: Limits = Limits {
    best: 50,
    newest: 200,
    running: 0,
};
/// Katib's rate suits a network. This makes its defaults a step of 1 for a table of logits.
const RATE_SCALE: f64 = 400.0;
/// Makes Katib's default `controller_skip_weight` a pull that clear results overcome.
const SKIP_SCALE: f64 = 0.02;

#[derive(Debug)]
pub(super) struct Controller {
    temperature: f64,
    /// The bound on a logit, if there is one.
    tanh_const: Option<f64>,
    entropy_weight: f64,
    baseline_decay: f64,
    step: f64,
    skip_target: f64,
    skip_weight: f64,
}

impl Controller {
    pub fn read(settings: &mut Settings<'_>) -> Self {
        settings.unsupported(
            "controller_hidden_size",
            "the controller is a table of chances, not a network",
        );
        settings.unsupported("controller_log_every_steps", "the controller writes no log");
        let mut optional = |name, least, default| match settings.text(name) {
            Some("None") => None,
            _ => Some(settings.number(name, least..=1000.0).unwrap_or(default)),
        };
        let temperature = optional("controller_temperature", 0.001, 5.0).unwrap_or(1.0);
        let tanh_const = optional("controller_tanh_const", 0.001, 2.25);
        let entropy_weight = optional("controller_entropy_weight", 0.0, 1e-5).unwrap_or(0.0);
        let skip_weight = optional("controller_skip_weight", 0.0, 0.8).unwrap_or(0.0);
        let rate = settings
            .number("controller_learning_rate", 0.0..=1.0)
            .unwrap_or(5e-5);
        let steps = settings
            .whole("controller_train_steps", 1..=1_000_000)
            .unwrap_or(50);
        Self {
            temperature,
            tanh_const,
            entropy_weight,
            baseline_decay: settings
                .number("controller_baseline_decay", 0.0..=1.0)
                .unwrap_or(0.999),
            step: RATE_SCALE * rate * steps as f64,
            skip_target: settings
                .number("controller_skip_target", 0.0..=1.0)
                .unwrap_or(0.4),
            skip_weight,
        }
    }

    fn logit(&self, score: f64) -> f64 {
        let cooled = score / self.temperature;
        self.tanh_const
            .map_or(cooled, |bound| bound * libm::tanh(cooled))
    }

    /// The target, until a score moves it.
    fn skip_chance(&self, score: f64) -> f64 {
        let odds = libm::exp(2.0 * self.logit(score).clamp(-20.0, 20.0));
        self.skip_target * odds / (self.skip_target * odds + 1.0 - self.skip_target)
    }
}

#[derive(Clone)]
struct Layer {
    /// A variant's score is the sum of its traits'.
    trait_scores: Vec<f64>,
    skip_scores: Vec<f64>,
}

pub(super) struct Policy<'a> {
    controller: &'a Controller,
    /// The traits of each variant.
    variants: &'a [Vec<usize>],
    layers: Vec<Layer>,
}

impl<'a> Policy<'a> {
    pub fn new(
        controller: &'a Controller,
        variants: &'a [Vec<usize>],
        traits: usize,
        layers: usize,
    ) -> Self {
        let layer = |earlier| Layer {
            trait_scores: vec![0.0; traits],
            skip_scores: vec![0.0; earlier],
        };
        Self {
            controller,
            variants,
            layers: (0..layers).map(layer).collect(),
        }
    }

    pub fn train(&mut self, history: &History, rng: &mut Rng) {
        let scored = Evidence::gather(history, LIMITS, rng).scored;
        let reward = |loss: f64| {
            let better = scored.partition_point(|one| one.loss < loss);
            let worse = scored.len() - scored.partition_point(|one| one.loss <= loss);
            // Ranks from -1 to 1 have a variance of a third.
            3f64.sqrt() * (worse as f64 - better as f64) / scored.len() as f64
        };
        let mut episodes: Vec<_> = scored
            .iter()
            .map(|one| (one.id, one.point, reward(one.loss)))
            .collect();
        episodes.sort_by_key(|(id, ..)| *id);
        let mut baseline = 0.0;
        for (_, point, reward) in episodes {
            self.reinforce(point, reward - baseline);
            baseline += (1.0 - self.controller.baseline_decay) * (reward - baseline);
        }
    }

    pub fn draw(&self, rng: &mut Rng) -> Point {
        let mut point = Vec::new();
        for layer in &self.layers {
            point.push(weighted::draw(&self.chances(layer), rng) as f64);
            let skips = layer
                .skip_scores
                .iter()
                .map(|score| rng.random::<f64>() < self.controller.skip_chance(*score));
            point.extend(skips.map(f64::from));
        }
        point.into()
    }

    fn chances(&self, layer: &Layer) -> Vec<f64> {
        let score = |traits: &Vec<usize>| traits.iter().map(|one| layer.trait_scores[*one]).sum();
        weighted::softmax(
            self.variants
                .iter()
                .map(|traits| self.controller.logit(score(traits)))
                .collect(),
        )
    }

    fn reinforce(&mut self, point: &[f64], advantage: f64) {
        let controller = self.controller;
        let push = controller.step * advantage;
        let kept = |weight: f64| (1.0 - controller.step * weight).max(0.0);
        for (number, taken) in split(point).enumerate() {
            let chances = self.chances(&self.layers[number]);
            let layer = &mut self.layers[number];
            // Shrinking scores towards zero raises the entropy, and nears the skip target.
            layer
                .trait_scores
                .iter_mut()
                .for_each(|score| *score *= kept(controller.entropy_weight));
            for (variant, (traits, chance)) in self.variants.iter().zip(chances).enumerate() {
                let surprise = f64::from(variant == taken[0] as usize) - chance;
                traits
                    .iter()
                    .for_each(|one| layer.trait_scores[*one] += push * surprise);
            }
            for (score, bit) in layer.skip_scores.iter_mut().zip(&taken[1..]) {
                let surprise = bit - controller.skip_chance(*score);
                *score = *score
                    * kept(controller.entropy_weight + SKIP_SCALE * controller.skip_weight)
                    + push * surprise;
            }
        }
    }
}
