use std::collections::BTreeMap;

use proa_api::pipelines::Values;
use proa_dag::{Action, Attempt, Event, Execution, Kind, Outcome, Pipeline, Reading};
use proa_dag::{RunFacts, Task};
use serde_json::json;

/// A loop or a recursion may rightly go on for long.
const MOST_EVENTS: usize = 50;

/// Runs a pipeline whose steps write `output` to each of their files.
pub fn run_pipeline(text: &str, output: &str) {
    let Ok((pipeline, _)) = Pipeline::parse(text) else {
        return;
    };
    let _ = (pipeline.samples(), pipeline.graph(true));
    let made_up = |kind| match kind {
        Kind::Integer | Kind::Double => json!(2),
        Kind::Boolean => json!(true),
        Kind::List => json!(["a", "b"]),
        Kind::String => json!(output),
        _ => json!({}),
    };
    let required = pipeline.parameters().iter().filter(|it| it.is_required);
    let arguments = (required.map(|it| (it.name.clone(), made_up(it.kind)))).collect();
    let claims = pipeline.claims().iter();
    let facts = RunFacts {
        claims: claims.map(|(it, _)| (it.clone(), it.clone())).collect(),
        ..RunFacts::default()
    };
    let Ok(mut execution) = Execution::new(pipeline.into(), arguments, facts) else {
        return;
    };
    for _ in 0..MOST_EVENTS {
        match execution.next_event() {
            Some(Event::Ready(task)) => {
                let outcome = work(&task, output).map_or_else(Outcome::Failed, Outcome::Succeeded);
                execution.finish(task.id, outcome, 0);
            }
            Some(_) => {}
            None => return assert!(execution.ending().is_some(), "the run is stuck"),
        }
    }
}

fn work(task: &Task, output: &str) -> Result<Values, String> {
    let attempt = Attempt {
        number: 0,
        pod_name: "pod".into(),
        task_uid: "uid".into(),
        folder: "/store".into(),
    };
    let step = match task.action(&attempt)? {
        Action::Pod(step) => step,
        Action::Resource(step) => {
            step.verdict(&step.object);
            return Ok(step.outputs(&step.object));
        }
        _ => return Ok(Values::default()),
    };
    let mut files = BTreeMap::new();
    loop {
        match step.outputs(&files)? {
            Reading::Done(values) => return Ok(values),
            Reading::Need(names) => files.extend(names.into_iter().map(|name| {
                let is_written = !name.ends_with(".json") || output.starts_with('{');
                (name, is_written.then(|| output.into()))
            })),
        }
    }
}
