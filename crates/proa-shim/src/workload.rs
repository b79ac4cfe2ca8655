//! What the engine asks of a shim. It holds secrets, so it never touches a disk.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::OsText;

#[derive(Clone, Serialize, Deserialize)]
pub struct Workload {
    /// Unique for all time. Every process gets it as `PROA_POD_UID`.
    pub id: String,
    /// Holds the journal and the logs.
    pub folder: OsText,
    /// Init containers and sidecars first, in the order in which they start.
    pub containers: Vec<Container>,
    pub restart: Restart,
    /// After this many restarts in all, sidecars' aside, a failure is final.
    pub restart_limit: Option<u32>,
    /// Between SIGTERM and SIGKILL, unless a `Stop` says otherwise.
    pub grace: Duration,
    pub memo: Memo,
}

/// Kept in the journal for the next engine. The shim does not read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memo {
    pub gpus: Vec<String>,
    /// Where the host sees the file or folder that metrics are read from.
    pub metrics_file: Option<OsText>,
    /// Of the container that has a file plan.
    #[serde(default)]
    pub sight: Option<Sight>,
}

/// Where the host sees a container's files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sight {
    pub directory: OsText,
    pub mounts: Vec<Mount>,
    /// The layers whose new files belong in the host's folder.
    pub kept_layers: Vec<Layer>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Container {
    pub name: String,
    pub role: Role,
    /// The program is looked up in the `PATH` of `env`.
    pub argv: Vec<OsText>,
    pub env: Vec<(OsText, OsText)>,
    /// The working folder, as the container sees it.
    pub directory: OsText,
    /// With any, the container runs in a view of its own: see [`crate::views_work`].
    pub mounts: Vec<Mount>,
    /// These need a view too.
    pub layers: Vec<Layer>,
    /// Host folders that stay real and visible, whatever is mounted above them.
    pub keep: Vec<OsText>,
    /// A host file to remove before a restart, so that attempts do not mix.
    pub discard: Option<OsText>,
    /// Set if a [`Server`](crate::Server) may fork it: the part of `env` that the server lacks.
    pub late_env: Option<Vec<(OsText, OsText)>>,
    /// At most one for each purpose.
    #[serde(default)]
    pub probes: Vec<Probe>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Probe {
    pub purpose: Purpose,
    pub action: Action,
    pub delay: Duration,
    pub period: Duration,
    pub timeout: Duration,
    /// How many in a row make it pass.
    pub successes: u32,
    /// How many in a row make it fail.
    pub failures: u32,
    /// Between SIGTERM and SIGKILL, when its failure stops the container.
    pub grace: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Startup,
    Readiness,
    Liveness,
}

impl Purpose {
    pub fn name(self) -> &'static str {
        match self {
            Purpose::Startup => "startup",
            Purpose::Readiness => "readiness",
            Purpose::Liveness => "liveness",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Action {
    /// Runs as its container does, and must exit with 0.
    Exec(Vec<OsText>),
    /// To a port of 127.0.0.1.
    Connect {
        port: u16,
        /// A whole HTTP request, whose answer then decides.
        request: Option<String>,
        /// The complaint when nothing listens.
        if_closed: String,
    },
}

impl Container {
    pub fn has_view(&self) -> bool {
        !self.mounts.is_empty() || !self.layers.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// Must succeed before the next container starts.
    Init,
    /// Starts in its turn, always restarts, and is stopped after the others.
    Sidecar,
    Main,
    /// A main container that serves container `of`. It is dismissed when that
    /// one has failed, or `patience` after it has succeeded.
    Collector {
        of: usize,
        patience: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Restart {
    Never,
    OnFailure,
    Always,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    /// An existing file or folder of the host.
    pub source: OsText,
    /// Absolute, and without `..`.
    pub target: OsText,
    pub read_only: bool,
}

/// Shows the host's folder `target` with its entries, but puts new ones in `source`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub source: OsText,
    /// Without links.
    pub target: OsText,
    /// The paths of the host's entries that are not shown.
    pub hidden: Vec<OsText>,
}

/// The mode of the empty files and folders on which a layer shows the host's entries.
pub(crate) const MOUNT_POINT: u32 = 0o1700;

/// Whether an entry of a layer's source only stood for one of the host's.
pub fn is_mount_point(path: &Path) -> bool {
    let found = path.symlink_metadata();
    found.is_ok_and(|found| found.mode() & 0o1777 == MOUNT_POINT)
}

/// Ends the workload. A later one can only shorten the grace period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub reason: String,
    pub grace: Duration,
}
