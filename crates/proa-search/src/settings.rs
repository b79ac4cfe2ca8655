//! Reads an algorithm's settings. Each is used or refused by name.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::str::FromStr;

use proa_api::katib::NameValue;
use proa_api::{FieldPath, Problems, choices};

pub(crate) struct Settings<'a> {
    algorithm: &'a str,
    pub given: &'a [NameValue],
    known: Vec<&'static str>,
    /// Katib has these, and they are refused.
    unsupported: Vec<&'static str>,
    at: FieldPath,
    pub problems: &'a mut Problems,
    /// Whether settings that were never read reach the trial.
    pub passes_others_on: bool,
}

impl<'a> Settings<'a> {
    /// `at` is the place of the list, such as `spec.algorithm.algorithmSettings`.
    pub fn new(
        algorithm: &'a str,
        at: FieldPath,
        given: &'a [NameValue],
        problems: &'a mut Problems,
    ) -> Self {
        Self {
            algorithm,
            given,
            known: Vec::new(),
            unsupported: Vec::new(),
            at,
            problems,
            passes_others_on: false,
        }
    }

    /// The setting as written, if it is given.
    pub fn text(&mut self, name: &'static str) -> Option<&'a str> {
        if !self.known.contains(&name) {
            self.known.push(name);
        }
        self.position(name)
            .map(|index| self.given[index].value.trim())
    }

    pub fn read<T: FromStr>(
        &mut self,
        name: &'static str,
        expected: &str,
        is_valid: impl Fn(&T) -> bool,
    ) -> Option<T> {
        let text = self.text(name)?;
        let value = text.parse().ok().filter(is_valid);
        if value.is_none() {
            self.refuse(
                name,
                format!("`{text}` is not a valid `{name}`"),
                format!("give {expected}"),
            );
        }
        value
    }

    pub fn whole(&mut self, name: &'static str, range: RangeInclusive<usize>) -> Option<usize> {
        let expected = match *range.end() {
            usize::MAX => format!("a whole number from {}", range.start()),
            end => format!("a whole number from {} to {end}", range.start()),
        };
        self.read(name, &expected, |value| range.contains(value))
    }

    pub fn number(&mut self, name: &'static str, range: RangeInclusive<f64>) -> Option<f64> {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        self.read(name, &expected, |value| range.contains(value))
    }

    pub fn positive(&mut self, name: &'static str) -> Option<f64> {
        self.read(name, "a number above 0", |x: &f64| {
            x.is_finite() && *x > 0.0
        })
    }

    /// The meaning of one of `words`. Katib also has the `unsupported` ones.
    pub fn word<T: Copy>(
        &mut self,
        name: &'static str,
        words: &[(&str, T)],
        unsupported: &[&str],
    ) -> Option<T> {
        let text = self.text(name)?;
        let found = words
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(text));
        if found.is_none() {
            let (message, typed) = match unsupported
                .iter()
                .any(|word| word.eq_ignore_ascii_case(text))
            {
                true => (
                    format!("the `{name}` `{text}` is not supported"),
                    "(none of these)",
                ),
                false => (format!("`{text}` is not a valid `{name}`"), text),
            };
            self.refuse(
                name,
                message,
                choices(typed, words.iter().map(|(word, _)| *word)),
            );
        }
        found.map(|(_, meaning)| *meaning)
    }

    /// Reports a setting that is missing. `meaning` says what to give.
    pub fn require(&mut self, name: &'static str, meaning: &str) {
        if self.text(name).is_none() {
            let message = format!("`{}` needs the setting `{name}`", self.algorithm);
            self.problems
                .error(self.at.clone(), message, format!("add it, with {meaning}"));
        }
    }

    pub fn unsupported(&mut self, name: &'static str, reason: &str) {
        self.unsupported.push(name);
        if let Some(index) = self.position(name) {
            let message = format!("`{name}` is not supported, since {reason}");
            self.problems
                .error(self.at.index(index).child("name"), message, "remove it");
        }
    }

    pub fn refuse(&mut self, name: &str, message: impl Into<String>, help: impl Into<String>) {
        let at = match self.position(name) {
            Some(index) => self.at.index(index).child("value"),
            None => self.at.clone(),
        };
        self.problems.error(at, message, help);
    }

    /// Reports the settings that nothing read.
    pub fn finish(self) {
        let mut seen = HashSet::new();
        for (index, NameValue { name, .. }) in self.given.iter().enumerate() {
            let at = self.at.index(index).child("name");
            let mut names = self.known.iter().chain(&self.unsupported);
            if !seen.insert(name.to_ascii_lowercase()) {
                self.problems
                    .error(at, format!("`{name}` is set twice"), "keep one");
            } else if !names.any(|known| known.eq_ignore_ascii_case(name)) {
                let message = format!("`{}` has no setting `{name}`", self.algorithm);
                let help = choices(name, self.known.iter().copied());
                match self.passes_others_on {
                    true => self.problems.warn(
                        at,
                        message + ", and passes it to the trial unchecked",
                        help,
                    ),
                    false => self.problems.error(at, message, help),
                }
            }
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.given
            .iter()
            .position(|setting| setting.name.eq_ignore_ascii_case(name))
    }
}
