//! What kube-scheduler measures of its plugins, with its names and meaning.

use std::sync::OnceLock;
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::{Code, ExtensionPoint};

type Series = [(&'static str, String); 3];
type Histograms = Family<Series, Histogram>;

/// Counts and times plugins, for any number of profiles. The default measures nothing.
#[derive(Clone, Debug, Default)]
pub struct PluginMetrics {
    evaluations: Option<Family<Series, Counter>>,
    timing: Option<Timing>,
}

#[derive(Clone, Debug)]
struct Timing {
    clock: fn() -> Instant,
    points: Histograms,
    plugins: Histograms,
}

impl PluginMetrics {
    /// Exports `scheduler_plugin_evaluation_total` through `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        let evaluations = Family::default();
        let help = "Calls of each plugin at PreFilter, Filter, PreScore and Score, except where it skips the Pod";
        registry.register("scheduler_plugin_evaluation", help, evaluations.clone());
        Self {
            evaluations: Some(evaluations),
            timing: None,
        }
    }

    /// Also exports how long each extension point and plugin takes, by `clock`.
    #[must_use]
    pub fn timed(self, registry: &mut Registry, clock: fn() -> Instant) -> Self {
        let points = Histograms::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.0001, 2.0, 12))
        });
        let plugins = Histograms::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.00001, 1.5, 20))
        });
        registry.register(
            "scheduler_framework_extension_point_duration_seconds",
            "Time of all plugins at one extension point",
            points.clone(),
        );
        registry.register(
            "scheduler_plugin_execution_duration_seconds",
            "Time of one call of a plugin, in a tenth of the attempts",
            plugins.clone(),
        );
        Self {
            timing: Some(Timing {
                clock,
                points,
                plugins,
            }),
            ..self
        }
    }

    /// Resolved when a profile is built, so that deciding never looks up labels.
    pub(crate) fn counter(
        &self,
        plugin: &str,
        point: ExtensionPoint,
        profile: &str,
    ) -> Option<Counter> {
        use ExtensionPoint::{Filter, PreFilter, PreScore, Score};
        let labels = [
            ("plugin", plugin.into()),
            ("extension_point", format!("{point:?}")),
            ("profile", profile.into()),
        ];
        let family = self
            .evaluations
            .as_ref()
            .filter(|_| matches!(point, PreFilter | Filter | PreScore | Score))?;
        Some(family.get_or_create_owned(&labels))
    }

    pub(crate) fn point_timer(&self, point: ExtensionPoint, profile: &str) -> Timer {
        self.timer(|timing| &timing.points, point, ("profile", profile.into()))
    }

    pub(crate) fn plugin_timer(&self, point: ExtensionPoint, plugin: &str) -> Timer {
        self.timer(|timing| &timing.plugins, point, ("plugin", plugin.into()))
    }

    fn timer(
        &self,
        family: fn(&Timing) -> &Histograms,
        point: ExtensionPoint,
        whose: (&'static str, String),
    ) -> Timer {
        Timer(self.timing.as_ref().map(|timing| {
            Box::new(Times {
                clock: timing.clock,
                family: family(timing).clone(),
                point,
                whose,
                by_code: Default::default(),
            })
        }))
    }
}

#[derive(Default)]
pub(crate) struct Timer(Option<Box<Times>>);

struct Times {
    clock: fn() -> Instant,
    family: Histograms,
    point: ExtensionPoint,
    whose: (&'static str, String),
    /// Each is looked up once, when its code is first seen.
    by_code: [OnceLock<Histogram>; Code::Pending as usize + 1],
}

impl Timer {
    pub fn start(&self, is_wanted: bool) -> Option<Instant> {
        self.0
            .as_ref()
            .filter(|_| is_wanted)
            .map(|times| (times.clock)())
    }

    pub fn stop(&self, started: Option<Instant>, code: Code) {
        let Some((times, started)) = self.0.as_ref().zip(started) else {
            return;
        };
        let took = (times.clock)() - started;
        let series = || {
            [
                ("extension_point", format!("{:?}", times.point)),
                ("status", format!("{code:?}")),
                times.whose.clone(),
            ]
        };
        times.by_code[code as usize]
            .get_or_init(|| times.family.get_or_create_owned(&series()))
            .observe(took.as_secs_f64());
    }

    pub fn time<T>(
        &self,
        is_wanted: bool,
        code: impl FnOnce(&T) -> Code,
        step: impl FnOnce() -> T,
    ) -> T {
        let started = self.start(is_wanted);
        let answer = step();
        self.stop(started, code(&answer));
        answer
    }
}
