//! The Pods of unfinished trials: what holds them back, and what they report.
//!
//! Invariants:
//! - Two watches serve all trials, one of labelled Pods and one of warnings. Nothing is polled.
//! - A Pod belongs only to a Trial of its own namespace, whatever its plan says.
//! - Nothing is kept for long about a trial that has finished.

mod attempts;
mod complaints;
mod facts;
mod follower;
mod log;
mod reports;
mod standing;

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use proa_api::katib::Trial;
use proa_api::keys;
use proa_control::{Change, Workers, changes};
use proa_records::Records;
use proa_tuning::Unfinished;
use tokio::sync::{Semaphore, watch};

use crate::kinds::Kinds;
use crate::telemetry::Telemetry;
use complaints::Complaint;
use facts::Facts;

const SWEEP_PERIOD: Duration = Duration::from_secs(30);
/// The most batches held in memory at once.
const MOST_BATCHES: usize = 8;
/// How many of those may come from addresses that no trial's Pod is known to have.
const MOST_STRANGERS: usize = 2;
/// The most questions to the API server at once for callers that gave no token.
const MOST_LOOKUPS: usize = 4;

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub struct Pods {
    client: Client,
    records: Records,
    unfinished: Unfinished,
    kinds: Arc<Kinds>,
    telemetry: Arc<Telemetry>,
    index: Arc<Mutex<Index>>,
    /// Whether the Pods have been listed.
    is_synced: watch::Sender<bool>,
    batches: Arc<Semaphore>,
    strangers: Arc<Semaphore>,
    lookups: Arc<Semaphore>,
}

/// Both by UID.
#[derive(Default)]
struct Index {
    by_trial: HashMap<String, Arc<Family>>,
    by_pod: HashMap<String, Arc<Family>>,
}

/// A Trial and its Pods.
struct Family {
    trial: Trial,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// By UID, with those that have gone.
    pods: HashMap<String, Member>,
    complaint: Option<Complaint>,
}

struct Member {
    facts: Arc<Facts>,
    /// Its log needs no more reading.
    is_read: bool,
    /// Its training succeeded long ago, and its collector has not exited.
    is_overdue: bool,
}

impl Member {
    fn new(facts: Facts) -> Self {
        Self {
            facts: Arc::new(facts),
            is_read: false,
            is_overdue: false,
        }
    }
}

impl Family {
    fn uid(&self) -> String {
        self.trial.uid().unwrap_or_default()
    }

    fn facts(&self, pod_uid: &str) -> Option<Arc<Facts>> {
        Some(self.state.borrow().pods.get(pod_uid)?.facts.clone())
    }
}

type Followers = Workers<String, Arc<Facts>>;

impl Pods {
    pub fn new(
        client: Client,
        records: Records,
        unfinished: Unfinished,
        kinds: Arc<Kinds>,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        Self {
            client,
            records,
            unfinished,
            kinds,
            telemetry,
            index: Arc::default(),
            is_synced: watch::Sender::new(false),
            batches: Arc::new(Semaphore::new(MOST_BATCHES)),
            strangers: Arc::new(Semaphore::new(MOST_STRANGERS)),
            lookups: Arc::new(Semaphore::new(MOST_LOOKUPS)),
        }
    }

    /// Runs until it is dropped.
    pub async fn follow(self) {
        tokio::join!(self.follow_pods(), self.follow_complaints());
    }

    async fn follow_pods(&self) {
        let labelled = watcher::Config::default().labels(keys::TRIAL_LABEL);
        let mut pods = pin!(changes(Api::<Pod>::all(self.client.clone()), labelled));
        let (mut followers, mut unlisted) = (Followers::default(), HashSet::new());
        let mut sweeps = tokio::time::interval(SWEEP_PERIOD);
        loop {
            tokio::select! {
                Some(change) = pods.next() => match change {
                    Change::Relisting => {
                        self.is_synced.send_replace(false);
                        unlisted = self.index().by_pod.keys().cloned().collect();
                    }
                    Change::Listed(pod) | Change::Applied(pod) => {
                        unlisted.remove(&pod.uid().unwrap_or_default());
                        self.see(&pod, &mut followers).await;
                    }
                    Change::Deleted(pod) => {
                        self.see(&pod, &mut followers).await;
                        self.lose(&pod.uid().unwrap_or_default(), &mut followers);
                    }
                    Change::Synced => {
                        unlisted.drain().for_each(|uid| self.lose(&uid, &mut followers));
                        self.is_synced.send_replace(true);
                    }
                },
                _ = followers.ended() => {}
                _ = sweeps.tick() => self.sweep(&mut followers).await,
            }
        }
    }

    async fn see(&self, pod: &Pod, followers: &mut Followers) {
        let name = pod
            .labels()
            .get(keys::TRIAL_LABEL)
            .map_or("", String::as_str);
        let Some(trial) = self
            .unfinished
            .get(&pod.namespace().unwrap_or_default(), name)
            .await
        else {
            return;
        };
        let family = self.family(&trial);
        let before = family.facts(&pod.uid().unwrap_or_default());
        let facts = Facts::of(pod, &trial.spec.primary_container_name, before.as_deref());
        // An earlier Trial of the same name may have left it.
        if facts
            .plan
            .as_ref()
            .is_none_or(|(plan, _)| plan.trial_uid == family.uid())
            && before.as_deref() != Some(&facts)
        {
            self.learn(family, facts, followers);
        }
    }

    fn lose(&self, pod_uid: &str, followers: &mut Followers) {
        if let Some((family, facts)) = self.pod(pod_uid) {
            self.learn(family, facts.gone(), followers);
        }
    }

    fn learn(&self, family: Arc<Family>, facts: Facts, followers: &mut Followers) {
        let (uid, member) = (facts.uid.clone(), Member::new(facts));
        let facts = member.facts.clone();
        family.state.send_modify(|state| {
            state.pods.entry(uid.clone()).or_insert(member).facts = facts.clone()
        });
        if self
            .index()
            .by_pod
            .insert(uid.clone(), family.clone())
            .is_none()
        {
            followers.start(uid, facts, |facts| self.clone().follow_pod(family, facts));
        } else {
            followers.update(&uid, |known| *known = facts);
        }
    }

    async fn sweep(&self, followers: &mut Followers) {
        let families: Vec<_> = self.index().by_trial.values().cloned().collect();
        for family in families {
            if !self.is_unfinished(&family.trial).await {
                let mut index = self.index();
                index.by_trial.remove(&family.uid());
                for uid in family.state.borrow().pods.keys() {
                    index.by_pod.remove(uid);
                    followers.stop(uid);
                }
            }
        }
    }

    async fn is_unfinished(&self, trial: &Trial) -> bool {
        let found = self
            .unfinished
            .get(&trial.namespace().unwrap_or_default(), &trial.name_any())
            .await;
        found.is_some_and(|found| found.metadata.uid == trial.metadata.uid)
    }

    async fn synced(&self) {
        let _ = self
            .is_synced
            .subscribe()
            .wait_for(|is_synced| *is_synced)
            .await;
    }

    fn family(&self, trial: &Trial) -> Arc<Family> {
        let new = || {
            Arc::new(Family {
                trial: trial.clone(),
                state: watch::Sender::default(),
            })
        };
        self.index()
            .by_trial
            .entry(trial.uid().unwrap_or_default())
            .or_insert_with(new)
            .clone()
    }

    fn pod(&self, uid: &str) -> Option<(Arc<Family>, Arc<Facts>)> {
        let family = self.index().by_pod.get(uid)?.clone();
        let facts = family.facts(uid)?;
        Some((family, facts))
    }

    fn has_pod_at(&self, peer: std::net::IpAddr) -> bool {
        let families: Vec<_> = self.index().by_trial.values().cloned().collect();
        families.iter().any(|family| {
            family
                .state
                .borrow()
                .pods
                .values()
                .any(|member| member.facts.is_at(peer))
        })
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().expect("no holder panics")
    }

    /// Records the ends of the attempts that have one by now.
    async fn end_attempts(&self, family: &Family, is_final: bool) -> Result<(), Error> {
        let stored = self.records.attempts(family.uid()).await?;
        let ends = attempts::ends(&stored, &family.state.borrow().pods, is_final);
        for (name, failed) in ends {
            self.records
                .end_attempt(family.uid(), name.into(), failed)
                .await?;
        }
        Ok(())
    }

    /// Follows a write for `trial`: if that was deleted meanwhile, the write must not outlive it.
    async fn undo_if_deleted(&self, trial: &Trial) -> Result<(), Error> {
        if !self.is_unfinished(trial).await {
            let trials = Api::<Trial>::namespaced(
                self.client.clone(),
                &trial.namespace().unwrap_or_default(),
            );
            let stored = trials.get_metadata_opt(&trial.name_any()).await?;
            if stored.is_none_or(|stored| stored.metadata.uid != trial.metadata.uid) {
                self.records
                    .forget(trial.uid().into_iter().collect())
                    .await?;
            }
        }
        Ok(())
    }
}
