use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use proa_shim::collect::{Batch, BatchEnd, MOST_BATCH_BYTES, REPORT_PATH};
use serde_json::{Value, json};

pub const LAUNCHER: &str = env!("CARGO_BIN_EXE_proa-launcher");

/// What proa has been told.
#[derive(Default)]
pub struct Proa {
    /// The answer to every batch, if not 200.
    pub refusal: Option<StatusCode>,
    /// Batches are left unanswered.
    pub hangs: bool,
    pub requests: usize,
    pub values: Vec<String>,
    /// Each attempt's number and end.
    pub ends: Vec<(u32, BatchEnd)>,
}

async fn receive(State(proa): State<Arc<Mutex<Proa>>>, body: Bytes) -> StatusCode {
    proa.lock().unwrap().requests += 1;
    if proa.lock().unwrap().hangs {
        return std::future::pending().await;
    }
    let batch: Batch = serde_json::from_slice(&body).unwrap();
    assert_eq!([batch.namespace, batch.pod, batch.pod_uid], ["n", "p", "u"]);
    let mut proa = proa.lock().unwrap();
    if let Some(refusal) = proa.refusal {
        return refusal;
    }
    assert!(batch.first <= proa.values.len() as u64, "a gap");
    proa.values.truncate(batch.first as usize);
    (proa.values).extend(batch.samples.into_iter().map(|sample| sample.2));
    proa.ends.extend(batch.end.map(|end| (batch.restarts, end)));
    StatusCode::OK
}

/// A folder for a workload, and a proa to report to.
pub struct Pod {
    folder: tempfile::TempDir,
    source: Value,
    url: String,
    proa: Arc<Mutex<Proa>>,
    _server: tokio::runtime::Runtime,
}

impl Pod {
    pub fn new(source: Value) -> Pod {
        let server = tokio::runtime::Runtime::new().unwrap();
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"));
        let (listener, proa) = (listener.unwrap(), Arc::<Mutex<Proa>>::default());
        let port = listener.local_addr().unwrap().port();
        let router = axum::Router::new()
            .route(REPORT_PATH, axum::routing::post(receive))
            .layer(DefaultBodyLimit::max(MOST_BATCH_BYTES))
            .with_state(Arc::clone(&proa));
        server.spawn(axum::serve(listener, router).into_future());
        Pod {
            folder: tempfile::tempdir().unwrap(),
            source,
            url: format!("http://127.0.0.1:{port}"),
            proa,
            _server: server,
        }
    }

    pub fn stdout() -> Pod {
        Pod::new(json!({"kind": "StdOut", "filters": []}))
    }

    /// Collects from the file `metrics`.
    pub fn file() -> Pod {
        Pod::new(json!({"kind": "File", "path": "metrics", "format": "Text", "filters": []}))
    }

    pub fn proa(&self) -> MutexGuard<'_, Proa> {
        self.proa.lock().unwrap()
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A file of the folder, where `out` and `err` are the launcher's streams.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn launcher(&self, arguments: &[&str]) -> Command {
        let plan =
            json!({"trialUid": "t", "container": "c", "metrics": ["loss"], "source": self.source});
        let mut command = Command::new(LAUNCHER);
        command
            .args(arguments)
            .current_dir(&self.folder)
            .env_remove("PYTHONUNBUFFERED")
            .env("PROA_COLLECT", plan.to_string())
            .env("PROA_REPORT_URL", &self.url)
            .env("PROA_POD_NAMESPACE", "n")
            .env("PROA_POD_NAME", "p")
            .env("PROA_POD_UID", "u")
            .env("PROA_STATE", self.path("state"))
            .stdin(Stdio::null())
            .stdout(File::create(self.path("out")).unwrap())
            .stderr(File::create(self.path("err")).unwrap());
        command
    }

    /// The script can call `await_file NAME`, which gives up when the test's folder goes.
    pub fn shell(&self, script: &str) -> Command {
        let wait = "await_file() { while [ -e out ] && [ ! -e $1 ]; do sleep 0.02; done; }";
        self.launcher(&["run", "--", "sh", "-c", &format!("{wait}\n{script}")])
    }

    pub fn start(&self, script: &str) -> Running {
        Running::start(&mut self.shell(script))
    }
}

pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Running {
        Running(command.spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn code(mut self) -> i32 {
        eventually(|| self.has_exited());
        self.0.wait().unwrap().code().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out");
        std::thread::sleep(Duration::from_millis(10));
    }
}
