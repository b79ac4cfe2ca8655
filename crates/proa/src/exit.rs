//! Exit statuses: 0 for success, 1 if the work failed, 2 for bad input or usage.

use std::io;
use std::process::ExitCode;

use console::style;

use crate::client::is_cut;

#[derive(Debug, thiserror::Error)]
pub enum Exit {
    /// The work failed, and that has been shown.
    #[error("the work failed")]
    Failed,
    /// The input was refused, and its problems have been shown.
    #[error("the input was refused")]
    Refused,
    #[error("{message}")]
    BadInput { message: String, help: String },
}

pub fn bad_input(message: impl Into<String>, help: impl Into<String>) -> anyhow::Error {
    Exit::BadInput {
        message: message.into(),
        help: help.into(),
    }
    .into()
}

pub fn show_settings(error: &proa_node::SettingsError) {
    error
        .to_string()
        .lines()
        .for_each(|line| note!("{}: {line}", style("error").for_stderr().red().bold()));
}

pub fn code(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    let label = style("error").for_stderr().red().bold();
    if let Some(exit) = error.downcast_ref::<Exit>() {
        match exit {
            Exit::BadInput { message, help } if help.is_empty() => note!("{label}: {message}"),
            Exit::BadInput { message, help } => note!("{label}: {message}\n help: {help}"),
            _ => {}
        }
        return ExitCode::from(if matches!(exit, Exit::Failed) { 1 } else { 2 });
    }
    if let Some(settings) = error.downcast_ref::<proa_node::SettingsError>() {
        show_settings(settings);
        return ExitCode::from(2);
    }
    if let Some(kube::Error::Api(status)) = error.downcast_ref() {
        note!("{label}: {}", status.message);
        return ExitCode::from(if (400..500).contains(&status.code) {
            2
        } else {
            1
        });
    }
    // `proa get … | head` is no failure.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    match error.downcast_ref::<kube::Error>() {
        Some(cause) if is_cut(cause) => note!(
            "{label}: the connection to the engine or the cluster broke: {}\n help: work that has started goes on; `proa doctor` looks for the cause",
            error.root_cause()
        ),
        Some(_) => note!("{label}: {}", error.root_cause()),
        None => note!("{label}: {error:#}"),
    }
    ExitCode::FAILURE
}
