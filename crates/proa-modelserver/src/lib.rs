//! `proa serve`: one model behind V1 and V2 REST and V2 gRPC, on one port.
//!
//! Invariants:
//! - A cheap request stays on the thread that read it, and nothing else blocks that thread.
//! - Bodies and waiting requests are bounded, and a request past a bound is refused at once.

mod cells;
mod grpc;
mod infer;
mod listen;
mod options;
mod raw;
mod reply;
mod rest;
mod served;
mod tensors;
mod v1;
mod v2;

mod proto {
    tonic::include_proto!("inference");
}

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use options::Options;
use proa_predict::{Error, Fault, Model, Settings};
use served::Served;

/// Serves until SIGTERM or SIGINT. Call it outside any Tokio runtime.
pub fn run(options: Options) -> Result<(), Error> {
    let failed = |error| {
        Error::new(
            Fault::Failure,
            format!("cannot serve on {}: {error}", options.listen),
        )
        .with_help("choose another address with --listen; port 0 takes a free one")
    };
    let listener = TcpListener::bind(options.listen).map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    let settings = Settings {
        name: options.name.unwrap_or_else(|| name_of(&options.model)),
        format: options.format,
        workers: options.workers.map(usize::from),
        max_batch_size: options.max_batch_size.map(|rows| rows as usize),
        timeout: Some(Duration::from_secs(options.timeout.into())),
        max_latency: options
            .max_latency
            .map(|millis| Duration::from_millis(millis.into())),
    };
    let model = Model::open(&options.model, &settings)?;
    let served = Arc::new(Served::new(model, settings.name, options.alias));
    let announce = || {
        tracing::info!("POST to http://{address}/v1/models/{}:predict", served.name);
        writeln!(std::io::stdout(), "http://{address}").ok();
    };
    listen::serve(listener, &served, announce).map_err(failed)
}

fn name_of(model: &Path) -> String {
    let whole = std::fs::canonicalize(model)
        .ok()
        .filter(|path| path.is_dir());
    let name = whole.as_deref().map_or(model.file_stem(), Path::file_name);
    name.map_or("model".into(), |name| name.to_string_lossy().into_owned())
}
