//! Sets a model's traffic rule, and sends it requests.

use std::io::Write;
use std::path::Path;

use clap::Args;
use http::Method;
use proa_api::json::{items, text_of};
use proa_control::Need;
use serde_json::{Value, json};

use super::api::Found;
use super::{Api, Deployed, pair};
use crate::exit::bad_input;
use crate::manifests::read_text;

#[derive(Args)]
pub struct Traffic {
    #[command(flatten)]
    deployed: Deployed,
    /// Such as `1=90 2=10`; they total 100
    #[arg(required = true, value_name = "VERSION=PERCENT", value_parser = weight)]
    weights: Vec<(u32, u32)>,
    /// A further version that gets a copy of each request, and whose answers are dropped
    #[arg(long, value_name = "VERSION")]
    mirror: Option<u32>,
}

fn weight(text: &str) -> Result<(u32, u32), &'static str> {
    let (version, percent) = pair(text)?;
    (version
        .parse()
        .ok()
        .zip(percent.trim_end_matches('%').parse().ok()))
    .ok_or("write two whole numbers, such as `2=10`")
}

impl Traffic {
    pub async fn run(self, api: &Api) -> anyhow::Result<()> {
        if self.deployed.target.version.is_some() {
            return Err(bad_input(
                "traffic is the whole model's",
                format!("write `{}` without a version", self.deployed.target.name),
            ));
        }
        let (found, environment) = api.locate(&self.deployed).await?;
        set(api, &found, &environment, &self.weights, self.mirror).await
    }
}

async fn set(
    api: &Api,
    found: &Found,
    environment: &str,
    weights: &[(u32, u32)],
    mirror: Option<u32>,
) -> anyhow::Result<()> {
    let id = |version: u32| {
        found
            .running(environment, Some(version))
            .map(|endpoint| &endpoint["id"])
    };
    let destinations = weights.iter().map(|(version, weight)| {
        Ok(json!({"version_endpoint_id": id(*version)?, "weight": weight}))
    });
    let rule = json!({
        "destinations": destinations.collect::<anyhow::Result<Value>>()?,
        "mirror": mirror.map(id).transpose()?.map(|id| json!({"id": id})),
    });
    let body = json!({"environment_name": environment, "rule": rule});
    let endpoint = api
        .write(Method::POST, &format!("{}/endpoints", found.path()), &body)
        .await?;
    Ok(outln!("{}", text_of(&endpoint["url"]))?)
}

/// A past rule, as the command takes it.
pub fn spell(rule: &Value) -> String {
    let weights =
        items(&rule["destinations"]).map(|to| format!("{}={}", to["version_id"], to["weight"]));
    let mirror = rule["mirror_version_id"]
        .as_u64()
        .map(|version| format!("--mirror {version}"));
    weights.chain(mirror).collect::<Vec<_>>().join(" ")
}

pub async fn roll_back(api: &Api, deployed: &Deployed) -> anyhow::Result<()> {
    let (found, environment) = api.locate(deployed).await?;
    let history = match found.traffic_path(&environment) {
        Some(path) => api.get(&format!("{path}/history")).await?,
        None => Value::Null,
    };
    let previous = history.get(1).ok_or_else(|| {
        let name = &deployed.target.name;
        bad_input(
            format!("`{name}` has no earlier traffic rule in `{environment}`"),
            format!(
                "`proa model rollback {name}:VERSION` goes back to a version's previous settings"
            ),
        )
    })?;
    note!("going back to {}", spell(previous));
    let number = |value: &Value| value.as_u64()?.try_into().ok();
    let weights: Vec<_> = items(&previous["destinations"])
        .filter_map(|to| number(&to["version_id"]).zip(number(&to["weight"])))
        .collect();
    set(
        api,
        &found,
        &environment,
        &weights,
        number(&previous["mirror_version_id"]),
    )
    .await
}

/// Without a rule, the newest version that runs answers.
pub async fn predict(api: &Api, deployed: &Deployed, file: &Path) -> anyhow::Result<()> {
    let text = read_text(file).map_err(|(message, _)| {
        bad_input(
            format!("{}: {message}", file.display()),
            "name a request in JSON; `proa model batch` takes tables",
        )
    })?;
    let (found, environment) = api.locate(deployed).await?;
    let path = match found.traffic_path(&environment) {
        Some(path) if deployed.target.version.is_none() => path,
        _ => found.endpoint_path(found.running(&environment, deployed.target.version)?),
    };
    let body = text.trim_start_matches('\u{feff}').to_owned();
    let answer = api
        .exchange(
            Method::POST,
            &format!("{path}/predict"),
            Need::Read,
            body.into(),
            false,
        )
        .await?;
    std::io::stdout().write_all(answer.trim_ascii_end())?;
    Ok(outln!()?)
}
