//! The Schedule controller.
//!
//! Invariants:
//! - A run's name comes from its firing, so no firing starts two.
//! - Time in which a schedule was suspended, or was written otherwise, is never made up.
//! - Runs are not owned by their schedule, and outlive it.

mod calendar;
mod macros;
mod worker;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use jiff::Timestamp;
use kube::ResourceExt;
use proa_api::pipelines::{Schedule, ScheduleSpec};
use proa_api::{FieldPath, Problems, metadata};
use proa_control::{Change, Workers};
use serde_json::json;
use tokio::sync::mpsc::Receiver;

use crate::Context;
use calendar::Calendar;
pub use macros::expand;

const MOST_CONCURRENCY: u32 = 100;

/// What is wrong with a schedule, apart from its run.
pub fn check(spec: &ScheduleSpec) -> Problems {
    let at = FieldPath::of("spec");
    let mut problems = Calendar::new(spec, Timestamp::MIN)
        .err()
        .unwrap_or_default();
    if let Some(count) = spec
        .max_concurrency
        .filter(|count| !(1..=MOST_CONCURRENCY).contains(count))
    {
        let help = format!("use from 1 to {MOST_CONCURRENCY}");
        problems.error(
            at.child("maxConcurrency"),
            format!("{count} is out of range"),
            help,
        );
    }
    if spec.run.retries != 0 || !spec.run.rerun.is_empty() || spec.run.scheduled_time.is_some() {
        let message = "`retries`, `rerun` and `scheduledTime` belong to a single run";
        problems.error(at.child("run"), message, "remove them");
    }
    let labels = metadata::check(&json!({"labels": spec.run_labels}), &FieldPath::root());
    problems.extend(labels.into_iter().map(|mut problem| {
        problem.field = problem
            .field
            .moved(&FieldPath::of("labels"), &at.child("runLabels"));
        problem
    }));
    problems
}

pub async fn control(cx: Arc<Context>, mut schedules: Receiver<Change<Schedule>>) {
    let mut workers = Workers::<String, Arc<Schedule>>::default();
    // Those that will fire again, or may; and while listing, those seen so far.
    let (mut live, mut listed) = (HashSet::new(), Some(HashSet::new()));
    loop {
        let change = tokio::select! {
            change = schedules.recv() => change,
            _ = workers.ended() => continue,
        };
        match change {
            None => return,
            Some(Change::Relisting) => listed = Some(HashSet::new()),
            Some(Change::Synced) => {
                let listed = listed.take().unwrap_or_default();
                workers.retain(|uid| listed.contains(uid));
                live.retain(|uid| listed.contains(uid));
            }
            Some(Change::Listed(schedule) | Change::Applied(schedule)) => {
                let uid = schedule.uid().unwrap_or_default();
                if let Some(listed) = &mut listed {
                    listed.insert(uid.clone());
                }
                match is_at_rest(&schedule) {
                    true => live.remove(&uid),
                    false => live.insert(uid.clone()),
                };
                if !workers.update(&uid, |known| *known = schedule.clone()) {
                    workers.start(uid, schedule, |view| worker::run(cx.clone(), view));
                }
            }
            Some(Change::Deleted(schedule)) => {
                let uid = schedule.uid().unwrap_or_default();
                workers.stop(&uid);
                live.remove(&uid);
                if let Err(error) = cx.history.use_blobs(uid, Vec::new()).await {
                    tracing::warn!("could not release a deleted schedule's pipeline: {error}");
                }
            }
        }
        (cx.has_live_schedules).store(listed.is_some() || !live.is_empty(), Ordering::Relaxed);
    }
}

fn is_at_rest(schedule: &Schedule) -> bool {
    schedule.status.as_ref().is_some_and(|status| {
        status.next_times.is_empty()
            && Some(status.observed_generation) == schedule.metadata.generation
    })
}
