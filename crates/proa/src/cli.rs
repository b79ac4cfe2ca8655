//! The commands and their flags.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};

use crate::commands::{self, tune::Tune};
use crate::engine::{self, Mode};
use crate::exit::bad_input;
use crate::pipelines::Settings;
use crate::place::Place;
use crate::programs::Program;

/// Tunes hyperparameters, runs pipelines and serves models, on one machine or on Kubernetes, from
/// Katib's, Kubeflow's, KServe's and Merlin's files.
#[derive(Parser)]
#[command(
    name = "proa",
    version,
    after_help = "State is kept in $PROA_HOME, or else in the platform's data folder."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Act on the cluster of this kubeconfig context, not on this machine
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// [default: the one that a file names, or else the context's, or `default`]
    #[arg(short, long, global = true, value_parser = namespace)]
    namespace: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Start what the files describe, and follow it to its end
    Run {
        /// Pipelines, Experiments, InferenceServices, PredictionJobs, Jobs and Pods, and the ConfigMaps, Secrets and claims that they use; `-` is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        start: Start,
        #[command(flatten)]
        settings: Settings,
    },
    /// Start a pipeline's run again, keeping the steps that succeeded
    Retry(commands::retry::Retry),
    /// Print an Experiment's trials, curves or parameter importance, as CSV or JSON
    Export(commands::export::Export),
    /// Copy a pipeline run's outputs into a folder
    Fetch(commands::fetch::Fetch),
    /// Draw a pipeline's steps and their dependencies
    Graph(commands::graph::Drawing),
    /// Find the best values for a command's arguments, or a pipeline's parameters
    Tune(Box<Tune>),
    #[command(flatten)]
    Program(Program),
    /// Register models, deploy them to environments, and share traffic among their versions
    #[command(subcommand)]
    Model(commands::model::Model),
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
    },
    /// List objects of a kind, or show one
    Get(commands::get::Get),
    /// Show an object's state in full
    Describe {
        #[command(flatten)]
        target: Target,
        /// Of a Run: one step, with its inputs, outputs and lineage
        #[arg(short, long)]
        step: Option<String>,
    },
    /// Print what a Run's steps, a Trial, Job or Pod wrote; for an Experiment, its best trial
    Logs(commands::logs::Logs),
    /// Follow work that has been started, to its end
    Watch {
        #[command(flatten)]
        target: Target,
        /// Print the final object instead of a summary
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// Tell why work waits: what turned each node down, who holds the room, and what would fit
    Why(Target),
    /// Stop work, and keep its results
    Cancel(Target),
    /// Stop work, and remove it with its results
    Delete(commands::delete::Delete),
    /// Show the work that ended long ago and that nothing uses, and with `--yes` remove it
    Clean(commands::clean::Clean),
    /// Write the state directory into one file, while work goes on
    Backup { file: PathBuf },
    /// Fill an empty state directory from a backup
    Restore { file: PathBuf },
    /// Run the engine in the foreground
    Server {
        /// The API's address [default: a loopback port, the same on every start]
        #[arg(long, value_name = "ADDR")]
        listen: Option<SocketAddr>,
        /// Merlin's environments file [default: `environments` under `[serving]` in proa.toml]
        #[arg(long, value_name = "FILE")]
        environments: Option<PathBuf>,
        /// A KubeSchedulerConfiguration [default: scheduler.yaml in the state directory, if any]
        #[arg(long, value_name = "FILE")]
        scheduler_config: Option<PathBuf>,
    },
    /// Place a cluster's Pods, beside kube-scheduler or in its stead
    Scheduler(proa_scheduler::Options),
    /// Show how often each of the scheduler's plugins has been used
    Plugins {
        /// What any scheduler serves at /metrics, in place of asking proa's; `-` is standard input
        file: Option<PathBuf>,
    },
    /// Stop the engine; running trials and steps go on, and the next engine picks them up
    Stop,
    /// Open the pages in a browser, and keep the engine up until `proa stop`
    Ui(commands::ui::Ui),
    /// Print a kubeconfig for kubectl, and keep the engine up until `proa stop`
    Kubeconfig,
    /// Print the base URL for SDKs, token included, and keep the engine up until `proa stop`
    Url {
        /// Print the address of Katib's gRPC service for metrics instead
        #[arg(long)]
        db_manager: bool,
    },
    /// Print the engine's Prometheus metrics, or a trial's curves as CSV
    Metrics { trial: Option<String> },
    /// List the built-in examples, or write one into a new folder
    Example { name: Option<String> },
    /// Check that this machine, or with `--context` a cluster, can run work
    Doctor,
    /// Print a shell's script that completes commands and flags
    Completions { shell: clap_complete::Shell },
    /// What the Helm chart runs in a cluster.
    #[command(hide = true)]
    Controller(proa_cluster::Options),
    /// The detached engine that the other commands start.
    #[command(hide = true)]
    Engine {
        #[arg(long, default_value_t = 30.0)]
        idle_seconds: f32,
    },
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
    /// `KIND NAME`, `KIND/NAME`, the name of a Run, Experiment, Trial, Job or Pod, or a deployed `MODEL:VERSION`
    #[arg(required = true, num_args = 1..=2, value_name = "NAME")]
    pub words: Vec<String>,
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
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Cli {
    /// Exits if the arguments are wrong, or ask for help.
    pub fn read() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            let has = |word: &str| std::env::args_os().any(|given| given == word);
            if error.kind() == ErrorKind::UnknownArgument && has("tune") && !has("--") {
                let tip = "put `--` before the command to tune".into();
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip]));
            }
            error.exit()
        })
    }

    pub fn run(self) -> anyhow::Result<()> {
        let mut runtime = match self.command {
            Command::Program(_) if self.context.is_some() || self.namespace.is_some() => {
                return Err(bad_input(
                    "this command runs here, in no namespace",
                    "drop `--context` and `-n`, or use `proa model deploy`",
                ));
            }
            Command::Program(program) => return program.run(),
            Command::Scheduler(_) if self.context.is_some() => {
                return Err(bad_input(
                    "the scheduler takes its cluster from its configuration",
                    "drop `--context`, and set `clientConnection.kubeconfig`",
                ));
            }
            Command::Server { .. } | Command::Engine { .. } | Command::Controller(_) => {
                engine::runtime()
            }
            _ => tokio::runtime::Builder::new_current_thread(),
        };
        let runtime = runtime.enable_all().build()?;
        let result = runtime.block_on(async {
            match self.command {
                // It needs no state directory, and a Pod may have no home.
                Command::Scheduler(options) if self.namespace.is_none() => {
                    commands::scheduler::run(&options).await
                }
                command => {
                    command
                        .run(&Place::new(self.context, self.namespace).await?)
                        .await
                }
            }
        });
        runtime.shutdown_background();
        result
    }
}

impl Command {
    async fn run(self, place: &Place) -> anyhow::Result<()> {
        match self {
            Self::Server { .. }
            | Self::Stop
            | Self::Backup { .. }
            | Self::Restore { .. }
            | Self::Kubeconfig
            | Self::Url { .. }
            | Self::Example { .. }
            | Self::Doctor
            | Self::Completions { .. }
            | Self::Graph(_)
            | Self::Scheduler(_)
            | Self::Plugins { .. }
            | Self::Metrics { trial: None }
                if place.asked.is_some() =>
            {
                Err(bad_input("this command has no namespace", "drop `-n`"))
            }
            Self::Run {
                files,
                settings,
                start,
            } => commands::run::files(place, &files, &settings, &start).await,
            Self::Program(_) | Self::Scheduler(_) => unreachable!("these act in no place"),
            Self::Retry(retry) => retry.run(place).await,
            Self::Export(export) => export.run(place).await,
            Self::Fetch(fetch) => fetch.run(place).await,
            Self::Graph(drawing) => drawing.run(place),
            Self::Tune(tune) => tune.run(place).await,
            Self::Model(model) => model.run(place).await,
            Self::Check { files } => commands::check::run(place, &files).await,
            Self::Apply { files, filename } => {
                commands::apply::run(place, &[files, filename].concat()).await
            }
            Self::Get(get) => get.run(place).await,
            Self::Describe { target, step } => {
                commands::describe::run(place, &target, step.as_deref()).await
            }
            Self::Logs(logs) => logs.run(place).await,
            Self::Watch { target, output } => commands::run::watch(place, &target, output).await,
            Self::Why(target) => commands::why::run(place, &target).await,
            Self::Plugins { file } => commands::plugins::run(place, file.as_deref()).await,
            Self::Cancel(target) => commands::cancel::run(place, &target).await,
            Self::Delete(delete) => delete.run(place).await,
            Self::Clean(clean) => clean.run(place).await,
            Self::Backup { file } => commands::backup::backup(&place.home("backup")?, &file).await,
            Self::Restore { file } => {
                commands::backup::restore(&place.home("restore")?, &file).await
            }
            Self::Server {
                listen,
                environments,
                scheduler_config,
            } => {
                engine::run(
                    place.home("server")?,
                    Mode::Foreground {
                        listen,
                        environments,
                        scheduler_config,
                    },
                )
                .await
            }
            Self::Engine { idle_seconds } => {
                let idle = Duration::try_from_secs_f32(idle_seconds)?;
                engine::run(place.home("engine")?, Mode::Detached { idle }).await
            }
            Self::Controller(options) => {
                crate::output::log_to_stderr();
                proa_cluster::run(options).await
            }
            Self::Stop => commands::access::stop(place.home("stop")?).await,
            Self::Ui(ui) => ui.run(place).await,
            Self::Kubeconfig => commands::access::kubeconfig(place).await,
            Self::Url { db_manager: true } => commands::access::db_manager(place).await,
            Self::Url { .. } => commands::access::url(place).await,
            Self::Metrics { trial } => commands::metrics::run(place, trial.as_deref()).await,
            Self::Doctor => commands::doctor::run(place).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "proa", &mut script);
                Ok(outln!("{}", String::from_utf8(script)?.trim_end())?)
            }
            Self::Example { name } => commands::example::run(name.as_deref()),
        }
    }
}
