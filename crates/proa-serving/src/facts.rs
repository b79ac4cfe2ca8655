//! The little that the controllers need to know of their objects' children.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};
use proa_api::json::items;
use proa_api::keys;
use proa_api::serving::gateway::Report;
use serde_json::{Value, json};

use crate::service::Policy;

pub const GATEWAY: &str = "gateway";
/// proa's own programs exit so when trying again is useless.
const BAD_INPUT: i32 = 2;
const RESTARTS_TO_GIVE_UP: u64 = 2;
/// Why a Pod fails through no fault of its own.
const MISHAPS: [&str; 7] = [
    "Lost",
    "NodeError",
    "Deleted",
    "Evicted",
    "Preempting",
    "Terminated",
    "NodeShutdown",
];

/// All by name.
#[derive(Clone, Default)]
pub struct Facts {
    pub deployments: BTreeMap<String, Deployment>,
    pub services: BTreeMap<String, Service>,
    pub jobs: BTreeMap<String, Job>,
    pub pods: BTreeMap<String, Pod>,
    /// The last report of each gateway's Pod.
    pub reports: BTreeMap<String, Report>,
}

#[derive(Clone, Default)]
pub struct Deployment {
    /// The digest of what was last written.
    pub written: String,
    pub replicas: u32,
    /// A gateway has none.
    pub policy: Option<Policy>,
    /// Why it cannot make Pods.
    pub complaint: Option<String>,
}

#[derive(Clone)]
pub struct Service {
    pub written: String,
    /// Its name, namespace and spec.
    pub object: Value,
}

#[derive(Clone, Default)]
pub struct Job {
    pub succeeded: u32,
    pub is_complete: bool,
    pub failure: Option<String>,
    pub is_stopping: bool,
}

#[derive(Clone, Default)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    /// Its Deployment or Job.
    pub parent: String,
    pub is_gateway: bool,
    pub ip: Option<IpAddr>,
    pub port: u16,
    pub is_running: bool,
    pub is_ready: bool,
    pub trouble: Option<Trouble>,
}

/// Why a Pod is not ready.
#[derive(Clone, Default, PartialEq)]
pub struct Trouble {
    pub message: String,
    pub exit_code: Option<i32>,
    /// Waiting will not help.
    pub is_lasting: bool,
    /// The container whose log tells more, and whether that is its previous attempt's.
    pub log: Option<(String, bool)>,
}

impl Facts {
    pub fn pods_of<'a>(&'a self, parent: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.values().filter(move |pod| pod.parent == parent)
    }

    pub fn ready(&self, parent: &str) -> u32 {
        self.pods_of(parent).filter(|pod| pod.is_ready).count() as u32
    }

    pub fn addresses(&self, parent: &str) -> Vec<String> {
        let ready = self.pods_of(parent).filter(|pod| pod.is_ready);
        (ready.filter_map(|pod| Some(SocketAddr::new(pod.ip?, pod.port).to_string()))).collect()
    }

    /// The worst trouble among a Deployment's or a Job's Pods.
    pub fn trouble<'a>(&'a self, parent: &'a str) -> Option<(&'a Pod, &'a Trouble)> {
        (self.pods_of(parent))
            .filter_map(|pod| Some((pod, pod.trouble.as_ref()?)))
            .max_by_key(|(_, trouble)| (trouble.is_lasting, trouble.log.is_some()))
    }

    /// The report of each gateway that may hold requests. A ready one may not have sent any yet.
    pub fn gateway_reports(&self) -> impl Iterator<Item = Option<&Report>> {
        let gateways = self.pods.values().filter(|pod| pod.is_gateway);
        gateways.filter_map(|pod| match self.reports.get(&pod.name) {
            Some(report) if pod.is_running => Some(Some(report)),
            _ => pod.is_ready.then_some(None),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.deployments.is_empty()
            && self.services.is_empty()
            && self.jobs.is_empty()
            && self.pods.is_empty()
    }
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> &'a str {
    let found = metadata.annotations.as_ref().and_then(|all| all.get(key));
    found.map_or("", String::as_str)
}

/// The digest that a child was given when it was drafted.
pub fn written(child: &DynamicObject) -> &str {
    annotation(&child.metadata, keys::TEMPLATE)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn count(value: &Value) -> u32 {
    value.as_u64().unwrap_or_default() as u32
}

fn condition<'a>(status: &'a Value, kind: &str, holds: &str) -> Option<&'a Value> {
    items(&status["conditions"]).find(|found| found["type"] == kind && found["status"] == holds)
}

impl Deployment {
    pub fn of(object: &DynamicObject) -> Self {
        let failure = condition(&object.data["status"], "ReplicaFailure", "True");
        Self {
            written: written(object).into(),
            replicas: count(&object.data["spec"]["replicas"]),
            policy: serde_json::from_str(annotation(&object.metadata, keys::POOL)).ok(),
            complaint: failure.map(|found| text(&found["message"]).into()),
        }
    }
}

impl Service {
    pub fn of(object: &DynamicObject) -> Self {
        let metadata =
            json!({"name": object.metadata.name, "namespace": object.metadata.namespace});
        Self {
            written: written(object).into(),
            object: json!({"metadata": metadata, "spec": object.data["spec"]}),
        }
    }
}

impl Job {
    pub fn of(object: &DynamicObject) -> Self {
        let status = &object.data["status"];
        Self {
            succeeded: count(&status["succeeded"]),
            is_complete: condition(status, "Complete", "True").is_some(),
            failure: condition(status, "Failed", "True")
                .map(|found| text(&found["message"]).into()),
            is_stopping: object.data["spec"]["activeDeadlineSeconds"] == 1,
        }
    }
}

impl Pod {
    pub fn of(object: &DynamicObject) -> Self {
        let label = |key| object.labels().get(key).map_or("", String::as_str);
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let is_going = object.metadata.deletion_timestamp.is_some();
        let is_ready = !is_going && condition(status, "Ready", "True").is_some();
        Self {
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            parent: label(keys::REVISION_LABEL).into(),
            is_gateway: label(keys::COMPONENT_LABEL) == GATEWAY,
            ip: text(&status["podIP"]).parse().ok(),
            port: count(&spec["containers"][0]["ports"][0]["containerPort"]) as u16,
            is_running: status["containerStatuses"][0]["state"]["running"].is_object(),
            is_ready,
            trouble: (!is_ready && !is_going).then(|| trouble(status)).flatten(),
        }
    }
}

fn trouble(status: &Value) -> Option<Trouble> {
    let mut containers =
        items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    let of_container = containers.find_map(container_trouble);
    let reason = text(&status["reason"]);
    if status["phase"] == "Failed" && !["", "Error"].contains(&reason) {
        return Some(Trouble {
            message: format!("{reason}: {}", text(&status["message"])),
            is_lasting: !MISHAPS.contains(&reason) && !reason.starts_with("OutOf"),
            ..Trouble::default()
        });
    }
    of_container.or_else(|| {
        let unmet = condition(status, "PodScheduled", "False")
            .or_else(|| condition(status, "Ready", "False"))?;
        let message = text(&unmet["message"]);
        // Kubernetes says this of every Pod that is starting.
        let is_news = !message.is_empty() && !message.starts_with("containers with unready");
        is_news.then(|| Trouble {
            message: message.into(),
            ..Trouble::default()
        })
    })
}

fn container_trouble(container: &Value) -> Option<Trouble> {
    let name = text(&container["name"]);
    let (now, before) = (&container["state"], &container["lastState"]["terminated"]);
    let ended = [&now["terminated"], before]
        .into_iter()
        .find(|end| end.is_object());
    let restarts = container["restartCount"].as_u64().unwrap_or_default();
    if let Some(end) =
        ended.filter(|end| container["ready"] != true && (end["exitCode"] != 0 || restarts > 0))
    {
        let code = end["exitCode"].as_i64().unwrap_or_default() as i32;
        let message = match text(&end["reason"]) {
            "OOMKilled" => format!("`{name}` ran out of memory; raise its request"),
            "StartError" => format!("`{name}` could not start: {}", text(&end["message"])),
            _ => format!("`{name}` exited with code {code}"),
        };
        return Some(Trouble {
            message,
            exit_code: Some(code),
            is_lasting: code == BAD_INPUT || restarts >= RESTARTS_TO_GIVE_UP,
            log: Some((name.into(), !now["terminated"].is_object())),
        });
    }
    let (reason, message) = (
        text(&now["waiting"]["reason"]),
        text(&now["waiting"]["message"]),
    );
    (!message.is_empty()).then(|| Trouble {
        message: format!("{reason}: {message}"),
        is_lasting: ["InvalidImageName", "ErrImageNeverPull"].contains(&reason),
        ..Trouble::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_some_troubles_last() {
        let crashed = |code: i32, restarts: u32| {
            let last = json!({"terminated": {"exitCode": code}});
            json!({"containerStatuses": [{"name": "c", "lastState": last, "restartCount": restarts}]})
        };
        let unplaced = json!({"type": "PodScheduled", "status": "False", "message": "no room"});
        for (case, status, expected) in [
            ("starting", json!({"phase": "Pending"}), None),
            ("one crash", crashed(1, 1), Some(false)),
            ("crashes again and again", crashed(1, 2), Some(true)),
            ("a bad model", crashed(2, 0), Some(true)),
            (
                "no room yet",
                json!({"conditions": [unplaced]}),
                Some(false),
            ),
            (
                "evicted",
                json!({"phase": "Failed", "reason": "Evicted"}),
                Some(false),
            ),
            (
                "too large",
                json!({"phase": "Failed", "reason": "NeverFits"}),
                Some(true),
            ),
        ] {
            assert_eq!(
                trouble(&status).map(|found| found.is_lasting),
                expected,
                "{case}"
            );
        }
    }
}
