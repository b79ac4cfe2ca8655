//! Ensembles given as plain arrays, in the shape that scikit-learn keeps them.

use serde::Deserialize;

use crate::layout::{Builder, Source, Test};
use crate::link::Link;
use crate::walk::Arithmetic;
use crate::{Categorical, Error, Facts, Forest};

/// A row's margins are `base + scale × leaf`, summed over the trees in `f64`, and then divided by
/// the number of trees if `mean`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ensemble {
    features: usize,
    #[serde(default)]
    names: Option<Vec<String>>,
    #[serde(default)]
    categorical: Vec<Categorical>,
    /// Whether inputs are rounded to `f32` before they meet the thresholds. Only
    /// HistGradientBoosting does not do so.
    f32_inputs: bool,
    /// One for each margin; zeros for a forest.
    base: Vec<f64>,
    /// GradientBoosting's learning rate; otherwise 1.
    scale: f64,
    mean: bool,
    link: NamedLink,
    /// Whether the link gives probabilities: one for each class, or with `Sigmoid` and one margin,
    /// that of the second of two.
    classifier: bool,
    #[serde(default)]
    trees: Vec<Tree>,
    /// A linear model's coefficients: a row for each margin.
    #[serde(default)]
    weights: Vec<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum NamedLink {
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
struct Tree {
    /// The first margin that this tree's leaves add to.
    #[serde(default)]
    output: usize,
    /// Negative at a leaf.
    left: Vec<i32>,
    right: Vec<i32>,
    feature: Vec<i32>,
    /// A value at or below it goes left. JSON has no infinity, so `f64::MAX` stands for it.
    threshold: Vec<f64>,
    /// Non-zero where NaN goes left. If empty, NaN always goes right.
    #[serde(default)]
    missing_left: Vec<u8>,
    /// Row-major, the same number for each node: one, or one for each margin from `output` on.
    values: Vec<f64>,
    /// In the order of their nodes.
    #[serde(default)]
    categories: Vec<CategorySplit>,
}

/// Replaces a node's threshold. A value that is in neither list goes where NaN goes.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct CategorySplit {
    node: usize,
    left: Vec<u32>,
    right: Vec<u32>,
}

pub fn read(ensemble: Ensemble) -> Result<Forest, Error> {
    let (features, margins) = (ensemble.features, ensemble.base.len());
    let mut builder = Builder::new(features, margins)?;
    if ![0, features * margins].contains(&ensemble.weights.len()) {
        return Err(Error::corrupt("its coefficients do not match its features"));
    }
    for tree in &ensemble.trees {
        let node = |at| tree.node(at, ensemble.scale);
        builder.tree(tree.output, tree.left.len(), node)?;
    }
    let link = match ensemble.link {
        NamedLink::Identity => Link::Identity,
        NamedLink::Sigmoid => Link::Sigmoid(1.0),
        NamedLink::DoubleSigmoid => Link::Sigmoid(2.0),
        NamedLink::Softmax => Link::Softmax,
        NamedLink::Exp => Link::Exp,
    };
    let facts = Facts {
        features,
        names: ensemble.names,
        categorical: ensemble.categorical,
        classes: ensemble.classifier.then_some(margins.max(2)),
        ..Facts::default()
    };
    Ok(Forest {
        facts: facts.checked()?,
        layout: builder.finish(),
        sweep: Default::default(),
        arithmetic: if ensemble.f32_inputs {
            Arithmetic::Narrowed
        } else {
            Arithmetic::Exact
        },
        base: ensemble.base,
        weights: ensemble.weights,
        divisor: if ensemble.mean {
            ensemble.trees.len().max(1) as f64
        } else {
            1.0
        },
        link,
    })
}

impl Tree {
    fn node(&self, at: usize, scale: f64) -> Option<Source> {
        if self.left[at] < 0 {
            let width = self.values.len() / self.left.len();
            let values = self.values[at * width..][..width].iter();
            return Some(Source::Leaf(values.map(|value| value * scale).collect()));
        }
        let missing_left = self.missing_left.get(at).is_some_and(|left| *left != 0);
        let split = self
            .categories
            .binary_search_by_key(&at, |split| split.node);
        let test = match split.map(|found| &self.categories[found]) {
            Ok(split) => Test::Among {
                codes: if missing_left {
                    &split.right
                } else {
                    &split.left
                }
                .clone(),
                go_left: !missing_left,
            },
            Err(_) => Test::AtMost(match *self.threshold.get(at)? {
                f64::MAX => f64::INFINITY,
                threshold => threshold,
            }),
        };
        Some(Source::Split {
            feature: (*self.feature.get(at)?).into(),
            children: [self.left[at].into(), (*self.right.get(at)?).into()],
            missing_left,
            test,
        })
    }
}
