//! What differs between one machine and a cluster. Every error is a message for the user.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

pub use proa_api::serving::MODELS_FOLDER;

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Gateway,
    /// It loads a model.
    Model {
        needs_python: bool,
    },
    /// It commits a job's result.
    Driver,
}

/// The ways into a Service of a gateway.
pub struct Entrance {
    /// What the gateway binds.
    pub listen: SocketAddr,
    pub url: String,
}

/// In each method, `pod` is a Pod's template, and the work is its first container.
pub trait Site: Send + Sync + 'static {
    /// What a replica listens on.
    fn listen_ip(&self) -> IpAddr;

    /// Where others reach a Service's first port.
    fn address(&self, service: &Value) -> Option<SocketAddr>;

    fn entrance(&self, service: &Value) -> Option<Entrance>;

    /// What the Service of a gateway is annotated with.
    fn gateway_annotations(&self) -> Value;

    /// How many gateways are worth having, for a model with several replicas.
    fn most_gateways(&self) -> u32;

    /// Whether HorizontalPodAutoscalers work here.
    fn has_autoscalers(&self) -> bool;

    /// Makes proa's binary the container's program. Its arguments are already set.
    fn run_proa(&self, pod: &mut Value, program: Program);

    /// Lets the container read the model at `uri`, and gives its path there. A user's own program
    /// `needs_mount`: it must find the model in [`MODELS_FOLDER`].
    fn supply_model(
        &self,
        pod: &mut Value,
        namespace: &str,
        uri: &str,
        needs_mount: bool,
    ) -> Result<String, String>;

    /// The path of a job's source or sink that is not on a claim.
    fn table_path(&self, uri: &str) -> Result<String, String>;
}

/// Appends to a list that may be absent.
pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

/// Gives the first container a volume. `source` is such as `{"emptyDir": {}}`, and `mount` is a
/// volume mount without its name.
pub fn add_volume(pod: &mut Value, name: &str, mut source: Value, mut mount: Value) {
    (source["name"], mount["name"]) = (name.into(), name.into());
    push(&mut pod["spec"]["volumes"], source);
    push(&mut pod["spec"]["containers"][0]["volumeMounts"], mount);
}
