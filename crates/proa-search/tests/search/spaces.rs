//! The values that parameters take.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::support::*;

#[test]
fn decimal_steps_are_exact() {
    let steps = range(
        "double",
        json!({"min": "0.1", "max": "0.7", "step": "1e-1"}),
    );
    let trials = run(&mut Spec::new("grid", &[steps]).search(1), 99, 4, |_| 0.0);
    let mut values: Vec<_> = trials.iter().flat_map(values).collect();
    values.sort();
    assert_eq!(values, ["0.1", "0.2", "0.3", "0.4", "0.5", "0.6", "0.7"]);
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
        let space = [
            range(
                kind,
                json!({"min": min, "max": max, "distribution": distribution}),
            ),
            double(0.0, 1.0),
        ];
        for algorithm in ["random", "sobol"] {
            let trials = run(&mut Spec::new(algorithm, &space).search(0), 2000, 1, |_| {
                0.0
            });
            let inside = trials
                .iter()
                .filter(|trial| (from..=to).contains(&numbers(trial)[0]));
            let seen = inside.count() as f64 / 2000.0;
            assert!(
                (seen - share).abs() < 0.04,
                "{algorithm}, {kind} {distribution}: {seen}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_accepted_range_yields_values_inside_it(
        mut ends in prop::array::uniform2("-?[0-9]{1,3}(\\.[0-9]{1,3})?(e-?[0-9]{1,2})?"),
        step in "|[0-9]{1,2}(\\.[0-9])?(e-?[0-9]{1,2})?",
        distribution in prop::sample::select(&["uniform", "logUniform", "normal", "logNormal"][..]),
        algorithm in prop::sample::select(tuners_but(&[])),
    ) {
        let number = |text: &str| text.parse::<f64>().unwrap();
        ends.sort_by(|a, b| number(a).total_cmp(&number(b)));
        let [min, max] = ends;
        let axis = range("double", json!({"min": min, "max": max, "step": step, "distribution": distribution}));
        if let (Some(mut search), _) = Spec::usable(algorithm, &[axis, int(0, 3)]).try_search(0) {
            for trial in run(&mut search, 24, 2, |x| x[0]) {
                prop_assert!((number(&min)..=number(&max)).contains(&numbers(&trial)[0]), "{:?}", trial);
            }
        }
    }
}
