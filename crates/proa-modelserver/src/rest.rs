//! The routes.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use proa_predict::{Batch, Signature};
use serde_json::{Value, json};

use crate::reply::{Refusal, Reply, json_reply};
use crate::served::{EXTENSIONS, Served, VERSION};
use crate::{grpc, v1, v2};

/// A longer body takes too long to read on an event loop.
const SHORT_BODY: usize = 16 << 10;

pub async fn answer(
    served: &Arc<Served>,
    request: Request<Incoming>,
) -> Response<Either<Full<Bytes>, tonic::body::Body>> {
    let kind = request.headers().get(CONTENT_TYPE);
    if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        return Box::pin(grpc::answer(served, request))
            .await
            .map(Either::Right);
    }
    let (head, body) = request.into_parts();
    let reply = route(served, head, body).await;
    let reply =
        reply.unwrap_or_else(|Refusal(status, text)| plain(status, &json!({"error": text})));
    reply.map(|body| Either::Left(Full::new(body)))
}

fn plain(status: StatusCode, body: &Value) -> Reply {
    let mut reply = json_reply(body.to_string().into_bytes());
    *reply.status_mut() = status;
    reply
}

async fn route(served: &Arc<Served>, head: Parts, body: Incoming) -> Result<Reply, Refusal> {
    // A connection with an unread body would be reset, and the client would miss the answer.
    let (body, _held) = served.read(body).await?;
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let parts: Vec<_> = path.trim_end_matches('/').split('/').skip(1).collect();
    let (name, version, action) = match parts[..] {
        ["v1", "models", name] => {
            let (name, action) = name.rsplit_once(':').unwrap_or((name, "ready"));
            (name, "", action)
        }
        ["v2", "models", name] => (name, "", ""),
        ["v2", "models", name, action] => (name, "", action),
        ["v2", "models", name, "versions", version] => (name, version, ""),
        ["v2", "models", name, "versions", version, action] => (name, version, action),
        _ => return about_server(served, &parts).and_then(|reply| only_read(&head, reply)),
    };
    served.check(name, version)?;
    if let Some(coding) = head
        .headers
        .get(CONTENT_ENCODING)
        .filter(|coding| *coding != "identity")
    {
        let message = format!("Content-Encoding: {coding:?} is not supported");
        return Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    match (parts[0], action) {
        (_, "ready") => only_read(&head, readiness(served, json!({"name": name}))),
        ("v2", "") => only_read(&head, plain(StatusCode::OK, &metadata(served))),
        (_, "predict" | "infer") if head.method != Method::POST => Err(Refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            "this route takes POST".into(),
        )),
        ("v1", "predict") if served.model.takes_json() => whole(served, &head, body).await,
        ("v1", "predict") => {
            let read = |served: &Served, body: &[u8]| Ok((v1::read(served, body)?, ()));
            predict(served, body, read, v1::answer).await
        }
        ("v2", "infer") => {
            let json_length = v2::json_length(&head.headers)?;
            let read = move |served: &Served, body: &[u8]| v2::read(served, body, json_length);
            predict(served, body, read, v2::answer).await
        }
        ("v1", "explain") => Err(Refusal::bad("the model has no explainer")),
        _ => Err(unknown(served)),
    }
}

async fn predict<Wish: Send + 'static>(
    served: &Arc<Served>,
    body: Bytes,
    read: impl FnOnce(&Served, &[u8]) -> Result<(Batch, Wish), Refusal> + Send + 'static,
    answer: fn(&Served, (Batch, Wish)) -> Result<Reply, Refusal>,
) -> Result<Reply, Refusal> {
    if body.len() > SHORT_BODY {
        return served
            .aside(move |served| answer(served, read(served, &body)?))
            .await;
    }
    let request = read(served, &body)?;
    if served.model.is_cheap(request.0.rows()) {
        return answer(served, request);
    }
    served.aside(move |served| answer(served, request)).await
}

/// For a class that reads the request itself.
async fn whole(served: &Arc<Served>, head: &Parts, body: Bytes) -> Result<Reply, Refusal> {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let headers = head
        .headers
        .iter()
        .map(|(name, value)| (name.to_string(), text(value)))
        .collect();
    let reply = served.aside(move |served| Ok(served.model.predict_json(body.into(), headers)?));
    reply.await.map(json_reply)
}

fn only_read(head: &Parts, reply: Reply) -> Result<Reply, Refusal> {
    match head.method {
        Method::GET | Method::HEAD => Ok(reply),
        _ => {
            let message = "this route takes GET; predictions end in `:predict` or `/infer`";
            Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, message.into()))
        }
    }
}

fn about_server(served: &Served, parts: &[&str]) -> Result<Reply, Refusal> {
    let body = match parts {
        [] => json!({"status": "alive"}),
        ["v1" | "v2", "models"] => json!({"models": [served.name]}),
        ["v2"] => {
            json!({"name": "proa", "version": env!("CARGO_PKG_VERSION"), "extensions": EXTENSIONS})
        }
        ["v2", "health", "live"] => json!({"live": true}),
        ["v2", "health", "ready"] => return Ok(readiness(served, json!({}))),
        _ => return Err(unknown(served)),
    };
    Ok(plain(StatusCode::OK, &body))
}

fn unknown(served: &Served) -> Refusal {
    let name = &served.name;
    let routes = format!("/v1/models/{name}:predict or /v2/models/{name}/infer");
    Refusal(
        StatusCode::NOT_FOUND,
        format!("there is no such route; POST to {routes}"),
    )
}

fn readiness(served: &Served, mut body: Value) -> Reply {
    let is_ready = served.model.is_ready();
    body["ready"] = is_ready.into();
    plain(
        if is_ready {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        },
        &body,
    )
}

fn metadata(served: &Served) -> Value {
    let model = served.model.metadata();
    let tensors = |all: &[Signature]| -> Value {
        let tensor = |one: &Signature| json!({"name": one.name, "datatype": one.datatype.name(), "shape": one.shape});
        all.iter().map(tensor).collect()
    };
    let mut facts = json!({
        "name": served.name,
        "versions": [VERSION],
        "platform": model.platform,
        "inputs": tensors(&model.inputs),
        "outputs": tensors(&model.outputs),
    });
    if !model.feature_names.is_empty() {
        facts["parameters"] = json!({"feature_names": model.feature_names});
    }
    facts
}
