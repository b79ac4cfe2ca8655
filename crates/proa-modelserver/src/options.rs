//! The flags of `proa serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::value_parser;
use proa_predict::Format;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A model's file, a folder that holds one model, or FILE.py:CLASS
    pub model: PathBuf,

    /// The model's name in URLs [default: the file's or folder's]
    #[arg(long)]
    pub name: Option<String>,

    /// The address for REST and gRPC; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,

    /// Refuse a model that is not of this format: xgboost, lightgbm, sklearn, onnx or python
    #[arg(long)]
    pub format: Option<Format>,

    /// Processes for a model that runs in Python [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    pub workers: Option<u16>,

    /// The most rows merged into one call of a model that runs in Python
    #[arg(long, value_name = "ROWS", value_parser = value_parser!(u32).range(1..))]
    pub max_batch_size: Option<u32>,

    /// How long a request waits for others to merge with [default: 0]
    #[arg(long, value_name = "MILLISECONDS")]
    pub max_latency: Option<u32>,

    /// How long one call of a model that runs in Python may take before its process is replaced
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = value_parser!(u32).range(1..))]
    pub timeout: u32,

    /// Another name that the model answers to
    #[arg(long, hide = true)]
    pub alias: Vec<String>,
}
