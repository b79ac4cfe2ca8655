//! What `auto` chooses, and that it says so.

use crate::support::*;

#[test]
fn it_chooses_by_space_budget_and_history() {
    for (axes, budget, results, expected) in [
        (
            3,
            100,
            0,
            "A Gaussian process and TPE in turns, after 8 results",
        ),
        (
            3,
            100,
            60,
            "A Gaussian process and TPE in turns, after 8 results",
        ),
        (
            3,
            12,
            0,
            "A Gaussian process and TPE in turns, after 4 results",
        ),
        (3, 3, 0, "A Sobol sequence, since every trial starts before"),
        (
            25,
            100,
            0,
            "Multivariate TPE, since there are more than 24 parameters",
        ),
        (
            3,
            999,
            251,
            "Multivariate TPE, since there are more than 250 results",
        ),
    ] {
        let mut search = Spec::new("auto", &cube(axes))
            .with("maxTrialCount", budget)
            .search(0);
        let earlier = run(
            &mut Spec::new("random", &cube(axes)).search(0),
            results,
            1,
            bowl,
        );
        for (index, trial) in (0..).zip(&earlier) {
            tell(&mut search, index, trial, scored(bowl(&numbers(trial))));
        }
        let choice = search.choice().unwrap();
        assert!(choice.starts_with(expected), "{choice}");

        let other = match expected.split(' ').nth(1) {
            Some("Sobol") => "sobol",
            Some("TPE,") => "multivariate-tpe",
            _ => continue,
        };
        let mut other = Spec::new(other, &cube(axes)).search(0);
        for (index, trial) in (0..).zip(&earlier) {
            tell(&mut other, index, trial, scored(bowl(&numbers(trial))));
        }
        assert_eq!(search.ask(500), other.ask(500), "{choice}");
    }
    assert_eq!(Spec::new("tpe", &cube(1)).search(0).choice(), None);
}

#[test]
fn it_repeats_an_only_point_to_fill_the_budget() {
    let mut search = Spec::new("auto", &[list(1)])
        .with("maxTrialCount", 20)
        .search(0);
    assert_eq!(run(&mut search, 20, 1, |_| 0.0).len(), 20);
    assert!(search.choice().unwrap().starts_with("The only point"));
}

#[test]
fn it_beats_random_search_in_a_wide_space() {
    let found = |name| {
        median(5, |seed| {
            best(
                &run(&mut Spec::new(name, &cube(30)).search(seed), 150, 3, bowl),
                bowl,
            )
        })
    };
    assert!(found("auto") < found("random") / 1.5);
}
