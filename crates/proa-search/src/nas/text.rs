//! JSON as Katib hands it to a trial: spaced as Python does, with `'` for `"`, so that it
//! can stand inside double quotes in a shell command.

use std::fmt::Display;

pub(super) fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('"', "'")
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    format!("[{}]", items.join(", "))
}

/// The values are already written out.
pub(super) fn object(entries: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>) -> String {
    let entries = entries
        .into_iter()
        .map(|(key, value)| format!("{}: {value}", string(key.as_ref())));
    format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
}
