//! The only writing connection, and the thread that waits for the disk.
//!
//! Invariants:
//! - Whatever is queued shares one commit, so one disk flush serves many writes.
//! - A job that fails or panics is undone alone.
//! - Jobs are settled in the order in which they ran, after the commit.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

use crate::{Flush, execute};

/// The most jobs that wait, and the most in one commit.
const QUEUE: usize = 256;

type Cause = Arc<rusqlite::Error>;
type Queue = mpsc::Sender<Box<dyn Job>>;

trait Job: Send {
    fn flush(&self) -> Flush;
    /// Makes the change, and says whether to keep it.
    fn apply(&mut self, connection: &Connection) -> bool;
    fn settle(self: Box<Self>, commit: Result<(), Cause>);
}

struct Request<F, G, T, U, E> {
    flush: Flush,
    change: Option<F>,
    outcome: Option<Result<T, E>>,
    committed: G,
    reply: oneshot::Sender<Result<Result<U, E>, Cause>>,
}

impl<F, G, T: Send, U: Send, E: Send> Job for Request<F, G, T, U, E>
where
    F: FnOnce(&Connection) -> Result<T, E> + Send,
    G: FnOnce(T) -> U + Send,
{
    fn flush(&self) -> Flush {
        self.flush
    }

    fn apply(&mut self, connection: &Connection) -> bool {
        self.outcome = self.change.take().map(|change| change(connection));
        matches!(self.outcome, Some(Ok(_)))
    }

    fn settle(self: Box<Self>, commit: Result<(), Cause>) {
        let result = match (self.outcome, commit) {
            // A refusal may rest on an earlier job's change, so it too needs the commit.
            (_, Err(cause)) => Err(cause),
            (Some(Err(refusal)), Ok(())) => Ok(Err(refusal)),
            (Some(Ok(value)), Ok(())) => Ok(Ok((self.committed)(value))),
            // The change panicked. Dropping `reply` tells the caller.
            (None, Ok(())) => return,
        };
        // The caller may have stopped waiting.
        let _ = self.reply.send(result);
    }
}

pub(crate) struct Writer {
    desk: Arc<Mutex<Desk>>,
    running: Option<(Queue, JoinHandle<()>)>,
}

/// Whoever holds it may write, and settles its jobs before letting go.
struct Desk {
    connection: Connection,
    flush: Flush,
}

impl Writer {
    pub(crate) fn start(connection: Connection) -> std::io::Result<Self> {
        let (queue, jobs) = mpsc::channel(QUEUE);
        let desk = Arc::new(Mutex::new(Desk {
            connection,
            flush: Flush::Now,
        }));
        let shared = desk.clone();
        let thread = thread::Builder::new()
            .name("sqlite-writer".into())
            .spawn(move || serve(&shared, jobs))?;
        Ok(Self {
            desk,
            running: Some((queue, thread)),
        })
    }

    /// Returns `None` if either closure panicked.
    pub(crate) async fn submit<T: Send + 'static, U: Send + 'static, E: Send + 'static>(
        &self,
        flush: Flush,
        change: impl FnOnce(&Connection) -> Result<T, E> + Send + 'static,
        committed: impl FnOnce(T) -> U + Send + 'static,
    ) -> Option<Result<Result<U, E>, Cause>> {
        let (reply, result) = oneshot::channel();
        let request = Request {
            flush,
            change: Some(change),
            outcome: None,
            committed,
            reply,
        };
        let (queue, _) = self.running.as_ref()?;
        let mut jobs: Vec<Box<dyn Job>> = vec![Box::new(request)];
        // With no disk to wait for, the work costs less than handing it to the thread.
        if flush == Flush::Later
            && queue.capacity() == QUEUE
            && let Ok(mut desk) = self.desk.try_lock()
        {
            desk.commit(&mut jobs);
        }
        if let Some(job) = jobs.pop() {
            queue.send(job).await.ok()?;
        }
        result.await.ok()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let Some((queue, thread)) = self.running.take() else {
            return;
        };
        drop(queue);
        // A job may hold the last handle, and a thread cannot join itself.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}

fn serve(desk: &Mutex<Desk>, mut jobs: mpsc::Receiver<Box<dyn Job>>) {
    let mut batch = Vec::new();
    while jobs.blocking_recv_many(&mut batch, QUEUE) > 0 {
        desk.lock()
            .unwrap_or_else(PoisonError::into_inner)
            .commit(&mut batch);
    }
}

impl Desk {
    fn commit(&mut self, batch: &mut Vec<Box<dyn Job>>) {
        let flush = if batch.iter().all(|job| job.flush() == Flush::Later) {
            Flush::Later
        } else {
            Flush::Now
        };
        let commit = self
            .set_flush(flush)
            .and_then(|()| transact(&self.connection, batch))
            .map_err(Arc::new);
        if !self.connection.is_autocommit() {
            // If this fails, the next BEGIN reports it.
            let _ = execute(&self.connection, "ROLLBACK");
        }
        for job in batch.drain(..) {
            let _ = catch_unwind(AssertUnwindSafe(|| job.settle(commit.clone())));
        }
    }

    fn set_flush(&mut self, flush: Flush) -> rusqlite::Result<()> {
        if self.flush != flush {
            self.connection.execute_batch(match flush {
                Flush::Now => "PRAGMA synchronous = FULL",
                Flush::Later => "PRAGMA synchronous = NORMAL",
            })?;
            self.flush = flush;
        }
        Ok(())
    }
}

/// Leaves the transaction open where it must be rolled back.
fn transact(connection: &Connection, batch: &mut [Box<dyn Job>]) -> rusqlite::Result<()> {
    let apply = |job: &mut Box<dyn Job>| {
        catch_unwind(AssertUnwindSafe(|| job.apply(connection))).unwrap_or(false)
    };
    execute(connection, "BEGIN IMMEDIATE")?;
    if let [job] = batch {
        // A savepoint copies each page that it guards, and a lone job needs none.
        return if apply(job) {
            execute(connection, "COMMIT")
        } else {
            Ok(())
        };
    }
    for job in batch {
        execute(connection, "SAVEPOINT job")?;
        if !apply(job) {
            // This fails, and the batch with it, where an error such as a
            // full disk has already ended the transaction.
            execute(connection, "ROLLBACK TO job")?;
        }
        execute(connection, "RELEASE job")?;
    }
    execute(connection, "COMMIT")
}
