//! Takes Pods from the queue to the point of binding, and back again if that fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use proa_placement::{Attempt, Code, PodInfo, Profile, Status, Unplaced};

use super::waiting::FAILURE;
use super::{Effort, Flight, Stage, State};
use crate::writes::{Notice, PodEvent};

impl State {
    /// Tries up to `most` Pods. Returns the attempts to bind, and whether more Pods may be ready.
    pub fn advance(&mut self, most: usize) -> (Vec<(Arc<Profile>, Attempt)>, bool) {
        let (mut permitted, mut tried) = (Vec::new(), 0);
        self.cluster.set_time(jiff::Timestamp::now().as_second());
        self.activate_due(Instant::now());
        loop {
            while let Some((attempt, status)) = self.waiters.next_decided(Instant::now()) {
                let flight = self.in_flight[&attempt.pod.uid];
                if let Some(since) = flight.held_since {
                    self.metrics
                        .waited_at_permit(status.code(), since.elapsed());
                }
                match status.is_success() {
                    true => permitted.push((Arc::clone(&self.profiles[flight.profile]), attempt)),
                    false => self.attempt_ended(&attempt, status),
                }
            }
            if tried == most || !self.is_synced() {
                break;
            }
            self.begin();
            let Some((pod, is_woken)) = self.next_pod() else {
                break;
            };
            tried += 1;
            self.try_pod(&pod, is_woken);
        }
        self.metrics.pending(self.queue.counts());
        (permitted, tried > 0 && tried == most)
    }

    fn try_pod(&mut self, info: &Arc<PodInfo>, is_woken: bool) {
        let profile = Arc::clone(&self.profiles[self.pods[&info.uid].profile]);
        let needed = profile.members_needed(info, &self.cluster);
        if needed > 1 {
            return self.try_gang(info, &profile, needed);
        }
        let began = Instant::now();
        let decision = self
            .decider
            .decide(&profile, &self.cluster, info, &mut self.waiters);
        self.decided(&info.uid, began, began.elapsed());
        let mut unplaced = match decision {
            Ok(attempt) => return self.assume(attempt),
            Err(unplaced) => unplaced,
        };
        if unplaced.sought_room {
            self.metrics.sought_room();
        }
        // Room that proves useless, as it may for ever, must not have the Pod tried each time.
        let was_in_vain = is_woken && unplaced.room.is_none();
        if unplaced.status.code() != Code::Error {
            self.keep_room(info, unplaced.room.take().as_deref());
        }
        self.turn_down(&info.uid, &unplaced);
        if was_in_vain && unplaced.status.code() != Code::Error {
            self.back_off(&info.uid, true, FAILURE);
        }
    }

    pub(super) fn decided(&mut self, uid: &str, began: Instant, took: Duration) {
        self.metrics.decided(took);
        let pod = self.pods.get_mut(uid).expect("a queued Pod is tracked");
        let effort = pod.effort.get_or_insert(Effort {
            first_attempt: began,
            latest_attempt: began,
            attempts: 0,
            backoffs: 0,
        });
        effort.attempts = effort.attempts.saturating_add(1);
        effort.latest_attempt = began;
    }

    pub(super) fn assume(&mut self, attempt: Attempt) {
        let (info, now) = (Arc::clone(&attempt.pod), Instant::now());
        self.set_aside(&info.uid);
        self.charge(&info, &attempt.node, Stage::Assumed);
        let pod = &self.pods[&info.uid];
        self.profiles[pod.profile].reserve(attempt, &mut self.waiters, now);
        let held_since = self.waiters.holds(&info.uid).then_some(now);
        let flight = Flight {
            effort: pod.effort.expect("it was just decided"),
            profile: pod.profile,
            held_since,
        };
        self.in_flight.insert(Arc::clone(&info.uid), flight);
    }

    /// Queues a Pod again after a decision that gave it no node.
    pub(super) fn turn_down(&mut self, uid: &str, unplaced: &Unplaced) {
        let (pod, code) = (&self.pods[uid], unplaced.status.code());
        self.metrics.attempted(
            pod.profile,
            code,
            pod.effort
                .map_or(Duration::ZERO, |effort| effort.latest_attempt.elapsed()),
        );
        self.set_rejecters(uid, unplaced.plugins.clone());
        self.give_notice(uid, &unplaced.status);
        match code {
            Code::Error => self.back_off_now(uid, true),
            _ => self.rest(uid, unplaced.retry_after),
        }
    }

    /// Takes the result of everything after the decision: Reserve, Permit and binding.
    pub fn attempt_ended(&mut self, attempt: &Attempt, status: Status) {
        let (pod, now) = (&attempt.pod, Instant::now());
        let Flight {
            effort, profile, ..
        } = self
            .in_flight
            .remove(&pod.uid)
            .expect("an attempt ends once");
        self.metrics
            .attempted(profile, status.code(), now - effort.latest_attempt);
        let profile = Arc::clone(&self.profiles[profile]);
        if status.is_success() {
            self.metrics
                .bound(effort.attempts, now - effort.first_attempt);
            let note = || {
                format!(
                    "Successfully assigned {}/{} to {}",
                    pod.namespace, pod.name, attempt.node
                )
            };
            return self.record_event(pod, &profile, PodEvent::SCHEDULED, note);
        }
        profile.unreserve(attempt, &mut self.waiters);
        // If it has gone or is bound, the watch has already settled its charge.
        let Some(tracked) = self
            .pods
            .get(&pod.uid)
            .filter(|pod| !matches!(pod.stage, Stage::Bound(_)))
        else {
            return;
        };
        // The rest of its gang may be running, and is of no use without it.
        if status.code() == Code::Error
            && self
                .cluster
                .gang_size(pod)
                .is_some_and(|(least, placed)| placed <= least)
        {
            self.cluster.nominate(&tracked.info, Some(&attempt.node));
        }
        self.give_notice(&pod.uid, &status);
        // Pending does not lengthen the pause. It still needs one, or the room
        // that the Pod gives back would wake it again at once, for ever.
        self.back_off_now(&pod.uid, status.code() != Code::Pending);
    }

    pub(super) fn back_off_now(&mut self, uid: &str, lengthens: bool) {
        if let Some(effort) = self.pods.get_mut(uid).and_then(|pod| pod.effort.as_mut()) {
            effort.latest_attempt = Instant::now();
        }
        self.back_off(uid, lengthens, FAILURE);
    }

    pub(super) fn give_notice(&mut self, uid: &str, status: &Status) {
        let nominated = self
            .cluster
            .nomination(uid)
            .map(|node| Box::from(&**node.name()));
        self.set_notice(uid, Some(Notice::new(status, nominated)));
    }
}
