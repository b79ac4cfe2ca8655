//! Why a shard or a commit failed.

use std::io::{self, ErrorKind};
use std::path::Path;

use parquet::errors::ParquetError;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    help: Option<String>,
    is_bad_input: bool,
    names_file: bool,
}

impl Error {
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// Whether the plan, the table or the model is at fault, so that trying again is useless.
    pub fn is_bad_input(&self) -> bool {
        self.is_bad_input
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: None,
            is_bad_input: true,
            names_file: false,
        }
    }

    pub(crate) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Says which file is meant, unless that has been said.
    pub(crate) fn of(mut self, path: &Path) -> Self {
        if !std::mem::replace(&mut self.names_file, true) {
            self.message = format!("{}: {}", path.display(), self.message);
        }
        self
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use ErrorKind::{IsADirectory, NotADirectory, NotFound, PermissionDenied};
        Self {
            is_bad_input: [NotFound, PermissionDenied, IsADirectory, NotADirectory]
                .contains(&error.kind()),
            ..Self::input(error.to_string())
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        io::Error::from(error).into()
    }
}

impl From<csv::Error> for Error {
    fn from(error: csv::Error) -> Self {
        let message = error.to_string();
        match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            csv::ErrorKind::Utf8 { pos, .. } => {
                let line = pos.map_or(1, |pos| pos.line());
                Self::input(format!("line {line} is not UTF-8 text"))
                    .with_help("save the file as CSV in UTF-8")
            }
            _ => Self::input(message),
        }
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        let error = match error {
            ParquetError::External(cause) => match cause.downcast::<io::Error>() {
                Ok(cause) => return (*cause).into(),
                Err(cause) => ParquetError::External(cause),
            },
            error => error,
        };
        Self::input(error.to_string())
    }
}

impl From<proa_predict::Error> for Error {
    fn from(error: proa_predict::Error) -> Self {
        Self {
            help: error.help().map(str::to_owned),
            is_bad_input: error.is_bad_input(),
            ..Self::input(error.to_string())
        }
    }
}
