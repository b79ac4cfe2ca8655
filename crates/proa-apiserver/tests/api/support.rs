use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, WatchEvent, WatchParams};
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config, ResourceExt};
use proa_apiserver::{ApiServer, Hooks};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::task::JoinSet;

const DEADLINE: Duration = Duration::from_secs(120);
const CONTEXT_VARIABLE: &str = "PROA_CONTRACT_CONTEXT";
/// Marks the namespaces made on a cluster, for whoever cleans up.
const CONTRACT_LABEL: &str = "proa.dev/contract";
/// A cluster puts this ConfigMap in every namespace.
const ROOT_CA: &str = "kube-root-ca.crt";

pub type Objects = Api<DynamicObject>;

/// A server to test, and a namespace in it that is the test's own.
pub struct Subject {
    pub client: Client,
    pub namespace: String,
    tasks_and_folder: Option<(JoinSet<()>, tempfile::TempDir)>,
}

impl Subject {
    /// The server that the contract is run against.
    pub async fn start() -> Self {
        match std::env::var(CONTEXT_VARIABLE) {
            Ok(context) => Self::on_cluster(context).await,
            Err(_) => Self::embedded(),
        }
    }

    async fn on_cluster(context: String) -> Self {
        let options = KubeConfigOptions {
            context: Some(context),
            ..Default::default()
        };
        let config = Config::from_kubeconfig(&options).await.unwrap();
        let subject = Self {
            client: Client::try_from(config).unwrap(),
            namespace: format!("proa-test-{}", uuid::Uuid::new_v4()),
            tasks_and_folder: None,
        };
        let namespace = labelled(&subject.namespace, json!({CONTRACT_LABEL: "true"}));
        create(&subject.api("Namespace"), namespace).await;
        for path in ["serviceaccounts/default", &format!("configmaps/{ROOT_CA}")] {
            let exists = async || subject.send("GET", path, JSON, "").await.code == 200;
            eventually(&format!("{path} exists"), exists).await;
        }
        subject
    }

    pub fn is_embedded(&self) -> bool {
        self.tasks_and_folder.is_some()
    }

    pub fn embedded() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let server = open(&folder);
        let subject = Self::of(&server, Hooks::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(async move { server.run().await });
        Self {
            tasks_and_folder: Some((tasks, folder)),
            ..subject
        }
    }

    /// Calls the router as a network client would, without the in-process mark.
    pub fn of(server: &ApiServer, hooks: Hooks) -> Self {
        Self {
            client: Client::new(server.router(hooks), "default"),
            namespace: "test".into(),
            tasks_and_folder: None,
        }
    }

    pub fn api(&self, kind: &str) -> Objects {
        let known = proa_apiserver::kinds()
            .find(|known| known.kind == kind)
            .unwrap();
        let gvk = GroupVersionKind::gvk(known.group, known.version, kind);
        let resource = ApiResource::from_gvk_with_plural(&gvk, known.plural);
        match known.namespaced {
            true => Api::namespaced_with(self.client.clone(), &self.namespace, &resource),
            false => Api::all_with(self.client.clone(), &resource),
        }
    }

    /// Sends one request as given. `path` is under the namespace unless it starts with `/`.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        header: (&str, &str),
        body: impl ToString,
    ) -> Reply {
        let uri = match path.starts_with('/') {
            true => path.to_owned(),
            false => format!("/api/v1/namespaces/{}/{path}", self.namespace),
        };
        let request = http::Request::builder()
            .method(method)
            .uri(uri)
            .header(header.0, header.1);
        let response = self
            .client
            .send(request.body(body.to_string().into_bytes().into()).unwrap())
            .await
            .unwrap();
        let (parts, body) = response.into_parts();
        let warnings = parts
            .headers
            .get_all("warning")
            .iter()
            .map(|value| value.to_str().unwrap().into());
        let text = String::from_utf8(body.collect_bytes().await.unwrap().into()).unwrap();
        Reply {
            code: parts.status.as_u16(),
            warnings: warnings.collect(),
            text,
        }
    }
}

pub const JSON: (&str, &str) = ("content-type", "application/json");

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub warnings: Vec<String>,
    pub text: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }
}

pub fn open(folder: &tempfile::TempDir) -> ApiServer {
    ApiServer::open(&folder.path().join("objects.db"), &mut Registry::default()).unwrap()
}

pub fn object(json: Value) -> DynamicObject {
    serde_json::from_value(json).unwrap()
}

pub fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

pub fn labelled(name: &str, labels: Value) -> Value {
    json!({"metadata": {"name": name, "labels": labels}})
}

/// No scheduler takes it, so it changes only as the test says.
pub fn pod(name: &str) -> Value {
    let container =
        json!({"name": "main", "image": "image", "resources": {"limits": {"cpu": "1"}}});
    let spec =
        json!({"restartPolicy": "Never", "schedulerName": "none", "containers": [container]});
    json!({"metadata": {"name": name}, "spec": spec})
}

pub fn job(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"template": {"spec": pod("")["spec"]}}})
}

/// The simplest of the custom kinds.
pub fn suggestion(name: &str) -> Value {
    json!({
        "apiVersion": "kubeflow.org/v1beta1", "kind": "Suggestion",
        "metadata": {"name": name}, "spec": {"requests": 1},
    })
}

pub fn owned(mut child: Value, owners: &[&DynamicObject]) -> Value {
    let reference = |owner: &&DynamicObject| {
        let types = owner.types.as_ref().unwrap();
        json!({
            "apiVersion": types.api_version, "kind": types.kind,
            "name": owner.name_any(), "uid": owner.uid(), "blockOwnerDeletion": true,
        })
    };
    child["metadata"]["ownerReferences"] = owners.iter().map(reference).collect();
    child
}

pub async fn try_create(api: &Objects, json: Value) -> kube::Result<DynamicObject> {
    api.create(&Default::default(), &object(json)).await
}

pub async fn create(api: &Objects, json: Value) -> DynamicObject {
    try_create(api, json).await.unwrap()
}

pub async fn merge(api: &Objects, name: &str, patch: Value) -> kube::Result<DynamicObject> {
    api.patch(name, &Default::default(), &Patch::Merge(patch))
        .await
}

pub async fn set_status(api: &Objects, name: &str, status: Value) -> DynamicObject {
    api.patch_status(
        name,
        &Default::default(),
        &Patch::Merge(json!({"status": status})),
    )
    .await
    .unwrap()
}

pub async fn bind(subject: &Subject, pod: &str) -> Reply {
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}, "target": {"name": "node"}});
    subject
        .send("POST", &format!("pods/{pod}/binding"), JSON, binding)
        .await
}

pub async fn names(api: &Objects, params: &kube::api::ListParams) -> Vec<String> {
    api.list(params)
        .await
        .unwrap()
        .iter()
        .map(ResourceExt::name_any)
        .filter(|name| name != ROOT_CA)
        .collect()
}

#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: kube::Result<T>) -> kube::core::Status {
    match result {
        Err(kube::Error::Api(status)) => *status,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(DEADLINE, poll)
        .await
        .unwrap_or_else(|_| panic!("timed out until {what}"));
}

pub async fn gone(api: &Objects, name: &str) {
    eventually(&format!("{name} is gone"), async || {
        api.get_opt(name).await.unwrap().is_none()
    })
    .await;
}

/// A watch's events, each as a line such as `ADDED name`.
pub struct Events(BoxStream<'static, kube::Result<WatchEvent<DynamicObject>>>);

impl Events {
    pub async fn watch(api: &Objects, params: WatchParams, from: &str) -> Self {
        let params = params.fields(&format!("metadata.name!={ROOT_CA}"));
        Self(api.watch(&params, from).await.unwrap().boxed())
    }

    /// The objects that existed before a watch come in no particular order.
    pub async fn expect_in_any_order(&mut self, lines: &[&str]) {
        let mut seen = Vec::new();
        for _ in lines {
            seen.push(self.next().await);
        }
        seen.sort();
        assert_eq!(seen, lines);
    }

    pub async fn next(&mut self) -> String {
        match tokio::time::timeout(DEADLINE, self.0.next())
            .await
            .unwrap()
            .transpose()
            .unwrap()
        {
            Some(WatchEvent::Added(object)) => format!("ADDED {}", object.name_any()),
            Some(WatchEvent::Modified(object)) => format!("MODIFIED {}", object.name_any()),
            Some(WatchEvent::Deleted(object)) => format!("DELETED {}", object.name_any()),
            Some(WatchEvent::Bookmark(mark)) => {
                format!("BOOKMARK {}", mark.metadata.resource_version)
            }
            Some(WatchEvent::Error(status)) => format!("ERROR {}", status.code),
            None => "END".into(),
        }
    }

    pub async fn expect(&mut self, lines: &[&str]) {
        for line in lines {
            assert_eq!(self.next().await, *line);
        }
    }
}
