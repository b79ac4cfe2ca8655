//! Ports of the node itself.

use super::skip_unless;
use crate::ExtensionPoint::{self, Filter, PreFilter};
use crate::{AttemptState, Cluster, Code, NodeInfo, Plugin, PodInfo, PreFiltered, Reasons};

/// Rejects nodes on which one of the Pod's host ports is taken. It skips Pods that have none.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodePorts;

fn first_clash<'a>(pod: &PodInfo, node: &'a NodeInfo) -> Option<(i32, &'a PodInfo)> {
    pod.host_ports.iter().find_map(|port| {
        let holder = node
            .pods()
            .find(|other| other.host_ports.iter().any(|taken| taken.clashes(port)))?;
        Some((port.number, &**holder))
    })
}

impl Plugin for NodePorts {
    fn name(&self) -> &'static str {
        "NodePorts"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PreFilter, Filter]
    }

    fn pre_filter(&self, _: &mut AttemptState, pod: &PodInfo, _: &Cluster) -> PreFiltered {
        skip_unless(!pod.host_ports.is_empty()).into()
    }

    fn filter(
        &self,
        _: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        match first_clash(pod, node) {
            Some(_) => {
                reasons.unschedulable("node(s) didn't have free ports for the requested pod ports")
            }
            None => Code::Success,
        }
    }

    fn heeds_events(&self) -> bool {
        false
    }

    fn rules_out(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        first_clash(pod, node).is_some()
    }

    fn remedy(&self, _: &AttemptState, pod: &PodInfo, node: &NodeInfo) -> Option<String> {
        let (port, holder) = first_clash(pod, node)?;
        Some(format!(
            "use another host port than {port}, which pod/{} of {} has",
            holder.name, holder.namespace
        ))
    }
}
