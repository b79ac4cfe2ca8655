//! Sends proa's own Pods to a scheduler. The chart chooses the Pods, and names it in the path.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path};
use axum::routing::post;
use axum::{Json, Router};
use proa_api::Problems;

use super::{MOST_BYTES, Review, answer};
use crate::telemetry::Telemetry;

pub fn routes(telemetry: Arc<Telemetry>) -> Router {
    let admit = async move |Path(name): Path<String>, Json(Review { request })| {
        let mut pod = request.object.clone();
        if let Some(named) = pod.pointer_mut("/spec/schedulerName") {
            *named = name.into();
        }
        answer(
            &telemetry,
            "scheduler",
            &request,
            Ok((pod, Problems::new())),
        )
    };
    Router::new()
        .route("/admit/scheduler/{name}", post(admit))
        .layer(DefaultBodyLimit::max(MOST_BYTES))
}
