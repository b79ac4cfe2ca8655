//! Listings of versions, history and environments.

use clap::Args;
use proa_api::json::items;
use serde_json::Value;

use super::traffic::spell;
use super::{Api, Target};
use crate::cli::Format;
use crate::output::{self, cell};

#[derive(Args)]
pub struct List {
    /// Only this model
    name: Option<String>,
    /// Only what is deployed in this region's environments
    #[arg(long)]
    region: Option<String>,
    #[arg(short, long)]
    output: Option<Format>,
}

fn table(header: &str, rows: Vec<Vec<String>>) -> anyhow::Result<()> {
    let header = header.split(' ').map(str::to_owned).collect();
    Ok(output::table("", &[vec![header], rows].concat())?)
}

/// The version's share of the model's requests, where it has one.
pub fn share(model: &Value, endpoint: &Value) -> String {
    let mut rules = items(&model["endpoints"])
        .filter(|one| one["status"] == "serving")
        .map(|one| &one["rule"]);
    let share = rules.find_map(|rule| {
        match items(&rule["destinations"]).find(|to| to["version_endpoint_id"] == endpoint["id"]) {
            Some(to) => Some(format!("{}%", to["weight"])),
            None => (rule["mirror"]["id"] == endpoint["id"]).then(|| "mirror".into()),
        }
    });
    share.unwrap_or_default()
}

impl List {
    pub async fn run(self, api: &Api) -> anyhow::Result<()> {
        let models = match &self.name {
            Some(name) => vec![api.find(name).await?.model],
            None => api.models().await?,
        };
        let is_shown = |one: &&Value| {
            one["status"] != "terminated"
                && self
                    .region
                    .as_ref()
                    .is_none_or(|region| one["environment"]["region"] == *region)
        };
        let (mut rows, mut objects) = (Vec::new(), Vec::new());
        for model in models {
            let mut found = api.with_versions(model).await?;
            found.versions.retain(|version| {
                self.region.is_none() || items(&version["endpoints"]).any(|one| is_shown(&one))
            });
            for version in &found.versions {
                let start = vec![found.title(version), cell(&version["format"])];
                let count = rows.len();
                for one in items(&version["endpoints"]).filter(is_shown) {
                    let rest = [
                        cell(&one["environment_name"]),
                        cell(&one["status"]),
                        share(&found.model, one),
                        cell(&one["url"]),
                    ];
                    rows.push([&start[..], &rest].concat());
                }
                if rows.len() == count {
                    rows.push(start);
                }
            }
            if self.region.is_none() || !found.versions.is_empty() {
                found.model["versions"] = found.versions.into();
                objects.push(found.model);
            }
        }
        match self.output {
            Some(format) => output::object(&objects, format),
            None if rows.is_empty() => {
                note!("No versions in the project `{}`.", api.namespace);
                Ok(())
            }
            None => table("MODEL FORMAT ENVIRONMENT STATUS TRAFFIC URL", rows),
        }
    }
}

pub async fn history(api: &Api, target: &Target) -> anyhow::Result<()> {
    let found = api.find(&target.name).await?;
    found.version(target.version)?;
    let mut rows = Vec::new();
    let versions = found
        .versions
        .iter()
        .rev()
        .filter(|one| target.version.is_none_or(|number| one["id"] == number));
    for endpoint in versions.flat_map(|version| items(&version["endpoints"])) {
        let history: Vec<Value> =
            serde_json::from_value(api.get(&found.history_path(endpoint)).await?)?;
        for past in history.iter().rev() {
            let asked = &past["settings"]["resource_request"];
            let [cpu, memory, min, max] = [
                "cpu_request",
                "memory_request",
                "min_replica",
                "max_replica",
            ]
            .map(|key| cell(&asked[key]));
            let detail = match past["status"].as_str() {
                Some("running") => format!(
                    "deployment {}: {min} to {max} replicas of {cpu} CPU and {memory}",
                    past["id"]
                ),
                _ => cell(&past["error"]),
            };
            let what = format!("{}:{}", target.name, past["version_id"]);
            rows.push(vec![
                cell(&past["created_at"]),
                cell(&endpoint["environment_name"]),
                what,
                cell(&past["status"]),
                detail,
            ]);
        }
    }
    for endpoint in items(&found.model["endpoints"]).filter(|_| target.version.is_none()) {
        let history: Vec<Value> = serde_json::from_value(
            api.get(&format!(
                "{}/endpoints/{}/history",
                found.path(),
                endpoint["id"]
            ))
            .await?,
        )?;
        rows.extend(history.iter().rev().map(|rule| {
            vec![
                cell(&rule["created_at"]),
                cell(&endpoint["environment_name"]),
                target.name.clone(),
                "traffic".into(),
                spell(rule),
            ]
        }));
    }
    rows.sort_by_key(|row| row[0].clone());
    table("TIME ENVIRONMENT MODEL EVENT DETAIL", rows)
}

pub async fn environments(api: &Api, format: Option<Format>) -> anyhow::Result<()> {
    let all = api.get("/v1/environments").await?;
    if let Some(format) = format {
        return output::object(&all, format);
    }
    let rows = items(&all).map(|one| {
        let defaults = [
            ("is_default", "models"),
            ("is_default_prediction_job", "jobs"),
        ];
        let defaults: Vec<&str> = defaults
            .iter()
            .filter(|(key, _)| one[key] == true)
            .map(|(_, what)| *what)
            .collect();
        let gpus: Vec<String> = items(&one["gpus"]).map(|gpu| cell(&gpu["name"])).collect();
        let rest = [
            "cluster",
            "region",
            "gcp_project",
            "max_cpu",
            "max_memory",
            "max_allowed_replica",
        ]
        .map(|key| cell(&one[key]));
        [
            &[cell(&one["name"]), defaults.join(",")][..],
            &rest,
            &[gpus.join(", ")],
        ]
        .concat()
    });
    table(
        "NAME DEFAULT CLUSTER REGION PROJECT CPU MEMORY REPLICAS GPUS",
        rows.collect(),
    )
}
