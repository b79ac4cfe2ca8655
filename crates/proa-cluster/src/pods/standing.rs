//! Tells the trial controller how a trial's Pods stand, and when their metrics are in.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use kube::ResourceExt;
use proa_api::katib::Trial;
use proa_api::keys;
use proa_records::Sample;
use proa_tuning::{Kubelets, Standing, primary_pods};
use tokio::time::timeout;
use tonic::Status;

use super::facts::Facts;
use super::{Error, Member, Pods, State};

/// How often a running trial looks at what is known of proa's rights.
const RIGHTS_PERIOD: Duration = Duration::from_secs(10);
/// How long an outcome waits for Pods that run on after their job has succeeded.
const SETTLING: Duration = Duration::from_secs(120);
/// How many times that it waits for a Pod that has ended, whose metrics only proa is late with.
const MOST_SETTLINGS: u32 = 5;

impl Member {
    fn is_settled(&self) -> bool {
        self.facts.plan.is_none() || self.is_overdue || self.facts.is_quiet() && self.is_read
    }
}

impl State {
    fn standing(&self) -> Standing {
        let members = || self.pods.values();
        if members().any(|member| member.is_overdue) && members().all(Member::is_settled) {
            return Standing::Done;
        }
        let trouble = members()
            .filter_map(|member| member.facts.trouble.as_deref())
            .min();
        trouble
            .or(self.standing_complaint())
            .map_or(Standing::Clear, |why| Standing::Waiting(why.into()))
    }
}

impl Kubelets for Pods {
    fn clearance<'a>(&'a self, trial: &'a Trial) -> BoxFuture<'a, Result<Standing, Error>> {
        Box::pin(async { Ok(self.kinds.clearance(trial).await?) })
    }

    fn change<'a>(&'a self, trial: &'a Trial, known: &'a Standing) -> BoxFuture<'a, Standing> {
        Box::pin(async move {
            let family = self.family(trial);
            let mut state = family.state.subscribe();
            loop {
                let of_pods = state.borrow_and_update().standing();
                let standing = match self.kinds.clearance(trial).await {
                    Ok(obstacle @ Standing::Waiting(_)) => obstacle,
                    _ => of_pods,
                };
                if standing != *known {
                    return standing;
                }
                let _ = timeout(RIGHTS_PERIOD, state.changed()).await;
            }
        })
    }

    fn settle<'a>(&'a self, trial: &'a Trial) -> BoxFuture<'a, Result<Option<String>, Error>> {
        Box::pin(self.settle_metrics(trial))
    }

    fn push(
        &self,
        peer: IpAddr,
        namesakes: Vec<Arc<Trial>>,
        samples: Vec<Sample>,
    ) -> BoxFuture<'_, Result<(), Status>> {
        Box::pin(self.take_pushed(peer, namesakes, samples))
    }

    fn readable(&self, peer: IpAddr) -> BoxFuture<'_, Result<Option<String>, Status>> {
        Box::pin(self.namespace_at(peer))
    }
}

impl Pods {
    async fn settle_metrics(&self, trial: &Trial) -> Result<Option<String>, Error> {
        let family = self.family(trial);
        let mut state = family.state.subscribe();
        // The watch of Pods may be behind that of jobs, so the API server says what to wait for.
        let list = || async {
            let pods = primary_pods(&self.client, trial).await?;
            let facts = pods
                .iter()
                .map(|pod| Facts::of(pod, &trial.spec.primary_container_name, None));
            let is_ours = |pod: &Facts| {
                pod.plan
                    .as_ref()
                    .is_some_and(|(plan, _)| plan.trial_uid == family.uid())
            };
            kube::Result::<Vec<Facts>>::Ok(facts.filter(is_ours).collect())
        };
        let mut listed = list().await?;
        self.synced().await;
        let mut is_settled = false;
        for _ in 0..MOST_SETTLINGS {
            let all_are_in = |state: &State| {
                listed.iter().all(|pod| state.pods.contains_key(&pod.uid))
                    && state.pods.values().all(Member::is_settled)
            };
            is_settled = timeout(SETTLING, state.wait_for(all_are_in)).await.is_ok();
            if is_settled {
                break;
            }
            listed = list().await?;
            let is_in = |pod: &Facts| {
                state
                    .borrow()
                    .pods
                    .get(&pod.uid)
                    .is_some_and(Member::is_settled)
            };
            if listed.iter().all(|pod| !pod.is_quiet() || is_in(pod)) {
                break;
            }
        }
        self.end_attempts(&family, true).await?;

        let attempts = self.records.attempts(family.uid()).await?;
        let has_collector = state
            .borrow()
            .pods
            .values()
            .any(|member| member.facts.plan.is_some());
        let name = &trial.spec.objective.objective_metric_name;
        Ok(if !has_collector && attempts.is_empty() {
            Some(format!(
                "no `{name}`; no Pod of the trial was given a collector. Check `primaryPodLabels`. A Pod that is made without the label `{}: {}` while proa is away gets none",
                keys::TRIAL_LABEL,
                trial.name_any()
            ))
        } else if !is_settled {
            Some(format!(
                "no `{name}` within {} s of the job's success; check that `successCondition` holds only once training has ended",
                SETTLING.as_secs()
            ))
        } else if !attempts.is_empty() && attempts.iter().all(|attempt| attempt.failed) {
            Some(format!(
                "no `{name}`; every attempt that reported metrics failed, was stopped or did not deliver them all"
            ))
        } else {
            None
        })
    }
}
