//! A Run: one execution of a pipeline.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::Value;

use super::{TaskPhase, TaskRunStatus};
use crate::declare::{record, words};

record!(
    #[derive(kube_derive::CustomResource)]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(group = "proa.dev", version = "v1", kind = "Run", namespaced)]
    #[kube(status = "RunStatus", derive = "Default", derive = "PartialEq")]
    RunSpec {
        /// The text of a compiled pipeline. Admission stores it, and leaves `pipelineDigest`.
        pipeline: Option<String>,
        pipeline_digest: String,
        parameters: BTreeMap<String, Value>,
        /// The digests of parameters that admission found too large for an object.
        large_parameters: BTreeMap<String, String>,
        /// No step takes its result from an earlier run.
        no_cache: bool,
        service_account_name: Option<String>,
        /// Where artifacts go, in place of the pipeline's own root.
        pipeline_root: Option<String>,
        display_name: Option<String>,
        scheduled_time: Option<Time>,
        /// Raising it starts a finished run again, keeping the steps that succeeded.
        retries: u32,
        /// The paths of steps that this retry does not keep.
        rerun: Vec<String>,
    }
);

words!(
    #[derive(Default)]
    RunPhase {
        #[default]
        Pending,
        Running,
        Succeeded,
        Failed,
        Cancelled,
    }
);

record!(RunStatus {
    phase: RunPhase,
    /// The value of `spec.retries` that the rest describes.
    retries: u32,
    pipeline_name: String,
    message: String,
    start_time: Option<Time>,
    completion_time: Option<Time>,
    steps: StepCounts,
    /// Parameters by value, and artifacts by URI.
    outputs: BTreeMap<String, Value>,
    /// The digests of outputs that are too large for an object.
    large_outputs: BTreeMap<String, String>,
    /// The first few claims that its steps made or mounted.
    claims: Vec<String>,
    notices: Vec<String>,
});

record!(
    #[derive(Copy)]
    StepCounts {
        running: u64,
        /// Includes `cached`.
        succeeded: u64,
        cached: u64,
        failed: u64,
        skipped: u64,
        cancelled: u64,
    }
);

impl StepCounts {
    pub fn add(&mut self, step: &TaskRunStatus) {
        self.cached += u64::from(step.cached);
        *match step.phase {
            TaskPhase::Pending | TaskPhase::Running => &mut self.running,
            TaskPhase::Succeeded => &mut self.succeeded,
            TaskPhase::Failed => &mut self.failed,
            TaskPhase::Skipped => &mut self.skipped,
            TaskPhase::Cancelled => &mut self.cancelled,
        } += 1;
    }
}

impl RunPhase {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

impl Run {
    /// A retry is pending until the controller has taken it up.
    pub fn phase(&self) -> RunPhase {
        let current = |status: &&RunStatus| status.retries == self.spec.retries;
        let status = self.status.as_ref().filter(current);
        status.map_or(RunPhase::Pending, |status| status.phase)
    }
}
