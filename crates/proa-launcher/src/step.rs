//! Runs a pipeline's step: its inputs come first, and its outputs leave if it succeeds.

use std::ffi::OsString;
use std::sync::mpsc::sync_channel;
use std::thread;

use anyhow::{Result, anyhow};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use crate::store::Store;
use crate::{Event, MOST_EVENTS, process};

/// As a shell reports SIGTERM.
const TERMINATED: u8 = 143;

pub fn run(program: &OsString, arguments: &[OsString]) -> Result<u8> {
    let (signals, store) = (process::hold_signals()?, Store::from_environment()?);
    let fetch = move || {
        store
            .plan()
            .and_then(|plan| store.fetch(&plan).map(|()| (store, plan)))
    };
    let Some((store, plan)) = unless_terminated(&signals, fetch)? else {
        return Ok(TERMINATED);
    };
    let (events, inbox) = sync_channel(MOST_EVENTS);
    process::start(
        process::command(program, arguments),
        signals,
        events.clone(),
    );
    let (mut is_terminating, mut send) = (false, Some(move || store.send(&plan)));
    loop {
        match inbox.recv()? {
            // A step that was stopped has not done its work, whatever it says.
            Event::Exited(0) if is_terminating => return Ok(TERMINATED),
            Event::Exited(0) => {
                let (send, events) = (send.take().expect("a workload exits once"), events.clone());
                thread::spawn(move || events.send(Event::Reported(send())));
            }
            Event::Exited(code) => return Ok(code),
            Event::Terminating if send.is_none() => return Ok(TERMINATED),
            Event::Terminating => is_terminating = true,
            Event::Reported(result) => return result.map(|()| 0),
        }
    }
}

/// One half alone, for a container that has no command to wrap.
pub fn transfer(half: fn(&Store, &proa_shim::files::Plan) -> Result<()>) -> Result<u8> {
    let (signals, store) = (process::hold_signals()?, Store::from_environment()?);
    let done = unless_terminated(&signals, move || half(&store, &store.plan()?))?;
    Ok(done.map_or(TERMINATED, |()| 0))
}

/// A container's first process is deaf to the signals that it does not wait for.
fn unless_terminated<T: Send + 'static>(
    signals: &SigSet,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<Option<T>> {
    let (done, result) = sync_channel(1);
    thread::spawn(move || {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let _ = done.send(outcome.unwrap_or_else(|_| Err(anyhow!("a transfer broke off"))));
        kill(Pid::this(), Signal::SIGCHLD)
    });
    while !process::is_termination(signals.wait()?) {
        if let Ok(result) = result.try_recv() {
            return result.map(Some);
        }
    }
    Ok(None)
}
