//! What a request to deploy asks for, and the settings that it comes to.
//!
//! What it leaves out stays as it was, or else is the environment's default.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::failure::{Failure, Result};
use crate::policy::{Environment, Server};
use crate::settings::{
    Autoscaling, Logger, Logging, Metric, Mode, Program, Resources, SecretUse, Settings,
    Transformer, Variable,
};

/// The fields of an answer, which clients send back.
pub const ECHOED: [&str; 13] = [
    "id",
    "version_id",
    "url",
    "service_name",
    "inference_service_name",
    "namespace",
    "revision_id",
    "environment",
    "monitoring_url",
    "message",
    "monthly_cost",
    "created_at",
    "updated_at",
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Wish {
    pub environment_name: Option<String>,
    /// `terminated` undeploys.
    pub status: Option<String>,
    resource_request: Option<ResourceWish>,
    env_vars: Option<Vec<Variable>>,
    secrets: Option<Vec<SecretUse>>,
    deployment_mode: Option<Mode>,
    autoscaling_policy: Option<Autoscaling>,
    transformer: Option<TransformerWish>,
    logger: Option<LoggerWish>,
    protocol: Option<String>,
    image_builder_resource_request: Option<Value>,
    enable_model_observability: bool,
    model_observability: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct ResourceWish {
    min_replica: Option<u32>,
    max_replica: Option<u32>,
    cpu_request: Option<String>,
    memory_request: Option<String>,
    cpu_limit: Option<String>,
    gpu_name: Option<String>,
    gpu_request: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct TransformerWish {
    /// The SDK sends it back.
    id: Value,
    enabled: bool,
    transformer_type: String,
    #[serde(flatten)]
    program: Program,
    resource_request: Option<ResourceWish>,
    env_vars: Vec<Variable>,
    secrets: Vec<SecretUse>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct LoggerWish {
    model: Logging,
    transformer: Logging,
    prediction: Value,
}

impl Wish {
    pub fn settle(
        self,
        before: Option<&Settings>,
        environment: &Environment,
        server: &Server,
    ) -> Result<Settings> {
        self.refuse_what_is_lacking()?;
        let mode = self
            .deployment_mode
            .or(before.map(|before| before.deployment_mode))
            .unwrap_or_default();
        let kept = before
            .filter(|before| before.deployment_mode == mode)
            .map(|before| before.autoscaling_policy);
        let autoscaling_policy = self.autoscaling_policy.or(kept).unwrap_or(match mode {
            Mode::Serverless => Autoscaling {
                metrics_type: Metric::Concurrency,
                target_value: 1.0,
            },
            Mode::RawDeployment => Autoscaling {
                metrics_type: Metric::CpuUtilization,
                target_value: 50.0,
            },
        });
        let resources = |wish: Option<ResourceWish>, before: Option<&Resources>, defaults| {
            let base = before.cloned().unwrap_or_else(|| Resources::from(defaults));
            wish.map_or(base.clone(), |wish| wish.over(base))
        };
        let earlier = before.and_then(|before| before.transformer.as_ref());
        let transformer = match self.transformer {
            None => earlier.cloned(),
            Some(wish) => wish.enabled.then(|| Transformer {
                program: wish.program,
                resource_request: resources(
                    wish.resource_request,
                    earlier.map(|earlier| &earlier.resource_request),
                    &environment.default_transformer_config,
                ),
                env_vars: wish.env_vars,
                secrets: wish.secrets,
            }),
        };
        let logger = self.logger.map(|wish| Logger {
            model: wish.model,
            transformer: wish.transformer,
        });
        let settings = Settings {
            resource_request: resources(
                self.resource_request,
                before.map(|before| &before.resource_request),
                &environment.default_deployment_config,
            ),
            env_vars: (self
                .env_vars
                .or(before.map(|before| before.env_vars.clone())))
            .unwrap_or_default(),
            secrets: (self.secrets.or(before.map(|before| before.secrets.clone())))
                .unwrap_or_default(),
            deployment_mode: mode,
            autoscaling_policy,
            transformer,
            logger: logger
                .or(before.map(|before| before.logger))
                .unwrap_or_default(),
        };
        check(&settings, environment, server)?;
        Ok(settings)
    }

    fn refuse_what_is_lacking(&self) -> Result<()> {
        let transformer = self.transformer.as_ref().filter(|wish| wish.enabled);
        let protocol = self.protocol.as_deref().unwrap_or_default();
        let lacking = [
            (
                transformer.is_some_and(|wish| {
                    !["", "custom"].contains(&wish.transformer_type.to_lowercase().as_str())
                }),
                "the standard transformer, and Feast with it, is not supported; give a `custom` transformer's image",
            ),
            (
                !protocol.is_empty() && !protocol.eq_ignore_ascii_case("HTTP_JSON"),
                "UPI, with its gRPC options, is not supported; use the protocol `HTTP_JSON`",
            ),
            (
                self.logger
                    .as_ref()
                    .is_some_and(|logger| logger.prediction["enabled"] == true),
                "the prediction publisher (`logger.prediction`) is not supported; log payloads with `logger.model`",
            ),
            (
                self.enable_model_observability || self.model_observability["enabled"] == true,
                "model observability needs the prediction publisher, which is not supported",
            ),
            (
                self.image_builder_resource_request.is_some(),
                "proa builds no image; leave out `image_builder_resource_request`",
            ),
        ];
        match lacking.into_iter().find(|(is_asked, _)| *is_asked) {
            Some((_, message)) => Err(Failure::refused(message)),
            None => Ok(()),
        }
    }
}

impl ResourceWish {
    /// As in Merlin, a request without a limit or a GPU has none.
    fn over(self, base: Resources) -> Resources {
        let given =
            |text: Option<String>| text.filter(|text| !["", "0", "None"].contains(&text.trim()));
        let min_replica = self
            .min_replica
            .unwrap_or(base.min_replica.min(self.max_replica.unwrap_or(u32::MAX)));
        Resources {
            min_replica,
            max_replica: self
                .max_replica
                .unwrap_or(base.max_replica.max(min_replica)),
            cpu_request: self.cpu_request.unwrap_or(base.cpu_request),
            memory_request: self.memory_request.unwrap_or(base.memory_request),
            cpu_limit: given(self.cpu_limit),
            gpu_name: given(self.gpu_name),
            gpu_request: given(self.gpu_request),
        }
    }
}

fn check(settings: &Settings, environment: &Environment, server: &Server) -> Result<()> {
    for (whose, resources) in settings.components() {
        let amounts = resources.amounts(whose)?;
        environment.hold_to_ceilings(whose, amounts.cpu, amounts.memory, resources.max_replica)?;
        resources.gpus(environment)?;
    }
    check_variables(&settings.env_vars, &settings.secrets)?;
    if let Some(transformer) = &settings.transformer {
        transformer.program.words("transformer")?;
        check_variables(&transformer.env_vars, &transformer.secrets)?;
    }
    let Autoscaling {
        metrics_type,
        target_value,
    } = settings.autoscaling_policy;
    let Logger { model, transformer } = settings.logger;
    let fault = if metrics_type.is_utilization() && !(0.01..=100.0).contains(&target_value) {
        format!("the target {target_value} is not a percentage; use one above 0, up to 100")
    } else if target_value < 0.01 {
        format!("the target {target_value} is too low; use 0.01 or more")
    } else if settings.deployment_mode == Mode::RawDeployment
        && metrics_type != Metric::CpuUtilization
    {
        "`raw_deployment` scales only by `cpu_utilization`; use the mode `serverless`".into()
    } else if (model.enabled || transformer.enabled) && server.logger_url.is_none() {
        "payloads have nowhere to go; an administrator must set `logger_url` under `[serving]`"
            .into()
    } else if transformer.enabled && settings.transformer.is_none() {
        "`logger.transformer` is enabled, and there is no transformer".into()
    } else {
        return Ok(());
    };
    Err(Failure::refused(fault))
}

pub fn check_variables(variables: &[Variable], secrets: &[SecretUse]) -> Result<()> {
    let mut names =
        (variables.iter().map(|one| &one.name)).chain(secrets.iter().map(|one| &one.env_var_name));
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && byte != b'=')
    };
    match names.find(|name| !is_name(name)) {
        Some(name) => Err(Failure::refused(format!(
            "`{name}` cannot name a variable; use letters, digits and `_`"
        ))),
        None => Ok(()),
    }
}
