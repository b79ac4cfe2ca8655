//! Calls the registry, and finds what a command names.

use std::time::Duration;

use anyhow::anyhow;
use axum::body::Bytes;
use http::{HeaderValue, Method, StatusCode};
use kube::api::ListParams;
use proa_api::choices;
use proa_api::json::{items, text_of};
use proa_control::{Need, is_status};
use serde_json::Value;

use super::{Deployed, Target};
use crate::client::{Engine, again_if_cut, is_cut};
use crate::commands::apply::stage_caller;
use crate::exit::bad_input;
use crate::objects;
use crate::output::plain_lines;
use crate::place::Place;

pub struct Api {
    pub engine: Engine,
    pub namespace: String,
}

/// A model with its versions, newest first.
pub struct Found {
    pub model: Value,
    pub versions: Vec<Value>,
}

impl Found {
    pub fn path(&self) -> String {
        format!("/v1/models/{}", self.model["id"])
    }

    /// `NAME:VERSION`.
    pub fn title(&self, version: &Value) -> String {
        format!("{}:{}", text_of(&self.model["name"]), version["id"])
    }

    /// The newest, unless one is named.
    pub fn version(&self, number: Option<u32>) -> anyhow::Result<&Value> {
        let found = self
            .versions
            .iter()
            .find(|one| number.is_none_or(|number| one["id"] == number));
        found.ok_or_else(|| {
            let which = number.map_or(String::new(), |number| format!(" {number}"));
            bad_input(
                format!("`{}` has no version{which}", text_of(&self.model["name"])),
                "`proa model list` shows the versions",
            )
        })
    }

    /// Its versions' endpoints in an environment.
    pub fn endpoints<'a>(&'a self, environment: &'a str) -> impl Iterator<Item = &'a Value> {
        let all = self
            .versions
            .iter()
            .flat_map(|version| items(&version["endpoints"]));
        all.filter(move |one| one["environment_name"] == environment)
    }

    pub fn endpoint_path(&self, endpoint: &Value) -> String {
        format!(
            "{}/versions/{}/endpoint/{}",
            self.path(),
            endpoint["version_id"],
            text_of(&endpoint["id"])
        )
    }

    pub fn history_path(&self, endpoint: &Value) -> String {
        self.endpoint_path(endpoint)
            .replace("/endpoint/", "/endpoints/")
            + "/deployments"
    }

    /// The newest version that runs there, unless one is named.
    pub fn running<'a>(
        &'a self,
        environment: &'a str,
        number: Option<u32>,
    ) -> anyhow::Result<&'a Value> {
        let is_meant = |one: &&Value| {
            is_running(one) && number.is_none_or(|number| one["version_id"] == number)
        };
        self.endpoints(environment).find(is_meant).ok_or_else(|| {
            let target = Target {
                name: text_of(&self.model["name"]),
                version: number,
            };
            bad_input(
                format!("`{target}` is not running in `{environment}`"),
                "deploy it, or name its environment with `--env`",
            )
        })
    }

    /// The path of the model's endpoint there, if that serves.
    pub fn traffic_path(&self, environment: &str) -> Option<String> {
        let found = items(&self.model["endpoints"])
            .find(|one| one["environment_name"] == environment && one["status"] == "serving")?;
        Some(format!("{}/endpoints/{}", self.path(), found["id"]))
    }
}

/// It has a URL during a redeployment too.
pub fn is_running(endpoint: &Value) -> bool {
    endpoint["url"].as_str().is_some_and(|url| !url.is_empty())
}

impl Api {
    pub async fn start(place: &Place) -> anyhow::Result<Self> {
        Ok(Self {
            engine: Engine::start(place).await?,
            namespace: place.namespace().into(),
        })
    }

    /// The body of a success. `starts_work` gives that this command's folder and environment.
    pub async fn exchange(
        &self,
        method: Method,
        path: &str,
        need: Need,
        body: Bytes,
        starts_work: bool,
    ) -> anyhow::Result<Bytes> {
        let (mut head, ()) = self
            .engine
            .request(path, need)
            .await?
            .method(&method)
            .body(())?
            .into_parts();
        if starts_work && self.engine.is_local() {
            let caller = HeaderValue::try_from(again_if_cut(|| stage_caller(&self.engine)).await?)?;
            head.headers.insert(proa_registry::CALLER_HEADER, caller);
        }
        let send = || async {
            let answer = self
                .engine
                .kube
                .send(http::Request::from_parts(head.clone(), body.clone().into()))
                .await?;
            Ok((answer.status(), answer.into_body().collect_bytes().await?))
        };
        let (status, body) = if method == Method::GET {
            again_if_cut(send).await?
        } else {
            send().await.map_err(|error| match is_cut(&error) {
                true => anyhow!("the connection broke, and the change may have been made\n help: `proa model list` shows how things stand"),
                false => error.into(),
            })?
        };
        if status.is_success() {
            return Ok(body);
        }
        let said: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = match said["error"].as_str().or(said["message"].as_str()) {
            Some(message) => plain_lines(message),
            None if status == StatusCode::NOT_FOUND && body.is_empty() => {
                "this proa serves no models; install it with the components `serving` and `api`"
                    .into()
            }
            None => plain_lines(&format!("{status}: {}", String::from_utf8_lossy(&body))),
        };
        Err(if status.is_client_error() {
            bad_input(message, "")
        } else {
            anyhow!(message)
        })
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        need: Need,
        body: Option<&Value>,
        starts_work: bool,
    ) -> anyhow::Result<Value> {
        let body = body.map(Value::to_string).unwrap_or_default();
        let answer = self
            .exchange(method, path, need, body.into(), starts_work)
            .await?;
        Ok(if answer.is_empty() {
            Value::Null
        } else {
            serde_json::from_slice(&answer)?
        })
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.call(Method::GET, path, Need::Read, None, false).await
    }

    pub async fn write(&self, method: Method, path: &str, body: &Value) -> anyhow::Result<Value> {
        self.call(method, path, Need::Write, Some(body), false)
            .await
    }

    pub async fn start_work(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> anyhow::Result<Value> {
        self.call(method, path, Need::Write, Some(body), true).await
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        self.call(Method::DELETE, path, Need::Write, None, false)
            .await
            .map(drop)
    }

    /// Reads something until its status is none of `unfinished`, and tells what it waits for.
    pub async fn follow(
        &self,
        path: &str,
        unfinished: &[&str],
        reason: &str,
    ) -> anyhow::Result<Value> {
        let (start, mut said) = (std::time::Instant::now(), String::new());
        loop {
            let found = self.get(path).await?;
            if !unfinished.iter().any(|status| found["status"] == *status) {
                return Ok(found);
            }
            let news = found[reason].as_str().unwrap_or_default();
            if start.elapsed().as_secs() >= 2 && !news.is_empty() && news != said {
                note!("waiting: {}", plain_lines(news));
                said = news.into();
            }
            tokio::time::sleep(
                (start.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_secs(1)),
            )
            .await;
        }
    }

    /// The project's path. It is made for one who needs to write, and may.
    pub async fn project(&self, need: Need) -> anyhow::Result<Option<String>> {
        let found = self
            .call(
                Method::GET,
                &format!("/v1/projects?name={}", self.namespace),
                need,
                None,
                false,
            )
            .await?;
        Ok(found
            .get(0)
            .map(|project| format!("/v1/projects/{}", project["id"])))
    }

    pub async fn own_project(&self) -> anyhow::Result<String> {
        let refused = || {
            bad_input(
                format!(
                    "you may not make a project in the namespace `{}`",
                    self.namespace
                ),
                "ask for the role `edit` there",
            )
        };
        self.project(Need::Write).await?.ok_or_else(refused)
    }

    /// A cluster's proa may have been installed without the registry.
    pub async fn exists(&self) -> anyhow::Result<bool> {
        let tasks = objects::api(
            &self.engine,
            objects::kind("ModelTask")?,
            Some(&self.namespace),
        );
        match tasks.list(&ListParams::default().limit(1)).await {
            Err(error) if is_status(&error, 404) => Ok(false),
            listed => Ok(listed.map(|_| true)?),
        }
    }

    pub async fn models(&self) -> anyhow::Result<Vec<Value>> {
        match self.project(Need::Read).await? {
            Some(project) => Ok(serde_json::from_value(
                self.get(&format!("{project}/models")).await?,
            )?),
            None => Ok(Vec::new()),
        }
    }

    pub async fn with_versions(&self, model: Value) -> anyhow::Result<Found> {
        let versions = self
            .get(&format!("/v1/models/{}/versions", model["id"]))
            .await?;
        Ok(Found {
            model,
            versions: serde_json::from_value(versions)?,
        })
    }

    pub async fn find(&self, name: &str) -> anyhow::Result<Found> {
        let models = self.models().await?;
        match models.iter().find(|model| model["name"] == name) {
            Some(model) => self.with_versions(model.clone()).await,
            None => Err(bad_input(
                format!("the project `{}` has no model `{name}`", self.namespace),
                match models.is_empty() {
                    true => "add it with `proa model register`".into(),
                    false => choices(
                        name,
                        models.iter().filter_map(|model| model["name"].as_str()),
                    ),
                },
            )),
        }
    }

    /// The model, and the name of the environment that is meant.
    pub async fn locate(&self, deployed: &Deployed) -> anyhow::Result<(Found, String)> {
        let found = self.find(&deployed.target.name).await?;
        found.version(deployed.target.version)?;
        if let Some(name) = &deployed.environment
            && found.endpoints(name).next().is_some()
        {
            return Ok((found, name.clone()));
        }
        let all = self.get("/v1/environments").await?;
        let is_meant = |one: &&Value| {
            deployed
                .environment
                .as_deref()
                .map_or(one["is_default"] == true, |name| one["name"] == name)
        };
        match items(&all).find(is_meant) {
            Some(environment) => Ok((found, text_of(&environment["name"]))),
            None => {
                let name = deployed.environment.as_deref().unwrap_or_default();
                Err(bad_input(
                    format!("there is no environment `{name}`"),
                    choices(name, items(&all).filter_map(|one| one["name"].as_str())),
                ))
            }
        }
    }
}
