//! What an administrator decides: the environments, and the server's settings.

mod access;
mod environment;
mod file;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use proa_api::schema::{Reading, Schema};
use proa_api::serving::annotations::window_seconds;
use proa_api::{FieldPath, Problems, choices, document};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub use environment::{DisruptionBudget, Environment, Gpu, Replicas, Wait};
pub use file::{is_environments, read_environments};

use crate::failure::{Failure, Result};

pub struct Policy {
    pub(crate) server: Server,
    pub(crate) environments: Vec<Environment>,
}

/// The table `[serving]`.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Server {
    environments: Option<PathBuf>,
    pub default_cpu_limit: Quantity,
    pub variables_without_cpu_limit: BTreeMap<String, String>,
    pub cpu_limit_factor: f64,
    pub memory_limit_factor: f64,
    pub cpu_monthly_cost: f64,
    pub memory_monthly_cost: f64,
    pub scale_window: Option<String>,
    pub logger_url: Option<String>,
    pub max_deployed_versions: u32,
}

impl Default for Server {
    /// Merlin's.
    fn default() -> Self {
        Self {
            environments: None,
            default_cpu_limit: Quantity("8".into()),
            variables_without_cpu_limit: BTreeMap::new(),
            cpu_limit_factor: 0.0,
            memory_limit_factor: 2.0,
            cpu_monthly_cost: 28.46927,
            memory_monthly_cost: 3.81498,
            scale_window: None,
            logger_url: None,
            max_deployed_versions: 2,
        }
    }
}

/// The problems of the table `[serving]`, which may be null.
pub fn check_settings(written: Value) -> Problems {
    Server::read(written).err().unwrap_or_default()
}

impl Server {
    fn read(mut written: Value) -> std::result::Result<Self, Problems> {
        if written.is_null() {
            return Ok(Self::default());
        }
        let at = FieldPath::of("serving");
        let reading = Reading {
            at: at.clone(),
            ..Reading::default()
        };
        let mut problems = Schema::of_type::<Self>().conform_with(&mut written, reading);
        let server = Self::deserialize(written).unwrap_or_default();
        let mut require = |holds: bool, key: &str, help: &str| {
            if !holds {
                problems.error(at.child(key), "this value is not valid", help);
            }
        };
        for (key, factor) in [
            ("cpu_limit_factor", server.cpu_limit_factor),
            ("memory_limit_factor", server.memory_limit_factor),
        ] {
            require(
                factor == 0.0 || (1.0..=1e6).contains(&factor),
                key,
                "use 1 or more, or 0 for no factor",
            );
        }
        for (key, cost) in [
            ("cpu_monthly_cost", server.cpu_monthly_cost),
            ("memory_monthly_cost", server.memory_monthly_cost),
        ] {
            require(cost >= 0.0, key, "use 0 or more");
        }
        let window = server.scale_window.as_deref();
        require(
            window.is_none_or(|text| window_seconds(text).is_some()),
            "scale_window",
            "write a duration from `1s` to `1h`",
        );
        let is_http = |url: &str| url.starts_with("http://") || url.starts_with("https://");
        require(
            server.logger_url.as_deref().is_none_or(is_http),
            "logger_url",
            "write one such as `http://sink.logs`",
        );
        require(
            server.max_deployed_versions > 0,
            "max_deployed_versions",
            "use 1 or more",
        );
        if problems.has_errors() {
            Err(problems)
        } else {
            Ok(server)
        }
    }
}

impl Policy {
    /// `settings` is the table `[serving]`, whose paths start at `folder`. A `file` of environments
    /// replaces the one that it names. The error has a line for each problem.
    pub fn load(
        settings: Value,
        folder: &Path,
        file: Option<&Path>,
    ) -> std::result::Result<Self, String> {
        let server = Server::read(settings).map_err(|problems| problems.to_string())?;
        let named = server.environments.as_ref().map(|path| folder.join(path));
        let Some(path) = file.or(named.as_deref()) else {
            return Ok(Self {
                server,
                environments: vec![Environment::only()],
            });
        };
        let name = path.display();
        let text = std::fs::read_to_string(path)
            .map_err(|error| format!("cannot read the environments in {name}: {error}"))?;
        let documents = document::parse(&text).map_err(|error| format!("{name}: {error}"))?;
        let [document] = documents.as_slice() else {
            return Err(format!(
                "{name}: this is not one list of environments; see docs/environments.md"
            ));
        };
        let environments = file::read(document).map_err(|problems| {
            let lines = problems
                .errors()
                .map(|problem| format!("{name}:{}: {problem}", document.line(&problem.field)));
            lines.collect::<Vec<_>>().join("\n")
        })?;
        Ok(Self {
            server,
            environments,
        })
    }

    /// The default one, unless one is named.
    pub(crate) fn environment(&self, name: Option<&str>) -> Result<&Environment> {
        let name = name.filter(|name| !name.is_empty());
        let is_meant = |one: &&Environment| name.map_or(one.is_default, |name| one.name == name);
        self.environments.iter().find(is_meant).ok_or_else(|| {
            let name = name.unwrap_or_default();
            let help = choices(name, self.environments.iter().map(|one| one.name.as_str()));
            Failure::refused(format!("there is no environment `{name}`; {help}"))
        })
    }

    pub(crate) fn job_environment(&self, name: Option<&str>) -> Result<&Environment> {
        let environment = match name.filter(|name| !name.is_empty()) {
            Some(name) => self.environment(Some(name))?,
            None => (self
                .environments
                .iter()
                .find(|one| one.is_default_prediction_job))
            .ok_or_else(|| {
                Failure::refused("no environment has `is_default_prediction_job`; name one")
            })?,
        };
        match environment.is_prediction_job_enabled {
            true => Ok(environment),
            false => Err(Failure::refused(format!(
                "the environment `{}` runs no jobs, since it lacks `is_prediction_job_enabled`",
                environment.name
            ))),
        }
    }
}
