//! A Run as each dialect shows it.

use kube::ResourceExt;
use proa_api::json::text_of;
use proa_api::pipelines::{Run, RunPhase, TaskPhase};
use proa_api::{keys, metadata};
use proa_records::history::{Step, Summary};
use serde_json::{Map, Value, json};

use super::call::{Call, Dialect, Outcome, lean};
use super::experiments::storage_state;
use super::submission;
use crate::{Right, labels, shortened};

/// A longer run's other steps are for the command line.
const MOST_STEPS: u32 = 1000;
/// A step's outputs may be large.
pub const STEPS_AT_ONCE: u32 = 10;
const MOST_VALUE_BYTES: usize = 16 << 10;
/// gRPC's codes.
const CANCELLED: u32 = 1;
const UNKNOWN: u32 = 2;

/// The clients wait for ever on `CANCELED`, so a cancelled run has failed, as in Kubeflow.
fn state(call: &Call, run: &Run) -> &'static str {
    match run.phase() {
        RunPhase::Succeeded => call.either("Succeeded", "SUCCEEDED"),
        RunPhase::Failed | RunPhase::Cancelled => call.either("Failed", "FAILED"),
        _ if metadata::is_on(&run.metadata, keys::CANCEL) => {
            call.either("Terminating", "CANCELING")
        }
        RunPhase::Pending => call.either("Pending", "PENDING"),
        RunPhase::Running => call.either("Running", "RUNNING"),
    }
}

pub fn summary(call: &Call, run: &Run) -> Value {
    let mut view = submission::view(call, &run.metadata, run.labels(), &run.spec, "run_id");
    let status = run
        .status
        .as_ref()
        .filter(|_| run.phase() != RunPhase::Pending);
    let error = match run.phase() {
        RunPhase::Cancelled => Some((CANCELLED, "the run was terminated")),
        RunPhase::Failed => status.map(|status| (UNKNOWN, status.message.as_str())),
        _ => None,
    };
    let finished = status.and_then(|status| status.completion_time.as_ref());
    view[call.either("status", "state")] = state(call, run).into();
    view["storage_state"] = storage_state(call, run.labels().contains_key(labels::ARCHIVED)).into();
    view["scheduled_at"] =
        (run.spec.scheduled_time.as_ref()).map_or(view["created_at"].clone(), |time| json!(time));
    view["finished_at"] = json!(finished);
    view["error"] = json!(
        error.map(|(code, text)| call.either(json!(text), json!({"code": code, "message": text})))
    );
    if call.dialect == Dialect::V2 {
        view["recurring_run_id"] = json!(run.labels().get(labels::SCHEDULE_UID));
        let history = [
            ("PENDING", view["created_at"].clone()),
            (
                "RUNNING",
                json!(status.and_then(|status| status.start_time.as_ref())),
            ),
            (state(call, run), json!(finished)),
        ];
        let reached = history.into_iter().filter(|(_, time)| !time.is_null());
        view["state_history"] = reached
            .map(|(state, time)| json!({"state": state, "update_time": time}))
            .collect();
    }
    lean(view)
}

pub async fn detail(call: &Call, mut run: Run) -> Outcome<Value> {
    run.spec = submission::whole(call, &run.spec).await;
    let mut view = summary(call, &run);
    let pipeline = submission::add_pipeline(call, &mut view, &run.spec).await;
    let uid = run.uid().unwrap_or_default();
    let (history, epoch) = (&call.cx.history, run.spec.retries);
    if call.dialect == Dialect::V2 {
        let steps = history.summaries(uid.clone(), epoch, 0, MOST_STEPS).await?;
        view["run_details"] = json!({"task_details": steps.iter().map(|(_, step)| task(&uid, step)).collect::<Value>()});
        return Ok(view);
    }
    // What steps passed each other counts as their logs.
    let shows_values = call
        .permit(&run.namespace().unwrap_or_default(), Right::ReadLogs)
        .await
        .is_ok();
    let (mut nodes, mut numbers, mut after) = (Map::new(), Vec::new(), 0);
    while nodes.len() < MOST_STEPS as usize {
        let page = history
            .steps(uid.clone(), epoch, after, STEPS_AT_ONCE)
            .await?;
        let Some((last, _)) = page.last() else { break };
        after = *last;
        for (_, mut step) in page {
            if !shows_values {
                step.detail = Default::default();
            }
            numbers.extend(metrics(&step));
            nodes.insert(node_id(&step.summary).into(), node(&step));
        }
    }
    view["metrics"] = numbers.into();
    let mut workflow = Some(pipeline)
        .filter(|found| found["metadata"].is_object())
        .unwrap_or(json!({}));
    workflow["metadata"]["name"] = run.name_any().into();
    workflow["metadata"]["namespace"] = json!(run.metadata.namespace);
    workflow["metadata"]["uid"] = uid.into();
    workflow["status"] = lean(json!({
        "phase": view["status"],
        "message": view["error"],
        "startedAt": run.status.as_ref().map(|status| &status.start_time),
        "finishedAt": view["finished_at"],
        "nodes": nodes,
    }));
    Ok(json!({"run": view, "pipeline_runtime": {"workflow_manifest": workflow.to_string()}}))
}

pub fn node_id(step: &Summary) -> &str {
    step.task_run.as_ref().unwrap_or(&step.path)
}

fn task(run_id: &str, step: &Summary) -> Value {
    let status = &step.status;
    let state = match status.phase {
        TaskPhase::Cancelled => "CANCELED".into(),
        phase => format!("{phase:?}").to_uppercase(),
    };
    let error = json!({"code": UNKNOWN, "message": status.message});
    lean(json!({
        "run_id": run_id,
        "task_id": node_id(step),
        "display_name": step.name,
        "create_time": status.start_time,
        "start_time": status.start_time,
        "end_time": status.completion_time,
        "state": state,
        "pod_name": status.pod,
        "error": (status.phase == TaskPhase::Failed).then_some(error),
    }))
}

/// As Argo's status has it.
fn node(step: &Step) -> Value {
    let (status, path) = (&step.summary.status, &step.summary.path);
    let values = |values: &proa_api::pipelines::Values| {
        let parameter = |(name, value)| json!({"name": name, "value": shortened(&text_of(value), MOST_VALUE_BYTES)});
        json!({
            "parameters": values.parameters.iter().map(parameter).collect::<Value>(),
            "artifacts": values.artifacts.keys().map(|name| json!({"name": name})).collect::<Value>(),
        })
    };
    lean(json!({
        "id": node_id(&step.summary),
        "name": path,
        "displayName": path.rsplit('/').next(),
        "type": if step.summary.task_run.is_some() { "Pod" } else { "Skipped" },
        "phase": if status.phase == TaskPhase::Cancelled { TaskPhase::Failed } else { status.phase },
        "message": status.message,
        "startedAt": status.start_time,
        "finishedAt": status.completion_time,
        "inputs": values(&step.detail.inputs),
        "outputs": values(&step.detail.outputs),
    }))
}

fn metrics(step: &Step) -> impl Iterator<Item = Value> {
    let all = step.detail.outputs.metrics();
    (all.filter(|(_, value)| value.is_number()))
        .map(|(name, value)| json!({"name": name, "node_id": node_id(&step.summary), "number_value": value, "format": "RAW"}))
}
