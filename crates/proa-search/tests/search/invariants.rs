//! What holds for every algorithm.

use std::collections::BTreeMap;

use proa_search::{ALGORITHMS, Asked, Outcome, Proposal};
use serde_json::json;

use crate::support::*;

/// Any result will do, as long as it follows from the values.
fn arbitrary(trial: &Proposal) -> u32 {
    values(trial)
        .concat()
        .bytes()
        .fold(7, |hash, byte| (hash * 31 + u32::from(byte)) % 1009)
}

/// Trials end out of order, and some fail or are deleted. At each step, a new search is told the
/// same trials in reverse.
fn assert_resumes(name: &str, spec: &Spec, trials: u32) {
    let objectives = spec.typed().objective.objectives().count() as u32;
    let mut live = spec.search(5);
    let mut known: BTreeMap<u32, (Proposal, Outcome)> = BTreeMap::new();
    let (mut running, mut index) = (Vec::new(), 0);
    while index < trials {
        let mut rebuilt = spec.search(5);
        for (index, (trial, outcome)) in known.iter().rev() {
            tell(&mut rebuilt, *index, trial, outcome.clone());
        }
        let asked = live.ask(index);
        assert_eq!(asked, rebuilt.ask(index), "{name}, trial {index}");
        let is_waiting = asked == Asked::Later;
        match asked {
            Asked::Done => return,
            Asked::Later => {}
            Asked::Try(trial) => {
                known.insert(index, (trial, Outcome::Running));
                running.push(index);
                index += 1;
            }
        }
        if running.len() == 4 || is_waiting {
            let ended = running.remove(index as usize * 7 / 3 % running.len());
            let (trial, outcome) = known.get_mut(&ended).unwrap();
            let losses =
                (1..=objectives).map(|objective| f64::from(arbitrary(trial) * objective % 101));
            *outcome = if ended % 9 == 4 {
                Outcome::Failed
            } else {
                Outcome::Scored(losses.collect())
            };
            tell(&mut live, ended, trial, outcome.clone());
            if ended % 17 == 16 && !running.contains(&(ended - 9)) {
                live.forget(ended - 9);
                known.remove(&(ended - 9));
            }
        }
    }
}

#[test]
fn a_search_rebuilt_from_its_trials_goes_on_the_same_way() {
    let rate = range(
        "double",
        json!({"min": "1e-5", "max": "1", "distribution": "logUniform"}),
    );
    for algorithm in ALGORITHMS {
        let first = if algorithm == "grid" {
            int(0, 9)
        } else {
            rate.clone()
        };
        assert_resumes(
            algorithm,
            &Spec::usable(algorithm, &[first, int(1, 40), list(3)]),
            60,
        );
    }
    for strategy in ["ipop", "bipop"] {
        assert_resumes(
            strategy,
            &Spec::new("cmaes", &cube(2)).settings(&[("restart_strategy", strategy)]),
            700,
        );
    }
    for algorithm in ["multivariate-tpe", "auto"] {
        let spec = Spec::new(
            algorithm,
            &[list(3), when(rate.clone(), "p0", &["1"]), int(1, 40)],
        );
        let first = json!([{"p2": "7"}, {"p0": "0", "p2": "1"}]);
        assert_resumes(
            algorithm,
            &spec.two_objectives().with("initialPoints", first),
            50,
        );
    }
}

#[test]
fn random_state_overrides_the_default_seed() {
    for algorithm in ALGORITHMS.into_iter().filter(|name| *name != "darts") {
        let spec = Spec::usable(algorithm, &[int(0, 999), int(0, 999)]);
        let first = |spec: &Spec, seed| ask(&mut spec.search(seed), 0);
        assert_ne!(first(&spec, 1), first(&spec, 2), "{algorithm}");
        assert_eq!(
            first(&spec.clone().settings(&[("random_state", "1")]), 2),
            first(&spec, 1),
            "{algorithm}"
        );
    }
}

#[test]
fn no_point_repeats_while_untried_ones_remain() {
    for algorithm in &tuners_but(&["hyperband", "pbt"]) {
        let mut search = Spec::new(algorithm, &[int(1, 5), int(1, 4), list(3)]).search(7);
        let trials = run(&mut search, 99, 4, |x| x.iter().sum());
        assert_eq!((trials.len(), distinct(&trials)), (60, 60), "{algorithm}");
        assert_eq!(search.ask(60), Asked::Done, "{algorithm}");
        search.forget(17);
        assert_eq!(
            ask(&mut search, 60).assignments,
            trials[17].assignments,
            "{algorithm}"
        );
        search.set_budget(Some(99), 4);
        assert_eq!(
            search.ask(61) == Asked::Done,
            *algorithm == "grid",
            "{algorithm} fills a larger budget"
        );
    }
}

#[test]
fn running_trials_spread_the_search() {
    for algorithm in MODELS {
        let mut search = Spec::new(algorithm, &cube(2)).search(5);
        run(&mut search, 12, 1, bowl);
        let batch: Vec<_> = (12..32).map(|index| ask(&mut search, index)).collect();
        let cells = batch.iter().map(|trial| {
            numbers(trial)
                .iter()
                .map(|x| (x * 100.0) as u8)
                .collect::<Vec<_>>()
        });
        let cells = cells.collect::<std::collections::BTreeSet<_>>().len();
        assert!(
            distinct(&batch) == 20 && cells >= 10,
            "{algorithm}: {cells}"
        );
    }
}

#[test]
fn extreme_results_leave_the_values_sound() {
    let extremes = [
        f64::MAX,
        f64::MIN,
        0.0,
        5e-324,
        f64::NAN,
        f64::INFINITY,
        1.0,
        -1e-300,
    ];
    for algorithm in &tuners_but(&["auto", "random", "grid"]) {
        for cycle in [
            &extremes[..],
            &extremes[..2],
            &extremes[2..4],
            &[1.0],
            &[f64::NAN],
        ] {
            let mut losses = cycle.iter().cycle();
            let mut search = Spec::usable(algorithm, &cube(2)).search(0);
            let trials = run_with(&mut search, 40, 3, |_| scored(*losses.next().unwrap()));
            let is_sound = |trial| numbers(trial)[..2].iter().all(|x| (0.0..=1.0).contains(x));
            assert!(trials.iter().all(is_sound), "{algorithm} on {cycle:?}");
        }
    }
}

#[test]
fn edited_trials_do_not_stop_a_search() {
    for algorithm in ALGORITHMS {
        for text in ["", "-1", "7", "2147483647", "4294967295", "[[9]]"] {
            let restarts = [("restart_strategy", "bipop")];
            let spec = Spec::usable(algorithm, &[int(0, 99), int(0, 99)]);
            let mut search = spec
                .settings(if algorithm == "cmaes" { &restarts } else { &[] })
                .search(0);
            let mut trials = run_with(&mut search, 14, 1, |trial| scored(arbitrary(trial).into()));
            trials[0].assignments[0].value = text.into();
            trials
                .last_mut()
                .unwrap()
                .labels
                .values_mut()
                .for_each(|value| *value = text.into());
            for (index, trial) in (0..).zip(&trials) {
                tell(&mut search, index, trial, scored(1.0));
            }
            assert_ne!(search.ask(14), Asked::Later, "{algorithm} with `{text}`");
        }
    }
}
