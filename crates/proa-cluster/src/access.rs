//! Asks the API server who a caller is and what it may do. proa keeps no rules of its own.

use std::collections::HashMap;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};

/// The API server's proxy drops `Authorization`.
pub const TOKEN_HEADER: &str = "proa-token";
const MOST_TOKEN_BYTES: usize = 16 << 10;

/// Doing `verb` to a resource, which may be written `pods/log`. An empty text means all.
pub fn right(
    verb: &str,
    group: &str,
    resource: &str,
    namespace: &str,
    name: &str,
) -> ResourceAttributes {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        namespace: Some(namespace.into()),
        name: Some(name.into()),
        ..ResourceAttributes::default()
    }
}

pub async fn may(
    client: &Client,
    user: &UserInfo,
    right: ResourceAttributes,
) -> kube::Result<bool> {
    let spec = SubjectAccessReviewSpec {
        user: user.username.clone(),
        uid: user.uid.clone(),
        groups: user.groups.clone(),
        extra: user.extra.clone(),
        resource_attributes: Some(right),
        non_resource_attributes: None,
    };
    let review = SubjectAccessReview {
        spec,
        ..SubjectAccessReview::default()
    };
    let review = Api::all(client.clone())
        .create(&PostParams::default(), &review)
        .await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}

/// Lets a caller see a trial's series if it may get the Trial, and the rest if it may read logs too.
pub fn guard(client: Client, routes: Router) -> Router {
    routes.route_layer(from_fn_with_state(client, check))
}

async fn check(
    State(client): State<Client>,
    Path(place): Path<HashMap<String, String>>,
    request: Request,
    next: Next,
) -> Result<Response, (StatusCode, String)> {
    let [namespace, name] =
        ["namespace", "name"].map(|key| place.get(key).map_or("", String::as_str));
    let mut needs = vec![("get", "kubeflow.org", "trials", name)];
    if !request.uri().path().ends_with("/series") {
        needs.push(("get", "", "pods/log", ""));
    }
    require(&client, request.headers(), namespace, &needs).await?;
    Ok(next.run(request).await)
}

/// Refuses a caller who lacks any of `needs`: a verb, a group, a resource and perhaps a name.
pub async fn require(
    client: &Client,
    headers: &HeaderMap,
    namespace: &str,
    needs: &[(&str, &str, &str, &str)],
) -> Result<(), (StatusCode, String)> {
    let unavailable = |error| {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("cannot check the caller: {error}"),
        )
    };
    let user = match token(headers) {
        Some(token) => identify(client, token).await.map_err(unavailable)?,
        None => None,
    };
    let user = user.ok_or_else(|| {
        let message = "give a valid Kubernetes token, as a bearer or in the header `Proa-Token`";
        (StatusCode::UNAUTHORIZED, message.into())
    })?;
    for &(verb, group, resource, name) in needs {
        let right = right(verb, group, resource, namespace, name);
        if !may(client, &user, right).await.map_err(unavailable)? {
            let who = user.username.unwrap_or_default();
            let role = if verb == "get" { "view" } else { "edit" };
            let message = format!(
                "`{who}` may not {verb} {resource} in namespace `{namespace}`; ask for the role `{role}` there"
            );
            return Err((StatusCode::FORBIDDEN, message));
        }
    }
    Ok(())
}

fn token(headers: &HeaderMap) -> Option<String> {
    let token = match headers.get(TOKEN_HEADER) {
        Some(token) => token.to_str().ok()?,
        None => headers
            .get(header::AUTHORIZATION)?
            .to_str()
            .ok()?
            .strip_prefix("Bearer ")?,
    };
    (1..=MOST_TOKEN_BYTES)
        .contains(&token.len())
        .then(|| token.into())
}

async fn identify(client: &Client, token: String) -> kube::Result<Option<UserInfo>> {
    let spec = TokenReviewSpec {
        token: Some(token),
        audiences: None,
    };
    let review = TokenReview {
        spec,
        ..TokenReview::default()
    };
    let review = Api::all(client.clone())
        .create(&PostParams::default(), &review)
        .await?;
    Ok(review
        .status
        .filter(|status| status.authenticated == Some(true))
        .and_then(|status| status.user))
}
