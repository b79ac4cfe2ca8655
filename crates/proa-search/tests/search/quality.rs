//! Each of these fails if its algorithm is replaced by random search.

use std::collections::BTreeSet;

use proa_search::Outcome;
use serde_json::json;

use crate::support::*;

fn median_best(spec: &Spec, trials: usize, loss: impl Fn(&[f64]) -> f64) -> f64 {
    // Random search is cheap, and its luck varies most.
    let seeds = if spec.search(0).is_slow() { 7 } else { 51 };
    median(seeds, |seed| {
        best(&run(&mut spec.search(seed), trials, 2, &loss), &loss)
    })
}

#[test]
fn a_grid_is_covered_once_and_ends() {
    for (axes, size) in [(vec![list(2), int(1, 3)], 6), (vec![int(0, 10); 4], 14_641)] {
        let spec = Spec::new("grid", &axes).with("maxTrialCount", 20_000);
        let trials = run(&mut spec.search(3), 20_000, 4, |_| 0.0);
        assert_eq!((trials.len(), distinct(&trials)), (size, size));
    }
}

#[test]
fn sobol_puts_one_point_in_every_cell() {
    for seed in 0..5 {
        let trials = run(
            &mut Spec::new("sobol", &cube(300)).search(seed),
            64,
            3,
            |_| 0.0,
        );
        let points: Vec<_> = trials.iter().map(numbers).collect();
        let cells = |cell: &dyn Fn(&[f64]) -> f64| {
            points
                .iter()
                .map(|x| cell(x) as u32)
                .collect::<BTreeSet<_>>()
                .len()
        };
        assert_eq!(cells(&|x| (x[0] * 8.0).floor() * 8.0 + x[1] * 8.0), 64);
        assert!((0..300).all(|axis| cells(&|x| x[axis] * 64.0) == 64));
    }
}

#[test]
fn models_beat_random_search_on_a_mixed_space() {
    let rate = range(
        "double",
        json!({"min": "1e-6", "max": "1", "distribution": "logUniform"}),
    );
    let space = [double(-5.0, 5.0), int(-20, 20), rate, list(4)];
    let loss = |x: &[f64]| {
        (x[0] - 2.0).powi(2)
            + (x[1] / 4.0 + 3.0).powi(2)
            + (x[2].log10() + 4.0).powi(2)
            + f64::from(x[3] != 2.0)
    };
    for (algorithm, trials, factor) in [
        ("tpe", 100, 4.0),
        ("multivariate-tpe", 100, 4.0),
        ("cmaes", 200, 20.0),
        ("bayesianoptimization", 50, 20.0),
        ("auto", 50, 100.0),
    ] {
        let [found, random] =
            [algorithm, "random"].map(|name| median_best(&Spec::new(name, &space), trials, loss));
        assert!(
            found < random / factor,
            "{algorithm}: {found} against {random}"
        );
    }
}

#[test]
fn every_setting_of_a_model_changes_it_and_still_beats_random_search() {
    let random = median_best(&Spec::new("random", &cube(3)), 40, bowl);
    for (algorithm, name, value) in [
        ("tpe", "gamma", "0.3"),
        ("tpe", "prior_weight", "0.2"),
        ("tpe", "n_EI_candidates", "50"),
        ("multivariate-tpe", "n_startup_trials", "5"),
        ("multivariate-tpe", "n_ei_candidates", "50"),
        ("bayesianoptimization", "n_initial_points", "0"),
        ("bayesianoptimization", "acq_func", "EI"),
        ("bayesianoptimization", "acq_func", "PI"),
        ("bayesianoptimization", "acq_func", "LCB"),
        ("bayesianoptimization", "acq_optimizer", "sampling"),
        ("cmaes", "sigma", "0.2"),
    ] {
        let plain = Spec::new(algorithm, &cube(3));
        let set = plain.clone().settings(&[(name, value)]);
        let [before, after] = [&plain, &set].map(|spec| {
            run(&mut spec.search(0), 20, 1, bowl)
                .iter()
                .map(numbers)
                .collect::<Vec<_>>()
        });
        assert_ne!(before, after, "{name}");
        let found = median_best(&set, 40, bowl);
        assert!(
            found < random / 1.5,
            "{name} {value}: {found} against {random}"
        );
    }
}

#[test]
fn models_avoid_where_trials_fail() {
    for algorithm in MODELS {
        let fails = |x: &[f64]| x[0] > 0.5;
        let failures = median(5, |seed| {
            let trials = run_with(
                &mut Spec::new(algorithm, &cube(3)).search(seed),
                60,
                1,
                |trial| match numbers(trial) {
                    x if fails(&x) => Outcome::Failed,
                    x => scored(bowl(&x)),
                },
            );
            trials[20..]
                .iter()
                .filter(|trial| fails(&numbers(trial)))
                .count() as f64
        });
        assert!(failures <= 8.0, "{algorithm}: {failures} of 40");
    }
}

#[test]
fn diverged_trials_do_not_blind_a_gaussian_process() {
    let loss = |x: &[f64]| {
        if x[0] > 0.7 {
            1e9 * x[1] + 1e6
        } else {
            bowl(x)
        }
    };
    for algorithm in ["bayesianoptimization", "auto"] {
        let [found, random] =
            [algorithm, "random"].map(|name| median_best(&Spec::new(name, &cube(3)), 50, loss));
        assert!(
            found < random / 10.0,
            "{algorithm}: {found} against {random}"
        );
    }
}
