//! A request's query. A parameter that the verb does not know is refused by name.

use std::str::FromStr;

use axum::extract::Query;
use proa_api::choices;

use crate::status::{Failure, Result};

/// Sent by clients with any verb, and with no effect on what is stored or returned.
const ALWAYS: [&str; 4] = ["fieldManager", "includeObject", "pretty", "timeout"];

pub(super) struct Options(Vec<(String, String)>);

impl Options {
    pub fn parse(uri: &http::Uri) -> Result<Self> {
        Query::try_from_uri(uri)
            .map(|Query(pairs)| Self(pairs))
            .map_err(Failure::bad_request)
    }

    /// Refuses any parameter but `known`, unless it is off.
    pub fn allow(&self, known: &[&str]) -> Result<()> {
        let is_known = |name: &str| known.contains(&name) || ALWAYS.contains(&name);
        let is_off = |value: &str| value.is_empty() || value.eq_ignore_ascii_case("false");
        match self
            .0
            .iter()
            .find(|(name, value)| !is_known(name) && !is_off(value))
        {
            Some((name, _)) => Err(Failure::bad_request(format!(
                "proa does not support the option `{name}` here; leave it out"
            ))),
            None => Ok(()),
        }
    }

    /// Empty if absent.
    pub fn text(&self, name: &str) -> &str {
        self.0
            .iter()
            .find(|(key, _)| key == name)
            .map_or("", |(_, value)| value)
    }

    /// Python's client writes `True`.
    pub fn flag(&self, name: &str) -> Result<bool> {
        match self.text(name).to_ascii_lowercase().as_str() {
            "" | "0" | "false" => Ok(false),
            "1" | "true" => Ok(true),
            other => Err(Failure::bad_request(format!(
                "`{name}` must be true or false, not `{other}`"
            ))),
        }
    }

    pub fn number<N: FromStr>(&self, name: &str) -> Result<Option<N>> {
        match self.text(name) {
            "" => Ok(None),
            text => text.parse().map(Some).map_err(|_| {
                Failure::bad_request(format!(
                    "`{name}` must be a whole number, 0 or more, not `{text}`"
                ))
            }),
        }
    }

    /// One of `words`, or empty.
    pub fn choice(&self, name: &str, words: &[&str]) -> Result<&str> {
        match self.text(name) {
            word if word.is_empty() || words.contains(&word) => Ok(word),
            word => {
                let help = choices(word, words.iter().copied());
                Err(Failure::bad_request(format!(
                    "`{name}={word}` is not supported; {help}"
                )))
            }
        }
    }

    pub fn dry_run(&self) -> Result<bool> {
        Ok(self.choice("dryRun", &["All"])? == "All")
    }
}
