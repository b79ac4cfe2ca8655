//! The shim: carries out what `life` decides, and records it.
//!
//! Invariants:
//! - A state is in the journal before anything runs, and before an engine hears of it.
//! - The outcome is recorded only after every descendant is gone.
//! - A workload that ends within `QUIET` writes two records and wakes the engine once.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, killpg, sigaction};
use nix::unistd::{Pid, setsid};

use crate::life::{Life, Step};
use crate::link::Link;
use crate::processes::{self, Process, Trace};
use crate::warm::Forked;
use crate::{
    ContainerState, End, Exit, Outcome, Phase, State, Stop, Workload, launch, line, log_path,
};

const QUIET: Duration = Duration::from_millis(100);
/// Shorter work is cheaper to repeat after a power cut than to flush.
const WORTH_SYNCING: Duration = Duration::from_secs(1);
/// Not every member of a group is our child, so its end may raise no signal.
const LINGER_CHECK: Duration = Duration::from_millis(100);

pub fn run(
    journal: File,
    engine: UnixStream,
    boot: String,
    forked: Option<Forked>,
) -> io::Result<()> {
    let session = match forked {
        // Its server has made the session, so that the forked process is in it too.
        Some(_) => Pid::this(),
        None => setsid()?,
    }
    .as_raw();
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut link = Link::new(engine);
    let Some(workload) = link.first::<Workload>() else {
        return Ok(());
    };
    std::env::set_current_dir(workload.folder.as_path())?;
    let waiting = |name: &String| ContainerState {
        name: name.clone(),
        attempt: 0,
        phase: Phase::Waiting,
        previous: None,
    };
    let roles = workload.containers.iter().map(|container| container.role);
    let mut shim = Shim {
        life: Life::new(
            roles,
            workload.restart,
            workload.restart_limit,
            workload.grace,
        ),
        groups: workload.containers.iter().map(|_| None).collect(),
        state: State {
            started: Timestamp::now(),
            memo: workload.memo.clone(),
            containers: workload
                .containers
                .iter()
                .map(|container| waiting(&container.name))
                .collect(),
            stopped: None,
            outcome: None,
            trace: Trace {
                id: workload.id.clone(),
                boot,
                session,
                leaders: (forked.iter().map(|forked| forked.pid.as_raw()))
                    .filter_map(|pid| Some((pid, Process::read(pid)?.start)))
                    .collect(),
            },
        },
        signals: catch_signals()?,
        born: Instant::now(),
        changed: false,
        synced: false,
        forked,
        workload,
        journal,
        link,
    };
    shim.journal.write_all(&line(&shim.state))?;
    let outcome = shim.supervise();
    shim.finish(outcome);
    Ok(())
}

struct Shim {
    workload: Workload,
    /// Stands in for the first container's first start.
    forked: Option<Forked>,
    life: Life,
    groups: Vec<Option<Group>>,
    state: State,
    journal: File,
    link: Link,
    signals: UnixStream,
    born: Instant,
    changed: bool,
    synced: bool,
}

struct Group {
    leader: Pid,
    started: Timestamp,
    /// The leader's end, while the rest of the group uses its grace period.
    end: Option<End>,
}

impl Shim {
    fn supervise(&mut self) -> Outcome {
        loop {
            self.obey();
            self.reap();
            match self.life.next(self.born.elapsed()) {
                Step::Start(index) => self.start(index),
                Step::Terminate(index) => self.signal(index, Signal::SIGTERM),
                Step::Kill(index) => self.signal(index, Signal::SIGKILL),
                Step::Wait(until) => self.wait(until),
                Step::Finish(outcome) => return outcome,
            }
        }
    }

    fn obey(&mut self) {
        let signalled = TERMINATED.swap(false, Ordering::Relaxed);
        let mut stop = signalled.then(|| Stop {
            reason: "Terminated".into(),
            grace: self.workload.grace,
        });
        while let Some(Stop { reason, grace }) = stop.take().or_else(|| self.link.message()) {
            if self.life.stop(self.born.elapsed(), grace) {
                self.state.stopped = Some(reason);
                self.changed = true;
            }
        }
    }

    fn start(&mut self, index: usize) {
        let container = &mut self.state.containers[index];
        let started = Timestamp::now();
        if let Phase::BackingOff(exit) =
            std::mem::replace(&mut container.phase, Phase::Running(started))
        {
            container.previous = Some(exit);
            container.attempt += 1;
        }
        self.changed = true;
        let (workload, spec) = (&self.workload, &self.workload.containers[index]);
        let forked = (self.forked.take()).and_then(|forked| forked.start(workload, spec));
        match forked.map_or_else(|| launch::start(workload, spec, container.attempt), Ok) {
            Ok(leader) => {
                self.groups[index] = Some(Group {
                    leader,
                    started,
                    end: None,
                })
            }
            Err(error) => self.ended(index, started, End::NotStarted(error)),
        }
    }

    fn signal(&self, index: usize, signal: Signal) {
        if let Some(group) = &self.groups[index] {
            // An empty group is what the signal is meant to bring about.
            let _ = killpg(group.leader, signal);
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = processes::reap() {
            if let Some(group) = self
                .groups
                .iter_mut()
                .flatten()
                .find(|group| group.leader == pid)
            {
                group.end = Some(match libc::WIFSIGNALED(status) {
                    true => End::Signal(libc::WTERMSIG(status)),
                    false => End::Code(libc::WEXITSTATUS(status)),
                });
            }
        }
        for index in 0..self.groups.len() {
            // A wrapping shell dies of SIGTERM at once, while its child is still saving.
            let lingers = |leader| self.life.is_in_grace(index) && killpg(leader, None).is_ok();
            let over =
                self.groups[index].take_if(|group| group.end.is_some() && !lingers(group.leader));
            if let Some(Group {
                leader,
                started,
                end: Some(end),
            }) = over
            {
                let _ = killpg(leader, Signal::SIGKILL);
                self.ended(index, started, end);
            }
        }
    }

    fn ended(&mut self, index: usize, started: Timestamp, end: End) {
        self.life.ended(index, &end, self.born.elapsed());
        let exit = Exit {
            started,
            finished: Timestamp::now(),
            end,
            dismissed: self.life.is_dismissed(index),
        };
        self.state.containers[index].phase = if self.life.will_restart(index) {
            Phase::BackingOff(exit)
        } else {
            Phase::Ended(exit)
        };
        self.changed = true;
    }

    fn wait(&mut self, until: Option<Duration>) {
        let age = self.born.elapsed();
        if self.changed && age >= QUIET {
            self.publish();
        }
        if !self.synced && age >= WORTH_SYNCING {
            self.sync();
        }
        let lingering = self
            .groups
            .iter()
            .flatten()
            .any(|group| group.end.is_some());
        let timers = [
            until,
            self.changed.then_some(QUIET),
            (!self.synced).then_some(WORTH_SYNCING),
            lingering.then_some(age + LINGER_CHECK),
        ];
        let timeout = timers
            .into_iter()
            .flatten()
            .min()
            .map_or(PollTimeout::NONE, |at| {
                // `poll` rounds down to milliseconds.
                let left = at
                    .saturating_sub(age)
                    .saturating_add(Duration::from_millis(1));
                PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX)
            });
        let descriptors = [self.signals.as_fd()]
            .into_iter()
            .chain(self.link.descriptor());
        let mut watched: Vec<_> = descriptors
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        // An interruption only means that there is something to look at.
        let _ = poll(&mut watched, timeout);
        let engine_spoke = watched.get(1).is_some_and(|fd| fd.any() == Some(true));
        let _ = self.signals.read(&mut [0; 256]);
        if engine_spoke && self.link.serve() {
            self.changed = true;
        }
    }

    fn publish(&mut self) {
        let leaders = self
            .groups
            .iter()
            .flatten()
            .map(|group| group.leader.as_raw());
        self.state.trace.leaders = leaders
            .filter_map(|pid| Some((pid, Process::read(pid)?.start)))
            .collect();
        let record = line(&self.state);
        if self.journal.write_all(&record).is_err() {
            // On a full disk the engine still hears the state. Keep the next record readable.
            let _ = self.journal.write_all(b"\n");
        }
        if self.synced && self.state.outcome.is_some() {
            let _ = self.journal.sync_data();
        }
        self.link.send(&record);
        self.changed = false;
    }

    /// Makes the journal and the logs outlast a power cut, as far as the disk allows.
    fn sync(&mut self) {
        let folder = self.workload.folder.as_path();
        let logs = self
            .state
            .containers
            .iter()
            .map(|c| log_path(folder, &c.name, c.attempt));
        for path in logs.chain([".".into(), "..".into()]) {
            let _ = File::open(path).and_then(|file| file.sync_all());
        }
        let _ = self.journal.sync_data();
        self.synced = true;
    }

    fn finish(mut self, outcome: Outcome) {
        processes::kill_descendants();
        for container in &mut self.state.containers {
            if let Phase::BackingOff(exit) = &container.phase {
                container.phase = Phase::Ended(exit.clone());
            }
        }
        if self.born.elapsed() >= WORTH_SYNCING {
            self.sync();
        }
        self.state.outcome = Some(outcome);
        self.publish();
    }
}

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
fn catch_signals() -> io::Result<UnixStream> {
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
    Ok(signals)
}
