//! What the registry stores. These shapes are a stored format: fields may be added, with defaults.
//!
//! ```text
//! Project ─┬─ Secret
//!          └─ Model ─┬─ Version ── Run ── Measure
//!                    └─ Endpoint, Traffic, Job
//! ```

use std::collections::BTreeMap;

use jiff::Timestamp;
use proa_api::lineage::Lineage;
use proa_artifacts::Key;
use proa_records::catalogue::{Entry, Shelf};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Context;
use crate::failure::{Failure, Result};
use crate::settings::{Program, SecretUse, Settings};

/// How many past deployments, or rules, an endpoint remembers.
const MOST_REMEMBERED: usize = 100;

macro_rules! shelves {
    ($($kind:ident: $name:literal $(, open while $pending:ident)?;)*) => {$(
        impl Shelf for $kind {
            const NAME: &str = $name;

            $(fn is_open(&self) -> bool {
                self.$pending.is_some()
            })?
        }
    )*};
}

shelves! {
    Project: "project";
    Secret: "secret";
    Model: "model";
    Version: "version";
    Run: "run";
    Measure: "metric";
    Endpoint: "version endpoint", open while pending;
    Traffic: "model endpoint", open while pending;
    Job: "job";
}

pub fn now() -> Timestamp {
    proa_control::now().0
}

pub fn new_id() -> uuid::Uuid {
    uuid::Uuid::new_v4()
}

/// Its name is a namespace.
#[derive(Deserialize, Serialize)]
pub struct Project {
    pub created_at: Timestamp,
}

#[derive(Deserialize, Serialize)]
pub struct Secret {
    pub data: String,
}

#[derive(Deserialize, Serialize)]
pub struct Model {
    pub kind: String,
    /// A deleted version's number is not given again.
    pub last_version: u32,
    pub created_at: Timestamp,
}

/// Its name is its number.
#[derive(Default, Deserialize, Serialize)]
pub struct Version {
    pub number: u32,
    pub run_id: String,
    /// What its files are, where that is not the model's kind.
    pub format: Option<String>,
    /// The file of its folder that is the model, perhaps with `:Class`.
    pub file: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub properties: Value,
    pub python_version: String,
    pub custom_predictor: Option<Program>,
    /// What Python needs to load it on one machine.
    #[serde(default)]
    pub packages: Vec<String>,
    pub lineage: Option<Lineage>,
    pub created_at: Timestamp,
}

/// What MLflow would know of a version. Its name is the run's ID.
#[derive(Deserialize, Serialize)]
pub struct Run {
    pub status: String,
    pub start_time: i64,
    pub end_time: Option<i64>,
    pub params: BTreeMap<String, String>,
    pub tags: BTreeMap<String, String>,
    /// The latest of each name.
    pub metrics: BTreeMap<String, Measure>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Measure {
    pub key: String,
    /// A number, or `NaN` or an infinity as text.
    pub value: Value,
    pub timestamp: i64,
    pub step: i64,
}

/// A version in an environment. Its name is [`Endpoint::name`].
#[derive(Deserialize, Serialize)]
pub struct Endpoint {
    pub uuid: String,
    pub version: u32,
    pub environment: String,
    /// The name of its InferenceService.
    pub service: String,
    /// How the last change ended.
    pub outcome: Outcome,
    /// Those that run, or else the last that were tried.
    pub settings: Settings,
    pub running: Option<Running>,
    pub pending: Option<Rollout>,
    /// Counts every deployment that was begun.
    pub revision: u32,
    /// The UID of the ModelTask that began the last one, if one did.
    pub task: Option<String>,
    /// Why the last change failed, or what the pending one waits for.
    pub message: String,
    pub history: Vec<Deployment>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Running,
    Failed,
    Terminated,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Running {
    pub revision: u32,
    pub url: String,
    /// The InferenceService, to put back if a later one fails.
    pub object: Value,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Rollout {
    pub settings: Settings,
    /// The folder and environment of the command that asked, on one machine.
    pub caller: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Deployment {
    pub revision: u32,
    pub status: Outcome,
    pub error: String,
    pub settings: Settings,
    pub created_at: Timestamp,
}

impl Endpoint {
    pub fn name(version: u32, environment: &str) -> String {
        format!("{version}/{environment}")
    }

    pub fn is_active(&self) -> bool {
        self.running.is_some() || self.pending.is_some()
    }

    /// Notes how a change ended.
    pub fn conclude(&mut self, status: Outcome, settings: Settings, error: String) {
        self.updated_at = now();
        (self.outcome, self.message) = (status, error.clone());
        if status == Outcome::Running || self.running.is_none() {
            self.settings = settings.clone();
        }
        let past = Deployment {
            revision: self.revision,
            status,
            error,
            settings,
            created_at: self.updated_at,
        };
        remember(&mut self.history, past);
    }
}

pub fn remember<T>(history: &mut Vec<T>, past: T) {
    history.push(past);
    history.drain(..history.len().saturating_sub(MOST_REMEMBERED));
}

/// A model's endpoint. Its name is the environment's.
#[derive(Deserialize, Serialize)]
pub struct Traffic {
    /// The name of its ModelEndpoint.
    pub object_name: String,
    /// None while it is terminated.
    pub rule: Option<Rule>,
    pub pending: Option<Rule>,
    pub url: String,
    /// Why the last change failed.
    pub message: String,
    /// Every rule that came into force.
    pub history: Vec<(Timestamp, Rule)>,
    pub created_at: Timestamp,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct Rule {
    /// Each version with its percentage.
    pub weights: Vec<(u32, u32)>,
    pub mirror: Option<u32>,
}

impl Rule {
    pub fn versions(&self) -> impl Iterator<Item = u32> {
        self.weights
            .iter()
            .map(|(version, _)| *version)
            .chain(self.mirror)
    }
}

impl Traffic {
    pub fn uses(&self, version: u32) -> bool {
        (self.rule.iter().chain(&self.pending))
            .any(|rule| rule.versions().any(|used| used == version))
    }
}

#[derive(Deserialize, Serialize)]
pub struct Job {
    pub uuid: String,
    pub version: u32,
    pub environment: String,
    /// As it was asked for, with the defaults filled in.
    pub config: Value,
    pub status: JobStatus,
    pub error: String,
    pub created_at: Timestamp,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum JobStatus {
    Pending,
    Running,
    Terminating,
    Completed,
    Failed,
    Terminated,
}

impl JobStatus {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Terminated)
    }
}

/// A model with its project.
pub struct Scope {
    pub project: Entry<Project>,
    pub model: Entry<Model>,
}

impl Context {
    pub async fn find<T: Shelf>(&self, id: i64) -> Result<Entry<T>> {
        let found = self.records().await?.get(id).await?;
        found.ok_or_else(|| Failure::missing(format!("there is no {} {id}", T::NAME)))
    }

    pub async fn child<T: Shelf>(&self, parent: i64, name: &str) -> Result<Option<Entry<T>>> {
        Ok(self.records().await?.child(parent, name).await?)
    }

    pub async fn children<T: Shelf>(&self, parent: i64) -> Result<Vec<Entry<T>>> {
        Ok(self.records().await?.children(parent).await?)
    }

    pub async fn add<T: Shelf>(&self, parent: i64, name: &str, body: T) -> Result<Entry<T>> {
        Ok(self.records().await?.add(parent, name, body).await?)
    }

    pub async fn save<T: Shelf + Sync>(&self, entry: &Entry<T>) -> Result<()> {
        Ok(self.records().await?.save(entry).await?)
    }

    pub async fn remove(&self, id: i64) -> Result<()> {
        Ok(self.records().await?.remove(id).await?)
    }

    pub async fn scope(&self, model: i64) -> Result<Scope> {
        let model = self.find::<Model>(model).await?;
        Ok(Scope {
            project: self.find(model.parent).await?,
            model,
        })
    }

    pub async fn version(&self, scope: &Scope, number: u32) -> Result<Entry<Version>> {
        let found = self.child(scope.model.id, &number.to_string()).await?;
        found.ok_or_else(|| {
            Failure::missing(format!(
                "the model `{}` has no version {number}",
                scope.model.name
            ))
        })
    }

    /// The folder of a version's files, or of a copy. No run of a pipeline has a name with `_`.
    pub fn folder(&self, namespace: &str, id: &str) -> Result<Key> {
        Ok(self.site.root(namespace).join(&format!("_models/{id}"))?)
    }

    /// The data of the secrets that are used, by the name of each.
    pub async fn secret_data(
        &self,
        project: &Entry<Project>,
        uses: Vec<&SecretUse>,
    ) -> Result<BTreeMap<String, String>> {
        let mut data = BTreeMap::new();
        for SecretUse {
            mlp_secret_name: name,
            ..
        } in uses
        {
            let secret = self
                .child::<Secret>(project.id, name)
                .await?
                .ok_or_else(|| {
                    Failure::refused(format!(
                        "the project `{}` has no secret `{name}`; add it with `proa model secret`",
                        project.name
                    ))
                })?;
            data.insert(secret.name, secret.body.data);
        }
        Ok(data)
    }
}
