//! Walks a document, and reports what is wrong with it by field.
//!
//! A wrong value is reported once and then read as absent, so that loading goes on to the rest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use proa_api::document::Document;
use proa_api::{FieldPath, Problems, Severity, choices, nearest};
use serde_json::Value;

use crate::value::{self, Kind, shorten};

/// Past this many findings nobody reads the advice, which is slow to work out.
const MOST_ADVISED: usize = 100;
const MOST_COPIED: usize = 256 << 20;

/// What a value's maps take beyond its weight: a whole node of a tree, even for one field.
fn map_bytes(value: &Value) -> usize {
    const NODE: usize = 640;
    match value {
        Value::Array(items) => items.iter().map(map_bytes).sum(),
        Value::Object(fields) => NODE + fields.values().map(map_bytes).sum::<usize>(),
        _ => 0,
    }
}

pub(crate) struct Source<'a> {
    pub index: usize,
    /// How many tuning steps this is the trial of.
    pub depth: usize,
    pub document: &'a Document,
    pub value: Value,
    /// Protobuf's JSON may spell any field in snake_case.
    pub is_protobuf: bool,
    pub problems: RefCell<Problems>,
    /// The bytes of shared settings that have been copied into steps.
    pub copied: Cell<usize>,
}

impl Source<'_> {
    pub fn root(&self) -> Node<'_> {
        Node {
            value: &self.value,
            at: FieldPath::root(),
            source: self,
        }
    }
}

/// A value and its place. An absent field is null.
#[derive(Clone)]
pub(crate) struct Node<'a> {
    pub value: &'a Value,
    pub at: FieldPath,
    pub source: &'a Source<'a>,
}

impl<'a> Node<'a> {
    fn child(&self, value: &'a Value, at: FieldPath) -> Self {
        let source = self.source;
        Self { value, at, source }
    }

    fn means(&self, key: &str, field: &str) -> bool {
        let letters = key.bytes().filter(|letter| *letter != b'_');
        key == field
            || (self.source.is_protobuf
                && key.contains('_')
                && letters.eq(field.bytes().map(|letter| letter.to_ascii_lowercase())))
    }

    pub fn get(&self, field: &str) -> Self {
        let mut fields = self.value.as_object().into_iter().flatten();
        match fields.find(|(key, _)| self.means(key, field)) {
            Some((key, value)) => self.child(value, self.at.child(key)),
            None => self.child(&Value::Null, self.at.child(field)),
        }
    }

    pub fn exists(&self) -> bool {
        !self.value.is_null()
    }

    pub fn given(self) -> Option<Self> {
        self.exists().then_some(self)
    }

    pub fn error(&self, message: impl Into<String>, help: impl Into<String>) {
        (self.source.problems.borrow_mut()).error(self.at.clone(), message, help);
    }

    pub fn warn(&self, message: impl Into<String>, help: impl Into<String>) {
        (self.source.problems.borrow_mut()).warn(self.at.clone(), message, help);
    }

    /// Counts one more copy of a setting that steps share. None once there are too many.
    pub fn copy(&self) -> Option<()> {
        let copied = &self.source.copied;
        if copied.get() <= MOST_COPIED {
            copied.set(copied.get() + value::weight(self.value) + map_bytes(self.value));
            if copied.get() > MOST_COPIED {
                let most = MOST_COPIED >> 20;
                let message =
                    format!("counted once for each step, shared settings pass {most} MiB");
                self.error(message, "use a loop in place of many steps");
            }
        }
        (copied.get() <= MOST_COPIED).then_some(())
    }

    /// Refuses the field if it is there.
    pub fn unsupported(&self, what: &str, help: &str) {
        if self.exists() {
            self.error(format!("{what} is not supported"), help);
        }
    }

    /// Refuses a `name` that is none of `known`.
    pub fn unknown<'k>(&self, what: &str, name: &str, known: impl IntoIterator<Item = &'k str>) {
        if self.source.problems.borrow().errors().count() < MOST_ADVISED {
            let message = format!("there is no {what} named `{}`", shorten(name));
            let mut known = known.into_iter().peekable();
            match known.peek() {
                Some(_) => self.error(message, choices(name, known)),
                None => self.error(message, "declare it, or do not use it"),
            }
        }
    }

    /// Looks `name` up, and refuses it if it is not there.
    pub fn find<'m, K: std::borrow::Borrow<str> + Ord, V>(
        &self,
        what: &str,
        name: &str,
        known: &'m BTreeMap<K, V>,
    ) -> Option<&'m V> {
        let found = known.get(name);
        if found.is_none() {
            self.unknown(what, name, known.keys().map(K::borrow));
        }
        found
    }

    /// Refuses any other field: ignoring it could change results.
    pub fn only(&self, known: &[&str]) -> &Self {
        self.check_fields(known, Severity::Error)
    }

    /// The one field that this may have.
    pub fn sole(&self, field: &str) -> Self {
        self.only(&[field]).get(field)
    }

    /// Warns of any other field, which a newer SDK may have added, unless it is a misspelling.
    pub fn mostly(&self, known: &[&str]) -> &Self {
        self.check_fields(known, Severity::Warning)
    }

    fn check_fields(&self, known: &[&str], severity: Severity) -> &Self {
        for (key, field) in self.entries() {
            if known.iter().any(|known| self.means(key, known)) {
                continue;
            }
            let known = known.iter().copied();
            if severity == Severity::Error || nearest(key, known.clone()).is_some() {
                field.error("unknown field", choices(key, known));
            } else {
                field.warn("unknown field, which has no effect", choices(key, known));
            }
        }
        self
    }

    /// The field's name as `known` spells it.
    pub fn known_as<'k>(&self, key: &str, known: &[&'k str]) -> Option<&'k str> {
        known.iter().copied().find(|known| self.means(key, known))
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        let Value::Object(fields) = self.value else {
            self.expected("a map", "write `key: value` lines under it, indented");
            return Vec::new();
        };
        (fields.iter())
            .map(|(key, value)| (key.as_str(), self.child(value, self.at.child(key))))
            .collect()
    }

    pub fn items(&self) -> Vec<Self> {
        if !self.value.is_array() {
            self.expected("a list", "write `[a, b]`, or one `- item` a line");
        }
        (value::items(self.value).iter().enumerate())
            .map(|(index, item)| self.child(item, self.at.index(index)))
            .collect()
    }

    fn expected(&self, what: &str, help: &str) {
        if self.exists() {
            self.error(format!("{} is not {what}", value::brief(self.value)), help);
        }
    }

    /// Any scalar, as it was written.
    pub fn text(&self) -> Option<String> {
        match self.value {
            Value::String(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(
                (self.source.document.bare(&self.at))
                    .map_or_else(|| self.value.to_string(), str::to_owned),
            ),
            _ => {
                self.expected("text", "put it in quotes");
                None
            }
        }
    }

    /// Text that says something.
    pub fn word(&self) -> Option<String> {
        self.text().filter(|text| !text.is_empty())
    }

    pub fn required(&self, help: &str) -> Option<String> {
        if !self.exists() || self.value == "" {
            self.error("this is required", help);
        }
        self.word()
    }

    /// One of `known`, in any letter case.
    pub fn choice<T: Copy>(&self, known: &[(&str, T)]) -> Option<T> {
        let word = self.word()?;
        let found = known.iter().find(|(it, _)| it.eq_ignore_ascii_case(&word));
        if found.is_none() {
            let help = choices(&word, known.iter().map(|(known, _)| *known));
            self.error(format!("`{}` is not a valid choice", shorten(&word)), help);
        }
        found.map(|(_, meaning)| *meaning)
    }

    fn scalar<T>(&self, what: &str, help: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let found = read(&self.text()?);
        if found.is_none() {
            self.expected(what, help);
        }
        found
    }

    pub fn flag(&self) -> bool {
        let read = |text: &str| Kind::Boolean.read(text)?.as_bool();
        self.scalar("a boolean", Kind::Boolean.help(), read) == Some(true)
    }

    pub fn count(&self) -> Option<u32> {
        self.scalar("a count", "give a whole number, 0 or more", |text| {
            u32::try_from(Kind::Integer.read(text)?.as_u64()?).ok()
        })
    }

    /// A count for which 0 means no limit.
    pub fn limit(&self) -> Option<usize> {
        self.count().filter(|it| *it > 0).map(|it| it as usize)
    }

    pub fn factor(&self) -> Option<f64> {
        self.scalar("a factor", "give a number, 0 or more", |text| {
            Kind::Double.read(text)?.as_f64().filter(|it| *it >= 0.0)
        })
    }

    /// Seconds, or a duration with units.
    pub fn duration(&self) -> Option<Duration> {
        self.scalar(
            "a duration",
            "give one such as `30s` or `2m`",
            |text| match text.parse() {
                Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
                Err(_) => text.parse::<jiff::SignedDuration>().ok()?.try_into().ok(),
            },
        )
    }

    /// The value, with scalars that would lose their spelling, such as `1e-4`, as text.
    pub fn spelled(&self) -> Value {
        match self.value {
            Value::Array(_) => self.items().iter().map(Self::spelled).collect(),
            Value::Object(_) => (self.entries().into_iter())
                .map(|(key, field)| (key, field.spelled()))
                .collect(),
            Value::Number(_) | Value::Bool(_) => {
                let plain = self.value.to_string();
                let spelling = self.text().filter(|text| *text != plain);
                spelling.map_or_else(|| self.value.clone(), Value::from)
            }
            other => other.clone(),
        }
    }

    /// Refuses a name that cannot be a file of its own in a step's folder.
    pub fn check_file_name(&self, name: &str) {
        let is_odd = |letter: char| letter.is_control() || "/\\".contains(letter);
        if name.is_empty() || name.len() > 240 || name.starts_with('.') || name.contains(is_odd) {
            self.error(
                format!(
                    "`{}` cannot name a file in the step's folder",
                    shorten(name)
                ),
                "use 1 to 240 bytes, with no slash and no dot at the start",
            );
        }
    }
}
