//! One request: its dialect, its arguments, its caller's rights, and how it is refused.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequestParts, Query, RawPathParams};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use proa_api::json::text_of;
use proa_api::{choices, metadata};
use proa_control::error_text;
use serde_json::{Map, Value, json};

use crate::{Context, Right};

const DEFAULT_NAMESPACE: &str = "default";
const MOST_BODY_BYTES: usize = 24 << 20;
/// Of a name or a description.
const MOST_TEXT_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    V1,
    V2,
}

#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

pub type Outcome<T> = Result<T, Refusal>;
pub type Answer = Outcome<Json<Value>>;

pub struct Call {
    pub cx: Arc<Context>,
    pub dialect: Dialect,
    pub headers: HeaderMap,
    /// From the path and the query. An empty one is absent.
    arguments: HashMap<String, String>,
}

impl FromRequestParts<(Arc<Context>, Dialect)> for Call {
    type Rejection = Refusal;

    async fn from_request_parts(
        parts: &mut Parts,
        (cx, dialect): &(Arc<Context>, Dialect),
    ) -> Outcome<Self> {
        let query = Query::<HashMap<String, String>>::try_from_uri(&parts.uri);
        let Query(mut arguments) = query.map_err(invalid)?;
        let named = RawPathParams::from_request_parts(parts, &())
            .await
            .map_err(invalid)?;
        for (name, value) in &named {
            // `ID:terminate`, or `NAME:read`.
            let (value, action) = match name {
                "id" | "artifact" => value.rsplit_once(':').unwrap_or((value, "")),
                _ => (value, ""),
            };
            arguments.insert(name.into(), value.into());
            arguments.extend((!action.is_empty()).then(|| ("action".into(), action.into())));
        }
        arguments.retain(|_, value| !value.is_empty());
        Ok(Self {
            cx: cx.clone(),
            dialect: *dialect,
            headers: std::mem::take(&mut parts.headers),
            arguments,
        })
    }
}

impl Call {
    pub fn argument(&self, name: &str) -> Option<&str> {
        self.arguments.get(name).map(String::as_str)
    }

    pub fn required(&self, name: &str) -> Outcome<&str> {
        (self.argument(name)).ok_or_else(|| invalid(format!("`{name}` is required")))
    }

    /// The first dialect's word, or the second's.
    pub fn either<T>(&self, first: T, second: T) -> T {
        match self.dialect {
            Dialect::V1 => first,
            Dialect::V2 => second,
        }
    }

    /// What a list is limited to: the second dialect's `name`, or the first's reference of `kind`.
    pub fn scope(&self, name: &str, kind: &str) -> Option<&str> {
        let referenced = ["resource_reference_key", "resource_key"]
            .into_iter()
            .find_map(|key| {
                let is_meant = self.argument(&format!("{key}.type")) == Some(kind);
                self.argument(&format!("{key}.id")).filter(|_| is_meant)
            });
        self.argument(name).or(referenced)
    }

    /// The namespace that `given` or the query names, once the caller is found to have `right` there.
    pub async fn namespace(&self, given: Option<&str>, right: Right) -> Outcome<String> {
        let namespace = given
            .or(self.scope("namespace", "NAMESPACE"))
            .unwrap_or(DEFAULT_NAMESPACE);
        if !metadata::is_dns_label(namespace) {
            return Err(invalid(format!("`{namespace}` is not a valid namespace")));
        }
        self.permit(namespace, right).await?;
        Ok(namespace.into())
    }

    pub async fn permit(&self, namespace: &str, right: Right) -> Outcome<()> {
        let verdict = self.cx.site.permit(&self.headers, namespace, right).await;
        verdict.map_err(|(code, message)| Refusal(code, message))
    }
}

/// A request's JSON, in which null and empty text mean that a field is absent.
pub struct Fields(pub Value);

impl Fields {
    /// `known` also lists what a server writes, since clients send back what they were given.
    pub async fn read(body: Body, known: &[&str]) -> Outcome<Self> {
        let bytes = axum::body::to_bytes(body, MOST_BODY_BYTES)
            .await
            .map_err(|_| {
                let message = format!(
                    "the request is broken off, or over {} MiB",
                    MOST_BODY_BYTES >> 20
                );
                Refusal(StatusCode::PAYLOAD_TOO_LARGE, message)
            })?;
        let mut fields: Map<String, Value> = serde_json::from_slice(&bytes)
            .map_err(|error| invalid(format!("the body is not a JSON object: {error}")))?;
        fields.retain(|_, value| !value.is_null() && *value != "" && *value != json!({}));
        match fields.keys().find(|field| !known.contains(&field.as_str())) {
            Some(field) => Err(invalid(format!(
                "the field `{field}` is not supported; {}",
                choices(field, known.iter().copied())
            ))),
            None => Ok(Self(fields.into())),
        }
    }

    /// The value at a dotted path.
    pub fn at(&self, path: &str) -> &Value {
        path.split('.').fold(&self.0, |value, field| &value[field])
    }

    pub fn text(&self, path: &str) -> Outcome<Option<&str>> {
        match self.at(path) {
            Value::Null => Ok(None),
            Value::String(text) => {
                bounded(path, text).map(|text| Some(text).filter(|text| !text.is_empty()))
            }
            _ => Err(invalid(format!("`{path}` must be text"))),
        }
    }

    /// Protobuf's JSON writes long integers as text.
    pub fn count<T: std::str::FromStr>(&self, path: &str) -> Outcome<Option<T>> {
        let value = Some(self.at(path)).filter(|value| !value.is_null());
        let parsed = value.map(|value| text_of(value).parse());
        (parsed.transpose())
            .map_err(|_| invalid(format!("`{path}` must be a whole number, and not negative")))
    }

    pub fn switch(&self, path: &str) -> Outcome<bool> {
        match self.at(path) {
            Value::Null => Ok(false),
            value => value
                .as_bool()
                .ok_or_else(|| invalid(format!("`{path}` must be true or false"))),
        }
    }

    /// The ID of the first dialect's reference to a `kind`.
    pub fn reference(&self, kind: &str) -> Option<&str> {
        let mut references = self.0["resource_references"].as_array()?.iter();
        let found = references.find(|reference| reference["key"]["type"] == kind)?;
        found["key"]["id"].as_str().filter(|id| !id.is_empty())
    }
}

pub fn bounded<'a>(field: &str, text: &'a str) -> Outcome<&'a str> {
    let message = || format!("`{field}` is over {} KiB", MOST_TEXT_BYTES >> 10);
    (text.len() <= MOST_TEXT_BYTES)
        .then_some(text)
        .ok_or_else(|| invalid(message()))
}

/// A view without its null fields, as protobuf's JSON has it.
pub fn lean(mut view: Value) -> Value {
    if let Some(fields) = view.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != "");
    }
    view
}

pub fn reference(kind: &str, id: &str, relationship: &str) -> Value {
    json!({"key": {"type": kind, "id": id}, "relationship": relationship})
}

pub fn done() -> Answer {
    Ok(Json(json!({})))
}

pub fn invalid(message: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, message.to_string())
}

pub fn not_found(what: &str, id: &str) -> Refusal {
    Refusal(
        StatusCode::NOT_FOUND,
        format!("the {what} `{id}` was not found"),
    )
}

pub fn unknown_action(action: &str, known: &[&str]) -> Refusal {
    let help = choices(action, known.iter().copied());
    Refusal(
        StatusCode::NOT_IMPLEMENTED,
        format!("proa has no action `{action}`; {help}"),
    )
}

impl From<proa_records::Error> for Refusal {
    fn from(error: proa_records::Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        let code = match &error {
            kube::Error::Api(status) => match status.code {
                400 | 413 | 422 => StatusCode::BAD_REQUEST,
                403 => StatusCode::FORBIDDEN,
                404 => StatusCode::NOT_FOUND,
                409 => StatusCode::CONFLICT,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            },
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(code, error_text(&error))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        let grpc_code = match status.as_u16() {
            400 | 413 => 3,
            401 => 16,
            403 => 7,
            404 => 5,
            409 => 6,
            501 => 12,
            _ => 14,
        };
        let body = json!({"error": message, "message": message, "code": grpc_code});
        (status, Json(body)).into_response()
    }
}
