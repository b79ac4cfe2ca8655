//! What is optimised, how it is collected and what was observed.

use k8s_openapi::api::core::v1::Container;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{NameValue, record, words};

/// Stands for a value that was never reported.
pub const UNAVAILABLE: &str = "unavailable";

record!(Objective {
    r#type: Option<Direction>,
    goal: Option<f64>,
    objective_metric_name: String,
    additional_metric_names: Vec<String>,
    metric_strategies: Vec<MetricStrategy>,
    additional_objectives: Vec<AdditionalObjective>,
});

record!(AdditionalObjective {
    r#type: Option<Direction>,
    objective_metric_name: String,
});

words!(
    #[serde(rename_all = "camelCase")]
    Direction { Minimize, Maximize }
);

record!(MetricStrategy {
    name: String,
    value: Option<Strategy>,
});

words!(
    #[serde(rename_all = "camelCase")]
    Strategy { Min, Max, Latest }
);

record!(MetricsCollectorSpec {
    collector: Collector,
    source: MetricsSource,
});

record!(Collector {
    kind: Option<CollectorKind>,
    custom_collector: Option<Container>,
});

words!(CollectorKind {
    StdOut,
    File,
    TensorFlowEvent,
    PrometheusMetric,
    Custom,
    Push,
    None
});

record!(MetricsSource {
    http_get: Option<HttpGet>,
    file_system_path: Option<FileSystemPath>,
    filter: Filter,
});

record!(
    /// Kubernetes' `HTTPGetAction`, but Katib lets the port be left out.
    HttpGet {
        path: String,
        port: Option<IntOrString>,
        host: String,
        scheme: String,
        http_headers: Vec<NameValue>,
    }
);

record!(FileSystemPath {
    path: String,
    kind: Option<PathKind>,
    format: Option<FileFormat>,
});

words!(PathKind { File, Directory });

words!(
    #[serde(rename_all = "UPPERCASE")]
    FileFormat { Text, Json }
);

record!(Filter {
    metrics_format: Vec<String>,
});

record!(Observation {
    metrics: Vec<Metric>,
});

record!(Metric {
    name: String,
    min: String,
    max: String,
    latest: String,
});

impl Objective {
    pub fn maximizes(&self) -> bool {
        self.r#type == Some(Direction::Maximize)
    }

    /// The objective's name, then the additional ones.
    pub fn metric_names(&self) -> impl Iterator<Item = &String> {
        let others = self
            .additional_objectives
            .iter()
            .map(|one| &one.objective_metric_name);
        std::iter::once(&self.objective_metric_name)
            .chain(others)
            .chain(&self.additional_metric_names)
    }

    /// Each objective's metric, and whether it is maximised.
    pub fn objectives(&self) -> impl Iterator<Item = (&str, bool)> {
        let others = self.additional_objectives.iter().map(|one| {
            (
                &*one.objective_metric_name,
                one.r#type == Some(Direction::Maximize),
            )
        });
        std::iter::once((&*self.objective_metric_name, self.maximizes())).chain(others)
    }

    /// Every objective as a number to minimise, if all are finite.
    pub fn losses(&self, observation: &Observation) -> Option<Vec<f64>> {
        let loss = |(name, maximizes)| {
            finite(self.value(observation, name)?)
                .map(|value| if maximizes { -value } else { value })
        };
        self.objectives().map(loss).collect()
    }

    pub fn strategy(&self, metric: &str) -> Strategy {
        let named = self
            .metric_strategies
            .iter()
            .find(|strategy| strategy.name == metric);
        let own = self.objectives().find(|(name, _)| *name == metric);
        let default = if own.map_or(self.maximizes(), |(_, maximizes)| maximizes) {
            Strategy::Max
        } else {
            Strategy::Min
        };
        named.and_then(|strategy| strategy.value).unwrap_or(default)
    }

    /// The value that stands for `metric`. Where nothing was numeric, that is the latest.
    pub fn value<'a>(&self, observation: &'a Observation, metric: &str) -> Option<&'a str> {
        let found = observation
            .metrics
            .iter()
            .find(|found| found.name == metric)?;
        let chosen = match self.strategy(metric) {
            Strategy::Min => &found.min,
            Strategy::Max => &found.max,
            Strategy::Latest => &found.latest,
        };
        [chosen, &found.latest]
            .into_iter()
            .map(String::as_str)
            .find(|value| !["", UNAVAILABLE].contains(value))
    }

    /// The objective as a number to minimise, if it is a finite one.
    pub fn loss(&self, observation: &Observation) -> Option<f64> {
        let value = finite(self.value(observation, &self.objective_metric_name)?)?;
        Some(self.as_loss(value))
    }

    pub fn as_loss(&self, value: f64) -> f64 {
        if self.maximizes() { -value } else { value }
    }
}

/// The number that `text` spells, unless it is NaN or infinite.
pub fn finite(text: &str) -> Option<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
}
