//! Starts the components that were asked for, and gives each listener its routes.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use kube::runtime::watcher;
use kube::{Api, Client};
use proa_api::keys;
use proa_control::{Leadership, Watches, changes, retrying};
use proa_pipelines::Pipelines;
use proa_records::Records;
use proa_records::history::History;
use proa_registry::Registry;
use proa_serving::Serving;
use proa_tuning::{Tuning, Unfinished};
use tokio::task::JoinSet;

use crate::certificates::Certificates;
use crate::kinds::Kinds;
use crate::launcher::Launcher;
use crate::listen::{self, Routes};
use crate::pods::Pods;
use crate::storage::Storage;
use crate::telemetry::Telemetry;
use crate::webhook::{self, RunWebhook, ServingWebhook, TuningWebhooks};
use crate::{Component, NAME, Options, access, pipelines, serving, transfer};

/// Webhooks, and the routes of the command line.
const TLS_PORT: u16 = 8443;
/// Probes, Prometheus, the launchers' reports and files, and Kubeflow's clients.
const PLAIN_PORT: u16 = 8080;
/// The registry alone. Users may POST to it through the API server, and so must not reach a webhook.
const REGISTRY_PORT: u16 = 8444;
const DB_MANAGER_PORT: u16 = 6789;

/// The running tasks. Each ends with its name, or with an error.
#[derive(Default)]
pub struct Parts(pub JoinSet<anyhow::Result<&'static str>>);

impl Parts {
    fn start(&mut self, name: &'static str, part: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(async move {
            part.await;
            Ok(name)
        });
    }
}

/// What the components share.
struct Setup<'a> {
    options: &'a Options,
    client: Client,
    leadership: &'a Leadership,
    records: Records,
    telemetry: Arc<Telemetry>,
    /// The routes of [`PLAIN_PORT`].
    plain: Routes,
    /// The routes of [`TLS_PORT`].
    secure: Routes,
}

pub async fn start(
    options: &Options,
    client: Client,
    leadership: &Leadership,
    parts: &mut Parts,
) -> anyhow::Result<()> {
    let is_ready = Arc::new(AtomicBool::new(false));
    let plain = Routes::new(probes(is_ready.clone()));
    let listener = listen::bind(PLAIN_PORT).await?;
    parts.start(
        "plain listener",
        listen::serve(listener, None, plain.clone()),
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
    let setup = Setup {
        options,
        client: client.clone(),
        leadership,
        records: records.clone(),
        telemetry: telemetry.clone(),
        plain,
        secure: Routes::new(webhook::scheduler::routes(telemetry.clone())),
    };

    if options.runs(Component::Tuning) {
        setup.tuning(parts).await?;
    }
    let storage = Arc::new(Storage::open(&options.storage, &options.data)?);
    if options.runs(Component::Pipelines) || options.runs(Component::Serving) {
        setup
            .plain
            .add(transfer::routes(client.clone(), storage.clone()));
    }
    if options.runs(Component::Pipelines) {
        setup.pipelines(storage.clone(), parts).await?;
    }
    if options.runs(Component::Serving) {
        setup.serving(storage.clone(), parts).await?;
    }
    if options.runs(Component::Serving) && options.runs(Component::Api) {
        setup.registry(storage, &certificates, parts).await?;
    }
    if options.runs(Component::Api) {
        let routes = proa_tuning::routes(client.clone(), records);
        setup.secure.add(access::guard(client, routes));
    }
    if options.runs(Component::Metrics) {
        setup.plain.add(telemetry.routes());
        setup.secure.add(telemetry.routes());
    }
    let (listener, tls) = (listen::bind(TLS_PORT).await?, Some(certificates.acceptor()));
    parts.start("TLS listener", listen::serve(listener, tls, setup.secure));
    parts.start("certificate keeper", certificates.keep());
    is_ready.store(true, Ordering::Relaxed);
    Ok(())
}

impl Setup<'_> {
    async fn tuning(&self, parts: &mut Parts) -> anyhow::Result<()> {
        let unfinished = Unfinished::default();
        let kinds = Arc::new(Kinds::new(self.client.clone()));
        let acting = self.leadership.client();
        let pods = Pods::new(
            acting.clone(),
            self.records.clone(),
            unfinished.clone(),
            kinds.clone(),
            self.telemetry.clone(),
        );
        let mut watches = Watches::new(self.client.clone());
        let (tuning, controllers) = Tuning::with(
            acting,
            self.records.clone(),
            &mut watches,
            unfinished.clone(),
            Some(Arc::new(pods.clone())),
        );
        if self.options.runs(Component::Metrics) {
            let (experiments, trials) = (watches.subscribe(), watches.subscribe());
            parts.start("census", self.telemetry.clone().count(experiments, trials));
        }
        let webhooks = TuningWebhooks {
            launcher: self.launcher().await?,
            has_db_manager: self.options.runs(Component::DbManager),
            client: self.client.clone(),
            telemetry: self.telemetry.clone(),
            unfinished,
            kinds,
        };
        self.secure.add(webhooks.routes());
        self.plain.add(pods.routes());
        parts.start("watches", watches.run());
        parts.start("tuning controller", controllers);
        parts.start("Pod index", pods.follow());
        if self.options.runs(Component::DbManager) {
            let listener = listen::bind(DB_MANAGER_PORT).await?;
            parts.0.spawn(async move {
                tuning.serve_metrics(listener).await?;
                Ok("metrics service")
            });
        }
        Ok(())
    }

    async fn pipelines(&self, storage: Arc<Storage>, parts: &mut Parts) -> anyhow::Result<()> {
        let site = Arc::new(pipelines::Cluster {
            client: self.client.clone(),
            acting: self.leadership.client(),
            storage,
            launcher: self.launcher().await?,
        });
        let history = History::open(&self.options.data.join("pipelines.db"))?;
        let mut watches = Watches::new(self.client.clone());
        let of_steps = watcher::Config::default().labels(keys::RUN_LABEL);
        let pods = changes(Api::all(self.client.clone()), of_steps).boxed();
        let (pipelines, controllers) = Pipelines::new(
            site.acting.clone(),
            history,
            self.records.clone(),
            site,
            &mut watches,
            pods,
        );
        parts.start("watches of runs", watches.run());
        parts.start("pipeline controller", controllers);
        if self.options.runs(Component::Api) {
            self.plain.add(pipelines.kubeflow_routes());
            self.secure.add(pipelines.routes());
            self.secure.add(pipelines.kubeflow_routes());
        }
        let webhook = RunWebhook {
            client: self.client.clone(),
            pipelines,
            telemetry: self.telemetry.clone(),
        };
        self.secure.add(webhook.routes());
        Ok(())
    }

    async fn serving(&self, storage: Arc<Storage>, parts: &mut Parts) -> anyhow::Result<()> {
        let site = Arc::new(serving::Cluster {
            storage,
            launcher: self.launcher().await?,
            controller: own_address(&self.client).await?,
            python_image: self.options.serving.python_image.clone(),
        });
        let (serving, controllers) =
            Serving::new(self.leadership.client(), self.client.clone(), site);
        parts.start("serving controller", controllers);
        let reports = proa_serving::routes(serving.clone(), |request| {
            request.get().map(|listen::Peer(peer)| *peer)
        });
        self.plain.add(reports);
        let webhook = ServingWebhook {
            client: self.client.clone(),
            serving,
            has_registry: self.options.runs(Component::Api),
            telemetry: self.telemetry.clone(),
        };
        self.secure.add(webhook.routes());
        Ok(())
    }

    async fn registry(
        &self,
        storage: Arc<Storage>,
        certificates: &Certificates,
        parts: &mut Parts,
    ) -> anyhow::Result<()> {
        let desk = serving::Desk {
            client: self.client.clone(),
            storage,
            options: self.options.serving.clone(),
        };
        // A mistake in the file must not stop trials and runs. Each request is told of it too.
        if let Err(message) = proa_registry::Site::policy(&desk) {
            tracing::error!("models cannot be deployed: {message}");
        }
        let mut watches = Watches::new(self.client.clone());
        let path = self.options.data.join("registry.db");
        let (registry, deployments) =
            Registry::new(self.leadership.client(), path, Arc::new(desk), &mut watches);
        parts.start("watches of the registry", watches.run());
        parts.start("registry", deployments);
        let routes = serving::with_token_in_path(registry.routes());
        self.plain.add(routes.clone());
        let listener = listen::bind(REGISTRY_PORT).await?;
        let serve = listen::serve(listener, Some(certificates.acceptor()), Routes::new(routes));
        parts.start("registry's listener", serve);
        Ok(())
    }

    async fn launcher(&self) -> anyhow::Result<Launcher> {
        Ok(Launcher {
            image: self.options.launcher_image.clone(),
            pull_policy: self.options.launcher_pull_policy.clone(),
            report_url: format!("http://{}", own_address(&self.client).await?),
        })
    }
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
