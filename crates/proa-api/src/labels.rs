//! What selectors and node affinity ask of a label.

use crate::metadata::{is_label_key, is_label_value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl Test {
    pub fn passes(&self, value: Option<&str>) -> bool {
        let is_in = |values: &[String]| values.iter().any(|one| Some(one.as_str()) == value);
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(values) => is_in(values),
            Self::NotIn(values) => !is_in(values),
            Self::Exists => value.is_some(),
            Self::Absent => value.is_none(),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }

    /// The one value that passes, if there is only one.
    pub fn only_value(&self) -> Option<&str> {
        match self {
            Self::In(values) if values.len() == 1 => Some(&values[0]),
            _ => None,
        }
    }
}

/// The tests of a label selector, each with its key. The error is for a user who wrote `parameter`.
pub fn selector(text: &str, parameter: &str) -> Result<Vec<(String, Test)>, String> {
    let read = |term| {
        label_term(term).ok_or_else(|| {
            format!(
                "cannot read `{term}` in {parameter}; write `key=value`, `key!=value`, \
                 `key in (a,b)`, `key notin (a,b)`, `key` or `!key`"
            )
        })
    };
    terms(text).map(read).collect()
}

/// Splits at the commas outside parentheses.
pub fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let is_separator = move |c| {
        inside = c == '(' || (inside && c != ')');
        c == ',' && !inside
    };
    selector
        .split(is_separator)
        .map(str::trim)
        .filter(|term| !term.is_empty())
}

fn label_term(term: &str) -> Option<(String, Test)> {
    let (key, test) = match term.strip_prefix('!') {
        Some(key) => (key.trim_start(), Test::Absent),
        None => {
            let end = term.find([' ', '=', '!', '<', '>']).unwrap_or(term.len());
            (&term[..end], label_test(term[end..].trim_start())?)
        }
    };
    let values = match &test {
        Test::In(values) | Test::NotIn(values) => values.as_slice(),
        _ => &[],
    };
    (is_label_key(key) && values.iter().all(|value| is_label_value(value)))
        .then(|| (key.into(), test))
}

fn label_test(text: &str) -> Option<Test> {
    let after = |operator| text.strip_prefix(operator).map(str::trim_start);
    let set = |operator| {
        let values = after(operator)?.strip_prefix('(')?.strip_suffix(')')?;
        Some(values.split(',').map(|value| value.trim().into()).collect())
    };
    (text.is_empty().then_some(Test::Exists))
        .or_else(|| equality(text))
        .or_else(|| set("in").map(Test::In))
        .or_else(|| set("notin").map(Test::NotIn))
        .or_else(|| after(">")?.parse().ok().map(Test::Above))
        .or_else(|| after("<")?.parse().ok().map(Test::Below))
}

/// `=value`, `==value` or `!=value`.
pub fn equality(text: &str) -> Option<Test> {
    let value = |operator| Some(vec![text.strip_prefix(operator)?.trim_start().into()]);
    value("==")
        .or_else(|| value("="))
        .map(Test::In)
        .or_else(|| value("!=").map(Test::NotIn))
}
