//! Volumes that say by their labels where they are.

use super::{claim, is_about_storage, uses};
use crate::ExtensionPoint::{self, Filter, PreFilter};
use crate::plugins::skip_unless;
use crate::{
    AttemptState, Cluster, ClusterEvent, Code, NodeInfo, Plugin, PodInfo, PreFiltered, Reasons,
};

/// Each key with its present spelling.
const KEYS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
    (ZONE, ZONE),
    (REGION, REGION),
];
const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";

/// Rejects nodes outside the zone or region of a bound volume. A node that names neither passes.
#[derive(Clone, Copy, Debug, Default)]
pub struct VolumeZone;

/// Keys, each with the values that a volume allows, joined by `__`.
struct Zones(Vec<((&'static str, &'static str), String)>);

impl Zones {
    fn first_unmet(&self, node: &NodeInfo) -> Option<&str> {
        let labels = node.labels();
        KEYS.iter().find(|(key, _)| labels.get(key).is_some())?;
        let unmet = self.0.iter().find(|((key, present), values)| {
            let own = labels.get(key).or_else(|| labels.get(present));
            !values.split("__").any(|value| Some(value) == own)
        });
        unmet.map(|(_, values)| values.as_str())
    }
}

impl Plugin for VolumeZone {
    fn name(&self) -> &'static str {
        "VolumeZone"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PreFilter, Filter]
    }

    fn pre_filter(
        &self,
        state: &mut AttemptState,
        pod: &PodInfo,
        cluster: &Cluster,
    ) -> PreFiltered {
        let claims = uses(pod, cluster)
            .iter()
            .filter(|used| !used.is_ephemeral)
            .filter_map(|used| claim(pod, used, cluster).ok());
        let volumes = claims.filter_map(|claim| cluster.objects.volumes.get("", &claim.volume));
        let zones = volumes.flat_map(|volume| {
            KEYS.iter()
                .filter_map(|keys| Some((*keys, volume.labels.get(keys.0)?.to_owned())))
        });
        let zones: Vec<_> = zones.collect();
        let is_concerned = !zones.is_empty();
        if is_concerned {
            state.insert(Zones(zones));
        }
        skip_unless(is_concerned).into()
    }

    fn filter(
        &self,
        state: &AttemptState,
        _: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        match state.get::<Zones>().map(|zones| zones.first_unmet(node)) {
            None => reasons.unprepared(),
            Some(None) => Code::Success,
            Some(Some(_)) => reasons.unresolvable("node(s) had no available volume zone"),
        }
    }

    fn remedy(&self, state: &AttemptState, _: &PodInfo, node: &NodeInfo) -> Option<String> {
        Some(format!(
            "add a node in {}, where its volume is",
            state.get::<Zones>()?.first_unmet(node)?
        ))
    }

    fn is_helped_by(&self, _: &PodInfo, event: &ClusterEvent<'_>, _: &Cluster) -> bool {
        is_about_storage(event)
    }
}
