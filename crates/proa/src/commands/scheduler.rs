//! `proa scheduler`.

use proa_placement::Catalog;
use proa_scheduler::{Error, Options};

use crate::exit::bad_input;
use crate::output;

pub async fn run(options: &Options) -> anyhow::Result<()> {
    output::log_to_stderr();
    proa_scheduler::run(options, Catalog::default())
        .await
        .map_err(failure)
}

pub fn failure(error: Error) -> anyhow::Error {
    match error {
        Error::Configuration(problems) => bad_input(problems, ""),
        error => error.into(),
    }
}
