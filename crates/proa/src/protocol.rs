//! What commands and the engine say to each other, beyond Kubernetes' API.
//!
//! These routes are served on the Unix socket only. `HELLO` and `STOP` never change, so
//! that any release can recognise and stop any other's engine.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// Rises when a command could no longer work with an older engine.
pub const VERSION: u32 = 1;

pub const HELLO: &str = "/proa/hello";
pub const STOP: &str = "/proa/stop";
/// Takes a `Caller`, and gives an id for the annotation that names it.
pub const CALLERS: &str = "/proa/callers";
/// Takes a Pod's UID, and gives the scheduler's `Why`, or null.
pub const WHY: &str = "/proa/why";
/// Gives the [`Entrance`], and changes nothing.
pub const ENTRANCE: &str = "/proa/entrance";
/// Takes a `Caller` for work that names none, keeps the engine up, and gives an [`Entrance`].
pub const OPEN: &str = "/proa/open";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hello {
    pub protocol: u32,
    pub version: String,
    pub pid: u32,
    pub is_foreground: bool,
    pub is_busy: bool,
}

/// How other programs reach the API. The one address speaks both HTTP and TLS.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entrance {
    pub address: SocketAddr,
    /// Katib's gRPC service for metrics.
    pub db_manager: SocketAddr,
    pub token: String,
    /// New at each start, since an open tab goes on sending it to whoever has the port next.
    pub page_token: String,
    /// PEM.
    pub certificate: String,
}
