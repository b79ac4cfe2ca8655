//! The registry on a cluster. A caller acts only with their own rights in the project's namespace.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::any;
use futures::future::BoxFuture;
use kube::Client;
use proa_artifacts::{Key, Store};
use proa_registry::{Policy, Prefix, Right, Site};
use serde_json::Value;
use tower::ServiceExt;

use super::{ServingOptions, pods};
use crate::access;
use crate::storage::Storage;

pub struct Desk {
    pub client: Client,
    pub storage: Arc<Storage>,
    pub options: ServingOptions,
}

impl Site for Desk {
    fn policy(&self) -> Result<Policy, String> {
        Policy::load(
            self.options.serving_settings.clone(),
            Path::new("/"),
            self.options.environments.as_deref(),
        )
    }

    fn store(&self) -> &Store {
        &self.storage.store
    }

    fn root(&self, namespace: &str) -> Key {
        self.storage.root(namespace)
    }

    fn locate(&self, namespace: &str, uri: &str) -> Option<Key> {
        self.storage.locate(namespace, uri)
    }

    fn address(&self, service: &Value) -> Option<SocketAddr> {
        pods::address(service)
    }

    fn permit<'a>(
        &'a self,
        headers: &'a HeaderMap,
        namespace: &'a str,
        right: Right,
    ) -> BoxFuture<'a, Result<(), (StatusCode, String)>> {
        let services = |verb| (verb, "serving.kserve.io", "inferenceservices", "");
        let needs = match right {
            Right::Enter => vec![],
            Right::Read => vec![services("get")],
            Right::Write => vec![
                services("create"),
                services("delete"),
                ("create", "", "pods", ""),
            ],
        };
        Box::pin(async move { access::require(&self.client, headers, namespace, &needs).await })
    }
}

/// Serves `routes` under `/t/TOKEN` too, since Merlin's SDK sends no token but Google's.
pub fn with_token_in_path(routes: Router) -> Router {
    let inner = routes.clone();
    let unwrap = move |request: Request| async move {
        let (head, body) = request.into_parts();
        let target = head
            .uri
            .path_and_query()
            .map_or("", |target| target.as_str());
        let (token, rest) = target
            .trim_start_matches("/t/")
            .split_once('/')
            .unwrap_or_default();
        // A new request has none of this route's parameters.
        let mut plain = Request::builder()
            .method(head.method)
            .uri(format!("/{rest}"));
        if let Some(headers) = plain.headers_mut() {
            *headers = head.headers;
        }
        match plain
            .header(access::TOKEN_HEADER, token)
            .extension(Prefix(format!("/t/{token}")))
            .body(body)
        {
            Ok(plain) => inner.oneshot(plain).await.into_response(),
            Err(_) => StatusCode::BAD_REQUEST.into_response(),
        }
    };
    routes.route("/t/{token}/{*rest}", any(unwrap))
}
