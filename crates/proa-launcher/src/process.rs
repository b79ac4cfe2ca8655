//! Stands in for the workload as a container's first process.
//!
//! Signals go to the workload alone, as they would without the launcher, and orphans are reaped.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::SyncSender;
use std::thread;

use nix::libc;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use crate::{Event, say};

const FORWARDED: [Signal; 9] = [
    Signal::SIGALRM,
    Signal::SIGCONT,
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGWINCH,
];

/// Makes signals wait until they are asked for. Call it before any thread starts.
pub fn hold_signals() -> io::Result<SigSet> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let signals: SigSet = FORWARDED.into_iter().chain([Signal::SIGCHLD]).collect();
    signals.thread_block()?;
    Ok(signals)
}

/// An image's `STOPSIGNAL` may be any of these.
pub fn is_termination(signal: Signal) -> bool {
    matches!(signal, Signal::SIGTERM | Signal::SIGINT | Signal::SIGQUIT)
}

pub fn command(program: &OsString, arguments: &[OsString]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    if std::env::var_os("PYTHONUNBUFFERED").is_none() {
        command.env("PYTHONUNBUFFERED", "1");
    }
    // SAFETY: setting the signal mask allocates nothing, and is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    command
}

/// Sends [`Event::Exited`] once, also for a program that cannot start.
pub fn start(mut command: Command, signals: SigSet, events: SyncSender<Event>) {
    let mut workload = match command.spawn() {
        Ok(child) => Some(Pid::from_raw(child.id().cast_signed())),
        Err(error) => {
            let _ = events.send(Event::Exited(explain(&command, &error)));
            None
        }
    };
    // It holds the writing ends of the pipes.
    drop(command);
    thread::spawn(move || {
        loop {
            let signal = signals.wait().expect("the set holds only valid signals");
            if signal == Signal::SIGCHLD {
                while let Some((pid, code)) = reap() {
                    if workload.take_if(|workload| *workload == pid).is_some() {
                        let _ = events.send(Event::Exited(code));
                    }
                }
                continue;
            }
            if is_termination(signal) {
                let _ = events.send(Event::Terminating);
            }
            if let Some(workload) = workload {
                // Only this thread reaps, so the number is still the workload's.
                let _ = kill(workload, signal);
            }
        }
    });
}

/// A child that has ended, and its code as a shell gives it.
fn reap() -> Option<(Pid, u8)> {
    let mut raw = 0;
    // SAFETY: the pointer is to a live integer. nix's wrapper would lose a child that a
    // real-time signal has killed.
    let pid = unsafe { libc::waitpid(-1, &raw mut raw, libc::WNOHANG) };
    let status = ExitStatus::from_raw(raw);
    let code = status.code().or(status.signal().map(|n| 128 + n))?;
    (pid > 0).then_some((Pid::from_raw(pid), code as u8))
}

fn explain(command: &Command, error: &io::Error) -> u8 {
    let program = command.get_program().display();
    if error.kind() == ErrorKind::NotFound {
        say(format_args!(
            "`{program}`, or its interpreter, is not in this image; correct the container's \
             `command` or `image`"
        ));
        127
    } else {
        say(format_args!("cannot run `{program}`: {error}"));
        126
    }
}
