//! Strategic merge patches: merge patches in which some lists merge by a key.
//!
//! This covers every directive that kubectl writes, for the built-in kinds served here.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::object::Json;

type Result<T> = std::result::Result<T, String>;

const DIRECTIVE: &str = "$patch";
const ORDER: &str = "$setElementOrder/";
const DELETE_ITEMS: &str = "$deleteFromPrimitiveList/";
const RETAIN: &str = "$retainKeys";

/// What tells apart the items of a list that merges.
#[derive(Clone, Copy)]
enum Identity {
    Field(&'static str),
    Itself,
}

impl Identity {
    /// Kubernetes' merge keys. Any other list is replaced whole.
    fn of(parent: &str, list: &str) -> Option<Self> {
        Some(match (parent, list) {
            ("metadata", "finalizers") | ("spec", "podCIDRs") => Self::Itself,
            ("metadata", "ownerReferences") => Self::Field("uid"),
            ("spec", "containers" | "initContainers" | "ephemeralContainers" | "volumes")
            | ("spec", "imagePullSecrets" | "schedulingGates" | "resourceClaims")
            | ("status", "resourceClaimStatuses")
            | (_, "env") => Self::Field("name"),
            ("spec", "ports") => Self::Field("port"),
            (_, "ports") => Self::Field("containerPort"),
            (_, "volumeMounts") => Self::Field("mountPath"),
            (_, "volumeDevices") => Self::Field("devicePath"),
            ("spec", "topologySpreadConstraints") => Self::Field("topologyKey"),
            ("spec", "hostAliases") | ("status", "podIPs" | "hostIPs") => Self::Field("ip"),
            ("status", "conditions" | "addresses") => Self::Field("type"),
            _ => return None,
        })
    }

    fn read(self, item: &Value) -> &Value {
        match self {
            Self::Field(field) => &item[field],
            Self::Itself => item,
        }
    }
}

pub(super) fn merge(object: &mut Value, patch: &Value) -> Result<()> {
    merge_map(object, patch, "")
}

/// `name` is the field that holds the map, or the list that it is an item of.
fn merge_map(target: &mut Value, patch: &Value, name: &str) -> Result<()> {
    match patch.get(DIRECTIVE).map(Json::text) {
        None | Some("merge") if target.is_object() => {}
        None | Some("merge" | "replace") => *target = serde_json::Map::new().into(),
        Some("delete") => {
            *target = serde_json::Map::new().into();
            return Ok(());
        }
        Some(other) => return Err(format!("`{DIRECTIVE}: {other}` is not supported")),
    }
    if let (Some(kept), Some(fields)) = (patch.get(RETAIN), target.as_object_mut()) {
        let kept: HashSet<&str> = kept.items().iter().map(Json::text).collect();
        fields.retain(|key, _| kept.contains(key.as_str()));
    }
    for (key, value) in patch.entries().filter(|(key, _)| !key.starts_with('$')) {
        match (value, Identity::of(name, key)) {
            (Value::Object(_), _) => merge_map(target.child(key), value, key)?,
            (Value::Array(items), Some(identity)) => {
                let merged = merge_list(target[key].items(), items, identity, key)?;
                target.set(key, merged);
            }
            _ => target.set(key, value.clone()),
        }
    }
    for (key, value) in patch.entries().filter(|(key, _)| key.starts_with('$')) {
        if let Some(list) = key.strip_prefix(DELETE_ITEMS) {
            let doomed: HashSet<&Value> = value.items().iter().collect();
            if let Some(Value::Array(items)) = target.get_mut(list) {
                items.retain(|item| !doomed.contains(item));
            }
        } else if let Some(list) = key.strip_prefix(ORDER) {
            if let Some(Value::Array(items)) = target.get_mut(list) {
                reorder(
                    items,
                    value.items(),
                    Identity::of(name, list).unwrap_or(Identity::Itself),
                );
            }
        } else if key != DIRECTIVE && key != RETAIN {
            return Err(format!(
                "the directive `{key}` is not supported; send a merge patch or a JSON patch"
            ));
        }
    }
    Ok(())
}

fn merge_list(
    old: &[Value],
    patch: &[Value],
    identity: Identity,
    name: &str,
) -> Result<Vec<Value>> {
    let is_replacement =
        |item: &&Value| item[DIRECTIVE] == "replace" && identity.read(item).is_null();
    let mut items = if patch.iter().any(|item| is_replacement(&item)) {
        Vec::new()
    } else {
        old.to_vec()
    };
    let (deletions, changes): (Vec<&Value>, Vec<&Value>) = patch
        .iter()
        .filter(|item| !is_replacement(item))
        .partition(|item| item[DIRECTIVE] == "delete");
    if let Identity::Field(field) = identity
        && deletions
            .iter()
            .chain(&changes)
            .any(|item| item[field].is_null())
    {
        return Err(format!(
            "each item of `{name}` needs `{field}`, by which the list is merged"
        ));
    }
    let doomed: HashSet<&Value> = deletions
        .into_iter()
        .map(|item| identity.read(item))
        .collect();
    items.retain(|item| !doomed.contains(identity.read(item)));
    let mut places: HashMap<Value, usize> = items
        .iter()
        .enumerate()
        .rev()
        .map(|(place, item)| (identity.read(item).clone(), place))
        .collect();
    for change in changes {
        let place = *places
            .entry(identity.read(change).clone())
            .or_insert_with(|| {
                items.push(Value::Null);
                items.len() - 1
            });
        match identity {
            Identity::Field(_) => merge_map(&mut items[place], change, name)?,
            Identity::Itself => items[place] = change.clone(),
        }
    }
    Ok(items)
}

/// Sorts the items that `order` names among themselves. The others keep their places.
fn reorder(items: &mut [Value], order: &[Value], identity: Identity) {
    let ranks: HashMap<&Value, usize> = order
        .iter()
        .map(|item| identity.read(item))
        .zip(0..)
        .collect();
    let rank = |item: &Value| ranks.get(identity.read(item)).copied();
    let places: Vec<usize> = (0..items.len())
        .filter(|place| rank(&items[*place]).is_some())
        .collect();
    let mut named: Vec<Value> = places.iter().map(|place| items[*place].take()).collect();
    named.sort_by_key(rank);
    for (place, item) in places.into_iter().zip(named) {
        items[place] = item;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn directives_do_what_kubectl_means() {
        let (a, b) = (
            json!({"name": "a", "image": "1"}),
            json!({"name": "b", "args": ["x"]}),
        );
        for (case, patch, expected) in [
            (
                "merges by name and replaces plain lists",
                json!({"containers": [{"name": "b", "args": ["y"]}, {"name": "c"}]}),
                json!([a, {"name": "b", "args": ["y"]}, {"name": "c"}]),
            ),
            (
                "deletes an item",
                json!({"containers": [{"name": "a", "$patch": "delete"}]}),
                json!([b]),
            ),
            (
                "deletes a field",
                json!({"containers": [{"name": "a", "image": null}]}),
                json!([{"name": "a"}, b]),
            ),
            (
                "replaces the list",
                json!({"containers": [{"$patch": "replace"}, {"name": "c"}]}),
                json!([{"name": "c"}]),
            ),
            (
                "orders",
                json!({"$setElementOrder/containers": [{"name": "b"}, {"name": "a"}]}),
                json!([b, a]),
            ),
            (
                "retains keys",
                json!({"containers": [{"name": "b", "$retainKeys": ["name"]}]}),
                json!([a, {"name": "b"}]),
            ),
        ] {
            let mut pod = json!({"spec": {"containers": [a, b]}});
            merge(&mut pod, &json!({"spec": patch})).unwrap();
            assert_eq!(pod, json!({"spec": {"containers": expected}}), "{case}");
        }
    }

    #[test]
    fn finalizers_merge_as_a_set() {
        let mut object = json!({"metadata": {"finalizers": ["a", "b"]}});
        let patch = json!({"metadata": {"finalizers": ["b", "c"], "$deleteFromPrimitiveList/finalizers": ["a"]}});
        merge(&mut object, &patch).unwrap();
        assert_eq!(object["metadata"], json!({"finalizers": ["b", "c"]}));
    }

    #[test]
    fn what_is_not_understood_is_named() {
        for (patch, named) in [
            (json!({"$shuffle": true}), "$shuffle"),
            (json!({"$patch": "zip"}), "zip"),
            (json!({"spec": {"containers": [{"image": "x"}]}}), "`name`"),
        ] {
            assert!(merge(&mut json!({}), &patch).unwrap_err().contains(named));
        }
    }
}
