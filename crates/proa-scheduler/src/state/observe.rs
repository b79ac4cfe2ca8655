//! Follows the watches. A list replaces what was known, but not the scheduler's own assumptions.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::DynamicObject;
use proa_control::Change;
use proa_placement::{Arrival, ClusterEvent, ObjectKind, PodInfo};

use super::{Reporting, Stage, State, Tracked};
use crate::Site;
use crate::config::DEFAULT_NAME;
use crate::inputs::Input;
use crate::queue::Lane;
use crate::writes::Notice;

/// A namespace and a name.
type Key = (String, String);

/// Which objects of a kind exist.
pub(super) struct Listing {
    known: HashSet<Key>,
    /// While a list arrives: those that it has not yet mentioned.
    unlisted: Option<HashSet<Key>>,
}

impl Listing {
    pub fn awaited() -> Self {
        Self {
            known: HashSet::new(),
            unlisted: Some(HashSet::new()),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.unlisted.is_none()
    }
}

impl State {
    pub fn take(&mut self, input: Input) {
        match input {
            Input::Pod(change) => self.pod_changed(change),
            Input::Node(change) => self.node_changed(change),
            Input::Object(kind, change) => self.object_changed(kind, change),
        }
    }

    fn pod_changed(&mut self, change: Change<Pod>) {
        match change {
            Change::Relisting => self.unlisted_pods = Some(self.pods.keys().cloned().collect()),
            Change::Synced => self
                .unlisted_pods
                .take()
                .into_iter()
                .flatten()
                .for_each(|uid| self.forget(&uid)),
            Change::Listed(pod) | Change::Applied(pod)
                if let Some(profile) = self.profile_of(&pod) =>
            {
                self.observe(&pod, profile)
            }
            Change::Listed(pod) | Change::Applied(pod) | Change::Deleted(pod) => {
                self.forget(pod.metadata.uid.as_deref().unwrap_or_default())
            }
        }
    }

    fn node_changed(&mut self, change: Change<Node>) {
        match change {
            Change::Relisting => {
                let nodes = self.cluster.nodes().iter();
                self.unlisted_nodes = Some(nodes.map(|node| Arc::clone(node.name())).collect());
            }
            Change::Synced => {
                for name in self.unlisted_nodes.take().into_iter().flatten() {
                    self.remove_node(&name);
                }
            }
            Change::Deleted(node) => self.remove_node(&node.name_any()),
            Change::Listed(node) | Change::Applied(node) => self.set_node(&node),
        }
    }

    fn set_node(&mut self, node: &Node) {
        let name = Arc::from(node.name_any());
        if let Some(unlisted) = &mut self.unlisted_nodes {
            unlisted.remove(&name);
        }
        if !self.cluster.set_node(node) || !self.has_begun {
            return;
        }
        self.renew_shares();
        self.open(&name);
        // A lone node changes rarely, and then changes why every Pod waits.
        if self.cluster.nodes().len() == 1 {
            for pod in self.queue.unschedulable().cloned().collect::<Vec<_>>() {
                self.activate(&pod.uid, "NodeUpdate");
            }
        }
        self.wake(ClusterEvent::NodeChanged);
    }

    fn remove_node(&mut self, name: &str) {
        let nominees = self.cluster.node(name).map(|node| node.nominees().to_vec());
        self.cluster.remove_node(name);
        nominees
            .iter()
            .flatten()
            .for_each(|pod| self.activate(&pod.uid, "NodeDelete"));
        self.renew_shares();
        self.wake(ClusterEvent::NodeChanged);
    }

    fn object_changed(&mut self, kind: ObjectKind, change: Change<DynamicObject>) {
        let key =
            |object: &DynamicObject| (object.namespace().unwrap_or_default(), object.name_any());
        let listing = self.objects.get_mut(&kind).expect("the kind is watched");
        match change {
            Change::Relisting => listing.unlisted = Some(listing.known.clone()),
            Change::Synced => listing
                .unlisted
                .take()
                .into_iter()
                .flatten()
                .for_each(|key| self.set_object(kind, key, None)),
            Change::Deleted(object) => self.set_object(kind, key(&object), None),
            Change::Listed(object) | Change::Applied(object) => {
                self.set_object(kind, key(&object), Some(&object))
            }
        }
    }

    fn set_object(&mut self, kind: ObjectKind, key: Key, object: Option<&DynamicObject>) {
        let listing = self.objects.get_mut(&kind).expect("the kind is watched");
        if let Some(unlisted) = &mut listing.unlisted {
            unlisted.remove(&key);
        }
        match object {
            Some(_) => listing.known.insert(key.clone()),
            None => listing.known.remove(&key),
        };
        let object = object.map(|object| serde_json::json!(object));
        if self
            .cluster
            .set_object(kind, &key.0, &key.1, object.as_ref())
        {
            self.wake(ClusterEvent::Changed(kind));
            if kind == ObjectKind::PodGroup {
                self.activate_gang(key.0, key.1);
            }
        }
    }

    /// Some if the Pod holds resources, or is this scheduler's to place.
    fn profile_of(&self, pod: &Pod) -> Option<usize> {
        let phase = pod
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref());
        let spec = pod
            .spec
            .as_ref()
            .filter(|_| !matches!(phase, Some("Succeeded" | "Failed")))?;
        let asked = spec.scheduler_name.as_deref().unwrap_or(DEFAULT_NAME);
        let named = self
            .profiles
            .iter()
            .position(|profile| profile.name() == asked);
        match spec.node_name.as_ref().is_some_and(|name| !name.is_empty()) {
            true => named.or(Some(0)),
            false if pod.metadata.deletion_timestamp.is_some() => None,
            false => named.or((self.site == Site::Machine).then_some(0)),
        }
    }

    fn observe(&mut self, pod: &Pod, profile: usize) {
        let info = Arc::new(PodInfo::new(pod));
        let uid = Arc::clone(&info.uid);
        if let Some(unlisted) = &mut self.unlisted_pods {
            unlisted.remove(&uid);
        }
        let is_new = !self.pods.contains_key(&uid);
        self.pods_seen += u64::from(is_new);
        let tracked = self
            .pods
            .entry(Arc::clone(&uid))
            .or_insert_with(|| Tracked {
                info: Arc::clone(&info),
                profile,
                stage: Stage::Aside,
                arrival: Arrival {
                    created: info.created,
                    sequence: self.pods_seen,
                },
                resource_version: String::new(),
                effort: None,
                rejecters: Vec::new(),
                notice: None,
                published: None,
                reporting: Reporting::Idle,
            });
        tracked.resource_version = pod.metadata.resource_version.clone().unwrap_or_default();
        tracked.published = Notice::on(pod);
        if !is_new && tracked.info == info {
            return;
        }
        let (before, node) = (Arc::clone(&tracked.info), info.node_name.as_deref());
        let holds_the_same = (&before.requests, &before.labels) == (&info.requests, &info.labels);
        match (node, tracked.stage.clone()) {
            (None, Stage::Assumed(_)) => tracked.info = info,
            (Some(node), Stage::Assumed(known) | Stage::Bound(known))
                if *known == *node && holds_the_same =>
            {
                (tracked.info, tracked.stage) = (Arc::clone(&info), Stage::Bound(known));
                self.waiters
                    .reject(&uid, "the Pod was bound by another scheduler");
                self.cluster.add_pod(node, Arc::clone(&info));
                if info.is_terminating && !before.is_terminating {
                    self.wake(ClusterEvent::Left(&info));
                }
            }
            _ => {
                self.set_aside(&uid);
                self.pods.get_mut(&uid).expect("it was just entered").info = Arc::clone(&info);
                match node {
                    Some(node) => self.charge(&info, &node.into(), Stage::Bound),
                    None => self.enqueue(
                        &uid,
                        Lane::Active,
                        if is_new {
                            "UnscheduledPodAdd"
                        } else {
                            "UnscheduledPodUpdate"
                        },
                    ),
                }
            }
        }
    }

    fn forget(&mut self, uid: &str) {
        let Some(info) = self.pods.get(uid).map(|pod| Arc::clone(&pod.info)) else {
            return;
        };
        self.set_aside(uid);
        self.set_notice(uid, None);
        self.set_rejecters(uid, Vec::new());
        self.keep_room(&info, None);
        self.cluster.set_evicted(uid, false);
        self.pods.remove(uid);
        // What is left of its gang needs another plan, or is now too few to keep room.
        self.activate_gang_of(&info);
    }
}
