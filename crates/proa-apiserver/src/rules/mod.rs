//! What Kubernetes itself fills in and refuses, kind by kind.
//!
//! Invariants:
//! - Defaults can be applied any number of times.
//! - A client cannot set the fields that the server owns.

mod claim;
mod data;
mod deployment;
mod job;
mod metadata;
mod pod;
mod scheduling;
mod service;

use proa_api::{FieldPath, Problems, choices};
use serde_json::{Value, json};

pub(crate) use self::claim::{CLAIM, SNAPSHOT};
pub(crate) use self::data::{CONFIG_MAP, SECRET};
pub(crate) use self::deployment::DEPLOYMENT;
pub(crate) use self::job::JOB;
pub(crate) use self::metadata::{check as check_metadata, generate_name};
pub(crate) use self::pod::{POD, bind};
pub(crate) use self::scheduling::{POD_GROUP, PRIORITY_CLASS};
pub(crate) use self::service::{BUDGET, SERVICE};
use crate::kinds::{self, Kind};
use crate::object::{Json, changed_fields, now, timestamp};

pub(crate) struct Rules {
    /// Added on creation.
    finalizer: Option<&'static str>,
    /// Fills what is absent, on creation and on every update.
    default: fn(&mut Value),
    check: fn(&Value, &mut Problems),
    /// Given the old object, then the new.
    check_update: fn(&Value, &Value, &mut Problems),
}

pub(crate) const NONE: Rules = Rules {
    finalizer: None,
    default: |_| (),
    check: |_, _| (),
    check_update: |_, _, _| (),
};

pub(crate) const NAMESPACE: Rules = Rules {
    default: |namespace| {
        let name = namespace.name().to_owned();
        namespace
            .child("metadata")
            .child("labels")
            .set("kubernetes.io/metadata.name", name);
        let phase = if namespace.is_terminating() {
            "Terminating"
        } else {
            "Active"
        };
        namespace.set("status", json!({"phase": phase}));
    },
    ..NONE
};

const SERVER_FIELDS: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Prepares an object for its creation.
pub(crate) fn initialise(kind: &Kind, object: &mut Value) {
    let metadata = object.child("metadata");
    for field in SERVER_FIELDS {
        metadata.set(field, Value::Null);
    }
    metadata.set("uid", uuid::Uuid::new_v4().to_string());
    metadata.set("creationTimestamp", timestamp(now()));
    metadata.set("generation", kind.has_generation.then_some(1));
    if let Some(own) = kind.rules.finalizer {
        let others = metadata["finalizers"].items().iter();
        let others = others.filter(|name| *name != own).cloned();
        metadata.set("finalizers", others.chain([own.into()]).collect::<Value>());
    }
    // A Node registers itself with its status.
    if kind.has_status() && *kind != kinds::NODE {
        object.set("status", Value::Null);
    }
    (kind.rules.default)(object);
}

/// Prepares an object to replace `old`.
pub(crate) fn inherit(kind: &Kind, old: &Value, object: &mut Value) {
    let metadata = object.child("metadata");
    for field in SERVER_FIELDS {
        metadata.set(field, old["metadata"][field].clone());
    }
    if kind.has_status() {
        object.set("status", old["status"].clone());
    }
    (kind.rules.default)(object);
}

/// `old`, with as much of `new` as a write to the status subresource may change.
pub(crate) fn with_status_of(kind: &Kind, old: &Value, mut new: Value) -> Value {
    // Starting from `new` saves copying what is almost always equal.
    let take_old = |new: &mut Value, old: &Value, is_free: &dyn Fn(&str) -> bool| {
        let keys = old.entries().chain(new.entries()).map(|(key, _)| key);
        let changed: Vec<String> = keys
            .filter(|key| !is_free(key) && old.get(key) != new.get(key))
            .cloned()
            .collect();
        for key in changed {
            new.set(&key, old[&key].clone());
        }
    };
    take_old(&mut new, old, &|key| matches!(key, "metadata" | "status"));
    take_old(new.child("metadata"), &old["metadata"], &|key| {
        !kind.custom && matches!(key, "annotations" | "finalizers" | "labels")
    });
    new
}

pub(crate) fn check(kind: &Kind, old: Option<&Value>, object: &Value) -> Problems {
    let mut problems = check_metadata(kind, old, object);
    (kind.rules.check)(object, &mut problems);
    if let Some(old) = old {
        (kind.rules.check_update)(old, object, &mut problems);
    }
    problems
}

/// The generation counts changes to anything but metadata and status.
pub(crate) fn advance_generation(old: &Value, object: &mut Value) {
    if let Some(generation) = old.at("metadata.generation").as_i64()
        && changed_fields(old, object).any(|field| !matches!(field, "metadata" | "status"))
    {
        object.child("metadata").set("generation", generation + 1);
    }
}

fn check_choice(value: &Value, at: FieldPath, allowed: &[&str], problems: &mut Problems) {
    let word = value.text();
    if !allowed.contains(&word) {
        let message = if word.is_empty() {
            "this field is required".into()
        } else {
            format!("`{word}` is not allowed here")
        };
        problems.error(at, message, choices(word, allowed.iter().copied()));
    }
}

fn check_not_negative(spec: &Value, at: &FieldPath, fields: &[&str], problems: &mut Problems) {
    for field in fields {
        if let Some(number) = spec[field].as_i64().filter(|number| *number < 0) {
            problems.error(
                at.child(field),
                format!("{number} is negative"),
                "use 0 or more",
            );
        }
    }
}

fn refuse_change(at: FieldPath, kind: &str, problems: &mut Problems) {
    problems.error(
        at,
        "this field is immutable",
        format!("delete the {kind} and create it again"),
    );
}
