//! Feeds an Experiment's stopping rule the curves of its trials, as they are stored.
//!
//! Invariant: it holds nothing that cannot be rebuilt from the Trials and the records.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kube::ResourceExt;
use proa_api::katib::{ExperimentSpec, Objective, Phase, Trial, finite};
use proa_api::{Problems, keys};
use proa_records::{Cursor, Error, Records};
use proa_search::{MOST_PEERS, Stopper, Verdict};
use tokio::sync::broadcast::Receiver;

pub struct Referee {
    stopper: Stopper,
    objective: Objective,
    records: Records,
    news: Receiver<String>,
    /// The trials that may yet be stopped, by index, and their indexes by UID.
    running: BTreeMap<u32, Reading>,
    indexes: HashMap<String, u32>,
    /// Those of them that have new samples.
    due: BTreeSet<u32>,
    /// Curves that have ended and are still to be read, each with whether its trial succeeded.
    ended: BTreeMap<u32, (Reading, bool)>,
    /// Until it has judged once, the curves are those that an earlier referee saw.
    is_new: bool,
}

struct Reading {
    uid: String,
    cursor: Cursor,
    /// What a trial printed while it was being stopped must not lower the bar for others.
    steps_left: usize,
}

impl Referee {
    pub fn new(spec: &ExperimentSpec, records: &Records) -> Option<Self> {
        Some(Self {
            stopper: Stopper::new(
                spec.early_stopping.as_ref()?,
                &spec.objective,
                &mut Problems::new(),
            )?,
            objective: spec.objective.clone(),
            records: records.clone(),
            news: records.news(),
            running: BTreeMap::new(),
            indexes: HashMap::new(),
            due: BTreeSet::new(),
            ended: BTreeMap::new(),
            is_new: true,
        })
    }

    /// Takes the latest that is known of a trial.
    pub fn see(&mut self, index: u32, trial: &Trial) {
        let (phase, annotations) = (trial.phase(), trial.annotations());
        let is_stopped = annotations.contains_key(keys::STOP_EARLY)
            && (!phase.is_finished() || phase == Phase::EarlyStopped);
        let last_step = annotations
            .get(keys::STOP_STEP)
            .filter(|_| is_stopped)
            .and_then(|step| step.parse().ok());
        let reading = Reading {
            uid: trial.uid().unwrap_or_default(),
            cursor: Cursor::default(),
            steps_left: last_step.unwrap_or(usize::MAX),
        };
        if is_stopped || phase.is_finished() {
            self.forget(index);
            if is_stopped || phase == Phase::Succeeded {
                self.ended.insert(index, (reading, !is_stopped));
            }
            if self.ended.len() > MOST_PEERS {
                self.ended.pop_first();
            }
        } else if self.indexes.insert(reading.uid.clone(), index).is_none() {
            self.running.insert(index, reading);
            self.due.insert(index);
        }
    }

    pub fn forget(&mut self, index: u32) {
        self.running.remove(&index);
        self.indexes.retain(|_, known| *known != index);
        self.ended.remove(&index);
        self.stopper.forget(index);
    }

    /// Waits until one of the running trials has new samples. Safe in `select!`.
    pub async fn report(&mut self) {
        while self.due.is_empty() {
            let mut news = self.news.recv().await.ok();
            loop {
                match news {
                    Some(uid) => self.due.extend(self.indexes.get(&uid)),
                    None => self.due.extend(self.running.keys()),
                }
                if self.news.is_empty() {
                    break;
                }
                news = self.news.try_recv().ok();
            }
        }
    }

    /// Reads what is new, and gives the trials to stop.
    pub async fn judge(&mut self) -> Result<Vec<(u32, Verdict)>, Error> {
        let has_new_peers = !self.ended.is_empty();
        for (index, (mut reading, has_succeeded)) in std::mem::take(&mut self.ended) {
            self.read(index, &mut reading).await?;
            self.stopper.finish(index, has_succeeded);
        }
        let mut due = std::mem::take(&mut self.due);
        for index in &due {
            if let Some(mut reading) = self.running.remove(index) {
                self.read(*index, &mut reading).await?;
                self.running.insert(*index, reading);
            }
        }
        if std::mem::take(&mut self.is_new) {
            due.iter().for_each(|index| self.stopper.resume(*index));
        }
        if has_new_peers {
            due.extend(self.running.keys());
        }
        due.retain(|index| self.running.contains_key(index));
        let verdicts: Vec<_> = due
            .into_iter()
            .filter_map(|index| Some((index, self.stopper.judge(index)?)))
            .collect();
        for (index, _) in &verdicts {
            // Its UID stays known, so that older news does not bring it back.
            self.running.remove(index);
        }
        Ok(verdicts)
    }

    async fn read(&mut self, index: u32, reading: &mut Reading) -> Result<(), Error> {
        loop {
            let (metric, cursor) = (
                self.objective.objective_metric_name.clone(),
                std::mem::take(&mut reading.cursor),
            );
            let tail = self
                .records
                .tail(reading.uid.clone(), metric, cursor)
                .await?;
            if tail.starts_again {
                self.stopper.forget(index);
            }
            for value in tail.values.iter().take(reading.steps_left) {
                self.stopper.report(
                    index,
                    finite(value).map(|value| self.objective.as_loss(value)),
                );
                reading.steps_left -= 1;
            }
            reading.cursor = tail.cursor;
            if !tail.has_more || reading.steps_left == 0 {
                return Ok(());
            }
        }
    }
}
