//! Closes the TCP listener to whoever lacks the token, and to pages from elsewhere.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use http::uri::Authority;
use http::{StatusCode, header};
use proa_registry::Prefix;
use subtle::ConstantTimeEq;

use super::routes::failure;
use crate::web;

struct Guard {
    token: String,
    page_token: String,
    is_loopback: bool,
}

pub fn guard(routes: Router, token: &str, page_token: &str, bound: SocketAddr) -> Router {
    let guard = Arc::new(Guard {
        token: token.into(),
        page_token: page_token.into(),
        is_loopback: bound.ip().is_loopback(),
    });
    // Routing comes after the guard, which may take the token off the path.
    Router::new()
        .fallback_service(routes)
        .layer(middleware::from_fn_with_state(guard, admit))
}

async fn admit(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    match guard.check(&mut request) {
        Ok(()) => next.run(request).await,
        Err((StatusCode::UNAUTHORIZED, _)) if is_page(split_token(request.uri().path()).1) => {
            web::locked()
        }
        Err((code, message)) => failure(code, message),
    }
}

impl Guard {
    fn check(&self, request: &mut Request) -> Result<(), (StatusCode, &'static str)> {
        let text = |name| {
            request
                .headers()
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        let host = text(header::HOST).unwrap_or_default();
        if self.is_loopback && !is_local(host) {
            return Err((
                StatusCode::FORBIDDEN,
                "call this engine as `localhost` or by its IP address",
            ));
        }
        if text(header::ORIGIN).is_some_and(|origin| {
            origin
                .split_once("://")
                .is_none_or(|(_, from)| from != host)
        }) {
            return Err((
                StatusCode::FORBIDDEN,
                "requests from other origins are refused",
            ));
        }
        let target = request
            .uri()
            .path_and_query()
            .map_or("", |target| target.as_str());
        let (prefixed, rest) = split_token(target);
        let token = if is_page(rest) {
            &self.page_token
        } else {
            &self.token
        };
        let accepts = |given: &str| bool::from(given.as_bytes().ct_eq(token.as_bytes()));
        let bearer = text(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let has_bearer = bearer
            .is_some_and(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && accepts(token));
        match rest.parse().ok().filter(|_| prefixed.is_some_and(accepts)) {
            Some(uri) => {
                *request.uri_mut() = uri;
                request
                    .extensions_mut()
                    .insert(Prefix(format!("/t/{token}")));
            }
            None if has_bearer => {}
            None => {
                return Err((
                    StatusCode::UNAUTHORIZED,
                    "a token is needed; use `proa kubeconfig` or `proa url`",
                ));
            }
        }
        Ok(())
    }
}

/// The token at the start of a path, if any, and the rest.
fn split_token(target: &str) -> (Option<&str>, &str) {
    let parts = target
        .strip_prefix("/t/")
        .and_then(|rest| Some(rest.split_at(rest.find('/')?)));
    parts.map_or((None, target), |(token, rest)| (Some(token), rest))
}

fn is_page(target: &str) -> bool {
    target
        .strip_prefix(web::ROOT)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
}

/// Any other name may be one that a web page has pointed at this machine.
fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
