//! How a version is deployed, in the shape of Merlin's API, and what that costs.

use std::collections::BTreeMap;

use proa_api::quantity;
use proa_api::serving::{LogMode, MOST_REPLICAS};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};
use crate::policy::{Environment, Gpu, Replicas, Server};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Settings {
    pub resource_request: Resources,
    pub env_vars: Vec<Variable>,
    pub secrets: Vec<SecretUse>,
    pub deployment_mode: Mode,
    pub autoscaling_policy: Autoscaling,
    pub transformer: Option<Transformer>,
    pub logger: Logger,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Resources {
    pub min_replica: u32,
    pub max_replica: u32,
    pub cpu_request: String,
    pub memory_request: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_limit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_request: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

impl Variable {
    pub fn all(values: &BTreeMap<String, String>) -> Vec<Self> {
        let pairs = values.clone().into_iter();
        pairs.map(|(name, value)| Self { name, value }).collect()
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct SecretUse {
    pub mlp_secret_name: String,
    pub env_var_name: String,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Serverless,
    RawDeployment,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct Autoscaling {
    pub metrics_type: Metric,
    pub target_value: f64,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    #[default]
    Concurrency,
    Rps,
    CpuUtilization,
    MemoryUtilization,
}

impl Metric {
    pub fn is_utilization(self) -> bool {
        matches!(self, Self::CpuUtilization | Self::MemoryUtilization)
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Transformer {
    #[serde(flatten)]
    pub program: Program,
    pub resource_request: Resources,
    pub env_vars: Vec<Variable>,
    pub secrets: Vec<SecretUse>,
}

/// A user's own container.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct Program {
    pub image: String,
    pub command: String,
    pub args: String,
}

impl Program {
    /// The command and the arguments, split as a shell would.
    pub fn words(&self, whose: &str) -> Result<[Vec<String>; 2]> {
        if self.image.trim().is_empty() {
            return Err(Failure::refused(format!(
                "the {whose} has no `image`; name one, which one machine does not pull"
            )));
        }
        let split = |key, text| {
            shlex::split(text).ok_or_else(|| {
                Failure::refused(format!(
                    "the {whose}'s `{key}` has a quote that is not closed"
                ))
            })
        };
        Ok([split("command", &self.command)?, split("args", &self.args)?])
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Logger {
    pub model: Logging,
    pub transformer: Logging,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct Logging {
    pub enabled: bool,
    pub mode: LogMode,
}

impl Default for Logging {
    fn default() -> Self {
        Self {
            enabled: false,
            mode: LogMode::All,
        }
    }
}

/// In thousandths of a CPU, and bytes.
pub struct Amounts {
    pub cpu: i64,
    pub memory: i64,
    pub cpu_limit: Option<i64>,
}

pub fn cpu(whose: &str, key: &str, text: &str) -> Result<i64> {
    amount(whose, key, text, quantity::milli)
}

pub fn memory(whose: &str, key: &str, text: &str) -> Result<i64> {
    match amount(whose, key, text, quantity::units)? {
        ..0x10_0000 => Err(Failure::refused(format!(
            "the {whose}'s `{key}` is `{text}`, which is under a mebibyte; write it as `512Mi` or `2Gi`"
        ))),
        bytes => Ok(bytes),
    }
}

fn amount(
    whose: &str,
    key: &str,
    text: &str,
    read: fn(&str) -> std::result::Result<i64, quantity::Error>,
) -> Result<i64> {
    (read(text).ok().filter(|amount| *amount > 0)).ok_or_else(|| {
        Failure::refused(format!(
            "the {whose}'s `{key}` is `{text}`, which is no amount above zero; {}",
            quantity::HELP
        ))
    })
}

impl From<&Replicas> for Resources {
    fn from(defaults: &Replicas) -> Self {
        Self {
            min_replica: defaults.min_replica,
            max_replica: defaults.max_replica,
            cpu_request: defaults.cpu_request.0.clone(),
            memory_request: defaults.memory_request.0.clone(),
            cpu_limit: None,
            gpu_name: None,
            gpu_request: None,
        }
    }
}

impl Resources {
    pub fn amounts(&self, whose: &str) -> Result<Amounts> {
        let (min, max) = (self.min_replica, self.max_replica);
        if !(min.max(1)..=MOST_REPLICAS).contains(&max) {
            return Err(Failure::refused(format!(
                "the {whose}'s `max_replica` is {max}, and must be from {} to {MOST_REPLICAS} with a `min_replica` of {min}",
                min.max(1)
            )));
        }
        let amounts = Amounts {
            cpu: cpu(whose, "cpu_request", &self.cpu_request)?,
            memory: memory(whose, "memory_request", &self.memory_request)?,
            cpu_limit: self
                .cpu_limit
                .as_ref()
                .map(|limit| cpu(whose, "cpu_limit", limit))
                .transpose()?,
        };
        match amounts.cpu_limit {
            Some(limit) if limit < amounts.cpu => Err(Failure::refused(format!(
                "the {whose}'s `cpu_limit` is below its `cpu_request`"
            ))),
            _ => Ok(amounts),
        }
    }

    pub fn gpus<'a>(&self, environment: &'a Environment) -> Result<Option<(&'a Gpu, u32)>> {
        let count = self.gpu_request.as_deref().unwrap_or("0");
        let count: u32 = (count.trim().parse())
            .map_err(|_| Failure::refused(format!("`{count}` is not a count of GPUs")))?;
        match &self.gpu_name {
            Some(name) => Ok(Some((environment.gpu(name, count)?, count))),
            None if count > 0 => Err(Failure::refused(
                "`gpu_request` needs the `gpu_name` of one of the environment's GPUs",
            )),
            None => Ok(None),
        }
    }
}

impl Settings {
    /// Each component's name and resources.
    pub fn components(&self) -> impl Iterator<Item = (&'static str, &Resources)> {
        let transformer = self
            .transformer
            .iter()
            .map(|one| ("transformer", &one.resource_request));
        [("predictor", &self.resource_request)]
            .into_iter()
            .chain(transformer)
    }

    /// A component's fewest replicas. Only requests can wake one from none.
    pub fn least(&self, resources: &Resources) -> u32 {
        resources
            .min_replica
            .max(self.autoscaling_policy.metrics_type.is_utilization().into())
    }

    pub fn secret_uses(&self) -> impl Iterator<Item = &SecretUse> {
        self.secrets
            .iter()
            .chain(self.transformer.iter().flat_map(|one| &one.secrets))
    }

    /// With the fewest replicas at the lowest price, and with the most at the highest.
    pub fn monthly_cost(&self, environment: &Environment, server: &Server) -> Result<[f64; 2]> {
        let (mut low, mut high) = (0.0, 0.0);
        for (whose, resources) in self.components() {
            let amounts = resources.amounts(whose)?;
            let each = amounts.cpu as f64 / 1e3 * server.cpu_monthly_cost
                + amounts.memory as f64 / f64::from(1 << 30) * server.memory_monthly_cost;
            let [cheapest, dearest] =
                resources
                    .gpus(environment)?
                    .map_or([0.0; 2], |(gpu, count)| {
                        [gpu.min_monthly_cost_per_gpu, gpu.max_monthly_cost_per_gpu]
                            .map(|price| price * f64::from(count))
                    });
            low += f64::from(self.least(resources)) * (each + cheapest);
            high += f64::from(resources.max_replica) * (each + dearest);
        }
        Ok([low, high])
    }
}
