//! The plugins that a configuration can name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Plugin;
use crate::plugins::*;

type Factory = Box<dyn Fn(&Value) -> Result<Arc<dyn Plugin>, String> + Send + Sync>;

/// The `args` of a plugin that has none.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoArgs {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct VolumeBindingArgs {
    bind_timeout_seconds: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DynamicResourcesArgs {
    /// The plugin has no filter, and so keeps to any limit.
    #[serde(rename = "filterTimeout")]
    _filter_timeout: Option<String>,
}

/// How to make each plugin from its `args`, by its name.
#[derive(Default)]
pub struct Catalog(BTreeMap<&'static str, Factory>);

impl Catalog {
    /// kube-scheduler's default plugins, in its order and with its weights.
    pub const DEFAULTS: &[(&str, u32)] = &[
        ("SchedulingGates", 0),
        ("PrioritySort", 0),
        ("NodeUnschedulable", 0),
        ("NodeName", 0),
        ("TaintToleration", 3),
        ("NodeAffinity", 2),
        ("NodePorts", 0),
        ("NodeResourcesFit", 1),
        ("VolumeRestrictions", 0),
        ("NodeVolumeLimits", 0),
        ("VolumeBinding", 0),
        ("VolumeZone", 0),
        ("PodTopologySpread", 2),
        ("InterPodAffinity", 2),
        ("DynamicResources", 0),
        ("DefaultPreemption", 0),
        ("NodeResourcesBalancedAllocation", 1),
        ("ImageLocality", 1),
        ("DefaultBinder", 0),
    ];

    /// Adds a plugin, in place of any other of that name. `make` gets its `args`, or an empty map.
    ///
    /// Give `Args` `#[serde(deny_unknown_fields)]`, so that a misspelt setting is refused.
    #[must_use]
    pub fn with<Args: DeserializeOwned, Made: Plugin>(
        mut self,
        name: &'static str,
        make: impl Fn(Args) -> Result<Made, String> + Send + Sync + 'static,
    ) -> Self {
        let factory = move |args: &Value| {
            let args = serde_path_to_error::deserialize(args).map_err(|error| {
                match error.path().to_string().as_str() {
                    "." => error.inner().to_string(),
                    _ => error.to_string(),
                }
            })?;
            match make(args)? {
                made if made.name() == name => Ok(Arc::new(made) as Arc<dyn Plugin>),
                made => Err(format!("the plugin calls itself {}", made.name())),
            }
        };
        self.0.insert(name, Box::new(factory));
        self
    }

    /// Adds the [built-in plugins](crate::plugins) whose names are not taken.
    #[must_use]
    pub fn with_built_in(self, binder: Arc<dyn Binder>) -> Self {
        let volumes = VolumeBinding::new(Arc::clone(&binder));
        let mut all = Self::default()
            .plain(SchedulingGates)
            .plain(PrioritySort)
            .plain(NodeUnschedulable)
            .plain(NodeName)
            .plain(TaintToleration)
            .plain(NodePorts)
            .plain(VolumeRestrictions)
            .plain(NodeVolumeLimits)
            .plain(VolumeZone)
            .with("DynamicResources", |_: DynamicResourcesArgs| {
                Ok(DynamicResources)
            })
            .plain(ImageLocality)
            .plain(Coscheduling)
            .plain(FairShare)
            .plain(MinimalPreemption)
            .with("NodeAffinity", Ok::<NodeAffinity, _>)
            .with("NodeResourcesFit", Ok::<NodeResourcesFit, _>)
            .with(
                "NodeResourcesBalancedAllocation",
                Ok::<NodeResourcesBalancedAllocation, _>,
            )
            .with("PodTopologySpread", Ok::<PodTopologySpread, _>)
            .with("InterPodAffinity", InterPodAffinity::checked)
            .with("DefaultPreemption", DefaultPreemption::checked)
            .with("GpuPacking", Ok::<GpuPacking, _>)
            .with("Reservation", Ok::<Reservation, _>)
            .with("DefaultBinder", move |NoArgs {}| {
                Ok(DefaultBinder(Arc::clone(&binder)))
            })
            .with("VolumeBinding", move |args: VolumeBindingArgs| {
                Ok(match args.bind_timeout_seconds {
                    Some(seconds) => volumes
                        .clone()
                        .with_timeout(Duration::from_secs(seconds.into())),
                    None => volumes.clone(),
                })
            });
        all.0.extend(self.0);
        all
    }

    fn plain(self, plugin: impl Plugin + Copy) -> Self {
        self.with(plugin.name(), move |NoArgs {}| Ok(plugin))
    }

    /// In alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    /// None if there is no such plugin. The error says what is wrong with `args`.
    pub fn make(&self, name: &str, args: &Value) -> Option<Result<Arc<dyn Plugin>, String>> {
        self.0.get(name).map(|factory| factory(args))
    }
}
