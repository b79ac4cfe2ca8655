//! The little of claims, volumes and their classes that placement needs.

use std::collections::BTreeMap;

use proa_api::json::{items, text_of};
use proa_api::keys::{BIND_COMPLETED, SELECTED_NODE};
use proa_api::quantity;
use serde::Deserialize;
use serde_json::Value;

use crate::affinity::Terms;
use crate::objects::{labels_at, selector_at, text};
use crate::selector::Selector;
use crate::{Labels, NodeInfo};

fn bytes(amount: &Value) -> i64 {
    quantity::units(&text_of(amount)).unwrap_or_default()
}

/// What a claim asks for, and what a volume offers.
#[derive(Debug, PartialEq)]
pub(crate) struct Shape {
    pub class: String,
    pub bytes: i64,
    pub access_modes: Vec<String>,
    is_block: bool,
    attributes_class: String,
}

impl Shape {
    fn new(object: &Value, size: &Value) -> Self {
        let (spec, old_class) = (
            &object["spec"],
            &object["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"],
        );
        Self {
            class: text(if old_class.is_string() {
                old_class
            } else {
                &spec["storageClassName"]
            }),
            bytes: bytes(size),
            access_modes: items(&spec["accessModes"]).map(text).collect(),
            is_block: spec["volumeMode"] == "Block",
            attributes_class: text(&spec["volumeAttributesClassName"]),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Claim {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub shape: Shape,
    selector: Option<Selector>,
    pub volume: String,
    pub is_bound: bool,
    pub is_lost: bool,
    pub is_deleted: bool,
    pub selected_node: Option<String>,
    pub owner_uids: Vec<String>,
}

impl Claim {
    pub fn new(object: &Value) -> Self {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let volume = text(&spec["volumeName"]);
        Self {
            name: text(&metadata["name"]),
            namespace: text(&metadata["namespace"]),
            uid: text(&metadata["uid"]),
            shape: Shape::new(object, &spec["resources"]["requests"]["storage"]),
            selector: spec.get("selector").map(selector_at),
            is_bound: !volume.is_empty() && metadata["annotations"][BIND_COMPLETED].is_string(),
            volume,
            is_lost: object["status"]["phase"] == "Lost",
            is_deleted: metadata["deletionTimestamp"].is_string(),
            selected_node: metadata["annotations"][SELECTED_NODE]
                .as_str()
                .map(str::to_owned),
            owner_uids: items(&metadata["ownerReferences"])
                .map(|owner| text(&owner["uid"]))
                .collect(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Volume {
    pub name: String,
    pub resource_version: String,
    pub labels: Labels,
    pub shape: Shape,
    nodes: Option<Terms>,
    /// The namespace, name and perhaps UID of the claim that it is kept for.
    claim: Option<[String; 3]>,
    is_available: bool,
    is_deleted: bool,
    /// Its driver and handle.
    pub csi: Option<(String, String)>,
}

impl Volume {
    pub fn new(object: &Value) -> Self {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        Self {
            name: text(&metadata["name"]),
            resource_version: text(&metadata["resourceVersion"]),
            labels: labels_at(&metadata["labels"]),
            shape: Shape::new(object, &spec["capacity"]["storage"]),
            nodes: Deserialize::deserialize(&spec["nodeAffinity"]["required"])
                .ok()
                .as_ref()
                .map(Terms::new),
            claim: spec
                .get("claimRef")
                .map(|claim| ["namespace", "name", "uid"].map(|field| text(&claim[field]))),
            is_available: object["status"]["phase"] == "Available",
            is_deleted: metadata["deletionTimestamp"].is_string(),
            csi: spec
                .get("csi")
                .map(|csi| (text(&csi["driver"]), text(&csi["volumeHandle"]))),
        }
    }

    pub fn is_reached_from(&self, node: &NodeInfo) -> bool {
        self.nodes
            .as_ref()
            .is_none_or(|terms| terms.match_any(node))
    }

    pub fn is_kept_for(&self, claim: &Claim) -> bool {
        self.claim.as_ref().is_some_and(|[namespace, name, uid]| {
            (namespace, name) == (&claim.namespace, &claim.name)
                && (uid.is_empty() || *uid == claim.uid)
        })
    }

    /// Whether the claim could be bound to it, on some node.
    pub fn suits(&self, claim: &Claim) -> bool {
        let (has, needs) = (&self.shape, &claim.shape);
        let is_free = || {
            self.claim.is_none()
                && self.is_available
                && claim
                    .selector
                    .as_ref()
                    .is_none_or(|selector| selector.matches(&self.labels))
                && needs
                    .access_modes
                    .iter()
                    .all(|mode| has.access_modes.contains(mode))
        };
        (&has.class, has.is_block, &has.attributes_class)
            == (&needs.class, needs.is_block, &needs.attributes_class)
            && has.bytes >= needs.bytes
            && !self.is_deleted
            && (self.is_kept_for(claim) || is_free())
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct StorageClass {
    pub provisioner: String,
    pub waits_for_consumer: bool,
    /// A node must have, for one of these, each key with one of its values.
    topologies: Vec<Vec<(String, Vec<String>)>>,
}

impl StorageClass {
    pub fn new(object: &Value) -> Self {
        let term = |term: &Value| {
            let tests = items(&term["matchLabelExpressions"]);
            tests
                .map(|test| {
                    (
                        text(&test["key"]),
                        items(&test["values"]).map(text).collect(),
                    )
                })
                .collect()
        };
        Self {
            provisioner: text(&object["provisioner"]),
            waits_for_consumer: object["volumeBindingMode"] == "WaitForFirstConsumer",
            topologies: items(&object["allowedTopologies"]).map(term).collect(),
        }
    }

    pub fn provisions_for(&self, node: &NodeInfo) -> bool {
        let has = |(key, values): &(String, Vec<String>)| {
            values
                .iter()
                .any(|value| node.labels().get(key) == Some(value))
        };
        !["", "kubernetes.io/no-provisioner"].contains(&self.provisioner.as_str())
            && (self.topologies.is_empty()
                || self
                    .topologies
                    .iter()
                    .any(|term| !term.is_empty() && term.iter().all(has)))
    }
}

/// The largest volume of a class that some nodes can still get.
#[derive(Debug, PartialEq)]
pub(crate) struct Capacity {
    pub class: String,
    pub bytes: i64,
    pub nodes: Selector,
}

impl Capacity {
    pub fn new(object: &Value) -> Self {
        Self {
            class: text(&object["storageClassName"]),
            bytes: bytes(
                object
                    .get("maximumVolumeSize")
                    .unwrap_or(&object["capacity"]),
            ),
            nodes: selector_at(&object["nodeTopology"]),
        }
    }
}

/// How many volumes of each driver a node can attach.
pub(crate) type AttachLimits = BTreeMap<String, usize>;

pub(crate) fn attach_limits(node: &Value) -> AttachLimits {
    let limit = |driver: &Value| {
        Some((
            text(&driver["name"]),
            driver["allocatable"]["count"].as_u64()? as usize,
        ))
    };
    items(&node["spec"]["drivers"]).filter_map(limit).collect()
}
