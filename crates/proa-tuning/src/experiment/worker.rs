//! Carries out one Experiment's plan.
//!
//! Everything held here is rebuilt from the Trials, so after any error the worker reads
//! them again and goes on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use jiff::{SignedDuration, Timestamp};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use proa_api::katib::{Experiment, ExperimentStatus, Phase, Trial};
use proa_api::keys;
use proa_api::metadata::is_on;
use proa_control::{
    Change, Created, Pages, create_child, error_text, is_refusal, is_status, now, retrying,
    set_status,
};
use proa_search::{Search, Verdict};
use serde_json::{Value, json};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep, sleep_until};

use super::advisor::{Advisor, Trouble};
use super::ledger::Ledger;
use super::plan::{Budget, Ending, Step, Tally, next_step};
use super::referee::Referee;
use super::status::Remarks;
use super::suggestion::Unpublished;
use super::{View, making, new_trial, status};
use crate::names::TrialNames;
use crate::objects::{beside, is_child, may_pass, of_experiment, read_again};
use crate::template::Template;
use crate::{Context, Error, checkpoints};

const STATUS_PERIOD: Duration = Duration::from_millis(250);
const SUGGESTION_PERIOD: Duration = Duration::from_secs(1);
const RETRY_PERIOD: Duration = Duration::from_millis(500);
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
    advisor: Advisor,
    /// How many results of a warm start it has.
    learned: usize,
    referee: Option<Referee>,
    has_claim: bool,
    /// When it would have started, had it never been idle.
    started: Timestamp,
    /// How things stood when asking last gave no trial. It is not tried again until they change.
    asked_in_vain: Option<(Tally, Option<i64>)>,
    inline_template: Option<Template>,
    /// Why no trial can be made.
    trouble: Option<Trouble>,
    /// When the algorithm may be asked again after a passing trouble.
    retry_at: Instant,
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
        let Some(experiment) = read_again(&cx.client, &*seen)
            .await?
            .filter(|found| found.final_condition().is_none())
        else {
            return Ok(None);
        };
        let (mut status, now) = (
            experiment.status.clone().unwrap_or_default(),
            Timestamp::now(),
        );
        if let Some(ended) = &status.completion_time {
            status.idle_seconds +=
                u32::try_from(now.as_second() - ended.0.as_second()).unwrap_or(0);
        }
        let idle = SignedDuration::from_secs(status.idle_seconds.into());
        let started = status.start_time.as_ref().map_or(now, |time| time.0 + idle);
        status.start_time.get_or_insert_with(proa_control::now);
        Ok(Some(Self {
            cx,
            view,
            trials: beside(&cx.client, &experiment),
            names: TrialNames::of(&experiment),
            ledger: Ledger::default(),
            advisor: Advisor::Absent,
            learned: 0,
            referee: None,
            has_claim: false,
            started,
            asked_in_vain: None,
            retry_at: Instant::now(),
            inline_template: None,
            trouble: None,
            listings: 0,
            killed: BTreeSet::new(),
            shed: BTreeSet::new(),
            status,
            is_status_stale: true,
            status_due: Instant::now(),
            unpublished: Unpublished::default(),
            suggestion_due: Instant::now(),
            experiment: Arc::new(experiment),
        }))
    }

    async fn work(mut self) -> Result<(), Error> {
        loop {
            self.catch_up().await?;
            self.stop_early().await?;
            let budget = Budget::of(&self.experiment.spec);
            self.advisor.set_budget(budget);
            let tally = self.tally();
            let step = next_step(budget, tally);
            let standing = (tally, self.experiment.metadata.generation);
            let may_retry = matches!(step, Step::Start(_));
            let ending = match step {
                Step::Start(_)
                    if Instant::now() < self.retry_at || self.asked_in_vain == Some(standing) =>
                {
                    None
                }
                Step::Start(count) => {
                    self.trouble = self.start(count.min(BATCH)).await?.err();
                    self.is_status_stale = true;
                    match self.trouble.clone() {
                        // Trials that run are worth finishing, and the cause may pass meanwhile.
                        Some(Trouble::Lasting(why)) if self.tally().active == 0 => {
                            Some(Ending::Broken(why))
                        }
                        Some(Trouble::Passing(_)) => {
                            self.retry_at = Instant::now() + RETRY_PERIOD;
                            None
                        }
                        _ => {
                            self.asked_in_vain =
                                (tally.active > 0 && self.tally() == tally).then_some(standing);
                            None
                        }
                    }
                }
                Step::Shed(count) => self.shed(count).await.map(|()| None)?,
                Step::Kill => self.kill(tally).await.map(|()| None)?,
                Step::Wait => None,
                Step::Finish(ending) => Some(ending),
            };
            if let Some(ending) = ending {
                match read_again(&self.cx.client, &*self.experiment).await? {
                    Some(edited) if edited.spec != self.experiment.spec => {
                        self.experiment = Arc::new(edited)
                    }
                    Some(_) => return Ok(self.publish(Some(&ending)).await?),
                    None => return Ok(()),
                }
                continue;
            }
            self.publish(None).await?;
            if self.tally() == tally && !self.wait(may_retry, tally.is_out_of_time).await {
                return Ok(());
            }
        }
    }

    /// Waits for news or for something that is due. Says whether the controller is still there.
    async fn wait(&mut self, may_retry: bool, is_out_of_time: bool) -> bool {
        let time_left = self.time_left().filter(|_| !is_out_of_time);
        let is_passing = matches!(self.trouble, Some(Trouble::Passing(_)));
        let report = OptionFuture::from(self.referee.as_mut().map(Referee::report));
        tokio::select! {
            changed = self.view.changed() => changed.is_ok(),
            Some(()) = report => true,
            Some(()) = OptionFuture::from(time_left.map(sleep)) => true,
            () = sleep_until(self.retry_at), if may_retry && is_passing => true,
            () = sleep_until(self.status_due), if self.is_status_stale => true,
            () = sleep_until(self.suggestion_due), if !self.unpublished.is_empty() => true,
        }
    }

    fn time_left(&self) -> Option<Duration> {
        let spent = Timestamp::now().duration_since(self.started);
        Some(
            self.experiment
                .spec
                .time_budget()?
                .saturating_sub(spent)
                .try_into()
                .unwrap_or_default(),
        )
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
                Change::Deleted(trial) => {
                    if let Some(index) = self.names.index(&trial.name_any()) {
                        self.forget(index);
                    }
                }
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
        (self.advisor, self.learned) = Advisor::new(&self.cx.client, &self.experiment).await?;
        self.referee = Referee::new(&self.experiment.spec, &self.cx.records);
        self.ledger = self.ledger.emptied();
        self.is_status_stale = true;
        let trials = self.trials.clone();
        let mut pages = Pages::new(&trials, of_experiment(&self.experiment.name_any()));
        while let Some(page) = pages.next_page().await? {
            page.iter().for_each(|trial| self.record(trial));
        }
        Ok(())
    }

    fn record(&mut self, trial: &Trial) {
        let is_ours = is_child(&trial.metadata, &*self.experiment);
        let Some(index) = self
            .names
            .index(&trial.name_any())
            .filter(|index| is_ours && !self.shed.contains(index))
        else {
            return;
        };
        if trial.metadata.deletion_timestamp.is_some() {
            return self.forget(index);
        }
        let is_news = self.ledger.record(index, trial);
        if is_news {
            self.is_status_stale = true;
            self.advisor.tell(index, trial);
        }
        if let Some(referee) = self
            .referee
            .as_mut()
            .filter(|_| is_news || self.ledger.is_active(index))
        {
            referee.see(index, trial);
        }
    }

    fn forget(&mut self, index: u32) {
        if self.ledger.remove(index) {
            self.listings = 0;
        }
        self.asked_in_vain = None;
        self.advisor.forget(index);
        if let Some(referee) = &mut self.referee {
            referee.forget(index);
        }
        self.is_status_stale = true;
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
            is_out_of_time: self.time_left() == Some(Duration::ZERO),
            is_exhausted: self.advisor.is_done(),
        }
    }

    /// Makes up to `count` trials, or says why none can be made.
    async fn start(&mut self, count: u32) -> kube::Result<Result<(), Trouble>> {
        let template = match self.template().await? {
            Ok(template) => template,
            Err(why) => return Ok(Err(Trouble::Lasting(why))),
        };
        let (client, experiment) = (&self.cx.client, self.experiment.clone());
        let folder = self
            .advisor
            .search()
            .and_then(Search::checkpoint_folder)
            .map(str::to_owned);
        if folder.is_some() && !self.has_claim {
            match checkpoints::ensure_claim(client, &experiment).await {
                Ok(()) => self.has_claim = true,
                Err(error) => return trouble_of(error).map(Err),
            }
        }
        // A service may take a minute, which the status and the end need not wait for.
        let is_service = self.advisor.is_service();
        if is_service {
            self.publish(None).await?;
        }
        let out_of_time = OptionFuture::from(self.time_left().map(sleep));
        let mut view = self.view.clone();
        let cancelled = async {
            view.wait_for(|view| is_on(&view.experiment.metadata, keys::CANCEL))
                .await
                .is_ok()
        };
        let proposals = tokio::select! {
            asked = self.advisor.ask(client, &experiment, self.ledger.suggested(), count) => match asked {
                Ok(proposals) => proposals,
                Err(trouble) => return Ok(Err(trouble)),
            },
            true = cancelled, if is_service => return Ok(Ok(())),
            Some(()) = out_of_time, if is_service => return Ok(Ok(())),
        };
        let mut trials = Vec::new();
        for proposal in proposals {
            let index = self.ledger.reserve();
            trials.push((
                index,
                new_trial(
                    &experiment,
                    &template,
                    self.names.name(index),
                    proposal,
                    folder.as_deref(),
                ),
            ));
        }
        if is_service {
            for (index, trial) in &trials {
                self.advisor.tell(*index, trial);
                self.unpublished.push(trial);
            }
            self.publish_suggestions(None).await?;
        }
        self.create(trials).await
    }

    /// Stores new Trials, and gives up the indexes of those that are refused.
    async fn create(&mut self, trials: Vec<(u32, Trial)>) -> kube::Result<Result<(), Trouble>> {
        let client = &self.cx.client;
        let collection = Trial::url_path(&(), self.experiment.metadata.namespace.as_deref());
        let results = join_all(
            trials
                .iter()
                .map(|(_, trial)| create_child(client, &collection, trial)),
        )
        .await;
        let mut outcome = Ok(());
        for ((index, trial), result) in trials.into_iter().zip(results) {
            match result {
                // A service's were published before they were made.
                Ok(Created::New) if self.advisor.is_service() => {}
                Ok(Created::New) => self.unpublished.push(&trial),
                // The stored one may have other values.
                Ok(Created::Already) => self.listings = 0,
                Ok(Created::Taken) => {
                    self.forget(index);
                    outcome = Err(Trouble::Passing(format!(
                        "another Trial is named `{}`",
                        trial.name_any()
                    )));
                }
                // A quota or a right may yet come: the status says why, and the worker starts again.
                Err(error) if may_pass(&error) => {
                    self.forget(index);
                    (self.trouble, self.status_due) =
                        (Some(Trouble::Passing(error_text(&error))), Instant::now());
                    return self.publish(None).await.and(Err(error));
                }
                Err(error) => {
                    outcome = Err(trouble_of(error)?);
                    self.forget(index);
                }
            }
        }
        Ok(outcome)
    }

    /// A template in a ConfigMap is read again each time, so that an edit reaches later trials.
    async fn template(&mut self) -> kube::Result<Result<Template, String>> {
        if let Some(template) = &self.inline_template {
            return Ok(Ok(template.clone()));
        }
        let template = making::template(&self.cx.client, &self.experiment).await?;
        if (self.experiment.spec.trial_template.iter())
            .all(|settings| settings.config_map.is_none())
        {
            self.inline_template = template.clone().ok();
        }
        Ok(template)
    }

    async fn stop_early(&mut self) -> Result<(), Error> {
        let Some(referee) = &mut self.referee else {
            return Ok(());
        };
        for (index, Verdict { step, reason }) in referee.judge().await? {
            let why = format!("at report {step} {reason}");
            self.annotate(
                index,
                json!({keys::STOP_EARLY: why, keys::STOP_STEP: step.to_string()}),
            )
            .await?;
        }
        Ok(())
    }

    async fn annotate(&self, index: u32, annotations: Value) -> kube::Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        unless_gone(
            self.trials
                .patch(&self.names.name(index), &PatchParams::default(), &patch)
                .await,
        )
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

    async fn kill(&mut self, tally: Tally) -> kube::Result<()> {
        // What trials have found by the end of a time budget is worth having.
        let order = match tally.is_out_of_time && !tally.is_cancelled {
            true => json!({keys::STOP_EARLY: "the time budget was spent"}),
            false => json!({keys::CANCEL: "true"}),
        };
        // Newest first, so that none starts in the room that an older one leaves.
        for index in self.ledger.active().into_iter().rev() {
            if self.killed.insert(index) {
                self.annotate(index, order.clone()).await?;
            }
        }
        Ok(())
    }

    /// Writes what is due. An ending is always due, and the Experiment's status goes last.
    async fn publish(&mut self, ending: Option<&Ending>) -> kube::Result<()> {
        let (client, moment) = (&self.cx.client, Instant::now());
        if ending.is_some() || (!self.unpublished.is_empty() && moment >= self.suggestion_due) {
            self.publish_suggestions(ending).await?;
        }
        if ending.is_some() || (self.is_status_stale && moment >= self.status_due) {
            let now = now();
            let remarks = Remarks {
                ending,
                trouble: self
                    .trouble
                    .as_ref()
                    .map(|(Trouble::Passing(why) | Trouble::Lasting(why))| &**why),
                learned: self.learned,
                choice: self.advisor.search().and_then(Search::choice),
            };
            let mut next = status::next(&self.status, &self.ledger, &self.names, remarks, &now);
            if next != self.status {
                next.last_reconcile_time = Some(now);
                set_status(client, &*self.experiment, &next).await?;
                (self.status, self.status_due) = (next, moment + STATUS_PERIOD);
            }
            self.is_status_stale = false;
        }
        Ok(())
    }

    async fn publish_suggestions(&mut self, ending: Option<&Ending>) -> kube::Result<()> {
        let (count, state) = (self.ledger.suggested(), self.advisor.service_state());
        self.unpublished
            .publish(&self.cx.client, &self.experiment, count, state, ending)
            .await?;
        self.suggestion_due = Instant::now() + SUGGESTION_PERIOD;
        Ok(())
    }
}

/// What a failed write means for the Experiment, unless it is only worth repeating.
fn trouble_of(error: kube::Error) -> kube::Result<Trouble> {
    match error {
        _ if may_pass(&error) => Ok(Trouble::Passing(error_text(&error))),
        _ if is_refusal(&error) => Ok(Trouble::Lasting(error_text(&error))),
        _ => Err(error),
    }
}

fn unless_gone<T>(reply: kube::Result<T>) -> kube::Result<()> {
    match reply {
        Err(error) if !is_status(&error, 404) => Err(error),
        _ => Ok(()),
    }
}
