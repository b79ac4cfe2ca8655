//! Lists. One without a limit is streamed a page at a time, so its size costs no memory.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use serde_json::json;

use super::view::{LIST_END, View};
use super::{Call, respond};
use crate::object::Json;
use crate::selector::Selector;
use crate::status::{Failure, Result};
use crate::store::{Cursor, Page, Scope, Store};

/// The options of lists and watches, which Kubernetes does not tell apart.
pub(super) const OPTIONS: &[&str] = &[
    "allowWatchBookmarks",
    "continue",
    "fieldSelector",
    "labelSelector",
    "limit",
    "resourceVersion",
    "resourceVersionMatch",
    "timeoutSeconds",
    "watch",
];

pub(super) fn scope(call: &Call) -> Result<Arc<Scope>> {
    let (kind, options) = (call.target.kind, &call.options);
    let fields = match call.target.name.as_str() {
        "" => options.text("fieldSelector").into(),
        name => format!("metadata.name={name},{}", options.text("fieldSelector")),
    };
    let selector = Selector::parse(kind, options.text("labelSelector"), &fields)?;
    let scope = Scope::new(kind, call.target.namespace.as_deref(), selector);
    Ok(Arc::new(match call.skips_sleepers {
        true => scope.without_sleepers(),
        false => scope,
    }))
}

pub(super) async fn list(call: Call) -> Result<Response> {
    call.options.allow(OPTIONS)?;
    // A list is always of the present, which is not older than any version.
    call.options
        .choice("resourceVersionMatch", &["NotOlderThan"])?;
    let scope = scope(&call)?;
    let limit = call
        .options
        .number::<usize>("limit")?
        .filter(|limit| *limit > 0);
    let cursor = decode(call.options.text("continue"))?;
    let mut page = call
        .store
        .page(&scope, cursor, limit.unwrap_or(usize::MAX))
        .await?;
    let mut metadata = json!({"resourceVersion": page.revision.to_string()});
    if limit.is_some() {
        metadata.set("continue", page.next.take().as_ref().map(encode));
    }
    let start = call.view.list_start(scope.kind, metadata).into_bytes();
    let mut lister = Lister {
        store: call.store,
        scope,
        view: call.view,
        has_items: false,
    };
    let first = lister.render(start, &page)?;
    let Some(next) = page.next else {
        return Ok(respond(StatusCode::OK, first));
    };
    let rest = stream::try_unfold((lister, Some(next)), |(mut lister, cursor)| async move {
        if cursor.is_none() {
            return Ok(None);
        }
        let page = lister.store.page(&lister.scope, cursor, usize::MAX).await?;
        Ok(Some((
            lister.render(Vec::new(), &page)?,
            (lister, page.next),
        )))
    });
    let rest = rest.map_err(|failure: Failure| io::Error::other(failure.to_string()));
    Ok(respond(
        StatusCode::OK,
        Body::from_stream(stream::iter([Ok(first)]).chain(rest)),
    ))
}

struct Lister {
    store: Store,
    scope: Arc<Scope>,
    view: View,
    has_items: bool,
}

impl Lister {
    fn render(&mut self, mut text: Vec<u8>, page: &Page) -> Result<Vec<u8>> {
        for record in &page.records {
            if std::mem::replace(&mut self.has_items, true) {
                text.push(b',');
            }
            text.extend_from_slice(&self.view.item(self.scope.kind, record)?);
        }
        if page.next.is_none() {
            text.extend_from_slice(LIST_END);
        }
        Ok(text)
    }
}

fn encode(cursor: &Cursor) -> String {
    URL_SAFE_NO_PAD.encode(json!(cursor).to_string())
}

fn decode(token: &str) -> Result<Option<Cursor>> {
    if token.is_empty() {
        return Ok(None);
    }
    let cursor = URL_SAFE_NO_PAD
        .decode(token)
        .ok()
        .and_then(|json| serde_json::from_slice(&json).ok());
    cursor.map(Some).ok_or_else(|| {
        Failure::bad_request("`continue` is not a token from this server; list again without it")
    })
}
