//! Why a request was not met.

use std::fmt;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use proa_api::Problems;
use serde_json::json;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn missing(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.message}))).into_response()
    }
}

impl From<Problems> for Failure {
    fn from(problems: Problems) -> Self {
        Self::refused(problems.to_string())
    }
}

impl From<proa_records::Error> for Failure {
    fn from(error: proa_records::Error) -> Self {
        Self::internal(error.to_string())
    }
}

impl From<proa_artifacts::Error> for Failure {
    fn from(error: proa_artifacts::Error) -> Self {
        match error {
            proa_artifacts::Error::Io { .. } => Self::internal(error.to_string()),
            _ => Self::refused(error.to_string()),
        }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        if proa_control::is_refusal(&error) || proa_control::is_status(&error, 401) {
            return Self::refused(proa_control::error_text(&error));
        }
        let message = match &error {
            kube::Error::Api(status) => status.message.clone(),
            // A plugin's output may hold its token.
            kube::Error::Auth(_) => "the credentials of `k8s_config` could not be had".into(),
            other => {
                let causes =
                    std::iter::successors(Some(other as &dyn std::error::Error), |error| {
                        error.source()
                    });
                format!(
                    "cannot reach the cluster: {}",
                    causes.last().unwrap_or(other)
                )
            }
        };
        Self::new(StatusCode::BAD_GATEWAY, message)
    }
}
