//! The socket between a shim and whichever engine is alive.
//!
//! The first engine hands its socket over. A socket file is made only once
//! that one closes, so a workload that sees no restart never pays for it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

const SOCKET: &str = "control";
/// An engine that reads nothing for this long must not hold up supervision.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);

/// A message as it is sent, and as a state is stored.
pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages are plain data");
    line.push(b'\n');
    line
}

/// Reaches the shim of `folder`, which answers with its state. This fails until
/// the shim has noticed that its engine is gone.
pub fn connect(folder: &Path) -> io::Result<UnixStream> {
    if cfg!(target_os = "linux") {
        // A socket's path has at most 108 bytes; a descriptor's name is short.
        let folder = File::open(folder)?;
        UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))
    } else {
        UnixStream::connect(folder.join(SOCKET))
    }
}

/// The shim's end. Its working folder must be the workload's.
pub(crate) struct Link {
    engine: Option<UnixStream>,
    listener: Option<UnixListener>,
    received: Vec<u8>,
}

impl Link {
    pub fn new(engine: UnixStream) -> Link {
        Link {
            engine: Some(engine),
            listener: None,
            received: Vec::new(),
        }
    }

    /// Blocks for the first message. `None` if the engine died before its end.
    pub fn first<T: DeserializeOwned>(&mut self) -> Option<T> {
        while memchr::memchr(b'\n', &self.received).is_none() {
            self.read().then_some(())?;
        }
        self.message()
    }

    /// What to wait on before calling `serve`.
    pub fn descriptor(&mut self) -> Option<BorrowedFd<'_>> {
        if self.engine.is_none() && self.listener.is_none() {
            self.listener = UnixListener::bind(SOCKET).ok();
        }
        self.engine
            .as_ref()
            .map(AsFd::as_fd)
            .or(self.listener.as_ref().map(AsFd::as_fd))
    }

    /// Takes in what has arrived. True if that is a new engine.
    pub fn serve(&mut self) -> bool {
        if self.engine.is_some() {
            self.read();
            return false;
        }
        self.received.clear();
        self.engine = self
            .listener
            .as_ref()
            .and_then(|listener| listener.accept().ok())
            .map(|(engine, _)| engine);
        self.engine.is_some()
    }

    /// The next message that has arrived whole.
    pub fn message<T: DeserializeOwned>(&mut self) -> Option<T> {
        let end = memchr::memchr(b'\n', &self.received)?;
        let message = serde_json::from_slice(&self.received[..end]).ok();
        self.received.drain(..=end);
        message
    }

    pub fn send(&mut self, line: &[u8]) {
        if let Some(engine) = &mut self.engine
            && engine
                .set_write_timeout(Some(WRITE_TIMEOUT))
                .and_then(|()| engine.write_all(line))
                .is_err()
        {
            self.engine = None;
        }
    }

    fn read(&mut self) -> bool {
        let mut buffer = [0; 16 << 10];
        match self.engine.as_mut().map(|engine| engine.read(&mut buffer)) {
            Some(Ok(count @ 1..)) => self.received.extend_from_slice(&buffer[..count]),
            Some(Err(error)) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => self.engine = None,
        }
        self.engine.is_some()
    }
}
