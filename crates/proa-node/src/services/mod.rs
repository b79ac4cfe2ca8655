//! Services: gives each its loopback ports, and forwards those to its ready Pods.
//!
//! It also tells [`Ports`](crate::ports::Ports) which ports Pods and Services have.

mod admit;
mod forward;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use proa_api::json::items;
use proa_api::keys;
use proa_control::{Change, Workers};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::Shared;
use crate::objects::{Known, Service};
use crate::pods::{self, Moves};
pub use admit::{admit, is_direct};

/// A Pod that has ports, or may listen for as long as it lives.
#[derive(PartialEq)]
struct Backend {
    namespace: Option<String>,
    labels: BTreeMap<String, String>,
    ports: Vec<(Option<String>, u16)>,
    moves: Moves,
    is_ready: bool,
}

impl Backend {
    fn of(pod: &Pod) -> Option<Backend> {
        let declared = pods::containers(pod).flat_map(|(one, _)| one.ports.iter().flatten());
        let ports: Vec<_> = declared
            .filter_map(|port| Some((port.name.clone(), port.container_port.try_into().ok()?)))
            .collect();
        let is_server = !ports.is_empty() || pods::runs_for_ever(pod);
        (is_server && !pods::is_finished(pod)).then(|| Backend {
            namespace: pod.namespace(),
            labels: pod.labels().clone(),
            ports,
            moves: Moves::of(pod),
            is_ready: pod.metadata.deletion_timestamp.is_none() && pods::ready_since(pod).is_some(),
        })
    }

    /// Where it listens for a Service's `targetPort`.
    fn port(&self, target: &Value) -> Option<u16> {
        let Some(name) = target.as_str() else {
            return port_number(target).map(|declared| self.moves.actual(declared));
        };
        let mut ports = self.ports.iter();
        Some(ports.find(|(own, _)| own.as_deref() == Some(name))?.1)
    }
}

#[derive(PartialEq)]
struct Front {
    namespace: Option<String>,
    selector: Value,
    /// Each `nodePort`, with its `targetPort`.
    ports: Vec<(u16, Value)>,
    is_direct: bool,
}

impl Front {
    fn of(service: &Service) -> Option<Front> {
        let ports = items(&service.spec["ports"]);
        Some(Front {
            namespace: service.namespace(),
            selector: service.spec["selector"].clone(),
            ports: ports
                .filter_map(|port| {
                    Some((port_number(&port["nodePort"])?, port["targetPort"].clone()))
                })
                .collect(),
            is_direct: is_direct(service.annotations().get(keys::DIRECT).map(String::as_str)),
        })
    }

    fn selects(&self, pod: &Backend) -> bool {
        let has = |(key, value)| pod.labels.get(key).map(String::as_str) == Value::as_str(value);
        let selector = self.selector.as_object().filter(|all| !all.is_empty());
        pod.is_ready
            && pod.namespace == self.namespace
            && selector.is_some_and(|all| all.iter().all(has))
    }
}

fn port_number(value: &Value) -> Option<u16> {
    u16::try_from(value.as_u64()?).ok().filter(|port| *port > 0)
}

pub async fn run(
    shared: Arc<Shared>,
    mut services: mpsc::Receiver<Change<Service>>,
    mut pods: mpsc::Receiver<Change<Pod>>,
) {
    let (mut fronts, mut backends) = (Known::new(), Known::new());
    let mut forwarders: Workers<u16, Vec<u16>> = Workers::default();
    loop {
        let has_changed = tokio::select! {
            change = services.recv() => match change {
                Some(change) => fronts.follow(change, Front::of),
                None => return,
            },
            change = pods.recv() => match change {
                Some(change) => backends.follow(change, Backend::of),
                None => return,
            },
            // Forwarders are stopped from here, so this only passes a panic on.
            _ = forwarders.ended() => false,
        };
        if !(has_changed && fronts.is_synced && backends.is_synced) {
            continue;
        }
        let outer = fronts.by_uid.values().flat_map(|front| &front.ports);
        let inner = backends.by_uid.values().flat_map(|pod| &pod.ports);
        let held = outer.map(|port| port.0).chain(inner.map(|port| port.1));
        shared.ports.hold(held.collect());
        let routes = routes(&fronts, &backends);
        forwarders.retain(|port| routes.contains_key(port));
        for (port, targets) in routes {
            if !forwarders.update(&port, |known| known.clone_from(&targets)) {
                forwarders.start(port, targets, |targets| forward::run(port, targets));
            }
        }
    }
}

/// Each port to listen on, with the ports that it leads to.
fn routes(fronts: &Known<Front>, backends: &Known<Backend>) -> HashMap<u16, Vec<u16>> {
    let mut routes = HashMap::new();
    for front in fronts.by_uid.values().filter(|front| !front.is_direct) {
        for (port, target) in &front.ports {
            let selected = backends.by_uid.values().filter(|pod| front.selects(pod));
            routes.insert(*port, selected.filter_map(|pod| pod.port(target)).collect());
        }
    }
    // A target that is itself forwarded could lead round in a circle.
    let own: std::collections::HashSet<u16> = routes.keys().copied().collect();
    for targets in routes.values_mut() {
        Vec::retain(targets, |target| !own.contains(target));
    }
    routes
}
