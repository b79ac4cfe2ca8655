//! What to collect from a Pod, and what comes of it.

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
    /// Another container of the Pod reports over gRPC.
    Custom { collector: String },
    /// The program itself reports over gRPC.
    Push,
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
