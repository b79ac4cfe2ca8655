//! Follows the watches. A list replaces what was known, but not the scheduler's own assumptions.

use std::sync::Arc;
use std::time::Instant;

use k8s_openapi::api::core::v1::{Node, Pod};
use proa_control::Change;
use proa_placement::{Arrival, PodInfo};

use super::{Reporting, Stage, State, Tracked};
use crate::DEFAULT_NAME;
use crate::queue::Lane;
use crate::report::Notice;

impl State {
    pub fn pod_changed(&mut self, change: Change<Pod>) {
        let now = Instant::now();
        match change {
            Change::Relisting => self.unlisted_pods = Some(self.pods.keys().cloned().collect()),
            Change::Synced => self
                .unlisted_pods
                .take()
                .into_iter()
                .flatten()
                .for_each(|uid| self.forget(&uid, now)),
            Change::Listed(pod) | Change::Applied(pod) if self.matters(&pod) => {
                self.observe(&pod, now)
            }
            Change::Listed(pod) | Change::Applied(pod) | Change::Deleted(pod) => {
                self.forget(pod.metadata.uid.as_deref().unwrap_or_default(), now);
            }
        }
    }

    pub fn node_changed(&mut self, change: Change<Node>) {
        let name =
            |node: &Node| Arc::<str>::from(node.metadata.name.as_deref().unwrap_or_default());
        match change {
            Change::Relisting => {
                self.unlisted_nodes = Some(
                    self.cluster
                        .nodes()
                        .iter()
                        .map(|node| Arc::clone(node.name()))
                        .collect(),
                );
            }
            Change::Synced => self
                .unlisted_nodes
                .take()
                .into_iter()
                .flatten()
                .for_each(|name| self.cluster.remove_node(&name)),
            Change::Deleted(node) => self.cluster.remove_node(&name(&node)),
            Change::Listed(node) | Change::Applied(node) => {
                if let Some(unlisted) = &mut self.unlisted_nodes {
                    unlisted.remove(&name(&node));
                }
                match (self.cluster.set_node(&node), self.cluster.nodes().len()) {
                    (false, _) => {}
                    // A lone node changes rarely, and then changes why every Pod waits.
                    (true, 1) => self.queue.activate_unschedulable(),
                    (true, _) => self.queue.open(&name(&node)),
                }
            }
        }
    }

    /// Whether the Pod holds resources, or is this scheduler's to place.
    fn matters(&self, pod: &Pod) -> bool {
        let phase = pod
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref());
        let Some(spec) = pod
            .spec
            .as_ref()
            .filter(|_| !matches!(phase, Some("Succeeded" | "Failed")))
        else {
            return false;
        };
        spec.node_name.as_ref().is_some_and(|name| !name.is_empty())
            || (pod.metadata.deletion_timestamp.is_none()
                && spec.scheduler_name.as_deref().unwrap_or(DEFAULT_NAME) == self.profile.name())
    }

    fn observe(&mut self, pod: &Pod, now: Instant) {
        let info = Arc::new(PodInfo::new(pod));
        let uid = Arc::clone(&info.uid);
        if let Some(unlisted) = &mut self.unlisted_pods {
            unlisted.remove(&uid);
        }
        let is_changed = self.pods.get(&uid).is_none_or(|known| known.info != info);
        let tracked = self.pods.entry(Arc::clone(&uid)).or_insert_with(|| {
            self.pods_seen += 1;
            let created = pod
                .metadata
                .creation_timestamp
                .as_ref()
                .map_or(0, |time| time.0.as_second());
            Tracked {
                info: Arc::clone(&info),
                stage: Stage::Aside,
                arrival: Arrival {
                    created,
                    sequence: self.pods_seen,
                },
                resource_version: String::new(),
                effort: None,
                notice: None,
                published: None,
                reporting: Reporting::Idle,
            }
        });
        tracked.resource_version = pod.metadata.resource_version.clone().unwrap_or_default();
        tracked.published = Notice::on(pod);
        if !is_changed {
            return;
        }
        let before = std::mem::replace(&mut tracked.info, Arc::clone(&info));
        match (info.node_name.as_deref(), &tracked.stage) {
            (None, Stage::Assumed(_)) => {}
            (None, _) => self.enqueue(&uid, Lane::Active, now),
            (Some(node), stage) => {
                let stays = matches!(stage, Stage::Assumed(known) | Stage::Bound(known) if **known == *node);
                if !stays || before.requests != info.requests {
                    self.set_aside(&uid);
                }
                self.waiters
                    .reject(&uid, "the Pod was bound by another scheduler");
                self.set_notice(&uid, None, now);
                self.cluster.add_pod(node, Arc::clone(&info));
                self.pods
                    .entry(uid)
                    .and_modify(|pod| pod.stage = Stage::Bound(node.into()));
            }
        }
    }

    fn forget(&mut self, uid: &str, now: Instant) {
        self.set_aside(uid);
        self.set_notice(uid, None, now);
        self.pods.remove(uid);
    }
}
