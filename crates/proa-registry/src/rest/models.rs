//! Models and their versions.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use proa_api::metadata::{is_label_key, is_label_value};
use proa_api::serving::{MODEL_FORMATS, check_model_name};
use proa_api::{choices, labels};
use proa_artifacts::Key;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::projects::Named;
use super::views::Views;
use super::{Answer, Call, Created, Routes, VERSION, json_of, read};
use crate::failure::{Failure, Result};
use crate::records::{Model, Scope, Version, new_id};
use crate::settings::Program;
use crate::{Context, versions};

/// The types that a model may have in Merlin's API.
const KINDS: [&str; 7] = [
    "xgboost",
    "lightgbm",
    "sklearn",
    "onnx",
    "pyfunc",
    "pyfunc_v2",
    "custom",
];

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/projects/{project}/models", get(models).post(add_model))
        .route(
            "/v1/projects/{project}/models/{model}",
            get(model).delete(delete_model),
        )
        .route(
            "/v1/models/{model}/versions",
            get(versions).post(add_version),
        )
        .route(
            VERSION,
            get(version).patch(change_version).delete(delete_version),
        )
}

async fn model_view(cx: &Context, id: i64) -> Result<Value> {
    Ok(Views::of(cx, &cx.scope(id).await?, &cx.policy()?)
        .await?
        .model())
}

/// Merlin matches a name's start, and the SDK takes the first that it gets for the very name.
async fn models(
    call: Call,
    Path(project): Path<i64>,
    Query(Named { name }): Query<Named>,
) -> Answer {
    let mut models = call.in_project::<Model>(project).await?;
    models.retain(|model| model.name.starts_with(&name));
    models.sort_by(|one, other| one.name.cmp(&other.name));
    let (policy, mut shown) = (call.cx.policy()?, Vec::new());
    for model in models {
        let scope = Scope {
            project: call.cx.find(project).await?,
            model,
        };
        shown.push(Views::of(&call.cx, &scope, &policy).await?.model());
    }
    Ok(Json(shown.into()))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct ModelWish {
    name: String,
    r#type: String,
}

/// It may be repeated.
async fn add_model(call: Call, Path(project): Path<i64>, body: Bytes) -> Created {
    let project = call.project(project).await?;
    let ModelWish { name, r#type: kind } = read(json_of(&body)?, &[])?;
    check_model_name(&name).map_err(Failure::refused)?;
    if !KINDS.contains(&kind.as_str()) {
        let help = match kind.as_str() {
            "tensorflow" | "pytorch" => {
                "export it to ONNX, or make it `custom` with its server's image".into()
            }
            other => choices(other, KINDS),
        };
        return Err(Failure::refused(format!(
            "proa has no server for a model of the type `{kind}`; {help}"
        )));
    }
    let model = versions::add_model(&call.cx, &project, &name, &kind).await?;
    Ok((
        StatusCode::CREATED,
        Json(model_view(&call.cx, model.id).await?),
    ))
}

fn require_in(project: i64, scope: &Scope) -> Result<()> {
    match scope.project.id == project {
        true => Ok(()),
        false => Err(Failure::missing(format!(
            "the project has no model {}",
            scope.model.id
        ))),
    }
}

async fn model(call: Call, Path((project, id)): Path<(i64, i64)>) -> Answer {
    require_in(project, &call.model(id).await?)?;
    Ok(Json(model_view(&call.cx, id).await?))
}

async fn delete_model(call: Call, Path((project, id)): Path<(i64, i64)>) -> Answer {
    let (scope, _lock) = call.locked(id).await?;
    require_in(project, &scope)?;
    versions::remove(&call.cx, &scope, call.cx.children(id).await?).await?;
    call.cx.remove(id).await?;
    Ok(Json(id.into()))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listing {
    limit: Option<usize>,
    /// The number of the last version that was shown.
    cursor: String,
    search: String,
}

/// Newest first.
async fn versions(
    call: Call,
    Path(id): Path<i64>,
    Query(listing): Query<Listing>,
) -> Result<(HeaderMap, Json<Value>)> {
    let (scope, policy) = (call.model(id).await?, call.cx.policy()?);
    let tests = match listing.search.trim() {
        "" => Vec::new(),
        search => {
            let selector = search
                .strip_prefix("labels:")
                .ok_or("`search` takes only `labels:SELECTOR`".into());
            selector
                .and_then(|selector| labels::selector(selector, "`search`"))
                .map_err(Failure::refused)?
        }
    };
    let below: u32 = match listing.cursor.as_str() {
        "" => u32::MAX,
        cursor => cursor
            .parse()
            .map_err(|_| Failure::refused("`cursor` is not one that `Next-Cursor` gave"))?,
    };
    let all = call.cx.children::<Version>(id).await?;
    let mut found = all.iter().rev().filter(|one| {
        one.number < below
            && tests
                .iter()
                .all(|(key, test)| test.passes(one.labels.get(key).map(String::as_str)))
    });
    let limit = listing.limit.filter(|limit| *limit > 0);
    let page: Vec<_> = found.by_ref().take(limit.unwrap_or(usize::MAX)).collect();
    let mut headers = HeaderMap::new();
    if let Some(last) = found.next().and(page.last()) {
        headers.insert("next-cursor", last.number.into());
    }
    let views = Views::of(&call.cx, &scope, &policy).await?;
    Ok((
        headers,
        Json(page.into_iter().map(|one| views.version(one)).collect()),
    ))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct VersionWish {
    labels: Option<BTreeMap<String, String>>,
    properties: Option<Value>,
    python_version: Option<String>,
    custom_predictor: Option<Program>,
    format: Option<String>,
    file: Option<String>,
    model_schema: Option<Value>,
}

impl VersionWish {
    fn of(body: &[u8]) -> Result<Self> {
        const ECHOED: [&str; 9] = [
            "id",
            "lineage",
            "model_id",
            "mlflow_run_id",
            "mlflow_url",
            "artifact_uri",
            "endpoints",
            "created_at",
            "updated_at",
        ];
        let wish: Self = if body.is_empty() {
            Self::default()
        } else {
            read(json_of(body)?, &ECHOED)?
        };
        if wish.model_schema.is_some() {
            return Err(Failure::refused(
                "`model_schema` serves model observability, which is not supported; leave it out",
            ));
        }
        if let Some((key, value)) = wish
            .labels
            .iter()
            .flatten()
            .find(|(key, value)| !is_label_key(key) || !is_label_value(value))
        {
            return Err(Failure::refused(format!(
                "`{key}: {value}` is not a label; use up to 63 letters, digits, `-`, `_` and `.`"
            )));
        }
        if let Some(format) = wish
            .format
            .as_deref()
            .filter(|format| !MODEL_FORMATS.contains(format))
        {
            return Err(Failure::refused(format!(
                "`{format}` is not a format; {}",
                choices(format, MODEL_FORMATS)
            )));
        }
        if let Some(file) = &wish.file {
            Key::new(file)?;
        }
        if let Some(program) = &wish.custom_predictor {
            program.words("predictor")?;
        }
        Ok(wish)
    }

    fn apply(self, version: &mut Version) {
        version.labels = self.labels.unwrap_or(std::mem::take(&mut version.labels));
        version.properties = self.properties.unwrap_or(version.properties.take());
        version.python_version = self
            .python_version
            .unwrap_or(std::mem::take(&mut version.python_version));
        version.custom_predictor = self.custom_predictor.or(version.custom_predictor.take());
        version.format = self.format.or(version.format.take());
        version.file = self.file.or(version.file.take());
    }
}

async fn version_view(cx: &Context, scope: &Scope, version: &Version) -> Answer {
    Ok(Json(
        Views::of(cx, scope, &cx.policy()?).await?.version(version),
    ))
}

async fn add_version(call: Call, Path(id): Path<i64>, body: Bytes) -> Created {
    let (mut scope, _lock) = call.locked(id).await?;
    let mut version = Version {
        run_id: new_id().simple().to_string(),
        ..Version::default()
    };
    VersionWish::of(&body)?.apply(&mut version);
    let version = versions::add(&call.cx, &mut scope, version).await?;
    Ok((
        StatusCode::CREATED,
        version_view(&call.cx, &scope, &version).await?,
    ))
}

async fn version(call: Call, Path((id, number)): Path<(i64, u32)>) -> Answer {
    let scope = call.model(id).await?;
    let version = call.cx.version(&scope, number).await?;
    version_view(&call.cx, &scope, &version).await
}

async fn change_version(call: Call, Path((id, number)): Path<(i64, u32)>, body: Bytes) -> Answer {
    let (scope, _lock) = call.locked(id).await?;
    let mut version = call.cx.version(&scope, number).await?;
    VersionWish::of(&body)?.apply(&mut version);
    call.cx.save(&version).await?;
    version_view(&call.cx, &scope, &version).await
}

async fn delete_version(call: Call, Path((id, number)): Path<(i64, u32)>) -> Answer {
    let (scope, _lock) = call.locked(id).await?;
    let version = call.cx.version(&scope, number).await?;
    versions::remove(&call.cx, &scope, vec![version]).await?;
    Ok(Json(number.into()))
}
