//! An API server and a node in one temporary folder. There is no scheduler: Pods name their node.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::{FutureExt, TryStreamExt};
use kube::api::{DeleteParams, Patch};
use kube::core::Request;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use proa_apiserver::{Admitted, ApiServer, Hooks, Review};
use proa_node::{Caller, Config, Node};
use proa_records::Records;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

pub const DB_MANAGER: &str = "127.0.0.1:4242";
const DEADLINE: Duration = Duration::from_secs(90);

/// Shell text that waits for a file in the working folder, and gives up once that folder is gone.
pub fn gate(name: &str) -> String {
    format!("until [ -e {name} ] || [ ! -d \"$PWD\" ]; do sleep 0.05; done")
}

pub fn shell(name: &str, script: &str) -> Value {
    json!({"name": name, "image": "example/tool:1", "command": ["sh", "-c", script.replace("$$", "$$$$")]})
}

pub fn pod(name: &str, script: &str) -> Value {
    let spec = json!({"nodeName": "local", "restartPolicy": "Never", "containers": [shell("main", script)]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

pub fn job(name: &str, script: &str, mut spec: Value) -> Value {
    spec["template"] = json!({"spec": pod(name, script)["spec"]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

pub async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn is_alive(pid: Pid) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    kill(pid, None).is_ok() && !stat.contains(") Z ")
}

pub fn kill_now(pid: Pid) {
    kill(pid, Signal::SIGKILL).unwrap();
}

#[track_caller]
pub fn assert_says(text: &Value, parts: &[&str]) {
    let text = text.as_str().unwrap_or_default();
    assert!(
        parts.iter().all(|part| text.contains(part)),
        "expected {parts:?} in: {text}"
    );
}

pub struct Engine {
    pub client: kube::Client,
    pub records: Records,
    pub home: PathBuf,
    pub work: PathBuf,
    node: Arc<Mutex<Option<Node>>>,
    running: Option<JoinHandle<()>>,
    _root: Option<tempfile::TempDir>,
}

impl Engine {
    pub async fn new() -> Engine {
        Engine::with_node("cpu = 64").await
    }

    pub async fn with_node(settings: &str) -> Engine {
        let root = tempfile::tempdir().unwrap();
        let mut engine = Engine::at(root.path(), settings).await;
        engine._root = Some(root);
        engine
    }

    pub async fn at(root: &Path, settings: &str) -> Engine {
        // Longer than a socket's path may be.
        let (home, work) = (root.join("home".repeat(30)), root.join("work"));
        for folder in [&home, &work] {
            std::fs::create_dir_all(folder).unwrap();
        }
        std::fs::write(home.join("proa.toml"), format!("[node]\n{settings}")).unwrap();
        let server = ApiServer::open(&home.join("objects.db"), &mut Default::default()).unwrap();
        let node: Arc<Mutex<Option<Node>>> = Arc::default();
        let admitting = node.clone();
        let admit = move |mut review: Review| {
            let node = admitting.lock().unwrap().clone();
            async move {
                let problems = match (node, review.kind, &review.old) {
                    (Some(node), "Pod", None) => node.admit_pod(&mut review.object).await,
                    _ => Default::default(),
                };
                Ok(Admitted {
                    object: review.object,
                    problems,
                })
            }
            .boxed()
        };
        let client = proa_apiserver::client(server.router(Hooks {
            admit: Some(Arc::new(admit)),
            logs: None,
        }));
        tokio::spawn(async move { server.run().await });
        let records = Records::open(&home.join("records.db")).unwrap();
        let mut engine = Engine {
            client,
            records,
            home,
            work,
            node,
            running: None,
            _root: None,
        };
        // Stored Pods start as soon as a node runs, so the caller is set through one that does not.
        let unused = &mut proa_control::Watches::new(engine.client.clone());
        let (node, _) = Node::open(engine.config(), unused).unwrap();
        node.set_default_caller(engine.caller()).await.unwrap();
        engine.resume();
        engine
    }

    pub fn caller(&self) -> Caller {
        let path = std::env::var_os("PATH").unwrap();
        Caller {
            folder: self.work.clone(),
            env: vec![
                ("PATH".into(), (&path).into()),
                ("FROM_CALLER".into(), "yes".into()),
            ],
        }
    }

    pub fn node(&self) -> Node {
        self.node.lock().unwrap().clone().unwrap()
    }

    fn config(&self) -> Config {
        Config {
            home: self.home.clone(),
            shim: std::env::current_exe().unwrap(),
            client: self.client.clone(),
            records: self.records.clone(),
            db_manager: DB_MANAGER.parse().unwrap(),
            db_manager_alias: None,
        }
    }

    /// Runs a new node, which knows only what is on disk.
    pub fn resume(&mut self) {
        let mut watches = proa_control::Watches::new(self.client.clone());
        let (node, running) = Node::open(self.config(), &mut watches).unwrap();
        assert!(node.is_busy(), "a node that has not synced may have work");
        *self.node.lock().unwrap() = Some(node);
        self.running = Some(tokio::spawn(async {
            tokio::join!(running, watches.run()).0
        }));
    }

    /// Drops the node in mid-step, and leaves the API server up.
    pub async fn halt(&mut self) {
        let running = self.running.take().unwrap();
        running.abort();
        assert!(running.await.unwrap_err().is_cancelled());
        *self.node.lock().unwrap() = None;
    }

    fn collection(kind: &str) -> Request {
        Request::new(match kind {
            "Job" => "/apis/batch/v1/namespaces/default/jobs".into(),
            "VolumeSnapshot" => {
                "/apis/snapshot.storage.k8s.io/v1/namespaces/default/volumesnapshots".into()
            }
            "PyTorchJob" => "/apis/kubeflow.org/v1/namespaces/default/pytorchjobs".into(),
            "Node" => "/api/v1/nodes".into(),
            _ => format!("/api/v1/namespaces/default/{}s", kind.to_lowercase()),
        })
    }

    pub async fn create(&self, object: Value) -> Value {
        let request = Engine::collection(object["kind"].as_str().unwrap())
            .create(&Default::default(), object.to_string().into());
        self.client.request(request.unwrap()).await.unwrap()
    }

    pub async fn get(&self, kind: &str, name: &str) -> Option<Value> {
        self.client
            .request(
                Engine::collection(kind)
                    .get(name, &Default::default())
                    .unwrap(),
            )
            .await
            .ok()
    }

    pub async fn patch(&self, kind: &str, name: &str, patch: Value) {
        let request =
            Engine::collection(kind).patch(name, &Default::default(), &Patch::Merge(patch));
        self.client.request_text(request.unwrap()).await.unwrap();
    }

    pub async fn delete(&self, kind: &str, name: &str, grace: Option<u32>) {
        let params = DeleteParams {
            grace_period_seconds: grace,
            ..DeleteParams::background()
        };
        self.client
            .request_text(Engine::collection(kind).delete(name, &params).unwrap())
            .await
            .unwrap();
    }

    pub async fn bind(&self, name: &str) {
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "local"}});
        let request = Engine::collection("Pod").create_subresource(
            "binding",
            name,
            &Default::default(),
            binding.to_string().into(),
        );
        self.client.request_text(request.unwrap()).await.unwrap();
    }

    pub async fn pods(&self) -> Vec<Value> {
        let list: Value = self
            .client
            .request(Engine::collection("Pod").list(&Default::default()).unwrap())
            .await
            .unwrap();
        list["items"].as_array().unwrap().clone()
    }

    pub async fn when(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        until(&format!("{kind} {name}"), async || {
            self.get(kind, name).await.filter(&holds)
        })
        .await
    }

    pub async fn gone(&self, kind: &str, name: &str) {
        until(&format!("{kind} {name} to go"), async || {
            self.get(kind, name).await.is_none().then_some(())
        })
        .await
    }

    pub async fn running(&self, name: &str) -> Value {
        self.when("Pod", name, |pod| pod["status"]["phase"] == "Running")
            .await
    }

    /// The Pod's last status.
    pub async fn ended(&self, name: &str) -> Value {
        let is_over = |pod: &Value| {
            pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
        };
        self.when("Pod", name, is_over).await["status"].take()
    }

    pub async fn run(&self, pod: Value) -> Value {
        self.ended(self.create(pod).await["metadata"]["name"].as_str().unwrap())
            .await
    }

    /// The log of a Pod that must succeed.
    pub async fn output(&self, pod: Value) -> String {
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        let status = self.run(pod).await;
        let log = self
            .log(&name, "main", (false, false, None, None))
            .await
            .unwrap();
        assert_eq!(status["phase"], "Succeeded", "{status}\n{log}");
        log
    }

    /// The Job's last condition and its status.
    pub async fn job_ended(&self, name: &str) -> (Value, Value) {
        let last = |job: &Value| {
            job["status"]["conditions"]
                .as_array()
                .and_then(|all| all.last().cloned())
        };
        let job = self
            .when("Job", name, |job| {
                last(job).is_some_and(|c| c["type"] != "Suspended")
            })
            .await;
        (last(&job).unwrap(), job["status"].clone())
    }

    /// The options are follow, previous, tail lines and limit.
    pub async fn log(
        &self,
        name: &str,
        container: &str,
        options: (bool, bool, Option<u64>, Option<u64>),
    ) -> Result<String, String> {
        let pod = kube::Api::default_namespaced(self.client.clone())
            .get(name)
            .await
            .unwrap();
        let stream = self
            .node()
            .logs(&pod, container, options.0, options.1, options.2, options.3)
            .await?;
        let chunks: Vec<_> = tokio::time::timeout(DEADLINE, stream.try_collect())
            .await
            .unwrap()
            .unwrap();
        Ok(String::from_utf8_lossy(&chunks.concat()).into())
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.work.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.work.join(name)).unwrap_or_default()
    }

    /// Waits for a workload to write a whole line there.
    pub async fn line(&self, name: &str) -> String {
        until(name, async || {
            self.read(name).strip_suffix('\n').map(str::to_owned)
        })
        .await
    }

    pub async fn pid(&self, name: &str) -> Pid {
        Pid::from_raw(self.line(name).await.parse().unwrap())
    }

    pub fn folder(&self, pod: &Value) -> PathBuf {
        self.home
            .join("pods")
            .join(pod["metadata"]["uid"].as_str().unwrap())
    }

    pub async fn idle(&self) {
        until("an idle node", async || {
            (!self.node().is_busy()).then_some(())
        })
        .await
    }
}
