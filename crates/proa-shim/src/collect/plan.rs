//! What to collect from a Pod, and what comes of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Travels as JSON in the Pod annotation `proa.dev/collect`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub trial_uid: String,
    /// The container that trains.
    pub container: String,
    /// The objective first. Other names are only noted as seen.
    pub metrics: Vec<String>,
    pub source: Source,
    /// The trial may be stopped for its metrics, so they are wanted promptly.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_judged: bool,
}

impl Plan {
    /// How long to wait between two looks at the source.
    pub fn interval(&self) -> Duration {
        Duration::from_millis(match self.source {
            Source::Scrape(_) => 250,
            _ if !self.is_judged => 1000,
            Source::Events { .. } => 250,
            _ => 10,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Source {
    /// Standard output and error. Empty `filters` mean the `name=value` grammar.
    StdOut { filters: Vec<String> },
    /// A file, by its absolute path as the container sees it.
    File {
        path: String,
        format: FileFormat,
        filters: Vec<String>,
    },
    /// A folder of TensorBoard's event files, likewise.
    Events { path: String },
    /// Prometheus' text format, which the program serves.
    Scrape(Endpoint),
    /// Another container of the Pod reports over gRPC.
    Custom { collector: String },
    /// The program itself reports over gRPC.
    Push,
}

impl Source {
    /// The file or folder that is read, if any.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::File { path, .. } | Self::Events { path } => Some(path),
            _ => None,
        }
    }
}

/// A page on the Pod's own loopback address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub port: u16,
    pub path: String,
    pub headers: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileFormat {
    Text,
    Json,
}

/// One reported value, as it was printed: `nan` and free text are kept.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub name: String,
    pub value: String,
    pub time: jiff::Timestamp,
}

/// What a source held besides the wanted metrics.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Notes {
    pub other_names: Vec<String>,
    /// Text that names a wanted metric without giving it a value.
    pub near_misses: Vec<String>,
    /// Why a metric is missing, or may not be the one that was meant.
    pub warnings: Vec<String>,
}
