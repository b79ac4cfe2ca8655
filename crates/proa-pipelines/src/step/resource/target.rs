//! One object of any kind, and the requests that a resource step makes about it.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::Client;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::core::Request;
use proa_api::metadata;
use proa_control::{error_text, is_status};
use serde_json::Value;

use super::snapshot;
use crate::answered;
use crate::run::Scope;

pub struct Target {
    client: Client,
    collection: Request,
    pub kind: String,
    pub name: String,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} `{}`", self.kind, self.name)
    }
}

impl Target {
    /// Finds where `object` belongs, and gives it the version that is served and a namespace.
    /// Requests are made with the rights of the run's account.
    pub async fn of(scope: &Scope, object: &mut Value) -> Result<Self, String> {
        let (site, account) = (&scope.cx.site, scope.account.as_deref());
        let client = site.acting_for(&scope.run, account, object).await?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (written, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let is_snapshot = written.split('/').next() == Some(snapshot::GROUP);
        let exact = Some(written.as_str()).filter(|written| !written.is_empty() && !is_snapshot);
        if !written.split('/').all(metadata::is_dns_name) && exact.is_some() {
            return Err(format!("`{written}` is not an API version"));
        }
        let found = answered("look up a kind", || find(&client, exact, &kind)).await;
        let (version, resource) = found.map_err(|error| error_text(&error))?.ok_or_else(|| {
            let of = exact.map_or(String::new(), |version| format!(" of `{version}`"));
            format!("the kind `{kind}`{of} is not served here")
        })?;
        if is_snapshot {
            snapshot::convert(object, &version);
        }
        (object["apiVersion"], object["kind"]) =
            (version.as_str().into(), resource.kind.as_str().into());

        let mut path = match version.contains('/') {
            true => format!("/apis/{version}"),
            false => format!("/api/{version}"),
        };
        if resource.namespaced {
            let meta = &mut object["metadata"];
            let own = meta["namespace"].as_str().filter(|own| !own.is_empty());
            let namespace = own.unwrap_or(&scope.namespace).to_owned();
            if !metadata::is_dns_label(&namespace) {
                return Err(format!("`{namespace}` is not a valid namespace"));
            }
            path += &format!("/namespaces/{namespace}");
            meta["namespace"] = namespace.into();
        }
        let name = text(&object["metadata"]["name"]);
        // Roles may have colons and capitals. Nothing may leave its part of the path.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:".contains(c);
        if matches!(name.as_str(), "" | "." | "..") || !name.chars().all(is_plain) {
            return Err(format!(
                "`{name}` is not a valid name for a {}",
                resource.kind
            ));
        }
        Ok(Self {
            client,
            collection: Request::new(format!("{path}/{}", resource.name)),
            kind: resource.kind,
            name,
        })
    }

    /// The message for when it is needed, and is not there.
    pub fn absence(&self) -> String {
        format!("{self} does not exist")
    }

    pub async fn get(&self) -> Result<Option<Value>, String> {
        self.send(404, || self.collection.get(&self.name, &Default::default()))
            .await
    }

    /// None if the name is taken.
    pub async fn create(&self, object: &Value) -> Result<Option<Value>, String> {
        let body = || object.to_string().into_bytes();
        self.send(409, || {
            self.collection.create(&PostParams::default(), body())
        })
        .await
    }

    /// None if it has changed since the version that `object` names.
    pub async fn replace(&self, object: &Value) -> Result<Option<Value>, String> {
        let (body, params) = (|| object.to_string().into_bytes(), PostParams::default());
        self.send(409, || self.collection.replace(&self.name, &params, body()))
            .await
    }

    pub async fn patch(&self, patch: &Patch<&Value>) -> Result<Option<Value>, String> {
        let params = PatchParams::default();
        self.send(404, || self.collection.patch(&self.name, &params, patch))
            .await
    }

    pub async fn delete(&self) -> Result<(), String> {
        let params = DeleteParams::background();
        let deleted = self.send(404, || self.collection.delete(&self.name, &params));
        deleted.await.map(drop)
    }

    /// None for the status `expected`.
    async fn send(
        &self,
        expected: u16,
        request: impl Fn() -> Result<axum::http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Option<Value>, String> {
        let send = || async {
            let request = request().map_err(kube::Error::BuildRequest)?;
            match self.client.request(request).await {
                Err(error) if is_status(&error, expected) => Ok(None),
                answer => answer.map(Some),
            }
        };
        let answer = answered("send a resource step's request", send).await;
        answer.map_err(|error| match error_text(&error) {
            text if is_status(&error, 403) && text.contains("system:serviceaccount:") => {
                text + "; give that account the right, as the chart's `pipelines.runnerNamespaces` does for claims"
            }
            text => text,
        })
    }
}

/// Without a version it looks through the groups, and takes any name that kubectl would.
async fn find(
    client: &Client,
    version: Option<&str>,
    kind: &str,
) -> kube::Result<Option<(String, APIResource)>> {
    if let Some(resource) = find_in(client, version.unwrap_or("v1"), kind).await? {
        return Ok(Some((version.unwrap_or("v1").into(), resource)));
    } else if version.is_some() {
        return Ok(None);
    }
    let (kind, wanted) = kind.split_once('.').unwrap_or((kind, ""));
    let groups = client.list_api_groups().await?.groups.into_iter();
    for group in groups.filter(|group| group.name.starts_with(wanted)) {
        let Some(served) = group
            .preferred_version
            .or(group.versions.into_iter().next())
        else {
            continue;
        };
        // One group that is down must not hide the others.
        if let Ok(Some(resource)) = find_in(client, &served.group_version, kind).await {
            return Ok(Some((served.group_version, resource)));
        }
    }
    Ok(None)
}

async fn find_in(client: &Client, version: &str, kind: &str) -> kube::Result<Option<APIResource>> {
    let list = match version.contains('/') {
        true => client.list_api_group_resources(version).await,
        false => client.list_core_api_resources(version).await,
    };
    let is_meant = |resource: &APIResource| {
        let short = resource.short_names.iter().flatten();
        let mut names = short.chain([&resource.kind, &resource.name]);
        !resource.name.contains('/') && names.any(|name| name.eq_ignore_ascii_case(kind))
    };
    match list {
        Err(error) if is_status(&error, 404) => Ok(None),
        list => Ok(list?.resources.into_iter().find(is_meant)),
    }
}
