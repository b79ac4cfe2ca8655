//! Merlin's prediction jobs, as PredictionJobs. A record's status is brought up to date when read.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use proa_api::keys;
use proa_api::serving::{
    JobPhase, PredictionJob, PredictionJobStatus, ResultType, SaveMode, TableFormat,
};
use proa_records::catalogue::Entry;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::failure::{Failure, Result};
use crate::place::Place;
use crate::policy::Environment;
use crate::records::{Job, JobStatus, Scope, Version, now};
use crate::render::{self, Runner, Variables};
use crate::settings::{SecretUse, Variable, cpu, memory};
use crate::wish::check_variables;
use crate::{Context, copies};

#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct Config {
    job_config: Task,
    service_account_name: String,
    resource_request: Requests,
    env_vars: Vec<Variable>,
    secrets: Vec<SecretUse>,
}

#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
struct Task {
    version: String,
    kind: String,
    name: String,
    model: TaskModel,
    gcs_source: Source,
    gcs_sink: Sink,
}

/// Its type and URI are the version's, which clients repeat.
#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
struct TaskModel {
    r#type: String,
    uri: String,
    result: TaskResult,
}

#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
struct TaskResult {
    r#type: Option<ResultType>,
    item_type: Option<ResultType>,
}

#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
struct Source {
    format: Option<TableFormat>,
    uri: String,
    features: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
struct Sink {
    format: Option<TableFormat>,
    uri: String,
    result_column: Option<String>,
    save_mode: u32,
}

#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
struct Requests {
    executor_replica: u32,
    driver_cpu_request: String,
    driver_memory_request: String,
    executor_cpu_request: String,
    executor_memory_request: String,
}

/// By Merlin's numbers.
pub const SAVE_MODES: [SaveMode; 5] = [
    SaveMode::ErrorIfExists,
    SaveMode::Overwrite,
    SaveMode::Append,
    SaveMode::Ignore,
    SaveMode::ErrorIfExists,
];

/// Comes before the schema, which would only call these fields unknown.
pub fn refuse_what_is_lacking(config: &Value) -> Result<()> {
    let mut given = config["job_config"]
        .as_object()
        .into_iter()
        .flat_map(Map::iter)
        .filter(|(_, value)| !value.is_null());
    match given.find(|(key, _)| key.starts_with("bigquery") || key.starts_with("maxcompute")) {
        Some((key, _)) => Err(Failure::refused(format!(
            "warehouses (`{key}`) are not supported; name CSV or Parquet files in `gcs_source` and `gcs_sink`"
        ))),
        None => Ok(()),
    }
}

pub fn name(scope: &Scope, job: &Entry<Job>) -> String {
    format!("{}-{}-j{}", scope.model.name, job.version, job.id)
}

impl Config {
    fn settle(&mut self, environment: &Environment) -> Result<()> {
        let (asked, defaults) = (
            &mut self.resource_request,
            &environment.default_prediction_job_config,
        );
        for (own, default) in [
            (&mut asked.driver_cpu_request, &defaults.driver_cpu_request),
            (
                &mut asked.driver_memory_request,
                &defaults.driver_memory_request,
            ),
            (
                &mut asked.executor_cpu_request,
                &defaults.executor_cpu_request,
            ),
            (
                &mut asked.executor_memory_request,
                &defaults.executor_memory_request,
            ),
        ] {
            if own.is_empty() {
                own.clone_from(&default.0);
            }
        }
        if asked.executor_replica == 0 {
            asked.executor_replica = defaults.executor_replica;
        }
        // Merlin holds no job to the ceilings, so a file's own defaults may lie above them.
        let own = |text: &String, default: &Quantity| (*text != default.0).then(|| text.clone());
        let shards =
            Some(asked.executor_replica).filter(|count| *count != defaults.executor_replica);
        for (whose, cpus, bytes, replicas) in [
            (
                "driver",
                own(&asked.driver_cpu_request, &defaults.driver_cpu_request),
                own(
                    &asked.driver_memory_request,
                    &defaults.driver_memory_request,
                ),
                None,
            ),
            (
                "executor",
                own(&asked.executor_cpu_request, &defaults.executor_cpu_request),
                own(
                    &asked.executor_memory_request,
                    &defaults.executor_memory_request,
                ),
                shards,
            ),
        ] {
            let cpus = cpus.map_or(Ok(0), |text| cpu(whose, "cpu_request", &text))?;
            let bytes = bytes.map_or(Ok(0), |text| memory(whose, "memory_request", &text))?;
            environment.hold_to_ceilings(whose, cpus, bytes, replicas.unwrap_or_default())?;
        }
        check_variables(&self.env_vars, &self.secrets)
    }

    fn object(&self, name: &str, mut model: Value) -> Result<Value> {
        let (task, asked) = (&self.job_config, &self.resource_request);
        let (source, sink, result) = (&task.gcs_source, &task.gcs_sink, &task.model.result);
        let save_mode = SAVE_MODES
            .get(sink.save_mode as usize)
            .ok_or_else(|| Failure::refused("`save_mode` is from 0 to 4"))?;
        let mut variables = Variables::default();
        variables.add(&self.env_vars, &self.secrets, name);
        model["env"] = variables.into_value();
        model["resources"] = json!({"requests": {"cpu": asked.executor_cpu_request, "memory": asked.executor_memory_request}});
        let spec = json!({
            "model": model,
            "source": {"uri": source.uri, "format": source.format, "features": source.features},
            "sink": {
                "uri": sink.uri,
                "format": sink.format,
                "resultColumn": sink.result_column,
                "resultType": result.r#type,
                // The SDK always sends one.
                "itemType": result.item_type.filter(|_| result.r#type == Some(ResultType::Array)),
                "saveMode": save_mode,
            },
            "shards": asked.executor_replica,
            "driverResources": {"requests": {"cpu": asked.driver_cpu_request, "memory": asked.driver_memory_request}},
            "serviceAccountName": Some(&self.service_account_name).filter(|name| !name.is_empty()),
        });
        Ok(json!({"metadata": {"name": name}, "spec": spec}))
    }
}

pub async fn submit(
    place: &Place<'_>,
    version: &Version,
    mut config: Config,
    caller: Option<&str>,
    uuid: String,
) -> Result<Entry<Job>> {
    let (cx, scope) = (place.cx, place.scope);
    config.settle(place.environment)?;
    let Runner::Server(format) = render::runner(scope, version)? else {
        return Err(Failure::refused(
            "a custom container predicts only online; register a model's file or a Python class",
        ));
    };
    copies::require_files(cx, scope, version).await?;
    let secrets = cx
        .secret_data(&scope.project, config.secrets.iter().collect())
        .await?;
    place.prepare().await?;
    let job = Job {
        uuid,
        version: version.number,
        environment: place.environment.name.clone(),
        config: json!(config),
        status: JobStatus::Pending,
        error: String::new(),
        created_at: now(),
    };
    let job = cx.add(scope.model.id, "", job).await?;
    let name = name(scope, &job);
    let start = async {
        let folder = place.supply(version, &job.uuid).await?.unwrap_or_default();
        let mut object = config.object(&name, render::model(format, version, &folder))?;
        if let Some(packages) = render::packages(version) {
            object["metadata"]["annotations"][keys::PIP] = packages.into();
        }
        place.put_secret(&name, secrets).await?;
        place
            .put::<PredictionJob>(&place.for_caller(&object, caller))
            .await
    };
    if let Err(failure) = start.await {
        // The first failure is the one to tell.
        let _ = clean_up(place, &job).await;
        cx.remove(job.id).await?;
        return Err(failure);
    }
    Ok(job)
}

async fn clean_up(place: &Place<'_>, job: &Entry<Job>) -> Result<()> {
    place.delete::<Secret>(&name(place.scope, job)).await?;
    place.withdraw(&job.uuid).await
}

/// The model's lock is held.
pub async fn refresh(cx: &Context, scope: &Scope, job: &mut Entry<Job>) -> Result<()> {
    if job.status.is_final() {
        return Ok(());
    }
    let policy = cx.policy()?;
    let (status, error) = match policy.environment(Some(&job.environment)) {
        Err(gone) => (JobStatus::Terminated, gone.message),
        Ok(environment) => {
            let place = Place::new(cx, scope, environment).await?;
            let found = place.get::<PredictionJob>(&name(scope, job)).await?;
            let standing = match &found {
                Some(object) => standing(object),
                None => (
                    JobStatus::Terminated,
                    "its PredictionJob was deleted".into(),
                ),
            };
            if standing.0.is_final() {
                clean_up(&place, job).await?;
            }
            standing
        }
    };
    if (status, &error) != (job.status, &job.error) {
        (job.status, job.error) = (status, error);
        cx.save(job).await?;
    }
    Ok(())
}

fn standing(object: &Value) -> (JobStatus, String) {
    let seen = PredictionJobStatus::deserialize(&object["status"]).unwrap_or_default();
    let status = match seen.phase {
        Some(JobPhase::Succeeded) => JobStatus::Completed,
        Some(JobPhase::Failed) => JobStatus::Failed,
        Some(JobPhase::Cancelled) => JobStatus::Terminated,
        _ if object["metadata"]["annotations"][keys::CANCEL] == "true" => JobStatus::Terminating,
        Some(JobPhase::Running) => JobStatus::Running,
        Some(JobPhase::Pending) | None => JobStatus::Pending,
    };
    match status {
        JobStatus::Completed => (status, String::new()),
        _ => (status, seen.message),
    }
}

pub async fn stop(cx: &Context, scope: &Scope, job: &mut Entry<Job>) -> Result<()> {
    refresh(cx, scope, job).await?;
    if !job.status.is_final() {
        let policy = cx.policy()?;
        let place = Place::new(cx, scope, policy.environment(Some(&job.environment))?).await?;
        let cancel = json!({"metadata": {"annotations": {keys::CANCEL: "true"}}});
        place
            .patch::<PredictionJob>(&name(scope, job), cancel)
            .await?;
    }
    refresh(cx, scope, job).await
}

/// Removes a job that has ended.
pub async fn forget(cx: &Context, scope: &Scope, job: &Entry<Job>) -> Result<()> {
    if let Ok(environment) = cx.policy()?.environment(Some(&job.environment)) {
        Place::new(cx, scope, environment)
            .await?
            .delete::<PredictionJob>(&name(scope, job))
            .await?;
    }
    cx.remove(job.id).await
}
