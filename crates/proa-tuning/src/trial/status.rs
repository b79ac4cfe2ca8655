//! Writes an outcome to its Trial.

use proa_api::katib::Trial;
use proa_control::{now, set_status};

use super::outcome::Outcome;
use crate::objects::read_again;
use crate::{Context, Error};

pub async fn write(cx: &Context, trial: &Trial, outcome: &Outcome) -> Result<(), Error> {
    set_status(&cx.client, trial, &outcome.status(trial, &now())).await?;
    Ok(())
}

/// Writes `outcome` unless the Trial shows it. `false` if the Trial has finished or gone.
pub async fn show(cx: &Context, seen: &Trial, outcome: &Outcome) -> Result<bool, Error> {
    if seen.message() == outcome.message {
        return Ok(!seen.phase().is_finished());
    }
    match read_live(cx, seen).await? {
        Some(trial) if !trial.phase().is_finished() => {
            write(cx, &trial, outcome).await.map(|()| true)
        }
        _ => Ok(false),
    }
}

/// The stored Trial, if it is still this one and is not being deleted.
pub async fn read_live(cx: &Context, seen: &Trial) -> kube::Result<Option<Trial>> {
    let trial = read_again(&cx.client, seen).await?;
    Ok(trial.filter(|trial| trial.metadata.deletion_timestamp.is_none()))
}
