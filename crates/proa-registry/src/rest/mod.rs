//! Merlin's REST API, and what its SDK needs of MLflow's. Lists are bare arrays, and each success
//! has the very status that the SDK expects.

mod endpoints;
mod files;
mod jobs;
mod models;
mod projects;
mod tracking;
mod traffic;
mod views;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::{Next, from_fn, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use proa_api::schema::Schema;
use proa_records::catalogue::{Entry, Shelf};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use crate::failure::{Failure, Result};
use crate::records::{Project, Scope};
use crate::{Context, Right};

/// Names the folder and environment that a command has staged, for what it deploys.
pub const CALLER_HEADER: &str = "proa-caller";
pub const MOST_FILE_BYTES: usize = 2 << 30;
pub const MOST_PREDICTION_BYTES: usize = 64 << 20;
const MOST_JSON_BYTES: usize = 2 << 20;
pub const COPIES: &str = "/proa/v1/copies";
const ARTIFACTS: &str = "/api/2.0/mlflow-artifacts/artifacts";
const VERSION: &str = "/v1/models/{model}/versions/{version}";

/// What was taken off the front of a request's path, as an extension of the request.
#[derive(Clone)]
pub struct Prefix(pub String);

type Routes = Router<Arc<Context>>;
type Answer = Result<Json<Value>>;
type Created = Result<(StatusCode, Json<Value>)>;

pub fn routes(cx: Arc<Context>) -> Router {
    let changing = projects::routes()
        .merge(models::routes())
        .merge(endpoints::routes())
        .merge(traffic::routes())
        .merge(jobs::routes())
        .merge(tracking::routes());
    changing
        .route_layer(DefaultBodyLimit::max(MOST_JSON_BYTES))
        .route_layer(map_response(too_large_as_json))
        .route_layer(from_fn(to_the_end))
        .merge(files::routes())
        .route("/v1/{*rest}", any(lacking))
        .route("/api/2.0/mlflow/{*rest}", any(lacking))
        .with_state(cx)
}

/// A caller that hangs up must not leave a change half made.
async fn to_the_end(request: Request, next: Next) -> Response {
    let answer = tokio::spawn(next.run(request)).await;
    answer.unwrap_or_else(|error| Failure::internal(error.to_string()).into_response())
}

/// axum refuses a body that is over its limit in plain text, which no client of this API reads.
async fn too_large_as_json(response: Response) -> Response {
    let kind = response.headers().get(header::CONTENT_TYPE);
    let is_json = kind.is_some_and(|kind| kind == "application/json");
    if response.status() != StatusCode::PAYLOAD_TOO_LARGE || is_json {
        return response;
    }
    let message = format!(
        "the body is too large; it may have {} MiB, or {} MiB for a prediction",
        MOST_JSON_BYTES >> 20,
        MOST_PREDICTION_BYTES >> 20
    );
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message).into_response()
}

async fn lacking(request: Request) -> Failure {
    let path = request.uri().path();
    let known = [
        ("/standard_transformer", "the standard transformer"),
        ("/alert", "alerts"),
        ("/schemas", "model schemas"),
        ("/image", "building images"),
        ("/logs", "logs here (use `proa logs`)"),
    ];
    match known.iter().find(|(part, _)| path.contains(part)) {
        Some((_, what)) => Failure::refused(format!("proa does not support {what}")),
        None => Failure::missing(format!(
            "proa has no route {path}; docs/registry.md lists those that it has"
        )),
    }
}

/// Where a version's file is sent.
pub fn artifact_path(run_id: &str, file: &str) -> String {
    format!("{ARTIFACTS}/{run_id}/model/{}", escaped(file))
}

pub fn escaped(path: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'.')
        .remove(b'-')
        .remove(b'_');
    utf8_percent_encode(path, ESCAPED).to_string()
}

/// A request's body as JSON, whatever type it claims.
fn json_of(body: &[u8]) -> Result<Value> {
    let body: Value = serde_json::from_slice(body)
        .map_err(|error| Failure::refused(format!("the body is not JSON: {error}")))?;
    body.is_object()
        .then_some(body)
        .ok_or_else(|| Failure::refused("the body is not a JSON object"))
}

/// Names every unknown field but those that were `echoed` from an answer.
fn read<T: JsonSchema + DeserializeOwned>(mut body: Value, echoed: &[&str]) -> Result<T> {
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|key, value| !echoed.contains(&key.as_str()) && !value.is_null());
    }
    let problems = Schema::of_type::<T>().conform(&mut body);
    if problems.has_errors() {
        return Err(problems.into());
    }
    serde_json::from_value(body).map_err(|error| Failure::refused(error.to_string()))
}

/// Who asks, and for what right: to read with GET, and else to write.
struct Call {
    cx: Arc<Context>,
    headers: HeaderMap,
    prefix: String,
    right: Right,
}

impl FromRequestParts<Arc<Context>> for Call {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(
        parts: &mut Parts,
        cx: &Arc<Context>,
    ) -> std::result::Result<Self, Self::Rejection> {
        Ok(Self {
            cx: cx.clone(),
            headers: parts.headers.clone(),
            prefix: parts
                .extensions
                .get()
                .map(|Prefix(prefix)| prefix.clone())
                .unwrap_or_default(),
            right: if parts.method == Method::GET {
                Right::Read
            } else {
                Right::Write
            },
        })
    }
}

impl Call {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The address that the caller used. Behind a proxy, only that knows the scheme.
    fn base_url(&self) -> String {
        let scheme = self
            .header("x-forwarded-proto")
            .filter(|scheme| *scheme == "https")
            .unwrap_or("http");
        format!(
            "{scheme}://{}{}",
            self.header(header::HOST.as_str()).unwrap_or_default(),
            self.prefix
        )
    }

    async fn require(&self, namespace: &str, right: Right) -> Result<()> {
        let verdict = self.cx.site.permit(&self.headers, namespace, right).await;
        verdict.map_err(|(status, message)| Failure::new(status, message))
    }

    /// A stranger is not told what exists.
    async fn found<T>(&self, found: Result<T>) -> Result<T> {
        if found.is_err() {
            self.require("", Right::Enter).await?;
        }
        found
    }

    async fn project(&self, id: i64) -> Result<Entry<Project>> {
        let project = self.found(self.cx.find::<Project>(id).await).await?;
        self.require(&project.name, self.right).await?;
        Ok(project)
    }

    /// A project's models, or its secrets.
    async fn in_project<T: Shelf>(&self, id: i64) -> Result<Vec<Entry<T>>> {
        let project = self.project(id).await?;
        self.cx.children(project.id).await
    }

    async fn model(&self, id: i64) -> Result<Scope> {
        let scope = self.found(self.cx.scope(id).await).await?;
        self.require(&scope.project.name, self.right).await?;
        Ok(scope)
    }

    async fn locked(&self, id: i64) -> Result<(Scope, OwnedMutexGuard<()>)> {
        self.model(id).await?;
        let lock = self.cx.lock(id).await;
        Ok((self.cx.scope(id).await?, lock))
    }
}

#[cfg(test)]
mod tests {
    use axum::body::{Bytes, to_bytes};
    use axum::extract::FromRequest;

    use super::*;

    #[tokio::test]
    async fn a_body_over_the_limit_is_refused_in_json() {
        let request = Request::new(vec![b' '; MOST_JSON_BYTES + 1].into());
        let refusal = Bytes::from_request(request, &()).await.unwrap_err();
        let answer = too_large_as_json(refusal.into_response()).await;
        assert_eq!(answer.status(), StatusCode::PAYLOAD_TOO_LARGE);
        let said = json_of(&to_bytes(answer.into_body(), 1000).await.unwrap()).unwrap();
        assert!(said["error"].as_str().unwrap().contains("2 MiB"), "{said}");
    }
}
