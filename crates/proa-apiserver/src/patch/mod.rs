//! The three kinds of patch. None can make an object grow or nest without bound.

mod strategic;

use json_patch::PatchOperation;
use serde_json::Value;

use crate::kinds::Kind;
use crate::object::{Json, MOST_BYTES, MOST_DEPTH};
use crate::status::{Failure, Result};

const MOST_OPERATIONS: usize = 1000;

pub(crate) enum Patch {
    Json(Vec<PatchOperation>),
    Merge(Value),
    Strategic(Value),
}

impl Patch {
    pub fn parse(kind: &Kind, media_type: &str, body: &[u8]) -> Result<Self> {
        let unreadable = |error| Failure::bad_request(format!("cannot read the patch: {error}"));
        let map = || {
            serde_json::from_slice(body)
                .map(Value::Object)
                .map_err(unreadable)
        };
        match media_type {
            "application/merge-patch+json" => map().map(Self::Merge),
            "application/strategic-merge-patch+json" if !kind.custom => map().map(Self::Strategic),
            "application/json-patch+json" => serde_json::from_slice(body)
                .map(Self::Json)
                .map_err(unreadable),
            "application/strategic-merge-patch+json" => Err(Failure::unsupported_media(format!(
                "a strategic merge patch cannot change {}; send a merge patch (`--type merge`) or a JSON patch",
                kind.resource()
            ))),
            "application/apply-patch+yaml" | "application/apply-patch+cbor" => {
                Err(Failure::unsupported_media(
                    "proa does not support server-side apply; use `kubectl apply` without `--server-side`",
                ))
            }
            other => Err(Failure::unsupported_media(format!(
                "`{other}` is not a kind of patch; send application/merge-patch+json or application/json-patch+json"
            ))),
        }
    }

    pub fn apply(&self, object: &mut Value) -> Result<()> {
        match self {
            Self::Json(operations) => {
                apply_operations(object, operations).map_err(Failure::bad_patch)
            }
            Self::Strategic(patch) => strategic::merge(object, patch).map_err(Failure::bad_patch),
            Self::Merge(patch) => {
                json_patch::merge(object, patch);
                Ok(())
            }
        }
    }
}

fn apply_operations(
    object: &mut Value,
    operations: &[PatchOperation],
) -> std::result::Result<(), String> {
    if operations.len() > MOST_OPERATIONS {
        return Err(format!(
            "it has over {MOST_OPERATIONS} operations; split it"
        ));
    }
    let mut bytes_copied = 0;
    for (index, operation) in operations.iter().enumerate() {
        let mut existing = |from: &str| {
            let value = object.pointer(from)?;
            bytes_copied += value.to_string().len();
            Some(value.depth())
        };
        let depth = match operation {
            PatchOperation::Add(add) => Some(add.value.depth()),
            PatchOperation::Replace(replace) => Some(replace.value.depth()),
            PatchOperation::Copy(copy) => existing(copy.from.as_str()),
            PatchOperation::Move(moved) => existing(moved.from.as_str()),
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        if depth.is_some_and(|depth| depth + operation.path().count() > MOST_DEPTH) {
            return Err(format!(
                "operation {index} nests deeper than {MOST_DEPTH} levels"
            ));
        }
        if bytes_copied > MOST_BYTES {
            return Err(format!("it copies or moves over {} MiB", MOST_BYTES >> 20));
        }
        // The caller discards the object on failure, so nothing needs undoing.
        json_patch::patch_unsafe(object, std::slice::from_ref(operation))
            .map_err(|error| format!("operation {index} at `{}`: {}", error.path, error.kind))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_small_patch_cannot_make_a_huge_object() {
        let doubling = json!({"op": "copy", "from": "/a", "path": "/a/-"});
        let sinking = [
            json!({"op": "add", "path": "/b", "value": []}),
            json!({"op": "move", "from": "/a", "path": "/b/-"}),
            json!({"op": "move", "from": "/b", "path": "/a"}),
        ];
        for (operations, expected) in [
            (vec![doubling; 60], "over 3 MiB"),
            (
                sinking.iter().cycle().take(900).cloned().collect(),
                "deeper than 100",
            ),
        ] {
            let patch = Patch::Json(serde_json::from_value(operations.into()).unwrap());
            let failure = patch.apply(&mut json!({"a": ["text"]})).unwrap_err();
            assert!(failure.to_string().contains(expected), "{failure}");
        }
    }
}
