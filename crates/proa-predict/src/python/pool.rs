//! Hands requests to workers, merges those that wait, and replaces a worker that dies.
//!
//! Invariants:
//! - Requests are merged only if they ask the same of the same columns.
//! - A caller gets its own rows or its own error: a merged call that fails is made again, singly.
//! - While no worker is alive, nothing waits.
//!
//! A caller's thread waits with its request, so the callers bound the queue.

use std::collections::VecDeque;
use std::mem::discriminant;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::message::Message;
use super::worker::{Launch, Worker};
use crate::{Data, Error, Fault, Settings, Tensor};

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

struct Job {
    message: Message,
    /// The rows that the answer must have. Without them a job is not merged.
    rows: Option<usize>,
    arrived: Instant,
    reply: SyncSender<Result<Message, Error>>,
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

/// The places of the first job and of its like, and how many rows wait, which may be more.
fn mergeable(queue: &VecDeque<Job>, max_rows: usize) -> (Vec<usize>, usize) {
    let (mut places, mut rows) = (vec![0], 0);
    let Some(first) = queue.front() else {
        return (Vec::new(), 0);
    };
    for (at, job) in queue.iter().enumerate() {
        let Some(more) = job
            .rows
            .filter(|_| first.rows.is_some() && is_like(first, job))
        else {
            continue;
        };
        rows += more;
        if rows > max_rows {
            break;
        }
        places.extend((at > 0).then_some(at));
    }
    (places, rows)
}

fn is_like(one: &Job, other: &Job) -> bool {
    let (one, other) = (&one.message, &other.message);
    let is_same = |(one, other): (&Tensor, &Tensor)| {
        (
            &one.name,
            one.datatype,
            discriminant(&one.data),
            one.shape.get(1..),
        ) == (
            &other.name,
            other.datatype,
            discriminant(&other.data),
            other.shape.get(1..),
        ) && !one.shape.is_empty()
    };
    one.head == other.head
        && one.tensors.len() == other.tensors.len()
        && one.tensors.iter().zip(&other.tensors).all(is_same)
}

fn answer(worker: &mut Worker, jobs: &[Job]) -> Vec<Result<Message, Error>> {
    if jobs.len() > 1 {
        let rows = jobs.iter().map(|job| job.rows).sum();
        match checked(worker.call(&merged(jobs)), rows) {
            Ok(whole) => return split(&whole, jobs),
            Err(error) if error.fault() == Fault::Unavailable => {
                return vec![Err(error); jobs.len()];
            }
            Err(_) => {}
        }
    }
    jobs.iter()
        .map(|job| checked(worker.call(&job.message), job.rows))
        .collect()
}

fn checked(answer: Result<Message, Error>, rows: Option<usize>) -> Result<Message, Error> {
    let answer = answer?;
    let Some(rows) = rows else {
        return Ok(answer);
    };
    match answer.tensors.iter().find(|tensor| tensor.rows() != rows) {
        Some(odd) => {
            let message = format!(
                "the model's `{}` gave {} rows for {rows}",
                odd.name,
                odd.rows()
            );
            Err(Error::new(Fault::Failure, message))
        }
        None => Ok(answer),
    }
}

fn merged(jobs: &[Job]) -> Message {
    let mut whole = jobs[0].message.clone();
    for job in &jobs[1..] {
        for (whole, part) in whole.tensors.iter_mut().zip(&job.message.tensors) {
            whole.shape[0] += part.rows();
            match (&mut whole.data, &part.data) {
                (Data::Bool(whole), Data::Bool(part)) => whole.extend(part),
                (Data::Int(whole), Data::Int(part)) => whole.extend(part),
                (Data::F32(whole), Data::F32(part)) => whole.extend(part),
                (Data::F64(whole), Data::F64(part)) => whole.extend(part),
                (Data::Text(whole), Data::Text(part)) => whole.extend_from_slice(part),
                (Data::Bytes(whole), Data::Bytes(part)) => whole.extend_from_slice(part),
                _ => unreachable!("only like jobs are merged"),
            }
        }
    }
    whole
}

fn split(whole: &Message, jobs: &[Job]) -> Vec<Result<Message, Error>> {
    let mut end = 0;
    let share = |job: &Job| {
        let (start, rows) = (end, job.rows.unwrap_or_default());
        end += rows;
        let part = |tensor: &Tensor| Tensor {
            name: tensor.name.clone(),
            datatype: tensor.datatype,
            shape: [&[rows], tensor.shape.get(1..).unwrap_or_default()].concat(),
            data: tensor
                .data
                .pick(start * tensor.width()..end * tensor.width()),
        };
        Ok(Message {
            tensors: whole.tensors.iter().map(part).collect(),
            ..Message::default()
        })
    };
    jobs.iter().map(share).collect()
}
