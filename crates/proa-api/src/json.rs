//! Reading objects that have no Rust type.

use std::collections::BTreeSet;

use serde_json::Value;

/// A list's items, or none for anything else.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Text as it is, and anything else as JSON.
pub fn text_of(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// Shows `see` every field, at any depth.
pub fn visit(value: &Value, see: &mut impl FnMut(&str, &Value)) {
    items(value).for_each(|item| visit(item, see));
    for (field, value) in value.as_object().into_iter().flatten() {
        see(field, value);
        visit(value, see);
    }
}

/// The ConfigMaps and Secrets that the Pods and templates in `value` read, by kind and name.
pub fn references(value: &Value) -> BTreeSet<(&'static str, String)> {
    let mut named = BTreeSet::new();
    visit(value, &mut |field, value| {
        let kind = match field {
            "configMap" | "configMapRef" | "configMapKeyRef" => "ConfigMap",
            "secret" | "secretRef" | "secretKeyRef" => "Secret",
            _ => return,
        };
        let name = ["name", "secretName", "configMapName"]
            .iter()
            .find_map(|field| value[field].as_str());
        named.extend(name.map(|name| (kind, name.to_owned())));
    });
    named
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_reference_counts_as_one() {
        let variable = json!({"name": "other", "valueFrom": {"secretKeyRef": {"name": "a"}}});
        let template =
            json!({"configMap": {"configMapName": "b"}, "containers": [{"env": [variable]}]});
        assert_eq!(
            references(&template),
            [("ConfigMap", "b".into()), ("Secret", "a".into())].into()
        );
    }
}
