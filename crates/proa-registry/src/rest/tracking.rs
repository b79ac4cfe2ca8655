//! The part of MLflow's tracking API that Merlin's SDK calls. Each version has one run, and each
//! model is an experiment.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use proa_api::json::items;
use proa_records::catalogue::Entry;
use serde::Deserialize;
use serde_json::{Value, json};

use super::views::artifact_uri;
use super::{Call, Routes, json_of};
use crate::failure::{Failure, Result};
use crate::records::{Measure, Run, Scope, Version};

/// MLflow's limit for one batch.
const MOST_AT_ONCE: usize = 1000;
/// Of a run's parameters, of its tags, and of its metrics.
const MOST_NAMES: usize = 10_000;
/// Of all its parameters and tags, since each change rewrites them.
const MOST_TEXT_MIB: usize = 4;

pub fn routes() -> Routes {
    Routes::new()
        .route("/api/2.0/mlflow/experiments/get", get(experiment))
        .route("/api/2.0/mlflow/metrics/get-history", get(history))
        .route("/api/2.0/mlflow/runs/get", get(run))
        .route("/api/2.0/mlflow/runs/{action}", post(change))
}

/// A failure as MLflow's client reads it.
pub struct Refusal(Failure);

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self(failure)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Failure { status, message } = self.0;
        let code = match status {
            StatusCode::BAD_REQUEST => "INVALID_PARAMETER_VALUE",
            StatusCode::NOT_FOUND => "RESOURCE_DOES_NOT_EXIST",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "PERMISSION_DENIED",
            _ => "INTERNAL_ERROR",
        };
        (
            status,
            Json(json!({"error_code": code, "message": message})),
        )
            .into_response()
    }
}

type Answer = std::result::Result<Json<Value>, Refusal>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    run_id: String,
    experiment_id: i64,
    metric_key: String,
}

impl Call {
    pub async fn run(&self, id: &str) -> Result<(Scope, Entry<Version>, Entry<Run>)> {
        let run = self.cx.records().await?.named::<Run>(id).await?;
        let run = self
            .found(run.ok_or_else(|| Failure::missing(format!("there is no run `{id}`"))))
            .await?;
        let version = self.cx.find::<Version>(run.parent).await?;
        Ok((self.model(version.parent).await?, version, run))
    }
}

async fn experiment(call: Call, Query(asked): Query<Asked>) -> Answer {
    let Scope { project, model } = call.model(asked.experiment_id).await?;
    let name = format!("{}/{}", project.name, model.name);
    Ok(Json(
        json!({"experiment": {"experiment_id": model.id.to_string(), "name": name, "lifecycle_stage": "active"}}),
    ))
}

fn info(scope: &Scope, run: &Entry<Run>) -> Value {
    json!({
        "run_id": run.name,
        "run_uuid": run.name,
        "experiment_id": scope.model.id.to_string(),
        "status": run.status,
        "start_time": run.start_time,
        "end_time": run.end_time,
        "lifecycle_stage": "active",
        "artifact_uri": artifact_uri(&run.name),
    })
}

async fn run(call: Call, Query(asked): Query<Asked>) -> Answer {
    let (scope, _, run) = call.run(&asked.run_id).await?;
    let pairs = |all: &BTreeMap<String, String>| {
        all.iter()
            .map(|(key, value)| json!({"key": key, "value": value}))
            .collect::<Value>()
    };
    let data = json!({"params": pairs(&run.params), "tags": pairs(&run.tags), "metrics": run.metrics.values().collect::<Vec<_>>()});
    Ok(Json(
        json!({"run": {"info": info(&scope, &run), "data": data}}),
    ))
}

async fn history(call: Call, Query(asked): Query<Asked>) -> Answer {
    let (.., run) = call.run(&asked.run_id).await?;
    let all = call
        .cx
        .children::<Measure>(run.id)
        .await?
        .into_iter()
        .map(|entry| entry.body);
    Ok(Json(
        json!({"metrics": all.filter(|one| one.key == asked.metric_key).collect::<Vec<_>>()}),
    ))
}

/// Protobuf's JSON writes a 64-bit number as text.
fn whole(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

fn key(pair: &Value) -> Result<String> {
    let key = pair["key"]
        .as_str()
        .filter(|key| (1..=250).contains(&key.len()));
    key.map(str::to_owned)
        .ok_or_else(|| Failure::refused("`key` is text of 1 to 250 bytes"))
}

fn pair(pair: &Value) -> Result<(String, String)> {
    match pair["value"].as_str().unwrap_or_default() {
        value if value.len() <= 8000 => Ok((key(pair)?, value.into())),
        _ => Err(Failure::refused(format!(
            "the value of `{}` is over 8,000 bytes",
            key(pair)?
        ))),
    }
}

fn measure(metric: &Value) -> Result<Measure> {
    let (key, value) = (key(metric)?, metric["value"].clone());
    if !value.is_number()
        && !["NaN", "Infinity", "-Infinity"]
            .map(Value::from)
            .contains(&value)
    {
        return Err(Failure::refused(format!(
            "the metric `{key}` has no number"
        )));
    }
    Ok(Measure {
        key,
        value,
        timestamp: whole(&metric["timestamp"]).unwrap_or_default(),
        step: whole(&metric["step"]).unwrap_or_default(),
    })
}

/// Changes the run, and gives the measures to add to its history.
fn apply(run: &mut Run, action: &str, body: &Value) -> Result<Vec<Measure>> {
    let batch = match action {
        "log-batch" => body.clone(),
        "log-parameter" => json!({"params": [body]}),
        "log-metric" => json!({"metrics": [body]}),
        "set-tag" => json!({"tags": [body]}),
        // The files say the same.
        "log-model" => Value::Null,
        "delete-tag" => {
            let key = key(body)?;
            run.tags
                .remove(&key)
                .ok_or_else(|| Failure::missing(format!("the run has no tag `{key}`")))?;
            Value::Null
        }
        "update" => {
            const STATES: [&str; 5] = ["RUNNING", "SCHEDULED", "FINISHED", "FAILED", "KILLED"];
            let status = body["status"].as_str().unwrap_or(&run.status);
            run.status = STATES
                .contains(&status)
                .then(|| status.into())
                .ok_or_else(|| Failure::refused("`status` is no state of a run"))?;
            run.end_time = whole(&body["end_time"]);
            Value::Null
        }
        _ => {
            return Err(Failure::missing(format!(
                "proa does not support MLflow's `runs/{action}`"
            )));
        }
    };
    for param in items(&batch["params"]) {
        let (key, value) = pair(param)?;
        if run
            .params
            .insert(key.clone(), value.clone())
            .is_some_and(|before| before != value)
        {
            return Err(Failure::refused(format!(
                "the parameter `{key}` has another value already, and cannot change"
            )));
        }
    }
    run.tags.extend(
        items(&batch["tags"])
            .map(pair)
            .collect::<Result<Vec<_>>>()?,
    );
    let texts = run.params.iter().chain(&run.tags);
    if texts
        .map(|(key, value)| key.len() + value.len())
        .sum::<usize>()
        > MOST_TEXT_MIB << 20
    {
        return Err(Failure::refused(format!(
            "a run's parameters and tags may total {MOST_TEXT_MIB} MiB; log more as an artifact"
        )));
    }
    let measures = items(&batch["metrics"])
        .map(measure)
        .collect::<Result<Vec<_>>>()?;
    for one in &measures {
        if run
            .metrics
            .get(&one.key)
            .is_none_or(|last| (last.step, last.timestamp) <= (one.step, one.timestamp))
        {
            run.metrics.insert(one.key.clone(), one.clone());
        }
    }
    if measures.len() > MOST_AT_ONCE
        || run.params.len().max(run.tags.len()).max(run.metrics.len()) > MOST_NAMES
    {
        return Err(Failure::refused(format!(
            "a run takes {MOST_AT_ONCE} values at once, and {MOST_NAMES} names of each kind"
        )));
    }
    Ok(measures)
}

async fn change(call: Call, Path(action): Path<String>, body: Bytes) -> Answer {
    let body = json_of(&body)?;
    let (scope, _, run) = call
        .run(
            body["run_id"]
                .as_str()
                .or(body["run_uuid"].as_str())
                .unwrap_or_default(),
        )
        .await?;
    let _lock = call.cx.lock(scope.model.id).await;
    let mut run = call.cx.find::<Run>(run.id).await?;
    let measures = apply(&mut run, &action, &body)?;
    // Writes that are queued together share a commit.
    futures::future::try_join_all(measures.into_iter().map(|one| call.cx.add(run.id, "", one)))
        .await?;
    call.cx.save(&run).await?;
    Ok(Json(if action == "update" {
        json!({"run_info": info(&scope, &run)})
    } else {
        json!({})
    }))
}
