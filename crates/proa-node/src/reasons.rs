//! What the Job controller and the Pods tell each other through objects.

use proa_api::keys;

/// Annotation on a Pod: its Job wants it stopped, for this reason. Deleting it would lose its log.
pub const STOP: &str = "node.proa.dev/stop";
/// Annotation on a Pod: how often its containers may restart, from its Job's `backoffLimit`.
pub const RESTART_LIMIT: &str = "node.proa.dev/restart-limit";
/// Label and annotation on a Pod of an Indexed Job.
pub const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";

pub const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";
pub const BACKOFF_LIMIT_EXCEEDED: &str = "BackoffLimitExceeded";
/// The Job has no use for the Pod now. That is no failure, and the Pod deletes itself.
pub const RELEASED: &str = "Released";
pub const DELETED: &str = "Deleted";
pub const LOST: &str = "Lost";
pub const MISSING_PROGRAM: &str = "MissingProgram";
pub const START_ERROR: &str = "StartError";
pub const CONFIG_ERROR: &str = "CreateContainerConfigError";
pub const ENVIRONMENT_FAILED: &str = "EnvironmentFailed";
/// A step's inputs could not be placed, or its outputs stored.
pub const FILES_FAILED: &str = "FilesFailed";

/// Whether another Pod would fail in the same way.
pub fn is_permanent(reason: &str) -> bool {
    [
        keys::NEVER_FITS,
        MISSING_PROGRAM,
        START_ERROR,
        CONFIG_ERROR,
        ENVIRONMENT_FAILED,
    ]
    .contains(&reason)
}

/// Why a Pod or a Job failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub reason: String,
    pub message: String,
}

impl Failure {
    pub fn new(reason: &str, message: impl Into<String>) -> Failure {
        Failure {
            reason: reason.into(),
            message: message.into(),
        }
    }

    pub fn config(message: impl Into<String>) -> Failure {
        Failure::new(CONFIG_ERROR, message)
    }
}

/// What to do about a program that an image would have supplied.
pub fn missing_program_help(image: &str) -> String {
    format!(
        "the image `{image}` is not pulled, and commands run on this machine: install the program, \
         or set `pip`, `mounts` or `entrypoint` under [images.\"{image}\"] in proa.toml"
    )
}
