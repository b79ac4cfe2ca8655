//! What `kubectl get` prints for each kind.

mod pipelines;
mod serving;

use serde_json::Value;

pub(crate) use self::pipelines::{CLAIM, RUN, SCHEDULE, SNAPSHOT, TASK_RUN};
pub(crate) use self::serving::{
    BUDGET, DEPLOYMENT, INFERENCE_SERVICE, MODEL_ENDPOINT, MODEL_TASK, PREDICTION_JOB, SERVICE,
};
use crate::object::{Json, now, seconds_of};

pub(crate) struct Column {
    pub name: &'static str,
    /// Shown only with `-o wide`.
    pub wide: bool,
    cell: Cell,
}

enum Cell {
    Field(&'static str),
    Computed(fn(&Value) -> String),
}

impl Column {
    pub fn text(&self, object: &Value) -> String {
        let text = match self.cell {
            Cell::Field(path) => scalar(object.at(path)),
            Cell::Computed(compute) => compute(object),
        };
        if text.is_empty() {
            "<none>".into()
        } else {
            text
        }
    }
}

const fn field(name: &'static str, path: &'static str) -> Column {
    Column {
        name,
        wide: false,
        cell: Cell::Field(path),
    }
}

const fn computed(name: &'static str, compute: fn(&Value) -> String) -> Column {
    Column {
        name,
        wide: false,
        cell: Cell::Computed(compute),
    }
}

const fn wide(column: Column) -> Column {
    Column {
        wide: true,
        ..column
    }
}

const NAME: Column = field("Name", "metadata.name");
const AGE: Column = computed("Age", |object| {
    since(object.at("metadata.creationTimestamp"), &Value::Null)
});
const LAST_TYPE: Column = computed("Type", |object| last_condition(object, "type"));
const LAST_STATUS: Column = computed("Status", |object| last_condition(object, "status"));
const CONTAINERS: Column = wide(computed("Containers", |owner| {
    joined(owner.at("spec.template.spec.containers"), |one| {
        scalar(&one["name"])
    })
}));
const IMAGES: Column = wide(computed("Images", |owner| {
    joined(owner.at("spec.template.spec.containers"), |one| {
        scalar(&one["image"])
    })
}));

pub(crate) const PRIORITY_CLASS: &[Column] = &[
    NAME,
    field("Value", "value"),
    AGE,
    wide(field("PreemptionPolicy", "preemptionPolicy")),
];

pub(crate) const POD_GROUP: &[Column] = &[NAME, field("MinMember", "spec.minMember"), AGE];

pub(crate) const NAMESPACE: &[Column] = &[NAME, field("Status", "status.phase"), AGE];

pub(crate) const NODE: &[Column] = &[
    NAME,
    computed("Status", node_status),
    AGE,
    field("Version", "status.nodeInfo.kubeletVersion"),
    wide(field("CPU", "status.allocatable.cpu")),
    wide(field("Memory", "status.allocatable.memory")),
    wide(computed("GPUs", |node| {
        scalar(&node.at("status.allocatable")[proa_api::keys::GPU])
    })),
];

pub(crate) const POD: &[Column] = &[
    NAME,
    computed("Ready", |pod| {
        let ready = pod
            .at("status.containerStatuses")
            .items()
            .iter()
            .filter(|status| status["ready"] == true);
        format!(
            "{}/{}",
            ready.count(),
            pod.at("spec.containers").items().len()
        )
    }),
    computed("Status", pod_status),
    computed("Restarts", |pod| {
        let statuses = pod.at("status.containerStatuses").items().iter();
        statuses
            .filter_map(|status| status["restartCount"].as_i64())
            .sum::<i64>()
            .to_string()
    }),
    AGE,
    wide(field("IP", "status.podIP")),
    wide(field("Node", "spec.nodeName")),
];

pub(crate) const CONFIG_MAP: &[Column] = &[NAME, computed("Data", key_count), AGE];

pub(crate) const SECRET: &[Column] = &[
    NAME,
    field("Type", "type"),
    computed("Data", key_count),
    AGE,
];

pub(crate) const EVENT: &[Column] = &[
    computed("Last Seen", |event| {
        let times =
            ["lastTimestamp", "eventTime", "metadata.creationTimestamp"].map(|path| event.at(path));
        since(
            times
                .into_iter()
                .find(|time| !time.is_null())
                .unwrap_or(&Value::Null),
            &Value::Null,
        )
    }),
    field("Type", "type"),
    field("Reason", "reason"),
    computed("Object", |event| {
        format!(
            "{}/{}",
            event.at("involvedObject.kind").text().to_lowercase(),
            event.at("involvedObject.name").text()
        )
    }),
    field("Message", "message"),
    wide(field("Count", "count")),
    wide(NAME),
];

pub(crate) const JOB: &[Column] = &[
    NAME,
    computed("Status", job_status),
    computed("Completions", |job| {
        format!(
            "{}/{}",
            job.at("status.succeeded").as_i64().unwrap_or(0),
            job.at("spec.completions").as_i64().unwrap_or(1)
        )
    }),
    computed("Duration", duration),
    AGE,
    CONTAINERS,
    IMAGES,
];

pub(crate) const PYTORCH_JOB: &[Column] = &[NAME, LAST_TYPE, AGE];

pub(crate) const EXPERIMENT: &[Column] = &[
    NAME,
    LAST_TYPE,
    LAST_STATUS,
    AGE,
    wide(field("Algorithm", "spec.algorithm.algorithmName")),
    field("Trials", "status.trials"),
    field("Succeeded", "status.trialsSucceeded"),
    wide(field("Failed", "status.trialsFailed")),
    computed("Best", |experiment| {
        objective(experiment, "status.currentOptimalTrial.observation.metrics")
    }),
];

pub(crate) const TRIAL: &[Column] = &[
    NAME,
    LAST_TYPE,
    LAST_STATUS,
    AGE,
    wide(computed("Objective", |trial| {
        objective(trial, "status.observation.metrics")
    })),
    wide(computed("Duration", duration)),
    wide(computed("Parameters", |trial| {
        joined(trial.at("spec.parameterAssignments"), |one| {
            format!("{}={}", one["name"].text(), one["value"].text())
        })
    })),
];

pub(crate) const SUGGESTION: &[Column] = &[
    NAME,
    LAST_TYPE,
    LAST_STATUS,
    field("Requested", "spec.requests"),
    field("Assigned", "status.suggestionCount"),
    AGE,
];

fn scalar(value: &Value) -> String {
    match value {
        Value::Null | Value::String(_) => value.text().into(),
        other => other.to_string(),
    }
}

fn joined(list: &Value, text: fn(&Value) -> String) -> String {
    list.items().iter().map(text).collect::<Vec<_>>().join(",")
}

/// A zero is left out of an object.
fn count(object: &Value, path: &str) -> u128 {
    object.at(path).as_u64().unwrap_or(0).into()
}

fn phase(object: &Value) -> String {
    let phase = object.at("status.phase").as_str();
    phase.unwrap_or("Pending").into()
}

fn key_count(object: &Value) -> String {
    object["data"]
        .entries()
        .chain(object["binaryData"].entries())
        .count()
        .to_string()
}

fn last_condition(object: &Value, field: &str) -> String {
    object
        .at("status.conditions")
        .items()
        .last()
        .map(|last| scalar(&last[field]))
        .unwrap_or_default()
}

fn has_condition(object: &Value, name: &str) -> bool {
    object
        .at("status.conditions")
        .items()
        .iter()
        .any(|one| one["type"] == name && one["status"] == "True")
}

fn node_status(node: &Value) -> String {
    let ready = if has_condition(node, "Ready") {
        "Ready"
    } else {
        "NotReady"
    };
    let cordoned = if *node.at("spec.unschedulable") == true {
        ",SchedulingDisabled"
    } else {
        ""
    };
    format!("{ready}{cordoned}")
}

fn job_status(job: &Value) -> String {
    let condition = ["Complete", "Failed", "Suspended"]
        .into_iter()
        .find(|name| has_condition(job, name));
    condition
        .unwrap_or(if job.is_terminating() {
            "Terminating"
        } else {
            "Running"
        })
        .into()
}

fn pod_status(pod: &Value) -> String {
    let phase = pod.at("status.phase").text();
    if pod.is_terminating() && !matches!(phase, "Succeeded" | "Failed") {
        return "Terminating".into();
    }
    let reasons = |list| {
        let states = pod.at(list).items().iter().map(|status| &status["state"]);
        states.filter_map(|state| {
            state
                .at("waiting.reason")
                .as_str()
                .or(state.at("terminated.reason").as_str())
        })
    };
    let is_news = |reason: &&str| !matches!(*reason, "Completed" | "PodInitializing");
    match (
        pod.at("status.reason").as_str(),
        reasons("status.initContainerStatuses").find(is_news),
    ) {
        (Some(reason), _) => reason.into(),
        _ if phase == "Succeeded" => "Completed".into(),
        (None, init) => (reasons("status.containerStatuses")
            .find(is_news)
            .map(String::from))
        .or(init.map(|reason| format!("Init:{reason}")))
        .unwrap_or_else(|| phase.into()),
    }
}

/// The objective's value under its metric strategy.
fn objective(object: &Value, metrics: &str) -> String {
    let objective = object.at("spec.objective");
    let is_objective = |item: &&Value| item["name"] == objective["objectiveMetricName"];
    let strategy = objective["metricStrategies"]
        .items()
        .iter()
        .find(is_objective);
    let strategy = strategy.map_or("latest", |strategy| strategy["value"].text());
    object
        .at(metrics)
        .items()
        .iter()
        .find(is_objective)
        .map(|metric| scalar(&metric[strategy]))
        .unwrap_or_default()
}

fn duration(object: &Value) -> String {
    since(
        object.at("status.startTime"),
        object.at("status.completionTime"),
    )
}

/// From `start` to `end`, or to the present.
fn since(start: &Value, end: &Value) -> String {
    seconds_of(start)
        .map(|start| brief(seconds_of(end).unwrap_or_else(now) - start))
        .unwrap_or_default()
}

/// At most two units, and only one once the first is large.
fn brief(seconds: i64) -> String {
    let two = |large: i64, unit: &str, small: i64, small_unit: &str| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{small_unit}"),
    };
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86400);
    match minutes {
        ..2 => format!("{}s", seconds.max(0)),
        2..10 => two(minutes, "m", seconds % 60, "s"),
        10..180 => format!("{minutes}m"),
        _ if hours < 8 => two(hours, "h", minutes % 60, "m"),
        _ if hours < 48 => format!("{hours}h"),
        _ if days < 8 => two(days, "d", hours % 24, "h"),
        _ => format!("{days}d"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ages_are_brief() {
        let ages = [-3, 119, 120, 125, 600, 10_860, 30_000, 176_400, 900_000].map(brief);
        assert_eq!(
            ages,
            [
                "0s", "119s", "2m", "2m5s", "10m", "3h1m", "8h", "2d1h", "10d"
            ]
        );
    }

    #[test]
    fn a_pod_shows_its_most_telling_state() {
        let ended = |reason| json!([{"state": {"terminated": {"reason": reason}}}]);
        for (status, expected) in [
            (json!({"phase": "Pending"}), "Pending"),
            (
                json!({"phase": "Running", "initContainerStatuses": ended("Completed")}),
                "Running",
            ),
            (
                json!({"phase": "Succeeded", "initContainerStatuses": ended("Error")}),
                "Completed",
            ),
            (
                json!({"phase": "Failed", "initContainerStatuses": ended("Error")}),
                "Init:Error",
            ),
            (
                json!({"phase": "Failed", "containerStatuses": ended("Error")}),
                "Error",
            ),
            (
                json!({"phase": "Failed", "reason": "NeverFits"}),
                "NeverFits",
            ),
        ] {
            assert_eq!(pod_status(&json!({"status": status})), expected);
        }
    }
}
