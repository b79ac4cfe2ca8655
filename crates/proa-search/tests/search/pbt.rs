//! Generations, parents and perturbations.

use proa_search::{Asked, Outcome};

use crate::support::*;

const GENERATION: &str = "pbt.suggestion.katib.kubeflow.org/generation";

#[test]
fn it_follows_a_schedule_that_no_fixed_value_matches() {
    // A checkpoint holds the progress so far, and the best rate halves every four generations.
    let gain = |rate: f64, generation: u32| {
        (-(rate.log2() + 1.0 + f64::from(generation) / 4.0).powi(2)).exp()
    };
    let reached = median(5, |seed| {
        let mut progress: Vec<f64> = Vec::new();
        run_with(
            &mut Spec::usable("pbt", &[double(0.001, 1.0)]).search(seed),
            160,
            4,
            |trial| {
                let saved = trial.parent.map_or(0.0, |parent| progress[parent as usize]);
                progress.push(saved + gain(numbers(trial)[0], label(trial, GENERATION)));
                scored(-progress[progress.len() - 1])
            },
        );
        progress.into_iter().fold(0.0, f64::max)
    });
    let fixed = (1..1000).map(|rate| {
        (0..16)
            .map(|generation| gain(f64::from(rate) / 1e3, generation))
            .sum()
    });
    let fixed = fixed.fold(0.0, f64::max);
    assert!(reached > 1.3 * fixed, "{reached} against {fixed}");
}

#[test]
fn the_worst_are_replaced_by_children_of_the_best() {
    let mut search = Spec::usable("pbt", &[double(1.0, 100.0)]).search(0);
    assert_eq!(search.checkpoint_folder(), Some("/saved"));
    let first: Vec<_> = (0..10).map(|index| ask(&mut search, index)).collect();
    for (index, trial) in (0..).zip(&first) {
        assert_eq!((trial.parent, search.ask(10)), (None, Asked::Later));
        tell(
            &mut search,
            index,
            trial,
            if index == 0 {
                Outcome::Failed
            } else {
                scored(index.into())
            },
        );
    }
    let second: Vec<_> = (10..20).map(|index| ask(&mut search, index)).collect();
    let parents: Vec<_> = second.iter().map(|trial| trial.parent.unwrap()).collect();
    assert_eq!(parents[..8], [1, 2, 3, 4, 5, 6, 7, 8]);
    assert!(parents[8..].iter().all(|parent| [1, 2].contains(parent)));
    for (child, parent) in second.iter().zip(parents) {
        let (before, after) = (numbers(&first[parent as usize])[0], numbers(child)[0]);
        assert!(
            [0.8, 1.2]
                .map(|factor| (before * factor).clamp(1.0, 100.0))
                .contains(&after),
            "{before} to {after}"
        );
        assert_eq!(label(child, GENERATION), 1);
    }
}

#[test]
fn resampling_draws_some_values_again_and_keeps_the_rest() {
    let spec = Spec::usable("pbt", &cube(100)).settings(&[("resample_probability", "0.3")]);
    let trials = run(&mut spec.search(0), 11, 10, bowl);
    let parent = numbers(&trials[trials[10].parent.unwrap() as usize]);
    let changed = parent
        .iter()
        .zip(numbers(&trials[10]))
        .filter(|(a, b)| **a != *b)
        .count();
    assert!((15..45).contains(&changed), "{changed}");
}
