//! Kubernetes' rules for names and labels, and proa's for its annotations.

use serde_json::Value;

use crate::{FieldPath, Problems, choices, keys};

/// A DNS label: what namespaces and containers are named by.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && is_word(name, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

/// A DNS subdomain: what most objects are named by.
pub fn is_dns_name(name: &str) -> bool {
    let is_part = |part| is_word(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-");
    name.len() <= 253 && name.split('.').all(is_part)
}

pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || (value.len() <= 63 && is_word(value, |c| c.is_ascii_alphanumeric(), "-_."))
}

pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    is_dns_name(prefix) && !name.is_empty() && is_label_value(name)
}

fn is_word(text: &str, is_plain: fn(char) -> bool, inside: &str) -> bool {
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || inside.contains(c))
}

/// Checks the name (where there is one), namespace, labels and annotations of `metadata`.
pub fn check(metadata: &Value, at: &FieldPath) -> Problems {
    let mut problems = Problems::new();
    let text = |field: &str| metadata[field].as_str().filter(|text| !text.is_empty());
    for (field, is_valid) in [
        ("name", is_dns_name as fn(&str) -> bool),
        ("namespace", is_dns_label),
    ] {
        if let Some(name) = text(field).filter(|name| !is_valid(name)) {
            problems.error(
                at.child(field),
                format!("`{name}` is not a valid {field}"),
                "use lower-case letters, digits and `-`, with a letter or digit at each end",
            );
        }
    }
    for (key, value) in entries(&metadata["labels"]) {
        if !is_label_key(key) || !is_label_value(value) {
            problems.error(
                at.child("labels").child(key),
                format!("`{key}: {value}` is not a valid label"),
                "use at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end",
            );
        }
    }
    for (key, value) in entries(&metadata["annotations"]) {
        check_annotation(
            key,
            value,
            at.child("annotations").child(key),
            &mut problems,
        );
    }
    problems
}

fn check_annotation(key: &str, value: &str, at: FieldPath, problems: &mut Problems) {
    const SWITCHES: [&str; 4] = [keys::SHELL, keys::FIT, keys::CANCEL, keys::DIRECT];
    const TEXTS: [&str; 15] = [
        keys::CHECKPOINT_CLAIM,
        keys::CHECKPOINTS,
        keys::EARLY_STOPPING,
        keys::STOP_EARLY,
        keys::STOP_STEP,
        keys::DEPLOYMENT,
        keys::MODEL,
        keys::MODEL_NAME,
        keys::POOL,
        keys::TEMPLATE,
        keys::PIP,
        keys::CALLER,
        keys::COLLECT,
        keys::FILES,
        keys::ADMITTED_KIND,
    ];
    if SWITCHES.contains(&key) {
        if !["true", "false"].contains(&value.to_ascii_lowercase().as_str()) {
            problems.error(
                at,
                format!("`{value}` is not a switch"),
                "write \"true\" or \"false\"",
            );
        }
    } else if key.starts_with(keys::PREFIX) && !TEXTS.contains(&key) {
        let help = choices(
            key,
            [
                keys::PIP,
                keys::SHELL,
                keys::FIT,
                keys::CANCEL,
                keys::STOP_EARLY,
                keys::CHECKPOINT_CLAIM,
            ],
        );
        problems.error(at, "unknown proa annotation", help);
    }
}

/// Whether the annotation `key` says "true".
pub fn is_on(metadata: &kube_core::ObjectMeta, key: &str) -> bool {
    let value = metadata.annotations.as_ref().and_then(|all| all.get(key));
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn entries(map: &Value) -> impl Iterator<Item = (&str, &str)> {
    let entries = map.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
}
