//! Brackets, rungs and promotions.

use proa_search::{Asked, Outcome, Proposal};

use crate::support::*;

fn spec() -> Spec {
    Spec::new("hyperband", &[int(1, 9), double(0.0, 1.0)]).settings(&[
        ("resource_name", "p0"),
        ("r_l", "9"),
        ("eta", "3"),
    ])
}

#[test]
fn it_takes_short_batches_waits_for_rungs_and_ends() {
    let mut search = spec().search(0);
    let (mut index, mut batches) = (0, Vec::new());
    while !search.is_done() {
        let mut batch = Vec::new();
        while let Asked::Try(trial) = search.ask(index) {
            batch.push((index, trial));
            index += 1;
        }
        for (index, trial) in &batch {
            tell(&mut search, *index, trial, scored(numbers(trial)[1]));
        }
        batches.push(
            batch
                .iter()
                .map(|(_, trial)| values(trial)[0])
                .collect::<String>(),
        );
    }
    // Nothing waits for a bracket's last rung.
    assert_eq!(batches, ["111111111", "333", "933333", "99999"]);
    assert_eq!(search.ask(index), Asked::Done);
}

#[test]
fn the_best_of_each_rung_go_on_at_any_parallelism() {
    for parallel in [1, 2, 9] {
        let trials = run(&mut spec().search(1), 99, parallel, |x| x[1]);
        let rung = |rung: u32| {
            let is_in = |trial: &&Proposal| {
                ["proa.dev/bracket", "proa.dev/rung"].map(|key| label(trial, key)) == [0, rung]
            };
            let mut values: Vec<_> = trials
                .iter()
                .filter(is_in)
                .map(|trial| numbers(trial)[1])
                .collect();
            values.sort_by(f64::total_cmp);
            values
        };
        assert_eq!((&rung(0)[..3], &rung(0)[..1]), (&rung(1)[..], &rung(2)[..]));
        assert_eq!((trials.len(), distinct(&trials)), (23, 23));
    }
}

#[test]
fn failed_trials_are_not_promoted() {
    let trials = run_with(&mut spec().search(0), 99, 9, |_| Outcome::Failed);
    assert!(
        trials
            .iter()
            .all(|trial| label(trial, "proa.dev/rung") == 0)
    );
    assert_eq!(trials.len(), 9 + 5 + 3);
}

#[test]
fn a_small_space_is_not_repeated_within_a_rung() {
    let trials = run(
        &mut Spec::usable("hyperband", &[list(4)]).search(0),
        99,
        3,
        |x| x[0],
    );
    for rung in trials.chunk_by(|a, b| a.labels == b.labels) {
        assert_eq!(distinct(rung), rung.len());
    }
}
