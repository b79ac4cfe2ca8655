//! Carries out one Experiment's plan.
//!
//! Everything held here is rebuilt from the Trials, so after any error the worker reads
//! them again and goes on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use proa_api::katib::{Experiment, ExperimentStatus, Phase, Trial};
use proa_api::metadata::is_on;
use proa_api::{Problems, keys};
use proa_control::{
    Change, Created, controller_uid, create_child, error_text, is_refusal, is_status, now,
    retrying, set_status,
};
use proa_search::Search;
use serde_json::json;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep_until};

use super::ledger::Ledger;
use super::plan::{Budget, Ending, Step, Tally, next_step};
use super::suggestion::Unpublished;
use super::{View, new_trial, status};
use crate::check::{self, StoredTemplate};
use crate::names::{TrialNames, default_seed};
use crate::template::Template;
use crate::trial::may_pass;
use crate::{Context, read_template};

const STATUS_PERIOD: Duration = Duration::from_millis(250);
const SUGGESTION_PERIOD: Duration = Duration::from_secs(1);
/// The most trials made in one step, so that a cancellation is seen soon.
const BATCH: u32 = 32;

pub async fn run(cx: Arc<Context>, mut view: Receiver<View>) {
    if view.wait_for(|view| view.listings > 0).await.is_err() {
        return;
    }
    retrying("run an Experiment", || async {
        match Worker::load(&cx, view.clone()).await? {
            Some(worker) => worker.work().await,
            None => Ok(()),
        }
    })
    .await;
    // An older event must not start this worker again.
    let ended = view.wait_for(|view| view.experiment.final_condition().is_some());
    let _ = tokio::time::timeout(STATUS_PERIOD, ended).await;
}

struct Worker<'a> {
    cx: &'a Context,
    view: Receiver<View>,
    experiment: Arc<Experiment>,
    trials: Api<Trial>,
    names: TrialNames,
    ledger: Ledger,
    /// Absent while a suggestion is being worked out, and if the spec is faulty.
    search: Option<Search>,
    inline_template: Option<Template>,
    /// Why no trial can be made.
    trouble: Option<String>,
    /// The listing that the ledger is based on; 0 if it must be read again.
    listings: u64,
    /// Trials that were told to stop, and that were deleted.
    killed: BTreeSet<u32>,
    shed: BTreeSet<u32>,
    status: ExperimentStatus,
    is_status_stale: bool,
    status_due: Instant,
    unpublished: Unpublished,
    suggestion_due: Instant,
}

impl<'a> Worker<'a> {
    async fn load(cx: &'a Context, view: Receiver<View>) -> kube::Result<Option<Self>> {
        let seen = view.borrow().experiment.clone();
        let Some(experiment) = read_again(cx, &seen)
            .await?
            .filter(|found| found.final_condition().is_none())
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            cx,
            view,
            trials: Api::namespaced(
                cx.client.clone(),
                &experiment.namespace().unwrap_or_default(),
            ),
            names: TrialNames::of(&experiment),
            ledger: Ledger::default(),
            search: None,
            inline_template: None,
            trouble: None,
            listings: 0,
            killed: BTreeSet::new(),
            shed: BTreeSet::new(),
            status: experiment.status.clone().unwrap_or_default(),
            is_status_stale: true,
            status_due: Instant::now(),
            unpublished: Unpublished::default(),
            suggestion_due: Instant::now(),
            experiment: Arc::new(experiment),
        }))
    }

    async fn work(mut self) -> kube::Result<()> {
        loop {
            self.catch_up().await?;
            let tally = self.tally();
            let ending = match next_step(Budget::of(&self.experiment.spec), tally) {
                Step::Start(count) => {
                    self.trouble = self.start(count.min(BATCH)).await?.err();
                    // Trials that run are worth finishing, and the cause may pass meanwhile.
                    self.trouble
                        .clone()
                        .filter(|_| self.tally().active == 0)
                        .map(Ending::Broken)
                }
                Step::Shed(count) => self.shed(count).await.map(|()| None)?,
                Step::Kill => self.kill().await.map(|()| None)?,
                Step::Wait => None,
                Step::Finish(ending) => Some(ending),
            };
            if let Some(ending) = ending {
                match read_again(self.cx, &self.experiment).await? {
                    Some(edited) if edited.spec != self.experiment.spec => {
                        self.experiment = Arc::new(edited)
                    }
                    Some(_) => return self.publish(Some(&ending)).await,
                    None => return Ok(()),
                }
                continue;
            }
            self.publish(None).await?;
            let made_trials = self.tally().active > tally.active;
            if !made_trials && !self.wait().await {
                return Ok(());
            }
        }
    }

    /// Waits for news or for a write that is due. Says whether the controller is still there.
    async fn wait(&mut self) -> bool {
        tokio::select! {
            changed = self.view.changed() => changed.is_ok(),
            () = sleep_until(self.status_due), if self.is_status_stale => true,
            () = sleep_until(self.suggestion_due), if !self.unpublished.is_empty() => true,
        }
    }

    async fn catch_up(&mut self) -> kube::Result<()> {
        let (experiment, news, listings) = {
            let view = self.view.borrow_and_update();
            let news = std::mem::take(&mut *view.news.lock().expect("no holder panics"));
            (view.experiment.clone(), news, view.listings)
        };
        if experiment.metadata.generation >= self.experiment.metadata.generation {
            self.experiment = experiment;
        }
        for change in news.into_values() {
            match change {
                Change::Applied(trial) => self.record(&trial),
                Change::Deleted(trial) => self
                    .names
                    .index(&trial.name_any())
                    .into_iter()
                    .for_each(|index| self.forget(index)),
                _ => {}
            }
        }
        if self.listings != listings {
            self.read_trials().await?;
            self.listings = listings;
        }
        Ok(())
    }

    async fn read_trials(&mut self) -> kube::Result<()> {
        self.search = check::search(
            &self.experiment,
            default_seed(&self.experiment),
            &mut Problems::new(),
        );
        self.ledger = self.ledger.emptied();
        self.is_status_stale = true;
        let selector = format!("{}={}", keys::EXPERIMENT_LABEL, self.experiment.name_any());
        let mut params = ListParams::default().labels(&selector).limit(200);
        loop {
            let page = self.trials.list(&params).await?;
            page.iter().for_each(|trial| self.record(trial));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    fn record(&mut self, trial: &Trial) {
        let is_ours = controller_uid(&trial.metadata) == self.experiment.metadata.uid.as_deref();
        let Some(index) = self
            .names
            .index(&trial.name_any())
            .filter(|index| is_ours && !self.shed.contains(index))
        else {
            return;
        };
        if trial.metadata.deletion_timestamp.is_some() {
            self.forget(index);
        } else if self.ledger.record(index, trial) {
            self.is_status_stale = true;
            if let Some(search) = &mut self.search {
                search.tell(index, &trial.spec.parameter_assignments, trial.loss());
            }
        }
    }

    fn forget(&mut self, index: u32) {
        if self.ledger.remove(index) {
            self.listings = 0;
        }
        self.search
            .iter_mut()
            .for_each(|search| search.forget(index));
        self.is_status_stale = true;
    }

    fn is_exhausted(search: &Search, experiment: &Experiment) -> bool {
        search.is_exhausted() && !(search.can_repeat() && experiment.spec.max_trial_count.is_some())
    }

    fn tally(&self) -> Tally {
        let (ledger, objective) = (&self.ledger, &self.experiment.spec.objective);
        let active = ledger.count(Phase::Pending) + ledger.count(Phase::Running);
        Tally {
            active,
            finished: ledger.total() - active,
            failed: ledger.count(Phase::Failed) + ledger.count(Phase::MetricsUnavailable),
            has_reached_goal: ledger
                .best_loss()
                .zip(objective.goal)
                .is_some_and(|(loss, goal)| loss <= objective.as_loss(goal)),
            is_cancelled: is_on(&self.experiment.metadata, keys::CANCEL),
            is_exhausted: self
                .search
                .as_ref()
                .is_some_and(|search| Self::is_exhausted(search, &self.experiment)),
        }
    }

    /// Makes up to `count` trials, or says why none can be made.
    async fn start(&mut self, count: u32) -> kube::Result<Result<(), String>> {
        let template = match self.template().await? {
            Ok(template) => template,
            Err(why) => return Ok(Err(why)),
        };
        let Some(mut search) = self.search.take() else {
            let mut problems = Problems::new();
            check::search(&self.experiment, 0, &mut problems);
            return Ok(Err(problems.to_string()));
        };
        let (experiment, names, mut ledger) = (
            self.experiment.clone(),
            self.names.clone(),
            std::mem::take(&mut self.ledger),
        );
        let is_slow = search.fits_a_model() || count > 4;
        let suggest = move || {
            let mut trials = Vec::new();
            while trials.len() < count as usize && !Self::is_exhausted(&search, &experiment) {
                let index = ledger.reserve();
                trials.push((
                    index,
                    new_trial(&experiment, &template, names.name(index), search.ask(index)),
                ));
            }
            (search, ledger, trials)
        };
        let (search, ledger, trials) = match is_slow {
            true => tokio::task::spawn_blocking(suggest)
                .await
                .expect("a suggestion does not panic"),
            false => suggest(),
        };
        (self.search, self.ledger, self.is_status_stale) = (Some(search), ledger, true);

        let collection = Trial::url_path(&(), self.experiment.metadata.namespace.as_deref());
        let results = join_all(
            trials
                .iter()
                .map(|(_, trial)| create_child(&self.cx.client, &collection, trial)),
        )
        .await;
        let mut outcome = Ok(());
        for ((index, trial), result) in trials.into_iter().zip(results) {
            match result {
                Ok(Created::New) => self
                    .unpublished
                    .push(trial.name_any(), trial.spec.parameter_assignments),
                // The stored one may have other values.
                Ok(Created::Already) => self.listings = 0,
                Ok(Created::Taken) => self.forget(index),
                // A quota or a right may yet come: the status says why, and the worker tries again.
                Err(error) if may_pass(&error) => {
                    self.forget(index);
                    (self.trouble, self.status_due) = (Some(error_text(&error)), Instant::now());
                    return self.publish(None).await.and(Err(error));
                }
                Err(error) if is_refusal(&error) => {
                    self.forget(index);
                    outcome = Err(error_text(&error));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(outcome)
    }

    /// A template in a ConfigMap is read again each time, so that an edit reaches later trials.
    async fn template(&mut self) -> kube::Result<Result<Template, String>> {
        if let Some(template) = &self.inline_template {
            return Ok(Ok(template.clone()));
        }
        let source = self
            .experiment
            .spec
            .trial_template
            .as_ref()
            .and_then(|settings| settings.config_map.as_ref());
        let stored = match source {
            Some(source) => read_template(&self.cx.client, source).await?,
            None => StoredTemplate::Missing,
        };
        let mut problems = Problems::new();
        let template = check::load(&self.experiment.spec, &stored, &mut problems)
            .filter(|_| !problems.has_errors());
        if source.is_none() {
            self.inline_template.clone_from(&template);
        }
        Ok(template.ok_or_else(|| problems.to_string()))
    }

    async fn shed(&mut self, count: u32) -> kube::Result<()> {
        for index in self.ledger.active().into_iter().rev().take(count as usize) {
            unless_gone(
                self.trials
                    .delete(&self.names.name(index), &DeleteParams::background())
                    .await,
            )?;
            self.shed.insert(index);
            self.forget(index);
        }
        Ok(())
    }

    async fn kill(&mut self) -> kube::Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {keys::CANCEL: "true"}}}));
        // Newest first, so that none starts in the room that an older one leaves.
        for index in self.ledger.active().into_iter().rev() {
            if self.killed.insert(index) {
                unless_gone(
                    self.trials
                        .patch(&self.names.name(index), &PatchParams::default(), &patch)
                        .await,
                )?;
            }
        }
        Ok(())
    }

    /// Writes what is due. An ending is always due, and the Experiment's status goes last.
    async fn publish(&mut self, ending: Option<&Ending>) -> kube::Result<()> {
        let (client, moment) = (&self.cx.client, Instant::now());
        if ending.is_some() || (!self.unpublished.is_empty() && moment >= self.suggestion_due) {
            self.unpublished
                .publish(client, &self.experiment, self.ledger.suggested(), ending)
                .await?;
            self.suggestion_due = moment + SUGGESTION_PERIOD;
        }
        if ending.is_some() || (self.is_status_stale && moment >= self.status_due) {
            let now = now();
            let mut next = status::next(
                &self.status,
                &self.ledger,
                &self.names,
                (ending, self.trouble.as_deref()),
                &now,
            );
            if next != self.status {
                next.last_reconcile_time = Some(now);
                set_status(client, &*self.experiment, &next).await?;
                (self.status, self.status_due) = (next, moment + STATUS_PERIOD);
            }
            self.is_status_stale = false;
        }
        Ok(())
    }
}

/// The stored Experiment, if it is still this one.
async fn read_again(cx: &Context, seen: &Experiment) -> kube::Result<Option<Experiment>> {
    let api =
        Api::<Experiment>::namespaced(cx.client.clone(), &seen.namespace().unwrap_or_default());
    Ok(api
        .get_opt(&seen.name_any())
        .await?
        .filter(|found| found.metadata.uid == seen.metadata.uid))
}

fn unless_gone<T>(reply: kube::Result<T>) -> kube::Result<()> {
    match reply {
        Err(error) if !is_status(&error, 404) => Err(error),
        _ => Ok(()),
    }
}
