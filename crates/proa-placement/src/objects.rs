//! The kinds besides Pods and Nodes that placement reads. They come as JSON, and only summaries
//! are kept.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::selector::Selector;
use crate::storage::{AttachLimits, Capacity, Claim, StorageClass, Volume, attach_limits};
use crate::{Labels, PodInfo};

/// A kind of object that [`Cluster::set_object`](crate::Cluster::set_object) takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is Kubernetes' kind of that name")]
pub enum ObjectKind {
    Namespace,
    PodGroup,
    PodDisruptionBudget,
    Service,
    ReplicationController,
    ReplicaSet,
    StatefulSet,
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    CSINode,
    CSIDriver,
    CSIStorageCapacity,
}

impl ObjectKind {
    /// Whether the volume plugins read it.
    pub fn is_storage(self) -> bool {
        matches!(
            self,
            Self::PersistentVolumeClaim
                | Self::PersistentVolume
                | Self::StorageClass
                | Self::CSINode
                | Self::CSIDriver
                | Self::CSIStorageCapacity
        )
    }
}

/// By namespace, which is empty for a kind that has none, and name.
#[derive(Debug)]
pub(crate) struct Table<T>(HashMap<String, BTreeMap<String, T>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: PartialEq> Table<T> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        self.0.get(namespace)?.get(name)
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = (&String, &T)> + use<'_, T> {
        self.0.get(namespace).into_iter().flatten()
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(BTreeMap::values)
    }

    /// Says whether that is news.
    fn set(&mut self, (namespace, name): (&str, &str), summary: Option<T>) -> bool {
        let is_news = self.get(namespace, name) != summary.as_ref();
        let named = self.0.entry(namespace.into()).or_default();
        match summary {
            Some(summary) => named.insert(name.into(), summary),
            None => named.remove(name),
        };
        if named.is_empty() {
            self.0.remove(namespace);
        }
        is_news
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Budget {
    pub selector: Selector,
    pub disruptions_allowed: i64,
    /// The Pods whose eviction it has counted already.
    pub disrupted: Vec<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Objects {
    pub namespaces: Table<Labels>,
    /// Each PodGroup's `minMember`.
    pub groups: Table<usize>,
    pub budgets: Table<Budget>,
    services: Table<Selector>,
    /// Under `KIND/NAME`.
    controllers: Table<Selector>,
    /// Whether claims are the scheduler's concern. On one machine they are the node's.
    pub has_storage: bool,
    pub claims: Table<Arc<Claim>>,
    pub volumes: Table<Arc<Volume>>,
    pub classes: Table<Arc<StorageClass>>,
    pub attach_limits: Table<AttachLimits>,
    /// Whether each driver publishes its capacity.
    pub drivers: Table<bool>,
    pub capacities: Table<Arc<Capacity>>,
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

pub(crate) fn labels_at(map: &Value) -> Labels {
    Labels::new(Deserialize::deserialize(map).ok().as_ref())
}

pub(crate) fn selector_at(selector: &Value) -> Selector {
    Selector::new(
        selector
            .as_object()
            .and_then(|_| Deserialize::deserialize(selector).ok())
            .as_ref(),
    )
}

impl Objects {
    pub fn set(&mut self, kind: ObjectKind, at: (&str, &str), object: Option<&Value>) -> bool {
        use ObjectKind as Kind;
        let plain_selector = |object: &Value| {
            Selector::EVERYTHING.and_equal(labels_at(&object["spec"]["selector"]).iter())
        };
        let controller = (at.0, &*format!("{kind:?}/{}", at.1));
        match kind {
            Kind::Namespace => self
                .namespaces
                .set(at, object.map(|one| labels_at(&one["metadata"]["labels"]))),
            Kind::PodGroup => self.groups.set(
                at,
                object.map(|one| one["spec"]["minMember"].as_u64().unwrap_or(1) as usize),
            ),
            Kind::PodDisruptionBudget => self.budgets.set(
                at,
                object.map(|one| Budget {
                    selector: selector_at(&one["spec"]["selector"]),
                    disruptions_allowed: one["status"]["disruptionsAllowed"]
                        .as_i64()
                        .unwrap_or_default(),
                    disrupted: one["status"]["disruptedPods"]
                        .as_object()
                        .into_iter()
                        .flat_map(|pods| pods.keys().cloned())
                        .collect(),
                }),
            ),
            Kind::Service => self.services.set(at, object.map(plain_selector)),
            Kind::ReplicationController => {
                self.controllers.set(controller, object.map(plain_selector))
            }
            Kind::ReplicaSet | Kind::StatefulSet => self.controllers.set(
                controller,
                object.map(|one| selector_at(&one["spec"]["selector"])),
            ),
            Kind::PersistentVolumeClaim => self
                .claims
                .set(at, object.map(|one| Claim::new(one).into())),
            Kind::PersistentVolume => self
                .volumes
                .set(at, object.map(|one| Volume::new(one).into())),
            Kind::StorageClass => self
                .classes
                .set(at, object.map(|one| StorageClass::new(one).into())),
            Kind::CSINode => self.attach_limits.set(at, object.map(attach_limits)),
            Kind::CSIDriver => self
                .drivers
                .set(at, object.map(|one| one["spec"]["storageCapacity"] == true)),
            Kind::CSIStorageCapacity => self
                .capacities
                .set(at, object.map(|one| Capacity::new(one).into())),
        }
    }

    /// Selects the Pods that share all of this one's Services and its controller, if it has any.
    pub fn siblings_of(&self, pod: &PodInfo) -> Option<Selector> {
        let services = self
            .services
            .within(&pod.namespace)
            .map(|(_, selector)| selector);
        let controller = pod
            .controller
            .as_ref()
            .and_then(|name| self.controllers.get(&pod.namespace, name));
        let all = services
            .filter(|selector| selector.matches(&pod.labels))
            .chain(controller);
        Some(all.fold(Selector::EVERYTHING, Selector::and))
            .filter(|selector| !selector.selects_everything())
    }
}
