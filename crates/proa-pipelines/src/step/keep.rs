//! Which steps a retry keeps.

use proa_api::pipelines::TaskPhase;
use proa_control::retrying;
use proa_dag::Task;
use proa_records::history::Step;

use super::{outputs, pod};
use crate::run::Scope;

/// The step as an earlier epoch left it, if that still stands: it succeeded, it is defined and
/// fed as it was, nothing before it has run again, and what it made is still there.
pub async fn earlier_success(scope: &Scope, task: &Task, identity: &str) -> Option<Step> {
    if scope.epoch() == 0 {
        return None;
    }
    let history = &scope.cx.history;
    let read = || history.earlier_step(scope.uid.clone(), scope.epoch(), task.path.clone());
    let step = retrying("read a step", read).await?;
    let Step { summary, detail } = &step;
    if summary.status.phase != TaskPhase::Succeeded
        || summary.made_in < task.epoch
        || detail.identity != identity
        || outputs::altered(scope, &detail.stamps).await.is_some()
    {
        return None;
    }
    // A claim that an exit task or a person has deleted took its steps' work with it.
    if let Some(claim) = &detail.made_claim
        && pod::require_claim(scope, claim).await.is_err()
    {
        let read = || history.has_removed_claim(scope.uid.clone(), claim.clone());
        return retrying("read the records", read).await.then_some(step);
    }
    Some(step)
}
