//! Gives each part of a value the type of its shape, or removes it with a problem.

use std::ops::RangeInclusive;

use base64::Engine;
use serde_json::Value;

use super::Reading;
use super::shape::{INT32, Shape};
use crate::document::bare_value;
use crate::problem::Segment;
use crate::{Problems, Severity, choices, quantity};

pub(super) struct Walk<'a> {
    pub definitions: &'a [Shape],
    pub reading: Reading<'a>,
    pub problems: Problems,
}

impl<'a> Walk<'a> {
    /// Whether the value may stay.
    pub fn value(&mut self, value: &mut Value, shape: &'a Shape) -> bool {
        if self.reading.is_template && value.as_str().is_some_and(|text| text.contains("${")) {
            return true;
        }
        match shape {
            Shape::Any => true,
            Shape::Defined(place) => self.value(value, &self.definitions[*place]),
            Shape::Fields(known) => self.object(value, |walk, key, value| {
                match known.binary_search_by(|(name, _)| name.as_str().cmp(key)) {
                    Ok(place) => !value.is_null() && walk.value(value, &known[place].1),
                    Err(_) => walk.unknown(key, known),
                }
            }),
            Shape::Map(values) => self.object(value, |walk, _, value| {
                (values.as_ref()).is_none_or(|shape| !value.is_null() && walk.value(value, shape))
            }),
            Shape::List(items) => self.array(value, items),
            Shape::Text => self.text(value),
            Shape::Choice(words) => self.text(value) && self.choice(value, words),
            Shape::Time => {
                let help = "write a time such as `2026-01-31T12:00:00Z`";
                self.check(value, help, |text| {
                    text.parse::<jiff::Timestamp>().map(drop)
                })
            }
            Shape::Base64 => {
                let help = "encode it with `base64 -w0`, or use `stringData`";
                self.check(value, help, |text| {
                    // The text may be a secret, so the decoder's message, which quotes it, is left out.
                    let decoded = base64::engine::general_purpose::STANDARD.decode(text);
                    decoded.map(drop).map_err(|_| "this is not base64")
                })
            }
            Shape::Quantity => self.check(value, quantity::HELP, |text| {
                quantity::units(text).map(drop)
            }),
            Shape::Integer(range) => self.integer(value, range),
            Shape::IntegerOrText => value.is_string() || self.integer(value, &INT32),
            Shape::Number => {
                retype(value).is_number()
                    || self.wrong(value, "a number", "write one such as `0.95`")
            }
            Shape::Boolean => self.boolean(value),
        }
    }

    fn within(&mut self, segment: Segment, visit: impl FnOnce(&mut Self) -> bool) -> bool {
        self.reading.at.0.push(segment);
        let stays = visit(self);
        self.reading.at.0.pop();
        stays
    }

    fn object(
        &mut self,
        value: &mut Value,
        entry: impl Fn(&mut Self, &str, &mut Value) -> bool,
    ) -> bool {
        let Value::Object(fields) = value else {
            return self.wrong(
                value,
                "a map",
                "write `key: value` lines under it, indented",
            );
        };
        fields.retain(|key, value| {
            self.within(Segment::Key(key.clone()), |walk| entry(walk, key, value))
        });
        true
    }

    fn unknown(&mut self, key: &str, known: &[(String, Shape)]) -> bool {
        let severity = if self.reading.lenient {
            Severity::Warning
        } else {
            Severity::Error
        };
        // Advice is costly, and a file may have a million fields.
        if self.problems.has_room(severity) {
            let help = choices(key, known.iter().map(|(name, _)| name.as_str()));
            self.problems
                .add(severity, self.reading.at.clone(), "unknown field", help);
        }
        true
    }

    fn array(&mut self, value: &mut Value, shape: &'a Shape) -> bool {
        let Value::Array(items) = value else {
            return self.wrong(value, "a list", "write `[a, b]`, or one `- item` a line");
        };
        let mut all_stay = true;
        for (index, item) in items.iter_mut().enumerate() {
            all_stay &= self.within(Segment::Index(index), |walk| walk.value(item, shape));
        }
        // Dropping one item would shift the indexes in later messages.
        all_stay
    }

    fn text(&mut self, value: &mut Value) -> bool {
        let spelling = || {
            self.reading
                .source?
                .bare(&self.reading.at)
                .filter(|text| !["", "~"].contains(text))
        };
        match value {
            Value::String(_) => {}
            Value::Number(_) | Value::Bool(_) => {
                *value = spelling()
                    .map_or_else(|| value.to_string(), str::to_owned)
                    .into()
            }
            _ => match spelling() {
                Some(text) => *value = text.into(),
                None => return self.wrong(value, "text", "put it in quotes"),
            },
        }
        true
    }

    /// One of `words`, in any letter case.
    fn choice(&mut self, value: &mut Value, words: &[String]) -> bool {
        let text = value.as_str().unwrap_or_default();
        let Some(word) = words.iter().find(|word| word.eq_ignore_ascii_case(text)) else {
            // Go clients send an unset choice as "".
            return !text.is_empty()
                && self.refuse(
                    format!("`{text}` is not a valid choice"),
                    choices(text, words.iter().map(String::as_str)),
                );
        };
        *value = word.as_str().into();
        true
    }

    /// Text that passes `test`.
    fn check<E: ToString>(
        &mut self,
        value: &mut Value,
        help: &str,
        test: impl Fn(&str) -> Result<(), E>,
    ) -> bool {
        if !self.text(value) {
            return false;
        }
        match test(value.as_str().unwrap_or_default()) {
            Ok(()) => true,
            Err(error) => self.refuse(error.to_string(), help),
        }
    }

    fn integer(&mut self, value: &mut Value, range: &RangeInclusive<i64>) -> bool {
        let whole = retype(value)
            .as_f64()
            .filter(|number| number.fract() == 0.0);
        let Some(number) = value.as_i64().or(whole.map(|number| number as i64)) else {
            return self.wrong(value, "a whole number", "write one such as `3`");
        };
        if !range.contains(&number) {
            return self.refuse(
                format!("{value} is out of range"),
                format!("keep it from {} to {}", range.start(), range.end()),
            );
        }
        *value = number.into();
        true
    }

    fn boolean(&mut self, value: &mut Value) -> bool {
        match value.as_str().map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes" | "on") => *value = true.into(),
            Some("false" | "no" | "off") => *value = false.into(),
            _ => {}
        }
        value.is_boolean() || self.wrong(value, "a switch", "write `true` or `false`")
    }

    fn wrong(&mut self, value: &Value, expected: &str, help: &str) -> bool {
        let found = match value {
            Value::Null => "nothing".into(),
            Value::Array(_) => "a list".into(),
            Value::Object(_) => "a map".into(),
            Value::String(text) if text.len() > 40 => "text".into(),
            Value::String(text) => format!("`{text}`"),
            scalar => format!("`{scalar}`"),
        };
        self.refuse(format!("expected {expected}, found {found}"), help)
    }

    fn refuse(&mut self, message: String, help: impl Into<String>) -> bool {
        self.problems.error(self.reading.at.clone(), message, help);
        false
    }
}

/// Reads a quoted number as the number.
fn retype(value: &mut Value) -> &Value {
    if let Some(number @ Value::Number(_)) = value.as_str().map(|text| bare_value(text.trim())) {
        *value = number;
    }
    value
}
