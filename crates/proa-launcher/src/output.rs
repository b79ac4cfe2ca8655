//! Passes the workload's standard output and error on, and collects from both.
//!
//! Guarantees:
//! - Bytes are passed on unchanged, as soon as they are read, each to its own stream.
//! - A line of one stream is never torn by the other. Their order is that of arrival.
//! - All that the workload wrote is read, however long a background child holds the pipes.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use proa_shim::collect::{Collector, Grammar};

use crate::spool::Spool;

/// Time for a child such as `tee` to write what the workload gave it.
const LINGER: Duration = Duration::from_secs(1);
/// The most that Linux lets a pipe hold by default, so that one read empties it.
const PIPE_BYTES: usize = 1 << 20;

pub struct Output {
    /// Closed when the workload has exited.
    running: io::PipeWriter,
    pumps: [JoinHandle<()>; 2],
}

impl Output {
    pub fn capture(
        command: &mut Command,
        grammar: &Grammar,
        metrics: &[String],
        spool: &Arc<Spool>,
    ) -> io::Result<Output> {
        let (exited, running) = io::pipe()?;
        let start = |from, to: &dyn AsFd| -> io::Result<JoinHandle<()>> {
            let pump = Pump {
                from,
                // The standard library would buffer lines.
                to: to.as_fd().try_clone_to_owned()?.into(),
                exited: exited.try_clone()?,
                collector: Collector::new(grammar.clone(), metrics),
                spool: Arc::clone(spool),
            };
            thread::Builder::new().spawn(|| pump.run())
        };
        let (stdout, stderr) = (io::pipe()?, io::pipe()?);
        command.stdout(stdout.1).stderr(stderr.1);
        let pumps = [
            start(stdout.0, &io::stdout())?,
            start(stderr.0, &io::stderr())?,
        ];
        Ok(Output { running, pumps })
    }

    /// Returns once all that the exited workload wrote is in the spool.
    pub fn drain(self) {
        drop(self.running);
        for pump in self.pumps {
            pump.join().expect("a pump does not panic");
        }
    }
}

struct Pump {
    from: PipeReader,
    to: File,
    exited: PipeReader,
    collector: Collector,
    spool: Arc<Spool>,
}

impl Pump {
    fn run(mut self) {
        let mut buffer = vec![0; PIPE_BYTES];
        let mut samples = Vec::new();
        let mut deadline = None;
        loop {
            let is_last = deadline.is_some_and(|deadline| deadline <= Instant::now());
            if self.wait(&mut deadline) {
                let Ok(length @ 1..) = self.from.read(&mut buffer) else {
                    break;
                };
                // Metrics are still wanted when nobody reads the log.
                let _ = self.to.write_all(&buffer[..length]);
                (self.collector).feed(&buffer[..length], Timestamp::now(), &mut samples);
                self.spool.append(&mut samples);
            }
            if is_last {
                break;
            }
        }
        self.collector.finish(Timestamp::now(), &mut samples);
        self.spool.append(&mut samples);
        self.spool.add_notes(self.collector.notes());
    }

    /// Whether there is something to read. Sets the deadline when the workload exits.
    fn wait(&self, deadline: &mut Option<Instant>) -> bool {
        let mut pipes =
            [&self.from, &self.exited].map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        // After an interruption nothing is ready, and the caller asks again.
        let _ = match *deadline {
            None => poll(&mut pipes, PollTimeout::NONE),
            Some(deadline) => {
                let left = deadline.saturating_duration_since(Instant::now());
                poll(&mut pipes[..1], (left.as_millis() as u16).saturating_add(1))
            }
        };
        if pipes[1].any() == Some(true) {
            *deadline = Some(Instant::now() + LINGER);
        }
        pipes[0].any() == Some(true)
    }
}
