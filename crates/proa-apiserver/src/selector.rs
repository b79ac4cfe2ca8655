//! Label and field selectors.

use proa_api::choices;
use proa_api::labels::{self, Test, equality, terms};
use serde_json::Value;

use crate::kinds::Kind;
use crate::object::Json;
use crate::status::{Failure, Result};

const MOST_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, Default)]
pub(crate) struct Selector {
    labels: Vec<(String, Test)>,
    fields: Vec<(String, Test)>,
}

impl Selector {
    pub fn parse(kind: &Kind, labels: &str, fields: &str) -> Result<Self> {
        if labels.len() + fields.len() > MOST_BYTES {
            return Err(Failure::bad_request(format!(
                "selectors are limited to {MOST_BYTES} bytes"
            )));
        }
        Ok(Self {
            labels: labels::selector(labels, "labelSelector").map_err(Failure::bad_request)?,
            fields: terms(fields)
                .map(|term| field_term(kind, term))
                .collect::<Result<_>>()?,
        })
    }

    /// Whether a stored object is selected.
    pub fn matches(&self, json: &[u8]) -> bool {
        if self.labels.is_empty() && self.fields.is_empty() {
            return true;
        }
        // Most objects that a watch is shown lack its label, which shows without parsing them.
        // No character of a label's key is escaped in JSON.
        let mut needed = self.labels.iter().filter(|(_, test)| !test.passes(None));
        if needed.any(|(key, _)| memchr::memmem::find(json, key.as_bytes()).is_none()) {
            return false;
        }
        let object = self.read(json).unwrap_or_default();
        let labels = object.at("metadata.labels");
        self.labels
            .iter()
            .all(|(key, test)| test.passes(labels[key].as_str()))
            && self
                .fields
                .iter()
                .all(|(path, test)| test.passes(Some(object.at(path).text())))
    }

    /// Whether no object is selected that has `value` at the field `path`.
    pub fn rules_out(&self, path: &str, value: &str) -> bool {
        let mut tests = self.fields.iter().filter(|(own, _)| own == path);
        tests.any(|(_, test)| !test.passes(Some(value)))
    }

    /// Parses no more of the object than the tests need.
    fn read(&self, json: &[u8]) -> serde_json::Result<Value> {
        if self
            .fields
            .iter()
            .all(|(path, _)| path.starts_with("metadata."))
        {
            let mut object = Value::Null;
            object.set(
                "metadata",
                serde_json::from_slice::<Metadata>(json)?.metadata,
            );
            return Ok(object);
        }
        serde_json::from_slice(json)
    }

    /// Label values that every selected object has.
    pub fn required_values(&self) -> impl Iterator<Item = &str> {
        self.labels.iter().filter_map(|(_, test)| test.only_value())
    }

    /// The name that every selected object has.
    pub fn required_name(&self) -> Option<&str> {
        let mut names = self
            .fields
            .iter()
            .filter(|(path, _)| path == "metadata.name");
        names.find_map(|(_, test)| test.only_value())
    }
}

/// An object, with all but its metadata skipped.
#[derive(serde::Deserialize)]
pub(crate) struct Metadata {
    pub metadata: Value,
}

fn field_term(kind: &Kind, term: &str) -> Result<(String, Test)> {
    let (path, rest) = term.split_at(term.find(['=', '!']).unwrap_or(term.len()));
    let test = equality(rest).ok_or_else(|| {
        Failure::bad_request(format!(
            "cannot read `{term}` in fieldSelector; write `field=value` or `field!=value`"
        ))
    })?;
    let known = ["metadata.name", "metadata.namespace"]
        .iter()
        .chain(kind.fields)
        .copied();
    if !known.clone().any(|field| field == path) {
        let help = choices(path, known);
        return Err(Failure::bad_request(format!(
            "{} cannot be selected by `{path}`; {help}",
            kind.plural
        )));
    }
    Ok((path.into(), test))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::POD;

    const OBJECT: &[u8] =
        br#"{"metadata": {"name": "p", "labels": {"a": "1", "x.io/b": "two", "e": ""}},
        "status": {"phase": "Running"}}"#;

    #[test]
    fn selectors_mean_what_they_do_on_kubernetes() {
        for (labels, fields, expected) in [
            ("", "", true),
            ("a=1, x.io/b == two", "", true),
            ("a=1,x.io/b=three", "", false),
            ("a!=1", "", false),
            ("missing!=1,missing notin (1)", "", true),
            ("x.io/b in (one, two),a", "", true),
            ("a notin (1,2)", "", false),
            ("!missing,e=", "", true),
            ("missing=", "", false),
            ("!e", "", false),
            ("a>0,a<2", "", true),
            ("x.io/b>0", "", false),
            ("a=1", "metadata.name=p", true),
            ("", "spec.nodeName=,status.phase!=Failed", true),
            ("", "status.phase==Failed", false),
        ] {
            let selector = Selector::parse(&POD, labels, fields).unwrap();
            assert_eq!(selector.matches(OBJECT), expected, "{labels} {fields}");
        }
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        for labels in ["a in (1", "a b", "=1", "a=é", "a>x", "!a=1", "a===1"] {
            let failure = Selector::parse(&POD, labels, "").unwrap_err();
            assert!(failure.to_string().contains(labels), "{failure}");
        }
        let failure = Selector::parse(&POD, "", "status.phas=x").unwrap_err();
        assert!(
            failure.to_string().contains("did you mean `status.phase`"),
            "{failure}"
        );
    }
}
