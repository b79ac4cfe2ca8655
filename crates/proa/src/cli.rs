//! The commands and their flags.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::commands::{self, tune::Tune};
use crate::engine::{self, Mode};
use crate::home::Home;

/// Tunes hyperparameters on one machine, from a command or from Katib's files.
#[derive(Parser)]
#[command(
    name = "proa",
    version,
    after_help = "State is kept in $PROA_HOME, or else in the platform's data folder."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start what the files describe, and follow it to its end
    Run {
        /// Experiments, Jobs and Pods, and the ConfigMaps and Secrets that they use; `-` is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        start: Start,
    },
    /// Find the best values for a command's arguments
    Tune(Tune),
    /// Report every problem in the files, and start nothing
    Check {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Create or update what the files describe, without following it
    Apply {
        #[arg(value_name = "FILE", required_unless_present = "filename")]
        files: Vec<PathBuf>,
        /// The same as FILE
        #[arg(short, long, value_name = "FILE")]
        filename: Vec<PathBuf>,
        #[command(flatten)]
        scope: Scope,
    },
    /// List objects of a kind, or show one
    Get(commands::get::Get),
    /// Show an object's state in full
    Describe(Target),
    /// Print what a Trial, Job or Pod wrote; for an Experiment, its best trial
    Logs(commands::logs::Logs),
    /// Follow work that has been started, to its end
    Watch {
        #[command(flatten)]
        target: Target,
        /// Print the final object instead of a summary
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// Stop work, and keep its results
    Cancel(Target),
    /// Stop work, and remove it with its results
    Delete(commands::delete::Delete),
    /// Run the engine in the foreground
    Server {
        /// The API's address [default: a loopback port, the same on every start]
        #[arg(long, value_name = "ADDR")]
        listen: Option<SocketAddr>,
    },
    /// Stop the engine; running trials go on, and the next engine picks them up
    Stop,
    /// Print a kubeconfig for kubectl, and keep the engine up until `proa stop`
    Kubeconfig,
    /// Print the base URL for SDKs, token included, and keep the engine up until `proa stop`
    Url,
    /// Print the engine's Prometheus metrics
    Metrics,
    /// List the built-in examples, or write one into a new folder
    Example { name: Option<String> },
    /// The detached engine that the other commands start.
    #[command(hide = true)]
    Engine {
        #[arg(long, default_value_t = 30.0)]
        idle_seconds: f32,
    },
}

#[derive(Args, Clone, Default)]
pub struct Scope {
    /// [default: the one that a file names, or else `default`]
    #[arg(short, long, value_parser = namespace)]
    pub namespace: Option<String>,
}

impl Scope {
    pub fn name(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_valid = proa_api::metadata::is_dns_label(text);
    is_valid
        .then(|| text.into())
        .ok_or("use lower-case letters, digits and `-`")
}

/// One stored object.
#[derive(Args)]
pub struct Target {
    /// `KIND NAME`, `KIND/NAME`, or the name of an Experiment, Trial, Job or Pod
    #[arg(required = true, num_args = 1..=2, value_name = "NAME")]
    pub words: Vec<String>,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Args)]
pub struct Start {
    /// Return at once; `proa watch` follows the work later
    #[arg(long)]
    pub detach: bool,
    /// Shrink requests for CPU, memory and GPUs to what this machine has
    #[arg(long)]
    pub fit: bool,
    /// Print the final object instead of a summary
    #[arg(short, long)]
    pub output: Option<Format>,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Cli {
    pub fn run(self) -> anyhow::Result<()> {
        let mut runtime = match self.command {
            Command::Server { .. } | Command::Engine { .. } => engine::runtime(),
            _ => tokio::runtime::Builder::new_current_thread(),
        };
        let runtime = runtime.enable_all().build()?;
        let result = runtime.block_on(self.command.run(Home::locate()?));
        runtime.shutdown_background();
        result
    }
}

impl Command {
    async fn run(self, home: Home) -> anyhow::Result<()> {
        match self {
            Self::Run { files, start } => commands::run::files(home, &files, &start).await,
            Self::Tune(tune) => tune.run(home).await,
            Self::Check { files } => commands::check::run(&home, &files),
            Self::Apply {
                files,
                filename,
                scope,
            } => commands::apply::run(home, &[files, filename].concat(), &scope).await,
            Self::Get(get) => get.run(home).await,
            Self::Describe(target) => commands::describe::run(home, &target).await,
            Self::Logs(logs) => logs.run(home).await,
            Self::Watch { target, output } => commands::run::watch(home, &target, output).await,
            Self::Cancel(target) => commands::cancel::run(home, &target).await,
            Self::Delete(delete) => delete.run(home).await,
            Self::Server { listen } => engine::run(home, Mode::Foreground { listen }).await,
            Self::Engine { idle_seconds } => {
                engine::run(
                    home,
                    Mode::Detached {
                        idle: Duration::try_from_secs_f32(idle_seconds)?,
                    },
                )
                .await
            }
            Self::Stop => commands::access::stop(home).await,
            Self::Kubeconfig => commands::access::kubeconfig(home).await,
            Self::Url => commands::access::url(home).await,
            Self::Metrics => commands::access::metrics(home).await,
            Self::Example { name } => commands::example::run(name.as_deref()),
        }
    }
}
