//! Records as Merlin's API shows them.

use proa_api::serving::InferenceService;
use proa_records::catalogue::Entry;
use serde_json::{Value, json};

use crate::Context;
use crate::failure::Result;
use crate::place::Place;
use crate::policy::{Environment, Policy};
use crate::records::{Endpoint, Outcome, Rule, Scope, Traffic, Version};
use crate::settings::Settings;

pub fn environment(one: &Environment) -> Value {
    let gpus = one.gpus.iter().map(|gpu| {
        let tolerations = gpu.tolerations.iter().map(|one| {
            json!({"key": one.key, "operator": one.operator, "value": one.value, "effect": one.effect, "toleration_seconds": one.toleration_seconds})
        });
        json!({
            "name": gpu.name,
            "values": gpu.values,
            "resource_type": gpu.resource_type,
            "node_selector": gpu.node_selector,
            "tolerations": tolerations.collect::<Value>(),
            "min_monthly_cost_per_gpu": gpu.min_monthly_cost_per_gpu,
            "max_monthly_cost_per_gpu": gpu.max_monthly_cost_per_gpu,
        })
    });
    json!({
        "name": one.name,
        "cluster": one.cluster,
        "region": one.region,
        "gcp_project": one.gcp_project,
        "is_default": one.is_default,
        "is_prediction_job_enabled": one.is_prediction_job_enabled,
        "is_default_prediction_job": one.is_default_prediction_job,
        "max_cpu": one.max_cpu,
        "max_memory": one.max_memory,
        "max_allowed_replica": one.max_allowed_replica,
        "default_resource_request": one.default_deployment_config,
        "default_transformer_resource_request": one.default_transformer_config,
        "default_prediction_job_resource_request": one.default_prediction_job_config,
        "gpus": gpus.collect::<Value>(),
    })
}

/// As a request would ask for them, whole.
pub fn settings(settings: &Settings) -> Value {
    let mut shown = json!(settings);
    shown["transformer"]["enabled"] = settings.transformer.is_some().into();
    shown["transformer"]["transformer_type"] = "custom".into();
    shown
}

/// What is needed to show a model and its parts.
pub struct Views<'a> {
    scope: &'a Scope,
    policy: &'a Policy,
    pub endpoints: Vec<Entry<Endpoint>>,
    pub traffic: Vec<Entry<Traffic>>,
    /// The endpoints whose InferenceService someone has deleted.
    deleted: Vec<String>,
}

impl<'a> Views<'a> {
    pub async fn of(cx: &Context, scope: &'a Scope, policy: &'a Policy) -> Result<Self> {
        let id = scope.model.id;
        let endpoints: Vec<Entry<Endpoint>> = cx.children(id).await?;
        let mut deleted = Vec::new();
        for endpoint in endpoints
            .iter()
            .filter(|one| one.running.is_some() && one.pending.is_none())
        {
            // Another cluster may be slow or away, which must not hold up a listing.
            if let Ok(environment) = policy.environment(Some(&endpoint.environment))
                && environment.k8s_config.is_none()
                && let Ok(None) = Place::new(cx, scope, environment)
                    .await?
                    .get::<InferenceService>(&endpoint.service)
                    .await
            {
                deleted.push(endpoint.uuid.clone());
            }
        }
        Ok(Self {
            scope,
            policy,
            endpoints,
            traffic: cx.children(id).await?,
            deleted,
        })
    }

    fn environment(&self, name: &str) -> Option<Value> {
        self.policy.environment(Some(name)).ok().map(environment)
    }

    pub fn model(&self) -> Value {
        let model = &self.scope.model;
        // The SDK cannot read a list in which a model has another type.
        let is_known = !["onnx", "lightgbm"].contains(&model.kind.as_str());
        json!({
            "id": model.id,
            "project_id": model.parent,
            "mlflow_experiment_id": model.id,
            "name": model.name,
            "type": if is_known { &model.kind } else { "custom" },
            "endpoints": self.traffic.iter().map(|one| self.model_endpoint(one)).collect::<Value>(),
            "created_at": model.created_at,
        })
    }

    pub fn version(&self, version: &Version) -> Value {
        json!({
            "id": version.number,
            "model_id": self.scope.model.id,
            "format": version.format.as_ref().unwrap_or(&self.scope.model.kind),
            "mlflow_run_id": version.run_id,
            "artifact_uri": artifact_uri(&version.run_id),
            "endpoints": self.endpoints_of(version.number),
            "labels": version.labels,
            "properties": version.properties,
            "lineage": version.lineage,
            "python_version": version.python_version,
            "custom_predictor": version.custom_predictor,
            "created_at": version.created_at,
        })
    }

    pub fn endpoints_of(&self, version: u32) -> Value {
        let own = self.endpoints.iter().filter(|one| one.version == version);
        own.map(|one| self.endpoint(one)).collect()
    }

    pub fn endpoint(&self, endpoint: &Endpoint) -> Value {
        let is_serving = self
            .traffic
            .iter()
            .any(|one| one.name == endpoint.environment && one.uses(endpoint.version));
        let is_deleted = endpoint.pending.is_none()
            && endpoint.running.is_some()
            && self.deleted.contains(&endpoint.uuid);
        let status = match (&endpoint.pending, &endpoint.running, endpoint.outcome) {
            (Some(_), ..) => "pending",
            _ if is_deleted => "failed",
            (_, Some(_), _) if is_serving => "serving",
            (_, Some(_), _) => "running",
            (.., Outcome::Failed) => "failed",
            _ => "terminated",
        };
        let shown = endpoint
            .pending
            .as_ref()
            .map_or(&endpoint.settings, |rollout| &rollout.settings);
        let cost = self
            .policy
            .environment(Some(&endpoint.environment))
            .and_then(|there| shown.monthly_cost(there, &self.policy.server));
        let mut view = json!({
            "id": endpoint.uuid,
            "version_id": endpoint.version,
            "revision_id": endpoint.revision,
            "status": status,
            "message": if is_deleted { "its InferenceService was deleted; deploy it again" } else { &endpoint.message },
            "url": endpoint.running.as_ref().map_or("", |running| &running.url),
            "service_name": endpoint.service,
            "namespace": self.scope.project.name,
            "environment_name": endpoint.environment,
            "environment": self.environment(&endpoint.environment),
            "protocol": "HTTP_JSON",
            "monthly_cost": cost.ok().map(|[low, high]| json!({"low": low, "high": high})),
            "created_at": endpoint.created_at,
            "updated_at": endpoint.updated_at,
        });
        for (key, value) in settings(shown).as_object().into_iter().flatten() {
            view[key] = value.clone();
        }
        if shown.transformer.is_none() {
            view["transformer"] = Value::Null;
        }
        view
    }

    pub fn model_endpoint(&self, traffic: &Entry<Traffic>) -> Value {
        let last = traffic.history.last().map(|(_, rule)| rule);
        json!({
            "id": traffic.id,
            "model_id": traffic.parent,
            "status": if traffic.rule.is_some() { "serving" } else { "terminated" },
            "url": traffic.url,
            "rule": self.rule(&traffic.name, traffic.rule.as_ref().or(last).unwrap_or(&Rule::default())),
            "environment_name": traffic.name,
            "environment": self.environment(&traffic.name),
            "protocol": "HTTP_JSON",
            "created_at": traffic.created_at,
        })
    }

    fn rule(&self, environment: &str, rule: &Rule) -> Value {
        let endpoint = |version: u32| {
            let name = Endpoint::name(version, environment);
            let found = self.endpoints.iter().find(|one| one.name == name);
            found.map_or(json!({"version_id": version}), |one| self.endpoint(one))
        };
        let destinations = rule.weights.iter().map(|(version, weight)| {
            let endpoint = endpoint(*version);
            json!({"version_endpoint_id": endpoint["id"], "version_endpoint": endpoint, "weight": weight})
        });
        json!({"destinations": destinations.collect::<Value>(), "mirror": rule.mirror.map(endpoint)})
    }
}

pub fn artifact_uri(run_id: &str) -> String {
    format!("mlflow-artifacts:/{run_id}")
}
