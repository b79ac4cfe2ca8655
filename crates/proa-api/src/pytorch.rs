//! A PyTorchJob of Kubeflow's training operator, which `k8s-openapi` lacks.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Map, Value};

use crate::declare::record;
use crate::katib::Conditions;

pub const API_VERSION: &str = "kubeflow.org/v1";
/// In the order of their ranks.
pub const ROLES: [&str; 2] = ["Master", "Worker"];
pub const NAME_LABEL: &str = "training.kubeflow.org/job-name";
pub const INDEX_LABEL: &str = "training.kubeflow.org/replica-index";

record!(PyTorchJobSpec {
    run_policy: RunPolicy,
    elastic_policy: Map<String, Value>,
    pytorch_replica_specs: std::collections::BTreeMap<String, ReplicaSpec>,
    nproc_per_node: String,
});

record!(RunPolicy {
    clean_pod_policy: String,
    ttl_seconds_after_finished: Option<i32>,
    active_deadline_seconds: Option<i64>,
    backoff_limit: Option<i32>,
    scheduling_policy: Map<String, Value>,
    suspend: bool,
    managed_by: String,
});

record!(ReplicaSpec {
    replicas: Option<i32>,
    restart_policy: String,
    template: PodTemplateSpec,
});

record!(PyTorchJobStatus {
    conditions: Conditions,
    replica_statuses: std::collections::BTreeMap<String, ReplicaStatus>,
    start_time: Option<Time>,
    completion_time: Option<Time>,
    last_reconcile_time: Option<Time>,
});

record!(ReplicaStatus {
    active: u32,
    succeeded: u32,
    failed: u32,
    selector: String,
});

/// The labels that the operator gives a replica's Pod.
pub fn labels(job: &str, role: &str, index: u32) -> impl Iterator<Item = (&'static str, String)> {
    let all = [
        (
            "training.kubeflow.org/operator-name",
            "pytorchjob-controller".into(),
        ),
        (NAME_LABEL, job.into()),
        ("training.kubeflow.org/replica-type", role.to_lowercase()),
        (INDEX_LABEL, index.to_string()),
    ];
    let master = (role == ROLES[0]).then(|| ("training.kubeflow.org/job-role", "master".into()));
    all.into_iter().chain(master)
}
