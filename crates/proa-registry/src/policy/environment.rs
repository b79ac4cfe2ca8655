//! One entry of Merlin's environments file.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Toleration, TopologySpreadConstraint};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use proa_api::quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::failure::{Failure, Result};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Environment {
    pub name: String,
    pub cluster: String,
    pub region: String,
    pub gcp_project: String,
    pub is_default: bool,
    pub is_prediction_job_enabled: bool,
    pub is_default_prediction_job: bool,
    pub deployment_timeout: Option<String>,
    pub namespace_timeout: Option<String>,
    pub max_cpu: Option<Quantity>,
    pub max_memory: Option<Quantity>,
    pub max_allowed_replica: Option<u32>,
    pub queue_resource_percentage: String,
    pub default_deployment_config: Replicas,
    pub default_transformer_config: Replicas,
    pub default_prediction_job_config: JobDefaults,
    pub gpus: Vec<Gpu>,
    pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
    pub pod_disruption_budget: DisruptionBudget,
    /// Without it, the environment is where proa runs. Only `access` looks inside.
    pub k8s_config: Option<Value>,
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct Replicas {
    pub min_replica: u32,
    pub max_replica: u32,
    pub cpu_request: Quantity,
    pub memory_request: Quantity,
}

/// Small, so that several models fit on a laptop.
impl Default for Replicas {
    fn default() -> Self {
        Self {
            min_replica: 1,
            max_replica: 1,
            cpu_request: Quantity("100m".into()),
            memory_request: Quantity("512Mi".into()),
        }
    }
}

#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct JobDefaults {
    pub executor_replica: u32,
    pub driver_cpu_request: Quantity,
    pub driver_memory_request: Quantity,
    pub executor_cpu_request: Quantity,
    pub executor_memory_request: Quantity,
}

impl Default for JobDefaults {
    fn default() -> Self {
        let each = Replicas::default();
        Self {
            executor_replica: 1,
            driver_cpu_request: each.cpu_request.clone(),
            driver_memory_request: each.memory_request.clone(),
            executor_cpu_request: each.cpu_request,
            executor_memory_request: each.memory_request,
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Gpu {
    pub name: String,
    /// The counts that may be asked for, and `None`.
    pub values: Vec<String>,
    pub resource_type: String,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
    pub min_monthly_cost_per_gpu: f64,
    pub max_monthly_cost_per_gpu: f64,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DisruptionBudget {
    pub enabled: bool,
    pub min_available_percentage: Option<u32>,
    pub max_unavailable_percentage: Option<u32>,
}

impl DisruptionBudget {
    /// The field of a PodDisruptionBudget and its percentage, unless that would allow no eviction.
    pub fn for_replicas(&self, least: u32) -> Option<(&'static str, u32)> {
        let available = (self.min_available_percentage)
            .filter(|percent| (least * percent).div_ceil(100) < least)
            .map(|percent| ("minAvailable", percent));
        let unavailable = (self.max_unavailable_percentage)
            .filter(|percent| *percent > 0)
            .map(|percent| ("maxUnavailable", percent));
        available.or(unavailable).filter(|_| self.enabled)
    }
}

#[derive(Clone, Copy)]
pub enum Wait {
    Deployment,
    Namespace,
}

impl Wait {
    pub fn key(self) -> &'static str {
        match self {
            Self::Deployment => "deployment_timeout",
            Self::Namespace => "namespace_timeout",
        }
    }
}

impl Environment {
    /// The one that there is without a file.
    pub fn only() -> Self {
        Self {
            name: "default".into(),
            cluster: "local".into(),
            is_default: true,
            is_prediction_job_enabled: true,
            is_default_prediction_job: true,
            ..Self::default()
        }
    }

    /// As it was written, or the default.
    pub fn timeout_text(&self, wait: Wait) -> &str {
        match wait {
            Wait::Deployment => self.deployment_timeout.as_deref().unwrap_or("10m"),
            Wait::Namespace => self.namespace_timeout.as_deref().unwrap_or("2m"),
        }
    }

    /// None unless it is a duration from a second to a day.
    pub fn timeout(&self, wait: Wait) -> Option<Duration> {
        let written: kube::core::Duration = self.timeout_text(wait).trim().parse().ok()?;
        let duration = Duration::from(written);
        (!written.is_negative() && (1..=86_400).contains(&duration.as_secs())).then_some(duration)
    }

    /// Refuses what one replica of `whose` may not ask for. Amounts are thousandths and bytes.
    pub fn hold_to_ceilings(
        &self,
        whose: &str,
        cpu: i64,
        memory: i64,
        replicas: u32,
    ) -> Result<()> {
        let over = |asked: String, key: &str, most: &dyn std::fmt::Display| {
            Err(Failure::refused(format!(
                "the {whose} asks for {asked}, and `{key}` of the environment `{}` is {most}",
                self.name
            )))
        };
        if let Some(Quantity(most)) = &self.max_cpu
            && quantity::milli(most).is_ok_and(|most| cpu > most)
        {
            return over(
                format!("{} CPUs", quantity::format_milli(cpu)),
                "max_cpu",
                most,
            );
        }
        if let Some(Quantity(most)) = &self.max_memory
            && quantity::units(most).is_ok_and(|most| memory > most)
        {
            return over(
                format!("{} of memory", quantity::format_bytes(memory)),
                "max_memory",
                most,
            );
        }
        match self.max_allowed_replica {
            Some(most) if replicas > most => {
                over(format!("{replicas} replicas"), "max_allowed_replica", &most)
            }
            _ => Ok(()),
        }
    }

    /// The kind of GPU of this name, if so many may be asked for.
    pub fn gpu(&self, name: &str, count: u32) -> Result<&Gpu> {
        let Some(gpu) = self.gpus.iter().find(|gpu| gpu.name == name) else {
            let offered: Vec<String> = self
                .gpus
                .iter()
                .map(|gpu| format!("`{}`", gpu.name))
                .collect();
            let offered = if offered.is_empty() {
                "none".into()
            } else {
                offered.join(", ")
            };
            return Err(Failure::refused(format!(
                "the environment `{}` has no GPU `{name}`; it offers {offered}",
                self.name
            )));
        };
        let counts: Vec<&str> = gpu
            .values
            .iter()
            .map(|value| value.trim())
            .filter(|value| value.parse::<u32>().is_ok_and(|count| count > 0))
            .collect();
        match counts.iter().any(|allowed| allowed.parse() == Ok(count)) {
            true => Ok(gpu),
            false => Err(Failure::refused(format!(
                "{count} of the GPU `{name}` cannot be had; ask for {}",
                counts.join(" or ")
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_made_only_where_it_allows_an_eviction() {
        for (available, unavailable, replicas, is_made) in [
            (Some(20), None, 0, false),
            (Some(20), None, 1, false),
            (Some(20), None, 2, true),
            (Some(80), None, 4, false),
            (Some(80), None, 5, true),
            (None, Some(10), 0, true),
            (None, Some(0), 5, false),
        ] {
            let budget = DisruptionBudget {
                enabled: true,
                min_available_percentage: available,
                max_unavailable_percentage: unavailable,
            };
            assert_eq!(
                budget.for_replicas(replicas).is_some(),
                is_made,
                "{available:?} {unavailable:?} {replicas}"
            );
        }
    }
}
