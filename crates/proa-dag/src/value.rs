//! The values that tasks pass, and their types.
//!
//! Values are shared, not copied, on their way through groups, so that a loop's cost does not
//! grow with the size of its inputs.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use proa_api::pipelines::{Artifact, Values};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// The largest whole number that a double holds exactly.
const MOST_EXACT: f64 = 9_007_199_254_740_991.0;

const MOST_COPIED: usize = 256 << 20;

/// The declared type of a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
    Integer,
    Double,
    Boolean,
    List,
    Struct,
    FinalStatus,
    TaskConfig,
    /// An input artifact of a whole pipeline, given by its URI.
    Artifact,
}

/// As Python spells it.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::String => "str",
            Self::Integer => "int",
            Self::Double => "float",
            Self::Boolean => "bool",
            Self::List => "list",
            Self::Struct => "dict",
            Self::FinalStatus => "PipelineTaskFinalStatus",
            Self::TaskConfig => "TaskConfig",
            Self::Artifact => "Artifact",
        })
    }
}

impl Kind {
    pub(crate) fn fits(self, value: &Value) -> bool {
        match self {
            Self::String | Self::Artifact => value.is_string(),
            Self::Integer => value.is_i64() || value.is_u64() || whole(value).is_some(),
            Self::Double => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::List => value.is_array(),
            Self::Struct | Self::FinalStatus | Self::TaskConfig => value.is_object(),
        }
    }

    /// What `text` means as this type. Only a string keeps the space around it.
    pub(crate) fn read(self, text: &str) -> Option<Value> {
        let word = text.trim();
        let value = match self {
            Self::String | Self::Artifact => text.into(),
            Self::Integer | Self::Double => number(word)?,
            Self::Boolean if word == "1" || word.eq_ignore_ascii_case("true") => true.into(),
            Self::Boolean if word == "0" || word.eq_ignore_ascii_case("false") => false.into(),
            _ => check_maps(word.as_bytes())
                .ok()
                .and_then(|()| serde_json::from_str(word).ok())?,
        };
        self.fits(&value).then(|| tidy(value))
    }

    /// The value as this type. Loop items and f-strings arrive with no reliable type.
    pub(crate) fn convert(self, value: Arc<Value>) -> Result<Arc<Value>, String> {
        if self.fits(&value) {
            return Ok(value);
        }
        let converted = match &*value {
            Value::String(text) => self.read(text),
            other => (self == Self::String).then(|| text(other).into()),
        };
        converted.map(Arc::new).ok_or_else(|| self.misfit(&value))
    }

    pub(crate) fn misfit(self, value: &Value) -> String {
        let excess = value
            .as_str()
            .and_then(|text| check_maps(text.as_bytes()).err());
        excess.unwrap_or_else(|| format!("{} is not of type `{self}`", brief(value)))
    }

    pub(crate) fn help(self) -> &'static str {
        match self {
            Self::String => "give text, in quotes",
            Self::Integer => "give a whole number, such as `3`",
            Self::Double => "give a number, such as `0.01`",
            Self::Boolean => "give `true` or `false`",
            Self::List => r#"give a JSON list, such as `[1, "a"]`"#,
            Self::Struct | Self::FinalStatus | Self::TaskConfig => {
                r#"give a JSON object, such as `{"a": 1}`"#
            }
            Self::Artifact => "give the artifact's URI or absolute path",
        }
    }
}

pub(crate) fn number(word: &str) -> Option<Value> {
    let exact = (word.parse::<i64>().map(Value::from)).or(word.parse::<u64>().map(Value::from));
    exact
        .ok()
        .or_else(|| serde_json::Number::from_f64(word.parse().ok()?).map(Value::Number))
}

fn whole(value: &Value) -> Option<i64> {
    let double = value.as_f64()?;
    (double.fract() == 0.0 && double.abs() <= MOST_EXACT).then_some(double as i64)
}

/// The compiler stores every number as a double; this gives whole ones back.
pub(crate) fn tidy(mut value: Value) -> Value {
    match &mut value {
        Value::Array(items) => items.iter_mut().for_each(|item| *item = tidy(item.take())),
        Value::Object(fields) => fields.values_mut().for_each(|it| *it = tidy(it.take())),
        other => {
            if let Some(whole) = whole(other) {
                *other = whole.into();
            }
        }
    }
    value
}

/// A value as a command sees it: no exponents, compact JSON, and nothing for null.
pub(crate) fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            Some(double) => double.to_string().into(),
            None => number.to_string().into(),
        },
        other => other.to_string().into(),
    }
}

/// The start of a value, for a message.
pub(crate) fn brief(value: &Value) -> String {
    format!("`{}`", shorten(&value.to_string()))
}

pub(crate) fn shorten(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// Whether any string in the value, or any key, holds `part`.
pub(crate) fn mentions(value: &Value, part: &str) -> bool {
    match value {
        Value::String(text) => text.contains(part),
        Value::Array(items) => items.iter().any(|item| mentions(item, part)),
        Value::Object(fields) => fields
            .iter()
            .any(|(key, field)| key.contains(part) || mentions(field, part)),
        _ => false,
    }
}

/// About how much memory a value takes.
pub(crate) fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => fields.iter().map(|(key, it)| key.len() + weight(it)).sum(),
            _ => 0,
        }
}

/// Counts copies of values, since a small file can name a large value very often.
#[derive(Default)]
pub(crate) struct Copies(Cell<usize>);

impl Copies {
    pub fn count(&self, value: &Value) -> Result<(), Gap> {
        self.check()?;
        self.0.set(self.0.get() + weight(value));
        self.check()
    }

    pub fn check(&self) -> Result<(), Gap> {
        if self.0.get() <= MOST_COPIED {
            return Ok(());
        }
        let most = MOST_COPIED >> 20;
        Err(Gap::Wrong(format!(
            "counted once for each use, the values pass {most} MiB; pass large data as an artifact"
        )))
    }
}

/// A list's items; none for anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn without_nulls(mut map: Value) -> Value {
    if let Some(fields) = map.as_object_mut() {
        fields.retain(|_, field| !field.is_null());
    }
    map
}

/// One field of a dict, which may still be JSON text.
pub(crate) fn field(value: &Value, key: &str) -> Result<Value, Gap> {
    let found = match value {
        Value::String(text) => Kind::Struct.read(text).and_then(|it| it.get(key).cloned()),
        other => other.get(key).cloned(),
    };
    found.ok_or_else(|| Gap::Wrong(format!("{} has no field `{key}`", brief(value))))
}

pub(crate) fn digest(value: &Value) -> String {
    hex::encode(&Sha256::digest(value.to_string())[..16])
}

/// Why there is no value.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Gap {
    /// Its producer gave none, so a default may stand in.
    Absent(String),
    Wrong(String),
}

impl From<Gap> for String {
    fn from(gap: Gap) -> Self {
        let (Gap::Absent(why) | Gap::Wrong(why)) = gap;
        why
    }
}

pub(crate) type Found = Result<Arc<Value>, Gap>;

/// [`Values`] that are cheap to clone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bag {
    pub parameters: BTreeMap<String, Arc<Value>>,
    pub artifacts: BTreeMap<String, Arc<[Artifact]>>,
}

impl Bag {
    pub fn parameter(&self, name: &str) -> Found {
        let value = self.parameters.get(name).cloned();
        value.ok_or_else(|| Gap::Absent(format!("`{name}` has no value")))
    }
}

impl From<Values> for Bag {
    fn from(values: Values) -> Self {
        let (parameters, artifacts) = (values.parameters.into_iter(), values.artifacts.into_iter());
        Self {
            parameters: parameters.map(|(name, it)| (name, it.into())).collect(),
            artifacts: artifacts.map(|(name, it)| (name, it.into())).collect(),
        }
    }
}

impl From<Bag> for Values {
    fn from(bag: Bag) -> Self {
        let (parameters, artifacts) = (bag.parameters.into_iter(), bag.artifacts.into_iter());
        Self {
            parameters: parameters
                .map(|(name, value)| (name, Arc::unwrap_or_clone(value)))
                .collect(),
            artifacts: artifacts.map(|(name, it)| (name, it.to_vec())).collect(),
        }
    }
}

/// Once it is read, a small map takes a hundred times the room of its JSON.
pub(crate) fn check_maps(json: &[u8]) -> Result<(), String> {
    const MOST_MAPS: usize = 250_000;
    let (mut maps, mut is_quoted, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b'{' if !is_quoted => maps += 1,
            _ => {}
        }
    }
    match maps > MOST_MAPS {
        true => Err("it holds over 250,000 maps; pass that much as an artifact".into()),
        false => Ok(()),
    }
}
