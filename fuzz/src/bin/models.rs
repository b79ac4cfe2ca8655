//! An XGBoost or LightGBM file, loaded and applied.
#![no_main]

use proa_trees::{Forest, Output};

const ROWS: usize = 33;

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    match data.starts_with(b"{\"") {
        true => proa_fuzz::mutate_document(data, size, most, seed),
        false => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
});

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(forest) = Forest::from_xgboost(file).or_else(|_| Forest::from_lightgbm(file)) else {
        return;
    };
    let features = forest.facts().features;
    if features.max(forest.width(Output::Margin)) > 1000 {
        return;
    }
    let values = [0.0, 0.5, 1.0, -1.0, 70.0, f32::NAN, f32::INFINITY];
    let rows = Vec::from_iter(values.into_iter().cycle().take(ROWS * features));
    for output in [Output::Prediction, Output::Margin, Output::Probabilities] {
        let width = forest.width(output);
        if width == 0 {
            continue;
        }
        let (mut together, mut alone) = (vec![0.0; ROWS * width], vec![0.0; width]);
        forest.predict(&rows, output, &mut together);
        for (row, expected) in rows.chunks(features).zip(together.chunks(width)).take(7) {
            forest.predict(row, output, &mut alone);
            let is_same = |(a, b): (&f64, &f64)| a == b || a.is_nan() && b.is_nan();
            assert!(alone.iter().zip(expected).all(is_same));
        }
    }
});
