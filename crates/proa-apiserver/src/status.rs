//! Refusals, in the form of Kubernetes' `Status`, which clients tell apart by code and reason.

use std::fmt::{self, Display};

use http::StatusCode;
use proa_api::Problems;
use serde_json::{Value, json};

use crate::kinds::Kind;
use crate::object::{Json, MOST_BYTES};

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    pub code: StatusCode,
    reason: &'static str,
    message: String,
    details: Value,
}

impl Failure {
    fn new(code: StatusCode, reason: &'static str, message: impl Display) -> Self {
        Self {
            code,
            reason,
            message: message.to_string(),
            details: Value::Null,
        }
    }

    fn about(mut self, kind: &Kind, name: &str) -> Self {
        self.details = json!({"name": name, "group": kind.group, "kind": kind.plural});
        self
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub fn forbidden(kind: &Kind, name: &str, why: impl Display) -> Self {
        let message = format!("{} \"{name}\" is forbidden: {why}", kind.resource());
        Self::new(StatusCode::FORBIDDEN, "Forbidden", message).about(kind, name)
    }

    pub fn not_found(kind: &Kind, name: &str) -> Self {
        let message = format!("{} \"{name}\" not found", kind.resource());
        Self::new(StatusCode::NOT_FOUND, "NotFound", message).about(kind, name)
    }

    pub fn unknown_path(path: &str) -> Self {
        let message =
            format!("proa does not serve {path}; `kubectl api-resources` lists what it does");
        Self::new(StatusCode::NOT_FOUND, "NotFound", message)
    }

    pub fn wrong_method(method: &http::Method, path: &str) -> Self {
        let message = format!("{method} is not supported on {path}");
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
    }

    pub fn not_acceptable(accept: &str) -> Self {
        let message = format!("cannot answer in `{accept}`; accept application/json");
        Self::new(StatusCode::NOT_ACCEPTABLE, "NotAcceptable", message)
    }

    pub fn already_exists(kind: &Kind, name: &str) -> Self {
        let message = format!("{} \"{name}\" already exists", kind.resource());
        Self::new(StatusCode::CONFLICT, "AlreadyExists", message).about(kind, name)
    }

    pub fn conflict(kind: &Kind, name: &str, why: impl Display) -> Self {
        let message = format!("cannot change {} \"{name}\": {why}", kind.resource());
        Self::new(StatusCode::CONFLICT, "Conflict", message).about(kind, name)
    }

    pub fn expired(revision: u64) -> Self {
        let message =
            format!("the changes since resourceVersion {revision} are not kept; list again");
        Self::new(StatusCode::GONE, "Expired", message)
    }

    pub fn too_large(what: &str) -> Self {
        let message = format!(
            "{what} is over the limit of {} MiB; keep large data in files",
            MOST_BYTES >> 20
        );
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "RequestEntityTooLarge",
            message,
        )
    }

    pub fn unsupported_media(message: impl Display) -> Self {
        Self::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "UnsupportedMediaType",
            message,
        )
    }

    pub fn bad_patch(why: impl Display) -> Self {
        let message = format!("cannot apply the patch: {why}");
        let mut failure = Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message);
        // kubectl shows only the causes of an Invalid status.
        failure.details = json!({"causes": [{"field": "patch", "message": why.to_string()}]});
        failure
    }

    pub fn invalid(kind: &Kind, name: &str, problems: &Problems) -> Self {
        let causes = problems.errors().map(|problem| {
            json!({
                "reason": "FieldValueInvalid",
                "field": problem.field.to_string(),
                "message": format!("{}; {}", problem.message, problem.help),
            })
        });
        let message = format!("{} \"{name}\" is invalid: {problems}", kind.kind);
        let mut failure =
            Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message).about(kind, name);
        failure.details.set("kind", kind.kind);
        failure.details.set("causes", causes.collect::<Value>());
        failure
    }

    /// The same message and causes, as Kubernetes answers a body that it cannot decode.
    pub fn into_bad_request(self) -> Self {
        Self {
            details: self.details,
            ..Self::bad_request(self.message)
        }
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", cause)
    }

    pub fn to_json(&self) -> Value {
        let mut status = status("Failure", self.code, self.details.clone());
        status.set("reason", self.reason);
        status.set("message", self.message.as_str());
        status
    }
}

pub(crate) fn status(outcome: &str, code: StatusCode, details: Value) -> Value {
    let mut status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": outcome,
        "code": code.as_u16(),
    });
    status.set("details", details);
    status
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<proa_sqlite::Error> for Failure {
    fn from(error: proa_sqlite::Error) -> Self {
        Self::internal(error)
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::internal(format_args!("the objects' database failed: {error}"))
    }
}
