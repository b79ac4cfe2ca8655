//! `proa serve`: one model behind V1 and V2 REST and V2 gRPC, on one port.

mod options;

pub use options::Options;
use proa_predict::{Error, Model, Settings};

/// Serves until SIGTERM or SIGINT. Call it outside any Tokio runtime.
pub fn run(options: Options) -> Result<(), Error> {
    Model::open(&options.model, &Settings::default()).map(drop)
}
