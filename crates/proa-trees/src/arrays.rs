//! Ensembles given as plain arrays, in the shape that scikit-learn keeps them.

use serde::Deserialize;

use crate::Categorical;

/// A row's margins are `base + scale × leaf`, summed over the trees in `f64`, and then divided by
/// the number of trees if `mean`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ensemble {
    pub features: usize,
    #[serde(default)]
    pub names: Option<Vec<String>>,
    #[serde(default)]
    pub categorical: Vec<Categorical>,
    /// Whether inputs are rounded to `f32` before they meet the thresholds. Only
    /// HistGradientBoosting does not do so.
    pub f32_inputs: bool,
    /// One for each margin; zeros for a forest.
    pub base: Vec<f64>,
    /// GradientBoosting's learning rate; otherwise 1.
    pub scale: f64,
    pub mean: bool,
    pub link: Link,
    /// Whether the link gives probabilities: one for each class, or with `Sigmoid` and one margin,
    /// that of the second of two.
    pub classifier: bool,
    pub trees: Vec<Tree>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    Identity,
    Sigmoid,
    /// The sigmoid of twice the margin, for GradientBoosting's exponential loss.
    DoubleSigmoid,
    Softmax,
    Exp,
}

/// Each array has an entry for each node, and node 0 is the root.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tree {
    /// The first margin that this tree's leaves add to.
    #[serde(default)]
    pub output: usize,
    /// Negative at a leaf.
    pub left: Vec<i32>,
    pub right: Vec<i32>,
    pub feature: Vec<i32>,
    /// A value at or below it goes left. JSON has no infinity, so `f64::MAX` stands for it.
    pub threshold: Vec<f64>,
    /// Non-zero where NaN goes left. If empty, NaN always goes right.
    #[serde(default)]
    pub missing_left: Vec<u8>,
    /// Row-major, the same number for each node: one, or one for each margin from `output` on.
    pub values: Vec<f64>,
    #[serde(default)]
    pub categories: Vec<CategorySplit>,
}

/// Replaces a node's threshold. A value that is in neither list goes where NaN goes.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CategorySplit {
    pub node: usize,
    pub left: Vec<u32>,
    pub right: Vec<u32>,
}
