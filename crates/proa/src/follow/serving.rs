//! Follows a service until it answers, and a PredictionJob or a ModelTask until it ends.

use std::pin::pin;

use futures::StreamExt;
use proa_api::serving::{Condition, JobPhase};
use serde::Deserialize;

use super::{PULSE, pulse, require_watch, versions};
use crate::client::Engine;
use crate::objects::{Object, SERVICES};
use crate::output::plain_lines;

enum Standing {
    /// With the reason, if there is news of one.
    Waiting(String),
    /// With the result: a URL, or where the predictions are.
    Done(String),
    Failed(String),
}

pub async fn follow(
    engine: &Engine,
    object: &Object,
    prints: bool,
) -> anyhow::Result<(Object, bool)> {
    require_watch(engine, &object.api(engine)).await?;
    let (mut versions, mut pulse) = (pin!(versions(engine, object)), pulse(PULSE));
    let (mut reason, mut said) = (String::new(), String::new());
    loop {
        tokio::select! {
            Some(version) = versions.next() => {
                let last = version?;
                match standing(&last) {
                    Standing::Waiting(news) => reason = news,
                    Standing::Done(result) => {
                        if prints {
                            outln!("{result}")?;
                        }
                        return Ok((last, true));
                    }
                    Standing::Failed(message) => {
                        note!("{} failed: {}", last.title(), plain_lines(&message));
                        return Ok((last, false));
                    }
                }
            }
            _ = pulse.tick() => {
                // This also brings back an engine that died.
                drop(object.read_again(engine).await);
                if !reason.is_empty() && reason != said {
                    note!("waiting: {}", plain_lines(&reason));
                    said.clone_from(&reason);
                }
            }
        }
    }
}

fn standing(object: &Object) -> Standing {
    let (spec, status) = (&object.stored.data["spec"], &object.stored.data["status"]);
    let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
    if !SERVICES.contains(&object.kind.kind) {
        let results = [
            &spec["sink"]["uri"],
            &spec["batchPredict"]["sink"],
            &status["url"],
            &status["version"],
        ];
        return match JobPhase::deserialize(&status["phase"]) {
            Ok(JobPhase::Succeeded) => Standing::Done(
                results
                    .into_iter()
                    .find(|result| result.is_string())
                    .map(text)
                    .unwrap_or_default(),
            ),
            Ok(JobPhase::Cancelled) => Standing::Failed("it was cancelled".into()),
            Ok(JobPhase::Failed) => Standing::Failed(text(&status["message"])),
            _ => Standing::Waiting(text(&status["message"])),
        };
    }
    let conditions = Vec::<Condition>::deserialize(&status["conditions"]).unwrap_or_default();
    let is_current = status["observedGeneration"].as_i64() >= object.stored.metadata.generation;
    match conditions
        .into_iter()
        .find(|found| is_current && found.r#type == "Ready")
    {
        Some(ready) if ready.status == "True" => Standing::Done(text(&status["url"])),
        // Its destinations may be starting too.
        Some(ready) if ready.status == "False" && ready.reason != "DestinationNotReady" => {
            Standing::Failed(ready.message)
        }
        Some(ready) if ready.reason != "Starting" => Standing::Waiting(ready.message),
        _ => Standing::Waiting(String::new()),
    }
}
