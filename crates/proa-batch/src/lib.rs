//! Applies a model to every row of a CSV or Parquet file.
//!
//! Each shard predicts one stretch of rows, and leaves the results in a part beside the sink. The
//! driver then reads the source again, and writes its columns and the results to the sink.
//!
//! Invariants:
//! - The sink's rows are in the source's order, and memory does not grow with their number.
//! - The sink changes at once or not at all. A shard or the driver may be killed and run again.

mod commit;
mod csv;
mod error;
mod features;
mod parquet;
mod part;
mod plan;
mod shard;
mod table;

use std::panic::UnwindSafe;
use std::path::PathBuf;

pub use error::Error;
use plan::Plan;
use proa_predict::Format;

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

pub fn shard(options: ShardOptions) -> Result<(), Error> {
    let plan = Plan::parse(&options.plan)?;
    let index = std::env::var("JOB_COMPLETION_INDEX").map_or(Ok(0), |index| index.parse());
    let index = index.ok().filter(|index| *index < plan.shards);
    let index = index.ok_or_else(|| Error::input("JOB_COMPLETION_INDEX numbers no shard"))?;
    guarded(&plan, || shard::run(&plan, index, &options))
}

pub fn commit(options: CommitOptions) -> Result<(), Error> {
    let plan = Plan::parse(&options.plan)?;
    match options.discard {
        true => commit::clear_up(&plan),
        false => guarded(&plan, || commit::run(&plan)),
    }
}

/// The Parquet reader panics on some damaged files, and on types that it does not know.
fn guarded(
    plan: &Plan,
    work: impl FnOnce() -> Result<(), Error> + UnwindSafe,
) -> Result<(), Error> {
    if !plan.source.is_parquet() && !plan.sink.is_parquet() {
        return work();
    }
    std::panic::set_hook(Box::new(|_| {}));
    std::panic::catch_unwind(work).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text
            .or(panic.downcast_ref::<&str>().copied())
            .unwrap_or_default();
        Err(Error::input(format!(
            "a Parquet file of the job cannot be read: {cause}"
        )))
    })
}
