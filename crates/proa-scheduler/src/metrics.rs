//! kube-scheduler's metrics, with its names and buckets.

use std::sync::Arc;
use std::time::Duration;

use proa_placement::{Code, Profile};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::queue::Lane;

/// Pods that took this many attempts or more share a series.
const MANY_ATTEMPTS: u32 = 15;

type Labelled<const N: usize, M> = Family<[(&'static str, String); N], M>;

pub(crate) struct Metrics {
    /// By profile and result.
    attempts: Vec<[(Counter, Histogram); 3]>,
    algorithm: Histogram,
    pending: [Gauge; 4],
    incoming: Family<[(&'static str, &'static str); 2], Counter>,
    unschedulable: Labelled<2, Gauge>,
    pod_attempts: Histogram,
    pod_durations: Labelled<1, Histogram>,
    preemptions: Counter,
    victims: Histogram,
    permit_waits: Labelled<1, Histogram>,
}

fn doubling(start: f64, count: u16) -> Histogram {
    Histogram::new(exponential_buckets(start, 2.0, count))
}

fn from_a_millisecond() -> Histogram {
    doubling(0.001, 15)
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn register(registry: &mut Registry, profiles: &[Arc<Profile>]) -> Self {
        let registry = registry.sub_registry_with_prefix("scheduler");
        let times = Labelled::<2, Histogram>::new_with_constructor(from_a_millisecond);
        let durations = add(
            registry,
            "scheduling_attempt_duration_seconds",
            "Time of one attempt, binding included",
            times,
        );
        let counts = add(
            registry,
            "schedule_attempts",
            "Attempts to place a Pod, by result",
            Labelled::<2, Counter>::default(),
        );
        let pending = add(
            registry,
            "pending_pods",
            "Pods in each queue",
            Labelled::<1, Gauge>::default(),
        );
        let by_result = |profile: &Arc<Profile>| {
            ["scheduled", "unschedulable", "error"].map(|result| {
                let labels = [
                    ("result", result.into()),
                    ("profile", profile.name().into()),
                ];
                (
                    counts.get_or_create_owned(&labels),
                    durations.get_or_create_owned(&labels),
                )
            })
        };
        let pod_durations = Labelled::<1, Histogram>::new_with_constructor(|| doubling(0.01, 20));
        let permit_waits = Labelled::<1, Histogram>::new_with_constructor(from_a_millisecond);
        Self {
            attempts: profiles.iter().map(by_result).collect(),
            algorithm: add(
                registry,
                "scheduling_algorithm_duration_seconds",
                "Time to filter and score for one Pod",
                from_a_millisecond(),
            ),
            pending: Lane::NAMES
                .map(|queue| pending.get_or_create_owned(&[("queue", queue.into())])),
            incoming: add(
                registry,
                "queue_incoming_pods",
                "Pods that entered each queue, by the cause",
                Family::default(),
            ),
            unschedulable: add(
                registry,
                "unschedulable_pods",
                "Waiting Pods that each plugin rejected last time",
                Family::default(),
            ),
            pod_attempts: add(
                registry,
                "pod_scheduling_attempts",
                "Attempts that a bound Pod took",
                doubling(1.0, 5),
            ),
            pod_durations: add(
                registry,
                "pod_scheduling_sli_duration_seconds",
                "Time from a Pod's first attempt to its binding",
                pod_durations,
            ),
            preemptions: add(
                registry,
                "preemption_attempts",
                "Attempts in which room was sought",
                Counter::default(),
            ),
            victims: add(
                registry,
                "preemption_victims",
                "Pods evicted in one preemption",
                doubling(1.0, 7),
            ),
            permit_waits: add(
                registry,
                "permit_wait_duration_seconds",
                "Time that a Pod was held at Permit",
                permit_waits,
            ),
        }
    }

    pub fn decided(&self, took: Duration) {
        self.algorithm.observe(took.as_secs_f64());
    }

    pub fn attempted(&self, profile: usize, code: Code, took: Duration) {
        let result = match code {
            Code::Success => 0,
            code if code.is_rejection() => 1,
            _ => 2,
        };
        let (count, duration) = &self.attempts[profile][result];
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

    /// In the order of [`Lane::NAMES`].
    pub fn pending(&self, counts: [usize; 4]) {
        for (gauge, count) in self.pending.iter().zip(counts) {
            gauge.set(count as i64);
        }
    }

    pub fn queued(&self, lane: Lane, event: &'static str) {
        self.incoming
            .get_or_create(&[("queue", Lane::NAMES[lane.index()]), ("event", event)])
            .inc();
    }

    pub fn rejected(&self, profile: &str, plugins: &[&str], change: i64) {
        for plugin in plugins {
            self.unschedulable
                .get_or_create(&[("plugin", (*plugin).into()), ("profile", profile.into())])
                .inc_by(change);
        }
    }

    pub fn sought_room(&self) {
        self.preemptions.inc();
    }

    pub fn preempted(&self, victims: usize) {
        self.victims.observe(victims as f64);
    }

    pub fn waited_at_permit(&self, code: Code, took: Duration) {
        self.permit_waits
            .get_or_create(&[("result", format!("{code:?}"))])
            .observe(took.as_secs_f64());
    }
}
