//! One Schedule, for as long as it exists.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use proa_api::keys;
use proa_api::pipelines::{Run, Schedule, ScheduleStatus};
use proa_control::{child_meta, error_text, is_status, now, retrying, set_status};
use proa_records::history::{Shelf, digest};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::calendar::{Calendar, DEFAULT_ZONE};
use crate::{Context, answered, labels, library, names, shortened};

const SHOWN_FIRINGS: usize = 5;
/// The clock that timers use stands still while a laptop sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(20);
const WHILE_FULL: Duration = Duration::from_millis(500);
/// Between runs that are made up.
const SHORTEST_SLEEP: Duration = Duration::from_millis(50);

pub async fn run(cx: Arc<Context>, mut view: watch::Receiver<Arc<Schedule>>) {
    // Only this worker writes it, so its own copy is the newest.
    let mut status = view.borrow().status.clone().unwrap_or_default();
    let mut written = status.clone();
    loop {
        let schedule = view.borrow_and_update().clone();
        let pause = advance(&cx, &schedule, &mut status).await;
        if status != written {
            let write = || set_status(&cx.client, &*schedule, &status);
            if let Err(error) = answered("write a schedule's status", write).await {
                tracing::warn!("a schedule's status was refused: {error}");
            }
            written.clone_from(&status);
        }
        sleep(pause.min(SHORTEST_SLEEP)).await;
        let _ = timeout(pause.saturating_sub(SHORTEST_SLEEP), view.changed()).await;
    }
}

/// Fires once if that is due, and says when to look again.
async fn advance(cx: &Context, schedule: &Schedule, status: &mut ScheduleStatus) -> Duration {
    let (spec, generation) = (&schedule.spec, schedule.metadata.generation.unwrap_or(1));
    if status.observed_generation != generation {
        let (uid, blobs) = (
            schedule.uid().unwrap_or_default(),
            library::digests(&spec.run),
        );
        retrying("record a schedule", || {
            cx.history.use_blobs(uid.clone(), blobs.clone())
        })
        .await;
        status.settled_time = (generation > 1).then(now);
        status.observed_generation = generation;
        status.message.clear();
    }
    status.time_zone = spec.time_zone.as_deref().unwrap_or(DEFAULT_ZONE).into();
    status.next_times.clear();
    let created = schedule
        .creation_timestamp()
        .map(|time| time.0)
        .unwrap_or_default();
    let calendar = match Calendar::new(spec, created) {
        Ok(_) if spec.suspend || schedule.metadata.deletion_timestamp.is_some() => {
            return LONGEST_SLEEP;
        }
        Ok(calendar) => calendar,
        Err(problems) => {
            status.message = problems.to_string();
            return LONGEST_SLEEP;
        }
    };
    let upcoming = |status: &ScheduleStatus| {
        let settled = status
            .settled_time
            .as_ref()
            .map_or(calendar.start, |time| time.0);
        let first = calendar.first_after(settled)?;
        let last = spec
            .no_catchup
            .then(|| calendar.last_until(Timestamp::now()))
            .flatten();
        Some(last.map_or(first, |last| last.max(first)))
    };
    let mut is_full = false;
    if let Some(due) = upcoming(status).filter(|due| *due <= Timestamp::now()) {
        is_full = !has_room(cx, schedule, status).await;
        if !is_full {
            fire(cx, schedule, status, due).await;
        }
    }
    let firings = std::iter::successors(upcoming(status), |last| calendar.first_after(*last));
    status.next_times = firings.take(SHOWN_FIRINGS).map(Time).collect();
    match status.next_times.first() {
        _ if is_full => WHILE_FULL,
        None => LONGEST_SLEEP,
        Some(next) => {
            let left = Duration::try_from(Timestamp::now().duration_until(next.0));
            left.unwrap_or(SHORTEST_SLEEP).min(LONGEST_SLEEP)
        }
    }
}

async fn has_room(cx: &Context, schedule: &Schedule, status: &mut ScheduleStatus) -> bool {
    let runs = runs(cx, schedule);
    for name in std::mem::take(&mut status.active_runs) {
        let found = answered("read a run", || runs.get_opt(&name)).await;
        if found.is_ok_and(|run| run.is_some_and(|run| !run.phase().is_final())) {
            status.active_runs.push(name);
        }
    }
    status.active_runs.len() < schedule.spec.max_concurrency.unwrap_or(1) as usize
}

/// A firing whose run is refused is passed over, and the status says why.
async fn fire(cx: &Context, schedule: &Schedule, status: &mut ScheduleStatus, due: Timestamp) {
    let (runs, run) = (
        runs(cx, schedule),
        wanted(cx, schedule, status.runs + 1, due).await,
    );
    let create = || async {
        match runs.create(&PostParams::default(), &run).await {
            Err(error) if !is_status(&error, 409) => Err(error),
            _ => Ok(()),
        }
    };
    status.message = match answered("start a scheduled run", create).await {
        Err(error) => shortened(
            &format!("the run of {due} was refused: {}", error_text(&error)),
            2048,
        ),
        Ok(()) => {
            status.runs += 1;
            status.last_run = Some(run.name_any());
            status.active_runs.push(run.name_any());
            String::new()
        }
    };
    status.settled_time = Some(Time(due));
}

async fn wanted(cx: &Context, schedule: &Schedule, index: u64, due: Timestamp) -> Run {
    let (name, uid) = (schedule.name_any(), schedule.uid().unwrap_or_default());
    // The hash tells apart schedules that had the same name.
    let (word, hash) = (names::word(&name, 36, "run"), digest(&uid));
    let run_name = format!(
        "{word}-{}-{}",
        &hash[hash.len() - 4..],
        due.strftime("%Y%m%d-%H%M%S")
    );
    let mut run = Run::new(&run_name, schedule.spec.run.clone());
    run.metadata = child_meta(schedule, run_name);
    run.metadata.owner_references = None;
    run.spec.scheduled_time = Some(Time(due));
    let mut own = schedule.spec.run_labels.clone();
    if !own.contains_key(labels::VERSION)
        && let Some(id) = own.get(labels::PIPELINE)
    {
        let newest = || async {
            match cx.history.entry(Shelf::Pipeline, id.clone()).await? {
                // Whoever may write a schedule can write its labels.
                Some(pipeline)
                    if Some(&pipeline.namespace) == schedule.metadata.namespace.as_ref() =>
                {
                    cx.history.current_version(&pipeline).await
                }
                _ => Ok(None),
            }
        };
        if let Some(version) = retrying("read a pipeline's version", newest).await {
            (run.spec.pipeline, run.spec.pipeline_digest) = (None, version.digest);
            own.insert(labels::VERSION.into(), version.id);
        }
    }
    own.extend([
        (keys::SCHEDULE_LABEL.into(), name),
        (labels::SCHEDULE_UID.into(), uid),
        (labels::INDEX.into(), index.to_string()),
    ]);
    run.metadata.labels = Some(own);
    run
}

fn runs(cx: &Context, schedule: &Schedule) -> Api<Run> {
    Api::namespaced(cx.client.clone(), &schedule.namespace().unwrap_or_default())
}
