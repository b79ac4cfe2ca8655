//! Deploys a version, rolls its settings back, and undeploys it.

use clap::Args;
use http::Method;
use proa_api::json::{items, text_of};
use serde_json::{Value, json};

use super::api::{Found, is_running};
use super::{Api, Deployed, pair};
use crate::commands::ui::Links;
use crate::exit::{Exit, bad_input};
use crate::output::plain_lines;

/// What is not given stays as it was, or else is the environment's default.
#[derive(Args)]
pub struct Deploy {
    #[command(flatten)]
    deployed: Deployed,
    /// What each replica requests, such as `500m`
    #[arg(long)]
    cpu: Option<String>,
    /// What each replica requests, such as `1Gi`
    #[arg(long)]
    memory: Option<String>,
    /// `0` goes back to the server's rule
    #[arg(long, value_name = "CPU")]
    cpu_limit: Option<String>,
    /// With 0, an idle version has no replica until the next request
    #[arg(long, value_name = "COUNT")]
    min_replicas: Option<u32>,
    #[arg(long, value_name = "COUNT")]
    max_replicas: Option<u32>,
    /// What a replica should bear: `concurrency=N`, `rps=N`, or on a cluster `cpu=PERCENT` or `memory=PERCENT`
    #[arg(long, value_name = "METRIC=TARGET", value_parser = scale)]
    scale: Option<(&'static str, f64)>,
    /// One of the environment's GPUs; `None` takes them away
    #[arg(long, value_name = "NAME=COUNT")]
    gpu: Option<String>,
    /// A variable; `NAME-` removes one
    #[arg(short = 'e', long = "variable", value_name = "NAME=VALUE", value_parser = change)]
    variables: Vec<(String, Option<String>)>,
    /// A variable that holds a secret of the project; `NAME-` removes one
    #[arg(long = "secret", value_name = "NAME=SECRET", value_parser = change)]
    secrets: Vec<(String, Option<String>)>,
    /// Check the request and show its monthly cost, and deploy nothing
    #[arg(long)]
    dry_run: bool,
}

fn scale(text: &str) -> Result<(&'static str, f64), &'static str> {
    let (metric, target) = pair(text)?;
    let metric = match metric.to_lowercase().as_str() {
        "concurrency" => "concurrency",
        "rps" => "rps",
        "cpu" => "cpu_utilization",
        "memory" => "memory_utilization",
        _ => return Err("the metric is `concurrency`, `rps`, `cpu` or `memory`"),
    };
    let target = target
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|target: &f64| target.is_finite());
    Ok((metric, target.ok_or("the target is a number")?))
}

fn change(text: &str) -> Result<(String, Option<String>), &'static str> {
    match (pair(text), text.strip_suffix('-')) {
        (Ok((name, value)), _) => Ok((name, Some(value))),
        (_, Some(name)) => Ok((name.into(), None)),
        _ => Err("write NAME=VALUE, or NAME- to remove it"),
    }
}

/// A list of maps, with the `changes` to those that have their name under `key`.
fn changed(
    list: &Value,
    [key, value_key]: [&str; 2],
    changes: &[(String, Option<String>)],
) -> Vec<Value> {
    let mut list: Vec<Value> = items(list).cloned().collect();
    for (name, value) in changes {
        list.retain(|one| one[key] != *name);
        list.extend(
            value
                .iter()
                .map(|value| json!({key: name, value_key: value})),
        );
    }
    list
}

impl Deploy {
    pub async fn run(self, api: &Api) -> anyhow::Result<()> {
        if self.min_replicas == Some(0)
            && self
                .scale
                .is_some_and(|(metric, _)| metric.ends_with("utilization"))
        {
            return Err(bad_input(
                "CPU and memory cannot wake a model from no replica",
                "scale by `concurrency` or `rps`",
            ));
        }
        let (found, environment) = api.locate(&self.deployed).await?;
        let version = &found.version(self.deployed.target.version)?["id"];
        let before = found
            .endpoints(&environment)
            .find(|one| one["version_id"] == *version);
        let mut wish = self.wish(
            before
                .filter(|one| is_running(one) || one["status"] != "failed")
                .unwrap_or(&Value::Null),
        );
        wish["environment_name"] = environment.as_str().into();
        let (method, path) = match before {
            Some(endpoint) => (Method::PUT, found.endpoint_path(endpoint)),
            None => (
                Method::POST,
                format!("{}/versions/{version}/endpoint", found.path()),
            ),
        };
        let tried = api
            .write(method.clone(), &format!("{path}?dry_run=true"), &wish)
            .await?;
        let [low, high] = ["low", "high"].map(|end| {
            format!(
                "{:.2}",
                tried["monthly_cost"][end].as_f64().unwrap_or_default()
            )
        });
        let cost = if low == high {
            low
        } else {
            format!("{low} to {high}")
        };
        note!(
            "{}:{version} in {environment}: about {cost} a month at the server's rates",
            self.deployed.target.name
        );
        if self.dry_run {
            Ok(())
        } else {
            carry_out(api, &found, method, &path, &wish).await
        }
    }

    fn wish(&self, before: &Value) -> Value {
        let kept = |key: &str| before["resource_request"][key].as_str();
        let (gpu_name, gpu_request) = match self.gpu.as_deref() {
            None => (kept("gpu_name"), kept("gpu_request")),
            Some(none) if none.eq_ignore_ascii_case("none") => (None, None),
            Some(gpu) => gpu.rsplit_once('=').or(Some((gpu, "1"))).unzip(),
        };
        json!({
            "resource_request": {
                "min_replica": self.min_replicas,
                "max_replica": self.max_replicas,
                "cpu_request": self.cpu,
                "memory_request": self.memory,
                "cpu_limit": self.cpu_limit.as_deref().or(kept("cpu_limit")),
                "gpu_name": gpu_name,
                "gpu_request": gpu_request,
            },
            "autoscaling_policy": self.scale.map(|(metric, target)| json!({"metrics_type": metric, "target_value": target})),
            "env_vars": changed(&before["env_vars"], ["name", "value"], &self.variables),
            "secrets": changed(&before["secrets"], ["env_var_name", "mlp_secret_name"], &self.secrets),
        })
    }
}

async fn carry_out(
    api: &Api,
    found: &Found,
    method: Method,
    path: &str,
    wish: &Value,
) -> anyhow::Result<()> {
    let begun = api.start_work(method, path, wish).await?;
    let name = text_of(&found.model["name"]);
    Links::new(&api.engine)
        .tell_model(&api.namespace, &name)
        .await;
    let ended = api
        .follow(&found.endpoint_path(&begun), &["pending"], "message")
        .await?;
    match ended["message"].as_str().unwrap_or_default() {
        "" => Ok(outln!("{}", text_of(&ended["url"]))?),
        message => {
            let left = if is_running(&ended) {
                ", and the one before it still runs"
            } else {
                ""
            };
            note!("the deployment failed{left}: {}", plain_lines(message));
            Err(Exit::Failed.into())
        }
    }
}

async fn cancel(api: &Api, found: &Found, endpoint: &Value) -> anyhow::Result<()> {
    let path = format!("{}/cancel", found.endpoint_path(endpoint));
    api.write(Method::POST, &path, &json!({})).await.map(drop)
}

pub async fn roll_back(api: &Api, deployed: &Deployed) -> anyhow::Result<()> {
    let (found, environment) = api.locate(deployed).await?;
    let is_meant = |one: &&Value| {
        one["status"] == "pending" && one["version_id"] == json!(deployed.target.version)
    };
    if let Some(pending) = found.endpoints(&environment).find(is_meant) {
        cancel(api, &found, pending).await?;
        return Ok(outln!(
            "the pending deployment of {} is cancelled",
            deployed.target
        )?);
    }
    let endpoint = found.running(&environment, deployed.target.version)?;
    let history = api.get(&found.history_path(endpoint)).await?;
    let previous = items(&history)
        .filter(|past| past["status"] == "running")
        .nth(1)
        .ok_or_else(|| {
            let help = format!(
                "`proa model rollback {}` goes back to the previous traffic rule",
                deployed.target.name
            );
            bad_input(
                format!(
                    "`{}` has no earlier deployment in `{environment}`",
                    deployed.target
                ),
                help,
            )
        })?;
    note!(
        "going back to the settings of deployment {}",
        previous["id"]
    );
    carry_out(
        api,
        &found,
        Method::PUT,
        &found.endpoint_path(endpoint),
        &previous["settings"],
    )
    .await
}

pub async fn undeploy(api: &Api, deployed: &Deployed) -> anyhow::Result<()> {
    let (found, environment) = api.locate(deployed).await?;
    let number = deployed.target.version;
    let is_meant = |one: &&Value| {
        one["status"] != "terminated" && number.is_none_or(|number| one["version_id"] == number)
    };
    let endpoints: Vec<&Value> = found.endpoints(&environment).filter(is_meant).collect();
    if endpoints.is_empty() {
        return found.running(&environment, number).map(drop);
    }
    // A version that runs may have traffic, and then must stay as it is.
    for pending in endpoints
        .iter()
        .filter(|one| one["status"] == "pending" && (number.is_none() || !is_running(one)))
    {
        cancel(api, &found, pending).await?;
    }
    if let Some(path) = found
        .traffic_path(&environment)
        .filter(|_| number.is_none())
    {
        api.delete(&path).await?;
    }
    for endpoint in endpoints {
        api.delete(&found.endpoint_path(endpoint)).await?;
        outln!(
            "{}:{} undeployed from {environment}",
            deployed.target.name,
            endpoint["version_id"]
        )?;
    }
    Ok(())
}
