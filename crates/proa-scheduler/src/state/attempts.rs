//! Takes Pods from the queue to the point of binding, and back again if that fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use proa_placement::{Attempt, Code, PodInfo, Status};

use super::{Effort, Stage, State};
use crate::metrics::Outcome;
use crate::queue::Lane;
use crate::report::Notice;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// A Pod that nothing wakes is tried after this long, in case a plugin's reason has passed unseen.
const LONGEST_REST: Duration = Duration::from_secs(5 * 60);

impl State {
    /// Tries up to `most` Pods. Returns the attempts to bind, and whether more Pods may be ready.
    pub fn advance(&mut self, most: usize) -> (Vec<Attempt>, bool) {
        let (mut permitted, mut tried) = (Vec::new(), 0);
        self.queue.activate_due(Instant::now());
        loop {
            while let Some((attempt, status)) = self.waiters.next_decided(Instant::now()) {
                if status.is_success() {
                    permitted.push(attempt);
                } else {
                    self.attempt_ended(&attempt, status);
                }
            }
            if tried == most || !self.is_synced() {
                break;
            }
            let may_fit = |pod: &PodInfo, node: &str| {
                self.cluster
                    .node(node)
                    .is_some_and(|node| !self.profile.rules_out(pod, node))
            };
            let Some(pod) = self.queue.pop(may_fit) else {
                break;
            };
            tried += 1;
            self.try_pod(&pod);
        }
        self.metrics.pending(self.queue.counts());
        (permitted, tried > 0 && tried == most)
    }

    fn try_pod(&mut self, info: &Arc<PodInfo>) {
        let now = Instant::now();
        let pod = self
            .pods
            .get_mut(&info.uid)
            .expect("a queued Pod is tracked");
        let effort = pod.effort.get_or_insert(Effort {
            first_attempt: now,
            latest_attempt: now,
            attempts: 0,
            backoffs: 0,
        });
        effort.attempts = effort.attempts.saturating_add(1);
        effort.latest_attempt = now;
        let decision = self
            .decider
            .decide(&self.profile, &self.cluster, info, &mut self.waiters);
        let took = now.elapsed();
        self.metrics.decided(took);
        let unplaced = match decision {
            Ok(attempt) => {
                self.in_flight.insert(Arc::clone(&info.uid), *effort);
                pod.stage = Stage::Assumed(Arc::clone(&attempt.node));
                self.cluster.add_pod(&attempt.node, Arc::clone(info));
                self.set_notice(&info.uid, None, now);
                return self.profile.reserve(attempt, &mut self.waiters, now);
            }
            Err(unplaced) => unplaced,
        };
        pod.stage = Stage::Aside;
        self.metrics.attempted(outcome(&unplaced.status), took);
        if unplaced.status.code() == Code::Error {
            return self.back_off(&info.uid, &unplaced.status, now);
        }
        let nominated = unplaced
            .nominated_node
            .as_deref()
            .map(Box::from)
            .or(info.nominated_node.clone());
        self.set_notice(
            &info.uid,
            Some(Notice::new(&unplaced.status, nominated)),
            now,
        );
        self.enqueue(&info.uid, Lane::Unschedulable(now + LONGEST_REST), now);
    }

    /// Takes the result of everything after the decision: Reserve, Permit and binding.
    pub fn attempt_ended(&mut self, attempt: &Attempt, status: Status) {
        let (uid, now) = (&attempt.pod.uid, Instant::now());
        if let Some(effort) = self.in_flight.remove(uid) {
            self.metrics
                .attempted(outcome(&status), now - effort.latest_attempt);
            if status.is_success() {
                self.metrics
                    .bound(effort.attempts, now - effort.first_attempt);
            }
        }
        if status.is_success() {
            return;
        }
        self.profile.unreserve(attempt, &mut self.waiters);
        // If it has gone or is bound, the watch has already settled its charge.
        if self
            .pods
            .get(uid)
            .is_some_and(|pod| matches!(pod.stage, Stage::Assumed(_)))
        {
            self.back_off(uid, &status, now);
        }
    }

    fn back_off(&mut self, uid: &str, status: &Status, now: Instant) {
        let Some(effort) = self.pods.get_mut(uid).and_then(|pod| pod.effort.as_mut()) else {
            return;
        };
        // Pending does not lengthen the pause. It still needs one, or the room
        // that the Pod gives back would wake it again at once, for ever.
        let pause = FIRST_BACKOFF
            .saturating_mul(2_u32.saturating_pow(effort.backoffs))
            .min(LONGEST_BACKOFF);
        effort.backoffs = effort
            .backoffs
            .saturating_add((status.code() != Code::Pending).into());
        self.set_notice(uid, Some(Notice::new(status, None)), now);
        self.enqueue(uid, Lane::Backoff(now + pause), now);
    }
}

fn outcome(status: &Status) -> Outcome {
    match status.code() {
        Code::Success => Outcome::Scheduled,
        code if code.is_rejection() => Outcome::Unschedulable,
        _ => Outcome::Error,
    }
}
