//! Reads nested JSON arrays into a tensor's elements, with no tree of values in between, and
//! writes them back.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use proa_predict::Data;
use regex::bytes::{Captures, Regex};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::reply::Refusal;

/// Elements, in the narrowest of the kinds that holds them all.
pub struct Cells {
    pub data: Data,
    /// Whether numbers were written as text, since others were text.
    pub is_mixed: bool,
    /// The length of the arrays at each depth.
    lengths: Vec<Option<usize>>,
    /// The depth of the elements.
    depth: Option<usize>,
}

impl Default for Cells {
    fn default() -> Self {
        Self {
            data: Data::Bool(Vec::new()),
            is_mixed: false,
            lengths: Vec::new(),
            depth: None,
        }
    }
}

impl Cells {
    pub fn shape(&self) -> Vec<usize> {
        self.lengths.iter().flatten().copied().collect()
    }

    pub fn seed(&mut self) -> Nested<'_> {
        Nested {
            cells: self,
            depth: 0,
        }
    }

    fn number(&mut self, value: f64) {
        match &mut self.data {
            Data::F64(values) => return values.push(value),
            Data::Text(texts) if value.is_nan() => return texts.push(None),
            Data::Text(_) => return self.spell(value),
            _ => {}
        }
        let mut values = Vec::with_capacity(64);
        values.extend(
            (0..self.data.len())
                .filter_map(|at| self.data.number(at))
                .chain([value]),
        );
        self.data = Data::F64(values);
    }

    fn integer(&mut self, value: i64) {
        match &mut self.data {
            Data::Int(values) => values.push(value),
            Data::Bool(truths) => {
                let values = truths.iter().map(|truth| i64::from(*truth));
                self.data = Data::Int(values.chain([value]).collect());
            }
            Data::Text(_) => self.spell(value),
            _ => self.number(value as f64),
        }
    }

    fn truth(&mut self, value: bool) {
        match &mut self.data {
            Data::Bool(values) => values.push(value),
            Data::Text(_) => self.spell(value),
            _ => self.integer(value.into()),
        }
    }

    fn spell(&mut self, value: impl ToString) {
        self.is_mixed = true;
        self.text(value.to_string());
    }

    fn text(&mut self, value: String) {
        if let Data::Text(texts) = &mut self.data {
            return texts.push(Some(value));
        }
        let texts: Vec<_> = (0..self.data.len()).map(|at| self.data.text(at)).collect();
        self.is_mixed = texts.iter().any(Option::is_some);
        self.data = Data::Text(texts);
        self.text(value);
    }
}

impl<'de> Deserialize<'de> for Cells {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut cells = Self::default();
        cells.seed().deserialize(from).map(|()| cells)
    }
}

pub struct Nested<'a> {
    cells: &'a mut Cells,
    depth: usize,
}

impl Nested<'_> {
    fn element<E: de::Error>(self, add: impl FnOnce(&mut Cells)) -> Result<(), E> {
        let cells = self.cells;
        if *cells.depth.get_or_insert(self.depth) != self.depth || cells.lengths.len() > self.depth
        {
            return Err(E::custom("a value stands where others have a list"));
        }
        add(cells);
        Ok(())
    }

    /// `next` reads an item, and says whether there was one.
    fn list<E: de::Error>(self, mut next: impl FnMut(Nested) -> Result<bool, E>) -> Result<(), E> {
        let (cells, depth) = (self.cells, self.depth + 1);
        if cells.depth.is_some_and(|elements| elements < depth) {
            return Err(E::custom("a list stands where others have a value"));
        }
        cells.lengths.resize(depth.max(cells.lengths.len()), None);
        let mut length = 0;
        while next(Nested { cells, depth })? {
            length += 1;
        }
        match *cells.lengths[self.depth].get_or_insert(length) {
            first if first == length => Ok(()),
            first => Err(E::custom(format!(
                "it has {length} values, and the first has {first}"
            ))),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Nested<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Nested<'_> {
    type Value = ();

    fn expecting(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.write_str("a number, a text, or a list of them")
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.element(|cells| cells.number(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.element(|cells| cells.integer(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        match i64::try_from(value) {
            Ok(value) => self.visit_i64(value),
            Err(_) => self.visit_f64(value as f64),
        }
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.element(|cells| cells.truth(value))
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.visit_f64(f64::NAN)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.element(|cells| cells.text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.list(|item| Ok(items.next_element_seed(item)?.is_some()))
    }

    /// pandas' `to_dict` gives a column as a map from its index.
    fn visit_map<A: de::MapAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if self.depth > 0 {
            return Err(de::Error::invalid_type(de::Unexpected::Map, &self));
        }
        self.list(|item| {
            Ok(items
                .next_entry_seed(std::marker::PhantomData::<IgnoredAny>, item)?
                .is_some())
        })
    }
}

/// Reads a request. The error names the field.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).or_else(|_| {
        let body = as_json(body);
        let mut reader = serde_json::Deserializer::from_slice(&body);
        let parsed =
            serde_path_to_error::deserialize(&mut reader).map_err(|error| {
                match error.path().to_string().as_str() {
                    "." | "?" if !error.inner().is_data() => {
                        Refusal::bad(format!("the body is not JSON: {}", error.inner()))
                    }
                    "." | "?" => Refusal::bad(format!("the body: {}", error.inner())),
                    path => Refusal::bad(format!("{path}: {}", error.inner())),
                }
            })?;
        reader
            .end()
            .map_err(|error| Refusal::bad(format!("the body: {error}")))?;
        Ok(parsed)
    })
}

/// Python's `json` writes `NaN` and `Infinity`, and Windows puts a mark before the text.
fn as_json(body: &[u8]) -> Cow<'_, [u8]> {
    // An open string must match too, or each of its quotes would start a search to the end.
    static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"?|NaN|-?Infinity"#).expect("the pattern is valid")
    });
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    TOKENS.replace_all(body, |found: &Captures| match &found[0] {
        b"NaN" => b"null".to_vec(),
        text @ [b'"', ..] => text.to_vec(),
        infinity => [b"\"", infinity, b"\""].concat(),
    })
}

/// Elements from `start` on, as arrays nested to `shape`. What is not finite becomes null.
pub struct Written<'a> {
    pub data: &'a Data,
    pub shape: &'a [usize],
    pub start: usize,
}

impl Serialize for Written<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (data, at) = (self.data, self.start);
        match (self.shape, data) {
            ([length, shape @ ..], _) => {
                let step: usize = shape.iter().product();
                let starts = (0..*length).map(|item| at + item * step);
                to.collect_seq(starts.map(|start| Self { data, shape, start }))
            }
            ([], Data::Bool(values)) => values[at].serialize(to),
            ([], Data::Int(values)) => values[at].serialize(to),
            ([], Data::F32(values)) => values[at].serialize(to),
            ([], Data::F64(values)) => values[at].serialize(to),
            ([], Data::Text(_) | Data::Bytes(_)) => data.text(at).serialize(to),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_string_is_passed_over_whole() {
        assert_eq!(*as_json(br#"[NaN, "NaN\"NaN"#), *br#"[null, "NaN\"NaN"#);
    }
}
