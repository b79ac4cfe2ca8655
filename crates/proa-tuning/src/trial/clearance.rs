//! Holds a Trial whose job cannot be made yet, and says why on it.

use std::time::Duration;

use kube::{Api, ResourceExt};
use proa_api::katib::{Phase, Trial};
use proa_control::{error_text, is_status};
use tokio::sync::watch::Receiver;

use super::outcome::Outcome;
use super::worker::write;
use super::{View, is_told_to_stop};
use crate::kubelets::Error;
use crate::{Context, Standing};

const PERIOD: Duration = Duration::from_secs(1);

/// Waits until the job may be made. `false` if the Trial has ended instead.
pub async fn wait(cx: &Context, view: &Receiver<View>) -> Result<bool, Error> {
    let Some(kubelets) = &cx.kubelets else {
        return Ok(true);
    };
    loop {
        let trial = view.borrow().trial.clone();
        let outcome = match kubelets.clearance(&trial).await? {
            Standing::Clear | Standing::Done => return Ok(true),
            Standing::Refused(why) => {
                Outcome::new(Phase::Failed, format!("Trial has failed. {why}"))
            }
            Standing::Waiting(_) if is_told_to_stop(&trial) => {
                Outcome::new(Phase::Killed, "Trial was stopped")
            }
            Standing::Waiting(why) => Outcome::waiting(trial.phase(), &why),
        };
        if !show(cx, &trial, &outcome).await? || outcome.phase.is_finished() {
            return Ok(false);
        }
        tokio::time::sleep(PERIOD).await;
    }
}

/// Whether a refused job may be accepted later: a right, a quota or a kind may yet come.
pub fn may_pass(error: &kube::Error) -> bool {
    let says = |words| error_text(error).contains(words);
    is_status(error, 404)
        || is_status(error, 403) && (says("exceeded quota") || says("cannot create resource"))
}

/// Writes `outcome` unless the Trial shows it. `false` if the Trial has finished or gone.
pub async fn show(cx: &Context, seen: &Trial, outcome: &Outcome) -> Result<bool, Error> {
    if seen.message() == outcome.message {
        return Ok(!seen.phase().is_finished());
    }
    match read_again(cx, seen).await? {
        Some(trial) if !trial.phase().is_finished() => {
            write(cx, &trial, outcome).await.map(|()| true)
        }
        _ => Ok(false),
    }
}

/// The stored Trial, if it is still this one and is not being deleted.
pub async fn read_again(cx: &Context, seen: &Trial) -> kube::Result<Option<Trial>> {
    let trials = Api::<Trial>::namespaced(cx.client.clone(), &seen.namespace().unwrap_or_default());
    let trial = trials.get_opt(&seen.name_any()).await?;
    Ok(trial.filter(|trial| {
        trial.metadata.uid == seen.metadata.uid && trial.metadata.deletion_timestamp.is_none()
    }))
}
