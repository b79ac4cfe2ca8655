//! Environments, projects and their secrets.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::routing::{get, patch};
use proa_api::metadata::is_dns_label;
use proa_records::catalogue::{Entry, TOP};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Call, Created, Routes, json_of, read, views};
use crate::Right;
use crate::failure::{Failure, Result};
use crate::records::{Project, Secret, now};

/// Leaves room for several in one Secret, which holds a mebibyte.
const MOST_SECRET_BYTES: usize = 256 << 10;

pub fn routes() -> Routes {
    Routes::new()
        .route("/v1/environments", get(environments))
        .route("/v1/projects", get(projects))
        .route("/v1/projects/{project}", get(project))
        .route(
            "/v1/projects/{project}/secrets",
            get(secrets).post(add_secret),
        )
        .route(
            "/v1/projects/{project}/secrets/{secret}",
            patch(change_secret).delete(delete_secret),
        )
}

#[derive(Deserialize)]
pub struct Named {
    #[serde(default)]
    pub name: String,
}

async fn environments(call: Call, Query(Named { name }): Query<Named>) -> Answer {
    call.require("", Right::Enter).await?;
    let policy = call.cx.policy()?;
    let found = policy
        .environments
        .iter()
        .filter(|one| one.name.starts_with(&name));
    Ok(Json(found.map(views::environment).collect()))
}

fn view(call: &Call, project: &Entry<Project>) -> Value {
    json!({"id": project.id, "name": project.name, "mlflow_tracking_url": call.base_url(), "created_at": project.created_at})
}

/// The SDK cannot make a project, so looking for one does, for a caller who may write there.
async fn projects(call: Call, Query(Named { name }): Query<Named>) -> Answer {
    if name.is_empty() {
        call.require("", Right::Enter).await?;
        let mut shown = Vec::new();
        for project in call.cx.children::<Project>(TOP).await? {
            if call.require(&project.name, Right::Read).await.is_ok() {
                shown.push(view(&call, &project));
            }
        }
        return Ok(Json(shown.into()));
    }
    if !is_dns_label(&name) {
        return Err(Failure::refused(format!(
            "`{name}` cannot name a project, which is a namespace; use lower-case letters, digits and `-`"
        )));
    }
    call.require(&name, Right::Read).await?;
    let project = match call.cx.child(TOP, &name).await? {
        None if call.require(&name, Right::Write).await.is_ok() => Some(
            call.cx
                .add(TOP, &name, Project { created_at: now() })
                .await?,
        ),
        found => found,
    };
    Ok(Json(
        project.iter().map(|project| view(&call, project)).collect(),
    ))
}

async fn project(call: Call, Path(id): Path<i64>) -> Answer {
    Ok(Json(view(&call, &call.project(id).await?)))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct SecretWish {
    name: String,
    /// Not text, so that the schema's messages cannot quote it.
    data: Value,
}

impl SecretWish {
    fn data(&self) -> Result<String> {
        match self.data.as_str() {
            Some(text) if (1..=MOST_SECRET_BYTES).contains(&text.len()) && !text.contains('\0') => {
                Ok(text.into())
            }
            _ => Err(Failure::refused(format!(
                "a secret's `data` is text of 1 to {MOST_SECRET_BYTES} bytes, none of them zero"
            ))),
        }
    }
}

fn secret_view(secret: &Entry<Secret>) -> Value {
    json!({"id": secret.id, "name": secret.name})
}

async fn secrets(call: Call, Path(project): Path<i64>) -> Answer {
    let secrets = call.in_project::<Secret>(project).await?;
    Ok(Json(secrets.iter().map(secret_view).collect()))
}

async fn add_secret(call: Call, Path(project): Path<i64>, body: Bytes) -> Created {
    let project = call.project(project).await?;
    let wish: SecretWish = read(json_of(&body)?, &["id"])?;
    let (name, data) = (&wish.name, wish.data()?);
    // It becomes a key of a Secret.
    let is_key = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if !(1..=100).contains(&name.len()) || !name.bytes().all(is_key) || name.starts_with('.') {
        return Err(Failure::refused(format!(
            "`{name}` cannot name a secret; use up to 100 letters, digits, `-`, `_` and `.`"
        )));
    }
    let secret = call
        .cx
        .add(project.id, name, Secret { data: data.clone() })
        .await?;
    if secret.data != data {
        return Err(Failure::new(
            StatusCode::CONFLICT,
            format!("there is a secret `{name}` already; update it"),
        ));
    }
    Ok((StatusCode::CREATED, Json(secret_view(&secret))))
}

async fn secret(call: &Call, (project, id): (i64, i64)) -> Result<Entry<Secret>> {
    let secrets = call.in_project::<Secret>(project).await?;
    (secrets.into_iter().find(|secret| secret.id == id))
        .ok_or_else(|| Failure::missing(format!("the project has no secret {id}")))
}

async fn change_secret(call: Call, Path(place): Path<(i64, i64)>, body: Bytes) -> Answer {
    let mut secret = secret(&call, place).await?;
    let wish: SecretWish = read(json_of(&body)?, &["id"])?;
    if !wish.name.is_empty() && wish.name != secret.name {
        return Err(Failure::refused(
            "a secret's name cannot change; add another",
        ));
    }
    secret.data = wish.data()?;
    call.cx.save(&secret).await?;
    Ok(Json(secret_view(&secret)))
}

async fn delete_secret(call: Call, Path(place): Path<(i64, i64)>) -> Result<StatusCode> {
    call.cx.remove(secret(&call, place).await?.id).await?;
    Ok(StatusCode::NO_CONTENT)
}
