//! Why a model does not load, or does not predict.

use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The model's files cannot be served.
    Model,
    /// The rows do not suit the model.
    Input,
    /// The model's process has died or is starting. Another try may succeed.
    Unavailable,
    /// Anything else, such as an exception in the model's code.
    Failure,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{message}", row.map(|row| format!("row {row}, ")).unwrap_or_default())]
pub struct Error {
    fault: Fault,
    row: Option<usize>,
    message: String,
    help: Option<String>,
}

impl Error {
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self {
            fault,
            row: None,
            message: message.into(),
            help: None,
        }
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(Fault::Input, message)
    }

    pub(crate) fn model(message: impl Into<String>) -> Self {
        Self::new(Fault::Model, message)
    }

    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into()).filter(|help| !help.is_empty());
        self
    }

    pub(crate) fn in_row(mut self, row: usize) -> Self {
        self.row = Some(row);
        self
    }

    /// Numbers the batch's rows from `first`, where it is part of a larger table.
    pub fn counted_from(mut self, first: usize) -> Self {
        self.row = self.row.map(|row| row + first);
        self
    }

    /// Says which file is meant.
    pub(crate) fn of(mut self, path: &std::path::Path) -> Self {
        self.message = format!("{}: {}", path.display(), self.message);
        self
    }

    pub fn fault(&self) -> Fault {
        self.fault
    }

    /// Whether the model or the rows are at fault, so that trying again is useless.
    pub fn is_bad_input(&self) -> bool {
        matches!(self.fault, Fault::Model | Fault::Input)
    }

    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }
}

impl From<proa_trees::Error> for Error {
    fn from(error: proa_trees::Error) -> Self {
        Self::model(error.message).with_help(error.help)
    }
}

/// Names for a message, cut short if they are many.
pub fn listed(names: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 40;
    let mut names = names.into_iter();
    let shown = names.by_ref().take(SHOWN).map(|name| format!("`{name}`"));
    let shown = shown.collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
