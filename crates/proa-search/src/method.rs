//! The algorithms by name, and their settings.

use std::collections::HashSet;
use std::str::FromStr;

use proa_api::katib::{Algorithm, NameValue};
use proa_api::{FieldPath, Problems, choices};

use crate::Space;
use crate::tpe::Tpe;

pub const ALGORITHMS: [&str; 4] = ["random", "grid", "tpe", "multivariate-tpe"];

/// Katib has these and proa does not.
const UNSUPPORTED: [&str; 7] = [
    "bayesianoptimization",
    "cmaes",
    "sobol",
    "hyperband",
    "pbt",
    "enas",
    "darts",
];

/// An algorithm whose settings are sound.
#[derive(Clone, Debug)]
pub struct Method {
    pub(crate) sampler: Sampler,
    pub(crate) seed: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Sampler {
    Random,
    Grid,
    Tpe(Tpe),
}

impl Method {
    /// `at` is the place of the algorithm.
    pub fn new(algorithm: &Algorithm, at: &FieldPath, problems: &mut Problems) -> Option<Self> {
        let mut settings = Settings {
            given: &algorithm.algorithm_settings,
            known: Vec::new(),
            at: at.child("algorithmSettings"),
            problems: Problems::new(),
        };
        let name = algorithm.algorithm_name.to_ascii_lowercase();
        let sampler = match name.as_str() {
            "random" => Sampler::Random,
            "grid" => Sampler::Grid,
            "tpe" => Sampler::Tpe(Tpe {
                is_joint: false,
                startup_trials: 10,
                good_share: settings
                    .read("gamma", "a number between 0 and 1", |x: &f64| {
                        0.0 < *x && *x < 1.0
                    })
                    .unwrap_or(0.25),
                prior_weight: settings
                    .read("prior_weight", "a number above 0", |x: &f64| {
                        x.is_finite() && *x > 0.0
                    })
                    .unwrap_or(1.0),
                candidates: settings.candidates("n_EI_candidates"),
            }),
            "multivariate-tpe" => Sampler::Tpe(Tpe {
                is_joint: true,
                startup_trials: settings
                    .read("n_startup_trials", "a whole number from 0", |_| true)
                    .unwrap_or(10),
                good_share: 0.1,
                prior_weight: 1.0,
                candidates: settings.candidates("n_ei_candidates"),
            }),
            name => {
                let (message, typed) = match name {
                    "" => ("no algorithm is named".into(), ""),
                    _ if UNSUPPORTED.contains(&name) => {
                        (format!("the algorithm `{name}` is not supported"), "")
                    }
                    _ => (format!("`{name}` is not an algorithm"), name),
                };
                problems.error(
                    at.child("algorithmName"),
                    message,
                    choices(typed, ALGORITHMS),
                );
                return None;
            }
        };
        let seed = settings.read("random_state", "a whole number from 0", |_| true);
        let found = settings.finish(&name);
        let is_sound = !found.has_errors();
        problems.extend(found);
        is_sound.then_some(Self { sampler, seed })
    }

    /// Reports what this algorithm cannot search. `at` is the place of the parameters.
    pub fn check_space(&self, space: &Space, at: &FieldPath, problems: &mut Problems) {
        if !matches!(self.sampler, Sampler::Grid) || space.size().is_some() {
            return;
        }
        let mut continuous = space
            .dimensions
            .iter()
            .enumerate()
            .filter(|(_, found)| found.count().is_none())
            .peekable();
        if continuous.peek().is_none() {
            problems.error(
                at.clone(),
                "the grid has more than 2^64 points",
                "use larger steps, or `random`",
            );
        }
        for (index, _) in continuous {
            let at = at.index(index).join("feasibleSpace.step");
            problems.error(
                at,
                "`grid` needs a step for a `double`",
                "add `step`, or use another algorithm",
            );
        }
    }
}

struct Settings<'a> {
    given: &'a [NameValue],
    known: Vec<&'static str>,
    at: FieldPath,
    problems: Problems,
}

impl Settings<'_> {
    fn read<T: FromStr>(
        &mut self,
        name: &'static str,
        expected: &str,
        is_valid: fn(&T) -> bool,
    ) -> Option<T> {
        self.known.push(name);
        let index = self
            .given
            .iter()
            .position(|setting| setting.name.eq_ignore_ascii_case(name))?;
        let text = &self.given[index].value;
        let value = text.trim().parse().ok().filter(is_valid);
        if value.is_none() {
            let at = self.at.index(index).child("value");
            self.problems.error(
                at,
                format!("`{text}` is not a valid `{name}`"),
                format!("give {expected}"),
            );
        }
        value
    }

    fn candidates(&mut self, name: &'static str) -> usize {
        self.read(name, "a whole number from 1 to 10000", |count| {
            (1..=10_000).contains(count)
        })
        .unwrap_or(24)
    }

    fn finish(mut self, algorithm: &str) -> Problems {
        let mut seen = HashSet::new();
        for (index, NameValue { name, .. }) in self.given.iter().enumerate() {
            let at = self.at.index(index).child("name");
            if !self
                .known
                .iter()
                .any(|known| known.eq_ignore_ascii_case(name))
            {
                let help = choices(name, self.known.iter().copied());
                self.problems
                    .error(at, format!("`{algorithm}` has no setting `{name}`"), help);
            } else if !seen.insert(name.to_ascii_lowercase()) {
                self.problems
                    .error(at, format!("`{name}` is set twice"), "keep one");
            }
        }
        self.problems
    }
}
