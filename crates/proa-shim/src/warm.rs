//! Shims that are born with their first container's process already forked.
//!
//! ```text
//! engine ── server ── shim ── container
//! ```
//!
//! A server is an interpreter that has done a container's imports. It takes requests as the
//! spawner does. For each it forks, starts a session, forks the container's process, and then
//! becomes a shim by executing `PROGRAM __warm-shim JOURNAL ENGINE ORDERS PID`; the first three
//! are descriptors. That process is so an ordinary child of its shim. It does nothing until it
//! has read an [`Order`] from the pipe, and exits if the pipe closes without one.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::{Pid, setpgid};
use serde::Serialize;

use crate::spawner::{self, Process};
use crate::{Container, Journal, OsText, Workload, line, log_path, processes, supervise};

pub(crate) const ARGUMENT: &str = "__warm-shim";
/// Holds the place of a workload's id in the server's first environment, which `/proc` shows.
const NO_ID: &str = "------------------------------------";

/// The engine's handle on a server, which ends with it. Its shims carry on.
pub struct Server(Process);

impl Server {
    /// Adds two arguments to `command`: the descriptor of its socket, and the first argument for
    /// a shim. The server writes one byte to the stream that is returned, once it is ready.
    pub fn start(mut command: Command) -> io::Result<(Server, UnixStream)> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let ready = socket.try_clone()?;
        command
            .args([&theirs.as_raw_fd().to_string(), ARGUMENT])
            .env(processes::MARKER, NO_ID)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let prepare = move || {
            fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty()))?;
            spawner::detach()
        };
        // SAFETY: `prepare` only makes system calls that are allowed after a fork.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok((Server(Process { child, socket }), ready))
    }

    /// As [`Spawner::spawn`](crate::Spawner::spawn). A server that has gone stale refuses by
    /// exiting, which leaves the journal unstarted.
    pub fn spawn(&self, journal: &Journal) -> io::Result<UnixStream> {
        self.0.request(journal)
    }
}

/// What the forked process is told.
#[derive(Serialize)]
struct Order<'a> {
    id: &'a str,
    argv: &'a [OsText],
    /// To be added to the server's own.
    env: &'a [(OsText, OsText)],
    directory: &'a OsText,
    log: OsText,
}

/// A child of the shim that waits for its order.
pub(crate) struct Forked {
    pub pid: Pid,
    orders: File,
}

impl Forked {
    /// `None` if the process cannot serve, and the container must be executed after all.
    pub fn start(mut self, workload: &Workload, container: &Container) -> Option<Pid> {
        let env = container.late_env.as_ref()?;
        setpgid(self.pid, self.pid).ok()?;
        let log = log_path(workload.folder.as_path(), &container.name, 0);
        crate::launch::open_log(&log).ok()?;
        container.directory.as_path().is_dir().then_some(())?;
        let order = Order {
            id: &workload.id,
            argv: &container.argv,
            env,
            directory: &container.directory,
            log: (&log).into(),
        };
        self.orders.write_all(&line(&order)).ok()?;
        Some(self.pid)
    }
}

/// The shim's `main`, given the words after [`ARGUMENT`].
pub(crate) fn serve(words: impl Iterator<Item = std::ffi::OsString>) -> io::Result<()> {
    let numbers: Option<Vec<i32>> = words.map(|word| word.to_str()?.parse().ok()).collect();
    let Some(&[journal, engine, orders, pid]) = numbers.as_deref() else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let own = |raw| {
        // SAFETY: the server left these open for this process, and nothing else owns them.
        let descriptor = unsafe { OwnedFd::from_raw_fd(raw) };
        fcntl(&descriptor, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map(|_| descriptor)
    };
    let forked = Forked {
        pid: Pid::from_raw(pid),
        orders: own(orders)?.into(),
    };
    let (journal, engine) = (own(journal)?.into(), own(engine)?.into());
    supervise::run(journal, engine, processes::boot_id(), Some(forked))
}
