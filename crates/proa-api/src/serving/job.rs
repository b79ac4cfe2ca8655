//! A PredictionJob: a model applied to every row of a file.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::Value;

use super::Model;
use crate::declare::{record, words};

record!(
    #[derive(kube_derive::CustomResource)]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(group = "proa.dev", version = "v1", kind = "PredictionJob", namespaced)]
    #[kube(status = "PredictionJobStatus", derive = "Default", derive = "PartialEq")]
    PredictionJobSpec {
        /// Its `resources` are those of each shard.
        model: Model,
        source: Source,
        sink: Sink,
        shards: Option<u32>,
        #[schemars(with = "Option<core::ResourceRequirements>")]
        driver_resources: Option<Value>,
        service_account_name: Option<String>,
    }
);

record!(Source {
    uri: String,
    /// The default follows the file's name.
    format: Option<TableFormat>,
    /// The columns that the model gets. The default is those that it names, or else all.
    features: Vec<String>,
});

record!(Sink {
    uri: String,
    format: Option<TableFormat>,
    /// The default is `prediction`.
    result_column: Option<String>,
    /// The default is the type that the model gives.
    result_type: Option<ResultType>,
    /// For `Array`.
    item_type: Option<ResultType>,
    save_mode: Option<SaveMode>,
});

words!(TableFormat { Csv, Parquet });

impl TableFormat {
    /// The format that a file's name stands for.
    pub fn of_file(name: &str) -> Option<Self> {
        match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "csv" | "tsv" | "txt" => Some(Self::Csv),
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            _ => None,
        }
    }
}

words!(ResultType {
    Double,
    Float,
    Integer,
    Long,
    String,
    Array
});

words!(SaveMode {
    ErrorIfExists,
    Overwrite,
    Append,
    Ignore
});

record!(PredictionJobStatus {
    phase: Option<JobPhase>,
    message: String,
    finished_shards: u32,
    start_time: Option<Time>,
    completion_time: Option<Time>,
});

words!(JobPhase {
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled
});

impl JobPhase {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}
