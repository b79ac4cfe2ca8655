//! Conditions, several objectives, initial points and warm starts.

use proa_api::{FieldPath, Problems};
use proa_search::{Outcome, ParetoFront, Space};
use serde_json::json;

use crate::support::*;

#[test]
fn a_conditional_space_has_each_point_once() {
    let axes = [
        list(3),
        when(int(1, 4), "p0", &["1", "2"]),
        when(list(2), "p1", &["4"]),
        list(2),
    ];
    let parameters = Spec::new("grid", &axes).typed().parameters;
    assert_eq!(
        Space::new(&parameters, &FieldPath::root(), &mut Problems::new())
            .unwrap()
            .size(),
        Some(22)
    );
    for algorithm in &tuners_but(&["cmaes", "hyperband", "pbt"]) {
        let trials = run(&mut Spec::new(algorithm, &axes).search(0), 99, 3, |x| {
            x.iter().sum()
        });
        assert_eq!((trials.len(), distinct(&trials)), (22, 22), "{algorithm}");
        for trial in &trials {
            let inactive: &[_] = match values(trial)[..] {
                ["0", ..] => &[("p1", "1"), ("p2", "0")],
                [_, "4", ..] => &[],
                _ => &[("p2", "0")],
            };
            assert_eq!(trial.inactive, pairs(inactive), "{algorithm}");
            assert_eq!(trial.assignments.len() + inactive.len(), 4, "{algorithm}");
        }
    }
}

#[test]
fn models_search_inside_the_best_branch() {
    let on = |branch| when(double(0.0, 1.0), "p0", &[branch]);
    let axes = [list(3), on("0"), on("1"), on("1"), on("1")];
    let loss = |x: &[f64]| bowl(&x[1..]) + if x[0] == 1.0 { 0.0 } else { 0.6 };
    let found = |name| {
        median(7, |seed| {
            best(
                &run(&mut Spec::new(name, &axes).search(seed), 70, 1, loss),
                loss,
            )
        })
    };
    let random = found("random");
    for algorithm in MODELS.into_iter().filter(|name| *name != "cmaes") {
        assert!(found(algorithm) < random / 4.0, "{algorithm}");
    }
}

#[test]
fn several_objectives_are_searched_along_the_whole_front() {
    // The front is hollow, so no weighted sum reaches its middle.
    let losses = |x: &[f64]| vec![x[0], 1.0 - x[0] * x[0] + 3.0 * bowl(&x[1..])];
    let missed_area = |name| {
        median(15, |seed| {
            let mut search = Spec::new(name, &cube(4)).two_objectives().search(seed);
            let trials = run_with(&mut search, 80, 2, |trial| {
                Outcome::Scored(losses(&numbers(trial)))
            });
            let found: Vec<_> = trials.iter().map(|trial| losses(&numbers(trial))).collect();
            let gap = |x: f64| {
                found
                    .iter()
                    .filter(|one| one[0] <= x)
                    .fold(1.5f64, |least, one| least.min(one[1]))
                    - (1.0 - x * x)
            };
            (1..=100)
                .map(|step| gap(f64::from(step) / 100.0))
                .sum::<f64>()
                / 100.0
        })
    };
    let random = missed_area("random");
    for algorithm in MODELS.into_iter().filter(|name| *name != "cmaes") {
        let missed = missed_area(algorithm);
        assert!(
            missed < random * 0.7,
            "{algorithm}: {missed} against {random}"
        );
    }
}

#[test]
fn the_front_keeps_what_nothing_beats_in_any_order() {
    let results = [
        [1.0, 5.0],
        [2.0, 2.0],
        [2.0, 3.0],
        [5.0, 1.0],
        [2.0, 2.0],
        [6.0, 6.0],
    ];
    for order in [[0, 1, 2, 3, 4, 5], [5, 2, 4, 3, 1, 0]] {
        let mut front = ParetoFront::default();
        for index in order {
            front.insert(index, results[index as usize].into());
        }
        assert_eq!(front.indexes().collect::<Vec<_>>(), [0, 1, 3, 4]);
        assert!(front.contains(1) && !front.contains(2));
    }
}

#[test]
fn initial_points_come_first_and_once() {
    for algorithm in &tuners_but(&[]) {
        let spec = Spec::usable(algorithm, &[int(0, 9), int(0, 9)]);
        let mut search = spec
            .with(
                "initialPoints",
                json!([{"p0": "3", "p1": "4"}, {"p1": "9"}]),
            )
            .search(0);
        let trials = run(&mut search, 10, 3, |x| x[0]);
        assert_eq!(
            (&values(&trials[0])[..2], values(&trials[1])[1]),
            (&["3", "4"][..], "9"),
            "{algorithm}"
        );
        let marked = trials
            .iter()
            .filter(|trial| trial.labels.contains_key("proa.dev/initial-point"));
        assert_eq!((marked.count(), distinct(&trials)), (2, 10), "{algorithm}");
    }
}

#[test]
fn a_warm_start_improves_the_first_trials() {
    let earlier = run(&mut Spec::new("sobol", &cube(3)).search(99), 60, 1, bowl);
    for algorithm in MODELS {
        let typical = |known: usize| {
            median(21, |seed| {
                let mut search = Spec::new(algorithm, &cube(3)).search(seed);
                assert!(search.can_learn());
                for trial in &earlier[..known] {
                    assert!(search.learn(&trial.assignments, vec![bowl(&numbers(trial))]));
                }
                bowl(&numbers(&ask(&mut search, 0)))
            })
        };
        assert!(typical(60) < typical(0) / 2.0, "{algorithm}");
    }
}

#[test]
fn a_warm_start_takes_only_what_fits_and_uses_up_no_point() {
    let mut search = Spec::new("tpe", &[int(1, 2)]).search(0);
    for (given, losses, fits) in [
        (("p0", "1"), vec![0.5], true),
        (("p0", "3"), vec![0.5], false),
        (("other", "1"), vec![0.5], false),
        (("p0", "2"), vec![f64::NAN], false),
        (("p0", "2"), vec![0.5, 0.5], false),
    ] {
        assert_eq!(search.learn(&pairs(&[given]), losses), fits, "{given:?}");
    }
    assert_eq!(run(&mut search, 9, 1, |x| x[0]).len(), 2);
    assert!(!Spec::new("grid", &[int(1, 2)]).search(0).can_learn());
}
