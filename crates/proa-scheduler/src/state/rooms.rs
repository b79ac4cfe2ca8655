//! Carries out what PostFilter plans: keeps room for a Pod, and evicts those in its way.

use std::sync::Arc;

use proa_control::error_text;
use proa_placement::{Code, PodInfo, Room, Status};

use super::waiting::FORCED;
use super::{Stage, State};
use crate::writes::{Eviction, PodEvent};

impl State {
    /// With `None`, gives up the room that was kept.
    pub(super) fn keep_room(&mut self, pod: &Arc<PodInfo>, room: Option<&Room>) {
        let node = room.map(|room| &room.node);
        let before = self.cluster.nominate(pod, node.map(|node| &**node));
        if before.as_ref() != node {
            if let Some(given_up) = &before {
                self.open(given_up);
            }
            // The plan took no account of the lesser Pods that had room there. They must look again.
            let nominees = node
                .and_then(|node| self.cluster.node(node))
                .map(|node| node.nominees().to_vec());
            for lesser in nominees
                .iter()
                .flatten()
                .filter(|other| other.priority < pod.priority)
            {
                self.keep_room(lesser, None);
                self.activate(&lesser.uid, FORCED);
            }
        }
        if let Some(room) = room {
            let evicted = room
                .victims
                .iter()
                .filter(|victim| self.evict(victim, pod, &room.node))
                .count();
            if evicted > 0 {
                self.metrics.preempted(evicted);
            }
        }
    }

    /// Says whether the victim was not leaving already.
    fn evict(&mut self, victim: &Arc<PodInfo>, preemptor: &Arc<PodInfo>, node: &Arc<str>) -> bool {
        let is_there = self
            .pods
            .get(&victim.uid)
            .is_some_and(|pod| matches!(pod.stage, Stage::Assumed(_) | Stage::Bound(_)));
        if !is_there || self.cluster.is_leaving(victim) {
            return false;
        }
        if self.waiters.holds(&victim.uid) {
            self.waiters.reject(&victim.uid, "preempted");
            return true;
        }
        self.cluster.set_evicted(&victim.uid, true);
        let profile = Arc::clone(&self.profiles[self.pods[&preemptor.uid].profile]);
        self.evictions.push_back(Eviction {
            victim: Arc::clone(victim),
            preemptor: Arc::clone(preemptor),
            profile,
            node: Arc::clone(node),
        });
        true
    }

    pub fn eviction_ended(
        &mut self,
        Eviction {
            victim,
            preemptor,
            profile,
            node,
        }: Eviction,
        result: kube::Result<()>,
    ) {
        let Err(error) = result else {
            return self.record_event(&victim, &profile, PodEvent::PREEMPTED, || {
                format!("Preempted by pod {} on node {node}", preemptor.uid)
            });
        };
        self.cluster.set_evicted(&victim.uid, false);
        if self
            .pods
            .get(&preemptor.uid)
            .is_some_and(|pod| matches!(pod.stage, Stage::Queued(_)))
        {
            let message = format!(
                "could not evict {}/{}: {}",
                victim.namespace,
                victim.name,
                error_text(&error)
            );
            self.give_notice(&preemptor.uid, &Status::new(Code::Error, message));
            self.back_off_now(&preemptor.uid, true);
        }
    }
}
