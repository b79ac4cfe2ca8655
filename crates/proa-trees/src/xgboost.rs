//! Reads XGBoost's saved models, from release 1.0 on.

mod document;

use crate::layout::{Builder, Source, Test};
use crate::link::Link;
use crate::walk::Arithmetic;
use crate::{Categorical, Error, Facts, Forest, Label};
use document::{Booster, Encoding, Learner, Model, Tree};

type ToMargin = fn(f32) -> f32;

pub fn read(file: &[u8]) -> Result<Forest, Error> {
    let learner = document::parse(file)?;
    let shape = &learner.learner_model_param;
    let features = count("num_feature", &shape.num_feature)?;
    let classes = count("num_class", &shape.num_class)?;
    let margins = classes.max(count("num_target", &shape.num_target)?).max(1);
    let mut builder = Builder::new(features, margins)?;
    let objective = learner.objective.name.as_str();
    let (link, to_margin) = objective_of(objective)?;
    let mut base = base_scores(&shape.base_score, margins)?;
    base.iter_mut()
        .for_each(|one| *one = f64::from(to_margin(*one as f32)));

    let booster = &learner.gradient_booster;
    let model = model_of(booster)?;
    let trees = trees_in_use(&learner, model, margins)?;
    for (at, tree) in model.trees[..trees].iter().enumerate() {
        let output = model.tree_info.get(at);
        let output = *output.ok_or(Error::corrupt("`tree_info` is cut short"))?;
        let weight = booster.weight_drop.get(at).copied().unwrap_or(1.0);
        let mut unread = tree.leaf_weights.len() + tree.base_weights.len() + tree.categories.len();
        builder.tree(output, tree.left_children.len(), |at| {
            node(tree, at, weight, &mut unread)
        })?;
    }
    let weights = match booster.name.as_str() {
        "gblinear" => linear_weights(&model.weights, features, &mut base)?,
        _ => Vec::new(),
    };
    let mut facts = Facts {
        features,
        names: Some(learner.feature_names.clone()).filter(|names| !names.is_empty()),
        classes: match objective {
            "binary:logistic" if margins == 1 => Some(2),
            "multi:softprob" | "multi:softmax" if margins > 1 => Some(margins),
            _ => None,
        },
        single_precision: true,
        ..Facts::default()
    };
    add_categories(&learner, model, &mut facts);
    Ok(Forest {
        facts: facts.checked()?,
        layout: builder.finish(),
        sweep: Default::default(),
        arithmetic: Arithmetic::Xgboost,
        base,
        weights,
        divisor: 1.0,
        link,
    })
}

/// XGBoost writes its counts as text, and leaves out those that a release did not have.
fn count(key: &str, text: &str) -> Result<usize, Error> {
    if text.is_empty() {
        return Ok(0);
    }
    let fault = |_| Error::corrupt(format!("`{key}` is not a count"));
    text.parse().map_err(fault)
}

/// The link, and what turns the saved base score into a margin.
fn objective_of(name: &str) -> Result<(Link, ToMargin), Error> {
    let same = |score| score;
    let logit = |score: f32| -(1.0 / score - 1.0).ln();
    Ok(match name {
        "reg:squarederror"
        | "reg:linear"
        | "reg:squaredlogerror"
        | "reg:pseudohubererror"
        | "reg:absoluteerror"
        | "reg:quantileerror"
        | "binary:logitraw"
        | "rank:pairwise"
        | "rank:ndcg"
        | "rank:map" => (Link::Identity, same),
        "reg:logistic" | "binary:logistic" => (Link::Sigmoid(1.0), logit),
        "count:poisson" | "reg:gamma" | "reg:tweedie" | "survival:cox" | "survival:aft" => {
            (Link::Exp, f32::ln)
        }
        "binary:hinge" => (Link::Hinge, same),
        "multi:softprob" => (Link::Softmax, same),
        "multi:softmax" => (Link::Argmax, same),
        _ => return Err(Error::objective(name)),
    })
}

/// One number for all outputs, or since release 3.1 a list with one for each.
fn base_scores(text: &str, margins: usize) -> Result<Vec<f64>, Error> {
    let scores = text.trim_matches(['[', ']']).split(',');
    let scores: Result<Vec<f32>, _> = scores.map(|score| score.trim().parse()).collect();
    match scores.as_deref() {
        Ok([score]) => Ok(vec![f64::from(*score); margins]),
        Ok(scores) if scores.len() == margins => Ok(scores.iter().map(|&s| s.into()).collect()),
        _ => Err(Error::corrupt("`base_score` does not match its outputs")),
    }
}

fn model_of(booster: &Booster) -> Result<&Model, Error> {
    let model = match booster.name.as_str() {
        "gbtree" | "gblinear" => booster.model.as_ref(),
        "dart" => booster
            .gbtree
            .as_ref()
            .and_then(|inner| inner.model.as_ref()),
        other => {
            let message = format!("the booster `{other}` is not supported");
            return Err(Error::new(message, "train with gbtree, dart or gblinear"));
        }
    };
    model.ok_or(Error::corrupt("its booster has no `model`"))
}

/// An early-stopped model keeps the rounds after its best, which its estimator does not use.
fn trees_in_use(learner: &Learner, model: &Model, margins: usize) -> Result<usize, Error> {
    let all = model.trees.len();
    let Some(best) = learner.attributes.get("best_iteration") else {
        return Ok(all);
    };
    let rounds = count("best_iteration", best)?.saturating_add(1);
    if !model.iteration_indptr.is_empty() {
        return Ok(model
            .iteration_indptr
            .get(rounds)
            .map_or(all, |end| all.min(*end)));
    }
    let parallel = count(
        "num_parallel_tree",
        &model.gbtree_model_param.num_parallel_tree,
    )?;
    Ok(all.min(
        rounds
            .saturating_mul(margins)
            .saturating_mul(parallel.max(1)),
    ))
}

/// `unread` counts down the tree's weights and categories. Nodes that shared them could make a
/// small file fill memory.
fn node(tree: &Tree, at: usize, weight: f32, unread: &mut usize) -> Option<Source> {
    let (left, right) = (tree.left_children[at], *tree.right_children.get(at)?);
    if left < 0 {
        let width = count("size_leaf_vector", &tree.tree_param.size_leaf_vector).ok()?;
        if width > 1 {
            *unread = unread.checked_sub(width)?;
        }
        let values = match width {
            0 | 1 => tree.split_conditions.get(at..=at),
            _ if tree.leaf_weights.is_empty() => tree.base_weights.chunks_exact(width).nth(at),
            _ => tree
                .leaf_weights
                .chunks_exact(width)
                .nth(right.try_into().ok()?),
        };
        let values = values?.iter().map(|value| f64::from(value * weight));
        return Some(Source::Leaf(values.collect()));
    }
    let test = if tree.split_type.get(at).is_some_and(|kind| *kind == 1) {
        let set = tree.categories_nodes.binary_search(&at).ok()?;
        let codes = tree.categories.get(*tree.categories_segments.get(set)?..)?;
        let codes = codes.get(..*tree.categories_sizes.get(set)?)?;
        *unread = unread.checked_sub(codes.len())?;
        Test::Among {
            codes: codes.to_vec(),
            go_left: false,
        }
    } else {
        Test::Below((*tree.split_conditions.get(at)?).into())
    };
    Some(Source::Split {
        feature: *tree.split_indices.get(at)?,
        children: [left, right].map(i64::from),
        missing_left: tree.default_left.get(at)?.is_set(),
        test,
    })
}

/// The file has a row for each feature, and then the biases.
fn linear_weights(saved: &[f32], features: usize, base: &mut [f64]) -> Result<Vec<f64>, Error> {
    let margins = base.len();
    if saved.len() != (features + 1) * margins {
        return Err(Error::corrupt("`weights` does not match its features"));
    }
    for (base, bias) in base.iter_mut().zip(&saved[features * margins..]) {
        *base = f64::from(*base as f32 + bias);
    }
    let row = |margin| saved.iter().skip(margin).step_by(margins).take(features);
    Ok((0..margins).flat_map(row).map(|&one| one.into()).collect())
}

fn add_categories(learner: &Learner, model: &Model, facts: &mut Facts) {
    let types = learner.feature_types.iter().enumerate();
    for (feature, _) in types.filter(|(_, kind)| *kind == "c") {
        let labels = model.cats.enc.get(feature).and_then(labels_of);
        if labels.is_none() {
            let name = learner.feature_names.get(feature);
            let name = name.cloned().unwrap_or(feature.to_string());
            facts.warnings.push(format!(
                "the file does not hold the categories of feature {name} whole, so send their codes"
            ));
        }
        facts.categorical.push(Categorical { feature, labels });
    }
}

/// XGBoost counts a label's characters where it means bytes, and so cuts the text short if any is
/// not ASCII. No label can then be trusted.
fn labels_of(encoding: &Encoding) -> Option<Vec<Label>> {
    if encoding.values.is_empty() {
        return None;
    }
    if encoding.offsets.is_empty() {
        return Some(
            encoding
                .values
                .iter()
                .copied()
                .map(Label::Integer)
                .collect(),
        );
    }
    let ascii = |value: &i64| {
        u8::try_from(*value)
            .ok()
            .filter(u8::is_ascii)
            .map(char::from)
    };
    let text: String = encoding.values.iter().map(ascii).collect::<Option<_>>()?;
    let label = |ends: &[usize]| Some(Label::Text(text.get(ends[0]..ends[1])?.to_owned()));
    encoding.offsets.windows(2).map(label).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nodes_cannot_share_their_weights_or_categories() {
        let read_with = |leaf_weights: usize, categories: usize| {
            let tree = json!({
                "left_children": [1, 3, -1, -1, -1], "right_children": [2, 4, 0, 0, 0],
                "split_indices": [0, 0], "default_left": [0, 0], "split_type": [1, 1],
                "categories": vec![1; categories], "categories_nodes": [0, 1],
                "categories_segments": [0, 0], "categories_sizes": [2, 2],
                "leaf_weights": vec![1; leaf_weights], "tree_param": {"size_leaf_vector": "2"},
            });
            let file = json!({"learner": {
                "objective": {"name": "reg:squarederror"},
                "learner_model_param": {"base_score": "0", "num_class": "2", "num_feature": "1"},
                "gradient_booster": {"name": "gbtree", "model": {"tree_info": [0], "trees": [tree]}},
            }});
            read(file.to_string().as_bytes())
        };
        assert!(read_with(6, 4).is_ok());
        for refused in [read_with(2, 4), read_with(6, 2)] {
            assert!(refused.unwrap_err().message.contains("cut short"));
        }
    }
}
