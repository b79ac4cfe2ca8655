//! Hands requests to workers, and replaces a worker that dies. While none is alive, nothing waits.
//!
//! A caller's thread waits with its request, so the callers bound the queue.

use std::collections::VecDeque;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::jobs::{Job, answer, mergeable};
use super::message::Message;
use super::worker::{Launch, Worker};
use crate::{Error, Fault, Settings};

const DEFAULT_BATCH: usize = 256;
/// How often an idle worker's process is looked at.
const LOOK: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const UNPOISONED: &str = "nothing panics under the pool's lock";

pub struct Pool {
    shared: Arc<Shared>,
    keepers: Vec<JoinHandle<()>>,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    launch: Launch,
    max_rows: usize,
    max_latency: Duration,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Job>,
    alive: usize,
    is_closed: bool,
    /// For each keeper, what interrupts its worker.
    interrupters: Vec<Option<UnixStream>>,
}

impl Pool {
    pub fn start(first: Worker, launch: Launch, settings: &Settings) -> Result<Self, Error> {
        let mut workers = vec![first];
        std::thread::scope(|scope| {
            let load = || Worker::spawn(&launch).and_then(|mut one| one.load(&launch).map(|_| one));
            let loads: Vec<_> = (1..settings.workers.unwrap_or(1))
                .map(|_| scope.spawn(load))
                .collect();
            loads.into_iter().try_for_each(|load| {
                workers.push(load.join().expect("loading does not panic")?);
                Ok::<_, Error>(())
            })
        })?;
        let state = State {
            alive: workers.len(),
            interrupters: workers.iter().map(|one| one.interrupter().ok()).collect(),
            ..State::default()
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            changed: Condvar::new(),
            launch,
            max_rows: settings.max_batch_size.unwrap_or(DEFAULT_BATCH),
            max_latency: settings.max_latency.unwrap_or_default(),
        });
        let keep = |(number, worker)| {
            let shared = shared.clone();
            std::thread::spawn(move || shared.keep(number, worker))
        };
        let keepers = workers.into_iter().enumerate().map(keep).collect();
        Ok(Self { shared, keepers })
    }

    pub fn is_ready(&self) -> bool {
        self.shared.lock().alive > 0
    }

    pub fn call(&self, message: Message, rows: Option<usize>) -> Result<Message, Error> {
        let (reply, answer) = sync_channel(1);
        let job = Job {
            message,
            rows,
            arrived: Instant::now(),
            reply,
        };
        match self.shared.lock() {
            mut state if state.alive > 0 => state.queue.push_back(job),
            _ => drop(job),
        }
        self.shared.changed.notify_all();
        let restarting = |_| {
            Error::new(
                Fault::Unavailable,
                "the model's Python process is restarting",
            )
        };
        answer.recv().map_err(restarting)?
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.is_closed = true;
        for interrupter in state.interrupters.iter().flatten() {
            interrupter.shutdown(Shutdown::Both).ok();
        }
        drop(state);
        self.shared.changed.notify_all();
        self.keepers
            .drain(..)
            .for_each(|keeper| drop(keeper.join()));
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect(UNPOISONED)
    }

    fn keep(&self, number: usize, mut worker: Worker) {
        while let Some(jobs) = self.next_jobs() {
            let answers = answer(&mut worker, &jobs);
            let has_ended = worker.has_ended();
            // Readiness drops before any caller hears of the failure.
            if has_ended {
                let mut state = self.lock();
                state.alive -= 1;
                if state.alive == 0 {
                    state.queue.clear();
                }
            }
            for (job, answer) in jobs.into_iter().zip(answers) {
                job.reply.send(answer).ok();
            }
            if has_ended && !self.lock().is_closed {
                tracing::error!("{}; starting another", worker.end());
                let Some(next) = self.restart(number) else {
                    return;
                };
                worker = next;
            }
        }
    }

    fn restart(&self, number: usize) -> Option<Worker> {
        let mut pause = LOOK;
        loop {
            let waited = self
                .changed
                .wait_timeout_while(self.lock(), pause, |state| !state.is_closed);
            let (mut state, _) = waited.expect(UNPOISONED);
            if state.is_closed {
                return None;
            }
            let spawned = Worker::spawn(&self.launch);
            state.interrupters[number] =
                spawned.as_ref().ok().and_then(|one| one.interrupter().ok());
            drop(state);
            match spawned.and_then(|mut worker| worker.load(&self.launch).map(|_| worker)) {
                Ok(worker) => {
                    self.lock().alive += 1;
                    return Some(worker);
                }
                Err(error) => tracing::error!("the model does not load again: {error}"),
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// The oldest job and those that merge with it, or none after a short wait.
    fn next_jobs(&self) -> Option<Vec<Job>> {
        let mut state = self.lock();
        let until = Instant::now() + LOOK;
        while !state.is_closed {
            let (places, rows) = mergeable(&state.queue, self.max_rows);
            let due = state.queue.front().map(|first| match first.rows {
                Some(_) if rows < self.max_rows => first.arrived + self.max_latency,
                _ => first.arrived,
            });
            let now = Instant::now();
            if due.is_some_and(|due| due <= now) {
                let taken = places
                    .iter()
                    .enumerate()
                    .map(|(gone, at)| state.queue.remove(at - gone));
                return taken.collect();
            }
            if until <= now {
                return Some(Vec::new());
            }
            let wait = due.map_or(until, |due| due.min(until)) - now;
            state = self.changed.wait_timeout(state, wait).expect(UNPOISONED).0;
        }
        None
    }
}
