//! The parts of XGBoost's document that prediction needs, and what other files are mistaken for it.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde::Deserialize;

use crate::Error;
use crate::ubjson::Reader;

#[derive(Deserialize)]
struct Document {
    learner: Learner,
}

#[derive(Deserialize)]
pub struct Learner {
    #[serde(default)]
    pub attributes: HashMap<String, String>,
    #[serde(default)]
    pub feature_names: Vec<String>,
    #[serde(default)]
    pub feature_types: Vec<String>,
    pub gradient_booster: Booster,
    pub learner_model_param: Shape,
    pub objective: Objective,
}

#[derive(Deserialize)]
pub struct Objective {
    pub name: String,
}

#[derive(Deserialize)]
pub struct Shape {
    pub base_score: String,
    pub num_class: String,
    pub num_feature: String,
    #[serde(default)]
    pub num_target: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Booster {
    pub name: String,
    pub model: Option<Model>,
    pub gbtree: Option<Box<Booster>>,
    pub weight_drop: Vec<f32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Model {
    pub trees: Vec<Tree>,
    pub tree_info: Vec<usize>,
    pub iteration_indptr: Vec<usize>,
    pub gbtree_model_param: Rounds,
    pub cats: Categories,
    pub weights: Vec<f32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rounds {
    pub num_parallel_tree: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Categories {
    pub enc: Vec<Encoding>,
}

/// Whole numbers, or with `offsets` the bytes of texts.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Encoding {
    pub offsets: Vec<usize>,
    pub values: Vec<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tree {
    pub left_children: Vec<i32>,
    pub right_children: Vec<i32>,
    pub split_indices: Vec<i64>,
    /// At a leaf, its value.
    #[serde(deserialize_with = "floats")]
    pub split_conditions: Vec<f32>,
    pub default_left: Vec<Flag>,
    pub split_type: Vec<u8>,
    pub categories: Vec<u32>,
    pub categories_nodes: Vec<usize>,
    pub categories_segments: Vec<usize>,
    pub categories_sizes: Vec<usize>,
    #[serde(deserialize_with = "floats")]
    pub base_weights: Vec<f32>,
    pub leaf_weights: Vec<f32>,
    pub tree_param: Leaves,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Leaves {
    pub size_leaf_vector: String,
}

/// Releases before 1.6 wrote booleans.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Flag {
    Number(u8),
    Bool(bool),
}

impl Flag {
    pub fn is_set(&self) -> bool {
        matches!(self, Self::Number(1..) | Self::Bool(true))
    }
}

/// Null is what `as_json` makes of NaN.
fn floats<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<f32>, D::Error> {
    let values = Vec::<Option<f32>>::deserialize(from)?.into_iter();
    let value = |one: Option<f32>| match one {
        Some(one) if one.abs() == f32::MAX => one * 2.0,
        other => other.unwrap_or(f32::NAN),
    };
    Ok(values.map(value).collect())
}

pub fn parse(file: &[u8]) -> Result<Learner, Error> {
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let document: Document = match file.trim_ascii_start() {
        [] => return Err(Error::corrupt("the file is empty")),
        [b'{', b'L' | b'l' | b'I' | b'U' | b'i' | b'#' | b'$', ..] => {
            Document::deserialize(&mut Reader::new(file)).map_err(misread)?
        }
        [b'{', ..] => serde_json::from_slice(file)
            .or_else(|_| serde_json::from_slice(&as_json(file)))
            .map_err(misread)?,
        other => return Err(mistaken(other)),
    };
    Ok(document.learner)
}

/// XGBoost writes `NaN` and `Infinity`, which JSON does not have.
fn as_json(file: &[u8]) -> Vec<u8> {
    // An open string must match too, or each of its quotes would start a search to the end.
    static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"?|NaN|Infinity"#).expect("the pattern is valid")
    });
    let replace = |found: &Captures| match &found[0] {
        b"NaN" => b"null".to_vec(),
        b"Infinity" => format!("{:e}", f32::MAX).into_bytes(),
        text => text.to_vec(),
    };
    TOKENS.replace_all(file, replace).into_owned()
}

fn misread(error: impl std::fmt::Display) -> Error {
    let error = error.to_string();
    if error.starts_with("missing field `learner`") {
        let help = "save the model with XGBoost's `save_model(\"model.json\")`";
        return Error::new("the file is JSON, but not a saved XGBoost model", help);
    }
    Error::corrupt(error)
}

fn mistaken(file: &[u8]) -> Error {
    let is_old = file.starts_with(b"binf")
        || file.starts_with(b"CONFIG-offset")
        || [&b"gbtree"[..], b"gblinear", b"dart"].iter().any(|name| {
            file[..file.len().min(256)]
                .windows(name.len())
                .any(|at| at == *name)
        });
    match file {
        [0x80, 2..=5, ..] => Error::new(
            "the file is a Python pickle, not a saved XGBoost model",
            "name it `model.joblib`, or load it and call `save_model(\"model.json\")`",
        ),
        _ if file.starts_with(b"[") || file.starts_with(b"booster[") => Error::new(
            "the file is a dump of XGBoost's trees, which lacks the objective and the base score",
            "use `save_model(\"model.json\")` instead of `dump_model`",
        ),
        _ if is_old => Error::new(
            "the file is in XGBoost's old binary format",
            "convert it with XGBoost 3.0 or older: \
             `xgboost.Booster(model_file=\"model.bst\").save_model(\"model.json\")`",
        ),
        _ => Error::corrupt("it is neither JSON nor UBJSON"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_string_is_passed_over_whole() {
        assert_eq!(as_json(br#"[NaN, "NaN\"NaN"#), br#"[null, "NaN\"NaN"#);
    }
}
