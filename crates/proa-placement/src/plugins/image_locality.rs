//! Nodes that have the Pod's images already.

use crate::{AttemptState, Cluster, ExtensionPoint, MAX_SCORE, NodeInfo, Plugin, PodInfo};

const LEAST_BYTES: i64 = 23 << 20;
const MOST_BYTES_EACH: i64 = 1000 << 20;

/// Prefers nodes that have the Pod's images. One that few nodes have counts for less, so that Pods
/// do not all crowd onto those.
#[derive(Clone, Copy, Debug, Default)]
pub struct ImageLocality;

impl Plugin for ImageLocality {
    fn name(&self) -> &'static str {
        "ImageLocality"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[ExtensionPoint::Score]
    }

    fn score(
        &self,
        _: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        cluster: &Cluster,
    ) -> Result<i64, String> {
        let Some(images) = node.images.as_ref().filter(|_| !pod.images.is_empty()) else {
            return Ok(0);
        };
        let worth = |name: &str| {
            let size = *images.get(name)?;
            Some(
                (size as f64
                    * (cluster.nodes_with_image(name) as f64 / cluster.nodes().len() as f64))
                    as i64,
            )
        };
        let sum = pod
            .images
            .iter()
            .filter_map(|name| worth(name))
            .fold(0, i64::saturating_add);
        let most = MOST_BYTES_EACH * pod.images.len() as i64;
        Ok(MAX_SCORE * (sum.clamp(LEAST_BYTES, most) - LEAST_BYTES) / (most - LEAST_BYTES))
    }
}
