//! Tries the waiting members of a PodGroup together.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use proa_placement::{Arrival, Code, PodInfo, Profile, Status, Unplaced};

use super::State;
use super::waiting::FORCED;

/// A namespace and a PodGroup's name.
type Key = (String, String);

fn key(pod: &PodInfo) -> Option<Key> {
    pod.group()
        .map(|group| (pod.namespace.to_string(), group.into()))
}

#[derive(Default)]
pub(super) struct Gangs {
    /// Those in the queue that are not gated.
    members: HashMap<Key, BTreeMap<Arrival, Arc<PodInfo>>>,
    /// Those for which no plan was found since room last came free. One failure answers for every member.
    failed: HashSet<Key>,
}

impl Gangs {
    pub fn join(&mut self, pod: &Arc<PodInfo>, arrival: Arrival) {
        if let Some(key) = key(pod) {
            self.members
                .entry(key)
                .or_default()
                .insert(arrival, Arc::clone(pod));
        }
    }

    pub fn leave(&mut self, pod: &PodInfo, arrival: Arrival) {
        if let Some(key) = key(pod)
            && let Some(members) = self.members.get_mut(&key)
            && members.remove(&arrival).is_some()
            && members.is_empty()
        {
            self.members.remove(&key);
        }
    }

    pub fn has_failed(&self, pod: &PodInfo) -> bool {
        key(pod).is_some_and(|key| self.failed.contains(&key))
    }

    pub fn forget_failures(&mut self) {
        self.failed.clear();
    }

    /// The waiting members of the Pod's gang, in the order of their arrival.
    pub fn members_with(&self, pod: &PodInfo) -> Vec<Arc<PodInfo>> {
        key(pod).map(|key| self.members(&key)).unwrap_or_default()
    }

    fn members(&self, key: &Key) -> Vec<Arc<PodInfo>> {
        let members = self.members.get(key).into_iter();
        members.flat_map(BTreeMap::values).cloned().collect()
    }
}

impl State {
    pub(super) fn try_gang(&mut self, first: &Arc<PodInfo>, profile: &Profile, needed: usize) {
        let (members, began) = (self.gangs.members_with(first), Instant::now());
        let group = first.group().unwrap_or_default();
        if members.len() < needed {
            // With a count in it, each arrival would rewrite every member's status.
            let message = format!("waiting for more Pods of the PodGroup `{group}` to be created");
            self.decided(&first.uid, began, began.elapsed());
            self.keep_room(first, None);
            self.turn_down(
                &first.uid,
                &Status::new(Code::Unschedulable, message).into(),
            );
            return self.gangs.failed.extend(key(first));
        }
        let plan = self.decider.decide_gang(
            profile,
            &mut self.cluster,
            &members,
            needed,
            &mut self.waiters,
        );
        let took = began.elapsed() / needed as u32;
        let failure = match plan {
            Ok(attempts) => {
                for attempt in attempts {
                    self.decided(&attempt.pod.uid, began, took);
                    self.assume(attempt);
                }
                return self.activate_gang_of(first);
            }
            Err(failure) => failure,
        };
        let mut cause: Unplaced = failure.cause;
        if cause.sought_room {
            self.metrics.sought_room();
        }
        let ending = if failure.rooms.is_empty() {
            ""
        } else {
            " Room is being made for all of it."
        };
        let message = format!(
            "the PodGroup `{group}` does not fit whole: {}{ending}",
            cause.status.message()
        );
        cause.status = Status::new(cause.status.code(), message);
        let rooms: HashMap<_, _> = failure
            .rooms
            .iter()
            .map(|(pod, room)| (&pod.uid, room))
            .collect();
        for member in &members {
            self.decided(&member.uid, began, took);
            self.keep_room(member, rooms.get(&member.uid).copied());
            self.turn_down(&member.uid, &cause);
        }
        self.gangs.failed.extend(key(first));
    }

    pub(super) fn activate_gang_of(&mut self, pod: &PodInfo) {
        if let Some((namespace, group)) = key(pod) {
            self.activate_gang(namespace, group);
        }
    }

    pub(super) fn activate_gang(&mut self, namespace: String, group: String) {
        for member in self.gangs.members(&(namespace, group)) {
            self.activate(&member.uid, FORCED);
        }
    }
}
