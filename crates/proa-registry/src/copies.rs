//! Brings a version's files to where an environment reads them. Another cluster gets a copy, in
//! the store of its own proa.

use axum::http::Method;
use bytes::Bytes;
use proa_control::{Need, Unreachable};
use serde_json::Value;

use crate::Context;
use crate::failure::{Failure, Result};
use crate::place::{Place, exchange};
use crate::records::{Scope, Version};
use crate::render::{Runner, runner};
use crate::rest::{COPIES, MOST_FILE_BYTES, escaped};

/// As in MLflow, a version's model is this folder of its files.
pub const MODEL: &str = "model";

/// Refuses a version that nothing could run.
pub async fn require_files(cx: &Context, scope: &Scope, version: &Version) -> Result<()> {
    let folder = cx
        .folder(&scope.project.name, &version.run_id)?
        .join(MODEL)?;
    match runner(scope, version)? {
        Runner::Custom(program) => program.words("predictor").map(drop),
        Runner::Server(_) if cx.store().list(&folder).await?.is_some() => Ok(()),
        Runner::Server(_) => Err(Failure::refused(format!(
            "version {} of `{}` has no files; log or register a model first",
            version.number, scope.model.name
        ))),
    }
}

impl Place<'_> {
    /// The URI of the version's model here, if it has files. A copy is kept under `id`.
    pub async fn supply(&self, version: &Version, id: &str) -> Result<Option<String>> {
        let store = self.cx.store();
        let folder = self
            .cx
            .folder(self.namespace(), &version.run_id)?
            .join(MODEL)?;
        let Some(files) = store.list(&folder).await? else {
            return Ok(None);
        };
        if self.remote.is_none() {
            return Ok(Some(store.uri(&folder)));
        }
        let mut uri = None;
        for file in files {
            let bytes = store
                .read(&folder.join(&file.path)?, MOST_FILE_BYTES)
                .await?
                .unwrap_or_default();
            let answer = self
                .send(Method::PUT, &format!("{id}/{}", escaped(&file.path)), bytes)
                .await?;
            uri = answer["uri"].as_str().map(str::to_owned);
        }
        Ok(uri)
    }

    pub async fn withdraw(&self, id: &str) -> Result<()> {
        self.send(Method::DELETE, id, Bytes::new()).await.map(drop)
    }

    async fn send(&self, method: Method, path: &str, body: Bytes) -> Result<Value> {
        let Some(remote) = &self.remote else {
            return Ok(Value::Null);
        };
        let refused = |why: &str| {
            Failure::refused(format!(
                "the proa of the environment `{}` does not take the model's files: {why}",
                self.environment.name
            ))
        };
        let path = format!("{COPIES}/{}/{path}", self.namespace());
        let request = remote
            .request(&self.client, &path, Need::Write)
            .await
            .map_err(|error| match error {
                Unreachable::Kube(error) => error.into(),
                other => refused(&other.to_string()),
            })?;
        let answer = exchange(&self.client, request.method(method), body).await?;
        let said: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        match answer.status() {
            status if status.is_success() => Ok(said),
            status => Err(refused(
                said["error"]
                    .as_str()
                    .or(said["message"].as_str())
                    .unwrap_or(status.as_str()),
            )),
        }
    }
}
