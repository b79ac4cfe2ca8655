//! The shim: carries out what `life` decides, and records it.
//!
//! Invariants:
//! - A state is in the journal before anything runs, and before an engine hears of it.
//! - The outcome is recorded only after every descendant is gone.
//! - A workload that ends within `QUIET` writes two records and wakes the engine once.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::health::Monitor;
use crate::life::{Life, Step};
use crate::link::Link;
use crate::processes::{self, Process, Trace};
use crate::warm::Forked;
use crate::{
    ContainerState, End, Exit, Outcome, Phase, Restart, State, Stop, Workload, launch, line,
    log_path, signals, trim,
};

const QUIET: Duration = Duration::from_millis(100);
/// Shorter work is cheaper to repeat after a power cut than to flush.
const WORTH_SYNCING: Duration = Duration::from_secs(1);
/// Not every member of a group is our child, so its end may raise no signal.
const LINGER_CHECK: Duration = Duration::from_millis(100);
const TRIM_PERIOD: Duration = Duration::from_secs(2);

/// This process must lead a session, which `forked` is in too.
pub fn run(
    journal: File,
    engine: UnixStream,
    boot: String,
    forked: Option<Forked>,
) -> io::Result<()> {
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
        health: None,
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
                session: Pid::this().as_raw(),
                leaders: (forked.iter().map(|forked| forked.pid.as_raw()))
                    .filter_map(|pid| Some((pid, Process::read(pid)?.start)))
                    .collect(),
            },
        },
        signals: signals::catch()?,
        born: Instant::now(),
        changed: false,
        synced: false,
        quiet: QUIET,
        next_trim: (workload.restart == Restart::Always).then_some(TRIM_PERIOD),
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
    signals: &'static UnixStream,
    born: Instant,
    changed: bool,
    synced: bool,
    /// No change is told before this age.
    quiet: Duration,
    /// Only work that never ends has its logs trimmed.
    next_trim: Option<Duration>,
}

struct Group {
    leader: Pid,
    started: Timestamp,
    /// The leader's end, while the rest of the group uses its grace period.
    end: Option<End>,
    monitor: Option<Monitor>,
}

impl Shim {
    fn supervise(&mut self) -> Outcome {
        loop {
            self.obey();
            self.reap();
            self.probe();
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
        let signalled = signals::take_termination();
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
                let monitor = Monitor::new(spec, self.born.elapsed());
                container.health = monitor.as_ref().map(|monitor| monitor.health.clone());
                let is_starting = container
                    .health
                    .as_ref()
                    .is_some_and(|health| !health.started);
                self.life.set_starting(index, is_starting);
                self.groups[index] = Some(Group {
                    leader,
                    started,
                    end: None,
                    monitor,
                })
            }
            Err(error) => self.ended(index, started, End::NotStarted(error)),
        }
    }

    fn probe(&mut self) {
        for index in 0..self.groups.len() {
            let Some(Group { monitor: slot, .. }) = &mut self.groups[index] else {
                continue;
            };
            slot.take_if(|_| self.life.is_in_grace(index));
            let Some(monitor) = slot else { continue };
            let now = self.born.elapsed();
            monitor.advance(&self.workload, &self.workload.containers[index], now);
            let known = &mut self.state.containers[index].health;
            if known.as_ref() != Some(&monitor.health) {
                *known = Some(monitor.health.clone());
                self.life.set_starting(index, !monitor.health.started);
                self.changed = true;
                if monitor.health.ready {
                    // A request may be waiting for this.
                    self.quiet = Duration::ZERO;
                }
            }
            if (monitor.condemned).is_some_and(|grace| self.life.condemn(index, now, grace)) {
                self.signal(index, Signal::SIGTERM);
            }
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
            let end = match libc::WIFSIGNALED(status) {
                true => End::Signal(libc::WTERMSIG(status)),
                false => End::Code(libc::WEXITSTATUS(status)),
            };
            for group in self.groups.iter_mut().flatten() {
                if group.leader == pid {
                    group.end = Some(end.clone());
                } else if let Some(monitor) = &mut group.monitor {
                    monitor.reaped(pid, &end, self.born.elapsed());
                }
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
                ..
            }) = over
            {
                let _ = killpg(leader, Signal::SIGKILL);
                self.ended(index, started, end);
            }
        }
    }

    fn ended(&mut self, index: usize, started: Timestamp, end: End) {
        let health = self.state.containers[index].health.take();
        let complaint = health
            .filter(|_| self.life.is_condemned(index))
            .and_then(|health| health.complaint);
        self.life.ended(index, &end, self.born.elapsed());
        let exit = Exit {
            started,
            finished: Timestamp::now(),
            end,
            dismissed: self.life.is_dismissed(index),
            complaint,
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
        if self.changed && age >= self.quiet {
            self.publish();
        }
        if !self.synced && age >= WORTH_SYNCING {
            self.sync();
        }
        if self.next_trim.is_some_and(|due| due <= age) {
            // A log that cannot be trimmed now is tried again.
            self.logs().for_each(|log| _ = trim::trim(&log));
            self.next_trim = Some(age + TRIM_PERIOD);
        }
        let monitors = || {
            self.groups
                .iter()
                .flatten()
                .filter_map(|group| group.monitor.as_ref())
        };
        let lingering = self
            .groups
            .iter()
            .flatten()
            .any(|group| group.end.is_some());
        let timers = [
            until,
            self.changed.then_some(self.quiet),
            self.next_trim,
            monitors().filter_map(Monitor::due).min(),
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
        let engine = self.link.descriptor();
        let descriptors = [self.signals.as_fd()]
            .into_iter()
            .chain(engine)
            .chain(monitors().flat_map(Monitor::descriptors));
        let mut watched: Vec<_> = descriptors
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        // An interruption only means that there is something to look at.
        let _ = poll(&mut watched, timeout);
        let engine_spoke = engine.is_some() && watched[1].any() == Some(true);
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

    fn logs(&self) -> impl Iterator<Item = PathBuf> {
        let folder = self.workload.folder.as_path();
        (self.state.containers.iter()).map(|c| log_path(folder, &c.name, c.attempt))
    }

    /// Makes the journal and the logs outlast a power cut, as far as the disk allows.
    fn sync(&mut self) {
        for path in self.logs().chain([".".into(), "..".into()]) {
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
