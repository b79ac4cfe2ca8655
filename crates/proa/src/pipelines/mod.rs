//! What the commands do for pipelines and their runs.

mod describe;
mod file;
mod follow;
mod logs;
mod reader;
mod settings;
mod tree;

use kube::ResourceExt;
use proa_api::katib::Trial;
use proa_api::pipelines::{StepCounts, TaskRun};

use crate::client::Engine;
use crate::exit::bad_input;
use crate::objects::{self, Object};
use crate::output;
pub use describe::{describe_run, describe_schedule, describe_step, metrics};
pub use file::{PipelineFile, check_step, read_pipeline};
pub use follow::follow;
pub use logs::{MAIN, logs};
pub use reader::{Reader, select};
pub use settings::Settings;
pub use tree::overall;

/// The Run that `object` is or belongs to, and the step that is meant. None for other kinds.
pub async fn run_and_step(
    engine: &Engine,
    object: &Object,
    step: Option<&str>,
) -> anyhow::Result<Option<(Object, Option<String>)>> {
    match (object.kind.kind, step) {
        ("Run", step) => Ok(Some((object.clone(), step.map(str::to_owned)))),
        ("TaskRun", None) => {
            let task: TaskRun = object.typed()?;
            let run = objects::find_of(engine, "Run", &task.spec.run, object.namespace()).await?;
            Ok(Some((run, Some(task.spec.path))))
        }
        ("Trial", step) if object.typed::<Trial>()?.runs_pipeline() => {
            let name = object.stored.name_any();
            let run = objects::find_of(engine, "Run", &name, object.namespace()).await;
            Ok(run.ok().map(|run| (run, step.map(str::to_owned))))
        }
        (_, None) => Ok(None),
        (kind, Some(_)) => Err(bad_input(format!("a {kind} has no steps"), "name a Run")),
    }
}

/// How many steps there are of each outcome, in words.
pub fn counts(steps: &StepCounts) -> String {
    let counts = [
        (steps.succeeded.saturating_sub(steps.cached), "succeeded"),
        (steps.cached, "cached"),
        (steps.running, "running"),
        (steps.failed, "failed"),
        (steps.cancelled, "cancelled"),
        (steps.skipped, "skipped"),
    ];
    output::tally(&counts, "no steps")
}
