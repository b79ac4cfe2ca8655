//! How work of any kind ends, and how it is asked to.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::katib::Experiment;
use crate::keys;

pub struct Ending {
    pub succeeded: bool,
    pub message: String,
}

/// How work ended, if it has. Of `object`, only `spec` and `status` are read.
pub fn ending(kind: &str, object: &Value) -> Option<Ending> {
    let (succeeded, message) = outcome(kind, object)?;
    Some(Ending {
        succeeded,
        message: message.into(),
    })
}

pub fn has_ended(kind: &str, object: &Value) -> bool {
    outcome(kind, object).is_some()
}

fn outcome<'a>(kind: &str, object: &'a Value) -> Option<(bool, &'a str)> {
    let status = &object["status"];
    let (outcome, details) = match kind {
        "Run" if status["retries"] != object["spec"]["retries"] => return None,
        "Pod" | "PredictionJob" | "ModelTask" | "Run" => (status["phase"].as_str()?, status),
        "Experiment" if experiment(object)?.final_condition().is_none() => return None,
        _ => {
            let mut conditions = status["conditions"].as_array()?.iter();
            let last = conditions.rfind(|found| found["status"] == "True")?;
            (last["type"].as_str()?, last)
        }
    };
    let succeeded = match outcome {
        "Succeeded" | "Complete" | "EarlyStopped" => true,
        "Failed" | "Cancelled" | "Killed" | "MetricsUnavailable" => false,
        _ => return None,
    };
    Some((succeeded, details["message"].as_str().unwrap_or(outcome)))
}

fn experiment(object: &Value) -> Option<Experiment> {
    Some(Experiment {
        metadata: Default::default(),
        spec: Deserialize::deserialize(&object["spec"]).ok()?,
        status: Deserialize::deserialize(&object["status"]).ok()?,
    })
}

/// The merge patch that stops work of `kind` and keeps its results, if there is one.
pub fn cancellation(kind: &str) -> Option<Value> {
    match kind {
        "Job" | "Pod" => Some(json!({"spec": {"activeDeadlineSeconds": 1}})),
        "Experiment" | "Trial" | "Run" | "PredictionJob" | "ModelTask" => {
            Some(json!({"metadata": {"annotations": {keys::CANCEL: "true"}}}))
        }
        _ => None,
    }
}
