//! Moves waiting Pods between the lanes of the queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use proa_placement::{ClusterEvent, PodInfo};

use super::{Stage, State};
use crate::queue::{Lane, Place};
use crate::writes::Notice;

/// A Pod that nothing wakes is tried after this long, in case a plugin's reason has passed unseen.
const LONGEST_REST: Duration = Duration::from_secs(5 * 60);

pub(super) const FAILURE: &str = "ScheduleAttemptFailure";
pub(super) const FORCED: &str = "ForceActivate";

impl State {
    /// Queues a Pod in `lane`, unless PreEnqueue holds it back. `event` is the cause, for the metrics.
    pub(super) fn enqueue(&mut self, uid: &str, lane: Lane, event: &'static str) {
        self.set_aside(uid);
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let (profile, info) = (&self.profiles[pod.profile], &pod.info);
        let place = Place {
            rank: (profile.queue_key(info, pod.arrival), pod.arrival),
            line: if profile.takes_turns() {
                Arc::clone(&info.tenant)
            } else {
                Arc::default()
            },
        };
        let gate = profile.pre_enqueue(info);
        let lane = if gate.is_success() { lane } else { Lane::Gated };
        self.queue.insert(
            &place,
            Arc::clone(info),
            lane,
            self.cluster.share(&place.line),
        );
        self.metrics.queued(lane, event);
        pod.stage = Stage::Queued(place);
        if matches!(lane, Lane::Unschedulable(_)) && profile.heeds_events(&pod.rejecters) {
            self.listeners.insert(Arc::clone(&info.uid));
        }
        match lane {
            Lane::Gated => self.set_notice(uid, Some(Notice::gated(&gate))),
            _ => self.gangs.join(info, pod.arrival),
        }
    }

    /// Until something may help it, or else `retry_after`.
    pub(super) fn rest(&mut self, uid: &str, retry_after: Option<Duration>) {
        let pause = retry_after.unwrap_or(LONGEST_REST).min(LONGEST_REST);
        self.enqueue(uid, Lane::Unschedulable(Instant::now() + pause), FAILURE);
    }

    /// The pause runs from the Pod's last attempt, and doubles each time that it `lengthens`.
    pub(super) fn back_off(&mut self, uid: &str, lengthens: bool, event: &'static str) {
        let Some(effort) = self.pods.get_mut(uid).and_then(|pod| pod.effort.as_mut()) else {
            return;
        };
        let pause = self
            .backoff
            .first
            .saturating_mul(2_u32.saturating_pow(effort.backoffs))
            .min(self.backoff.longest);
        let end = effort.latest_attempt + pause;
        let is_over = end <= Instant::now();
        effort.backoffs = effort
            .backoffs
            .saturating_add((lengthens && !is_over).into());
        self.enqueue(
            uid,
            if is_over {
                Lane::Active
            } else {
                Lane::Backoff(end)
            },
            event,
        );
    }

    /// Has a Pod tried again, if it rests.
    pub(super) fn activate(&mut self, uid: &str, event: &'static str) {
        let lane = match self.pods.get(uid).map(|pod| &pod.stage) {
            Some(Stage::Queued(place)) => self.queue.get(place).map(|(_, lane)| *lane),
            _ => None,
        };
        if let Some(Lane::Unschedulable(_)) = lane {
            self.enqueue(uid, Lane::Active, event);
        }
    }

    pub(super) fn activate_due(&mut self, now: Instant) {
        while let Some((pod, lane)) = self.queue.due(now) {
            let event = if matches!(lane, Lane::Backoff(_)) {
                "BackoffComplete"
            } else {
                "UnschedulableTimeout"
            };
            self.enqueue(&pod.uid, Lane::Active, event);
        }
    }

    /// Notes that `node` may now fit Pods that it did not.
    pub(super) fn open(&mut self, node: &Arc<str>) {
        self.gangs.forget_failures();
        self.queue.open(node);
    }

    /// The next Pod to try, and whether it was woken for room on a node.
    pub(super) fn next_pod(&mut self) -> Option<(Arc<PodInfo>, bool)> {
        let may_fit = |pod: &PodInfo, node: &str| {
            let profile = &self.profiles[if self.profiles.len() == 1 {
                0
            } else {
                self.pods[&pod.uid].profile
            }];
            self.cluster
                .node(node)
                .is_some_and(|node| profile.may_fit(pod, node, &self.cluster))
                && !self.gangs.has_failed(pod)
        };
        let (pod, lane) = self.queue.next(may_fit)?;
        let is_woken = lane != Lane::Active;
        if is_woken {
            self.metrics.queued(Lane::Active, "NodeHasRoom");
        }
        Some((pod, is_woken))
    }

    /// Requeues the Pods for which a plugin that rejected them finds `event` relevant.
    pub(super) fn wake(&mut self, event: ClusterEvent<'_>) {
        let is_helped = |uid: &&Arc<str>| {
            let pod = &self.pods[*uid];
            self.profiles[pod.profile].is_helped_by(
                &pod.info,
                &pod.rejecters,
                &event,
                &self.cluster,
            )
        };
        for uid in self
            .listeners
            .iter()
            .filter(is_helped)
            .cloned()
            .collect::<Vec<_>>()
        {
            // Pods and Nodes change all the time, and must not keep the scheduler busy with a few Pods.
            match event {
                ClusterEvent::Placed(_) => self.back_off(&uid, true, "AssignedPodAdd"),
                ClusterEvent::Left(_) => self.back_off(&uid, true, "AssignedPodDelete"),
                ClusterEvent::NodeChanged => self.back_off(&uid, true, "NodeUpdate"),
                _ => self.activate(&uid, "ObjectUpdate"),
            }
        }
    }

    pub(super) fn set_rejecters(&mut self, uid: &str, plugins: Vec<&'static str>) {
        if let Some(pod) = self
            .pods
            .get_mut(uid)
            .filter(|pod| pod.rejecters != plugins)
        {
            let profile = self.profiles[pod.profile].name();
            self.metrics.rejected(profile, &plugins, 1);
            self.metrics
                .rejected(profile, &std::mem::replace(&mut pod.rejecters, plugins), -1);
        }
    }

    pub(super) fn renew_share(&mut self, tenant: &Arc<str>) {
        self.queue.set_share(tenant, || self.cluster.share(tenant));
    }

    pub(super) fn renew_shares(&mut self) {
        self.queue
            .lines()
            .iter()
            .for_each(|tenant| self.renew_share(tenant));
    }
}
