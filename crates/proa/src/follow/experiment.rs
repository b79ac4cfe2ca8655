//! Follows an Experiment: each trial as it ends, then a table of the best.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use proa_api::katib::{Experiment, Phase, Trial};
use proa_api::keys;
use proa_control::{Change, changes, controller_uid};
use proa_tuning::WARNING;
use proa_tuning::export::Row;

use super::progress::{Progress, fraction};
use super::{PULSE, logs, pulse, require_watch, results, unless_closed, versions, waiting_reason};
use crate::client::Engine;
use crate::objects::{self, Object};
use crate::output::{self, brief, plain};

/// Failures tend to be alike, so only the first few logs are shown.
const MOST_LOGS: usize = 3;

pub async fn follow(
    engine: &Engine,
    object: &Object,
    prints: bool,
) -> anyhow::Result<(Object, bool)> {
    let mut last = object.clone();
    let mut board = Board::new(last.typed()?);
    let api = Api::<Trial>::namespaced(engine.kube.clone(), object.namespace());
    tokio::try_join!(require_watch(engine, &api), async {
        require_watch(engine, &object.api(engine)).await
    })?;
    let ours = watcher::Config::default().labels(&format!(
        "{}={}",
        keys::EXPERIMENT_LABEL,
        object.stored.name_any()
    ));
    let mut trials = changes(api.clone(), ours.clone()).boxed();
    let mut versions = pin!(versions(engine, object));
    let mut pulse = pulse(PULSE);
    // Whether the watch on trials was started after the end, so that its list is final.
    let mut is_final_list = board.experiment.final_condition().is_some();
    board.tell_choice();
    while !board.has_seen_all() {
        tokio::select! {
            Some(change) = trials.next() => match change {
                Change::Listed(trial) | Change::Applied(trial) => board.see(engine, trial).await?,
                Change::Synced if is_final_list => break,
                _ => {}
            },
            Some(version) = versions.next(), if board.experiment.final_condition().is_none() => {
                last = version?;
                board.experiment = last.typed()?;
                board.tell_choice();
            }
            _ = pulse.tick() => match board.experiment.final_condition() {
                None => board.progress.waiting(waiting_reason(engine, &last).await?),
                Some(_) if is_final_list => drop(last.read_again(engine).await?),
                Some(_) => (trials, is_final_list) = (changes(api.clone(), ours.clone()).boxed(), true),
            },
        }
        board
            .progress
            .count(board.finished.len(), board.experiment.spec.max_trial_count);
    }
    let Board {
        experiment,
        leaders,
        progress,
        ..
    } = board;
    drop(progress);
    let succeeded = conclude(&last, &experiment);
    if prints {
        unless_closed(results::print(&experiment, leaders))?;
    }
    Ok((last, succeeded))
}

struct Board {
    experiment: Experiment,
    finished: HashSet<String>,
    /// The best trials, best first.
    leaders: Vec<Row>,
    /// The logs and remarks that were shown, and how many failures there were in all.
    explained: HashSet<String>,
    failures: usize,
    progress: Progress,
}

impl Board {
    fn new(experiment: Experiment) -> Self {
        let progress = Progress::new();
        progress.count(0, experiment.spec.max_trial_count);
        Self {
            experiment,
            finished: HashSet::new(),
            leaders: Vec::new(),
            explained: HashSet::new(),
            failures: 0,
            progress,
        }
    }

    fn tell_choice(&mut self) {
        let choice = self
            .experiment
            .status
            .as_ref()
            .map(|status| &status.algorithm_choice);
        if let Some(choice) = choice.filter(|choice| !choice.is_empty()) {
            self.say_once(format!("auto: {}", plain(choice)));
        }
    }

    fn say_once(&mut self, text: String) {
        if !self.explained.contains(&text) {
            self.progress.say(&text);
            self.explained.insert(text);
        }
    }

    fn has_seen_all(&self) -> bool {
        let expected = self
            .experiment
            .status
            .as_ref()
            .map_or(0, |status| status.trials_finished());
        self.experiment.final_condition().is_some() && self.finished.len() >= expected as usize
    }

    async fn see(&mut self, engine: &Engine, trial: Arc<Trial>) -> anyhow::Result<()> {
        let (phase, name) = (trial.phase(), trial.name_any());
        let is_ours = controller_uid(&trial.metadata) == self.experiment.metadata.uid.as_deref();
        if !is_ours || !phase.is_finished() || !self.finished.insert(name.clone()) {
            return Ok(());
        }
        let count = fraction(self.finished.len(), self.experiment.spec.max_trial_count);
        let values = output::assignments(&trial.spec.parameter_assignments, brief);
        match phase {
            Phase::Succeeded | Phase::EarlyStopped => self.record_result(&trial, &count, &values),
            Phase::Killed => self.progress.log(&format!("[{count}] {name} was stopped")),
            _ => self.tell_failure(engine, &trial, &count, &values).await?,
        }
        Ok(())
    }

    fn record_result(&mut self, trial: &Trial, count: &str, values: &str) {
        let (phase, name) = (trial.phase(), trial.name_any());
        let objective = &trial.spec.objective;
        let results = objective.objectives().map(|(metric, _)| {
            format!(
                "{metric}={}",
                brief(trial.value(metric).unwrap_or_default())
            )
        });
        let result = plain(&results.collect::<Vec<_>>().join(" "));
        let how = if phase == Phase::EarlyStopped {
            ", stopped early"
        } else {
            ""
        };
        self.progress
            .log(&format!("[{count}] {name} {result} with {values}{how}"));
        for warning in trial.message().split(WARNING).skip(1) {
            self.say_once(format!("warning: {}", plain(warning)));
        }
        let row = Row::of(trial);
        let place = self
            .leaders
            .partition_point(|leader| (leader.rank(), &leader.trial) < (row.rank(), &row.trial));
        if place == 0 {
            self.progress.best(format!("best {result} with {values}"));
        }
        self.leaders.insert(place, row);
        if objective.additional_objectives.is_empty() {
            self.leaders.truncate(results::LEADERS);
        }
    }

    async fn tell_failure(
        &mut self,
        engine: &Engine,
        trial: &Trial,
        count: &str,
        values: &str,
    ) -> anyhow::Result<()> {
        let (phase, name) = (trial.phase(), trial.name_any());
        let why = trial
            .message()
            .trim_start_matches("Trial has failed. ")
            .trim_start_matches("Job message: ");
        let mut lines = why.lines().map(plain);
        let verb = if phase == Phase::Failed {
            "failed"
        } else {
            "has no result"
        };
        let headline = format!(
            "[{count}] {name} {verb} with {values}: {}",
            lines.next().unwrap_or_default()
        );
        self.failures += 1;
        self.progress.failures(self.failures);
        if self.failures > MOST_LOGS {
            self.progress.log(&headline);
            return Ok(());
        }
        self.progress.say(&headline);
        let object = Object {
            kind: objects::kind("trial")?,
            stored: serde_json::from_value(serde_json::to_value(trial)?)?,
        };
        let log = logs::last_lines(engine, &object)
            .await
            .unwrap_or_else(|error| vec![format!("(no log: {error})")]);
        let details: Vec<String> = lines.chain(log).map(|line| format!("  | {line}")).collect();
        if !details.is_empty() && self.explained.insert(details.concat()) {
            self.progress.say(&details.join("\n"));
        }
        Ok(())
    }
}

/// Says how the Experiment ended. Without a best trial it has failed its user, whatever its status.
fn conclude(object: &Object, experiment: &Experiment) -> bool {
    let (Some(ending), Some(status)) = (experiment.final_condition(), &experiment.status) else {
        return false;
    };
    let succeeded = ending.r#type == "Succeeded" && experiment.best().is_some();
    let counts = results::counts(status);
    match (succeeded, ending.r#type.as_str()) {
        (true, _) => note!("{} succeeded. {}: {counts}", object.title(), ending.message),
        (false, "Succeeded") => note!("{} found no result: {counts}", object.title()),
        (false, _) => note!(
            "{} failed. {}: {counts}",
            object.title(),
            plain(&ending.message)
        ),
    }
    succeeded
}
