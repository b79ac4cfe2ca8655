//! The engine's own routes, beside Kubernetes' API.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::{StatusCode, header};
use proa_node::Caller;
use serde_json::json;

use super::{Mode, Parts};
use crate::protocol::{self, Hello};

type Shared = State<Arc<Parts>>;

/// On a full disk the Node cannot be written, and what is stored must still be shown.
const NODE_PATIENCE: Duration = Duration::from_secs(5);

/// For every listener.
pub(super) fn shared(parts: Arc<Parts>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .with_state(parts)
}

/// For commands.
pub(super) fn private(parts: Arc<Parts>) -> Router {
    Router::new()
        .route(protocol::HELLO, get(hello))
        .route(
            protocol::STOP,
            post(async |State(parts): Shared| parts.stop.notify_one()),
        )
        .route(protocol::CALLERS, post(stage_caller))
        .route(protocol::OPEN, post(open))
        .route(
            protocol::ENTRANCE,
            post(async |State(parts): Shared| Json(&parts.entrance).into_response()),
        )
        .route(
            protocol::WHY,
            post(async |State(parts): Shared, Json(uid)| Json(parts.explainer.why(uid).await)),
        )
        .with_state(parts)
}

/// Kubernetes' API, as the listeners serve it.
pub(super) fn objects(parts: Arc<Parts>, api: Router) -> Router {
    api.layer(from_fn_with_state(parts, await_node))
}

async fn await_node(State(parts): Shared, request: Request, next: Next) -> Response {
    if request.uri().path().starts_with("/api/v1/nodes") {
        let _ = tokio::time::timeout(NODE_PATIENCE, parts.node.registered()).await;
    }
    next.run(request).await
}

/// A refusal in the form that Kubernetes' clients show.
pub fn failure(code: StatusCode, message: impl ToString) -> Response {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code.as_u16(),
        "reason": code.canonical_reason().unwrap_or_default().replace(' ', ""),
        "message": message.to_string(),
    });
    (code, Json(status)).into_response()
}

async fn metrics(State(parts): Shared) -> Response {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &parts.registry)
        .expect("a string takes any text");
    (
        [(
            header::CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    )
        .into_response()
}

async fn hello(State(parts): Shared) -> Json<Hello> {
    Json(Hello {
        protocol: protocol::VERSION,
        version: env!("CARGO_PKG_VERSION").into(),
        pid: std::process::id(),
        is_foreground: matches!(parts.mode, Mode::Foreground { .. }),
        is_busy: parts.is_busy(),
    })
}

async fn stage_caller(State(parts): Shared, Json(caller): Json<Caller>) -> Response {
    match parts.node.stage_caller(caller).await {
        Ok(id) => Json(id).into_response(),
        Err(error) => failure(StatusCode::BAD_REQUEST, error),
    }
}

async fn open(State(parts): Shared, Json(caller): Json<Caller>) -> Response {
    if let Err(error) = parts.node.set_default_caller(caller).await {
        return failure(StatusCode::BAD_REQUEST, error);
    }
    match std::fs::write(parts.home.keep_up_marker(), "") {
        Ok(()) => Json(&parts.entrance).into_response(),
        Err(error) => failure(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}
