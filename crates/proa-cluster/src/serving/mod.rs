//! A cluster as a place for models: the controllers' [`pods`], and the [`registry`].

mod pods;
mod registry;

use std::path::PathBuf;

use serde_json::Value;

pub use pods::Cluster;
pub use registry::{Desk, with_token_in_path};

#[derive(Clone, Debug, clap::Args)]
pub struct ServingOptions {
    /// Merlin's environments file
    #[arg(long)]
    environments: Option<PathBuf>,
    /// What `[serving]` holds on one machine, as JSON
    #[arg(long, default_value = "null", value_parser = |text: &str| text.parse::<Value>())]
    serving_settings: Value,
    /// The image of a model that needs Python and names none
    #[arg(long, default_value = "python:3.11-slim")]
    pub python_image: String,
}
