//! Holds cancellations back while a run is replayed.
//!
//! A cancelled step ends its loops. Told too early, the execution would never reopen the
//! iterations that an earlier engine had begun, and their exit tasks would not run.

use std::collections::HashSet;

use kube::ResourceExt;
use proa_api::pipelines::TaskRun;
use proa_control::{Pages, retrying};
use proa_dag::TaskId;

use super::Scope;
use crate::names::StepNames;

#[derive(Default)]
pub struct Replay {
    /// The paths of steps that were begun, and that the execution has not given out again.
    unreached: HashSet<String>,
    held: Vec<(TaskId, u32)>,
}

impl Replay {
    pub async fn of(scope: &Scope) -> Self {
        let mut replay = Self::default();
        if scope.has_past {
            replay.unreached = retrying("list a run's steps", || begun(scope)).await;
        }
        replay
    }

    pub fn reach(&mut self, path: &str) {
        self.unreached.remove(path);
    }

    pub fn hold(&mut self, cancelled: TaskId, epoch: u32) {
        self.held.push((cancelled, epoch));
    }

    /// What may be told now: everything, once all is reached or nothing else can go on.
    pub fn release(&mut self, is_stuck: bool) -> Vec<(TaskId, u32)> {
        match is_stuck || self.unreached.is_empty() {
            true => std::mem::take(&mut self.held),
            false => Vec::new(),
        }
    }
}

/// Exit tasks are left out, as they wait for the very outcomes that are held.
async fn begun(scope: &Scope) -> kube::Result<HashSet<String>> {
    let tasks = scope.api::<TaskRun>();
    let mut paths = HashSet::new();
    let mut pages = Pages::new(&tasks, scope.children());
    while let Some(page) = pages.next_page().await? {
        let is_current =
            |task: &TaskRun| StepNames::of(&scope.run, &task.spec.path).task_run == task.name_any();
        let begun = page
            .into_iter()
            .filter(|task| !task.spec.is_exit_task && is_current(task));
        paths.extend(begun.map(|task| task.spec.path));
    }
    Ok(paths)
}
