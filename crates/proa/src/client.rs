//! A command's connection to the engine.
//!
//! Invariant: whenever a connection is needed and no engine answers, one is started. So a
//! command that waits carries on after the engine is killed, but not after `proa stop`.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use http::{Request, Uri};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioIo};
use nix::sys::resource::{Resource, getrlimit};
use proa_control::Need;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};
use tower::{ServiceExt, service_fn};

use crate::home::{self, Home};
use crate::place::{Host, Place};
use crate::protocol::{self, Hello};

const START_LIMIT: Duration = Duration::from_secs(60);
const MOST_LOG_BYTES: u64 = 8 << 20;
/// With fewer, an engine may start and then be unable to accept a command.
const LEAST_OPEN_FILES: libc::rlim_t = 128;
/// How often a request is sent to an engine that goes away before it answers.
/// There is an end to it, since the request may be what ends the engine.
const ATTEMPTS: usize = 30;
/// A dying engine's socket still accepts for a moment, which would waste an attempt.
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Engine {
    pub kube: kube::Client,
    pub host: Host,
}

impl Engine {
    /// A cluster's API server, or the state directory's engine, started if need be.
    pub async fn start(place: &Place) -> anyhow::Result<Self> {
        let home = match &place.host {
            Host::Machine(home) => home,
            Host::Cluster(cluster) => {
                return Ok(Self {
                    kube: cluster.connect().await?,
                    host: place.host.clone(),
                });
            }
        };
        home.create()?;
        let _ = fs::remove_file(home.stopped_marker());
        let engine = Self::new(home.clone(), true);
        let hello = engine.hello(home).await?;
        if hello.protocol != protocol::VERSION {
            bail!(
                "the running engine is proa {}, which this proa cannot talk to; run `proa stop`, then try again",
                hello.version
            );
        }
        Ok(engine)
    }

    /// The engine, if one answers now.
    pub async fn running(home: Home) -> Option<(Self, Hello)> {
        let engine = Self::new(home.clone(), false);
        let hello = engine.hello(&home).await.ok()?;
        Some((engine, hello))
    }

    pub fn new(home: Home, may_start: bool) -> Self {
        let place = home.clone();
        let connector = service_fn(move |_: Uri| {
            let home = place.clone();
            Box::pin(async move { dial(&home, may_start).await.map(TokioIo::new) })
        });
        let service = legacy::Client::builder(TokioExecutor::new())
            .build(connector)
            .map_request(|mut request: Request<kube::client::Body>| {
                if let Ok(uri) = format!("http://localhost{}", request.uri()).parse() {
                    *request.uri_mut() = uri;
                }
                request
            });
        Self {
            kube: kube::Client::new(service, "default"),
            host: Host::Machine(home),
        }
    }

    pub fn is_local(&self) -> bool {
        matches!(self.host, Host::Machine(_))
    }

    async fn hello(&self, home: &Home) -> anyhow::Result<Hello> {
        let hello = again_if_cut(|| {
            self.kube.request(
                Request::get(protocol::HELLO)
                    .body(Vec::new())
                    .expect("a fixed path"),
            )
        });
        let answer = tokio::time::timeout(START_LIMIT * 2, hello).await;
        Ok(answer.with_context(|| {
            format!("the engine does not answer; see {}", home.log().display())
        })??)
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> kube::Result<T> {
        let body = serde_json::to_vec(body).map_err(kube::Error::SerdeError)?;
        let request = Request::post(path)
            .header(http::header::CONTENT_TYPE, "application/json")
            .body(body);
        self.kube
            .request(request.map_err(kube::Error::HttpError)?)
            .await
    }

    /// The answer of one of proa's own routes.
    pub async fn fetch(&self, path: &str) -> anyhow::Result<Vec<u8>> {
        let read = || async {
            let mut bytes = Vec::new();
            futures::io::copy_buf(self.open(path).await?, &mut bytes).await?;
            Ok(bytes)
        };
        let is_partial = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(is_cut) || error.is::<std::io::Error>()
        };
        again_if(is_partial, read).await
    }

    /// As [`Self::fetch`], for an answer of any size.
    pub async fn open(&self, path: &str) -> anyhow::Result<impl futures::AsyncBufRead + use<>> {
        let need = if path == "/metrics" {
            Need::Nothing
        } else {
            Need::Read
        };
        let request = self.request(path, need).await?.body(Vec::new())?;
        Ok(self.kube.request_stream(request).await?)
    }

    /// The start of a request for one of proa's own routes.
    pub async fn request(&self, path: &str, need: Need) -> anyhow::Result<http::request::Builder> {
        match &self.host {
            Host::Machine(_) => Ok(Request::get(path)),
            Host::Cluster(cluster) => cluster.request(&self.kube, path, need).await,
        }
    }
}

/// Sends a request again if the engine went away before answering. It must be safe to repeat.
pub async fn again_if_cut<T, Reply>(send: impl FnMut() -> Reply) -> kube::Result<T>
where
    Reply: Future<Output = kube::Result<T>>,
{
    again_if(|error| is_cut(error) || has_lost_caller(error), send).await
}

/// Whether the engine went away between the staging of a caller and the request that names it.
fn has_lost_caller(error: &kube::Error) -> bool {
    let words = proa_node::Error::UnknownCaller.to_string();
    matches!(error, kube::Error::Api(status) if status.message.contains(&words))
}

async fn again_if<T, E, Reply>(
    may_pass: impl Fn(&E) -> bool,
    mut send: impl FnMut() -> Reply,
) -> Result<T, E>
where
    Reply: Future<Output = Result<T, E>>,
{
    for _ in 1..ATTEMPTS {
        match send().await {
            Err(error) if may_pass(&error) => sleep(BETWEEN_ATTEMPTS).await,
            reply => return reply,
        }
    }
    send().await
}

/// Whether a connection broke, as opposed to a refusal or an engine that cannot start.
pub fn is_cut(error: &kube::Error) -> bool {
    match error {
        kube::Error::Service(cause) => match cause.downcast_ref::<legacy::Error>() {
            Some(request) => !request.is_connect(),
            // The body's.
            None => cause.is::<hyper::Error>(),
        },
        kube::Error::HyperError(_) | kube::Error::ReadEvents(_) => true,
        _ => false,
    }
}

async fn dial(home: &Home, may_start: bool) -> anyhow::Result<UnixStream> {
    let (socket, _folder) = home.socket()?;
    let deadline = Instant::now() + START_LIMIT;
    let mut starting: Option<(Child, u64)> = None;
    loop {
        let cause = match UnixStream::connect(&socket).await {
            Ok(stream) => return Ok(stream),
            Err(cause) => cause,
        };
        if !may_start || home.stopped_marker().exists() {
            bail!(
                "the engine was stopped; any proa command starts it again, and unfinished work carries on"
            );
        }
        if Instant::now() > deadline {
            bail!(
                "no engine answered at {} ({cause}); see {}",
                socket.display(),
                home.log().display()
            );
        }
        match &mut starting {
            Some((child, log_start)) => match child.try_wait()? {
                Some(status) if status.code().is_some_and(|code| code != 0) => {
                    bail!(
                        "the engine could not start: {}",
                        last_words(home, *log_start)?
                    );
                }
                // It lost the race for the lock, or was killed.
                Some(_) => starting = None,
                None => {}
            },
            None if home.try_lock()?.is_some() => {
                starting = Some(spawn(home).context("cannot start the engine")?)
            }
            None => {}
        }
        sleep(Duration::from_millis(3)).await;
    }
}

/// Starts a detached engine, and says where its part of the log begins.
fn spawn(home: &Home) -> anyhow::Result<(Child, u64)> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    if most_files < LEAST_OPEN_FILES {
        bail!(
            "the limit on open files is {most_files}, and the engine needs {LEAST_OPEN_FILES}; raise `ulimit -Hn`"
        );
    }
    if fs::metadata(home.log()).is_ok_and(|log| log.len() > MOST_LOG_BYTES) {
        fs::rename(home.log(), home.log().with_extension("log.old"))?;
    }
    let log = File::options().create(true).append(true).open(home.log())?;
    let log_start = log.metadata()?.len();
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("engine")
        .env(home::VARIABLE, home.path())
        .current_dir("/");
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log);
    // SAFETY: the closure makes only system calls, which are safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            // An inherited pipe or lock would be held for as long as the engine lives.
            #[cfg(target_os = "linux")]
            libc::syscall(
                libc::SYS_close_range,
                3,
                libc::c_uint::MAX,
                libc::CLOSE_RANGE_CLOEXEC,
            );
            nix::unistd::setsid()?;
            Ok(())
        });
    }
    Ok((command.spawn()?, log_start))
}

/// What an engine logged before it gave up, or why it could not.
fn last_words(home: &Home, start: u64) -> std::io::Result<String> {
    let mut log = File::options().read(true).append(true).open(home.log())?;
    log.seek(std::io::SeekFrom::Start(start))?;
    let logged = std::io::read_to_string((&log).take(4096))?;
    Ok(match log.write_all(b"\n") {
        Ok(()) => logged.replace("error: ", "").trim().to_owned(),
        Err(error) => format!("cannot write to {}: {error}", home.log().display()),
    })
}
