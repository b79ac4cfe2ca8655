//! The little of a Pod that placement needs, worked out once.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{self as core, Container, Pod, PodSpec};
use proa_api::resources::{self, Amounts};

use crate::affinity::Affinity;
use crate::{Effect, Labels, NodeInfo, Resources, Taint};

/// What scoring assumes of a container that asks for nothing, so that such Pods still spread.
const ASSUMED_REQUESTS: [(&str, i64); 2] = [("cpu", 100), ("memory", 200 << 20)];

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
    /// `status.nominatedNodeName`: the node to try first.
    pub nominated_node: Option<Box<str>>,
    /// Whether `spec.schedulingGates` has any.
    pub is_gated: bool,
    /// The most that the Pod needs at any one time, overhead included.
    pub requests: Resources,
    /// CPU and memory for scoring, where a container that asks for neither counts as a small one.
    pub scored_requests: Resources,
    tolerations: Box<[Toleration]>,
    pub(crate) affinity: Affinity,
}

impl PodInfo {
    /// Summarises `pod`.
    pub fn new(pod: &Pod) -> Self {
        let no_spec = PodSpec::default();
        let spec = pod.spec.as_ref().unwrap_or(&no_spec);
        let mut scored = resources::pod_requests_with(spec, scored_requests);
        scored.retain(|name, _| ASSUMED_REQUESTS.iter().any(|(scored, _)| name == scored));
        Self {
            uid: pod.metadata.uid.as_deref().unwrap_or_default().into(),
            namespace: pod.metadata.namespace.as_deref().unwrap_or_default().into(),
            name: pod.metadata.name.as_deref().unwrap_or_default().into(),
            labels: Labels::new(pod.metadata.labels.as_ref()),
            priority: spec.priority.unwrap_or(0),
            node_name: filled(&spec.node_name),
            nominated_node: pod
                .status
                .as_ref()
                .and_then(|status| filled(&status.nominated_node_name)),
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
            affinity: Affinity::new(spec),
        }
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
    pub fn describe_selection(&self) -> String {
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
    effect: Option<Effect>,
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
                Some(effect) => Some(Effect::parse(&effect)?),
                None => None,
            },
        })
    }
}
