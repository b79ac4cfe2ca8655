use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Node, Pod, PodCondition};
use kube::api::{Patch, WatchEvent};
use kube::{Api, Client, ResourceExt};
use proa_api::keys::GPU;
use proa_apiserver::{ApiServer, Hooks};
use proa_control::Watches;
use proa_placement::{Profile, ProfileBuilder};
use proa_scheduler::Scheduler;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::task::JoinSet;

/// What happens to one request for a binding.
#[derive(Clone, Copy)]
pub enum Fault {
    None,
    Refused,
    RequestLost,
    /// The Pod is bound, but the scheduler hears of an error.
    AnswerLost,
}

pub struct World {
    pub pods: Api<Pod>,
    pub nodes: Api<Node>,
    /// For the next bindings, last first.
    pub faults: Arc<Mutex<Vec<Fault>>>,
    faulty_client: Client,
    scheduler: JoinSet<()>,
    server_metrics: Registry,
    scheduler_metrics: Registry,
    _folder: tempfile::TempDir,
}

impl World {
    pub fn new() -> Self {
        let (folder, mut server_metrics) = (tempfile::tempdir().unwrap(), Registry::default());
        let router = ApiServer::open(&folder.path().join("db"), &mut server_metrics)
            .unwrap()
            .router(Hooks::default());
        let client = proa_apiserver::client(router.clone());
        let faults = Arc::new(Mutex::new(Vec::new()));
        let planned = Arc::clone(&faults);
        let interfere = move |request: Request, next: Next| {
            let is_binding = request.uri().path().ends_with("/binding");
            let fault = is_binding.then(|| planned.lock().unwrap().pop()).flatten();
            async move {
                match fault.unwrap_or(Fault::None) {
                    Fault::None => next.run(request).await,
                    Fault::Refused => (StatusCode::FORBIDDEN, "not now").into_response(),
                    Fault::RequestLost => StatusCode::BAD_GATEWAY.into_response(),
                    Fault::AnswerLost => {
                        (StatusCode::GATEWAY_TIMEOUT, drop(next.run(request).await)).into_response()
                    }
                }
            }
        };
        Self {
            pods: Api::default_namespaced(client.clone()),
            nodes: Api::all(client),
            faults,
            faulty_client: proa_apiserver::client(router.layer(from_fn(interfere))),
            scheduler: JoinSet::new(),
            server_metrics,
            scheduler_metrics: Registry::default(),
            _folder: folder,
        }
    }

    /// One node with 4 cores and `gpus`, and a scheduler in the mode for one machine.
    pub async fn machine(gpus: u32) -> Self {
        let mut world = Self::new();
        world.add_node("local", gpus).await;
        world.restart().await;
        world
    }

    pub async fn restart(&mut self) {
        self.start(Profile::builder("default-scheduler").default_plugins())
            .await;
    }

    pub async fn start(&mut self, profile: ProfileBuilder) {
        self.scheduler.shutdown().await;
        // Writes keep their order, so this outlasts the old scheduler's, as a dead process would.
        self.pods
            .delete("none", &Default::default())
            .await
            .unwrap_err();
        let client = self.faulty_client.clone();
        let mut watches = Watches::new(client.clone());
        self.scheduler_metrics = Registry::default();
        let scheduler =
            Scheduler::with_profile(client, &mut watches, &mut self.scheduler_metrics, profile);
        self.scheduler.spawn(scheduler.unwrap().run());
        self.scheduler.spawn(watches.run());
    }

    pub async fn add_node(&self, name: &str, gpus: u32) {
        let allocatable =
            json!({"cpu": "4", "memory": "8Gi", "pods": "100", GPU: gpus.to_string()});
        let node = json!({"metadata": {"name": name, "labels": {"os": "linux"}}, "status": {"allocatable": allocatable}});
        self.nodes
            .create(&Default::default(), &serde_json::from_value(node).unwrap())
            .await
            .unwrap();
    }

    pub async fn cordon(&self, on: bool) {
        let patch = Patch::Merge(json!({"spec": {"unschedulable": on}}));
        self.nodes
            .patch("local", &Default::default(), &patch)
            .await
            .unwrap();
    }

    pub async fn submit(&self, name: &str, limits: Value, mut spec: Value) {
        spec["containers"] = json!([{"name": "main", "resources": {"limits": limits}}]);
        let pod =
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
        self.pods.create(&Default::default(), &pod).await.unwrap();
    }

    pub async fn submit_gpu(&self, name: &str) {
        self.submit(name, json!({GPU: "1"}), json!({})).await;
    }

    pub async fn finish(&self, name: &str) {
        let patch = Patch::Merge(json!({"status": {"phase": "Succeeded"}}));
        self.pods
            .patch_status(name, &Default::default(), &patch)
            .await
            .unwrap();
    }

    /// Waits until the Pod is bound, and returns its node.
    pub async fn bound(&self, name: &str) -> String {
        until(&format!("{name} is bound"), async || {
            node_of(&self.pods.get(name).await.unwrap())
        })
        .await
    }

    /// Waits until the Pod says that it is not scheduled, with `text` in its message.
    pub async fn waiting(&self, name: &str, text: &str) -> PodCondition {
        until(&format!("{name} says `{text}`"), async || {
            let mut conditions = self
                .pods
                .get(name)
                .await
                .unwrap()
                .status?
                .conditions?
                .into_iter();
            conditions.find(|one| {
                one.status == "False"
                    && one
                        .message
                        .as_ref()
                        .is_some_and(|message| message.contains(text))
            })
        })
        .await
    }

    /// The names of the bound, unfinished Pods.
    pub async fn running(&self) -> Vec<String> {
        let pods = self.pods.list(&Default::default()).await.unwrap();
        pods.iter()
            .filter(|pod| holds_resources(pod))
            .map(ResourceExt::name_any)
            .collect()
    }

    /// Replays every write since the start, until `pods` have finished, for the most GPUs in use at once.
    pub async fn most_gpus_in_use(&self, pods: usize) -> i64 {
        let mut events = self
            .pods
            .watch(&Default::default(), "1")
            .await
            .unwrap()
            .boxed();
        let (mut held, mut most, mut finished) = (HashMap::new(), 0, 0);
        while finished < pods {
            let Some(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) =
                events.try_next().await.unwrap()
            else {
                panic!("the history is incomplete");
            };
            if holds_resources(&pod) {
                held.insert(
                    pod.name_any(),
                    proa_api::resources::pod_requests(pod.spec.as_ref().unwrap())[GPU],
                );
            } else if held.remove(&pod.name_any()).is_some() {
                finished += 1;
            }
            most = most.max(held.values().sum());
        }
        most
    }

    pub fn metric(&self, series: &str) -> u64 {
        let mut text = String::new();
        for registry in [&self.server_metrics, &self.scheduler_metrics] {
            prometheus_client::encoding::text::encode(&mut text, registry).unwrap();
        }
        text.lines()
            .find_map(|line| line.strip_prefix(series))
            .expect(series)
            .trim()
            .parse()
            .unwrap()
    }

    pub fn attempts(&self, result: &str) -> u64 {
        self.metric(&format!(
            r#"scheduler_schedule_attempts_total{{result="{result}",profile="default-scheduler"}}"#
        ))
    }

    pub fn pending(&self, queue: &str) -> u64 {
        self.metric(&format!(r#"scheduler_pending_pods{{queue="{queue}"}}"#))
    }

    pub fn pod_updates(&self) -> u64 {
        self.metric(r#"proa_object_writes_total{kind="Pod",verb="update"}"#)
    }
}

fn node_of(pod: &Pod) -> Option<String> {
    pod.spec.as_ref()?.node_name.clone()
}

fn holds_resources(pod: &Pod) -> bool {
    node_of(pod).is_some() && pod.status.as_ref().unwrap().phase.as_deref() == Some("Pending")
}

pub async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll)
        .await
        .unwrap_or_else(|_| panic!("timed out until {what}"))
}
