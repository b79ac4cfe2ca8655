//! Finds a workload's processes through `/proc`. Without it, none are found.
//!
//! A process is never signalled on the strength of its number alone.

use std::fs;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::State;

/// The variable that carries a workload's id to all its processes.
pub(crate) const MARKER: &str = "PROA_POD_UID";
/// A process that withstands SIGKILL this long is stuck in the kernel, or another user's.
const GIVE_UP: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(2);

/// How to recognise the workload's processes once its shim is gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trace {
    pub id: String,
    pub boot: String,
    pub session: i32,
    /// The number and start time of each container's first process.
    pub leaders: Vec<(i32, u64)>,
}

pub(crate) struct Process {
    pid: i32,
    parent: i32,
    session: i32,
    pub start: u64,
}

impl Process {
    /// `None` for one that is gone, or a zombie.
    pub fn read(pid: i32) -> Option<Process> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name before the last parenthesis may hold anything; proc(5) lists the rest.
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<&str> = after_name.split_whitespace().collect();
        if *fields.first()? == "Z" && *fields.get(17)? == "1" {
            return None;
        }
        Some(Process {
            pid,
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            start: fields.get(19)?.parse().ok()?,
        })
    }

    fn all() -> Vec<Process> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?))
            .collect()
    }

    fn has_variable(&self, assignment: &str) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment
            .split(|&byte| byte == 0)
            .any(|entry| entry == assignment.as_bytes())
    }

    fn kill(&self) {
        // It may have ended meanwhile.
        let _ = kill(Pid::from_raw(self.pid), Signal::SIGKILL);
    }
}

pub(crate) fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .unwrap_or_default()
        .trim()
        .to_owned()
}

/// Kills what is left of a lost workload, and blocks until it is gone.
pub fn kill_survivors(state: &State) {
    if state.trace.boot == boot_id() {
        kill_traced(&state.trace);
    }
}

/// As [`kill_survivors`], for a workload of which only the id is known.
pub fn kill_marked(id: &str) {
    kill_traced(&Trace {
        id: id.into(),
        // No process is in it.
        session: -1,
        ..Trace::default()
    });
}

fn kill_traced(trace: &Trace) {
    let marker = format!("{MARKER}={}", trace.id);
    let is_ours =
        |p: &Process| trace.leaders.contains(&(p.pid, p.start)) || p.has_variable(&marker);
    // A session's number cannot be reused while it has a member.
    let owns_session = Process::all()
        .iter()
        .any(|p| p.session == trace.session && is_ours(p));
    let deadline = Instant::now() + GIVE_UP;
    while Instant::now() < deadline {
        let mut survivors = Process::all();
        survivors.retain(|p| (owns_session && p.session == trace.session) || is_ours(p));
        if survivors.is_empty() {
            return;
        }
        survivors.iter().for_each(Process::kill);
        std::thread::sleep(PAUSE);
    }
}

/// Reaps one child: its number and wait status. `Err` once there are no children.
pub(crate) fn reap() -> Result<Option<(Pid, i32)>, Errno> {
    let mut status = 0;
    // SAFETY: `status` is a valid place to write. nix's wrapper fails on real-time signals.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) })?;
    Ok((pid > 0).then(|| (Pid::from_raw(pid), status)))
}

/// Kills every descendant of this process, a subreaper: each orphan becomes its child.
pub(crate) fn kill_descendants() {
    let own = Pid::this().as_raw();
    let deadline = Instant::now() + GIVE_UP;
    while let Ok(reaped) = reap() {
        if reaped.is_none() {
            if Instant::now() > deadline {
                return;
            }
            Process::all()
                .iter()
                .filter(|p| p.parent == own)
                .for_each(Process::kill);
            std::thread::sleep(PAUSE);
        }
    }
}
