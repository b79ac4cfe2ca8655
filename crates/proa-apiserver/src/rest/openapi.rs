//! OpenAPI v3, as far as kubectl reads it.
//!
//! kubectl leaves validation to the server if a kind's PATCH takes `fieldValidation`.
//! Strategic patches are not listed, because the schemas carry no merge keys: kubectl
//! then computes them from the types compiled into it.

use serde_json::{Map, Value, json};

use super::discovery::{GIT_VERSION, kinds_in};
use crate::kinds::{Kind, kinds};
use crate::object::Json;

const SCHEMAS: &str = "#/components/schemas/";

fn base(kind: &Kind) -> String {
    format!(
        "{}/{}",
        if kind.group.is_empty() { "api" } else { "apis" },
        kind.api_version()
    )
}

pub(super) fn index() -> Value {
    let entry = |kind| {
        (
            base(kind),
            json!({"serverRelativeURL": format!("/openapi/v3/{}", base(kind))}),
        )
    };
    json!({"paths": kinds().map(entry).collect::<Map<_, _>>()})
}

pub(super) fn document(group: &str, version: &str) -> Option<Value> {
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for kind in kinds_in(group, version) {
        let name = format!("{}.{}", kind.api_version().replace('/', "."), kind.kind);
        let identity = json!({"group": kind.group, "version": kind.version, "kind": kind.kind});
        let mut schema = kind.schema().json();
        for (name, definition) in schema.child("$defs").take().entries() {
            schemas.insert(name.clone(), convert(definition.clone()));
        }
        schema.set("$defs", Value::Null);
        schema.set("$schema", Value::Null);
        schema.set("x-kubernetes-group-version-kind", json!([identity]));
        let namespace = if kind.namespaced {
            "namespaces/{namespace}/"
        } else {
            ""
        };
        paths.insert(
            format!("/{}/{namespace}{}/{{name}}", base(kind), kind.plural),
            operations(kind, &name, &identity),
        );
        schemas.insert(name, convert(schema));
    }
    (!paths.is_empty()).then(|| {
        json!({
            "openapi": "3.0.0",
            "info": {"title": "proa", "version": GIT_VERSION},
            "paths": paths,
            "components": {"schemas": schemas},
        })
    })
}

fn operations(kind: &Kind, schema: &str, identity: &Value) -> Value {
    let parameter = |name, place| json!({"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}});
    let in_path = ["name"]
        .into_iter()
        .chain(kind.namespaced.then_some("namespace"));
    let responses = json!({
        "200": {"description": "OK", "content": {"application/json": {"schema": {"$ref": format!("{SCHEMAS}{schema}")}}}},
    });
    json!({
        "parameters": in_path.map(|name| parameter(name, "path")).collect::<Value>(),
        "get": {"responses": responses, "x-kubernetes-action": "get", "x-kubernetes-group-version-kind": identity},
        "patch": {
            "parameters": [parameter("dryRun", "query"), parameter("fieldValidation", "query")],
            "requestBody": {"content": {"application/json-patch+json": {}, "application/merge-patch+json": {}}},
            "responses": responses,
            "x-kubernetes-action": "patch",
            "x-kubernetes-group-version-kind": identity,
        },
    })
}

/// From JSON Schema 2020-12 to OpenAPI 3.0, which has no `null` type and no boolean schemas.
fn convert(mut schema: Value) -> Value {
    if !schema.is_object() {
        return json!({"x-kubernetes-preserve-unknown-fields": true});
    }
    if let [inner, nothing] = schema["anyOf"].items()
        && nothing["type"] == "null"
    {
        return convert(inner.clone());
    }
    if let Some(name) = schema["$ref"].text().strip_prefix("#/$defs/") {
        return json!({"$ref": format!("{SCHEMAS}{name}")});
    }
    if let Some(first) = schema["type"].items().first().cloned() {
        schema.set("type", first);
    }
    for key in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get_mut(key).filter(|inner| **inner != false) {
            *inner = convert(inner.take());
        }
    }
    for property in schema
        .get_mut("properties")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(Map::values_mut)
    {
        *property = convert(property.take());
    }
    schema
}
