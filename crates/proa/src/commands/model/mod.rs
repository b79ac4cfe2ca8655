//! `proa model`: a client of the registry's REST API. The namespace is the project.

pub mod api;
mod batch;
mod deploy;
pub mod lineage;
mod register;
mod secret;
mod show;
mod traffic;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, Subcommand};

use crate::cli::Format;
use crate::place::Place;
use api::Api;

#[derive(Subcommand)]
pub enum Model {
    /// Store a model's file or folder as a new version, and print `NAME:VERSION`
    Register(register::Register),
    /// Run a version in an environment, or change how it runs, and print its URL
    Deploy(Box<deploy::Deploy>),
    /// Share the model's requests among its deployed versions, and print its URL
    Traffic(traffic::Traffic),
    /// Go back to the model's previous traffic rule, or to a version's previous settings
    Rollback(Deployed),
    /// Send a request to the model or to one version, and print the answer
    Predict {
        #[command(flatten)]
        deployed: Deployed,
        /// JSON such as `{"instances": [[1, 2]]}`; `-` is standard input
        file: PathBuf,
    },
    /// Predict every row of a CSV or Parquet file
    Batch(batch::Batch),
    /// Take one version out of an environment, or the model's traffic and all its versions
    Undeploy(Deployed),
    /// List the versions, and where each is deployed
    List(show::List),
    /// List past deployments and traffic rules, with their errors
    History { target: Target },
    /// Trace an endpoint back to its version, run, trial, parameters and data
    Lineage(lineage::Trace),
    /// List the environments
    Environments {
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// Store standard input as a secret of the project; without NAME, list the secrets
    Secret {
        name: Option<String>,
        /// Remove the secret
        #[arg(long, requires = "name")]
        delete: bool,
    },
    /// Remove a version with its files, or a whole model
    Delete { target: Target },
}

/// `NAME` or `NAME:VERSION`.
#[derive(Clone)]
pub struct Target {
    name: String,
    version: Option<u32>,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, version) = text
            .split_once(':')
            .map_or((text, None), |(name, version)| (name, Some(version)));
        let version = version
            .map(str::parse)
            .transpose()
            .map_err(|_| "write NAME, or NAME:VERSION such as `iris:2`")?;
        Ok(Self {
            name: name.into(),
            version,
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)?;
        self.version
            .map_or(Ok(()), |version| write!(formatter, ":{version}"))
    }
}

#[derive(Args)]
pub struct Deployed {
    /// NAME or NAME:VERSION
    #[arg(value_name = "MODEL")]
    target: Target,
    /// [default: the default environment]
    #[arg(long = "env", value_name = "NAME")]
    environment: Option<String>,
}

/// `KEY=VALUE`.
fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("it needs a `=`")?;
    Ok((key.into(), value.into()))
}

impl Model {
    pub async fn run(self, place: &Place) -> anyhow::Result<()> {
        let api = &Api::start(place).await?;
        match self {
            Self::Register(register) => register.run(api).await,
            Self::Deploy(deploy) => deploy.run(api).await,
            Self::Traffic(traffic) => traffic.run(api).await,
            Self::Rollback(deployed) if deployed.target.version.is_some() => {
                deploy::roll_back(api, &deployed).await
            }
            Self::Rollback(deployed) => traffic::roll_back(api, &deployed).await,
            Self::Predict { deployed, file } => traffic::predict(api, &deployed, &file).await,
            Self::Batch(batch) => batch.run(api).await,
            Self::Undeploy(deployed) => deploy::undeploy(api, &deployed).await,
            Self::List(list) => list.run(api).await,
            Self::History { target } => show::history(api, &target).await,
            Self::Lineage(trace) => trace.run(api).await,
            Self::Environments { output } => show::environments(api, output).await,
            Self::Secret { name, delete } => secret::run(api, name, delete).await,
            Self::Delete { target } => register::delete(api, &target).await,
        }
    }
}
