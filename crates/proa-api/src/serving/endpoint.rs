//! A ModelEndpoint: one address that shares its requests among InferenceServices.

use super::Condition;
use crate::declare::record;

record!(
    #[derive(kube_derive::CustomResource)]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(group = "proa.dev", version = "v1", kind = "ModelEndpoint", namespaced)]
    #[kube(status = "ModelEndpointStatus", derive = "Default", derive = "PartialEq")]
    ModelEndpointSpec {
        /// Their weights total 100.
        destinations: Vec<Destination>,
        /// An InferenceService that gets a copy of each request, and whose answers are dropped.
        mirror: Option<String>,
    }
);

record!(Destination {
    /// An InferenceService of the same namespace.
    service: String,
    weight: u32,
});

record!(ModelEndpointStatus {
    observed_generation: i64,
    url: Option<String>,
    conditions: Vec<Condition>,
    /// The rule in force, which changes only once all of the next one's services are ready.
    active: Option<ModelEndpointSpec>,
});
