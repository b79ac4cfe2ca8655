//! Moves a scikit-learn estimator to proa's own evaluator, if both give the same answers.

use proa_trees::Forest;
use serde::Deserialize;
use serde_json::json;

use super::message::Message;
use super::worker::Worker;
use crate::trees::{Habits, Trees};
use crate::{Batch, Error, Format, Metadata, Tensor};

/// A tenth of what proa promises.
const TOLERANCE: f64 = 1e-6;

#[derive(Deserialize)]
struct Export {
    is_classifier: bool,
    allows_missing: bool,
    allows_infinity: bool,
}

/// The error says why the model stays in Python.
pub fn adopt(worker: &mut Worker, metadata: &Metadata) -> Result<Trees, Error> {
    let mut answer = worker.call(&Message {
        head: json!({"call": "export"}),
        ..Message::default()
    })?;
    let export: Export = answer.parse()?;
    let ensemble = serde_json::from_slice(&answer.body);
    let forest = Forest::from_arrays(ensemble.map_err(|error| Error::model(error.to_string()))?)?;
    // The tensors are the columns of rows to try, and then a classifier's classes.
    let classes = answer.tensors.pop_if(|_| export.is_classifier);
    let habits = Habits {
        classes: classes.map(|classes| classes.data),
        refuses_missing: !export.allows_missing,
        refuses_infinity: !export.allows_infinity,
        keeps_column: metadata
            .outputs
            .first()
            .is_some_and(|first| first.shape.len() > 1),
    };
    let trees = Trees::new(forest, Format::Sklearn, habits);

    let rows = Batch::Columns(answer.tensors);
    let outputs: Vec<_> = metadata
        .outputs
        .iter()
        .map(|output| output.name.clone())
        .collect();
    let theirs = worker
        .call(&super::request(&rows, metadata, &outputs)?)?
        .tensors;
    let ours = trees.predict(&rows, metadata, &outputs)?;
    match ours
        .iter()
        .zip(&theirs)
        .find(|(ours, theirs)| !agree(ours, theirs))
    {
        Some((Tensor { name, .. }, _)) => Err(Error::model(format!(
            "its `{name}` differs on proa's own evaluator"
        ))),
        None => Ok(trees),
    }
}

fn agree(ours: &Tensor, theirs: &Tensor) -> bool {
    let is_close = |at| match (ours.data.number(at), theirs.data.number(at)) {
        (Some(one), Some(other)) => (one - other).abs() <= TOLERANCE * other.abs().max(1.0),
        _ => false,
    };
    ours.shape == theirs.shape && (ours.data == theirs.data || (0..ours.data.len()).all(is_close))
}
