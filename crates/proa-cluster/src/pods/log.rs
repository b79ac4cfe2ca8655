//! Reads metrics from a container's log, where no launcher can wrap its command.
//!
//! Invariants:
//! - Reading a log again stores nothing twice, unless it was rotated while being followed.
//! - The kubelet serves only a log's newest file, so positions start from the time of that
//!   file's first line: what was read before a rotation is never overwritten.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncBufReadExt, AsyncReadExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, ResourceExt};
use proa_control::{is_status, retrying};
use proa_records::{AttemptEnd, Report, Sample};
use proa_shim::collect::{Collector, Grammar, Plan};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, timeout, timeout_at};

use super::attempts::{self, Channel};
use super::facts::{Facts, Primary};
use super::{Error, Family, Pods};
use crate::webhook::Delivery;

const BATCH_SAMPLES: usize = 10_000;
/// Samples wait this long for others to be stored with.
const INTERVAL: Duration = Duration::from_secs(1);
/// How long after a container's exit the kubelet may take to tell it.
const STATUS_LAG: Duration = Duration::from_secs(20);
/// A time in RFC 3339, with nanoseconds and an offset, and a space.
const TIME_BYTES: i64 = 36;

struct Log<'a> {
    pods: &'a Pods,
    family: &'a Family,
    api: Api<Pod>,
    pod: &'a str,
    plan: &'a Plan,
    grammar: Grammar,
    attempt: String,
}

impl Pods {
    /// Ends when the log needs no more reading: at once, for most Pods.
    pub(super) async fn read_log(
        &self,
        family: &Family,
        mut facts: Receiver<Arc<Facts>>,
    ) -> Option<()> {
        let pod = facts.borrow().clone();
        let (plan, _) = pod
            .plan
            .as_ref()
            .filter(|(_, delivery)| *delivery == Delivery::Log)?;
        let grammar = Grammar::of(&plan.source).ok()??;
        loop {
            let has_begun =
                |facts: &Arc<Facts>| facts.primary != Primary::Waiting || facts.is_quiet();
            let now = facts
                .wait_for(has_begun)
                .await
                .ok()
                .filter(|now| !now.has_failed)?
                .clone();
            let log = Log {
                pods: self,
                family,
                api: Api::namespaced(self.client.clone(), &family.trial.namespace()?),
                pod: &pod.name,
                plan,
                grammar: grammar.clone(),
                attempt: attempts::name(&pod.uid, Channel::Log, now.attempt),
            };
            let latest = facts.clone();
            tokio::select! {
                biased;
                _ = facts.wait_for(|facts| facts.has_failed || facts.attempt != now.attempt) => {}
                () = retrying("read a Pod's log", || log.read_to_exit(latest.clone())) => return Some(()),
            }
        }
    }
}

impl Log<'_> {
    async fn read_to_exit(&self, mut facts: Receiver<Arc<Facts>>) -> Result<(), Error> {
        let mut followed = None;
        if !facts.borrow().is_quiet() {
            let start = self.start(true).await?;
            self.read(start, true).await?;
            let exited = timeout(STATUS_LAG, facts.wait_for(|facts| facts.is_quiet()))
                .await
                .is_ok();
            if !exited {
                return Err("the log ended before its container".into());
            }
            followed = Some(start);
        }
        match self.start(false).await {
            // A stream may have been cut short, so a file that is still whole is read again.
            Ok(start) if followed.is_none_or(|followed| followed == start) => {
                self.read(start, false).await?
            }
            Ok(_) => {}
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(|error| is_status(error, 404)) =>
            {
                if followed.is_none() {
                    return Ok(());
                }
            }
            Err(error) => return Err(error),
        }
        Ok(self
            .pods
            .records
            .end_attempt(self.family.uid(), self.attempt.clone(), false)
            .await?)
    }

    fn params(&self, follow: bool) -> LogParams {
        LogParams {
            container: Some(self.plan.container.clone()),
            follow,
            ..LogParams::default()
        }
    }

    /// The position of the first sample of the log's newest file.
    async fn start(&self, follow: bool) -> Result<u64, Error> {
        let params = LogParams {
            timestamps: true,
            limit_bytes: Some(TIME_BYTES),
            ..self.params(follow)
        };
        let mut head = Vec::new();
        let stream = pin!(self.api.log_stream(self.pod, &params).await?);
        stream
            .take(TIME_BYTES.unsigned_abs())
            .read_until(b' ', &mut head)
            .await?;
        let time = match String::from_utf8_lossy(&head).trim() {
            "" => Timestamp::UNIX_EPOCH,
            text => text.parse().map_err(|_| "the Node has lost the log")?,
        };
        Ok(time.as_second().unsigned_abs() << 30)
    }

    async fn read(&self, mut position: u64, follow: bool) -> Result<(), Error> {
        let mut stream = pin!(self.api.log_stream(self.pod, &self.params(follow)).await?);
        let (mut collector, mut samples) = (
            Collector::new(self.grammar.clone(), &self.plan.metrics),
            Vec::new(),
        );
        let mut due = Instant::now() + INTERVAL;
        loop {
            match timeout_at(due, stream.fill_buf()).await {
                Ok(Ok([])) => break,
                Ok(chunk) => {
                    let chunk = chunk?;
                    let length = chunk.len();
                    collector.feed(chunk, Timestamp::now(), &mut samples);
                    stream.consume_unpin(length);
                }
                Err(_) => {}
            }
            let is_due = Instant::now() >= due;
            if is_due {
                due = Instant::now() + INTERVAL;
            }
            if samples.len() >= BATCH_SAMPLES || is_due && !samples.is_empty() {
                self.store(&mut position, std::mem::take(&mut samples), None)
                    .await?;
            }
        }
        collector.finish(Timestamp::now(), &mut samples);
        let notes = collector.notes();
        self.store(
            &mut position,
            samples,
            Some(AttemptEnd {
                notes,
                ..AttemptEnd::default()
            }),
        )
        .await
    }

    async fn store(
        &self,
        position: &mut u64,
        samples: Vec<Sample>,
        end: Option<AttemptEnd>,
    ) -> Result<(), Error> {
        let first = *position;
        *position += samples.len() as u64;
        let report = Report {
            trial_uid: self.family.uid(),
            attempt: self.attempt.clone(),
            first,
            samples,
            end,
        };
        self.pods.store(self.family, report).await
    }
}
