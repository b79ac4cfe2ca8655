//! A TaskRun: one executed step of a Run, and the values that steps pass.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Map, Value};

use crate::declare::{record, words};

record!(
    #[derive(kube_derive::CustomResource)]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(group = "proa.dev", version = "v1", kind = "TaskRun", namespaced)]
    #[kube(status = "TaskRunStatus", derive = "Default", derive = "PartialEq")]
    TaskRunSpec {
        run: String,
        /// The step's place in the pipeline, such as `for-loop-2[3]/train`.
        path: String,
        /// It runs after a failure or a cancel too.
        is_exit_task: bool,
        /// What its result will be cached under, if at all.
        cache_key: Option<String>,
    }
);

words!(
    #[derive(Default)]
    TaskPhase {
        #[default]
        Pending,
        Running,
        Succeeded,
        Failed,
        Skipped,
        Cancelled,
    }
);

record!(TaskRunStatus {
    phase: TaskPhase,
    /// Why it waits, failed or was skipped.
    message: String,
    /// How many attempts have begun.
    attempts: u32,
    /// The Pod of the last attempt. It is deleted once its log is kept.
    pod: Option<String>,
    start_time: Option<Time>,
    completion_time: Option<Time>,
    cached: bool,
    /// Where a cached result came from, or why there was none.
    cache: String,
});

impl TaskPhase {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

record!(
    /// The inputs or the outputs of a step or a pipeline.
    Values {
        parameters: BTreeMap<String, Value>,
        artifacts: BTreeMap<String, Vec<Artifact>>,
    }
);

record!(
    /// A file or a folder, or only metadata.
    Artifact {
        name: String,
        uri: String,
        /// Such as `system.Model`.
        schema_title: String,
        schema_version: String,
        metadata: Map<String, Value>,
    }
);

impl Artifact {
    /// The schema title of one whose metadata are metrics.
    pub const METRICS: &str = "system.Metrics";
}

impl Values {
    /// What was logged to the Metrics artifacts, which need not be numbers.
    pub fn metrics(&self) -> impl Iterator<Item = (&String, &Value)> {
        (self.artifacts.values().flatten())
            .filter(|artifact| artifact.schema_title == Artifact::METRICS)
            .flat_map(|artifact| &artifact.metadata)
    }

    /// Parameters by value, and artifacts by URI, as a Run's status has them.
    pub fn flattened(self) -> BTreeMap<String, Value> {
        let mut all = self.parameters;
        for (name, artifacts) in self.artifacts {
            let uris: Vec<Value> = artifacts.into_iter().map(|one| one.uri.into()).collect();
            let value = <[Value; 1]>::try_from(uris).map_or_else(Value::from, |[only]| only);
            all.entry(name).or_insert(value);
        }
        all
    }
}
