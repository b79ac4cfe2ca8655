use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Node, Pod, PodCondition};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, WatchEvent};
use kube::{Api, Client, ResourceExt};
use proa_api::keys::{GPU, POD_GROUP_LABEL};
use proa_apiserver::{ApiServer, Hooks};
use proa_control::Watches;
use proa_placement::Catalog;
use proa_scheduler::{Configuration, Explainer, Scheduler, Site, Why};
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
    explainer: Option<Explainer>,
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
            explainer: None,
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
        self.start(Configuration::built_in(Site::Machine, Catalog::default()).unwrap())
            .await;
    }

    pub async fn start(&mut self, configuration: Configuration) {
        self.scheduler.shutdown().await;
        // Writes keep their order, so this outlasts the old scheduler's, as a dead process would.
        self.pods
            .delete("none", &Default::default())
            .await
            .unwrap_err();
        let client = self.faulty_client.clone();
        let mut watches = Watches::new(client.clone());
        self.scheduler_metrics = Registry::default();
        let scheduler = Scheduler::new(
            client,
            &configuration,
            &mut watches,
            &mut self.scheduler_metrics,
        );
        self.explainer = Some(scheduler.explainer());
        self.scheduler.spawn(scheduler.run());
        self.scheduler.spawn(watches.run());
    }

    /// Nodes called `n0` and so on, each with these cores and GPUs, and the profile `proa`.
    pub async fn of(nodes: &[(u32, u32)]) -> Self {
        let mut world = Self::new();
        for (index, (cores, gpus)) in nodes.iter().enumerate() {
            world
                .add_sized_node(&format!("n{index}"), *cores, *gpus)
                .await;
        }
        world.restart().await;
        world
    }

    pub async fn add_node(&self, name: &str, gpus: u32) {
        self.add_sized_node(name, 4, gpus).await;
    }

    async fn add_sized_node(&self, name: &str, cores: u32, gpus: u32) {
        let allocatable = json!({"cpu": cores.to_string(), "memory": "8Gi", "pods": "100", GPU: gpus.to_string()});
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

    pub async fn submit(&self, name: &str, limits: Value, spec: Value) {
        self.submit_labelled(name, json!({}), limits, spec).await;
    }

    pub async fn submit_labelled(&self, name: &str, labels: Value, limits: Value, mut spec: Value) {
        spec["containers"] = json!([{"name": "main", "resources": {"limits": limits}}]);
        spec["restartPolicy"] = spec["restartPolicy"].as_str().unwrap_or("Never").into();
        let pod = serde_json::from_value(
            json!({"metadata": {"name": name, "labels": labels}, "spec": spec}),
        )
        .unwrap();
        self.pods.create(&Default::default(), &pod).await.unwrap();
    }

    /// The Pod `GROUP-INDEX`.
    pub async fn submit_member(&self, group: &str, index: usize, limits: Value, spec: Value) {
        self.submit_labelled(
            &format!("{group}-{index}"),
            json!({POD_GROUP_LABEL: group}),
            limits,
            spec,
        )
        .await;
    }

    pub async fn add_group(&self, name: &str, least: usize) {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(
            "scheduling.x-k8s.io",
            "v1alpha1",
            "PodGroup",
        ));
        let group = DynamicObject::new(name, &resource).data(json!({"spec": {"minMember": least}}));
        let api = Api::default_namespaced_with(self.faulty_client.clone(), &resource);
        api.create(&Default::default(), &group).await.unwrap();
    }

    /// A budget that allows no eviction of the Pods with these labels.
    pub async fn protect(&self, labels: Value) {
        let spec = json!({"maxUnavailable": 0, "selector": {"matchLabels": labels}});
        let budget = json!({"metadata": {"name": "none"}, "spec": spec});
        Api::<PodDisruptionBudget>::default_namespaced(self.faulty_client.clone())
            .create(
                &Default::default(),
                &serde_json::from_value(budget).unwrap(),
            )
            .await
            .unwrap();
    }

    /// The names of the Pods that are being deleted.
    pub async fn evicted(&self) -> Vec<String> {
        let pods = self.pods.list(&Default::default()).await.unwrap();
        pods.iter()
            .filter(|pod| proa_api::scheduling::was_preempted(pod))
            .map(ResourceExt::name_any)
            .collect()
    }

    /// Waits for `count` evictions, and then does a kubelet's part.
    pub async fn let_go(&self, count: usize) -> Vec<String> {
        let victims = until("Pods are evicted", async || {
            Some(self.evicted().await).filter(|all| all.len() >= count)
        })
        .await;
        for victim in &victims {
            self.pods
                .delete(victim, &DeleteParams::default().grace_period(0))
                .await
                .unwrap();
        }
        victims
    }

    pub async fn why(&self, name: &str) -> Why {
        let uid = self.pods.get(name).await.unwrap().uid().unwrap();
        self.explainer.as_ref().unwrap().why(uid).await.unwrap()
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

    /// Replays every write since the start, until `pods` have ended, for the most of `resource` that
    /// was in use at once on each node.
    pub async fn most_in_use(&self, resource: &str, pods: usize) -> BTreeMap<String, i64> {
        let mut events = self
            .pods
            .watch(&Default::default(), "1")
            .await
            .unwrap()
            .boxed();
        let (mut held, mut most, mut ended) = (HashMap::new(), BTreeMap::new(), 0);
        while ended < pods {
            match events.try_next().await.unwrap() {
                Some(WatchEvent::Added(pod) | WatchEvent::Modified(pod))
                    if holds_resources(&pod) =>
                {
                    let (node, requests) = (
                        node_of(&pod).unwrap(),
                        proa_api::resources::pod_requests(pod.spec.as_ref().unwrap()),
                    );
                    held.insert(
                        pod.name_any(),
                        (node.clone(), requests.get(resource).copied().unwrap_or(0)),
                    );
                    let now = held
                        .values()
                        .filter(|(other, _)| *other == node)
                        .map(|(_, amount)| amount)
                        .sum();
                    let most = most.entry(node).or_insert(0);
                    *most = i64::max(*most, now);
                }
                Some(
                    WatchEvent::Added(pod) | WatchEvent::Modified(pod) | WatchEvent::Deleted(pod),
                ) => ended += usize::from(held.remove(&pod.name_any()).is_some()),
                _ => panic!("the history is incomplete"),
            }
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
            r#"scheduler_schedule_attempts_total{{result="{result}",profile="proa"}}"#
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

pub fn gpus(count: u32) -> Value {
    json!({GPU: count.to_string()})
}

/// One profile, called `proa`, of kube-scheduler's defaults and these fields.
pub fn configured(catalog: Catalog, mut profile: Value) -> Configuration {
    profile["schedulerName"] = "proa".into();
    let file = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": [profile]});
    Configuration::parse("test", &file.to_string(), Site::Machine, catalog).unwrap()
}
