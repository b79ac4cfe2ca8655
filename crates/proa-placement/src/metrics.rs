//! `scheduler_plugin_evaluation_total`, with Kubernetes' meaning.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use crate::ExtensionPoint;

/// Counts calls of plugins, for any number of profiles. The default is in no registry.
#[derive(Clone, Debug, Default)]
pub struct EvaluationMetrics(Family<[(&'static str, String); 3], Counter>);

impl EvaluationMetrics {
    /// Exports the counter through `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let help = "Calls of each plugin at PreFilter, Filter, PreScore and Score, except where it skips the Pod";
        registry.register("scheduler_plugin_evaluation", help, metrics.0.clone());
        metrics
    }

    /// Resolved when a profile is built, so that deciding never looks up labels.
    pub(crate) fn counter(&self, plugin: &str, point: ExtensionPoint, profile: &str) -> Counter {
        use ExtensionPoint::{Filter, PreFilter, PreScore, Score};
        if !matches!(point, PreFilter | Filter | PreScore | Score) {
            return Counter::default();
        }
        let labels = [
            ("plugin", plugin.into()),
            ("extension_point", format!("{point:?}")),
            ("profile", profile.into()),
        ];
        self.0.get_or_create_owned(&labels)
    }
}
