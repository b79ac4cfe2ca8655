//! Applies a model to every row of a CSV or Parquet file.

use std::path::PathBuf;

use proa_predict::Format;

/// Why a shard or a commit failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    help: Option<String>,
    is_bad_input: bool,
}

impl Error {
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// Whether the plan, the table or the model is at fault, so that trying again is useless.
    pub fn is_bad_input(&self) -> bool {
        self.is_bad_input
    }
}

/// Predicts the share of the rows that `JOB_COMPLETION_INDEX` numbers.
#[derive(Debug, clap::Args)]
pub struct ShardOptions {
    /// The model's file or folder.
    #[arg(long)]
    pub model: PathBuf,
    /// What the model is. By default, its files say.
    #[arg(long)]
    pub format: Option<Format>,
    /// The job's source, sink, number of shards and id, as JSON.
    #[arg(long)]
    pub plan: String,
}

/// Joins the shards' results into the sink.
#[derive(Debug, clap::Args)]
pub struct CommitOptions {
    /// Remove the shards' results, and leave the sink as it is.
    #[arg(long)]
    pub discard: bool,
    /// The plan that the shards were given.
    #[arg(long)]
    pub plan: String,
}

pub fn shard(_options: ShardOptions) -> Result<(), Error> {
    Err(pending())
}

pub fn commit(_options: CommitOptions) -> Result<(), Error> {
    Err(pending())
}

fn pending() -> Error {
    Error {
        message: "batch prediction is being written".into(),
        help: None,
        is_bad_input: false,
    }
}
