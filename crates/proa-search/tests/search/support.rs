//! Builds specs, and plays the controller's part.

use std::collections::BTreeSet;

use proa_api::Problems;
use proa_api::katib::{ExperimentSpec, NameValue};
use proa_search::{ALGORITHMS, Asked, Outcome, Proposal, Search};
use serde_json::{Value, json};

pub const MODELS: [&str; 5] = [
    "tpe",
    "multivariate-tpe",
    "bayesianoptimization",
    "cmaes",
    "auto",
];

/// The algorithms that search parameters, and not architectures, less those `left_out`.
pub fn tuners_but(left_out: &[&str]) -> Vec<&'static str> {
    let is_wanted = |name: &&str| !["darts", "enas"].contains(name) && !left_out.contains(name);
    ALGORITHMS.into_iter().filter(is_wanted).collect()
}

pub fn range(kind: &str, space: Value) -> Value {
    json!({"parameterType": kind, "feasibleSpace": space})
}

pub fn double(min: f64, max: f64) -> Value {
    range(
        "double",
        json!({"min": min.to_string(), "max": max.to_string()}),
    )
}

pub fn int(min: i32, max: i32) -> Value {
    range(
        "int",
        json!({"min": min.to_string(), "max": max.to_string()}),
    )
}

/// The choices `0`, `1` and so on.
pub fn list(count: usize) -> Value {
    range(
        "categorical",
        json!({"list": (0..count).map(|n| n.to_string()).collect::<Vec<_>>()}),
    )
}

pub fn when(mut parameter: Value, parent: &str, values: &[&str]) -> Value {
    parameter["when"] = json!({"parameter": parent, "values": values});
    parameter
}

pub fn pairs(pairs: &[(&str, &str)]) -> Vec<NameValue> {
    let pair = |(name, value): &(&str, &str)| NameValue {
        name: name.to_string(),
        value: value.to_string(),
    };
    pairs.iter().map(pair).collect()
}

/// An Experiment's spec, as JSON.
#[derive(Clone)]
pub struct Spec(Value);

impl Spec {
    /// The parameters are named `p0`, `p1` and so on.
    pub fn new(algorithm: &str, parameters: &[Value]) -> Self {
        let mut parameters = parameters.to_vec();
        for (index, parameter) in parameters.iter_mut().enumerate() {
            parameter["name"] = format!("p{index}").into();
        }
        Self(json!({"algorithm": {"algorithmName": algorithm}, "parameters": parameters}))
    }

    /// With the settings and the further parameter that the algorithm cannot do without.
    pub fn usable(algorithm: &str, parameters: &[Value]) -> Self {
        let spec = Self::new(algorithm, parameters);
        match algorithm {
            "hyperband" => Self::new(algorithm, &[parameters, &[int(1, 27)]].concat()).settings(&[
                ("resource_name", &format!("p{}", parameters.len())),
                ("r_l", "27"),
            ]),
            "pbt" => spec.settings(&[
                ("suggestion_trial_dir", "/saved"),
                ("n_population", "10"),
                ("truncation_threshold", "0.2"),
            ]),
            "darts" | "enas" => Self::network(algorithm, 4),
            _ => spec,
        }
    }

    /// Six convolutions and two poolings, for `enas`.
    pub fn network(algorithm: &str, layers: i32) -> Self {
        let named = |name: &str, mut parameter: Value| {
            parameter["name"] = name.into();
            parameter
        };
        let sizes = named(
            "filter_size",
            range("categorical", json!({"list": ["3", "5"]})),
        );
        let mut convolution = vec![sizes.clone()];
        if algorithm == "enas" {
            convolution.push(named("stride", int(1, 3)));
        }
        Self::new(algorithm, &[]).with("nasConfig", json!({
            "graphConfig": {"numLayers": layers, "inputSizes": [32, 32, 3], "outputSizes": [10]},
            "operations": [
                {"operationType": "convolution", "parameters": convolution},
                {"operationType": "pooling", "parameters": [sizes]},
            ],
        }))
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0[field] = value.into();
        self
    }

    /// Adds to those that it has.
    pub fn settings(mut self, settings: &[(&str, &str)]) -> Self {
        let all = [self.typed().algorithm.algorithm_settings, pairs(settings)].concat();
        self.0["algorithm"]["algorithmSettings"] = json!(all);
        self
    }

    pub fn two_objectives(self) -> Self {
        self.with(
            "objective",
            json!({"additionalObjectives": [{"objectiveMetricName": "cost"}]}),
        )
    }

    pub fn typed(&self) -> ExperimentSpec {
        serde_json::from_value(self.0.clone()).unwrap()
    }

    pub fn try_search(&self, seed: u64) -> (Option<Search>, Problems) {
        let mut problems = Problems::new();
        let search = Search::new(&self.typed(), seed, &mut problems);
        assert_eq!(search.is_none(), problems.has_errors(), "{problems}");
        (search, problems)
    }

    pub fn search(&self, seed: u64) -> Search {
        let (search, problems) = self.try_search(seed);
        search.unwrap_or_else(|| panic!("{problems}"))
    }
}

pub fn ask(search: &mut Search, index: u32) -> Proposal {
    match search.ask(index) {
        Asked::Try(proposal) => proposal,
        other => panic!("trial {index} got {other:?}"),
    }
}

pub fn tell(search: &mut Search, index: u32, trial: &Proposal, outcome: Outcome) {
    search.tell(index, &trial.assignments, &trial.labels, outcome);
}

pub fn scored(loss: f64) -> Outcome {
    Outcome::Scored(vec![loss])
}

/// Runs batches of up to `parallel` trials, until there are `trials` or the search is done.
pub fn run_with(
    search: &mut Search,
    trials: usize,
    parallel: usize,
    mut outcome: impl FnMut(&Proposal) -> Outcome,
) -> Vec<Proposal> {
    let mut all = Vec::new();
    while all.len() < trials && !search.is_done() {
        let first = all.len();
        while all.len() < trials.min(first + parallel)
            && let Asked::Try(proposal) = search.ask(all.len() as u32)
        {
            all.push(proposal);
        }
        assert!(all.len() > first, "the search waits though nothing runs");
        for (index, trial) in all.iter().enumerate().skip(first) {
            tell(search, index as u32, trial, outcome(trial));
        }
    }
    all
}

/// Like [`run_with`], where all values are numbers.
pub fn run(
    search: &mut Search,
    trials: usize,
    parallel: usize,
    loss: impl Fn(&[f64]) -> f64,
) -> Vec<Proposal> {
    run_with(search, trials, parallel, |trial| {
        scored(loss(&numbers(trial)))
    })
}

pub fn values(trial: &Proposal) -> Vec<&str> {
    trial.assignments.iter().map(|one| &*one.value).collect()
}

pub fn numbers(trial: &Proposal) -> Vec<f64> {
    values(trial)
        .iter()
        .map(|value| value.parse().unwrap())
        .collect()
}

pub fn label(trial: &Proposal, key: &str) -> u32 {
    trial.labels[key].parse().unwrap()
}

pub fn distinct(trials: &[Proposal]) -> usize {
    trials.iter().map(values).collect::<BTreeSet<_>>().len()
}

pub fn best(trials: &[Proposal], loss: impl Fn(&[f64]) -> f64) -> f64 {
    trials
        .iter()
        .map(|trial| loss(&numbers(trial)))
        .fold(f64::MAX, f64::min)
}

/// Over this many seeds.
pub fn median(seeds: u64, figure: impl Fn(u64) -> f64) -> f64 {
    let mut figures: Vec<f64> = (0..seeds).map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Lowest, at 0, away from the middle of the unit cube.
pub fn bowl(x: &[f64]) -> f64 {
    x.iter()
        .zip([0.2, 0.7, 0.85].iter().cycle())
        .map(|(x, centre)| (x - centre).powi(2))
        .sum()
}

pub fn cube(axes: usize) -> Vec<Value> {
    vec![double(0.0, 1.0); axes]
}
