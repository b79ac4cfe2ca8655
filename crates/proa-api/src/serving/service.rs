//! KServe's InferenceService, as far as proa reads it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::Value;

use crate::declare::{record, words};

record!(
    #[derive(kube_derive::CustomResource)]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(group = "serving.kserve.io", version = "v1beta1")]
    #[kube(kind = "InferenceService", namespaced, status = "InferenceServiceStatus")]
    #[kube(derive = "Default", derive = "PartialEq")]
    InferenceServiceSpec {
        predictor: Component,
        transformer: Option<Component>,
        /// Further predictors, each with a share of the first one's traffic.
        canary: Vec<Canary>,
        explainer: Option<Unsupported>,
    }
);

/// Known to KServe, and refused by name.
pub type Unsupported = serde_json::Map<String, Value>;

record!(Canary {
    traffic_percent: u32,
    predictor: Component,
});

record!(
    /// A predictor or a transformer.
    Component {
        name: Option<String>,
        model: Option<Model>,
        sklearn: Option<Model>,
        xgboost: Option<Model>,
        lightgbm: Option<Model>,
        onnx: Option<Model>,
        tensorflow: Option<Unsupported>,
        pytorch: Option<Unsupported>,
        triton: Option<Unsupported>,
        huggingface: Option<Unsupported>,
        pmml: Option<Unsupported>,
        paddle: Option<Unsupported>,
        #[schemars(with = "Vec<core::Container>")]
        containers: Vec<Value>,

        min_replicas: Option<u32>,
        max_replicas: Option<u32>,
        scale_metric: Option<ScaleMetric>,
        scale_target: Option<f64>,
        container_concurrency: u32,
        /// Seconds for one request.
        timeout: Option<u32>,
        canary_traffic_percent: Option<u32>,
        logger: Option<Logger>,
        batcher: Option<Batcher>,
        labels: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,

        #[schemars(with = "Option<core::Affinity>")]
        affinity: Option<Value>,
        automount_service_account_token: Option<bool>,
        #[schemars(with = "Vec<core::LocalObjectReference>")]
        image_pull_secrets: Vec<Value>,
        #[schemars(with = "Vec<core::Container>")]
        init_containers: Vec<Value>,
        node_selector: BTreeMap<String, String>,
        priority_class_name: Option<String>,
        runtime_class_name: Option<String>,
        scheduler_name: Option<String>,
        #[schemars(with = "Option<core::PodSecurityContext>")]
        security_context: Option<Value>,
        service_account_name: Option<String>,
        termination_grace_period_seconds: Option<u32>,
        #[schemars(with = "Vec<core::Toleration>")]
        tolerations: Vec<Value>,
        #[schemars(with = "Vec<core::TopologySpreadConstraint>")]
        topology_spread_constraints: Vec<Value>,
        #[schemars(with = "Vec<core::Volume>")]
        volumes: Vec<Value>,
    }
);

record!(
    /// A model that proa's own server runs.
    Model {
        name: Option<String>,
        model_format: Option<ModelFormat>,
        runtime: Option<String>,
        runtime_version: Option<String>,
        storage_uri: Option<String>,
        protocol_version: Option<String>,
        /// For a model that needs Python: the image that has it.
        image: Option<String>,
        #[schemars(with = "Option<core::ResourceRequirements>")]
        resources: Option<Value>,
        #[schemars(with = "Vec<core::EnvVar>")]
        env: Vec<Value>,
        #[schemars(with = "Vec<core::EnvFromSource>")]
        env_from: Vec<Value>,
        #[schemars(with = "Vec<core::VolumeMount>")]
        volume_mounts: Vec<Value>,
    }
);

record!(ModelFormat {
    name: String,
    version: Option<String>,
});

words!(
    #[serde(rename_all = "lowercase")]
    ScaleMetric {
        Concurrency,
        Rps,
        Cpu,
        Memory
    }
);

record!(Logger {
    url: Option<String>,
    mode: Option<LogMode>,
});

words!(
    #[serde(rename_all = "lowercase")]
    LogMode {
        All,
        Request,
        Response
    }
);

record!(Batcher {
    max_batch_size: Option<u32>,
    /// Milliseconds.
    max_latency: Option<u32>,
});

record!(InferenceServiceStatus {
    observed_generation: i64,
    url: Option<String>,
    address: Option<Address>,
    conditions: Vec<Condition>,
    /// By `predictor` or `transformer`.
    components: BTreeMap<String, ComponentStatus>,
    model_status: ModelStatus,
});

record!(Address { url: String });

record!(Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Time>,
});

record!(ComponentStatus {
    url: Option<String>,
    latest_created_revision: String,
    latest_ready_revision: String,
    latest_rolledout_revision: String,
    previous_rolledout_revision: String,
    /// What the gateway is told to do. It outlasts a restart of the controller.
    traffic: Vec<RevisionTraffic>,
    replicas: u32,
    ready_replicas: u32,
});

record!(RevisionTraffic {
    revision_name: String,
    percent: u32,
    latest_revision: bool,
});

record!(ModelStatus {
    /// `UpToDate`, `InProgress`, `BlockedByFailedLoad` or `InvalidSpec`.
    transition_status: String,
    last_failure_info: Option<Failure>,
});

record!(Failure {
    /// The revision.
    location: String,
    reason: String,
    message: String,
    exit_code: Option<i32>,
});

/// Whether the condition `Ready` holds.
pub fn is_ready(conditions: &[Condition]) -> bool {
    (conditions.iter()).any(|found| found.r#type == "Ready" && found.status == "True")
}
