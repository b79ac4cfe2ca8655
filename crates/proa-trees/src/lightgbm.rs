//! Reads LightGBM's text format.

use std::collections::HashMap;
use std::str::FromStr;

use crate::layout::{Builder, Source, Test};
use crate::link::Link;
use crate::walk::Arithmetic;
use crate::{Categorical, Error, Facts, Forest, Label};

/// The `key=value` lines of the header, or of one tree.
struct Section<'a>(HashMap<&'a str, &'a str>);

impl<'a> Section<'a> {
    fn new(text: &'a str) -> Self {
        let pair = |line: &'a str| line.split_once('=').unwrap_or((line, ""));
        Self(text.lines().map(str::trim).map(pair).collect())
    }

    fn text(&self, key: &str) -> &'a str {
        self.0.get(key).copied().unwrap_or_default()
    }

    fn one<T: FromStr>(&self, key: &str) -> Result<T, Error> {
        let fault = |_| Error::corrupt(format!("`{key}` is missing or not a number"));
        self.text(key).parse().map_err(fault)
    }

    fn list<T: FromStr>(&self, key: &str) -> Result<Vec<T>, Error> {
        let fault = |_| Error::corrupt(format!("`{key}` holds what is not a number"));
        let words = self.text(key).split_ascii_whitespace();
        words.map(|word| word.parse().map_err(fault)).collect()
    }
}

pub fn read(text: &str) -> Result<Forest, Error> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if text.starts_with('{') {
        return Err(Error::new(
            "the file is JSON, which LightGBM cannot load either",
            "use `save_model(\"model.txt\")` instead of `dump_model`",
        ));
    }
    if !text.starts_with("tree") {
        let help = "save the model with `booster.save_model(\"model.txt\")`";
        return Err(Error::new("the file is not a saved LightGBM model", help));
    }
    let parts = text.split_once("\nend of trees");
    let (body, trailer) = parts.ok_or(Error::corrupt("it ends before `end of trees`"))?;
    let mut sections = body.split("\nTree=").map(Section::new);
    let header = sections.next().expect("a split has a first part");
    let features = header.one::<usize>("max_feature_idx")?.saturating_add(1);
    let margins: usize = header.one("num_tree_per_iteration")?;
    let mut builder = Builder::new(features, margins)?;
    let mut facts = Facts {
        features,
        ..Facts::default()
    };
    let link = read_objective(header.text("objective"), margins, &mut facts)?;
    let mut trees = 0;
    for section in sections {
        let tree = Tree::read(&section)?;
        let count = tree.thresholds.len() + tree.leaves.len();
        let mut unread = tree.set_words.len();
        builder.tree(trees % margins, count, |at| tree.node(at, &mut unread))?;
        trees += 1;
    }
    let names = header.text("feature_names").split(' ').map(str::to_owned);
    let names: Vec<_> = names.collect();
    let is_made_up = |(at, name): (usize, &String)| *name == format!("Column_{at}");
    facts.names = (!names.iter().enumerate().all(is_made_up)).then_some(names);
    add_categories(&header, trailer, &mut facts);
    let is_mean = header.0.contains_key("average_output");
    let rounds = (trees / margins).max(1);
    Ok(Forest {
        facts: facts.checked()?,
        layout: builder.finish(),
        sweep: Default::default(),
        arithmetic: Arithmetic::Lightgbm,
        base: vec![0.0; margins],
        weights: Vec::new(),
        divisor: if is_mean { rounds as f64 } else { 1.0 },
        link,
    })
}

/// The line is a name and its settings, such as `binary sigmoid:1`.
fn read_objective(line: &str, margins: usize, facts: &mut Facts) -> Result<Link, Error> {
    let words: Vec<_> = line.split_ascii_whitespace().collect();
    let name = words.first().copied().unwrap_or("custom");
    let sigmoid = || {
        let factor = words.iter().find_map(|word| word.strip_prefix("sigmoid:"));
        let factor = factor.and_then(|factor| factor.parse().ok());
        factor
            .map(Link::Sigmoid)
            .ok_or(Error::corrupt("its objective lacks `sigmoid`"))
    };
    facts.classes = match name {
        "binary" if margins == 1 => Some(2),
        "multiclass" | "multiclassova" if margins > 1 => Some(margins),
        _ => None,
    };
    Ok(match name {
        "regression" | "regression_l1" | "huber" | "fair" | "quantile" | "mape"
            if words.contains(&"sqrt") =>
        {
            Link::SignedSquare
        }
        "regression" | "regression_l1" | "huber" | "fair" | "quantile" | "mape" | "lambdarank"
        | "rank_xendcg" => Link::Identity,
        "poisson" | "gamma" | "tweedie" => Link::Exp,
        "binary" | "multiclassova" => sigmoid()?,
        "multiclass" => Link::Softmax,
        "cross_entropy" => Link::Sigmoid(1.0),
        "cross_entropy_lambda" => Link::Softplus,
        "custom" => {
            let warning = "the objective was custom, so predictions are raw scores, as in LightGBM";
            facts.warnings.push(warning.into());
            Link::Identity
        }
        _ => return Err(Error::objective(name)),
    })
}

/// The file lists the labels of a data frame's categorical columns, but not which columns they were.
fn add_categories(header: &Section, trailer: &str, facts: &mut Facts) {
    let after = |prefix: &str| {
        trailer
            .lines()
            .find_map(|line| line.trim().strip_prefix(prefix))
    };
    let declared = after("[categorical_feature:").unwrap_or_default();
    let declared = declared
        .split([',', ']'])
        .filter_map(|at| at.trim().parse().ok());
    // A number's entry is a range in brackets, and an unused feature's is `none`.
    let infos = header.text("feature_infos").split(' ').enumerate();
    let used = infos.filter(|(_, info)| info.starts_with(|c: char| c == '-' || c.is_ascii_digit()));
    let mut features: Vec<usize> = declared.chain(used.map(|(at, _)| at)).collect();
    features.sort_unstable();
    features.dedup();
    let lists = after("pandas_categorical:").map(serde_json::from_str::<Option<Vec<Vec<Label>>>>);
    let mut lists = lists.and_then(Result::ok).flatten().unwrap_or_default();
    if !lists.is_empty() && lists.len() != features.len() {
        lists.clear();
        facts.needs_codes = true;
        let warning =
            "the file does not say which features its categories belong to, so send codes";
        facts.warnings.push(warning.into());
    }
    let mut lists = lists.into_iter();
    let categorical = |feature| Categorical {
        feature,
        labels: lists.next(),
    };
    facts.categorical = features.into_iter().map(categorical).collect();
}

struct Tree {
    features: Vec<i64>,
    /// At a categorical split, the number of its set.
    thresholds: Vec<f64>,
    /// Bit 0: categorical. Bit 1: missing goes left. Bits 2 and 3: nothing, zero or NaN is missing.
    decisions: Vec<u8>,
    /// A negative child is the complement of a leaf's number.
    children: [Vec<i32>; 2],
    leaves: Vec<f64>,
    set_starts: Vec<usize>,
    set_words: Vec<u32>,
}

impl Tree {
    fn read(section: &Section) -> Result<Self, Error> {
        if section.text("is_linear") == "1" {
            return Err(Error::needs_python(
                "the model was trained with `linear_tree`, which is not supported",
            ));
        }
        Ok(Self {
            features: section.list("split_feature")?,
            thresholds: section.list("threshold")?,
            decisions: section.list("decision_type")?,
            children: [section.list("left_child")?, section.list("right_child")?],
            leaves: section.list("leaf_value")?,
            set_starts: section.list("cat_boundaries")?,
            set_words: section.list("cat_threshold")?,
        })
    }

    /// The splits come first, and then the leaves.
    fn node(&self, at: usize, unread: &mut usize) -> Option<Source> {
        let splits = self.thresholds.len();
        let Some(&threshold) = self.thresholds.get(at) else {
            return Some(Source::Leaf(vec![self.leaves[at - splits]]));
        };
        let child = |side: usize| match *self.children[side].get(at)? {
            leaf @ ..0 => Some(splits as i64 + i64::from(!leaf)),
            split => Some(split.into()),
        };
        let decision = *self.decisions.get(at)?;
        let default_left = decision & 2 != 0;
        let (test, missing_left) = match (decision & 1, decision >> 2 & 3) {
            (1, _) => (self.set(threshold as usize, unread)?, false),
            // Where nothing was missing in training, NaN is read as zero.
            (_, 0) => (Test::AtMost(threshold), 0.0 <= threshold),
            (_, 1) => (Test::AtMostUnlessZero(threshold), default_left),
            _ => (Test::AtMost(threshold), default_left),
        };
        Some(Source::Split {
            feature: *self.features.get(at)?,
            children: [child(0)?, child(1)?],
            missing_left,
            test,
        })
    }

    /// `unread` counts down the words, since splits that shared them would take quadratic time.
    fn set(&self, number: usize, unread: &mut usize) -> Option<Test> {
        let (start, end) = (
            self.set_starts.get(number)?,
            self.set_starts.get(number + 1)?,
        );
        let words = self.set_words.get(*start..*end)?;
        *unread = unread.checked_sub(words.len())?;
        let is_member = |code: &usize| words[code / 32] >> (code % 32) & 1 == 1;
        let codes = (0..words.len() * 32).filter(is_member).map(u32::try_from);
        Some(Test::Among {
            codes: codes.collect::<Result<_, _>>().ok()?,
            go_left: true,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_cannot_share_a_set() {
        let read_with = |sets: &str| {
            read(&format!(
                "tree\nnum_tree_per_iteration=1\nmax_feature_idx=0\nfeature_names=a\nTree=0
                split_feature=0 0\nthreshold={sets}\ndecision_type=1 1
                left_child=1 -1\nright_child=-2 -3\nleaf_value=1 2 3
                cat_boundaries=0 2 3\ncat_threshold=1 1 1\nend of trees"
            ))
        };
        assert!(read_with("0 1").is_ok());
        assert!(read_with("0 0").unwrap_err().message.contains("cut short"));
    }
}
