//! `proa model lineage`: from an endpoint back to the data.

use std::collections::BTreeMap;

use clap::Args;
use proa_api::json::{items, text_of};
use proa_api::lineage::Lineage;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Found, is_running};
use super::show::share;
use super::{Api, Target};
use crate::cli::Format;
use crate::output::{self, brief, fact};

#[derive(Args)]
pub struct Trace {
    /// NAME:VERSION, or NAME for the versions that have traffic, or else the newest
    #[arg(value_name = "MODEL")]
    target: Target,
    #[arg(short, long)]
    output: Option<Format>,
}

/// Those that answer at the model's URL, or else the newest.
pub fn serving_versions(found: &Found) -> Vec<&Value> {
    let has_traffic =
        |version: &&Value| items(&version["endpoints"]).any(|one| one["status"] == "serving");
    let serving: Vec<_> = found.versions.iter().filter(has_traffic).collect();
    match serving.is_empty() {
        true => found.versions.iter().take(1).collect(),
        false => serving,
    }
}

pub fn lineage_of(version: &Value) -> Lineage {
    Lineage::deserialize(&version["lineage"]).unwrap_or_default()
}

impl Trace {
    pub async fn run(self, api: &Api) -> anyhow::Result<()> {
        let found = api.find(&self.target.name).await?;
        let named = found.version(self.target.version)?;
        let versions = self
            .target
            .version
            .map_or_else(|| serving_versions(&found), |_| vec![named]);
        if let Some(format) = self.output {
            let mut list = output::List::new(format);
            for version in versions {
                let mut item = json!(lineage_of(version));
                item["version"] = found.title(version).into();
                item["source"] = version["properties"]["source"].clone();
                item["endpoints"] = urls(&found, version).map(|(url, _)| url).collect();
                list.push(&item)?;
            }
            return list.end();
        }
        for (index, version) in versions.into_iter().enumerate() {
            if index > 0 {
                outln!()?;
            }
            output::facts(rows(&found, version))?;
        }
        Ok(())
    }
}

/// Each with its environment and its share of the requests.
fn urls<'a>(found: &'a Found, version: &'a Value) -> impl Iterator<Item = (String, String)> + 'a {
    items(&version["endpoints"])
        .filter(|one| is_running(one))
        .map(|endpoint| {
            let environment = text_of(&endpoint["environment_name"]);
            let share = share(&found.model, endpoint);
            let rule = items(&found.model["endpoints"])
                .find(|rule| rule["environment_name"] == *environment);
            match rule.filter(|_| !share.is_empty()) {
                Some(rule) => (text_of(&rule["url"]), format!("{environment}, {share}")),
                None => (text_of(&endpoint["url"]), environment),
            }
        })
}

fn rows(found: &Found, version: &Value) -> Vec<Vec<String>> {
    let pairs = |values: &BTreeMap<String, String>| {
        let pairs = values
            .iter()
            .map(|(name, value)| format!("{name}={}", brief(value)));
        pairs.collect::<Vec<_>>().join(" ")
    };
    let detail = |label: &str, text: String| {
        vec![
            String::new(),
            if text.is_empty() {
                text
            } else {
                format!("  {label} {text}")
            },
        ]
    };
    let mut rows: Vec<_> = urls(found, version)
        .map(|(url, place)| fact("Endpoint", format!("{url} ({place})")))
        .collect();
    let about = format!(
        "{} ({}, registered {})",
        found.title(version),
        text_of(&version["format"]),
        text_of(&version["created_at"])
    );
    rows.push(fact("Version", about));
    rows.push(detail(
        "from",
        version["properties"]["source"]
            .as_str()
            .unwrap_or_default()
            .into(),
    ));
    let Lineage { runs, trials, data } = lineage_of(version);
    for run in runs {
        rows.push(fact(
            "Run",
            format!("run/{} (pipeline {})", run.name, run.pipeline),
        ));
        rows.push(detail("with", pairs(&run.parameters)));
        let deed = if run.is_chosen { "chosen" } else { "made" };
        rows.push(detail(&format!("{deed} by the step"), run.step));
        rows.push(detail("which was given", pairs(&run.step_parameters)));
    }
    for trial in trials {
        let experiment = Some(trial.experiment).filter(|name| !name.is_empty());
        let experiment = experiment.map_or(String::new(), |name| format!(" of experiment/{name}"));
        rows.push(fact("Trial", format!("trial/{}{experiment}", trial.name)));
        rows.push(detail("with", pairs(&trial.parameters)));
        rows.push(detail("reached", pairs(&trial.metrics)));
    }
    for one in data {
        rows.push(fact(
            "Data",
            format!("{} (step {} of run/{})", one.uri, one.step, one.run),
        ));
        rows.push(detail("version", one.version));
    }
    rows
}
