//! Kubeflow Pipelines' REST API, as `v2beta1` and `v1beta1`.
//!
//! Both dialects share each handler and differ in how bodies are spelt. Runs and recurring runs
//! are Run and Schedule objects, whose UIDs are their IDs; the rest is in the records.

mod call;
mod entries;
mod experiments;
mod listing;
mod pipelines;
mod recurring;
mod run_views;
mod runs;
mod submission;
mod uploads;

use axum::http::{Method, StatusCode, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;

use crate::Pipelines;
use call::{Dialect, Refusal};

impl Pipelines {
    /// Each route asks the site whether its caller may.
    pub fn kubeflow_routes(&self) -> Router {
        let shared = Router::new()
            .route("/healthz", get(async || Json(json!({"multi_user": false}))))
            .route(
                "/experiments",
                get(experiments::list).post(experiments::create),
            )
            .route(
                "/experiments/{id}",
                get(experiments::get)
                    .post(experiments::act)
                    .delete(experiments::delete),
            )
            .route("/pipelines/upload", post(uploads::pipeline))
            .route("/pipelines/upload_version", post(uploads::version))
            .route("/runs", get(runs::list).post(runs::create))
            .route(
                "/runs/{id}",
                get(runs::get).post(runs::act).delete(runs::delete),
            )
            .fallback(unsupported)
            .method_not_allowed_fallback(unsupported);
        let schedules = || get(recurring::list).post(recurring::create);
        let schedule = || {
            get(recurring::get)
                .post(recurring::act)
                .delete(recurring::delete)
        };
        let pipeline = || get(pipelines::get).delete(pipelines::delete);
        let version = || get(pipelines::get_version).delete(pipelines::delete_version);
        let first = (shared.clone())
            .route("/pipelines", get(pipelines::list).fallback(unsupported))
            .route("/pipelines/{id}", pipeline())
            .route("/pipelines/{id}/templates", get(pipelines::template))
            .route(
                "/pipelines/{id}/default_version/{version}",
                post(pipelines::choose_version),
            )
            .route(
                "/pipeline_versions",
                get(pipelines::list_versions).fallback(unsupported),
            )
            .route("/pipeline_versions/{version}", version())
            .route(
                "/pipeline_versions/{version}/templates",
                get(pipelines::template),
            )
            .route("/runs/{id}/{action}", post(runs::act))
            .route(
                "/runs/{id}/nodes/{node}/artifacts/{artifact}",
                get(runs::read_artifact),
            )
            .route("/jobs", schedules())
            .route("/jobs/{id}", schedule())
            .route("/jobs/{id}/{action}", post(recurring::act));
        let second = shared
            .route(
                "/pipelines",
                get(pipelines::list).post(uploads::empty_pipeline),
            )
            .route("/pipelines/names/{name}", get(pipelines::get_by_name))
            .route("/pipelines/{id}", pipeline().patch(pipelines::update))
            .route(
                "/pipelines/{id}/versions",
                get(pipelines::list_versions).post(uploads::inline_version),
            )
            .route(
                "/pipelines/{id}/versions/{version}",
                version().patch(pipelines::update),
            )
            .route("/recurringruns", schedules())
            .route("/recurringruns/{id}", schedule());
        Router::new()
            .nest(
                "/apis/v1beta1",
                first.with_state((self.0.clone(), Dialect::V1)),
            )
            .nest(
                "/apis/v2beta1",
                second.with_state((self.0.clone(), Dialect::V2)),
            )
    }
}

async fn unsupported(method: Method, uri: Uri) -> Refusal {
    let message = format!("proa does not serve `{method} {}`", uri.path());
    Refusal(StatusCode::NOT_IMPLEMENTED, message)
}
