//! `proa logs`.

use std::io;

use clap::Args;
use proa_api::katib::Experiment;

use crate::cli::Target;
use crate::client::Engine;
use crate::exit::bad_input;
use crate::follow::logs::{Reading, copy};
use crate::place::Place;
use crate::{objects, pipelines};

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    target: Target,
    /// Of a Run: a step's path or name [default: every step]
    #[arg(short, long)]
    step: Option<String>,
    #[command(flatten)]
    reading: Reading,
}

impl Logs {
    pub async fn run(mut self, place: &Place) -> anyhow::Result<()> {
        let engine = Engine::start(place).await?;
        if let [first, _] = self.target.words.as_slice()
            && objects::kind(first).is_err()
            && self.step.is_none()
        {
            self.step = self.target.words.pop();
        }
        let found = self.target.find(&engine, place).await?;
        if let Some((run, step)) =
            pipelines::run_and_step(&engine, &found, self.step.as_deref()).await?
        {
            return pipelines::logs(&engine, &run, step.as_deref(), &self.reading).await;
        }
        let mut object = found.into_work()?;
        if object.kind.kind == "Experiment" {
            let name = telling_trial(object.typed()?).ok_or_else(|| {
                bad_input(
                    "the Experiment has no trial to show",
                    "`proa get trials` lists them",
                )
            })?;
            object = objects::find_of(&engine, "Trial", &name, place.namespace()).await?;
            note!("{}", object.title());
        }
        copy(&engine, &object, &self.reading, &mut io::stdout()).await
    }
}

/// The best trial, or else the one most likely to show why there is none.
fn telling_trial(experiment: Experiment) -> Option<String> {
    if let Some(best) = experiment.best() {
        return Some(best.best_trial_name.clone());
    }
    let status = experiment.status?;
    let others = [
        status.running_trial_list,
        status.failed_trial_list,
        status.metrics_unavailable_trial_list,
        status.pending_trial_list,
    ];
    others.into_iter().flatten().next()
}
