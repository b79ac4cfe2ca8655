//! Shares that can be worked out by hand.

use proa_search::importance;
use serde_json::Value;

use crate::support::*;

/// In the order of the parameters.
fn shares(
    algorithm: &str,
    axes: &[Value],
    trials: usize,
    loss: impl Fn(&[f64]) -> f64,
) -> Option<Vec<f64>> {
    let spec = Spec::new(algorithm, axes).with("maxTrialCount", trials);
    let trials = run(&mut spec.search(0), trials, 1, &loss);
    let results: Vec<_> = trials
        .iter()
        .map(|trial| (trial.assignments.clone(), loss(&numbers(trial))))
        .collect();
    let mut shares = importance(&spec.typed(), &results)?;
    assert!(shares.is_sorted_by(|a, b| a.1 >= b.1));
    assert!((shares.iter().map(|(_, share)| share).sum::<f64>() - 1.0).abs() < 1e-9);
    shares.sort_by_key(|(name, _)| name[1..].parse::<u32>().unwrap());
    Some(shares.into_iter().map(|(_, share)| share).collect())
}

fn assert_near(case: &str, found: Option<Vec<f64>>, expected: &[f64]) {
    let found = found.unwrap();
    assert!(
        found
            .iter()
            .zip(expected)
            .all(|(a, b)| (a - b).abs() < 0.08),
        "{case}: {found:.2?}"
    );
}

#[test]
fn shares_follow_the_variance() {
    let sum = |x: &[f64]| x[0] + 2.0 * x[1];
    assert_near(
        "a sum",
        shares("random", &cube(3), 30, sum),
        &[0.2, 0.8, 0.0],
    );
    assert_near(
        "a search that converges",
        shares("tpe", &cube(3), 100, sum),
        &[0.2, 0.8, 0.0],
    );
    assert_near(
        "a long history",
        shares("random", &cube(3), 10_000, sum),
        &[0.2, 0.8, 0.0],
    );
    let product = |x: &[f64]| (x[0] - 0.5) * (x[2] - 0.5);
    assert_near(
        "an interaction alone",
        shares("random", &cube(3), 60, product),
        &[0.5, 0.0, 0.5],
    );
    let axes = [double(0.0, 1.0), list(4), list(1)];
    assert_near(
        "a choice",
        shares("random", &axes, 40, |x| f64::from(x[1] == 2.0)),
        &[0.0, 1.0, 0.0],
    );
    let wide = shares("random", &cube(200), 400, |x| sum(&x[150..]));
    assert_near(
        "many parameters",
        wide.map(|shares| shares[149..153].into()),
        &[0.0, 0.2, 0.8, 0.0],
    );
}

#[test]
fn a_conditional_parameter_counts_where_it_is_active() {
    let on = |branch| when(double(-1.0, 1.0), "p0", &[branch]);
    let found = shares("random", &[list(2), on("0"), on("1")], 60, |x| x[0] * x[1]);
    assert_near("one branch matters", found, &[1.0 / 3.0, 0.0, 2.0 / 3.0]);
}

#[test]
fn there_are_no_shares_without_evidence() {
    assert_eq!(shares("random", &cube(2), 4, bowl), None);
    assert_eq!(shares("random", &cube(2), 30, |_| 1.0), None);
    assert_eq!(shares("random", &cube(2), 30, |_| f64::NAN), None);
    assert_eq!(shares("random", &[list(1)], 30, bowl), None);
    assert_eq!(importance(&Spec::network("enas", 2).typed(), &[]), None);
}
