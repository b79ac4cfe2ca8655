//! Holds a Trial whose job cannot be made yet, and says why on it.

use std::time::Duration;

use proa_api::katib::Phase;
use tokio::sync::watch::Receiver;

use super::outcome::Outcome;
use super::status::show;
use super::{View, is_told_to_stop};
use crate::{Context, Error, Standing};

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
