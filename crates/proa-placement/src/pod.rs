//! The little of a Pod that placement needs, worked out once.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{self as core, Container, Pod, PodSpec};
use proa_api::keys;
use proa_api::resources::{self, Amounts};

use crate::affinity::Affinity;
use crate::attachments::{ClaimUse, Disk, HostPort};
use crate::neighbours::{PodAffinity, Spread};
use crate::{Labels, NodeInfo, Resources, Taint, TaintEffect};

/// What scoring assumes of a container that asks for nothing, so that such Pods still spread.
const ASSUMED_REQUESTS: [(&str, i64); 2] = [("cpu", 100), ("memory", 200 << 20)];

const TENANT_LABELS: [(&str, &str); 3] = [
    (keys::EXPERIMENT_LABEL, "experiment"),
    (keys::RUN_LABEL, "run"),
    (keys::SERVICE_LABEL, "inferenceservice"),
];

/// A summary of a Pod.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodInfo {
    /// `metadata.uid`.
    pub uid: Arc<str>,
    /// `metadata.namespace`.
    pub namespace: Box<str>,
    /// `metadata.name`.
    pub name: Box<str>,
    /// `metadata.labels`.
    pub labels: Labels,
    /// `spec.priority`, or zero.
    pub priority: i32,
    /// `spec.nodeName`.
    pub node_name: Option<Box<str>>,
    /// `metadata.creationTimestamp`, in Unix seconds.
    pub created: i64,
    /// `status.startTime`, in Unix seconds.
    pub started: Option<i64>,
    /// Whether it has a `metadata.deletionTimestamp`.
    pub is_terminating: bool,
    /// Whether `spec.restartPolicy` lets it finish.
    pub ends_by_itself: bool,
    /// Whether `spec.preemptionPolicy` lets it evict others.
    pub may_preempt: bool,
    /// Whose work it is, as `NAMESPACE/KIND/NAME`: its Experiment's, its Run's, its InferenceService's, or else its
    /// controller's. Empty if it has none of them.
    pub tenant: Arc<str>,
    /// Whether `spec.schedulingGates` has any.
    pub is_gated: bool,
    /// The most that the Pod needs at any one time, overhead included.
    pub requests: Resources,
    /// CPU and memory for scoring, where a container that asks for neither counts as a small one.
    pub scored_requests: Resources,
    tolerations: Box<[Toleration]>,
    pub(crate) affinity: Affinity,
    pub(crate) pod_affinity: Option<Box<PodAffinity>>,
    pub(crate) spread: Box<[Spread]>,
    /// `KIND/NAME`.
    pub(crate) controller: Option<Box<str>>,
    pub(crate) host_ports: Box<[HostPort]>,
    pub(crate) claims: Box<[ClaimUse]>,
    pub(crate) disks: Box<[Disk]>,
    /// One for each container, with its tag.
    pub(crate) images: Box<[Box<str>]>,
    pub(crate) has_resource_claims: bool,
}

impl PodInfo {
    /// Summarises `pod`.
    pub fn new(pod: &Pod) -> Self {
        let no_spec = PodSpec::default();
        let spec = pod.spec.as_ref().unwrap_or(&no_spec);
        let mut scored = resources::pod_requests_with(spec, scored_requests);
        scored.retain(|name, _| ASSUMED_REQUESTS.iter().any(|(scored, _)| name == scored));
        let meta = &pod.metadata;
        let (namespace, name) = (
            meta.namespace.as_deref().unwrap_or_default(),
            meta.name.as_deref().unwrap_or_default(),
        );
        let labels = Labels::new(meta.labels.as_ref());
        let mut owners = meta.owner_references.iter().flatten();
        let controller = owners.find(|owner| owner.controller == Some(true));
        let labelled = TENANT_LABELS
            .iter()
            .find_map(|(key, kind)| Some(format!("{namespace}/{kind}/{}", labels.get(key)?)));
        let tenant = labelled.or_else(|| {
            controller
                .map(|owner| format!("{namespace}/{}/{}", owner.kind.to_lowercase(), owner.name))
        });
        let volumes = || spec.volumes.iter().flatten();
        let containers = spec
            .init_containers
            .iter()
            .flatten()
            .chain(&spec.containers);
        Self {
            uid: meta.uid.as_deref().unwrap_or_default().into(),
            namespace: namespace.into(),
            name: name.into(),
            priority: spec.priority.unwrap_or(0),
            node_name: filled(&spec.node_name),
            created: meta
                .creation_timestamp
                .as_ref()
                .map_or(0, |time| time.0.as_second()),
            started: pod
                .status
                .as_ref()
                .and_then(|status| Some(status.start_time.as_ref()?.0.as_second())),
            is_terminating: meta.deletion_timestamp.is_some(),
            ends_by_itself: matches!(spec.restart_policy.as_deref(), Some("Never" | "OnFailure")),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            tenant: tenant.unwrap_or_default().into(),
            is_gated: spec
                .scheduling_gates
                .as_ref()
                .is_some_and(|gates| !gates.is_empty()),
            requests: Resources::new(resources::pod_requests(spec)),
            scored_requests: Resources::new(scored),
            tolerations: spec
                .tolerations
                .iter()
                .flatten()
                .filter_map(Toleration::new)
                .collect(),
            affinity: Affinity::of_pod(spec),
            pod_affinity: PodAffinity::of(spec, namespace),
            spread: spec
                .topology_spread_constraints
                .iter()
                .flatten()
                .map(|one| Spread::new(one, &labels))
                .collect(),
            controller: controller.map(|owner| format!("{}/{}", owner.kind, owner.name).into()),
            host_ports: HostPort::all(spec),
            claims: volumes()
                .filter_map(|volume| ClaimUse::of(volume, name))
                .collect(),
            disks: volumes().filter_map(Disk::of).collect(),
            images: containers
                .map(|one| tagged(one.image.as_deref().unwrap_or_default()))
                .collect(),
            has_resource_claims: spec
                .resource_claims
                .as_ref()
                .is_some_and(|claims| !claims.is_empty()),
            labels,
        }
    }

    /// The name of its PodGroup, which is in its namespace.
    pub fn group(&self) -> Option<&str> {
        self.labels
            .get(keys::POD_GROUP_LABEL)
            .filter(|name| !name.is_empty())
    }

    /// Whether both are members of one PodGroup.
    pub fn is_in_gang_of(&self, other: &Self) -> bool {
        self.group().is_some()
            && (self.group(), &self.namespace) == (other.group(), &other.namespace)
    }

    /// One that has not started comes last.
    pub(crate) fn start_order(&self) -> i64 {
        self.started.unwrap_or(i64::MAX)
    }

    /// Its tenant or else itself, as `KIND/NAME`.
    pub(crate) fn holder(&self) -> String {
        self.tenant
            .split_once('/')
            .map_or_else(|| format!("pod/{}", self.name), |(_, rest)| rest.into())
    }

    /// Whether one of the Pod's tolerations covers `taint`.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            toleration.key.as_deref().is_none_or(|key| key == taint.key)
                && toleration
                    .value
                    .as_deref()
                    .is_none_or(|value| value == taint.value)
                && toleration
                    .effect
                    .is_none_or(|effect| effect == taint.effect)
        })
    }

    /// Whether `node` satisfies the Pod's node selector and required node affinity.
    pub fn selects(&self, node: &NodeInfo) -> bool {
        self.affinity.allows(node)
    }

    /// The node selector and required node affinity, in words for a message.
    pub(crate) fn describe_selection(&self) -> String {
        self.affinity.describe()
    }
}

fn scored_requests(container: &Container) -> Amounts {
    let mut requests = resources::container_requests(container);
    for (name, amount) in ASSUMED_REQUESTS {
        requests.entry(name.into()).or_insert(amount);
    }
    requests
}

fn tagged(image: &str) -> Box<str> {
    match image
        .rsplit('/')
        .next()
        .is_some_and(|last| last.contains(':'))
    {
        true => image.into(),
        false => format!("{image}:latest").into(),
    }
}

fn filled(text: &Option<String>) -> Option<Box<str>> {
    text.as_deref()
        .filter(|text| !text.is_empty())
        .map(Box::from)
}

/// `None` in a field matches anything.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Toleration {
    key: Option<Box<str>>,
    value: Option<Box<str>>,
    effect: Option<TaintEffect>,
}

impl Toleration {
    /// One with an unknown operator or effect tolerates nothing.
    fn new(toleration: &core::Toleration) -> Option<Self> {
        Some(Self {
            key: filled(&toleration.key),
            value: match toleration.operator.as_deref().unwrap_or_default() {
                "" | "Equal" => Some(toleration.value.as_deref().unwrap_or_default().into()),
                "Exists" => None,
                _ => return None,
            },
            effect: match filled(&toleration.effect) {
                Some(effect) => Some(TaintEffect::parse(&effect)?),
                None => None,
            },
        })
    }
}
