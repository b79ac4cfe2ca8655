//! What sets CMA-ES apart: it learns a shape, and it can start again.

use std::collections::BTreeMap;

use crate::support::*;

#[test]
fn it_learns_a_narrow_slanted_valley() {
    let valley = |x: &[f64]| bowl(x) + 1e4 * (x[0] + x[1] - x[2] - 0.05).powi(2);
    for parallel in [1, 20] {
        let found = median(5, |seed| {
            best(
                &run(
                    &mut Spec::new("cmaes", &cube(3)).search(seed),
                    1200,
                    parallel,
                    valley,
                ),
                valley,
            )
        });
        assert!(found < 1e-9, "{parallel} at a time: {found}");
    }
}

#[test]
fn restarts_leave_a_local_minimum() {
    // The first run starts in the shallow well.
    let wells = |x: &[f64]| {
        (0.05 + (x[0] - 0.5).hypot(x[1] - 0.5)).min(3.0 * (x[0] - 0.1).hypot(x[1] - 0.9))
    };
    for (strategy, escapes) in [("none", false), ("ipop", true), ("bipop", true)] {
        let spec = Spec::new("cmaes", &cube(2)).settings(&[("restart_strategy", strategy)]);
        let found = median(9, |seed| {
            best(&run(&mut spec.search(seed), 6000, 1, wells), wells)
        });
        assert_eq!(found < 1e-3, escapes, "{strategy}: {found}");
    }
}

#[test]
fn populations_follow_the_strategy() {
    let populations = |strategy| {
        let spec = Spec::new("cmaes", &cube(2)).settings(&[("restart_strategy", strategy)]);
        let mut sizes = BTreeMap::new();
        for trial in run(&mut spec.search(1), 3000, 1, bowl) {
            if label(&trial, "proa.dev/generation") == 0 {
                *sizes.entry(label(&trial, "proa.dev/restart")).or_insert(0) += 1;
            }
        }
        sizes.into_values().collect::<Vec<u32>>()
    };
    assert_eq!(populations("none"), [6]);
    assert_eq!(populations("ipop")[..4], [6, 12, 24, 48]);
    let alternating = populations("bipop");
    assert_eq!(alternating[..3], [6, 12, 6]);
    assert!(alternating.contains(&24), "{alternating:?}");
}
