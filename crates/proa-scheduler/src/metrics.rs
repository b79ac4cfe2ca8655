//! kube-scheduler's metrics, with its names and buckets.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// Pods that took this many attempts or more share a series.
const MANY_ATTEMPTS: u32 = 15;

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Scheduled,
    Unschedulable,
    Error,
}

pub(crate) struct Metrics {
    attempts: [(Counter, Histogram); 3],
    algorithm: Histogram,
    pending: [Gauge; 4],
    pod_attempts: Histogram,
    pod_durations: Histograms<1>,
}

type Histograms<const N: usize> = Family<[(&'static str, String); N], Histogram>;

fn from_a_millisecond() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 2.0, 15))
}

impl Metrics {
    pub fn register(registry: &mut Registry, profile: &str) -> Self {
        let registry = registry.sub_registry_with_prefix("scheduler");
        let counts = Family::<[(&str, String); 2], Counter>::default();
        let durations = Histograms::<2>::new_with_constructor(from_a_millisecond);
        let pending = Family::<[(&str, &str); 1], Gauge>::default();
        let pod_durations = Histograms::<1>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.01, 2.0, 20))
        });
        let metrics = Self {
            attempts: ["scheduled", "unschedulable", "error"].map(|result| {
                let labels = [("result", result.into()), ("profile", profile.into())];
                (
                    counts.get_or_create_owned(&labels),
                    durations.get_or_create_owned(&labels),
                )
            }),
            algorithm: from_a_millisecond(),
            pending: ["active", "backoff", "unschedulable", "gated"]
                .map(|queue| pending.get_or_create_owned(&[("queue", queue)])),
            pod_attempts: Histogram::new(exponential_buckets(1.0, 2.0, 5)),
            pod_durations: pod_durations.clone(),
        };
        registry.register(
            "schedule_attempts",
            "Attempts to place a Pod, by result",
            counts,
        );
        registry.register(
            "scheduling_attempt_duration_seconds",
            "Time of one attempt, binding included",
            durations,
        );
        registry.register(
            "scheduling_algorithm_duration_seconds",
            "Time to filter and score for one Pod",
            metrics.algorithm.clone(),
        );
        registry.register("pending_pods", "Pods in each queue", pending);
        registry.register(
            "pod_scheduling_attempts",
            "Attempts that a bound Pod took",
            metrics.pod_attempts.clone(),
        );
        registry.register(
            "pod_scheduling_sli_duration_seconds",
            "Time from a Pod's first attempt to its binding",
            pod_durations,
        );
        metrics
    }

    pub fn decided(&self, took: Duration) {
        self.algorithm.observe(took.as_secs_f64());
    }

    pub fn attempted(&self, outcome: Outcome, took: Duration) {
        let (count, duration) = &self.attempts[outcome as usize];
        count.inc();
        duration.observe(took.as_secs_f64());
    }

    pub fn bound(&self, attempts: u32, took: Duration) {
        self.pod_attempts.observe(attempts.into());
        let label = if attempts < MANY_ATTEMPTS {
            attempts.to_string()
        } else {
            format!("{MANY_ATTEMPTS}+")
        };
        self.pod_durations
            .get_or_create(&[("attempts", label)])
            .observe(took.as_secs_f64());
    }

    /// Active, backoff, unschedulable and gated.
    pub fn pending(&self, counts: [usize; 4]) {
        for (gauge, count) in self.pending.iter().zip(counts) {
            gauge.set(count as i64);
        }
    }
}
