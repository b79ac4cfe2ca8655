//! The nodes, and what is charged to each.
//!
//! Invariants:
//! - Nodes lie side by side in memory, in the order that a search visits them.
//! - A charge outlives its node, so Pods and Nodes may be reported in any order.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;

use crate::node::Offer;
use crate::{NodeInfo, PodInfo};

/// What a decision is made against.
#[derive(Debug, Default)]
pub struct Cluster {
    nodes: Vec<NodeInfo>,
    places: HashMap<Arc<str>, usize>,
    /// Nodes that Pods name, but that do not exist.
    absent: HashMap<Arc<str>, NodeInfo>,
}

impl Cluster {
    /// Every node.
    pub fn nodes(&self) -> &[NodeInfo] {
        &self.nodes
    }

    /// One node, by name.
    pub fn node(&self, name: &str) -> Option<&NodeInfo> {
        self.place_of(name).map(|place| &self.nodes[place])
    }

    /// Adds or updates a node. Says whether anything that placement reads has changed.
    pub fn set_node(&mut self, node: &Node) -> bool {
        let (name, offer) = (
            node.metadata.name.as_deref().unwrap_or_default(),
            Offer::new(node),
        );
        if let Some(place) = self.place_of(name) {
            let changed = self.nodes[place].offer != offer;
            self.nodes[place].offer = offer;
            return changed;
        }
        let mut info = self
            .absent
            .remove(name)
            .unwrap_or_else(|| NodeInfo::new(name));
        info.offer = offer;
        self.places
            .insert(Arc::clone(info.name()), self.nodes.len());
        self.nodes.push(info);
        true
    }

    /// Removes a node. Its Pods stay charged to its name until they are removed.
    pub fn remove_node(&mut self, name: &str) {
        let Some(place) = self.places.remove(name) else {
            return;
        };
        let removed = self.nodes.swap_remove(place);
        if let Some(moved) = self.nodes.get(place) {
            self.places.insert(Arc::clone(moved.name()), place);
        }
        if removed.pods().len() > 0 {
            self.absent.insert(Arc::clone(removed.name()), removed);
        }
    }

    /// Charges a Pod to a node, in place of an earlier summary of it there.
    pub fn add_pod(&mut self, node: &str, pod: Arc<PodInfo>) {
        match self.place_of(node) {
            Some(place) => self.nodes[place].add_pod(pod),
            None => self
                .absent
                .entry(node.into())
                .or_insert_with(|| NodeInfo::new(node))
                .add_pod(pod),
        }
    }

    /// Releases a Pod's charge, if the node has it.
    pub fn remove_pod(&mut self, node: &str, uid: &str) {
        if let Some(place) = self.place_of(node) {
            self.nodes[place].remove_pod(uid);
        } else if let Some(absent) = self.absent.get_mut(node) {
            absent.remove_pod(uid);
            if absent.pods().len() == 0 {
                self.absent.remove(node);
            }
        }
    }

    pub(crate) fn place_of(&self, name: &str) -> Option<usize> {
        self.places.get(name).copied()
    }
}
