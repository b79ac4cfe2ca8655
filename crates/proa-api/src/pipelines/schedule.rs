//! A Schedule: a Run that is started again and again.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::RunSpec;
use crate::declare::record;

record!(
    #[derive(kube_derive::CustomResource)]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(group = "proa.dev", version = "v1", kind = "Schedule", namespaced)]
    #[kube(status = "ScheduleStatus", derive = "Default", derive = "PartialEq")]
    ScheduleSpec {
        /// As Kubeflow reads it: the first field is the second.
        cron: Option<String>,
        interval_seconds: Option<u64>,
        /// An IANA name. The default is UTC.
        time_zone: Option<String>,
        start_time: Option<Time>,
        end_time: Option<Time>,
        /// The most runs at once. The default is one.
        max_concurrency: Option<u32>,
        /// Of several firings that were missed, only the last is made up.
        no_catchup: bool,
        suspend: bool,
        run: RunSpec,
        run_labels: BTreeMap<String, String>,
    }
);

record!(ScheduleStatus {
    observed_generation: i64,
    /// How many runs it has started.
    runs: u64,
    last_run: Option<String>,
    /// Its runs that had not ended when it last looked.
    active_runs: Vec<String>,
    /// Every firing up to this moment has been made or passed over.
    settled_time: Option<Time>,
    time_zone: String,
    next_times: Vec<Time>,
    message: String,
});
