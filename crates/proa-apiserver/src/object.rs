//! Reading and editing objects as JSON. Nothing here panics, whatever their shape.

use serde_json::{Map, Value};

pub(crate) const DEFAULT_NAMESPACE: &str = "default";
/// The limit on a request's body and on a stored object, as on Kubernetes.
pub(crate) const MOST_BYTES: usize = 3 << 20;
/// Leaves room under the 128 levels that clients parse, once a list wraps the object.
pub(crate) const MOST_DEPTH: usize = 100;

pub(crate) trait Json {
    /// The string, or "" for anything else.
    fn text(&self) -> &str;
    /// The list's items, or none for anything else.
    fn items(&self) -> &[Value];
    /// The map's entries, or none for anything else.
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// The value at a path of field names with dots between them, or null.
    fn at(&self, dotted: &str) -> &Value;
    /// The map under `key`, made if it is absent.
    fn child(&mut self, key: &str) -> &mut Value;
    /// Sets a field, or removes it if `value` is null.
    fn set(&mut self, key: &str, value: impl Into<Value>);
    fn set_if_absent(&mut self, key: &str, value: impl Into<Value>);
    /// Levels of maps and lists.
    fn depth(&self) -> usize;

    fn name(&self) -> &str {
        self.at("metadata.name").text()
    }

    fn namespace(&self) -> &str {
        self.at("metadata.namespace").text()
    }

    fn uid(&self) -> &str {
        self.at("metadata.uid").text()
    }

    fn resource_version(&self) -> &str {
        self.at("metadata.resourceVersion").text()
    }

    fn owners(&self) -> &[Value] {
        self.at("metadata.ownerReferences").items()
    }

    fn finalizers(&self) -> &[Value] {
        self.at("metadata.finalizers").items()
    }

    fn is_terminating(&self) -> bool {
        !self.at("metadata.deletionTimestamp").is_null()
    }
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn at(&self, dotted: &str) -> &Value {
        dotted.split('.').fold(self, |value, key| &value[key])
    }

    fn child(&mut self, key: &str) -> &mut Value {
        let child = as_map(self).entry(key).or_insert(Value::Null);
        as_map(child);
        child
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => as_map(self).remove(key),
            value => as_map(self).insert(key.into(), value),
        };
    }

    fn set_if_absent(&mut self, key: &str, value: impl Into<Value>) {
        if self[key].is_null() {
            self.set(key, value);
        }
    }

    fn depth(&self) -> usize {
        match self {
            Value::Array(items) => 1 + items.iter().map(Json::depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(Json::depth).max().unwrap_or(0),
            _ => 0,
        }
    }
}

fn as_map(value: &mut Value) -> &mut Map<String, Value> {
    if !value.is_object() {
        *value = Map::new().into();
    }
    value.as_object_mut().expect("it was just made a map")
}

/// Null, or an empty list or map: all the same to a Go client.
pub(crate) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        _ => false,
    }
}

/// The fields in which two maps differ by more than blanks.
pub(crate) fn changed_fields<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = &'a str> {
    let added = new.entries().filter(|(key, _)| old.get(key).is_none());
    let keys = old.entries().chain(added).map(|(key, _)| key.as_str());
    keys.filter(|key| !is_same(&old[key], &new[key]))
}

pub(crate) fn is_same(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(_), Value::Object(_)) => changed_fields(old, new).next().is_none(),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same(old, new))
        }
        _ => old == new || (is_blank(old) && is_blank(new)),
    }
}

/// A time as objects hold it: to the second.
pub(crate) fn timestamp(second: i64) -> Value {
    let time = jiff::Timestamp::from_second(second).unwrap_or(jiff::Timestamp::MAX);
    format!("{time:.0}").into()
}

pub(crate) fn seconds_of(time: &Value) -> Option<i64> {
    Some(time.as_str()?.parse::<jiff::Timestamp>().ok()?.as_second())
}

pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}
