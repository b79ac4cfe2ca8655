//! Starts a version's prediction job, and follows it to its end.

use std::time::Duration;

use proa_api::serving::{BatchPredict, PredictionJob};
use proa_records::catalogue::Entry;
use serde_json::json;

use super::Work;
use crate::failure::{Failure, Result};
use crate::jobs::{self, Config, SAVE_MODES};
use crate::place::Place;
use crate::records::{Job, JobStatus, Scope, Version};
use crate::settings::Variable;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn run(work: &mut Work, wish: &BatchPredict) -> Result<String> {
    let (cx, (scope, version)) = (work.cx.clone(), work.version().await?);
    let (mut job, mut pause) = (begin(work, wish, &scope, &version).await?, FIRST_PAUSE);
    let name = jobs::name(&scope, &job);
    while !job.status.is_final() {
        work.tell(format!("predictionjob/{name} runs: {}", job.error).trim_end_matches(": "))
            .await;
        tokio::time::sleep(pause).await;
        pause = (pause * 9 / 8).min(LONGEST_PAUSE);
        let _lock = cx.lock(scope.model.id).await;
        job = cx.find(job.id).await?;
        let looked = match work.is_cancelled() {
            true => jobs::stop(&cx, &scope, &mut job).await,
            false => jobs::refresh(&cx, &scope, &mut job).await,
        };
        // The job goes on while its cluster is out of reach.
        if let Err(failure) = looked {
            job.error = failure.message;
        }
    }
    match job.status {
        JobStatus::Completed => Ok(format!("{} wrote {}", work.status.version, wish.sink)),
        _ => Err(Failure::refused(format!(
            "predictionjob/{name}: {}",
            job.error
        ))),
    }
}

async fn begin(
    work: &Work,
    wish: &BatchPredict,
    scope: &Scope,
    version: &Version,
) -> Result<Entry<Job>> {
    let (cx, policy) = (&*work.cx, work.cx.policy()?);
    let place = Place::new(
        cx,
        scope,
        policy.job_environment(wish.environment.as_deref())?,
    )
    .await?;
    let _lock = cx.lock(scope.model.id).await;
    if let Some(own) = cx
        .children::<Job>(scope.model.id)
        .await?
        .into_iter()
        .find(|job| job.uuid == work.uid)
    {
        if own.status.is_final()
            || place
                .get::<PredictionJob>(&jobs::name(scope, &own))
                .await?
                .is_some()
        {
            return Ok(own);
        }
        cx.remove(own.id).await?;
    }
    work.unless_cancelled()?;
    let save_mode = SAVE_MODES
        .iter()
        .position(|mode| Some(*mode) == wish.save_mode)
        .unwrap_or_default();
    let files = json!({
        "gcs_source": {"uri": wish.source, "features": wish.features},
        "gcs_sink": {"uri": wish.sink, "result_column": wish.result_column, "save_mode": save_mode},
    });
    let config = json!({"job_config": files, "env_vars": Variable::all(&wish.variables), "resource_request": {"executor_replica": wish.shards.unwrap_or_default()}});
    let config: Config = serde_json::from_value(config).expect("these are a job's fields");
    jobs::submit(&place, version, config, work.caller(), work.uid.clone()).await
}
