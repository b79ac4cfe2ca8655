//! Removes what is no longer needed: the files of deleted runs, and the TaskRuns of old ones.

use std::error::Error;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use proa_api::pipelines::{Run, TaskRun};
use proa_artifacts::Key;
use proa_control::Pages;
use proa_records::history::RunRecord;
use tokio::time::{Instant, timeout};

use crate::{Context, names};

/// How long a finished run's steps stay as objects. The records keep them for good.
const OBJECT_SECONDS: i64 = 3600;
const PERIOD: Duration = Duration::from_secs(600);
/// While a deleted run's Pods are stopping.
const SHORT_PERIOD: Duration = Duration::from_secs(1);

type Fault = Box<dyn Error + Send + Sync>;

pub async fn run(cx: &Context) {
    let mut tidied: Option<Instant> = None;
    let mut pause = PERIOD;
    loop {
        // The first call comes once the Runs are listed.
        let _ = timeout(pause, cx.run_deleted.notified()).await;
        pause = match remove_files(cx).await {
            Ok(true) => PERIOD,
            Ok(false) => SHORT_PERIOD,
            Err(error) => {
                tracing::warn!("could not remove the files of a deleted run: {error}");
                PERIOD
            }
        };
        if tidied.is_none_or(|last| last.elapsed() >= PERIOD) {
            if let Err(error) = tidy(cx, tidied.is_some()).await {
                tracing::warn!("could not remove old TaskRuns: {error}");
            }
            tidied = Some(Instant::now());
        }
    }
}

/// Says whether all is done. One run that fails does not hold the others up.
async fn remove_files(cx: &Context) -> Result<bool, Fault> {
    let mut result = Ok(true);
    for record in cx.history.unneeded_runs().await? {
        match remove_folder(cx, record).await {
            Ok(true) => {}
            unfinished => result = result.and(unfinished),
        }
    }
    result
}

async fn remove_folder(cx: &Context, record: RunRecord) -> Result<bool, Fault> {
    if let Some(folder) = record.folder.as_ref().filter(|_| record.owns_folder) {
        let pods = Api::<Pod>::namespaced(cx.client.clone(), &record.namespace);
        let stopping = pods.list_metadata(&of_run(&record).limit(1)).await?;
        if !stopping.items.is_empty() {
            return Ok(false);
        }
        cx.site.store().remove(&Key::new(folder)?).await?;
    }
    cx.history.note_files_removed(record.uid).await?;
    Ok(true)
}

/// Blobs wait for a later call, by when every live run and schedule has said what it uses.
async fn tidy(cx: &Context, with_blobs: bool) -> Result<(), Fault> {
    for record in cx.history.runs_with_old_objects(OBJECT_SECONDS).await? {
        let runs = Api::<Run>::namespaced(cx.client.clone(), &record.namespace);
        let is_retried =
            |run: Run| run.uid().as_ref() == Some(&record.uid) && !run.phase().is_final();
        if !runs.get_opt(&record.name).await?.is_some_and(is_retried) {
            remove_objects(cx, &record).await?;
            cx.history.note_objects_removed(record.uid).await?;
        }
    }
    if with_blobs {
        cx.history.remove_unused_blobs().await?;
    }
    Ok(())
}

/// Only finished ones, since the run may be retried meanwhile.
async fn remove_objects(cx: &Context, record: &RunRecord) -> kube::Result<()> {
    let tasks = Api::<TaskRun>::namespaced(cx.client.clone(), &record.namespace);
    let mut pages = Pages::new(&tasks, of_run(record));
    while let Some(page) = pages.next_page().await? {
        let is_over = |task: &&TaskRun| task.status.as_ref().is_some_and(|is| is.phase.is_final());
        for task in page.iter().filter(is_over) {
            let params = DeleteParams::background();
            proa_control::delete(&cx.client, tasks.resource_url(), &task.metadata, params).await?;
        }
    }
    Ok(())
}

fn of_run(record: &RunRecord) -> ListParams {
    names::children(&record.name, &record.uid)
}
