//! How a Run or a Schedule carries what only Kubeflow's clients and schedules ask about.

pub const EXPERIMENT: &str = "pipelines.proa.dev/experiment";
pub const PIPELINE: &str = "pipelines.proa.dev/pipeline";
pub const VERSION: &str = "pipelines.proa.dev/version";
pub const SCHEDULE_UID: &str = "pipelines.proa.dev/schedule-uid";
/// Which of its schedule's runs this is, from 1.
pub const INDEX: &str = "pipelines.proa.dev/index";
pub const ARCHIVED: &str = "pipelines.proa.dev/archived";

pub const DESCRIPTION_ANNOTATION: &str = "pipelines.proa.dev/description";
/// Kubernetes keeps only the second, which cannot order runs that are submitted together.
pub const CREATED_ANNOTATION: &str = "pipelines.proa.dev/created";
