//! `KubeSchedulerConfiguration`, as it is written.

use proa_placement::ExtensionPoint;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

macro_rules! section {
    ($name:ident { $($field:ident: $kind:ty),* $(,)? }) => {
        #[derive(Default, Deserialize, JsonSchema, PartialEq)]
        #[serde(default, rename_all = "camelCase")]
        pub(super) struct $name { $(pub $field: $kind,)* }
    };
}

section!(File {
    api_version: String,
    kind: String,
    parallelism: Option<u32>,
    leader_election: LeaderElection,
    client_connection: ClientConnection,
    enable_profiling: bool,
    enable_contention_profiling: bool,
    percentage_of_nodes_to_score: Option<u32>,
    pod_initial_backoff_seconds: Option<u32>,
    pod_max_backoff_seconds: Option<u32>,
    profiles: Vec<Profile>,
    extenders: Vec<Value>,
    delay_cache_until_active: bool,
});

section!(LeaderElection {
    leader_elect: Option<bool>,
    lease_duration: Option<String>,
    renew_deadline: Option<String>,
    retry_period: Option<String>,
    resource_lock: Option<String>,
    resource_name: String,
    resource_namespace: String,
});

section!(ClientConnection {
    kubeconfig: String,
    accept_content_types: String,
    content_type: String,
    qps: f64,
    burst: u32,
});

section!(Profile {
    scheduler_name: Option<String>,
    percentage_of_nodes_to_score: Option<u32>,
    plugins: Plugins,
    plugin_config: Vec<PluginConfig>,
});

section!(Plugins {
    multi_point: PluginSet,
    pre_enqueue: PluginSet,
    queue_sort: PluginSet,
    pre_filter: PluginSet,
    filter: PluginSet,
    post_filter: PluginSet,
    pre_score: PluginSet,
    score: PluginSet,
    reserve: PluginSet,
    permit: PluginSet,
    pre_bind: PluginSet,
    bind: PluginSet,
    post_bind: PluginSet,
});

section!(PluginSet {
    enabled: Vec<Entry>,
    disabled: Vec<Entry>,
});

section!(Entry {
    name: String,
    weight: u32,
});

section!(PluginConfig {
    name: String,
    args: Map<String, Value>,
});

impl Plugins {
    /// Each with its field's name.
    pub fn points(&self) -> [(ExtensionPoint, &'static str, &PluginSet); 12] {
        use ExtensionPoint::*;
        [
            (PreEnqueue, "preEnqueue", &self.pre_enqueue),
            (QueueSort, "queueSort", &self.queue_sort),
            (PreFilter, "preFilter", &self.pre_filter),
            (Filter, "filter", &self.filter),
            (PostFilter, "postFilter", &self.post_filter),
            (PreScore, "preScore", &self.pre_score),
            (Score, "score", &self.score),
            (Reserve, "reserve", &self.reserve),
            (Permit, "permit", &self.permit),
            (PreBind, "preBind", &self.pre_bind),
            (Bind, "bind", &self.bind),
            (PostBind, "postBind", &self.post_bind),
        ]
    }
}

impl PluginSet {
    pub fn disables(&self, name: &str) -> bool {
        self.disabled
            .iter()
            .any(|entry| entry.name == "*" || entry.name == name)
    }
}
