//! Evaluates tree ensembles: XGBoost's, LightGBM's, and scikit-learn's as plain arrays.
//!
//! Invariants:
//! - A row takes the branches that it takes in the library, and sums are made in the library's
//!   precision and order. A row's answer does not depend on the rows beside it.
//! - A model is applied as its library applies it, or refused by name.
//! - Loading takes time and memory in proportion to the file, whatever the file declares.
//!
//! Reading files, matching column names and turning labels into codes belong to the caller.

mod arrays;
mod facts;

pub use arrays::{CategorySplit, Ensemble, Link, Tree};
pub use facts::{Categorical, Facts, Label};

/// Why a model or a call was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub help: String,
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
}

fn pending() -> Error {
    Error {
        message: "the evaluator is being written".into(),
        help: String::new(),
    }
}

impl Forest {
    /// Reads what XGBoost's `save_model` writes as JSON. Any other file is named in the error:
    /// the old binary format, a pickle, a dump.
    pub fn from_xgboost_json(_file: &[u8]) -> Result<Self, Error> {
        Err(pending())
    }

    /// Reads what XGBoost's `save_model` writes as UBJSON.
    pub fn from_xgboost_ubj(_file: &[u8]) -> Result<Self, Error> {
        Err(pending())
    }

    /// Reads either of XGBoost's formats, told apart by content, as `model.bst` needs.
    pub fn from_xgboost(_file: &[u8]) -> Result<Self, Error> {
        Err(pending())
    }

    /// Reads what LightGBM's `save_model` writes.
    pub fn from_lightgbm(_file: &[u8]) -> Result<Self, Error> {
        Err(pending())
    }

    /// Checks trees exported from scikit-learn.
    pub fn from_arrays(_ensemble: Ensemble) -> Result<Self, Error> {
        Err(pending())
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// How many numbers `predict` writes for each row.
    pub fn width(&self, _output: Output) -> usize {
        1
    }

    /// Predicts row-major `rows` of `facts().features` values, where NaN is missing and a category
    /// is its code. `out` holds `width(output)` numbers for each row. It fails only if the
    /// lengths disagree, or if probabilities are asked of a model that has no classes.
    pub fn predict<T: Value>(
        &self,
        _rows: &[T],
        _output: Output,
        _out: &mut [f64],
    ) -> Result<(), Error> {
        Err(pending())
    }
}
