//! What a shim knows. Each record is complete, so only the last one matters.

use std::fmt;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::Memo;
use crate::processes::Trace;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub started: Timestamp,
    pub memo: Memo,
    /// In the workload's order.
    pub containers: Vec<ContainerState>,
    /// The reason of the `Stop` that cut the work short.
    pub stopped: Option<String>,
    /// Set once every process is gone.
    pub outcome: Option<Outcome>,
    pub(crate) trace: Trace,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerState {
    pub name: String,
    /// Counts from 0, and names the log.
    pub attempt: u32,
    pub phase: Phase,
    /// How the attempt before this one ended.
    pub previous: Option<Exit>,
    /// Of a running container that has probes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub started: bool,
    pub ready: bool,
    /// Why it is not ready.
    pub complaint: Option<String>,
}

impl ContainerState {
    pub fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Running(_))
            && self.health.as_ref().is_none_or(|health| health.ready)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Waiting,
    Running(Timestamp),
    /// This attempt has ended, and another will follow.
    BackingOff(Exit),
    Ended(Exit),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub started: Timestamp,
    pub finished: Timestamp,
    pub end: End,
    /// It was stopped because its work was over, which is no failure.
    pub dismissed: bool,
    /// The failure of a probe, if that is why it was stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub complaint: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum End {
    Code(i32),
    Signal(i32),
    NotStarted(StartError),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum StartError {
    #[error("the program `{0}` was not found")]
    MissingProgram(String),
    /// Trying again would fail in the same way.
    #[error("{0}")]
    Invalid(String),
    /// The machine is short of processes, memory or space.
    #[error("{0}")]
    Exhausted(String),
}

impl Exit {
    pub fn is_failure(&self) -> bool {
        !self.dismissed && self.end != End::Code(0)
    }
}

impl End {
    /// As a shell or a container runtime would report it.
    pub fn code(&self) -> i32 {
        match self {
            End::Code(code) => *code,
            End::Signal(signal) => 128 + signal,
            End::NotStarted(_) => 128,
        }
    }

    pub fn is_permanent(&self) -> bool {
        matches!(
            self,
            End::NotStarted(StartError::MissingProgram(_) | StartError::Invalid(_))
        )
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            End::Code(code) => write!(f, "exited with code {code}"),
            End::Signal(number) => match Signal::try_from(*number) {
                Ok(signal) => write!(f, "was killed by signal {number} ({signal})"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
            End::NotStarted(error) => write!(f, "could not start: {error}"),
        }
    }
}
