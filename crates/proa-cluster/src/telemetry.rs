//! `/metrics`. It is open to all, so no series names a namespace or an object.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use kube::ResourceExt;
use proa_api::katib::{Experiment, Trial};
use proa_control::Change;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::sync::mpsc::Receiver;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type By<Metric, const LABELS: usize = 1> = Family<[(&'static str, &'static str); LABELS], Metric>;

pub struct Telemetry {
    registry: Registry,
    experiments: By<Gauge>,
    trials: By<Gauge>,
    finished: By<Counter>,
    durations: Histogram,
    pub admissions: By<Counter, 2>,
    pub samples: Counter,
}

impl Telemetry {
    pub fn new() -> Self {
        let mut this = Self {
            registry: Registry::with_prefix("proa"),
            experiments: By::default(),
            trials: By::default(),
            finished: By::default(),
            durations: Histogram::new(exponential_buckets(1.0, 4.0, 10)),
            admissions: By::default(),
            samples: Counter::default(),
        };
        let registry = &mut this.registry;
        registry.register(
            "experiments",
            "Experiments, by phase",
            this.experiments.clone(),
        );
        registry.register("trials", "Trials, by phase", this.trials.clone());
        registry.register(
            "trials_finished",
            "Trials that ended, by phase",
            this.finished.clone(),
        );
        registry.register(
            "trial_duration_seconds",
            "From a trial's start to its end",
            this.durations.clone(),
        );
        registry.register(
            "admissions",
            "Webhook calls, by subject and verdict",
            this.admissions.clone(),
        );
        registry.register(
            "metric_samples",
            "Samples taken from trials",
            this.samples.clone(),
        );
        this
    }

    pub fn routes(self: &Arc<Self>) -> Router {
        let this = self.clone();
        let text = move || async move {
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, &this.registry)
                .expect("a string takes any text");
            ([(CONTENT_TYPE, OPEN_METRICS)], text)
        };
        Router::new().route("/metrics", get(text))
    }

    pub async fn count(
        self: Arc<Self>,
        mut experiments: Receiver<Change<Experiment>>,
        mut trials: Receiver<Change<Trial>>,
    ) {
        let (mut of_experiments, mut of_trials) = (
            PhaseCounts::new(&self.experiments),
            PhaseCounts::new(&self.trials),
        );
        loop {
            tokio::select! {
                Some(change) = experiments.recv() => drop(of_experiments.see(&change, experiment_phase)),
                Some(change) = trials.recv() => {
                    let has_moved = of_trials.see(&change, trial_phase);
                    if let Change::Applied(trial) = change && has_moved && trial.phase().is_finished() {
                        self.note_end(&trial);
                    }
                }
                else => return,
            }
        }
    }

    fn note_end(&self, trial: &Trial) {
        self.finished
            .get_or_create(&[("phase", trial.phase().name())])
            .inc();
        if let Some(status) = &trial.status
            && let (Some(start), Some(end)) = (&status.start_time, &status.completion_time)
        {
            self.durations
                .observe(end.0.duration_since(start.0).as_secs_f64());
        }
    }
}

fn experiment_phase(experiment: &Experiment) -> &'static str {
    match experiment.ending() {
        None => "Running",
        Some(ending) if ending.r#type == "Succeeded" => "Succeeded",
        Some(_) => "Failed",
    }
}

fn trial_phase(trial: &Trial) -> &'static str {
    match trial.phase() {
        phase if !phase.is_finished() && trial.message().starts_with("Waiting: ") => "Waiting",
        phase => phase.name(),
    }
}

/// Keeps a gauge equal to the number of objects in each phase.
struct PhaseCounts<'a> {
    gauge: &'a By<Gauge>,
    phases: HashMap<String, &'static str>,
}

impl<'a> PhaseCounts<'a> {
    fn new(gauge: &'a By<Gauge>) -> Self {
        Self {
            gauge,
            phases: HashMap::new(),
        }
    }

    /// Says whether an object's phase changed.
    fn see<K: ResourceExt>(&mut self, change: &Change<K>, phase: fn(&K) -> &'static str) -> bool {
        let (old, new) = match change {
            Change::Relisting => {
                self.phases.clear();
                self.gauge.clear();
                (None, None)
            }
            Change::Synced => (None, None),
            Change::Listed(object) | Change::Applied(object) => {
                let new = phase(object);
                (
                    self.phases.insert(object.uid().unwrap_or_default(), new),
                    Some(new),
                )
            }
            Change::Deleted(object) => {
                (self.phases.remove(&object.uid().unwrap_or_default()), None)
            }
        };
        for (phase, step) in [(old, -1), (new, 1)] {
            if let Some(phase) = phase {
                self.gauge.get_or_create(&[("phase", phase)]).inc_by(step);
            }
        }
        old != new
    }
}
