//! Ends the wait of a large Pod or a gang that smaller Pods keep overtaking.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use crate::{
    Cluster, Code, ExtensionPoint, Impasse, NodeInfo, Plugin, PodInfo, PostFiltered, Reasons, Room,
    Status, Waiters,
};

/// How soon a Pod that has waited long enough looks again for a node to keep.
const LOOK_AGAIN: Duration = Duration::from_secs(15);

/// Room is first given up for a moment after this long, in seconds.
const FIRST_LAPSE: i64 = 480;

/// Once a large Pod has waited `afterSeconds`, keeps for it the room that comes free on one node.
///
/// It counts only on Pods that end by themselves or may be evicted, so a server never blocks a
/// node for good. A node is kept for one Pod or gang at a time.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Reservation {
    after_seconds: u32,
}

impl Default for Reservation {
    fn default() -> Self {
        Self { after_seconds: 120 }
    }
}

/// The awaited Pods may themselves wait for one that the kept room shuts out. So the room is given
/// up now and then, ever more rarely, which still lets it outlast any work that ends.
fn has_lapsed(kept_seconds: i64) -> bool {
    let lapses = std::iter::successors(Some(FIRST_LAPSE), |at| at.checked_mul(4));
    lapses
        .take_while(|at| *at <= kept_seconds)
        .any(|at| kept_seconds - at < 2 * LOOK_AGAIN.as_secs() as i64)
}

/// Whether the end of some Pod there frees too little of something that this one lacks. To be
/// overtaken by a tenant that holds less is only fair, so its Pods do not count.
fn is_large_on(pod: &PodInfo, node: &NodeInfo, cluster: &Cluster) -> bool {
    let share = cluster.share(&pod.tenant);
    let overtakes =
        |other: &&Arc<PodInfo>| other.ends_by_itself && cluster.share(&other.tenant) >= share;
    let mut lacking = pod
        .requests
        .iter()
        .filter(|(name, asked)| *asked > node.free(name));
    lacking.any(|(name, asked)| {
        node.pods()
            .filter(|other| (1..asked).contains(&other.requests.get(name)))
            .any(|other| overtakes(&other))
    })
}

/// The Pods that must end first, taking the oldest to end soonest.
fn awaited_on(
    pod: &PodInfo,
    node: &NodeInfo,
    impasse: &mut Impasse<'_, '_>,
) -> Option<Vec<Arc<PodInfo>>> {
    let cluster = impasse.cluster();
    let will_end = |other: &&Arc<PodInfo>| {
        let may_be_evicted = pod.may_preempt && other.priority < pod.priority;
        (other.ends_by_itself || may_be_evicted || cluster.is_leaving(other))
            && !other.is_in_gang_of(pod)
    };
    let mut ending: Vec<_> = node.pods().filter(will_end).cloned().collect();
    ending.sort_by(|one, other| {
        (one.start_order(), &one.uid).cmp(&(other.start_order(), &other.uid))
    });
    let mut later = node.clone();
    let last = ending.iter().position(|other| {
        later.suppose_gone(other);
        impasse.fits(&later, &mut Reasons::default())
    })?;
    ending.truncate(last + 1);
    Some(ending)
}

impl Plugin for Reservation {
    fn name(&self) -> &'static str {
        "Reservation"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[ExtensionPoint::PostFilter]
    }

    fn post_filter(
        &self,
        pod: &PodInfo,
        impasse: &mut Impasse<'_, '_>,
        _: &mut Waiters,
    ) -> PostFiltered {
        let cluster = impasse.cluster();
        let is_kept = |node: &NodeInfo| {
            cluster
                .nomination(&pod.uid)
                .is_some_and(|kept| kept.place == node.place)
        };
        let mut nodes = impasse.hopeful_nodes();
        nodes.retain(|node| {
            impasse.is_in_gang() || is_kept(node) || is_large_on(pod, node, cluster)
        });
        let mut answer = PostFiltered::from(Status::new(Code::Unschedulable, ""));
        if nodes.is_empty() {
            return answer;
        }
        let left = pod
            .created
            .saturating_add(self.after_seconds.into())
            .saturating_sub(cluster.time());
        answer.retry_after = Some(if left > 0 {
            Duration::from_secs(left as u64)
        } else {
            LOOK_AGAIN
        });
        if left > 0 || has_lapsed(left.saturating_neg()) {
            return answer;
        }
        nodes.retain(|node| {
            is_kept(node)
                || !node
                    .nominees()
                    .iter()
                    .any(|nominee| impasse.yields_to(nominee))
        });
        let plans = nodes
            .into_iter()
            .filter_map(|node| Some((node, awaited_on(pod, node, impasse)?)));
        if let Some((node, awaited)) =
            plans.min_by_key(|(node, awaited)| (!is_kept(node), awaited.len()))
        {
            answer.status = Status::new(
                Code::Success,
                format!(
                    "It has waited long, so room is being kept for it on {}.",
                    node.name()
                ),
            );
            answer.room = Some(Room {
                awaited,
                ..Room::on(node.name())
            });
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_given_up_briefly_and_ever_more_rarely() {
        let lapsed: Vec<i64> = (0..10_000).filter(|at| has_lapsed(*at)).collect();
        let expected: Vec<i64> = [480, 1920, 7680]
            .into_iter()
            .flat_map(|at| at..at + 30)
            .collect();
        assert_eq!(lapsed, expected);
        assert!(!has_lapsed(i64::MAX));
    }
}
