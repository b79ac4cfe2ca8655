//! Names, labels, annotations, owners and finalizers.

use proa_api::metadata::{is_dns_label, is_dns_name, is_label_key, is_label_value};
use proa_api::{FieldPath, Problems};
use serde_json::Value;

use crate::kinds::{Kind, NAMESPACE};
use crate::object::Json;

const MOST_ANNOTATION_BYTES: usize = 256 << 10;
/// Each label and owner is a row of the index.
const MOST_LABELS: usize = 1000;
const MOST_OWNERS: usize = 100;

const NAME_HELP: &str =
    "use lower-case letters, digits and `-`, with a letter or digit at each end";
const LABEL_HELP: &str =
    "use at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";

/// `prefix` and five random characters, short enough to be a label's value.
pub(crate) fn generate_name(prefix: &str) -> String {
    // Without vowels, a suffix spells no word.
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let suffix = (0..5).map(|_| char::from(LETTERS[rand::random_range(0..LETTERS.len())]));
    prefix.chars().take(58).chain(suffix).collect()
}

pub(crate) fn check(kind: &Kind, old: Option<&Value>, object: &Value) -> Problems {
    let mut problems = Problems::new();
    if old.is_some_and(|old| old["metadata"] == object["metadata"]) {
        return problems;
    }
    let at = FieldPath::of("metadata");
    let (name, namespace) = (object.name(), object.namespace());
    if name.is_empty() {
        problems.error(
            at.child("name"),
            "the object has no name",
            "set `name` or `generateName`",
        );
    } else if !is_dns_name(name) || (*kind == NAMESPACE && !is_dns_label(name)) {
        problems.error(
            at.child("name"),
            format!("`{name}` is not a valid name"),
            NAME_HELP,
        );
    }
    if kind.namespaced && !is_dns_label(namespace) {
        problems.error(
            at.child("namespace"),
            format!("`{namespace}` is not a valid namespace"),
            NAME_HELP,
        );
    }
    check_labels_and_annotations(&object["metadata"], &at, &mut problems);
    check_owners(object.owners(), &at.child("ownerReferences"), &mut problems);
    check_finalizers(old, object, &at.child("finalizers"), &mut problems);
    problems
}

pub(super) fn check_labels_and_annotations(
    metadata: &Value,
    at: &FieldPath,
    problems: &mut Problems,
) {
    for (key, value) in metadata["labels"].entries() {
        if !is_label_key(key) || !is_label_value(value.text()) {
            let message = format!("`{key}: {}` is not a valid label", value.text());
            problems.error(at.child("labels").child(key), message, LABEL_HELP);
        }
    }
    if metadata["labels"].entries().count() > MOST_LABELS {
        problems.error(
            at.child("labels"),
            format!("there are over {MOST_LABELS} labels"),
            "move some to annotations",
        );
    }
    let mut bytes = 0;
    for (key, value) in metadata["annotations"].entries() {
        bytes += key.len() + value.text().len();
        if !is_label_key(&key.to_ascii_lowercase()) {
            problems.error(
                at.child("annotations").child(key),
                format!("`{key}` is not a valid key"),
                LABEL_HELP,
            );
        }
    }
    if bytes > MOST_ANNOTATION_BYTES {
        let message =
            format!("the annotations hold {bytes} bytes, and the limit is {MOST_ANNOTATION_BYTES}");
        problems.error(
            at.child("annotations"),
            message,
            "move large values to a ConfigMap",
        );
    }
}

fn check_owners(owners: &[Value], at: &FieldPath, problems: &mut Problems) {
    if owners.len() > MOST_OWNERS {
        return problems.error(
            at.clone(),
            format!("there are over {MOST_OWNERS} owners"),
            "keep fewer",
        );
    }
    for (index, owner) in owners.iter().enumerate() {
        for field in ["apiVersion", "kind", "name", "uid"] {
            if owner[field].text().is_empty() {
                problems.error(
                    at.index(index).child(field),
                    "this field is required",
                    "copy it from the owner",
                );
            }
        }
        if owners[..index]
            .iter()
            .any(|earlier| earlier["uid"] == owner["uid"])
        {
            problems.error(at.index(index), "this owner is listed twice", "remove one");
        }
    }
    if owners
        .iter()
        .filter(|owner| owner["controller"] == true)
        .count()
        > 1
    {
        problems.error(
            at.clone(),
            "several owners are the controller",
            "set `controller` on one only",
        );
    }
}

fn check_finalizers(old: Option<&Value>, object: &Value, at: &FieldPath, problems: &mut Problems) {
    let before = old.filter(|old| old.is_terminating());
    let before: Option<std::collections::HashSet<&str>> =
        before.map(|old| old.finalizers().iter().map(Json::text).collect());
    for (index, name) in object.finalizers().iter().map(Json::text).enumerate() {
        if !is_label_key(name) {
            problems.error(
                at.index(index),
                format!("`{name}` is not a valid finalizer"),
                "write `example.com/name`",
            );
        } else if before.as_ref().is_some_and(|before| !before.contains(name)) {
            problems.error(
                at.index(index),
                "the object is being deleted",
                "add finalizers before deleting it",
            );
        }
    }
}
