//! Keeps the Node object true to the machine, and brings it back if it is deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::{Client, ResourceExt};
use proa_api::resources;
use proa_control::{Change, is_status, retrying};
use serde_json::json;
use tokio::sync::mpsc;

use crate::machine::Machine;
use crate::{NODE_NAME, Shared};

pub async fn run(shared: Arc<Shared>, mut changes: mpsc::Receiver<Change<Node>>) {
    let mut machines = shared.machine.subscribe();
    let mut stored: Option<Arc<Node>> = None;
    let mut synced = false;
    loop {
        tokio::select! {
            Ok(()) = machines.changed() => {}
            change = changes.recv() => match change {
                None => return,
                Some(Change::Relisting) => (stored, synced) = (None, false),
                Some(Change::Synced) => synced = true,
                Some(Change::Listed(node) | Change::Applied(node)) if node.name_any() == NODE_NAME => stored = Some(node),
                Some(Change::Deleted(node)) if node.name_any() == NODE_NAME => stored = None,
                Some(_) => continue,
            },
        }
        let machine = shared.machine();
        if synced
            && !stored
                .as_ref()
                .is_some_and(|node| describes(node, &machine))
        {
            retrying("register the node", || {
                write(&shared.config.client, &machine)
            })
            .await;
        }
        if synced {
            shared.is_registered.send_replace(true);
        }
    }
}

fn describes(node: &Node, machine: &Machine) -> bool {
    let allocatable = node
        .status
        .as_ref()
        .and_then(|status| status.allocatable.as_ref());
    let has = allocatable.map(resources::amounts).unwrap_or_default();
    machine
        .capacity
        .iter()
        .all(|(name, amount)| has.get(name) == Some(amount))
        && machine.labels.iter().all(|(key, value)| {
            node.labels()
                .get(*key)
                .is_some_and(|stored| stored == value)
        })
}

async fn write(client: &Client, machine: &Machine) -> kube::Result<()> {
    let amounts: BTreeMap<_, _> = machine
        .capacity
        .iter()
        .map(|(name, n)| (name, resources::format(name, *n)))
        .collect();
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": NODE_NAME, "labels": machine.labels},
        "status": {
            "capacity": amounts,
            "allocatable": amounts,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "conditions": [{"type": "Ready", "status": "True", "reason": "EngineRunning", "lastTransitionTime": proa_control::now()}],
        },
    });
    let nodes = Request::new("/api/v1/nodes");
    let patch = Patch::Merge(&node);
    for request in [
        nodes.create(&PostParams::default(), node.to_string().into()),
        nodes.patch(NODE_NAME, &PatchParams::default(), &patch),
        nodes.patch_subresource("status", NODE_NAME, &PatchParams::default(), &patch),
    ] {
        match client
            .request_text(request.map_err(kube::Error::BuildRequest)?)
            .await
        {
            Err(error) if !is_status(&error, 409) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
