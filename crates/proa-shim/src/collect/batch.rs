//! What the in-pod launcher sends to proa: JSON, by `POST` to [`REPORT_PATH`].
//!
//! A batch may be sent again. Status 2xx acknowledges it, 410 says that the trial wants no
//! more, and anything else means "later".

use serde::{Deserialize, Serialize};

use super::Notes;

pub const REPORT_PATH: &str = "/proa/v1/reports";
/// The most bytes of one batch.
pub const MOST_BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    pub namespace: String,
    pub pod: String,
    pub pod_uid: String,
    /// How often the container had been started before.
    pub restarts: u32,
    /// The position of the first sample among all of this attempt's.
    pub first: u64,
    /// Time, name and value.
    pub samples: Vec<(jiff::Timestamp, String, String)>,
    /// Given with the last samples.
    pub end: Option<BatchEnd>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BatchEnd {
    pub failed: bool,
    #[serde(flatten)]
    pub notes: Notes,
}
