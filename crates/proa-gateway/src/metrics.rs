//! The Prometheus series. A pool owns its own, so they go when it does.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::pool::{Gauges, Pool};
use crate::routes::Routes;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const SECONDS: [f64; 18] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0, 60.0,
];

#[derive(Default)]
pub struct ByStatus(Mutex<BTreeMap<u16, u64>>);

impl ByStatus {
    pub fn count(&self, status: u16) {
        *self.0.lock().entry(status).or_default() += 1;
    }

    fn snapshot(&self) -> Vec<(String, ConstCounter)> {
        let counts = self.0.lock();
        let entry = |(code, count): (&u16, &u64)| (code.to_string(), ConstCounter::new(*count));
        counts.iter().map(entry).collect()
    }
}

pub struct Series {
    requests: ByStatus,
    seconds: Histogram,
    pub retries: Counter,
    pub mirrored: Counter,
    pub mirror_dropped: Counter,
    pub events: Counter,
    pub events_dropped: Counter,
}

impl Default for Series {
    fn default() -> Self {
        Self {
            requests: ByStatus::default(),
            seconds: Histogram::new(SECONDS),
            retries: Counter::default(),
            mirrored: Counter::default(),
            mirror_dropped: Counter::default(),
            events: Counter::default(),
            events_dropped: Counter::default(),
        }
    }
}

impl Series {
    pub fn count(&self, status: u16, time: Duration) {
        self.requests.count(status);
        self.seconds.observe(time.as_secs_f64());
    }
}

pub fn render(routes: &Routes, refused: &ByStatus) -> String {
    let (namespace, name, pools) = routes.describe();
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Scrape {
        namespace,
        name,
        pools: pools.into_iter().map(|it| (it.gauges(), it)).collect(),
        refused: refused.snapshot(),
    }));
    let mut page = String::new();
    text::encode(&mut page, &registry).expect("a String takes any text");
    page
}

struct Scrape {
    namespace: String,
    name: String,
    pools: Vec<(Gauges, Arc<Pool>)>,
    refused: Vec<(String, ConstCounter)>,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Scrape").finish_non_exhaustive()
    }
}

type Labels<'a> = Vec<(&'a str, &'a str)>;
type Read = fn(&Gauges, &Series, MetricEncoder) -> fmt::Result;

/// Those with one series for each pool.
const FAMILIES: [(&str, &str, MetricType, Read); 9] = [
    (
        "proa_gateway_request_duration_seconds",
        "Time from a request's last byte to its answer's, with the wait for a replica",
        MetricType::Histogram,
        |_, series, to| series.seconds.encode(to),
    ),
    (
        "proa_gateway_requests_in_flight",
        "Requests that a replica has",
        MetricType::Gauge,
        |gauges, _, to| ConstGauge::new(gauges.in_flight).encode(to),
    ),
    (
        "proa_gateway_requests_waiting",
        "Requests that wait for a replica",
        MetricType::Gauge,
        |gauges, _, to| ConstGauge::new(gauges.waiting).encode(to),
    ),
    (
        "proa_gateway_replicas",
        "Ready replicas",
        MetricType::Gauge,
        |gauges, _, to| ConstGauge::new(gauges.replicas).encode(to),
    ),
    (
        "proa_gateway_retries",
        "Attempts that a replica failed, and that were made again",
        MetricType::Counter,
        |_, series, to| series.retries.encode(to),
    ),
    (
        "proa_gateway_mirrored",
        "Copies of requests for this pool as a mirror",
        MetricType::Counter,
        |_, series, to| series.mirrored.encode(to),
    ),
    (
        "proa_gateway_mirror_dropped",
        "Copies that were not made, since the mirror was too far behind",
        MetricType::Counter,
        |_, series, to| series.mirror_dropped.encode(to),
    ),
    (
        "proa_gateway_log_events",
        "Payloads that the logger took",
        MetricType::Counter,
        |_, series, to| series.events.encode(to),
    ),
    (
        "proa_gateway_log_events_dropped",
        "Payloads that the logger refused, or was too far behind for",
        MetricType::Counter,
        |_, series, to| series.events_dropped.encode(to),
    ),
];

impl Scrape {
    fn labels<'a>(&'a self, pool: Option<&'a (Gauges, Arc<Pool>)>) -> Labels<'a> {
        let mut labels = vec![("namespace", &*self.namespace), ("name", &self.name)];
        if let Some((gauges, pool)) = pool {
            labels.push(("component", &gauges.settings.component));
            labels.push(("pool", &pool.name));
        }
        labels
    }
}

fn encode_by_status(
    family: &mut MetricEncoder,
    labels: &Labels,
    counts: &[(String, ConstCounter)],
) -> fmt::Result {
    counts.iter().try_for_each(|(code, count)| {
        let labels = [labels.as_slice(), &[("code", code.as_str())]].concat();
        count.encode(family.encode_family(&labels)?)
    })
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (name, help) = ("proa_gateway_requests", "Finished requests");
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        for entry in &self.pools {
            let counts = entry.1.series.requests.snapshot();
            encode_by_status(&mut family, &self.labels(Some(entry)), &counts)?;
        }
        let (name, help) = ("proa_gateway_refused", "Requests that reached no pool");
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        encode_by_status(&mut family, &self.labels(None), &self.refused)?;
        for (name, help, kind, read) in FAMILIES {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for entry in &self.pools {
                let labels = self.labels(Some(entry));
                read(&entry.0, &entry.1.series, family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}
