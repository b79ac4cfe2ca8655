//! Times the evaluator for `benchmarks/batches.py`.
//!
//! It takes a model and a file of `f32` rows. For each line of its input, it predicts those rows
//! and prints the seconds that this took.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use proa_trees::{Forest, Output};

fn main() -> Result<(), Box<dyn Error>> {
    let files = std::env::args().skip(1).map(std::fs::read);
    let [model, rows] = &files.collect::<Result<Vec<_>, _>>()?[..] else {
        return Err("usage: timer MODEL ROWS".into());
    };
    let forest = Forest::from_xgboost(model).or_else(|_| Forest::from_lightgbm(model))?;
    let rows = Vec::from_iter(rows.as_chunks().0.iter().copied().map(f32::from_ne_bytes));
    let length = rows.len() / forest.facts().features * forest.width(Output::Prediction);
    for _ in std::io::stdin().lines() {
        let started = Instant::now();
        let mut out = vec![0.0; length];
        forest.predict(&rows, Output::Prediction, &mut out);
        black_box(out);
        println!("{}", started.elapsed().as_secs_f64());
    }
    Ok(())
}
