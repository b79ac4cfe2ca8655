//! Plans a gang whole: each member is charged to its node while the next is placed, and all of that
//! is undone before anyone else looks.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::{Decider, Unplaced};
use crate::plugins::{VolumeBinding, VolumeChoice};
use crate::{Attempt, Cluster, Code, PodInfo, Profile, Room, Waiters};

/// Packing is hard in general, so only a few orders of the members are tried.
const MOST_ORDERS: usize = 4;

/// Why a gang cannot start now. It holds nothing, unless room is being made for all of it.
#[derive(Debug)]
#[non_exhaustive]
pub struct GangUnplaced {
    /// Why the first member that found no node did not. Its `room` is empty.
    pub cause: Unplaced,
    /// For each member that is needed, where it will fit; or nothing.
    pub rooms: Vec<(Arc<PodInfo>, Room)>,
}

/// Changes to a cluster, which dropping this undoes.
pub(super) struct Draft<'a> {
    pub cluster: &'a mut Cluster,
    /// Each with whether the Pod was added.
    steps: Vec<(Arc<str>, Arc<PodInfo>, bool)>,
}

impl<'a> Draft<'a> {
    pub fn new(cluster: &'a mut Cluster) -> Self {
        Self {
            cluster,
            steps: Vec::new(),
        }
    }

    fn place(&mut self, node: &Arc<str>, pod: &Arc<PodInfo>, volumes: Vec<VolumeChoice>) {
        self.cluster.drafted.push((Arc::clone(node), volumes));
        self.cluster.add_pod(node, Arc::clone(pod));
        self.steps.push((Arc::clone(node), Arc::clone(pod), true));
    }

    fn remove(&mut self, node: &Arc<str>, pod: &Arc<PodInfo>) {
        self.cluster.remove_pod(node, &pod.uid);
        self.steps.push((Arc::clone(node), Arc::clone(pod), false));
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.cluster.drafted.clear();
        for (node, pod, was_added) in self.steps.drain(..).rev() {
            match was_added {
                true => self.cluster.remove_pod(&node, &pod.uid),
                false => self.cluster.add_pod(&node, pod),
            }
        }
    }
}

/// Small members could otherwise take the only nodes that the large ones fit.
pub(super) fn largest_first(members: &[Arc<PodInfo>]) -> Vec<&Arc<PodInfo>> {
    let mut sorted: Vec<_> = members.iter().collect();
    sorted.sort_by_key(|pod| Reverse(pod.requests.bulk()));
    sorted
}

impl Decider {
    /// Chooses nodes for `needed` of a gang's waiting `members`, or for none. The cluster is left as
    /// it was.
    pub fn decide_gang(
        &mut self,
        profile: &Profile,
        cluster: &mut Cluster,
        members: &[Arc<PodInfo>],
        needed: usize,
        waiters: &mut Waiters,
    ) -> Result<Vec<Attempt>, Box<GangUnplaced>> {
        let members = largest_first(members);
        let mut cause = match self.place_in_some_order(profile, cluster, &members, needed) {
            Ok(attempts) => return Ok(attempts),
            Err(cause) => cause,
        };
        let rooms = match cause.status.code() {
            Code::Error => None,
            _ => self.seek_rooms(
                profile,
                &mut Draft::new(cluster),
                &members,
                needed,
                waiters,
                &mut cause,
            ),
        };
        let mut rooms = rooms.unwrap_or_default();
        // Nobody is evicted for a gang that must wait for others to end anyway.
        let mut awaited = rooms.iter().flat_map(|(_, room)| &room.awaited);
        if awaited.any(|pod| !cluster.is_leaving(pod)) {
            rooms.iter_mut().for_each(|(_, room)| room.victims.clear());
        }
        // Ties fell otherwise this time, and all the room is free: no event will say so.
        let is_free = |(_, room): &(_, Room)| room.victims.is_empty() && room.awaited.is_empty();
        if !rooms.is_empty() && rooms.iter().all(is_free) {
            cause.retry_after = Some(Duration::from_millis(100));
        }
        Err(Box::new(GangUnplaced { cause, rooms }))
    }

    /// A failure gives the cause that the given order met.
    fn place_in_some_order(
        &mut self,
        profile: &Profile,
        cluster: &mut Cluster,
        members: &[&Arc<PodInfo>],
        needed: usize,
    ) -> Result<Vec<Attempt>, Unplaced> {
        let (mut order, mut first_cause, mut dead_ends) = (members.to_vec(), None, Vec::new());
        while dead_ends.len() < MOST_ORDERS {
            let (pod, placed, cause) =
                match self.place_members(profile, &mut Draft::new(cluster), &order, needed) {
                    Ok(attempts) => return Ok(attempts),
                    Err(failure) => failure,
                };
            first_cause.get_or_insert(cause);
            // Members that are all alike fail alike in any order.
            let dead_end = (placed, pod.requests.bulk());
            if dead_ends.contains(&dead_end) {
                break;
            }
            dead_ends.push(dead_end);
            match placed {
                // It may need another member beside it.
                0 => order.reverse(),
                _ => order.sort_by_key(|other| other.uid != pod.uid),
            }
        }
        Err(first_cause.expect("an order was tried"))
    }

    /// A failure gives the member that was one too many, and how many had been placed.
    pub(super) fn place_members(
        &mut self,
        profile: &Profile,
        draft: &mut Draft<'_>,
        members: &[&Arc<PodInfo>],
        needed: usize,
    ) -> Result<Vec<Attempt>, (Arc<PodInfo>, usize, Unplaced)> {
        let (mut attempts, mut spare) = (Vec::new(), members.len().saturating_sub(needed));
        for pod in members {
            if attempts.len() == needed {
                break;
            }
            match self.attempt(profile, draft.cluster, pod, true, None) {
                Ok(attempt) => {
                    draft.place(&attempt.node, pod, VolumeBinding::choices(&attempt));
                    attempts.push(attempt);
                }
                Err(cause) if spare == 0 => return Err((Arc::clone(pod), attempts.len(), cause)),
                Err(_) => spare -= 1,
            }
        }
        Ok(attempts)
    }

    /// One plan for all, of room that is free and room that can be made.
    fn seek_rooms(
        &mut self,
        profile: &Profile,
        draft: &mut Draft<'_>,
        members: &[&Arc<PodInfo>],
        needed: usize,
        waiters: &mut Waiters,
        cause: &mut Unplaced,
    ) -> Option<Vec<(Arc<PodInfo>, Room)>> {
        let (mut rooms, mut spare) = (Vec::new(), members.len().saturating_sub(needed));
        for pod in members {
            if rooms.len() == needed {
                break;
            }
            let mut volumes = Vec::new();
            let room = match self.attempt(profile, draft.cluster, pod, true, Some(waiters)) {
                Ok(attempt) => {
                    volumes = VolumeBinding::choices(&attempt);
                    Some(Room::on(&attempt.node))
                }
                Err(unplaced) => {
                    cause.sought_room |= unplaced.sought_room;
                    cause.retry_within(unplaced.retry_after);
                    unplaced.room.map(|room| *room)
                }
            };
            let Some(room) = room else {
                spare = spare.checked_sub(1)?;
                continue;
            };
            room.victims
                .iter()
                .chain(&room.awaited)
                .for_each(|gone| draft.remove(&room.node, gone));
            draft.place(&room.node, pod, volumes);
            rooms.push((Arc::clone(pod), room));
        }
        Some(rooms)
    }
}
