//! What the fuzz targets share.

mod pipeline;

use std::path::PathBuf;

use libfuzzer_sys::fuzzer_mutate;
pub use pipeline::run_pipeline;
use proa_api::document;
use serde_json::{Value, json};

/// A LightGBM classifier of a number, `a`, and a category, `b`.
pub const MODEL: &str = "tree
num_tree_per_iteration=1
max_feature_idx=1
objective=binary sigmoid:1
feature_names=a b
feature_infos=[0:1] 0:1
Tree=0
split_feature=0 1
threshold=0.5 0
decision_type=2 1
left_child=1 -1
right_child=-2 -3
leaf_value=1 2 3
cat_boundaries=0 1
cat_threshold=1
end of trees
pandas_categorical:[[\"x\", \"y\"]]
";

/// A place in the folder that scripts/fuzz makes and removes.
pub fn scratch(name: &str) -> PathBuf {
    std::env::temp_dir().join(name)
}

/// An input's first `N` parts. The last takes the rest, and absent ones are empty.
pub fn parts<const N: usize>(text: &str) -> [&str; N] {
    let mut parts = text.splitn(N, '\u{1}');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

/// Mostly changes one value of a YAML or JSON document, since most changed bytes only break its
/// syntax.
pub fn mutate_document(data: &mut [u8], size: usize, most: usize, seed: u32) -> usize {
    let mut dice = Dice(seed.into());
    let parsed = || document::parse(str::from_utf8(&data[..size]).ok()?).ok();
    let documents = (dice.below(8) > 0).then(parsed).flatten();
    let documents = documents.iter().flatten();
    let mut values: Vec<_> = documents.map(|one| one.to_value()).collect();
    if values.is_empty() {
        return fuzzer_mutate(data, size, most);
    }
    let chosen = dice.below(values.len());
    change(&mut values[chosen], &mut dice);
    let texts: Vec<_> = values.iter().map(Value::to_string).collect();
    let text = texts.join("\n---\n");
    if text.len() > most {
        return fuzzer_mutate(data, size, most);
    }
    data[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}

fn change(document: &mut Value, dice: &mut Dice) {
    let mut places = Vec::new();
    list_places(document, String::new(), &mut places);
    let [place, source] = [(); 2].map(|()| &places[dice.below(places.len())]);
    let other = document.pointer(source).cloned().unwrap_or_default();
    let edges = [0, 1, -1, 65_536, i32::MAX.into(), i64::MAX, i64::MIN];
    let edge = edges[dice.below(edges.len())];
    let value = document.pointer_mut(place).expect("the place was listed");
    match (dice.below(8), value) {
        (0, value) => *value = other,
        (1, value) => *value = json!([null, true, "", [], {}, 1e300, edge])[dice.below(7)].take(),
        (2, value @ Value::String(_)) => *value = edge.to_string().into(),
        (_, Value::String(text)) => {
            let mut bytes = [text.as_bytes(), &[0; 32]].concat();
            let size = fuzzer_mutate(&mut bytes, text.len(), text.len() + 32);
            *text = String::from_utf8_lossy(&bytes[..size]).into();
        }
        (..5, Value::Array(items)) => items.insert(dice.below(items.len() + 1), other),
        (_, Value::Array(items)) => items.truncate(dice.below(items.len() + 1)),
        (..5, Value::Object(fields)) => {
            fields.insert(source.rsplit('/').next().unwrap_or_default().into(), other);
        }
        (_, Value::Object(fields)) => fields.retain(|_, _| dice.below(4) > 0),
        (..5, value) => *value = edge.into(),
        (_, value) => *value = dice.below(8).into(),
    }
}

fn list_places(value: &Value, pointer: String, places: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        list_places(item, format!("{pointer}/{index}"), places);
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        let key = key.replace('~', "~0").replace('/', "~1");
        list_places(field, format!("{pointer}/{key}"), places);
    }
    places.push(pointer);
}

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }
}
