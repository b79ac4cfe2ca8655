//! Waits until an object is as its step wants it, or never will be.

use std::time::Duration;

use proa_api::pipelines::TaskPhase;
use proa_api::work;
use proa_dag::{ResourceStep, Verdict};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::started;
use super::target::Target;
use crate::step::Work;

pub const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const SNAPSHOT: &str = "VolumeSnapshot";
/// kfp gives a snapshot no failure condition, and a driver's errors often pass.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(60);
/// A step that makes one of these and names no condition waits for its end.
const AWAITED: [&str; 4] = ["Experiment", "Run", "PredictionJob", "ModelTask"];

impl Work<'_> {
    /// The object, once it is as the step wants it.
    pub(super) async fn await_verdict(
        &mut self,
        step: &ResourceStep,
        target: &Target,
        mut object: Value,
    ) -> Result<Value, String> {
        let (mut troubled_since, mut pause) = (None, FIRST_PAUSE);
        let is_work = AWAITED.contains(&&*target.kind) && step.verb.may_create();
        loop {
            let error = object["status"]["error"]["message"].as_str();
            troubled_since = error.and(troubled_since.or_else(|| Some(Instant::now())));
            if target.kind == SNAPSHOT
                && troubled_since.is_some_and(|since| since.elapsed() > SNAPSHOT_PATIENCE)
            {
                return Err(format!("{target}: {}", error.unwrap_or_default()));
            }
            let ending = work::ending(&target.kind, &object).filter(|_| is_work);
            let why = match (step.verdict(&object), ending) {
                (Verdict::Succeeded, _) if step.has_success_condition() || !is_work => {
                    return Ok(object);
                }
                (_, Some(ending)) if !ending.succeeded => {
                    return Err(format!("{target} failed: {}", ending.message));
                }
                (Verdict::Failed(message), _) => return Err(format!("{target}: {message}")),
                (Verdict::Succeeded, Some(_)) => return Ok(object),
                (Verdict::Waiting(why), Some(_)) => {
                    return Err(format!("{target} has ended, while the step is {why}"));
                }
                (Verdict::Succeeded, None) => started::progress(&object),
                (Verdict::Waiting(why), None) => error.map_or(why, str::to_owned),
            };
            let why = format!("{target}: {why}");
            self.wait(why.trim_end_matches(": "), &mut pause).await;
            object = target.get().await?.ok_or_else(|| target.absence())?;
        }
    }

    pub(super) async fn wait(&mut self, why: &str, pause: &mut Duration) {
        self.progress.note(TaskPhase::Running, why);
        tokio::select! {
            () = self.progress.is_due() => self.progress.write().await,
            () = sleep(*pause) => *pause = (*pause * 9 / 8).min(LONGEST_PAUSE),
        }
    }
}
