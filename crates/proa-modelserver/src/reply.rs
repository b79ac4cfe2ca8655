//! What a request gets back: a reply, or a refusal that each protocol puts in its own form.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Response, StatusCode};
use proa_predict::{Error, Fault};

pub type Reply = Response<Bytes>;

pub fn json_reply(body: Vec<u8>) -> Reply {
    let mut reply = Response::new(body.into());
    reply
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    /// Names the request's field, where its rows are at fault.
    pub fn about(field: &str, error: Error) -> Self {
        match error.fault() {
            Fault::Input if !error.to_string().starts_with("outputs: ") => {
                Self::bad(format!("{field}: {error}"))
            }
            _ => error.into(),
        }
    }

    pub fn busy(limit: &str) -> Self {
        Self(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the server is busy: {limit}"),
        )
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.fault() {
            Fault::Input => StatusCode::BAD_REQUEST,
            Fault::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Fault::Model | Fault::Failure => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}
