//! Which steps a retry keeps.

use proa_api::pipelines::TaskPhase;
use proa_control::retrying;
use proa_dag::Task;
use proa_records::history::Step;

use super::{claims, outputs};
use crate::run::Scope;

/// The step as an earlier epoch left it, if that still stands: it succeeded, it is defined and
/// fed as it was, nothing before it has run again, and what it made is still there.
pub async fn earlier_success(scope: &Scope, task: &Task, identity: &str) -> Option<Step> {
    if scope.epoch() == 0 || scope.run.spec.rerun.contains(&task.path) {
        return None;
    }
    let history = &scope.cx.history;
    let read = || history.earlier_step(scope.uid.clone(), scope.epoch(), task.path.clone());
    let mut step = retrying("read a step", read).await?;
    let Step { summary, detail } = &step;
    if summary.status.phase != TaskPhase::Succeeded
        || summary.made_in < task.epoch
        || detail.identity != identity
        || outputs::altered(scope, &detail.stamps).await.is_some()
    {
        return None;
    }
    for (claim, uid) in &detail.claims {
        let stands = match claims::find(scope, claim).await {
            // Another claim of that name has none of the step's work.
            Ok(found) => uid.as_ref().is_none_or(|uid| *uid == found),
            Err(_) if !detail.makes_claim => true,
            Err(_) => {
                let read = || history.is_done_with(scope.uid.clone(), scope.epoch(), claim.clone());
                retrying("read the records", read).await
            }
        };
        stands.then_some(())?;
    }
    step.summary.status.message = "kept from before the retry".into();
    Some(step)
}
