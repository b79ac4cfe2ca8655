//! The objects that a version's settings come to, under an environment's policy.

use std::collections::BTreeMap;

use proa_api::keys;
use proa_api::quantity::{self, format_bytes, format_milli};
use proa_api::serving::{MODELS_FOLDER, annotations, literal};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::policy::{Environment, Server};
use crate::records::{Scope, Version};
use crate::settings::{Logging, Metric, Mode, Program, Resources, SecretUse, Settings, Variable};

pub const COMPONENTS: [&str; 2] = ["predictor", "transformer"];

/// What runs a version.
pub enum Runner<'a> {
    /// proa's own server, with the format of an InferenceService.
    Server(&'a str),
    Custom(&'a Program),
}

pub fn runner<'a>(scope: &'a Scope, version: &'a Version) -> Result<Runner<'a>> {
    if let Some(program) = &version.custom_predictor {
        return Ok(Runner::Custom(program));
    }
    match version
        .format
        .as_ref()
        .unwrap_or(&scope.model.kind)
        .as_str()
    {
        "custom" => Err(Failure::refused(
            "a custom model's version needs its `custom_predictor`, with an image",
        )),
        "pyfunc" | "pyfunc_v2" => Ok(Runner::Server("mlflow")),
        format => Ok(Runner::Server(format)),
    }
}

/// The `model` of an InferenceService or a PredictionJob.
pub fn model(format: &str, version: &Version, folder: &str) -> Value {
    let uri = version
        .file
        .as_ref()
        .map_or(folder.into(), |file| format!("{folder}/{file}"));
    json!({"modelFormat": {"name": format}, "storageUri": uri})
}

/// The value of [`keys::PIP`].
pub fn packages(version: &Version) -> Option<String> {
    Some(version.packages.join("\n")).filter(|all| !all.is_empty())
}

/// A container's variables. Of two with one name, the later stays.
#[derive(Default)]
pub struct Variables(Vec<Value>);

impl Variables {
    pub fn set(&mut self, name: &str, value: &str) {
        self.push(json!({"name": name, "value": literal(value)}));
    }

    /// `holder` is the Secret that has the data of `secrets`.
    pub fn add(&mut self, variables: &[Variable], secrets: &[SecretUse], holder: &str) {
        variables
            .iter()
            .for_each(|one| self.set(&one.name, &one.value));
        for secret in secrets {
            let source = json!({"secretKeyRef": {"name": holder, "key": secret.mlp_secret_name}});
            self.push(json!({"name": secret.env_var_name, "valueFrom": source}));
        }
    }

    fn push(&mut self, variable: Value) {
        self.0.retain(|known| known["name"] != variable["name"]);
        self.0.push(variable);
    }

    pub fn into_value(self) -> Value {
        self.0.into()
    }
}

pub fn secret_name(service: &str, revision: u32) -> String {
    format!("{service}-r{revision}")
}

pub fn budget_name(service: &str, component: &str) -> String {
    format!("{service}-{component}-pdb")
}

pub struct Deployable<'a> {
    pub scope: &'a Scope,
    pub version: &'a Version,
    pub settings: &'a Settings,
    pub environment: &'a Environment,
    pub server: &'a Server,
    pub service: &'a str,
    pub revision: u32,
    /// Where the environment finds the version's files, if it has any.
    pub folder: Option<&'a str>,
}

impl Deployable<'_> {
    pub fn inference_service(&self) -> Result<Value> {
        let settings = self.settings;
        let (mut predictor, resources, mut variables) = self.component(
            "predictor",
            &settings.resource_request,
            settings.logger.model,
        )?;
        variables.add(
            &settings.env_vars,
            &settings.secrets,
            &secret_name(self.service, self.revision),
        );
        match runner(self.scope, self.version)? {
            Runner::Server(format) => {
                predictor["model"] = model(format, self.version, self.folder.unwrap_or_default());
                predictor["model"]["resources"] = resources;
                predictor["model"]["env"] = variables.into_value();
            }
            Runner::Custom(program) => {
                predictor["containers"] = json!([self.container(
                    "predictor",
                    program,
                    resources,
                    variables,
                    self.folder
                )?]);
            }
        }
        let mut spec = json!({"predictor": predictor});
        if let Some(own) = &settings.transformer {
            let (mut transformer, resources, mut variables) = self.component(
                "transformer",
                &own.resource_request,
                settings.logger.transformer,
            )?;
            variables.add(
                &own.env_vars,
                &own.secrets,
                &secret_name(self.service, self.revision),
            );
            transformer["containers"] =
                json!([self.container("transformer", &own.program, resources, variables, None)?]);
            spec["transformer"] = transformer;
        }
        let metadata = json!({"name": self.service, "annotations": self.annotations()});
        Ok(json!({"metadata": metadata, "spec": spec}))
    }

    fn annotations(&self) -> BTreeMap<&str, String> {
        let mode = match self.settings.deployment_mode {
            Mode::Serverless => "Serverless",
            Mode::RawDeployment => "RawDeployment",
        };
        let share = Some(self.environment.queue_resource_percentage.clone())
            .filter(|share| !share.is_empty());
        let all = [
            (keys::MODEL_NAME, Some(self.scope.model.name.clone())),
            (keys::DEPLOYMENT, Some(self.revision.to_string())),
            (keys::PIP, packages(self.version)),
            (annotations::MODE, Some(mode.into())),
            (annotations::WINDOW, self.server.scale_window.clone()),
            (annotations::GATEWAY_SHARE, share),
        ];
        all.into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .collect()
    }

    /// A component without its program, then that program's resources and first variables.
    fn component(
        &self,
        role: &str,
        asked: &Resources,
        logging: Logging,
    ) -> Result<(Value, Value, Variables)> {
        let policy = self.settings.autoscaling_policy;
        let metric = match policy.metrics_type {
            Metric::Concurrency => "concurrency",
            Metric::Rps => "rps",
            Metric::CpuUtilization => "cpu",
            Metric::MemoryUtilization => "memory",
        };
        let mut component = json!({
            "minReplicas": self.settings.least(asked),
            "maxReplicas": asked.max_replica,
            "scaleMetric": metric,
            "scaleTarget": policy.target_value,
        });
        if logging.enabled {
            component["logger"] = json!({"url": self.server.logger_url, "mode": logging.mode});
        }
        if !self.environment.topology_spread_constraints.is_empty() {
            let spread = self
                .environment
                .topology_spread_constraints
                .iter()
                .map(|constraint| {
                    let mut constraint = json!(constraint);
                    constraint["labelSelector"]["matchLabels"]["app"] =
                        format!("isvc.{}-{role}", self.service).into();
                    constraint
                });
            component["topologySpreadConstraints"] = spread.collect();
        }
        let (mut resources, variables) = limited(role, asked, self.server)?;
        if let Some((gpu, count)) = asked.gpus(self.environment)? {
            for list in ["requests", "limits"] {
                resources[list][&gpu.resource_type] = count.to_string().into();
            }
            component["nodeSelector"] = json!(gpu.node_selector);
            component["tolerations"] = json!(gpu.tolerations);
        }
        Ok((component, resources, variables))
    }

    fn container(
        &self,
        role: &str,
        program: &Program,
        resources: Value,
        mut variables: Variables,
        folder: Option<&str>,
    ) -> Result<Value> {
        for (name, value) in [
            ("CARAML_HTTP_PORT", "8080"),
            ("CARAML_GRPC_PORT", "9000"),
            ("CARAML_MODEL_NAME", &self.scope.model.name),
            ("CARAML_MODEL_VERSION", &self.version.number.to_string()),
            ("CARAML_MODEL_FULL_NAME", self.service),
        ] {
            variables.set(name, value);
        }
        if let Some(folder) = folder {
            variables.set("CARAML_ARTIFACT_LOCATION", MODELS_FOLDER);
            // The controller reads this one, and expands nothing.
            variables.push(json!({"name": "STORAGE_URI", "value": folder}));
        }
        let mut container = json!({"name": "kserve-container", "image": program.image, "resources": resources, "env": variables.into_value()});
        for (field, words) in ["command", "args"].into_iter().zip(program.words(role)?) {
            if !words.is_empty() {
                container[field] = words.into();
            }
        }
        Ok(container)
    }
}

/// Requests and limits, and the variables that go with the default limit.
fn limited(role: &str, asked: &Resources, server: &Server) -> Result<(Value, Variables)> {
    let (amounts, mut variables) = (asked.amounts(role)?, Variables::default());
    // The nudge keeps a product such as 100 × 1.15 from being cut to 114.
    let times =
        |amount: i64, factor: f64| (factor > 0.0).then_some((amount as f64 * factor + 1e-6) as i64);
    let cpu_limit = amounts
        .cpu_limit
        .or(times(amounts.cpu, server.cpu_limit_factor))
        .or_else(|| {
            server
                .variables_without_cpu_limit
                .iter()
                .for_each(|(name, value)| variables.set(name, value));
            let limit = quantity::milli(&server.default_cpu_limit.0)
                .ok()
                .filter(|limit| *limit > 0)?;
            Some(limit.max(amounts.cpu))
        });
    let mut resources = json!({"requests": {"cpu": format_milli(amounts.cpu), "memory": format_bytes(amounts.memory)}});
    if let Some(limit) = cpu_limit {
        resources["limits"]["cpu"] = format_milli(limit).into();
    }
    if let Some(limit) = times(amounts.memory, server.memory_limit_factor) {
        resources["limits"]["memory"] = format_bytes(limit).into();
    }
    Ok((resources, variables))
}

/// A component's PodDisruptionBudget, if it should have one.
pub fn budget(
    service: &str,
    component: &str,
    settings: &Settings,
    environment: &Environment,
) -> Option<Value> {
    let (_, resources) = settings.components().find(|(name, _)| *name == component)?;
    let (field, percent) = environment
        .pod_disruption_budget
        .for_replicas(settings.least(resources))?;
    let labels = json!({keys::SERVICE_LABEL: service, keys::COMPONENT_LABEL: component});
    Some(json!({
        "metadata": {"name": budget_name(service, component)},
        "spec": {"selector": {"matchLabels": labels}, field: format!("{percent}%")},
    }))
}
