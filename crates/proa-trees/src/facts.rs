//! What a caller must know of a model to feed it and to describe it.

use serde::Deserialize;

use crate::Error;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Facts {
    /// Values in a row; at least one.
    pub features: usize,
    /// One for each feature, if training recorded real ones. LightGBM has replaced spaces by `_`.
    pub names: Option<Vec<String>>,
    /// The features whose values are codes, in ascending order.
    pub categorical: Vec<Categorical>,
    /// Whether there were labels that the file does not assign to features.
    pub needs_codes: bool,
    /// The number of classes, if the model is a classifier with one label for each row.
    pub classes: Option<usize>,
    /// Whether every result is exactly an `f32`, as XGBoost's are.
    pub single_precision: bool,
    /// What whoever serves the model should be told once.
    pub warnings: Vec<String>,
}

impl Facts {
    pub(crate) fn checked(self) -> Result<Self, Error> {
        let named = self.names.as_ref().map_or(self.features, Vec::len);
        if named != self.features {
            let features = self.features;
            let fault = format!("it has {named} names for {features} features");
            return Err(Error::corrupt(fault));
        }
        if self
            .categorical
            .iter()
            .any(|one| one.feature >= self.features)
        {
            return Err(Error::corrupt("an unknown feature is marked categorical"));
        }
        Ok(self)
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Categorical {
    pub feature: usize,
    /// The labels seen in training, if recorded. A label's code is its position.
    #[serde(default)]
    pub labels: Option<Vec<Label>>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Label {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}
