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
mod listen;
mod pipelines;
mod pods;
mod serving;
mod storage;
mod telemetry;
mod transfer;
mod webhook;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use kube::runtime::watcher;
use kube::{Api, Client};
use proa_api::keys;
use proa_control::{Leadership, LeaseTerms, Watches, changes, retrying};
use proa_pipelines::Pipelines;
use proa_records::Records;
use proa_records::history::History;
use proa_registry::Registry;
use proa_serving::Serving;
use proa_tuning::{Tuning, Unfinished};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use certificates::Certificates;
use kinds::Kinds;
use pods::Pods;
use serving::ServingOptions;
use storage::{Storage, StorageOptions};
use telemetry::Telemetry;
use webhook::{Launcher, RunWebhook, ServingWebhook, Webhooks};

/// The chart gives this name to the Service, the Secret, the Lease and the webhooks.
const NAME: &str = "proa";
/// Webhooks, and the routes of the command line.
const TLS_PORT: u16 = 8443;
/// Probes, Prometheus, the launchers' reports and files, and Kubeflow's clients.
const PLAIN_PORT: u16 = 8080;
/// The registry alone. Users may POST to it through the API server, and so must not reach a webhook.
const REGISTRY_PORT: u16 = 8444;
const DB_MANAGER_PORT: u16 = 6789;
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

#[derive(Default)]
struct Parts(JoinSet<anyhow::Result<&'static str>>);

impl Parts {
    fn start(&mut self, name: &'static str, part: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(async move {
            part.await;
            Ok(name)
        });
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

async fn start(
    options: &Options,
    client: Client,
    leadership: &Leadership,
    parts: &mut Parts,
) -> anyhow::Result<()> {
    let is_ready = Arc::new(AtomicBool::new(false));
    let plain = listen::Routes::new(probes(is_ready.clone()));
    parts.start(
        "plain listener",
        listen::serve(listen::bind(PLAIN_PORT).await?, None, plain.clone()),
    );
    leadership.held().await;

    let path = options.data.join("series.db");
    let records = Records::open(&path).with_context(|| {
        format!(
            "cannot open {}; the volume must be writable by proa's user",
            path.display()
        )
    })?;
    let has_webhooks = [Component::Tuning, Component::Pipelines, Component::Serving]
        .into_iter()
        .any(|one| options.runs(one));
    let certificates = Certificates::new(client.clone(), has_webhooks);
    certificates.refresh().await;
    let telemetry = Arc::new(Telemetry::new());
    let mut guarded = webhook::scheduler::routes(telemetry.clone());

    if options.runs(Component::Tuning) {
        let (unfinished, kinds) = (Unfinished::default(), Arc::new(Kinds::new(client.clone())));
        let acting = leadership.client();
        let pods = Pods::new(
            acting.clone(),
            records.clone(),
            unfinished.clone(),
            kinds.clone(),
            telemetry.clone(),
        );
        let mut watches = Watches::new(client.clone());
        let (tuning, controllers) = Tuning::with(
            acting,
            records.clone(),
            &mut watches,
            unfinished.clone(),
            Some(Arc::new(pods.clone())),
        );
        if options.runs(Component::Metrics) {
            parts.start(
                "census",
                telemetry
                    .clone()
                    .count(watches.subscribe(), watches.subscribe()),
            );
        }
        let webhooks = Webhooks {
            launcher: launcher(options, &client).await?,
            has_db_manager: options.runs(Component::DbManager),
            client: client.clone(),
            telemetry: telemetry.clone(),
            unfinished,
            kinds,
        };
        guarded = guarded.merge(webhooks.routes());
        plain.add(pods.routes());
        parts.start("watches", watches.run());
        parts.start("tuning controller", controllers);
        parts.start("Pod index", pods.follow());
        if options.runs(Component::DbManager) {
            let listener = listen::bind(DB_MANAGER_PORT).await?;
            parts.0.spawn(async move {
                Ok(tuning
                    .serve_metrics(listener)
                    .await
                    .map(|()| "metrics service")?)
            });
        }
    }
    let storage = Arc::new(Storage::open(&options.storage, &options.data)?);
    if options.runs(Component::Pipelines) || options.runs(Component::Serving) {
        plain.add(transfer::routes(client.clone(), storage.clone()));
    }
    if options.runs(Component::Pipelines) {
        let site = Arc::new(pipelines::Cluster {
            client: client.clone(),
            acting: leadership.client(),
            storage: storage.clone(),
            launcher: launcher(options, &client).await?,
        });
        let runs = start_pipelines(options, site, records.clone(), parts)?;
        if options.runs(Component::Api) {
            plain.add(runs.kubeflow_routes());
            guarded = guarded.merge(runs.routes()).merge(runs.kubeflow_routes());
        }
        let webhook = RunWebhook {
            client: client.clone(),
            pipelines: runs,
            telemetry: telemetry.clone(),
        };
        guarded = guarded.merge(webhook.routes());
    }
    if options.runs(Component::Serving) {
        let site = Arc::new(serving::Cluster {
            storage: storage.clone(),
            launcher: launcher(options, &client).await?,
            controller: own_address(&client).await?,
            python_image: options.serving.python_image.clone(),
        });
        let (serving, controllers) = Serving::new(leadership.client(), client.clone(), site);
        parts.start("serving controller", controllers);
        plain.add(proa_serving::routes(serving.clone(), |request| {
            request.get().map(|listen::Peer(peer)| *peer)
        }));
        let webhook = ServingWebhook {
            client: client.clone(),
            serving,
            has_registry: options.runs(Component::Api),
            telemetry: telemetry.clone(),
        };
        guarded = guarded.merge(webhook.routes());
    }
    if options.runs(Component::Serving) && options.runs(Component::Api) {
        let desk = serving::Desk {
            client: client.clone(),
            storage,
            options: options.serving.clone(),
        };
        let routes = start_registry(options, desk, leadership.client(), parts);
        plain.add(routes.clone());
        let (listener, tls) = (
            listen::bind(REGISTRY_PORT).await?,
            Some(certificates.acceptor()),
        );
        parts.start(
            "registry's listener",
            listen::serve(listener, tls, listen::Routes::new(routes)),
        );
    }
    if options.runs(Component::Api) {
        guarded = guarded.merge(access::guard(
            client.clone(),
            proa_tuning::routes(client, records),
        ));
    }
    if options.runs(Component::Metrics) {
        plain.add(telemetry.routes());
        guarded = guarded.merge(telemetry.routes());
    }
    let tls = Some(certificates.acceptor());
    parts.start(
        "TLS listener",
        listen::serve(
            listen::bind(TLS_PORT).await?,
            tls,
            listen::Routes::new(guarded),
        ),
    );
    parts.start("certificate keeper", certificates.keep());
    is_ready.store(true, Ordering::Relaxed);
    Ok(())
}

fn start_pipelines(
    options: &Options,
    site: Arc<pipelines::Cluster>,
    series: Records,
    parts: &mut Parts,
) -> anyhow::Result<Pipelines> {
    let history = History::open(&options.data.join("pipelines.db"))?;
    let mut watches = Watches::new(site.client.clone());
    let of_steps = watcher::Config::default().labels(keys::RUN_LABEL);
    let pods = changes(Api::all(site.client.clone()), of_steps).boxed();
    let (pipelines, controllers) = Pipelines::new(
        site.acting.clone(),
        history,
        series,
        site,
        &mut watches,
        pods,
    );
    parts.start("watches of runs", watches.run());
    parts.start("pipeline controller", controllers);
    Ok(pipelines)
}

fn start_registry(
    options: &Options,
    desk: serving::Desk,
    acting: Client,
    parts: &mut Parts,
) -> Router {
    // A mistake in the file must not stop trials and runs. Each request is told of it too.
    if let Err(message) = proa_registry::Site::policy(&desk) {
        tracing::error!("models cannot be deployed: {message}");
    }
    let mut watches = Watches::new(desk.client.clone());
    let (registry, deployments) = Registry::new(
        acting,
        options.data.join("registry.db"),
        Arc::new(desk),
        &mut watches,
    );
    parts.start("watches of the registry", watches.run());
    parts.start("registry", deployments);
    serving::with_token_in_path(registry.routes())
}

/// Neither asks the API server: restarting proa would not bring that back.
fn probes(is_ready: Arc<AtomicBool>) -> Router {
    let ready = move || async move {
        match is_ready.load(Ordering::Relaxed) {
            true => (StatusCode::OK, "ok"),
            false => (
                StatusCode::SERVICE_UNAVAILABLE,
                "starting, or waiting for the Lease",
            ),
        }
    };
    Router::new()
        .route("/healthz", get(|| async { "ok" }))
        .route("/readyz", get(ready))
}

/// Pods reach proa by address, so that their own DNS settings do not matter.
async fn own_address(client: &Client) -> anyhow::Result<SocketAddr> {
    let services = Api::<Service>::default_namespaced(client.clone());
    let service = retrying("read proa's Service", || services.get(NAME)).await;
    let address: IpAddr = (service.spec)
        .and_then(|spec| spec.cluster_ip?.parse().ok())
        .context("proa's Service needs a cluster IP")?;
    Ok(SocketAddr::new(address, PLAIN_PORT))
}

async fn launcher(options: &Options, client: &Client) -> anyhow::Result<Launcher> {
    Ok(Launcher {
        image: options.launcher_image.clone(),
        pull_policy: options.launcher_pull_policy.clone(),
        report_url: format!("http://{}", own_address(client).await?),
    })
}
