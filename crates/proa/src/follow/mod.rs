//! Follows work to its end. Progress goes to standard error, and results to standard output.

mod experiment;
pub mod logs;
mod progress;
pub mod results;
mod serving;
mod waiting;

use std::fmt::Debug;
use std::io;
use std::pin::pin;
use std::time::Duration;

use anyhow::bail;
use futures::{Stream, StreamExt};
use kube::api::{ListParams, WatchParams};
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use proa_api::keys;
use proa_api::work::{self, Ending};
use proa_control::{Change, changes, is_status};
use serde::de::DeserializeOwned;

use crate::client::Engine;
use crate::objects::{Object, SERVICES};
use logs::Reading;
pub use waiting::{ask_scheduler, has_phase, remedy, unplaced_reason, waiting_reason, why_pending};

/// How often a follower asks why work waits, which also brings back an engine that died.
const PULSE: Duration = Duration::from_millis(500);

/// Gives the final object, and whether it succeeded. Without `prints`, standard output is left alone.
pub async fn follow(
    engine: &Engine,
    object: &Object,
    prints: bool,
) -> anyhow::Result<(Object, bool)> {
    if object.kind.kind == "Experiment" {
        return experiment::follow(engine, object, prints).await;
    }
    if object.kind.kind == "Run" {
        return crate::pipelines::follow(engine, object, prints).await;
    }
    if proa_serving::KINDS.contains(&object.kind.kind) || object.kind.kind == "ModelTask" {
        return serving::follow(engine, object, prints).await;
    }
    let reading = Reading {
        follow: true,
        ..Reading::default()
    };
    let mut out: Box<dyn io::Write> = if prints {
        Box::new(Optional(io::stdout()))
    } else {
        Box::new(Optional(io::stderr()))
    };
    let (last, ()) = tokio::try_join!(
        until_ended(engine, object),
        logs::copy(engine, object, &reading, &mut out)
    )?;
    let Ending { succeeded, message } = ending(&last).expect("it has ended");
    match succeeded {
        true => note!("{} succeeded", last.title()),
        false => note!("{} failed: {}", last.title(), message.trim_end()),
    }
    Ok((last, succeeded))
}

/// Output that nobody need read: after `proa run … | head`, the exit status still tells the end.
struct Optional<W>(W);

impl<W: io::Write> io::Write for Optional<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(self.0.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(self.0.flush())
    }
}

pub fn unless_closed(written: io::Result<()>) -> io::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Waits for the end, and says why whenever the work cannot start.
pub async fn until_ended(engine: &Engine, object: &Object) -> anyhow::Result<Object> {
    require_watch(engine, &object.api(engine)).await?;
    let (mut versions, mut pulse, mut said) = (pin!(versions(engine, object)), pulse(PULSE), None);
    loop {
        tokio::select! {
            Some(version) = versions.next() => match version? {
                last if ending(&last).is_some() => return Ok(last),
                _ => {}
            },
            _ = pulse.tick() => {
                let reason = waiting_reason(engine, object).await?;
                if let Some(reason) = reason.filter(|reason| said.as_ref() != Some(reason)) {
                    note!("waiting: {reason}");
                    said = Some(reason);
                }
            }
        }
    }
}

/// Its first tick comes after `period`.
pub fn pulse(period: Duration) -> tokio::time::Interval {
    let mut pulse = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
    pulse.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    pulse
}

/// The object as it changes, then an error if it is deleted.
pub fn versions<'a>(
    engine: &Engine,
    object: &'a Object,
) -> impl Stream<Item = anyhow::Result<Object>> + use<'a> {
    let config =
        watcher::Config::default().fields(&format!("metadata.name={}", object.stored.name_any()));
    let mut is_listed = false;
    let mut next = move |change: Change<kube::api::DynamicObject>| match change {
        Change::Listed(found) | Change::Applied(found) if found.uid() == object.stored.uid() => {
            is_listed = true;
            Ok(Some(Object {
                kind: object.kind,
                stored: (*found).clone(),
            }))
        }
        Change::Relisting => {
            is_listed = false;
            Ok(None)
        }
        Change::Synced if is_listed => Ok(None),
        _ => bail!("{} was deleted", object.title()),
    };
    changes(object.api(engine), config)
        .filter_map(move |change| std::future::ready(next(change).transpose()))
}

/// How work ended, if it has.
pub fn ending(object: &Object) -> Option<Ending> {
    let kind = object.kind.kind;
    work::ending(kind, &object.stored.data).filter(|_| !SERVICES.contains(&kind))
}

/// Selects the Pods that do an object's work.
pub fn pod_selector(object: &Object) -> Option<ListParams> {
    let (all, name) = (ListParams::default(), object.stored.name_any());
    Some(match object.kind.kind {
        "Experiment" => all.labels(&format!("{}={name}", keys::EXPERIMENT_LABEL)),
        "Trial" => all.labels(&format!("{}={name}", keys::TRIAL_LABEL)),
        "Job" => all.labels(&format!(
            "batch.kubernetes.io/controller-uid={}",
            object.stored.uid()?
        )),
        "Pod" => all.fields(&format!("metadata.name={name}")),
        kind if proa_serving::KINDS.contains(&kind) => {
            let own = format!("{}={}", keys::SERVING_UID_LABEL, object.stored.uid()?);
            match kind {
                "InferenceService" => {
                    all.labels(&format!("{own},{}!=gateway", keys::COMPONENT_LABEL))
                }
                _ => all.labels(&own),
            }
        }
        _ => return None,
    })
}

/// A watch retries for ever, so a lack of the right to it is found out first.
pub async fn require_watch<K: Clone + Debug + DeserializeOwned>(
    engine: &Engine,
    api: &Api<K>,
) -> kube::Result<()> {
    if engine.is_local() {
        return Ok(());
    }
    api.list(&ListParams::default().limit(1)).await?;
    let nothing = WatchParams::default()
        .fields("metadata.name=none")
        .timeout(1);
    let mut events = pin!(api.watch(&nothing, "0").await?);
    match tokio::time::timeout(Duration::from_millis(50), events.next()).await {
        Ok(Some(Err(error))) if is_status(&error, 403) => Err(error),
        _ => Ok(()),
    }
}
