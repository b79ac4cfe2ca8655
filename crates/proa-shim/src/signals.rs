//! Turns the signals that a shim gets into something that `poll` can wait for.

use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static SIGNALS: OnceLock<UnixStream> = OnceLock::new();
static WAKER: AtomicI32 = AtomicI32::new(-1);
static TERMINATED: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(signal: libc::c_int) {
    if signal != libc::SIGCHLD {
        TERMINATED.store(true, Ordering::Relaxed);
    }
    let errno = nix::errno::Errno::last_raw();
    // SAFETY: `write` is allowed in a handler, and the buffer holds one byte.
    unsafe { libc::write(WAKER.load(Ordering::Relaxed), [0u8].as_ptr().cast(), 1) };
    nix::errno::Errno::set_raw(errno);
}

/// Returns a socket that becomes readable whenever a signal arrives.
pub fn catch() -> io::Result<&'static UnixStream> {
    if let Some(signals) = SIGNALS.get() {
        return Ok(signals);
    }
    let (signals, waker) = UnixStream::pair()?;
    signals.set_nonblocking(true)?;
    waker.set_nonblocking(true)?;
    WAKER.store(waker.into_raw_fd(), Ordering::Relaxed);
    let action = SigAction::new(
        SigHandler::Handler(on_signal),
        SaFlags::SA_RESTART,
        SigSet::empty(),
    );
    for signal in [Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT] {
        // SAFETY: the handler only touches atomics and calls `write`.
        unsafe { sigaction(signal, &action) }?;
    }
    Ok(SIGNALS.get_or_init(|| signals))
}

/// Whether SIGTERM or SIGINT has come since the last call.
pub fn take_termination() -> bool {
    TERMINATED.swap(false, Ordering::Relaxed)
}
