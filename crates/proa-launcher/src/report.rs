//! Sends a feed's samples to proa, in order, each batch until it is acknowledged.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use proa_shim::collect::{Batch, BatchEnd};
use ureq::Agent;
use ureq::http::{StatusCode, Uri};

use crate::client::agent;
use crate::feed::Feed;
use crate::settings::Settings;
use crate::{Event, say};

const INTERVAL: Duration = Duration::from_secs(1);
/// One proa takes the batches of a whole cluster.
const LEAST_INTERVAL: Duration = Duration::from_millis(250);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The patience for a workload that failed or was stopped.
const BRIEF: Duration = Duration::from_secs(5);
/// A shorter wait needs no explanation.
const QUIET: Duration = Duration::from_secs(2);
const MOST_REFUSAL_BYTES: u64 = 1024;

pub struct Reporter {
    /// Takes whether the workload failed.
    ending: SyncSender<bool>,
    progress: Arc<Mutex<Progress>>,
    patience: Duration,
}

#[derive(Clone, Default)]
struct Progress {
    /// When the batch that awaits an acknowledgement was first sent.
    waiting_since: Option<Instant>,
    /// Why it has got none.
    trouble: Option<String>,
}

impl Reporter {
    /// Sends [`Event::Reported`] when there is nothing more to do.
    pub fn start(
        settings: &Settings,
        restarts: u32,
        feed: Box<dyn Feed>,
        events: SyncSender<Event>,
    ) -> Reporter {
        let (ending, ended) = sync_channel(1);
        let progress = Arc::default();
        let sender = Sender {
            agent: agent(Some(REQUEST_TIMEOUT)),
            url: settings.url.clone(),
            interval: settings.plan.interval().max(LEAST_INTERVAL),
            progress: Arc::clone(&progress),
        };
        let blank = Batch {
            namespace: settings.namespace.clone(),
            pod: settings.pod.clone(),
            pod_uid: settings.pod_uid.clone(),
            restarts,
            first: 0,
            samples: Vec::new(),
            end: None,
        };
        thread::spawn(move || events.send(Event::Reported(sender.run(feed, &blank, &ended))));
        Reporter {
            ending,
            progress,
            patience: settings.patience,
        }
    }

    /// Waits for the last batch to be acknowledged, for as long as batches are.
    pub fn finish(self, failed: bool, mut is_hurried: bool, inbox: &Receiver<Event>) -> Result<()> {
        // A reporter that has stopped has left its result in the inbox.
        let _ = self.ending.send(failed);
        let (began, mut has_explained) = (Instant::now(), false);
        loop {
            match inbox.recv_timeout(INTERVAL) {
                Ok(Event::Reported(result)) => return result,
                Ok(Event::Terminating) => is_hurried = true,
                Ok(Event::Exited(_)) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("the reporter has stopped"),
            }
            let progress = (self.progress.lock())
                .unwrap_or_else(PoisonError::into_inner)
                .clone();
            let Some(since) = progress.waiting_since else {
                continue;
            };
            let waited = since.max(began).elapsed();
            let trouble = progress.trouble.as_deref().unwrap_or("no answer");
            let patience = if is_hurried {
                BRIEF.min(self.patience)
            } else {
                self.patience
            };
            let seconds = patience.as_secs();
            if waited >= patience {
                bail!("proa took none for {seconds} s ({trouble}); check that its Pod is ready");
            }
            if waited >= QUIET && !has_explained {
                has_explained = true;
                say(format_args!(
                    "waiting up to {seconds} s for proa to take the last metrics ({trouble})"
                ));
            }
        }
    }
}

struct Sender {
    agent: Agent,
    url: Uri,
    interval: Duration,
    progress: Arc<Mutex<Progress>>,
}

#[derive(PartialEq)]
enum Answer {
    Stored,
    /// The trial has finished or is gone.
    Unwanted,
}

impl Sender {
    fn run(&self, mut feed: Box<dyn Feed>, blank: &Batch, ended: &Receiver<bool>) -> Result<()> {
        let (mut failed, mut pause) = (None, self.interval);
        loop {
            if failed.is_none() {
                failed = ended.recv_timeout(pause).ok();
                if failed.is_some() {
                    feed.close();
                }
            }
            let chunk = feed.next()?;
            pause = if chunk.is_full() {
                Duration::ZERO
            } else {
                self.interval
            };
            let end = failed.filter(|_| !chunk.is_full()).map(|failed| BatchEnd {
                failed,
                notes: feed.notes(),
            });
            if chunk.entries.is_empty() && end.is_none() {
                continue;
            }
            let batch = Batch {
                first: chunk.first,
                samples: chunk.entries,
                end,
                ..blank.clone()
            };
            if self.deliver(&serde_json::to_vec(&batch)?) == Answer::Unwanted || batch.end.is_some()
            {
                return Ok(());
            }
        }
    }

    fn deliver(&self, body: &[u8]) -> Answer {
        let publish = |waiting_since, trouble| {
            *self.progress.lock().unwrap_or_else(PoisonError::into_inner) = Progress {
                waiting_since,
                trouble,
            };
        };
        let since = Some(Instant::now());
        publish(since, None);
        // The first retries are quick, as proa may merely not have seen this Pod yet.
        let mut pause = INTERVAL / 8;
        loop {
            match self.post(body) {
                Ok(answer) => {
                    publish(None, None);
                    return answer;
                }
                Err(error) => publish(since, Some(format!("{}: {error}", self.url))),
            }
            thread::sleep(pause);
            pause = INTERVAL.min(pause * 2);
        }
    }

    fn post(&self, body: &[u8]) -> Result<Answer> {
        let request = self.agent.post(&self.url).content_type("application/json");
        let mut response = request.send(body)?;
        match response.status() {
            status if status.is_success() => Ok(Answer::Stored),
            StatusCode::GONE => Ok(Answer::Unwanted),
            status => {
                let text = response.body_mut().with_config().limit(MOST_REFUSAL_BYTES);
                let text = text.read_to_string().unwrap_or_default();
                bail!("{}", format!("{status} {text}").trim_end())
            }
        }
    }
}
