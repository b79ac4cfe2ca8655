//! Reduces a trial's samples, and words how it ended.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use proa_api::katib::{
    CollectorKind, Metric, Objective, Observation, Phase, Trial, TrialSpec, TrialStatus,
    UNAVAILABLE, finite,
};
use proa_records::{Notes, Sample};

use crate::WARNING;
use crate::condition::JobEnd;

const MOST_OTHER_NAMES: usize = 20;
/// The most characters of a value or a job's message that a status holds.
const MOST_TEXT: usize = 4000;

/// The least, greatest and latest of each wanted metric, in constant memory.
pub struct Summary {
    metrics: Vec<Extremes>,
    other_names: BTreeSet<String>,
}

#[derive(Default)]
struct Extremes {
    name: String,
    min: Option<(f64, String)>,
    max: Option<(f64, String)>,
    latest: Option<(Timestamp, String)>,
}

impl Summary {
    pub fn new(objective: &Objective) -> Self {
        let metrics = objective.metric_names().map(|name| Extremes {
            name: name.clone(),
            ..Extremes::default()
        });
        Self {
            metrics: metrics.collect(),
            other_names: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, Sample { name, value, time }: Sample) {
        let Some(metric) = self.metrics.iter_mut().find(|metric| metric.name == name) else {
            if self.other_names.len() < MOST_OTHER_NAMES {
                self.other_names.insert(shortened(&name, 80));
            }
            return;
        };
        if let Some(number) = finite(&value) {
            if metric.min.as_ref().is_none_or(|(least, _)| number < *least) {
                metric.min = Some((number, value.clone()));
            }
            if metric.max.as_ref().is_none_or(|(most, _)| number > *most) {
                metric.max = Some((number, value.clone()));
            }
        }
        if metric.latest.as_ref().is_none_or(|(last, _)| time >= *last) {
            metric.latest = Some((time, value));
        }
    }

    pub fn observation(&self) -> Observation {
        fn text<T>(found: &Option<(T, String)>) -> String {
            found
                .as_ref()
                .map_or(UNAVAILABLE.into(), |(_, text)| shortened(text, MOST_TEXT))
        }
        let metric = |found: &Extremes| Metric {
            name: found.name.clone(),
            min: text(&found.min),
            max: text(&found.max),
            latest: text(&found.latest),
        };
        Observation {
            metrics: self.metrics.iter().map(metric).collect(),
        }
    }

    pub fn has_objective(&self, objective: &Objective) -> bool {
        self.missing(objective).is_none()
    }

    /// The first objective that is not a finite number. A sole one may also be text.
    fn missing<'a>(&self, objective: &'a Objective) -> Option<&'a str> {
        let (observation, is_sole) = (
            self.observation(),
            objective.additional_objectives.is_empty(),
        );
        let is_usable = |value: &str| value.trim().parse().map_or(is_sole, f64::is_finite);
        let mut names = objective.objectives().map(|(name, _)| name);
        names.find(|name| !objective.value(&observation, name).is_some_and(is_usable))
    }

    /// What the trial gave in place of its objective.
    pub fn why_unavailable(&self, spec: &TrialSpec, notes: &Notes) -> String {
        let name = self.missing(&spec.objective).unwrap_or_default();
        if let Some(value) = spec.objective.value(&self.observation(), name) {
            return format!("`{name}` is {value}, which is not a finite number");
        }
        let reported = self
            .metrics
            .iter()
            .filter(|metric| metric.latest.is_some())
            .map(|metric| &metric.name);
        let seen = notes
            .near_misses
            .iter()
            .chain(reported)
            .chain(&notes.other_names)
            .chain(&self.other_names);
        let seen: Vec<String> = seen.map(|text| format!("`{text}`")).collect();
        let collector = &spec.metrics_collector;
        let file = collector
            .source
            .file_system_path
            .as_ref()
            .map_or("", |file| &file.path);
        match collector.collector.kind {
            _ if !notes.warnings.is_empty() => {
                format!("no `{name}`; {}", notes.warnings.join("; "))
            }
            _ if !notes.near_misses.is_empty()
                && collector.source.filter.metrics_format.is_empty() =>
            {
                format!(
                    "no `{name}`; saw {}; print it as `{name}=0.5`",
                    seen.join(", ")
                )
            }
            _ if !seen.is_empty() => format!("no `{name}`; saw {}", seen.join(", ")),
            Some(CollectorKind::Push | CollectorKind::Custom) => {
                format!("no `{name}`; nothing was reported over gRPC")
            }
            Some(CollectorKind::File | CollectorKind::TensorFlowEvent) => {
                format!("no `{name}`; {file} holds no metric")
            }
            Some(CollectorKind::PrometheusMetric) => {
                format!("no `{name}`; the page showed no metric")
            }
            _ if collector.source.filter.metrics_format.is_empty() => {
                format!("no `{name}`; print it as `{name}=0.5`")
            }
            _ => format!("no `{name}`; no line matched `metricsFormat`"),
        }
    }
}

/// Where a trial stands, in the words of its condition.
#[derive(Debug)]
pub struct Outcome {
    pub phase: Phase,
    reason: String,
    pub message: String,
    observation: Option<Observation>,
}

impl Outcome {
    pub fn new(phase: Phase, message: impl Into<String>) -> Self {
        let prefix = if phase == Phase::MetricsUnavailable {
            ""
        } else {
            "Trial"
        };
        Self {
            phase,
            reason: format!("{prefix}{}", phase.name()),
            message: message.into(),
            observation: None,
        }
    }

    /// A trial that cannot go on for now, and stays in `phase`.
    pub fn waiting(phase: Phase, why: &str) -> Self {
        Self::new(
            phase.min(Phase::Running),
            format!("Waiting: {}", shortened(why, MOST_TEXT)),
        )
    }

    pub fn stopped_early(why: &str) -> Self {
        Self::new(
            Phase::EarlyStopped,
            format!("Trial was stopped early: {}", shortened(why, MOST_TEXT)),
        )
    }

    /// The job's own reason and message follow the trial's.
    pub fn of_job(end: &JobEnd) -> Self {
        let mut outcome = match end.succeeded {
            true => Self::new(Phase::Succeeded, "Trial has succeeded"),
            false => Self::new(Phase::Failed, "Trial has failed"),
        };
        if !end.reason.is_empty() {
            outcome.reason += &format!(". Job reason: {}", shortened(&end.reason, 200));
        }
        if !end.message.is_empty() {
            outcome.message += &format!(". Job message: {}", shortened(&end.message, MOST_TEXT));
        }
        outcome
    }

    pub fn warned(mut self, warnings: &[String]) -> Self {
        for warning in warnings {
            self.message += &format!("{WARNING}{}", shortened(warning, 300));
        }
        self
    }

    pub fn observed(self, observation: Observation) -> Self {
        Self {
            observation: Some(observation),
            ..self
        }
    }

    pub fn status(&self, trial: &Trial, now: &Time) -> TrialStatus {
        let mut status = trial.status.clone().unwrap_or_default();
        let started = status.start_time.get_or_insert_with(|| {
            trial
                .metadata
                .creation_timestamp
                .clone()
                .unwrap_or(now.clone())
        });
        status
            .conditions
            .set("Created", true, "TrialCreated", "Trial is created", started);
        if self.phase.is_finished() {
            status
                .conditions
                .set("Running", false, "TrialRunning", "Trial has ended", now);
            status.completion_time = Some(now.clone());
        }
        status
            .conditions
            .set(self.phase.name(), true, &self.reason, &self.message, now);
        status.last_reconcile_time = Some(now.clone());
        status.observation.clone_from(&self.observation);
        status
    }
}

fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_strategy_picks_among_finite_values() {
        for (case, strategy, samples, expected) in [
            (
                "least",
                "min",
                &[("loss", "2", 0), ("loss", "1e-1", 0), ("loss", "3", 0)][..],
                Ok("1e-1"),
            ),
            (
                "NaN is left out",
                "max",
                &[("loss", "nan", 0), ("loss", "2", 0), ("loss", "inf", 0)],
                Ok("2"),
            ),
            (
                "greatest time",
                "latest",
                &[("loss", "1", 9), ("loss", "2", 5)],
                Ok("1"),
            ),
            (
                "later entry on a tie",
                "latest",
                &[("loss", "1", 5), ("loss", "2", 5)],
                Ok("2"),
            ),
            (
                "text",
                "min",
                &[("loss", "Genotype(a)", 0)],
                Ok("Genotype(a)"),
            ),
            (
                "diverged",
                "latest",
                &[("loss", "1", 0), ("loss", "NaN", 1)],
                Err("`loss` is NaN, which is not a finite number"),
            ),
            (
                "another name",
                "min",
                &[("val_loss", "1", 0)],
                Err("no `loss`; saw `val_loss`"),
            ),
            (
                "silence",
                "min",
                &[],
                Err("no `loss`; print it as `loss=0.5`"),
            ),
        ] {
            let objective = json!({"objectiveMetricName": "loss", "metricStrategies": [{"name": "loss", "value": strategy}]});
            let spec: TrialSpec = serde_json::from_value(json!({"objective": objective})).unwrap();
            let mut summary = Summary::new(&spec.objective);
            for (name, value, second) in samples {
                summary.add(Sample {
                    name: (*name).into(),
                    value: (*value).into(),
                    time: Timestamp::from_second(*second).unwrap(),
                });
            }
            let found = match summary.has_objective(&spec.objective) {
                true => Ok(spec
                    .objective
                    .value(&summary.observation(), "loss")
                    .unwrap()
                    .to_owned()),
                false => Err(summary.why_unavailable(&spec, &Notes::default())),
            };
            assert_eq!(found.as_deref().map_err(String::as_str), expected, "{case}");
        }
    }
}
