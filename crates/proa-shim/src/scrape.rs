//! Reads metrics that a workload serves in Prometheus' text format.
//!
//! A page shows only the present, so a sample is a value that differs from the last one seen.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use regex::Regex;
use ureq::Agent;

use crate::collect::{Endpoint, Notes, Sample};

const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_BYTES: u64 = 16 << 20;
const MOST_NOTED: usize = 20;
/// What client libraries add by themselves.
const BUILT_IN: [&str; 4] = ["python_", "process_", "go_", "promhttp_"];

/// A name, its labels, and the rest of the line.
static SERIES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^[ \t]*([^ \t{#]+)[ \t]*(?:\{((?:[^"}]|"(?:[^"\\]|\\.)*")*)\})?(.*)$"#)
        .expect("a fixed pattern")
});
static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([^ \t,=]+)[ \t]*=[ \t]*"((?:[^"\\]|\\.)*)""#).expect("a fixed pattern")
});

pub struct Scraper {
    agent: Agent,
    endpoint: Endpoint,
    wanted: Vec<Wanted>,
    other_names: BTreeSet<String>,
    /// Why there has been no page yet.
    silence: Option<String>,
}

struct Wanted {
    /// A name, perhaps with labels that the series must have.
    selector: String,
    last: Option<String>,
    doubt: Option<String>,
}

/// One line of a page.
pub struct Series<'a> {
    pub name: &'a str,
    labels: &'a str,
    rest: &'a str,
}

impl<'a> Series<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let found = SERIES.captures(line)?;
        let part = |group| found.get(group).map_or("", |part| part.as_str());
        Some(Self {
            name: part(1),
            labels: part(2),
            rest: part(3),
        })
    }

    fn labels(&self) -> impl Iterator<Item = [&'a str; 2]> {
        LABEL
            .captures_iter(self.labels)
            .map(|found| found.extract().1)
    }

    /// Empty if absent, and with any escapes as they were written.
    pub fn label(&self, wanted: &str) -> &'a str {
        self.labels()
            .find(|[name, _]| *name == wanted)
            .map_or("", |[_, value]| value)
    }

    fn selects(&self, other: &Self) -> bool {
        self.name == other.name
            && self
                .labels()
                .all(|wanted| other.labels().any(|label| label == wanted))
    }

    /// A time may follow it.
    pub fn value(&self) -> Option<(&'a str, f64)> {
        let text = self.rest.split_whitespace().next()?;
        Some((text, text.parse().ok()?))
    }
}

/// Whether `metric` is a name, perhaps with labels as in `loss{split="val"}`.
pub fn is_selector(metric: &str) -> bool {
    Series::parse(metric).is_some_and(|series| {
        let is_separator = |text: &str| text.trim_matches([' ', ',']).is_empty();
        series.rest.is_empty() && LABEL.split(series.labels).all(is_separator)
    })
}

impl Scraper {
    pub fn new(endpoint: Endpoint, metrics: &[String]) -> Self {
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .timeout_global(Some(TIMEOUT));
        let wanted = |metric: &String| Wanted {
            selector: metric.clone(),
            last: None,
            doubt: None,
        };
        Self {
            agent: config.build().into(),
            endpoint,
            wanted: metrics.iter().map(wanted).collect(),
            other_names: BTreeSet::new(),
            silence: Some("the program ended first".into()),
        }
    }

    /// Blocks until the workload answers, or for five seconds.
    pub fn scrape(&mut self, out: &mut Vec<Sample>) {
        match self.fetch() {
            Ok(page) => {
                self.silence = None;
                self.read(&page, Timestamp::now(), out);
            }
            Err(error) => self.silence = self.silence.as_ref().map(|_| error.to_string()),
        }
    }

    pub fn notes(&self) -> Notes {
        let Endpoint { port, path, .. } = &self.endpoint;
        let silence = self
            .silence
            .iter()
            .map(|why| format!("nothing served {path} on port {port} ({why})"));
        let doubts = self.wanted.iter().filter_map(|wanted| wanted.doubt.clone());
        Notes {
            other_names: self.other_names.iter().cloned().collect(),
            warnings: silence.chain(doubts).collect(),
            ..Notes::default()
        }
    }

    fn fetch(&self) -> Result<String, ureq::Error> {
        let Endpoint {
            port,
            path,
            headers,
        } = &self.endpoint;
        let mut request = self.agent.get(format!("http://127.0.0.1:{port}{path}"));
        for (name, value) in headers {
            request = request.header(name, value);
        }
        request
            .call()?
            .body_mut()
            .with_config()
            .limit(MOST_BYTES)
            .lossy_utf8(true)
            .read_to_string()
    }

    /// Takes the samples from one page.
    pub fn read(&mut self, page: &str, time: Timestamp, out: &mut Vec<Sample>) {
        let all: Vec<_> = page
            .lines()
            .filter_map(Series::parse)
            .filter(|series| series.value().is_some())
            .collect();
        for wanted in &mut self.wanted {
            let (name, selector) = (&wanted.selector, Series::parse(&wanted.selector));
            let mut selected = all
                .iter()
                .filter(|series| selector.as_ref().is_some_and(|own| own.selects(series)));
            let Some((series, (text, number))) = selected
                .next()
                .and_then(|series| Some((series, series.value()?)))
            else {
                continue;
            };
            if selected.next().is_some() {
                let example = format!("{}{{{}}}", series.name, series.labels);
                wanted.doubt = Some(format!(
                    "`{name}` has several series; name one, as in `{example:.200}`"
                ));
            } else if wanted.last.is_none() && number == 0.0 {
                // It would be the best loss of all.
                wanted.doubt = Some(format!(
                    "`{name}` stayed at 0, as a gauge does that is never set; serve for a second after setting it"
                ));
            } else if wanted.last.as_deref() != Some(text) {
                (wanted.last, wanted.doubt) = (Some(text.into()), None);
                out.push(Sample {
                    name: name.clone(),
                    value: text.into(),
                    time,
                });
            }
        }
        let is_news = |name: &&str| {
            name.len() <= 200
                && !BUILT_IN.iter().any(|prefix| name.starts_with(prefix))
                && !self.wanted.iter().any(|wanted| wanted.selector == *name)
        };
        for name in all.iter().map(|series| series.name).filter(is_news) {
            if self.other_names.len() < MOST_NOTED {
                self.other_names.insert(name.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_a_changed_value_of_the_one_series_that_is_named() {
        let split =
            "loss{split=\"train\",note=\"a} \\\" b\"} 1 1700000000000\nloss{split=\"val\"} 2\n";
        for (metric, pages, values, warning) in [
            (
                "loss",
                &[
                    "# TYPE loss gauge\nloss 0.0\n",
                    "loss 3\r\n",
                    "loss 3",
                    "loss 0",
                ][..],
                &["3", "0"][..],
                "",
            ),
            ("loss", &["loss 0.0", "loss 0.0"], &[], "never set"),
            (
                "loss",
                &["loss_total 1\nval_loss 2\nloss high\n# loss 3"],
                &[],
                "",
            ),
            (
                "loss",
                &["loss{epoch=\"1\"} NaN", "loss{epoch=\"2\"} -1e-3"],
                &["NaN", "-1e-3"],
                "",
            ),
            ("loss", &[split], &[], "several series"),
            ("loss{split=\"val\"}", &[split], &["2"], ""),
            ("loss{ split = \"train\" }", &[split], &["1"], ""),
        ] {
            assert!(is_selector(metric));
            let endpoint = Endpoint {
                port: 1,
                path: "/".into(),
                headers: Vec::new(),
            };
            let (mut scraper, mut samples) = (Scraper::new(endpoint, &[metric.into()]), Vec::new());
            scraper.silence = None;
            pages
                .iter()
                .for_each(|page| scraper.read(page, Timestamp::UNIX_EPOCH, &mut samples));
            assert_eq!(
                samples
                    .iter()
                    .map(|sample| &*sample.value)
                    .collect::<Vec<_>>(),
                values,
                "{pages:?}"
            );
            let warnings = scraper.notes().warnings.concat();
            assert!(
                warnings.contains(warning) && warnings.is_empty() == warning.is_empty(),
                "{warnings}"
            );
        }
        assert!(
            !["val loss", "loss{split=val}", "loss{", ""]
                .into_iter()
                .any(is_selector)
        );
    }
}
