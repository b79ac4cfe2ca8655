//! Why a model does not load, or does not predict.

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
#[error("{message}")]
pub struct Error {
    fault: Fault,
    message: String,
    help: Option<String>,
}

impl Error {
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self {
            fault,
            message: message.into(),
            help: None,
        }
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
