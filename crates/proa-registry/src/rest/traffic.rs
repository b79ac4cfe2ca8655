//! A model's endpoints, one in each environment. A change is answered once it is in force.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use proa_records::catalogue::Entry;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::endpoints::forward;
use super::views::Views;
use super::{Answer, Call, Created, MOST_PREDICTION_BYTES, Routes, json_of, read};
use crate::failure::{Failure, Result};
use crate::records::{Endpoint, Model, Rule, Scope, Traffic};
use crate::{Context, Right, traffic};

pub fn routes() -> Routes {
    const ONE: &str = "/v1/models/{model}/endpoints/{id}";
    Routes::new()
        .route("/v1/projects/{project}/model_endpoints", get(of_project))
        .route("/v1/models/{model}/endpoints", get(list).post(serve))
        .route(ONE, get(one).put(change).delete(stop))
        .route(&format!("{ONE}/history"), get(history))
        .route(
            &format!("{ONE}/predict"),
            post(predict).layer(DefaultBodyLimit::max(MOST_PREDICTION_BYTES)),
        )
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Wish {
    environment_name: Option<String>,
    rule: RuleWish,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct RuleWish {
    destinations: Vec<Destination>,
    /// A version's endpoint, of which only the `id` counts.
    mirror: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Destination {
    version_endpoint_id: String,
    /// The SDK sends back the one that it is replacing.
    version_endpoint: Value,
    weight: u32,
}

#[derive(Deserialize)]
struct Region {
    region: Option<String>,
}

async fn find(cx: &Context, model: i64, id: i64) -> Result<Entry<Traffic>> {
    let found = cx
        .children::<Traffic>(model)
        .await?
        .into_iter()
        .find(|one| one.id == id);
    found.ok_or_else(|| Failure::missing(format!("the model has no endpoint {id}")))
}

async fn view(cx: &Context, scope: &Scope, traffic: &Entry<Traffic>) -> Answer {
    Ok(Json(
        Views::of(cx, scope, &cx.policy()?)
            .await?
            .model_endpoint(traffic),
    ))
}

async fn of_model(cx: &Context, scope: &Scope, region: Option<&str>) -> Result<Vec<Value>> {
    let policy = cx.policy()?;
    let views = Views::of(cx, scope, &policy).await?;
    let is_there = |name: &str, region| {
        policy
            .environment(Some(name))
            .is_ok_and(|there| there.region == region)
    };
    let found = views
        .traffic
        .iter()
        .filter(|one| region.is_none_or(|region| region.is_empty() || is_there(&one.name, region)));
    Ok(found.map(|one| views.model_endpoint(one)).collect())
}

async fn of_project(
    call: Call,
    Path(project): Path<i64>,
    Query(Region { region }): Query<Region>,
) -> Answer {
    let mut shown = Vec::new();
    for model in call.in_project::<Model>(project).await? {
        shown.extend(of_model(&call.cx, &call.cx.scope(model.id).await?, region.as_deref()).await?);
    }
    Ok(Json(shown.into()))
}

async fn list(
    call: Call,
    Path(model): Path<i64>,
    Query(Region { region }): Query<Region>,
) -> Answer {
    Ok(Json(
        of_model(&call.cx, &call.model(model).await?, region.as_deref())
            .await?
            .into(),
    ))
}

async fn one(call: Call, Path((model, id)): Path<(i64, i64)>) -> Answer {
    let scope = call.model(model).await?;
    view(&call.cx, &scope, &find(&call.cx, model, id).await?).await
}

async fn serve(call: Call, Path(model): Path<i64>, body: Bytes) -> Created {
    Ok((
        StatusCode::CREATED,
        set_rule(call, model, None, &body).await?,
    ))
}

async fn change(call: Call, Path((model, id)): Path<(i64, i64)>, body: Bytes) -> Answer {
    set_rule(call, model, Some(id), &body).await
}

async fn set_rule(call: Call, model: i64, id: Option<i64>, body: &[u8]) -> Answer {
    const ECHOED: [&str; 9] = [
        "id",
        "model_id",
        "model",
        "status",
        "url",
        "environment",
        "protocol",
        "created_at",
        "updated_at",
    ];
    let (cx, (scope, lock)) = (&*call.cx, call.locked(model).await?);
    let (wish, policy) = (read::<Wish>(json_of(body)?, &ECHOED)?, cx.policy()?);
    let name = match id {
        Some(id) => Some(find(cx, model, id).await?.name),
        None => wish.environment_name.clone(),
    };
    if wish.environment_name.is_some() && wish.environment_name != name {
        return Err(Failure::refused(
            "an endpoint cannot change its environment; make one in the other",
        ));
    }
    let environment = policy.environment(name.as_deref())?;
    let endpoints = cx.children::<Endpoint>(model).await?;
    let version = |id: &str| {
        let found = endpoints
            .iter()
            .find(|one| one.uuid == id && one.environment == environment.name);
        (found.map(|one| one.version)).ok_or_else(|| {
            Failure::refused(format!(
                "the model has no version endpoint `{id}` in `{}`",
                environment.name
            ))
        })
    };
    let weights = wish
        .rule
        .destinations
        .iter()
        .map(|to| Ok((version(&to.version_endpoint_id)?, to.weight)));
    let mirror = Some(&wish.rule.mirror).filter(|mirror| !mirror.is_null());
    let rule = Rule {
        weights: weights.collect::<Result<_>>()?,
        mirror: mirror
            .map(|mirror| version(mirror["id"].as_str().unwrap_or_default()))
            .transpose()?,
    };
    let id = traffic::begin(cx, &scope, environment, rule).await?;
    drop(lock);
    let traffic = cx.settled::<Traffic>(id).await?;
    match traffic.message.as_str() {
        "" => view(cx, &scope, &traffic).await,
        message => Err(Failure::internal(format!(
            "the rule did not come into force: {message}"
        ))),
    }
}

async fn stop(call: Call, Path((model, id)): Path<(i64, i64)>) -> Answer {
    let (scope, _lock) = call.locked(model).await?;
    let mut found = find(&call.cx, model, id).await?;
    traffic::stop(&call.cx, &scope, &mut found).await?;
    view(&call.cx, &scope, &found).await
}

/// Newest first.
async fn history(call: Call, Path((model, id)): Path<(i64, i64)>) -> Answer {
    call.model(model).await?;
    let traffic = find(&call.cx, model, id).await?;
    let shown = traffic.history.iter().rev().map(|(at, rule)| {
        let weights = rule.weights.iter().map(|(version, weight)| json!({"version_id": version, "weight": weight}));
        json!({"destinations": weights.collect::<Value>(), "mirror_version_id": rule.mirror, "created_at": at})
    });
    Ok(Json(shown.collect()))
}

async fn predict(
    mut call: Call,
    Path((model, id)): Path<(i64, i64)>,
    body: Bytes,
) -> Result<Response> {
    call.right = Right::Read;
    let scope = call.model(model).await?;
    let traffic = find(&call.cx, model, id).await?;
    if traffic.rule.is_none() {
        return Err(Failure::refused(format!(
            "`{}` serves no traffic in `{}`",
            scope.model.name, traffic.name
        )));
    }
    forward(
        &call.cx,
        &scope,
        &traffic.name,
        &format!("{}-router", traffic.object_name),
        "/v1/predict",
        body,
    )
    .await
}
