//! The gateway's own answers, in the protocol of the request.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use crate::body::Body;

const GRPC_STATUS: &str = "grpc-status";

/// The messages are printable ASCII without `%`, which `grpc-message` takes as it is.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the request's body is over the limit of {0} bytes; send fewer rows at a time")]
    TooLarge(usize),
    #[error("the gateway holds too many bytes of other requests; try again")]
    OutOfRoom,
    #[error("the request's body ended early or stopped arriving")]
    BrokenBody,
    #[error("no such path; the health checks are /v2/health/live and /v2/health/ready")]
    NoSuchCheck,
    #[error("no version of this model takes traffic")]
    NoRoute,
    #[error("too many requests wait for a replica; try again, or allow more replicas")]
    QueueFull,
    #[error("no replica was free within the timeout of {0} s")]
    NoReplica(u64),
    #[error("the model did not answer within the timeout of {0} s")]
    TooSlow(u64),
    #[error("the request was delivered {0} times, and each replica failed before it answered")]
    Undeliverable(u32),
}

impl Refusal {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::BrokenBody => StatusCode::BAD_REQUEST,
            Self::NoSuchCheck => StatusCode::NOT_FOUND,
            Self::QueueFull => StatusCode::TOO_MANY_REQUESTS,
            Self::OutOfRoom | Self::NoRoute | Self::NoReplica(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::TooSlow(_) => StatusCode::GATEWAY_TIMEOUT,
            Self::Undeliverable(_) => StatusCode::BAD_GATEWAY,
        }
    }

    fn grpc_status(&self) -> u16 {
        match self {
            Self::BrokenBody => 3,
            Self::TooSlow(_) => 4,
            Self::NoSuchCheck => 5,
            Self::TooLarge(_) | Self::QueueFull => 8,
            // Not UNAVAILABLE, which invites clients to send it again.
            Self::Undeliverable(_) => 13,
            Self::OutOfRoom | Self::NoRoute | Self::NoReplica(_) => 14,
        }
    }

    pub fn answer(&self, is_grpc: bool) -> Response<Body> {
        if is_grpc {
            let mut response = reply(StatusCode::OK, "application/grpc", Bytes::new());
            let headers = response.headers_mut();
            headers.insert(GRPC_STATUS, self.grpc_status().into());
            if let Ok(message) = self.to_string().try_into() {
                headers.insert("grpc-message", message);
            }
            return response;
        }
        let text = serde_json::json!({"error": self.to_string()}).to_string();
        let mut response = reply(self.status(), "application/json", text);
        if matches!(self.status().as_u16(), 429 | 503) {
            response.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        response
    }
}

pub fn reply(status: StatusCode, kind: &'static str, data: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Body::whole(data));
    *response.status_mut() = status;
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

/// A gRPC answer whose message has one field: a boolean, number 1.
pub fn grpc_flag(value: bool) -> Response<Body> {
    let message = vec![0, 0, 0, 0, 2, 0x08, value.into()];
    let mut response = reply(StatusCode::OK, "application/grpc", message);
    let mut trailers = HeaderMap::new();
    trailers.insert(GRPC_STATUS, 0.into());
    response.body_mut().trailers = Some(Box::new(trailers));
    response
}

/// The HTTP status that means what these headers' gRPC status does, so that both count alike.
pub fn status_of_grpc(headers: &HeaderMap) -> Option<u16> {
    Some(match headers.get(GRPC_STATUS)?.as_bytes() {
        b"0" => 200,
        b"1" => 499,
        b"3" | b"9" | b"11" => 400,
        b"4" => 504,
        b"5" => 404,
        b"6" | b"10" => 409,
        b"7" => 403,
        b"8" => 429,
        b"12" => 501,
        b"14" => 503,
        b"16" => 401,
        _ => 500,
    })
}
