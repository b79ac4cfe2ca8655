//! A ModelTask: one thing for the registry to do, such as a pipeline's step asks for.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{JobPhase, SaveMode};
use crate::declare::record;
use crate::lineage::Lineage;

record!(
    /// It has exactly one of `register`, `deploy` and `batchPredict`.
    #[derive(kube_derive::CustomResource)]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(group = "proa.dev", version = "v1", kind = "ModelTask", namespaced)]
    #[kube(status = "ModelTaskStatus", derive = "Default", derive = "PartialEq")]
    ModelTaskSpec {
        /// `NAME`, or but for `register` `NAME:VERSION`. The default is the newest version.
        model: String,
        register: Option<Register>,
        deploy: Option<Deploy>,
        batch_predict: Option<BatchPredict>,
    }
);

record!(Register {
    /// A file or a folder of proa's store.
    storage_uri: String,
    /// The default is what the file is.
    format: Option<String>,
    labels: BTreeMap<String, String>,
    /// What Python needs to load it on one machine.
    packages: Vec<String>,
    /// A pipeline's step fills it in.
    lineage: Option<Lineage>,
});

record!(Deploy {
    environment: Option<String>,
    /// The version's percentage of the model's requests. The default is 100.
    traffic: Option<u32>,
    /// Of the other versions, only the one with the most traffic keeps any.
    replace_canary: bool,
    cpu: Option<String>,
    memory: Option<String>,
    min_replicas: Option<u32>,
    max_replicas: Option<u32>,
    variables: BTreeMap<String, String>,
});

record!(BatchPredict {
    environment: Option<String>,
    source: String,
    sink: String,
    features: Vec<String>,
    result_column: Option<String>,
    save_mode: Option<SaveMode>,
    shards: Option<u32>,
    variables: BTreeMap<String, String>,
});

record!(ModelTaskStatus {
    phase: Option<JobPhase>,
    message: String,
    /// `NAME:VERSION`.
    version: String,
    /// After `deploy`: where to POST a V1 request.
    url: String,
    start_time: Option<Time>,
    completion_time: Option<Time>,
});
