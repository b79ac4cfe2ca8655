//! proa as a Pod on Kubernetes: the same controllers, with what a cluster adds. Internal to proa.
//!
//! Invariants:
//! - Nothing but the probes runs before the Lease is held.
//! - It may be killed at any moment; a clean stop only hands the Lease over sooner.
//! - If any part ends, the process ends, and Kubernetes starts a whole one.
//! - An API server that is away ends nothing: reports are still taken, and writes wait.

mod access;
mod certificates;
mod kinds;
mod launcher;
mod listen;
mod pipelines;
mod pods;
mod serving;
mod start;
mod storage;
mod telemetry;
mod transfer;
mod webhook;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use kube::Client;
use proa_control::{Leadership, LeaseTerms};
use tokio::signal::unix::{SignalKind, signal};

use serving::ServingOptions;
use start::{Parts, start};
use storage::StorageOptions;

/// The chart gives this name to the Service, the Secret, the Lease and the webhooks.
const NAME: &str = "proa";
/// Longer than any watch is silent. Without it, a server that vanishes would hang a write.
const READ_TIMEOUT: Duration = Duration::from_secs(400);

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The folder of the records
    #[arg(long)]
    data: PathBuf,
    /// This Pod's name, under which it holds the Lease
    #[arg(long)]
    pod_name: String,
    /// The image that trials' and steps' Pods copy the launcher from
    #[arg(long)]
    launcher_image: String,
    /// The pull policy of that image
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    launcher_pull_policy: String,
    /// What to run
    #[arg(long, value_delimiter = ',', required = true)]
    components: Vec<Component>,
    #[command(flatten)]
    storage: StorageOptions,
    #[command(flatten)]
    serving: ServingOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Component {
    /// The controllers, with their webhooks and the launchers' reports
    Tuning,
    /// Katib's gRPC service
    DbManager,
    /// Runs and Schedules, with their webhook and their steps' files
    Pipelines,
    /// InferenceServices, ModelEndpoints and PredictionJobs, with their webhook and gateways' tables
    Serving,
    /// Logs, metric series and steps, for the command line; Kubeflow's and Merlin's REST APIs
    Api,
    /// Prometheus series
    Metrics,
}

impl Options {
    fn runs(&self, component: Component) -> bool {
        self.components.contains(&component)
    }
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> anyhow::Result<()> {
    ensure!(
        options.runs(Component::Tuning) || !options.runs(Component::DbManager),
        "the component `db-manager` needs `tuning`; add that, or leave both out"
    );
    let mut config = kube::Config::incluster()
        .context("`proa controller` runs in a Pod; install it with the Helm chart")?;
    config.read_timeout = Some(READ_TIMEOUT);
    let client = Client::try_from(config)?;
    let (mut interrupted, mut terminated) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );

    let terms = LeaseTerms {
        namespace: client.default_namespace().into(),
        name: NAME.into(),
        duration: Duration::from_secs(15),
        trust: Duration::from_secs(10),
        renewal: Duration::from_secs(3),
    };
    let leadership = Leadership::new(client.clone(), options.pod_name.clone(), terms);
    let mut parts = Parts::default();
    let serving = async {
        start(&options, client, &leadership, &mut parts).await?;
        tracing::info!("proa {} is ready", env!("CARGO_PKG_VERSION"));
        let ended = parts.0.join_next().await.expect("there are parts");
        bail!("the {} ended", ended.context("a part of proa failed")??)
    };
    let result = tokio::select! {
        result = serving => result,
        holder = leadership.hold() => Err(anyhow::anyhow!("`{holder}` has taken the Lease; run one replica only")),
        _ = interrupted.recv() => Ok(()),
        _ = terminated.recv() => Ok(()),
    };
    parts.0.shutdown().await;
    leadership.release().await;
    result
}
