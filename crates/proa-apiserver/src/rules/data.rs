//! ConfigMaps and Secrets. No message here quotes a value.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proa_api::{FieldPath, Problems};
use serde_json::Value;

use super::{Rules, refuse_change};
use crate::object::{Json, changed_fields};

pub(crate) const CONFIG_MAP: Rules = Rules {
    finalizer: None,
    default: |_| (),
    check: check_keys,
    check_update,
};
pub(crate) const SECRET: Rules = Rules {
    finalizer: None,
    default: default_secret,
    check: check_keys,
    check_update,
};

fn default_secret(secret: &mut Value) {
    secret.set_if_absent("type", "Opaque");
    let plain = secret["stringData"].take();
    secret.set("stringData", Value::Null);
    for (key, text) in plain.entries() {
        secret.child("data").set(key, STANDARD.encode(text.text()));
    }
}

/// A key becomes a file's name when it is mounted, so it cannot be a path.
fn check_keys(object: &Value, problems: &mut Problems) {
    for field in ["data", "binaryData"] {
        for (key, _) in object[field].entries() {
            let is_plain = key
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            if !is_plain || !(1..=253).contains(&key.len()) || key == "." || key.starts_with("..") {
                let help = "use a file's name of at most 253 letters, digits, `-`, `_` and `.`";
                problems.error(
                    FieldPath::of(field).child(key),
                    format!("`{key}` is not a valid key"),
                    help,
                );
            } else if field == "binaryData" && object["data"].get(key).is_some() {
                problems.error(
                    FieldPath::of(field).child(key),
                    "`data` has this key too",
                    "remove one",
                );
            }
        }
    }
}

fn check_update(old: &Value, new: &Value, problems: &mut Problems) {
    for field in changed_fields(old, new) {
        if field == "type" || (old["immutable"] == true && field != "metadata") {
            refuse_change(FieldPath::root().child(field), old["kind"].text(), problems);
        }
    }
}
