//! What a gateway and its controller tell each other.
//!
//! The gateway posts a [`Report`]. The answer is a [`Table`], as soon as that differs from the one
//! that the report has seen, or else after the wait that the report asks for. Gateways outlive an
//! upgrade of their controller, so fields may only be added.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::LogMode;

/// Where a gateway posts, below `/proa/v1/gateways/`, is its Pod's UID.
pub const PATH: &str = "/proa/v1/gateways";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Table {
    /// Changes whenever anything else does.
    pub version: String,
    pub namespace: String,
    /// The InferenceService or ModelEndpoint.
    pub name: String,
    /// For the first listener, which clients call.
    pub entry: Route,
    /// For the second listener, which passes a transformer by.
    pub predictor: Route,
    pub pools: Vec<Pool>,
}

/// With no share, requests get 503 at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Route {
    /// A pool's name and its percentage.
    pub shares: Vec<(String, u32)>,
    pub mirror: Option<String>,
}

/// The replicas of one revision, or the gateway of one InferenceService.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub name: String,
    /// `predictor` or `transformer`.
    pub component: String,
    /// The ready replicas, as `IP:PORT`. With none, requests wait for one.
    pub addresses: Vec<String>,
    /// A Service over the same replicas, for when the controller is away and no address answers.
    pub fallback: Option<String>,
    /// What the path `/v1/predict` becomes.
    pub predict_path: String,
    /// The most requests at once for one replica. Zero means any number.
    pub concurrency: u32,
    /// For a whole request, with its wait for a replica.
    pub timeout_seconds: u32,
    pub scaling: Option<Scaling>,
    pub logger: Option<PayloadLogger>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scaling {
    pub metric: Load,
    /// The load that one replica should have.
    pub target: f64,
    /// Load is averaged over this time, and is zero once this time has passed without a request.
    pub window_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Load {
    Concurrency,
    Rps,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PayloadLogger {
    pub url: String,
    pub mode: LogMode,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The version of the table in force.
    pub seen: Option<String>,
    pub wait_millis: u32,
    /// For each pool with `scaling`.
    pub demand: BTreeMap<String, Demand>,
    /// Pools that have left the table and still have requests.
    pub draining: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Demand {
    /// The replicas that this gateway's load needs. The controller adds the gateways' up, and
    /// rounds up. It is above zero while a request waits or the window holds one.
    pub replicas: f64,
    /// The pool has been watched for a whole window, so replicas may be taken away.
    pub is_settled: bool,
}
