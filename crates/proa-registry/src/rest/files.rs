//! A version's files, as MLflow's artifact service, and the copies that another proa sends.

use std::collections::BTreeMap;
use std::io;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, put};
use futures::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Limited};
use proa_api::metadata::is_dns_label;
use proa_artifacts::Key;
use serde::Deserialize;
use serde_json::json;

use super::{ARTIFACTS, Answer, COPIES, Call, MOST_FILE_BYTES, Routes};
use crate::Right;
use crate::failure::{Failure, Result};
use crate::versions::require_unused;

pub fn routes() -> Routes {
    Routes::new()
        .route(ARTIFACTS, get(list))
        .route(
            &format!("{ARTIFACTS}/{{run}}/{{*file}}"),
            get(download).put(upload),
        )
        .route(&format!("{COPIES}/{{namespace}}/{{id}}"), delete(drop_copy))
        .route(
            &format!("{COPIES}/{{namespace}}/{{id}}/{{*file}}"),
            put(take_copy),
        )
}

async fn store(call: &Call, key: &Key, body: Body) -> Result<()> {
    let length = call
        .header(header::CONTENT_LENGTH.as_str())
        .and_then(|text| text.parse::<usize>().ok());
    if length.is_some_and(|length| length > MOST_FILE_BYTES) {
        return Err(Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a model's file may have {} GiB", MOST_FILE_BYTES >> 30),
        ));
    }
    let bytes = Limited::new(body, MOST_FILE_BYTES)
        .into_data_stream()
        .map_err(io::Error::other);
    call.cx.store().write(key, bytes.boxed()).await?;
    call.cx.store().seal(key).await?;
    Ok(())
}

async fn upload(call: Call, Path((run, file)): Path<(String, String)>, body: Body) -> Answer {
    let (scope, version, _) = call.run(&run).await?;
    let key = call.cx.folder(&scope.project.name, &run)?.join(&file)?;
    // A replica that starts later would answer otherwise than its siblings.
    if file.starts_with("model/") {
        let _lock = call.cx.lock(scope.model.id).await;
        require_unused(&call.cx, &scope, |number| number == version.number).await?;
    }
    store(&call, &key, body).await?;
    Ok(Json(json!({})))
}

async fn download(call: Call, Path((run, file)): Path<(String, String)>) -> Result<Response> {
    let (scope, ..) = call.run(&run).await?;
    let key = call.cx.folder(&scope.project.name, &run)?.join(&file)?;
    let bytes = call.cx.store().open(&key).await?;
    let bytes = bytes.ok_or_else(|| Failure::missing(format!("the run has no file `{file}`")))?;
    Ok((
        [(header::CONTENT_TYPE, "application/octet-stream")],
        Body::from_stream(bytes),
    )
        .into_response())
}

#[derive(Deserialize)]
struct Folder {
    path: String,
}

/// What lies directly in a folder.
async fn list(call: Call, Query(Folder { path }): Query<Folder>) -> Answer {
    let path = path.trim_matches('/');
    let (run, folder) = path.split_once('/').unwrap_or((path, ""));
    let (scope, ..) = call.run(run).await?;
    let key = call.cx.folder(&scope.project.name, run)?.join(folder)?;
    let entries = call.cx.store().list(&key).await?;
    let shown = entries
        .iter()
        .flatten()
        .filter(|entry| !entry.path.is_empty())
        .map(|entry| match entry.path.split_once('/') {
            Some((name, _)) => (name, json!({"path": name, "is_dir": true})),
            None => (
                entry.path.as_str(),
                json!({"path": entry.path, "is_dir": false, "file_size": entry.bytes}),
            ),
        });
    Ok(Json(
        json!({"files": shown.collect::<BTreeMap<_, _>>().into_values().collect::<Vec<_>>()}),
    ))
}

/// A run's ID has no hyphens, so a copy cannot replace a version of this registry.
async fn copy(call: &Call, namespace: &str, id: &str) -> Result<Key> {
    let id = uuid::Uuid::try_parse(id)
        .ok()
        .filter(|_| is_dns_label(namespace));
    let id = id.ok_or_else(|| Failure::refused("a copy is named by a namespace and a UUID"))?;
    call.require(namespace, Right::Write).await?;
    call.cx.folder(namespace, &id.hyphenated().to_string())
}

async fn take_copy(
    call: Call,
    Path((namespace, id, file)): Path<(String, String, String)>,
    body: Body,
) -> Answer {
    let folder = copy(&call, &namespace, &id).await?;
    store(&call, &folder.join(&file)?, body).await?;
    Ok(Json(json!({"uri": call.cx.store().uri(&folder)})))
}

async fn drop_copy(call: Call, Path((namespace, id)): Path<(String, String)>) -> Answer {
    let folder = copy(&call, &namespace, &id).await?;
    call.cx.store().remove(&folder).await?;
    Ok(Json(json!({})))
}
