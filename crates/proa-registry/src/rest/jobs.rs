//! Prediction jobs.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::routing::{get, put};
use proa_records::catalogue::Entry;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, CALLER_HEADER, Call, Routes, VERSION, json_of, read};
use crate::failure::{Failure, Result};
use crate::jobs::{self, Config};
use crate::place::Place;
use crate::records::{Job, Model, Scope, new_id};

pub fn routes() -> Routes {
    let whole = |jobs: Result<Vec<Value>>| jobs.map(Json);
    Routes::new()
        .route(
            "/v1/projects/{project}/jobs",
            get(async move |call, place| whole(of_project(call, place).await)),
        )
        .route(
            "/v1/projects/{project}/jobs-by-page",
            get(async |call, place, Query(page): Query<Page>| {
                of_project(call, place).await.map(|jobs| page.of(jobs))
            }),
        )
        .route(
            &format!("{VERSION}/jobs"),
            get(async move |call, place| whole(of_version(call, place).await)).post(submit),
        )
        .route(
            &format!("{VERSION}/jobs-by-page"),
            get(async |call, place, Query(page): Query<Page>| {
                of_version(call, place).await.map(|jobs| page.of(jobs))
            }),
        )
        .route(&format!("{VERSION}/jobs/{{id}}"), get(one))
        .route(&format!("{VERSION}/jobs/{{id}}/stop"), put(stop))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    page: Option<usize>,
    page_size: Option<usize>,
}

impl Page {
    fn of(self, jobs: Vec<Value>) -> Json<Value> {
        let (page, size) = (
            self.page.unwrap_or(1).max(1),
            self.page_size.unwrap_or(10).max(1),
        );
        let paging = json!({"total": jobs.len(), "page": page, "pages": jobs.len().div_ceil(size)});
        Json(
            json!({"results": jobs.chunks(size).nth(page - 1).unwrap_or_default(), "paging": paging}),
        )
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Wish {
    environment_name: Option<String>,
    config: Config,
}

fn view(scope: &Scope, job: &Entry<Job>) -> Value {
    // The SDK knows only a warehouse's `job_config`, and could not read a list that had this one.
    let mut config = job.config.clone();
    let task = config["job_config"].take();
    json!({
        "id": job.id,
        "name": jobs::name(scope, job),
        "version_id": job.version,
        "model_id": scope.model.id,
        "project_id": scope.project.id,
        "environment_name": job.environment,
        "config": config,
        "source": task["gcs_source"]["uri"],
        "sink": task["gcs_sink"]["uri"],
        "status": job.status,
        "error": job.error,
        "created_at": job.created_at,
    })
}

/// Newest first.
async fn of_model(call: &Call, model: i64, version: Option<u32>) -> Result<Vec<Value>> {
    let (scope, _lock) = call.locked(model).await?;
    let mut shown = Vec::new();
    for mut job in call.cx.children::<Job>(model).await?.into_iter().rev() {
        if version.is_none_or(|version| version == job.version) {
            jobs::refresh(&call.cx, &scope, &mut job).await?;
            shown.push(view(&scope, &job));
        }
    }
    Ok(shown)
}

async fn of_version(call: Call, Path((model, version)): Path<(i64, u32)>) -> Result<Vec<Value>> {
    of_model(&call, model, Some(version)).await
}

async fn of_project(call: Call, Path(project): Path<i64>) -> Result<Vec<Value>> {
    let mut shown = Vec::new();
    for model in call.in_project::<Model>(project).await? {
        shown.extend(of_model(&call, model.id, None).await?);
    }
    shown.sort_by_key(|job| std::cmp::Reverse(job["id"].as_i64()));
    Ok(shown)
}

async fn submit(call: Call, Path((model, number)): Path<(i64, u32)>, body: Bytes) -> Answer {
    let (scope, _lock) = call.locked(model).await?;
    let (version, policy, body) = (
        call.cx.version(&scope, number).await?,
        call.cx.policy()?,
        json_of(&body)?,
    );
    jobs::refuse_what_is_lacking(&body["config"])?;
    let wish: Wish = read(body, &["model_id", "version_id"])?;
    let place = Place::new(
        &call.cx,
        &scope,
        policy.job_environment(wish.environment_name.as_deref())?,
    )
    .await?;
    let job = jobs::submit(
        &place,
        &version,
        wish.config,
        call.header(CALLER_HEADER),
        new_id().to_string(),
    )
    .await?;
    Ok(Json(view(&scope, &job)))
}

async fn find(call: &Call, (model, version, id): (i64, u32, i64)) -> Result<Entry<Job>> {
    let job = Some(call.cx.find::<Job>(id).await?)
        .filter(|job| (job.parent, job.version) == (model, version));
    job.ok_or_else(|| Failure::missing(format!("there is no job {id}")))
}

async fn one(call: Call, Path(place): Path<(i64, u32, i64)>) -> Answer {
    let (scope, _lock) = call.locked(place.0).await?;
    let mut job = find(&call, place).await?;
    jobs::refresh(&call.cx, &scope, &mut job).await?;
    Ok(Json(view(&scope, &job)))
}

async fn stop(call: Call, Path(place): Path<(i64, u32, i64)>) -> Result<StatusCode> {
    let (scope, _lock) = call.locked(place.0).await?;
    jobs::stop(&call.cx, &scope, &mut find(&call, place).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}
