//! Evaluates tree ensembles: XGBoost's, LightGBM's, and scikit-learn's as plain arrays.
//!
//! Invariants:
//! - A row takes the branches that it takes in the library, and sums are made in the library's
//!   precision and order. A row's answer does not depend on the rows beside it.
//! - A model is applied as its library applies it, or refused by name.
//! - Loading takes time and memory in proportion to the file, whatever the file declares, apart
//!   from at most 256 MiB for the sets of categorical splits.
//!
//! Reading files, matching column names and turning labels into codes belong to the caller.

mod arrays;
mod facts;
mod layout;
mod lightgbm;
mod link;
mod sweep;
mod ubjson;
mod walk;
mod xgboost;

pub use arrays::Ensemble;
pub use facts::{Categorical, Facts, Label};
pub use link::first_highest;

use std::sync::OnceLock;

use layout::Layout;
use link::Link;
use sweep::Sweep;
use walk::Arithmetic;

/// Why a model or a call was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub help: String,
}

impl Error {
    fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: help.into(),
        }
    }

    fn corrupt(fault: impl std::fmt::Display) -> Self {
        Self::new(
            format!("the model is corrupt: {fault}"),
            "copy the file again, or save the model again with `save_model`",
        )
    }

    fn objective(name: &str) -> Self {
        Self::needs_python(format!("the objective `{name}` is not supported"))
    }

    fn needs_python(message: impl Into<String>) -> Self {
        let help = "save the scikit-learn wrapper with joblib, and proa runs it in Python";
        Self::new(message, help)
    }
}

/// What `predict` writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// What the library's booster gives: a value, or probabilities. A binary model with a sigmoid
    /// gives one, that of class 1. XGBoost's `multi:softmax` and `binary:hinge` give the class.
    Prediction,
    /// The raw scores, before the objective's link.
    Margin,
    /// One number for each class, as `predict_proba` gives: two for a binary model. Only where
    /// `Facts::classes` is set.
    Probabilities,
}

/// The types that rows come in: `f32` and `f64`.
pub trait Value: Copy + Into<f64> {}
impl Value for f32 {}
impl Value for f64 {}

/// A checked model, ready to predict from any number of threads.
#[derive(Debug)]
pub struct Forest {
    facts: Facts,
    layout: Layout,
    /// Made for the first batch.
    sweep: OnceLock<Option<Sweep>>,
    arithmetic: Arithmetic,
    /// Where each margin starts.
    base: Vec<f64>,
    /// A linear model's: a row of `facts.features` for each margin. Otherwise empty.
    weights: Vec<f64>,
    /// What the sums are divided by, where the trees are averaged.
    divisor: f64,
    link: Link,
}

impl Forest {
    /// Reads what XGBoost's `save_model` writes, as JSON or UBJSON. Any other file is named in
    /// the error: the old binary format, a pickle, a dump.
    pub fn from_xgboost(file: &[u8]) -> Result<Self, Error> {
        xgboost::read(file)
    }

    /// Reads what LightGBM's `save_model` writes.
    pub fn from_lightgbm(file: &[u8]) -> Result<Self, Error> {
        lightgbm::read(&String::from_utf8_lossy(file))
    }

    /// Checks a model exported from scikit-learn.
    pub fn from_arrays(ensemble: Ensemble) -> Result<Self, Error> {
        arrays::read(ensemble)
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// Roughly the steps that one row takes, each of a nanosecond or two.
    pub fn cost(&self) -> usize {
        let steps = self.layout.roots.iter().map(|root| root.depth + root.width);
        steps.map(|steps| steps as usize).sum::<usize>() + self.weights.len() + self.facts.features
    }

    /// How many numbers `predict` writes for each row.
    pub fn width(&self, output: Output) -> usize {
        match output {
            Output::Prediction if self.link == Link::Argmax => 1,
            Output::Probabilities => self.facts.classes.unwrap_or(0),
            Output::Prediction | Output::Margin => self.base.len(),
        }
    }

    /// Predicts row-major `rows` of `facts().features` values, where NaN is missing and a category
    /// is its code. `out` holds `width(output)` numbers for each row.
    ///
    /// # Panics
    /// If the lengths disagree, or if probabilities are asked of a model that has no classes.
    pub fn predict<T: Value>(&self, rows: &[T], output: Output, out: &mut [f64]) {
        let (features, margins, width) = (self.facts.features, self.base.len(), self.width(output));
        assert!(width > 0 && rows.len() * width == out.len() * features);
        let mut sums = self.base.repeat(out.len() / width);
        if !self.layout.roots.is_empty() {
            let sums = (sums.as_mut_slice(), margins);
            match self.sweep_for::<T>(out.len() / width) {
                Some(sweep) => sweep.add(&self.layout, (rows, features), sums),
                None => self.layout.add(self.arithmetic, (rows, features), sums),
            }
        }
        let each = rows.chunks(features).zip(sums.chunks_mut(margins));
        for ((row, sums), out) in each.zip(out.chunks_mut(width)) {
            self.add_weighted(row, sums);
            self.finish(sums, output, out);
        }
    }

    fn sweep_for<T: Value>(&self, rows: usize) -> Option<&Sweep> {
        let narrows = matches!(self.arithmetic, Arithmetic::Xgboost | Arithmetic::Narrowed);
        if rows < sweep::FEWEST_ROWS || !(narrows || size_of::<T>() == size_of::<f32>()) {
            return None;
        }
        let sweep = self
            .sweep
            .get_or_init(|| Sweep::of(&self.layout, self.arithmetic));
        sweep.as_ref().filter(|sweep| sweep.beats_a_walk(rows))
    }

    fn add_weighted<T: Value>(&self, row: &[T], sums: &mut [f64]) {
        let how = self.arithmetic;
        for (sum, weights) in sums.iter_mut().zip(self.weights.chunks(row.len())) {
            let values = row.iter().map(|value| how.read((*value).into()));
            let terms = values.zip(weights).filter(|(value, _)| !value.is_nan());
            *sum = terms.fold(*sum, |sum, (value, weight)| how.add(sum, value * weight));
        }
    }

    fn finish(&self, sums: &mut [f64], output: Output, out: &mut [f64]) {
        // LightGBM's raw score is the sum, even where its prediction is the mean.
        if output != Output::Margin || self.arithmetic != Arithmetic::Lightgbm {
            sums.iter_mut().for_each(|sum| *sum /= self.divisor);
        }
        if output != Output::Margin {
            self.link.apply(sums);
        }
        match (&*sums, &mut *out) {
            ([second], [first, other]) => (*first, *other) = (1.0 - second, *second),
            ([_, _, ..], [class]) => *class = first_highest(sums) as f64,
            _ => out.copy_from_slice(sums),
        }
        if self.facts.single_precision {
            out.iter_mut().for_each(|one| *one = f64::from(*one as f32));
        }
    }
}
