//! The samplers, through the same types that a manifest gives them.

use std::collections::BTreeSet;

use proa_api::{FieldPath, Problems};
use proa_search::{ALGORITHMS, Method, Search, Space};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, from_value, json};

fn parameters(spaces: &[(&str, Value)]) -> Value {
    let parameter = |(index, (kind, space)): (usize, &(&str, Value))| json!({"name": format!("p{index}"), "parameterType": kind, "feasibleSpace": space});
    spaces.iter().enumerate().map(parameter).collect()
}

fn build(algorithm: Value, spaces: &[(&str, Value)], seed: u64) -> Result<Search, Problems> {
    let (mut problems, at) = (Problems::new(), FieldPath::of("p"));
    let space = Space::new(
        &from_value::<Vec<_>>(parameters(spaces)).unwrap(),
        &at,
        &mut problems,
    );
    let method = Method::new(
        &from_value(algorithm).unwrap(),
        &FieldPath::of("a"),
        &mut problems,
    );
    let (space, method) = space.zip(method).ok_or(problems.clone())?;
    method.check_space(&space, &at, &mut problems);
    if problems.has_errors() {
        Err(problems)
    } else {
        Ok(Search::new(space, method, seed))
    }
}

fn search(algorithm: &str, spaces: &[(&str, Value)], seed: u64) -> Search {
    build(json!({"algorithmName": algorithm}), spaces, seed).unwrap()
}

/// Runs trials in batches of `parallel`, and gives each one's values.
fn run(
    search: &mut Search,
    trials: u32,
    parallel: usize,
    loss: impl Fn(&[String]) -> f64,
) -> Vec<Vec<String>> {
    let mut all = Vec::new();
    for batch in (0..trials).collect::<Vec<_>>().chunks(parallel) {
        let asked: Vec<_> = batch
            .iter()
            .map(|index| (*index, search.ask(*index)))
            .collect();
        for (index, assignments) in asked {
            let values: Vec<String> = assignments
                .iter()
                .map(|assigned| assigned.value.clone())
                .collect();
            search.tell(index, &assignments, Some(loss(&values)));
            all.push(values);
        }
    }
    all
}

fn number(text: &str) -> f64 {
    text.parse().unwrap()
}

fn distinct(points: &[Vec<String>]) -> usize {
    points.iter().collect::<BTreeSet<_>>().len()
}

fn list(count: usize) -> (&'static str, Value) {
    (
        "categorical",
        json!({"list": (0..count).map(|n| n.to_string()).collect::<Vec<_>>()}),
    )
}

#[test]
fn decimal_steps_are_exact() {
    let mut grid = search(
        "grid",
        &[(
            "double",
            json!({"min": "0.1", "max": "0.7", "step": "1e-1"}),
        )],
        1,
    );
    let mut values = run(&mut grid, 7, 4, |_| 0.0).concat();
    assert!(grid.is_exhausted() && !grid.can_repeat());
    values.sort();
    assert_eq!(values, ["0.1", "0.2", "0.3", "0.4", "0.5", "0.6", "0.7"]);
}

#[test]
fn no_point_repeats_while_untried_ones_remain() {
    for algorithm in ALGORITHMS {
        let mut search = search(algorithm, &[list(5), list(4), list(3)], 7);
        let points = run(&mut search, 60, 4, |values| {
            values.iter().map(|value| number(value)).sum()
        });
        assert_eq!(
            (distinct(&points), search.is_exhausted()),
            (60, true),
            "{algorithm}"
        );
        search.forget(17);
        let freed: Vec<String> = search
            .ask(60)
            .into_iter()
            .map(|assigned| assigned.value)
            .collect();
        assert_eq!(freed, points[17], "{algorithm}");
    }
}

#[test]
fn a_large_grid_is_covered_once() {
    let axis = ("int", json!({"min": "0", "max": "10"}));
    let mut grid = search("grid", &[axis.clone(), axis.clone(), axis.clone(), axis], 3);
    assert_eq!(distinct(&run(&mut grid, 14_641, 8, |_| 0.0)), 14_641);
}

#[test]
fn running_trials_spread_the_search() {
    let mut tpe = search("tpe", &[("double", json!({"min": "-1", "max": "1"}))], 5);
    assert_eq!(distinct(&run(&mut tpe, 20, 4, |x| number(&x[0]).abs())), 20);
}

#[test]
fn distributions_are_honoured() {
    for (kind, distribution, (min, max), (from, to), share) in [
        ("double", "uniform", ("-1", "1"), (-1.0, 0.0), 0.5),
        ("double", "logUniform", ("1e-4", "1"), (0.0, 0.01), 0.5),
        ("double", "normal", ("0", "6"), (2.0, 4.0), 0.685),
        ("double", "logNormal", ("1e-3", "1e3"), (0.1, 10.0), 0.685),
        ("int", "uniform", ("1", "4"), (1.0, 1.0), 0.25),
        ("int", "logUniform", ("1", "1000"), (1.0, 22.0), 0.5),
        ("int", "normal", ("0", "6"), (3.0, 3.0), 0.383),
    ] {
        let space = [(
            kind,
            json!({"min": min, "max": max, "distribution": distribution}),
        )];
        let draws = (0..2000).map(|seed| number(&search("random", &space, seed).ask(0)[0].value));
        let seen = draws.filter(|value| (from..=to).contains(value)).count() as f64 / 2000.0;
        assert!((seen - share).abs() < 0.04, "{kind} {distribution}: {seen}");
    }
}

#[test]
fn tpe_beats_random_search() {
    let axis = ("double", json!({"min": "-5", "max": "5"}));
    let rate = (
        "double",
        json!({"min": "1e-6", "max": "1", "distribution": "logUniform"}),
    );
    let spaces = [axis.clone(), axis, rate, list(4)];
    let loss = |x: &[String]| {
        let penalty = if x.get(3).is_none_or(|choice| choice == "2") {
            0.0
        } else {
            2.0
        };
        (number(&x[0]) - 2.0).powi(2)
            + (number(&x[1]) + 3.0).powi(2)
            + (number(&x[2]).log10() + 4.0).powi(2)
            + penalty
    };
    let median_best = |algorithm, spaces: &[(&str, Value)]| {
        let best = |seed| {
            run(&mut search(algorithm, spaces, seed), 100, 2, loss)
                .iter()
                .map(|x| loss(x))
                .fold(f64::MAX, f64::min)
        };
        let mut bests: Vec<f64> = (0..11).map(best).collect();
        bests.sort_by(f64::total_cmp);
        bests[5]
    };
    for (algorithm, spaces) in [("tpe", &spaces[..3]), ("multivariate-tpe", &spaces)] {
        let (found, random) = (
            median_best(algorithm, spaces),
            median_best("random", spaces),
        );
        assert!(
            found < random / 4.0,
            "{algorithm}: {found} against {random}"
        );
    }
}

#[test]
fn a_search_rebuilt_from_its_trials_goes_on_the_same_way() {
    let spaces = [
        ("double", json!({"min": "0", "max": "1", "step": "0.01"})),
        list(3),
    ];
    for algorithm in ALGORITHMS {
        let seeded = json!({"algorithmName": algorithm, "algorithmSettings": [{"name": "random_state", "value": "9"}]});
        let [mut first, mut second] =
            [1, 2].map(|unused| build(seeded.clone(), &spaces, unused).unwrap());
        for index in 0..30 {
            let assignments = first.ask(index);
            let loss = Some(number(&assignments[0].value));
            first.tell(index, &assignments, loss);
            second.tell(index, &assignments, loss);
        }
        assert_eq!(first.ask(30), second.ask(30), "{algorithm}");
    }
}

#[test]
fn every_mistake_is_named() {
    let algorithm = json!({"algorithmName": "tpe", "algorithmSettings": [
        {"name": "gamma", "value": "2"}, {"name": "randomstate", "value": "1"}]});
    let spaces = [
        ("double", json!({"min": "0.1", "max": "0.01"})),
        (
            "double",
            json!({"min": "-1", "max": "1", "distribution": "logUniform"}),
        ),
        ("int", json!({"min": "0,5", "max": "2.5", "step": "0"})),
        ("categorical", json!({"min": "1"})),
    ];
    let problems = build(algorithm, &spaces, 0).unwrap_err();
    let found: Vec<String> = problems
        .iter()
        .map(|problem| format!("{}: {}", problem.field, problem.message))
        .collect();
    assert_eq!(
        found,
        [
            "p[0].feasibleSpace.min: 0.1 is above `max` (0.01)",
            "p[1].feasibleSpace.min: a log scale cannot reach -1",
            "p[2].feasibleSpace.min: `0,5` is not a number",
            "p[2].feasibleSpace.max: 2.5 is not a whole number",
            "p[2].feasibleSpace.step: 0 is not above zero",
            "p[3].feasibleSpace.min: `min` does not apply to a list of choices",
            "p[3].feasibleSpace.list: there is nothing to choose from",
            "a.algorithmSettings[0].value: `2` is not a valid `gamma`",
            "a.algorithmSettings[1].name: `tpe` has no setting `randomstate`",
        ]
    );
    let stepless = build(
        json!({"algorithmName": "grid"}),
        &[("double", json!({"min": "0", "max": "1"}))],
        0,
    );
    assert!(
        stepless
            .unwrap_err()
            .to_string()
            .contains("`grid` needs a step")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_accepted_range_yields_values_inside_it(
        ends in prop::array::uniform2("-?[0-9]{1,3}(\\.[0-9]{1,3})?(e-?[0-9]{1,2})?"),
        step in "|[0-9]{1,2}(\\.[0-9])?(e-?[0-9]{1,2})?",
        distribution in prop::sample::select(&["uniform", "logUniform", "normal", "logNormal"][..]),
        algorithm in prop::sample::select(&ALGORITHMS[..]),
    ) {
        let [mut min, mut max] = ends;
        if number(&min) > number(&max) {
            std::mem::swap(&mut min, &mut max);
        }
        let space = ("double", json!({"min": min, "max": max, "step": step, "distribution": distribution}));
        if let Ok(mut search) = build(json!({"algorithmName": algorithm}), &[space], 0) {
            for value in run(&mut search, 16, 2, |x| number(&x[0])).concat() {
                prop_assert!((number(&min)..=number(&max)).contains(&number(&value)), "{}", value);
            }
        }
    }
}
