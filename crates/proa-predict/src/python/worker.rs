//! One Python process that holds the model.

use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::json;

use super::message::Message;
use crate::locate::Found;
use crate::{Error, Fault, Settings};

/// Each imports only those before it.
const MODULES: [(&str, &str); 5] = [
    ("proa_messages", include_str!("proa_messages.py")),
    ("proa_export", include_str!("proa_export.py")),
    ("proa_adapters", include_str!("proa_adapters.py")),
    ("proa_loaders", include_str!("proa_loaders.py")),
    ("proa_worker", include_str!("proa_worker.py")),
];
/// The modules come over the socket, so that a worker needs no folder to write in.
const BOOT: &str = "# proa's model worker
import json, sys, types
modules, model = json.loads(sys.stdin.buffer.readline())
for name, source in modules:
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, 'exec'), vars(module))
module.main(**model)";
const THREAD_VARIABLES: [&str; 4] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
];

pub struct Launch {
    python: PathBuf,
    first_line: String,
    threads: usize,
    timeout: Option<Duration>,
}

impl Launch {
    pub fn new(found: &Found, settings: &Settings) -> Result<Self, Error> {
        let python = which::which("python3").or_else(|_| which::which("python"));
        let python = python.map_err(|_| {
            Error::model("the model runs in Python, and there is no `python3` on PATH")
                .with_help("activate the environment that trained the model")
        })?;
        let path = found.path.to_string_lossy();
        let model = json!({"path": path, "class_name": found.class, "name": settings.name});
        Ok(Self {
            python,
            first_line: format!("{}\n", json!([MODULES, model])),
            threads: (crate::threads() / settings.workers.unwrap_or(1)).max(1),
            timeout: settings.timeout,
        })
    }
}

pub struct Worker {
    child: Child,
    channel: BufReader<UnixStream>,
}

impl Worker {
    pub fn spawn(launch: &Launch) -> Result<Self, Error> {
        let spawned = UnixStream::pair().and_then(|(ours, theirs)| {
            let unset = THREAD_VARIABLES
                .iter()
                .filter(|name| std::env::var_os(name).is_none());
            let child = Command::new(&launch.python)
                .args(["-u", "-c", BOOT])
                .envs(unset.map(|name| (name, launch.threads.to_string())))
                .stdin(OwnedFd::from(theirs))
                .stdout(io::stderr())
                .spawn()?;
            let channel = BufReader::new(ours);
            Ok(Self { child, channel })
        });
        let python = launch.python.display();
        spawned.map_err(|error| Error::new(Fault::Failure, format!("cannot run {python}: {error}")))
    }

    /// The answer describes the model.
    pub fn load(&mut self, launch: &Launch) -> Result<Message, Error> {
        let sent = self
            .channel
            .get_ref()
            .write_all(launch.first_line.as_bytes());
        let description = self.answer(sent)?;
        let limited = self.channel.get_ref().set_read_timeout(launch.timeout);
        limited.map(|()| description).map_err(|_| self.end())
    }

    /// After an error of `Fault::Unavailable`, the process has ended.
    pub fn call(&mut self, message: &Message) -> Result<Message, Error> {
        let sent = message.write(self.channel.get_ref());
        self.answer(sent)
    }

    fn answer(&mut self, sent: io::Result<()>) -> Result<Message, Error> {
        let answer = sent.and_then(|()| Message::read(&mut self.channel));
        let answer = answer.map_err(|error| match (self.end(), error.kind()) {
            (_, io::ErrorKind::WouldBlock) => Error::new(
                Fault::Unavailable,
                "the model's Python process did not answer within `--timeout`, and was ended",
            ),
            (ended, _) => ended,
        })?;
        let text = |key| answer.head[key].as_str().unwrap_or_default();
        let fault = match text("fault") {
            "" => return Ok(answer),
            "model" => Fault::Model,
            "input" => Fault::Input,
            _ => Fault::Failure,
        };
        Err(Error::new(fault, text("message")).with_help(text("help")))
    }

    /// A second handle on the socket. Shutting it down interrupts a call.
    pub fn interrupter(&self) -> io::Result<UnixStream> {
        self.channel.get_ref().try_clone()
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Ends the process, and says how it ended.
    pub fn end(&mut self) -> Error {
        // A process that is on its way out has a better reason to give than our signal.
        self.channel.get_ref().shutdown(Shutdown::Both).ok();
        for _ in 0..50 {
            if self.has_ended() {
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        self.child.kill().ok();
        let how = self
            .child
            .wait()
            .map_or_else(|error| error.to_string(), |how| how.to_string());
        Error::new(
            Fault::Unavailable,
            format!("the model's Python process ended ({how})"),
        )
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.end();
    }
}
