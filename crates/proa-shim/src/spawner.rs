//! Forks shims from one small process.
//!
//! Executing the whole binary for each workload would cost a millisecond or
//! two, and the engine has threads, so it cannot fork. The spawner exits when
//! the engine's end of its socket closes; its shims carry on.
//!
//! A fork and an exit cost more than a short workload, so a shim that has finished offers to
//! take the next. Its offer is a socket, on which the spawner passes a request on.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg, setsockopt, sockopt,
};
use nix::unistd::{ForkResult, fork, setsid};

use crate::{Journal, processes, signals, supervise, warm};

const ARGUMENT: &str = "__shim";
/// How long a shim that has finished waits for another workload.
const LINGER: Duration = Duration::from_millis(250);
/// Room for a few offers. Descriptors in flight count against the user's limit on open files.
const OFFER_BYTES: usize = 2048;
/// A dead spawner must not raise SIGPIPE in an engine that has stopped ignoring it.
#[cfg(target_os = "linux")]
const SEND_FLAGS: MsgFlags = MsgFlags::MSG_NOSIGNAL;
#[cfg(not(target_os = "linux"))]
const SEND_FLAGS: MsgFlags = MsgFlags::empty();

/// Call this first in `main`, before any thread starts. It returns only if the
/// process was not started as a spawner or a shim.
pub fn dispatch() {
    let mut words = std::env::args_os().skip(1);
    let result = match words.next() {
        Some(word) if word == ARGUMENT => serve(),
        Some(word) if word == warm::ARGUMENT => warm::serve(words),
        _ => return,
    };
    std::process::exit(i32::from(result.is_err()));
}

/// Whether the same call may succeed once some descriptors have been closed.
pub fn is_out_of_files(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// The engine's handle. The process starts on first use, and again if it dies.
pub struct Spawner {
    program: PathBuf,
    process: Option<Process>,
}

pub(crate) struct Process {
    pub child: Child,
    pub socket: UnixStream,
}

impl Spawner {
    /// `program` must call [`dispatch`].
    pub fn new(program: &Path) -> Spawner {
        Spawner {
            program: program.to_owned(),
            process: None,
        }
    }

    /// Asks for a shim, and returns the socket on which it awaits its workload.
    /// If that closes without a word, the journal tells what happened.
    /// `WouldBlock` means that the spawner is behind: try again shortly.
    pub fn spawn(&mut self, journal: Journal) -> io::Result<UnixStream> {
        match self.request(&journal) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock && !is_out_of_files(&error) => {
                self.process = None;
                self.request(&journal)
            }
            sent => sent,
        }
    }

    fn request(&mut self, journal: &Journal) -> io::Result<UnixStream> {
        match &mut self.process {
            Some(process) => process,
            none => none.insert(Process::start(&self.program)?),
        }
        .request(journal)
    }
}

impl Process {
    pub fn request(&self, journal: &Journal) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        send(self.socket.as_fd(), &[journal.0.as_fd(), theirs.as_fd()])?;
        Ok(ours)
    }

    fn start(program: &Path) -> io::Result<Process> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let child = Command::new(program)
            .arg(ARGUMENT)
            .env_remove(processes::MARKER)
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| {
                if is_out_of_files(&error) {
                    return error;
                }
                io::Error::new(error.kind(), format!("{}: {error}", program.display()))
            })?;
        Ok(Process { child, socket })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Requests that it has not forked yet die with it, which frees their journals.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Leaves the engine's session and its signal settings. It may be called after a fork.
pub(crate) fn detach() -> io::Result<()> {
    setsid()?;
    // Ignored and blocked signals are inherited, and workloads must get neither.
    SigSet::empty().thread_set_mask()?;
    for inherited in [
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGTERM,
    ] {
        // SAFETY: no handler is installed.
        unsafe { signal(inherited, SigHandler::SigDfl) }?;
    }
    Ok(())
}

fn serve() -> io::Result<()> {
    detach()?;
    // SAFETY: no handler is installed. The kernel now reaps the shims.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
    let boot = processes::boot_id();
    let nothing = File::open("/dev/null")?;
    let (offers, offering) = UnixDatagram::pair()?;
    offers.set_nonblocking(true)?;
    offering.set_nonblocking(true)?;
    setsockopt(&offering, sockopt::SndBuf, &OFFER_BYTES)?;
    while let Some(descriptors) = receive(io::stdin().as_fd())? {
        let Ok(request) = Request::try_from(descriptors) else {
            continue;
        };
        let takes =
            |shim: OwnedFd| send(shim.as_fd(), &request.each_ref().map(AsFd::as_fd)).is_ok();
        if std::iter::from_fn(|| receive(offers.as_fd()).ok()??.pop()).any(takes) {
            continue;
        }
        // SAFETY: this process has one thread. If the fork fails, the engine sees its socket close.
        if let Ok(ForkResult::Child) = unsafe { fork() } {
            // The offers then go with the spawner, and so do the shims that wait.
            drop(offers);
            let result = be_shim(request, &offering, &nothing, &boot);
            // SAFETY: nothing is buffered, and exit handlers belong to the parent.
            unsafe { libc::_exit(i32::from(result.is_err())) }
        }
    }
    Ok(())
}

/// A workload's journal, and the socket to its engine.
type Request = [OwnedFd; 2];

fn be_shim(first: Request, offering: &UnixDatagram, nothing: &File, boot: &str) -> io::Result<()> {
    nix::unistd::dup2_stdin(nothing)?;
    setsid()?;
    let mut request = Some(first);
    while let Some([journal, engine]) = request {
        supervise::run(journal.into(), engine.into(), boot.into(), None)?;
        request = next_request(offering);
    }
    Ok(())
}

/// One that comes too late is dropped unread, and the engine asks again.
fn next_request(offering: &UnixDatagram) -> Option<Request> {
    // A process that could not be killed must not pass for one of the next workload's.
    processes::reap().err()?;
    std::env::set_current_dir("/").ok()?;
    let (ours, theirs) = UnixStream::pair().ok()?;
    ours.set_read_timeout(Some(LINGER)).ok()?;
    send(offering.as_fd(), &[theirs.as_fd()]).ok()?;
    drop(theirs);
    let request = receive(ours.as_fd()).ok()??.try_into().ok();
    request.filter(|_| !signals::take_termination())
}

fn send(socket: BorrowedFd, descriptors: &[BorrowedFd]) -> nix::Result<usize> {
    let descriptors = Vec::from_iter(descriptors.iter().map(AsRawFd::as_raw_fd));
    sendmsg::<()>(
        socket.as_raw_fd(),
        &[IoSlice::new(&[0])],
        &[ControlMessage::ScmRights(&descriptors)],
        SEND_FLAGS,
        None,
    )
}

/// The descriptors of the next message; `None` at the socket's end.
fn receive(socket: BorrowedFd) -> io::Result<Option<Vec<OwnedFd>>> {
    let mut byte = [0];
    let mut data = [IoSliceMut::new(&mut byte)];
    let mut space = nix::cmsg_space!([RawFd; 2]);
    let message = match recvmsg::<()>(
        socket.as_raw_fd(),
        &mut data,
        Some(&mut space),
        MsgFlags::empty(),
    ) {
        Err(Errno::EINTR) => return Ok(Some(Vec::new())),
        message => message?,
    };
    let mut descriptors = Vec::new();
    for control in message.cmsgs()? {
        let ControlMessageOwned::ScmRights(received) = control else {
            continue;
        };
        for raw in received {
            // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
            let descriptor = unsafe { OwnedFd::from_raw_fd(raw) };
            fcntl(&descriptor, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
            descriptors.push(descriptor);
        }
    }
    Ok((message.bytes > 0).then_some(descriptors))
}
