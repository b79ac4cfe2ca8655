//! A version's endpoints, one in each environment.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use proa_api::keys;
use proa_records::catalogue::Entry;
use serde::Deserialize;
use serde_json::json;

use super::views::{self, Views};
use super::{
    Answer, CALLER_HEADER, Call, Created, MOST_PREDICTION_BYTES, Routes, VERSION, json_of, read,
};
use crate::failure::{Failure, Result};
use crate::place::Place;
use crate::records::{Endpoint, Outcome, Scope};
use crate::wish::{ECHOED, Wish};
use crate::{Context, Right, rollout};

type One = Path<(i64, u32, String)>;

pub fn routes() -> Routes {
    Routes::new()
        .route(&format!("{VERSION}/endpoint"), get(list).post(deploy))
        .route(
            &format!("{VERSION}/endpoint/{{id}}"),
            get(one).put(redeploy).delete(undeploy),
        )
        .route(&format!("{VERSION}/endpoint/{{id}}/cancel"), post(cancel))
        .route(
            &format!("{VERSION}/endpoint/{{id}}/containers"),
            get(containers),
        )
        .route(
            &format!("{VERSION}/endpoints/{{id}}/deployments"),
            get(history),
        )
        .route(
            &format!("{VERSION}/endpoint/{{id}}/predict"),
            post(predict).layer(DefaultBodyLimit::max(MOST_PREDICTION_BYTES)),
        )
}

#[derive(Deserialize)]
struct DryRun {
    /// Check the request and show its cost, and change nothing.
    #[serde(default)]
    dry_run: bool,
}

async fn find(cx: &Context, scope: &Scope, version: u32, id: &str) -> Result<Entry<Endpoint>> {
    let all = cx.children::<Endpoint>(scope.model.id).await?;
    let found = all
        .into_iter()
        .find(|one| one.version == version && one.uuid == id);
    found.ok_or_else(|| {
        Failure::missing(format!(
            "version {version} of `{}` has no endpoint {id}",
            scope.model.name
        ))
    })
}

async fn view(cx: &Context, scope: &Scope, endpoint: &Endpoint) -> Answer {
    Ok(Json(
        Views::of(cx, scope, &cx.policy()?)
            .await?
            .endpoint(endpoint),
    ))
}

async fn list(call: Call, Path((model, number)): Path<(i64, u32)>) -> Answer {
    let scope = call.model(model).await?;
    call.cx.version(&scope, number).await?;
    Ok(Json(
        Views::of(&call.cx, &scope, &call.cx.policy()?)
            .await?
            .endpoints_of(number),
    ))
}

async fn one(call: Call, Path((model, number, id)): One) -> Answer {
    let scope = call.model(model).await?;
    let endpoint = find(&call.cx, &scope, number, &id).await?;
    view(&call.cx, &scope, &endpoint).await
}

async fn begin(
    call: &Call,
    scope: &Scope,
    number: u32,
    environment: &str,
    wish: Wish,
    dry_run: bool,
) -> Result<Entry<Endpoint>> {
    let (version, policy) = (call.cx.version(scope, number).await?, call.cx.policy()?);
    let environment = policy.environment(Some(environment))?;
    let caller = call.header(CALLER_HEADER).map(str::to_owned);
    let endpoint = rollout::propose(
        &call.cx,
        scope,
        &version,
        &policy,
        environment,
        wish,
        caller,
    )
    .await?;
    rollout::require_room(&call.cx, scope, &endpoint, &policy).await?;
    if dry_run {
        Ok(endpoint)
    } else {
        rollout::begin(&call.cx, endpoint).await
    }
}

async fn deploy(
    call: Call,
    Path((model, number)): Path<(i64, u32)>,
    Query(DryRun { dry_run }): Query<DryRun>,
    body: Bytes,
) -> Created {
    let (scope, _lock) = call.locked(model).await?;
    let wish: Wish = if body.is_empty() {
        Wish::default()
    } else {
        read(json_of(&body)?, &ECHOED)?
    };
    let environment = call
        .cx
        .policy()?
        .environment(wish.environment_name.as_deref())?
        .name
        .clone();
    let before = call
        .cx
        .child::<Endpoint>(model, &Endpoint::name(number, &environment))
        .await?;
    if let Some(active) = before.filter(|before| before.is_active()) {
        return Err(Failure::refused(format!(
            "the version is deployed in `{environment}` already; change its endpoint {} with PUT",
            active.uuid
        )));
    }
    let endpoint = begin(&call, &scope, number, &environment, wish, dry_run).await?;
    Ok((
        StatusCode::CREATED,
        view(&call.cx, &scope, &endpoint).await?,
    ))
}

async fn redeploy(
    call: Call,
    Path((model, number, id)): One,
    Query(DryRun { dry_run }): Query<DryRun>,
    body: Bytes,
) -> Answer {
    let (scope, lock) = call.locked(model).await?;
    let mut endpoint = find(&call.cx, &scope, number, &id).await?;
    let wish: Wish = read(json_of(&body)?, &ECHOED)?;
    if wish
        .environment_name
        .as_ref()
        .is_some_and(|name| *name != endpoint.environment)
    {
        return Err(Failure::refused(
            "an endpoint cannot change its environment; deploy the version to the other one",
        ));
    }
    if wish.status.as_deref() == Some("terminated") {
        if !dry_run {
            rollout::undeploy(&call.cx, &scope, &mut endpoint).await?;
        }
        return view(&call.cx, &scope, &endpoint).await;
    }
    let mut endpoint = begin(&call, &scope, number, &endpoint.environment, wish, dry_run).await?;
    drop(lock);
    // The SDK would see the old revision still running, and report success.
    let is_sdk = call
        .header(header::USER_AGENT.as_str())
        .is_some_and(|agent| agent.starts_with("merlin-sdk"));
    if is_sdk && endpoint.running.is_some() && !dry_run {
        endpoint = call.cx.settled(endpoint.id).await?;
        if endpoint.outcome == Outcome::Failed {
            return Err(Failure::refused(format!(
                "the deployment failed, and the one before it still runs: {}",
                endpoint.message
            )));
        }
    }
    view(&call.cx, &scope, &endpoint).await
}

async fn undeploy(call: Call, Path((model, number, id)): One) -> Answer {
    let (scope, _lock) = call.locked(model).await?;
    let mut endpoint = find(&call.cx, &scope, number, &id).await?;
    rollout::undeploy(&call.cx, &scope, &mut endpoint).await?;
    view(&call.cx, &scope, &endpoint).await
}

/// Gives up a pending deployment, which then ends as one that failed.
async fn cancel(call: Call, Path((model, number, id)): One) -> Answer {
    let (scope, lock) = call.locked(model).await?;
    let endpoint = find(&call.cx, &scope, number, &id).await?;
    rollout::cancel(&call.cx, &endpoint);
    drop(lock);
    let endpoint = call.cx.settled::<Endpoint>(endpoint.id).await?;
    view(&call.cx, &scope, &endpoint).await
}

/// Newest first.
async fn history(call: Call, Path((model, number, id)): One) -> Answer {
    let scope = call.model(model).await?;
    let endpoint = find(&call.cx, &scope, number, &id).await?;
    let shown = endpoint.history.iter().rev().map(|past| {
        json!({
            "id": past.revision,
            "project_id": scope.project.id,
            "model_id": model,
            "version_id": number,
            "version_endpoint_id": id,
            "status": past.status,
            "error": past.error,
            "settings": views::settings(&past.settings),
            "created_at": past.created_at,
        })
    });
    Ok(Json(shown.collect()))
}

async fn containers(call: Call, Path((model, number, id)): One) -> Answer {
    let (scope, policy) = (call.model(model).await?, call.cx.policy()?);
    let endpoint = find(&call.cx, &scope, number, &id).await?;
    let place = Place::new(
        &call.cx,
        &scope,
        policy.environment(Some(&endpoint.environment))?,
    )
    .await?;
    let selector = format!(
        "{}={},{}!=gateway",
        keys::SERVICE_LABEL,
        endpoint.service,
        keys::COMPONENT_LABEL
    );
    let pods = Api::<Pod>::namespaced(place.client.clone(), place.namespace());
    let pods = pods.list(&ListParams::default().labels(&selector)).await?;
    let shown = pods.iter().map(|pod| {
        let is_transformer = pod
            .labels()
            .get(keys::COMPONENT_LABEL)
            .is_some_and(|role| role == "transformer");
        json!({
            "name": pod.spec.as_ref().and_then(|spec| Some(&spec.containers.first()?.name)),
            "pod_name": pod.name_any(),
            "component_type": if is_transformer { "transformer" } else { "model" },
            "namespace": place.namespace(),
            "cluster": place.environment.cluster,
            "gcp_project": place.environment.gcp_project,
        })
    });
    Ok(Json(shown.collect()))
}

async fn predict(mut call: Call, Path((model, number, id)): One, body: Bytes) -> Result<Response> {
    call.right = Right::Read;
    let scope = call.model(model).await?;
    let endpoint = find(&call.cx, &scope, number, &id).await?;
    if endpoint.running.is_none() {
        return Err(Failure::refused(format!(
            "`{}:{number}` is not running in `{}`; deploy it first",
            scope.model.name, endpoint.environment
        )));
    }
    let path = format!("/v1/models/{}:predict", endpoint.service);
    forward(
        &call.cx,
        &scope,
        &endpoint.environment,
        &endpoint.service,
        &path,
        body,
    )
    .await
}

/// For a caller who cannot reach the environment's network.
pub async fn forward(
    cx: &Context,
    scope: &Scope,
    environment: &str,
    service: &str,
    path: &str,
    body: Bytes,
) -> Result<Response> {
    let policy = cx.policy()?;
    let place = Place::new(cx, scope, policy.environment(Some(environment))?).await?;
    let answer = place.ask(service, path, body).await?;
    // A user's container must not put a page on proa's origin.
    Ok((
        answer.status(),
        [(header::CONTENT_TYPE, "application/json")],
        answer.into_body(),
    )
        .into_response())
}
