use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use proa_api::serving::gateway::{Load, Pool, Report, Route, Scaling, Table};
use proa_gateway::{Ask, Limits, Options};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

pub const DEADLINE: Duration = Duration::from_secs(30);

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            sleep(Duration::from_millis(5)).await;
        }
    };
    assert!(timeout(DEADLINE, polling).await.is_ok(), "never: {what}");
}

/// A port that refuses connections, and that no other test is given.
pub struct Port(TcpSocket);

impl Port {
    pub fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.set_reuseport(true).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

pub type Reply = Response<UnsyncBoxBody<Bytes, std::io::Error>>;
pub type Seen = Arc<Request<Bytes>>;

pub fn reply(status: u16, text: impl Into<Bytes>) -> Reply {
    let body = Full::new(text.into()).map_err(|never: Infallible| match never {});
    let response = Response::builder().status(status);
    response.body(body.boxed_unsync()).unwrap()
}

/// A replica or a logger. It dies when dropped.
pub struct Server {
    pub port: Port,
    seen: Arc<Mutex<Vec<Seen>>>,
    task: JoinHandle<()>,
}

impl Server {
    /// A handler that gives nothing breaks the connection.
    pub async fn new<F>(handle: impl Fn(Seen) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<Reply>> + Send + 'static,
    {
        let port = Port::new();
        let listener = TcpListener::bind(port.address()).await.unwrap();
        let seen = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::new((handle, seen.clone()));
        let service = service_fn(move |request: Request<hyper::body::Incoming>| {
            let shared = shared.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map_err(|_| "broken")?.to_bytes();
                let request = Arc::new(Request::from_parts(head, body));
                shared.1.lock().push(request.clone());
                shared.0(request).await.ok_or("died")
            }
        });
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let builder = auto::Builder::new(TokioExecutor::new());
                let connection = builder.serve_connection(TokioIo::new(stream), service.clone());
                connections.spawn(connection.into_owned());
            }
        });
        Self { port, seen, task }
    }

    pub async fn saying(text: &'static str) -> Self {
        Self::new(move |_| async move { Some(reply(200, text)) }).await
    }

    /// Answers one request for each permit.
    pub async fn gated(text: &'static str) -> (Self, Arc<Semaphore>) {
        let gate = Arc::new(Semaphore::new(0));
        let shared = gate.clone();
        let handle = move |_| {
            shared.clone().acquire_owned().map(move |permit| {
                permit.unwrap().forget();
                Some(reply(200, text))
            })
        };
        (Self::new(handle).await, gate)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    pub async fn has_seen(&self, count: usize) {
        until("a server has its requests", async || {
            self.seen.lock().len() >= count
        })
        .await;
    }

    pub fn kill(&self) {
        self.task.abort();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn pool(name: &str, replicas: &[&Server]) -> Pool {
    Pool {
        name: name.into(),
        component: "predictor".into(),
        addresses: replicas
            .iter()
            .map(|it| it.port.address().to_string())
            .collect(),
        predict_path: format!("/v1/models/{name}:predict"),
        timeout_seconds: 60,
        scaling: Some(Scaling {
            metric: Load::Concurrency,
            target: 1.0,
            window_seconds: 60,
        }),
        ..Pool::default()
    }
}

/// The first pool has all the traffic.
pub fn table(pools: impl Into<Vec<Pool>>) -> Table {
    let pools = pools.into();
    let shares = pools.iter().take(1).map(|it| (it.name.clone(), 100));
    Table {
        namespace: "team".into(),
        name: "iris".into(),
        entry: Route {
            shares: shares.collect(),
            mirror: None,
        },
        pools,
        ..Table::default()
    }
}

#[derive(Default)]
pub struct Controller {
    /// None while the controller is away.
    table: watch::Sender<Option<Table>>,
    versions: AtomicUsize,
    reports: Mutex<Vec<Report>>,
    /// Only a gateway that cuts its poll short is heard.
    pub never_times_out: AtomicBool,
}

impl Controller {
    pub fn publish(&self, mut table: Table) -> Option<String> {
        let version = self.versions.fetch_add(1, Relaxed).to_string();
        table.version.clone_from(&version);
        self.table.send_replace(Some(table));
        Some(version)
    }

    /// Gives the first report that has seen the table.
    pub async fn set(&self, table: Table) -> Report {
        let version = self.publish(table);
        let first = || {
            self.reports
                .lock()
                .iter()
                .find(|it| it.seen == version)
                .cloned()
        };
        until("the table is seen", async || first().is_some()).await;
        first().unwrap()
    }

    pub fn go_away(&self) {
        self.table.send_replace(None);
    }

    pub async fn hears(&self, what: &str, holds: impl Fn(&Report) -> bool) {
        until(what, async || {
            self.reports.lock().last().is_some_and(&holds)
        })
        .await;
    }

    async fn answer(self: Arc<Self>, report: Report) -> Result<Table, String> {
        self.reports.lock().push(report.clone());
        let wait = match self.never_times_out.load(Relaxed) {
            true => Duration::MAX,
            false => Duration::from_millis(report.wait_millis.into()),
        };
        let mut tables = self.table.subscribe();
        let is_news = |it: &Option<Table>| {
            it.as_ref()
                .is_none_or(|it| Some(&it.version) != report.seen.as_ref())
        };
        let _ = timeout(wait, tables.wait_for(is_news).map(drop)).await;
        self.table.borrow().clone().ok_or("away".into())
    }
}

pub struct Running {
    pub admin: Port,
    stop: oneshot::Sender<Duration>,
    task: JoinHandle<Result<(), proa_gateway::Error>>,
}

impl Running {
    pub async fn readiness(&self) -> Option<u16> {
        let response = client().get(format!("http://{}/ready", self.admin.address()));
        Some(response.send().await.ok()?.status().as_u16())
    }

    pub async fn ready(self) -> Self {
        until("ready", async || self.readiness().await == Some(200)).await;
        self
    }

    pub fn stop(self, linger: Duration) -> impl Future<Output = ()> {
        self.stop.send(linger).unwrap();
        async {
            timeout(DEADLINE, self.task)
                .await
                .unwrap()
                .unwrap()
                .unwrap()
        }
    }
}

/// What stays the same from one gateway to its successor.
pub struct Site {
    pub controller: Arc<Controller>,
    pub entry: Port,
    pub predictor: Port,
    pub limits: Limits,
    pub client: reqwest::Client,
    folder: tempfile::TempDir,
}

#[derive(Debug)]
pub struct Got {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

#[expect(deprecated, reason = "ring needs no cmake")]
pub fn client() -> reqwest::Client {
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.timeout(DEADLINE).build().unwrap()
}

/// The request is on its way before this is awaited.
pub fn send(request: reqwest::RequestBuilder) -> impl Future<Output = Got> {
    let task = tokio::spawn(async {
        let response = request.send().await.unwrap();
        Got {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await.unwrap(),
        }
    });
    task.map(Result::unwrap)
}

impl Site {
    pub fn new(limits: Limits) -> Self {
        Self {
            controller: Arc::default(),
            entry: Port::new(),
            predictor: Port::new(),
            limits,
            client: client(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    pub async fn with(table: Table) -> (Self, Running) {
        Self::limited(table, Limits::default()).await
    }

    pub async fn limited(table: Table, limits: Limits) -> (Self, Running) {
        let site = Self::new(limits);
        let running = site.start();
        site.controller.set(table).await;
        (site, running.ready().await)
    }

    pub fn state(&self) -> PathBuf {
        self.folder.path().join("state/table.json")
    }

    pub fn start(&self) -> Running {
        let admin = Port::new();
        let options = Options {
            listen: self.entry.address(),
            predictor_listen: Some(self.predictor.address()),
            admin_listen: admin.address(),
            state: self.state(),
            linger_seconds: 0,
            limits: self.limits,
        };
        let controller = self.controller.clone();
        let ask: Ask = Arc::new(move |report| controller.clone().answer(report).boxed());
        let (stop, stopped) = oneshot::channel();
        let stopped = stopped.map(Result::unwrap_or_default);
        let task = tokio::spawn(proa_gateway::serve(options, ask, stopped));
        Running { admin, stop, task }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.entry.address())
    }

    pub fn post(&self, body: &str) -> reqwest::RequestBuilder {
        self.client
            .post(self.url("/v1/predict"))
            .body(body.to_owned())
    }

    pub async fn get(&self, path: &str) -> Got {
        send(self.client.get(self.url(path))).await
    }

    /// The sum of the series whose line has `part`.
    pub async fn metric(&self, name: &str, part: &str) -> f64 {
        let (page, start) = (
            self.get("/metrics").await.text,
            format!("proa_gateway_{name}{{"),
        );
        let lines = page
            .lines()
            .filter(|it| it.starts_with(&start) && it.contains(part));
        lines
            .map(|it| it.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
            .sum()
    }

    pub async fn reaches(&self, name: &str, part: &str, value: u32) {
        let what = format!("{name} {part} is {value}");
        until(&what, async || {
            self.metric(name, part).await == f64::from(value)
        })
        .await;
    }

    pub async fn http2(&self, kind: &str, path: &str, body: &'static [u8]) -> Http2Answer {
        let stream = TcpStream::connect(self.entry.address()).await.unwrap();
        let handshake =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (mut connection, driver) = handshake.await.unwrap();
        tokio::spawn(driver);
        let request = Request::post(self.url(path)).header("content-type", kind);
        let request = request.body(Full::new(Bytes::from(body))).unwrap();
        let (head, body) = connection.send_request(request).await.unwrap().into_parts();
        let body = body.collect().await.unwrap();
        (head.headers, body.trailers().cloned(), body.to_bytes())
    }

    /// Eight clients, of which half connect anew for each request.
    pub fn steady_load(&self) -> SteadyLoad {
        let mut load = SteadyLoad::default();
        for index in 0..8 {
            let (answered, is_over) = (load.answered.clone(), load.is_over.clone());
            let connection = ["keep-alive", "close"][index % 2];
            let request = self.post("{}").header("connection", connection);
            load.clients.spawn(async move {
                while !is_over.load(Relaxed) {
                    let got = send(request.try_clone().unwrap()).await;
                    assert_eq!(got.status, 200, "{got:?}");
                    answered.fetch_add(1, Relaxed);
                }
            });
        }
        load
    }
}

/// The headers, the trailers and the body.
pub type Http2Answer = (HeaderMap, Option<HeaderMap>, Bytes);

#[derive(Default)]
pub struct SteadyLoad {
    answered: Arc<AtomicUsize>,
    is_over: Arc<AtomicBool>,
    clients: JoinSet<()>,
}

impl SteadyLoad {
    pub async fn goes_on(&self) {
        let goal = self.answered.load(Relaxed) + 50;
        until("the load goes on", async || {
            self.answered.load(Relaxed) >= goal
        })
        .await;
    }

    pub async fn never_failed(self) {
        self.goes_on().await;
        self.is_over.store(true, Relaxed);
        self.clients.join_all().await;
    }
}
