//! The HTTP face: reads a request, and hands it to the function for its verb.

mod delete;
mod discovery;
mod list;
mod logs;
mod openapi;
mod options;
mod route;
mod scale;
mod view;
mod watch;
mod write;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, WARNING};
use http::{HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::Value;

use self::options::Options;
use self::route::{Route, Target};
use self::view::View;
use crate::hooks::Hooks;
use crate::kinds::Subresource;
use crate::object::MOST_BYTES;
use crate::status::{Failure, Result};
use crate::store::{Durability, Record, Store};

const JSON: &str = "application/json";
/// Keeps the headers within what HTTP clients accept.
const MOST_WARNINGS: usize = 32;
const MOST_WARNING_CHARS: usize = 1000;

/// Marks a request as made by [`crate::client`]. No network caller can set it.
#[derive(Clone, Copy)]
pub(crate) struct InProcess;

/// Marks a request as made by [`crate::watching_client`].
#[derive(Clone, Copy)]
pub(crate) struct SkipsSleepers;

/// One request about a kind's objects.
struct Call {
    store: Store,
    hooks: Arc<Hooks>,
    target: Target,
    options: Options,
    view: View,
    media_type: String,
    body: Bytes,
    in_process: bool,
    skips_sleepers: bool,
}

pub(crate) fn router(store: Store, hooks: Hooks) -> Router {
    let hooks = Arc::new(hooks);
    let answer = move |request| async move {
        dispatch(store, hooks, request)
            .await
            .unwrap_or_else(|failure| {
                if failure.code.is_server_error() {
                    tracing::error!("a request failed: {failure}");
                }
                respond(failure.code, failure.to_json().to_string())
            })
    };
    // Finalising once spares each request from rebuilding the handler's service.
    Router::new().fallback(answer).with_state(())
}

async fn dispatch(store: Store, hooks: Arc<Hooks>, request: Request) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let (method, path) = (&parts.method, parts.uri.path());
    let target = match Route::of(path).ok_or_else(|| Failure::unknown_path(path))? {
        Route::Objects(target) => target,
        Route::Document(_) if method != Method::GET => {
            return Err(Failure::wrong_method(method, path));
        }
        Route::Document(document) => return Ok(respond(StatusCode::OK, document.to_string())),
    };
    store.ready().await?;
    let header = |name| {
        parts
            .headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    };
    let options = Options::parse(&parts.uri)?;
    let subresource = target.subresource;
    let in_process = parts.extensions.get::<InProcess>().is_some();
    let body = read_body(body).await?;
    let store = match in_process {
        true => store.with(own_durability(method, &target, &body)),
        false => store,
    };
    let call = Call {
        view: match subresource {
            Some(Subresource::Log | Subresource::Scale) => View::Object,
            _ => View::negotiate(header(ACCEPT), &options)?,
        },
        media_type: header(CONTENT_TYPE)
            .split(';')
            .next()
            .unwrap_or_default()
            .trim()
            .to_ascii_lowercase(),
        in_process,
        skips_sleepers: parts.extensions.get::<SkipsSleepers>().is_some(),
        body,
        store,
        hooks,
        target,
        options,
    };
    let is_collection = call.target.name.is_empty();
    let is_placed = call.target.namespace.is_some() || !call.target.kind.namespaced;
    match (method.clone(), subresource) {
        (Method::GET, None) if call.options.flag("watch")? => watch::watch(call).await,
        (Method::GET, None) if is_collection => list::list(call).await,
        (Method::POST, None) if is_collection && is_placed => write::create(call).await,
        (Method::DELETE, None) if is_collection && is_placed => {
            delete::delete_collection(call).await
        }
        _ if is_collection => Err(Failure::wrong_method(method, path)),
        (Method::GET, None | Some(Subresource::Status | Subresource::Scale)) => {
            call.reply(StatusCode::OK, &call.stored()?, [])
        }
        (Method::PUT, None | Some(Subresource::Status | Subresource::Scale)) => {
            write::replace(call).await
        }
        (Method::PATCH, None | Some(Subresource::Status | Subresource::Scale)) => {
            write::patch(call).await
        }
        (Method::DELETE, None) => delete::delete(call).await,
        (Method::POST, Some(Subresource::Binding)) => write::bind(call).await,
        (Method::GET, Some(Subresource::Log)) => logs::logs(call).await,
        _ => Err(Failure::wrong_method(method, path)),
    }
}

/// How soon a write by one of the engine's controllers must reach the disk.
fn own_durability(method: &Method, target: &Target, body: &[u8]) -> Durability {
    match (target.kind.kind, method) {
        (_, &Method::DELETE) => Durability::BeforeAnyoneSees,
        // A controller's steps between a Trial's creation and its outcome. A power cut that
        // takes them ends their process too, and they are made again.
        ("Job" | "Pod", _) | ("Trial", &Method::POST) => Durability::Soon,
        // The next trial can start while this one's outcome is on its way to the disk.
        ("Trial", _) => Durability::BeforeAnswer,
        // A run is rebuilt from the records, which have a flush of their own.
        ("TaskRun", _) => Durability::Soon,
        // It is worked out afresh from the Pods.
        ("Deployment", _) if target.subresource == Some(Subresource::Status) => Durability::Soon,
        ("Run", _) if target.subresource.is_some() && !may_end_run(body) => Durability::Soon,
        _ => Durability::BeforeAnyoneSees,
    }
}

/// Whether a status, or a patch to one, names a final phase. A false yes only costs a flush.
fn may_end_run(body: &[u8]) -> bool {
    let phases = ["\"Succeeded\"", "\"Failed\"", "\"Cancelled\""];
    str::from_utf8(body).is_ok_and(|text| phases.iter().any(|phase| text.contains(phase)))
}

async fn read_body(body: Body) -> Result<Bytes> {
    match Limited::new(body, MOST_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(Failure::too_large("the request's body"))
        }
        Err(error) => Err(Failure::bad_request(format!(
            "cannot read the request's body: {error}"
        ))),
    }
}

impl Call {
    fn stored(&self) -> Result<Record> {
        self.store
            .get(&self.target.key())?
            .ok_or_else(|| self.target.not_found())
    }

    fn json_body(&self) -> Result<Value> {
        match self.media_type.as_str() {
            "" | JSON => serde_json::from_slice(&self.body)
                .map(Value::Object)
                .map_err(|error| {
                    Failure::bad_request(format!("the body is not a JSON object: {error}"))
                }),
            other => Err(Failure::unsupported_media(format!(
                "proa reads {JSON}, not {other}; with `kubectl create`, \
                 add `--dry-run=client -o json | kubectl apply -f -`"
            ))),
        }
    }

    fn reply(
        &self,
        code: StatusCode,
        record: &Record,
        warnings: impl IntoIterator<Item = String>,
    ) -> Result<Response> {
        let body = match self.target.subresource {
            Some(Subresource::Scale) => scale::of(&record.parse()?).to_string().into(),
            _ => self.view.one(self.target.kind, record)?,
        };
        Ok(warn(respond(code, body), warnings))
    }
}

fn respond(code: StatusCode, json: impl Into<Body>) -> Response {
    let mut response = Response::new(json.into());
    *response.status_mut() = code;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
    response
}

fn warn(mut response: Response, warnings: impl IntoIterator<Item = String>) -> Response {
    for warning in warnings.into_iter().take(MOST_WARNINGS) {
        let printable: String = warning.chars().take(MOST_WARNING_CHARS).collect();
        let quoted = printable
            .replace(char::is_control, " ")
            .replace('\\', r"\\")
            .replace('"', "\\\"");
        let value = HeaderValue::from_bytes(format!("299 - \"{quoted}\"").as_bytes());
        response
            .headers_mut()
            .append(WARNING, value.expect("control characters were replaced"));
    }
    response
}
