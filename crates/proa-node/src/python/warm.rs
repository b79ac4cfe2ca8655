//! Keeps Pythons that have imported kfp's executor, since that is most of a short step's time.
//!
//! Invariants:
//! - A server serves only steps that would have started Python exactly as it was started.
//! - A step's workload is the same with or without a server, so any doubt costs only time.
//! - A server goes soon after its last use, and with the engine.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use proa_shim::{Container, Journal, OsText, Server};
use tokio::io::AsyncReadExt;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::folders::create_private_folder;
use crate::{digest, lock};

const PROGRAM: &str = include_str!("fork_server.py");
const KEPT_FOR: Duration = Duration::from_secs(30);
const START_LIMIT: Duration = Duration::from_secs(10);
const MAX_SERVERS: usize = 4;
/// How the names start that the loader, the C library, Python or a wrapper of it may read at once.
const EARLY: &str = "PATH HOME TZ LANG LC_ LD_ LOCPATH MALLOC GLIBC GCONV OPENSSL SSL_ PYTHON PYENV \
    ASDF MISE CONDA UV_ VIRTUAL_ENV SETUPTOOLS COV _ BASH ENV NO_COLOR FORCE_COLOR";

/// Whether a declared variable may be set once Python has started.
pub fn may_come_late(name: &str) -> bool {
    !EARLY
        .split_whitespace()
        .any(|start| name.starts_with(start))
}

struct Entry {
    server: Arc<Server>,
    /// One that declined is remembered too, so that steps do not each wait for another.
    is_ready: Shared<BoxFuture<'static, bool>>,
    used: Instant,
}

pub struct Servers {
    folder: PathBuf,
    shim: PathBuf,
    all: Mutex<HashMap<String, Entry>>,
    started: Notify,
}

/// A ready server, for one workload.
pub struct Ticket {
    key: String,
    server: Arc<Server>,
}

impl Ticket {
    pub fn spawn(&self, journal: &Journal) -> io::Result<std::os::unix::net::UnixStream> {
        self.server.spawn(journal)
    }
}

impl Servers {
    pub fn new(folder: &Path, shim: &Path) -> Servers {
        Servers {
            folder: folder.into(),
            shim: shim.into(),
            all: Mutex::default(),
            started: Notify::new(),
        }
    }

    /// `executable` is the interpreter that the container's program leads to.
    pub async fn ticket(&self, container: &Container, executable: &str) -> Option<Ticket> {
        let late = container.late_env.as_ref()?;
        let is_early = |(name, _): &&(OsText, _)| late.iter().all(|(other, _)| other != name);
        let env: Vec<_> = container.env.iter().filter(is_early).collect();
        let key = digest(&(executable, &container.directory, &env));
        let (server, is_ready) = {
            let mut all = lock(&self.all);
            if !all.contains_key(&key) {
                let entry = (self.start(container, &env))
                    .inspect_err(|error| tracing::warn!("could not keep a Python warm: {error}"))
                    .ok()?;
                let oldest = all.values().map(|entry| entry.used).min();
                if all.len() >= MAX_SERVERS {
                    all.retain(|_, entry| Some(entry.used) != oldest);
                }
                all.insert(key.clone(), entry);
                self.started.notify_one();
            }
            let entry = all.get_mut(&key)?;
            entry.used = Instant::now();
            (entry.server.clone(), entry.is_ready.clone())
        };
        is_ready.await.then_some(Ticket { key, server })
    }

    /// The ticket's server started no shim, so the next step gets another.
    pub fn retire(&self, ticket: Ticket) {
        lock(&self.all)
            .retain(|key, entry| *key != ticket.key || !Arc::ptr_eq(&entry.server, &ticket.server));
    }

    /// Ends the servers that are not used. Runs until it is dropped.
    pub async fn expire(&self) {
        loop {
            let oldest = {
                let mut all = lock(&self.all);
                all.retain(|_, entry| entry.used.elapsed() < KEPT_FOR);
                all.values().map(|entry| entry.used).min()
            };
            match oldest {
                Some(used) => tokio::time::sleep_until(used + KEPT_FOR).await,
                None => self.started.notified().await,
            }
        }
    }

    fn start(&self, container: &Container, env: &[&(OsText, OsText)]) -> io::Result<Entry> {
        let file = self.folder.join("fork_server.py");
        if !std::fs::read(&file).is_ok_and(|found| found == PROGRAM.as_bytes()) {
            create_private_folder(&self.folder)?;
            std::fs::write(&file, PROGRAM)?;
        }
        let mut command = Command::new(proa_shim::locate(container).map_err(io::Error::other)?);
        std::os::unix::process::CommandExt::arg0(&mut command, &container.argv[0].0)
            .args([&file, &self.shim])
            .env_clear()
            .envs(env.iter().map(|(name, value)| (&name.0, &value.0)))
            .current_dir(container.directory.as_path());
        let (server, ready) = Server::start(command)?;
        let mut ready = tokio::net::UnixStream::from_std(ready)?;
        let is_ready = async move {
            let answer = tokio::time::timeout(START_LIMIT, ready.read_u8()).await;
            matches!(answer, Ok(Ok(_)))
        };
        Ok(Entry {
            server: Arc::new(server),
            is_ready: is_ready.boxed().shared(),
            used: Instant::now(),
        })
    }
}
