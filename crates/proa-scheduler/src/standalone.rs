//! The scheduler as a process of its own, on a cluster.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use kube::Client;
use kube::config::Kubeconfig;
use proa_control::Leadership;
use proa_placement::Catalog;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::config::Rate;
use crate::{Configuration, Scheduler, Site, inputs};

/// Longer than any watch is silent. Without it, a server that vanishes would hang a write.
const READ_TIMEOUT: Duration = Duration::from_secs(400);

/// The flags of `proa scheduler`.
#[derive(Clone, Debug, Default, clap::Args)]
#[non_exhaustive]
pub struct Options {
    /// A KubeSchedulerConfiguration; outside a Pod it must give `clientConnection.kubeconfig` [default: the profile `proa`]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where to serve /metrics, /healthz and /readyz over HTTP [default: nowhere]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
}

/// A Pod's IPv6 address comes without brackets.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let parts = text.rsplit_once(':').and_then(|(ip, port)| {
        Some((
            ip.trim_matches(['[', ']']).parse().ok()?,
            port.parse().ok()?,
        ))
    });
    parts
        .map(|(ip, port)| SocketAddr::new(ip, port))
        .ok_or("write an IP address and a port, such as 127.0.0.1:10259")
}

/// Why the scheduler did not start, or stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration is faulty, or leads to no cluster. Each line is one problem.
    #[error("{0}")]
    Configuration(String),
    /// The address cannot be listened on.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    /// Another scheduler, of this identity, has taken over.
    #[error("`{0}` has taken the Lease")]
    LeaseLost(String),
}

/// Places a cluster's Pods until SIGTERM or SIGINT, with the built-in plugins and those of `catalog`.
///
/// It needs a Tokio runtime, and logs through `tracing`.
pub async fn run(options: &Options, catalog: Catalog) -> Result<(), Error> {
    let configuration = Configuration::load(options.config.as_deref(), Site::Cluster, catalog)?;
    let client = connect(&configuration).await?;
    let host = nix::unistd::gethostname().unwrap_or_default();
    let identity = format!("{}_{}", host.to_string_lossy(), uuid::Uuid::new_v4());
    let leadership = configuration.lease.clone().map(|mut terms| {
        if terms.namespace.is_empty() {
            terms.namespace = if configuration.kubeconfig.is_some() {
                "kube-system"
            } else {
                client.default_namespace()
            }
            .into();
        }
        Leadership::new(client.clone(), identity.clone(), terms)
    });
    let acting = leadership
        .as_ref()
        .map_or(client.clone(), Leadership::client);
    let limited = || {
        configuration
            .rate
            .map_or(acting.clone(), |rate| throttled(acting.clone(), rate))
    };

    let mut registry = Registry::default();
    let mut scheduler = Scheduler::with_inputs(
        limited(),
        &configuration,
        inputs::watch_cluster(&client),
        &mut registry,
    );
    (scheduler.recorder, scheduler.identity) = (limited(), identity);
    // One that does not watch until it leads is as ready as it can be.
    let is_ready = match configuration.watches_only_as_leader {
        true => watch::channel(true).1,
        false => scheduler.is_synced.subscribe(),
    };
    let _server = match options.listen {
        Some(address) => Some(serve(address, routes(registry, is_ready)).await?),
        None => None,
    };
    let work = async {
        if let Some(leadership) = &leadership {
            tokio::select! {
                () = leadership.held() => {}
                () = scheduler.follow(), if !configuration.watches_only_as_leader => {}
            }
        }
        tracing::info!("placing Pods");
        scheduler.run().await;
    };
    let lost = async {
        match &leadership {
            Some(leadership) => leadership.hold().await,
            None => std::future::pending().await,
        }
    };
    let [mut interrupted, mut terminated] = [SignalKind::interrupt(), SignalKind::terminate()]
        .map(|kind| signal(kind).expect("these signals can be caught"));
    tokio::select! {
        () = work => {}
        holder = lost => return Err(Error::LeaseLost(holder)),
        _ = interrupted.recv() => {}
        _ = terminated.recv() => {}
    }
    if let Some(leadership) = &leadership {
        leadership.release().await;
    }
    Ok(())
}

#[expect(deprecated, reason = "the other provider needs cmake to build")]
async fn connect(configuration: &Configuration) -> Result<Client, Error> {
    // It fails only if the program has chosen one.
    let _ = rustls::crypto::ring::default_provider().install_default();
    let unusable = |error: &dyn std::fmt::Display| {
        Error::Configuration(format!("clientConnection.kubeconfig: {error}"))
    };
    let mut config = match &configuration.kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(|error| unusable(&error))?;
            kube::Config::from_custom_kubeconfig(file, &Default::default())
                .await
                .map_err(|error| unusable(&error))?
        }
        None => kube::Config::incluster().map_err(|_| {
            unusable(&"outside a Pod, the file of `--config` must name the cluster here")
        })?,
    };
    config.read_timeout = Some(READ_TIMEOUT);
    Client::try_from(config).map_err(|error| unusable(&error))
}

/// A client whose requests wait their turn.
fn throttled(client: Client, Rate { interval, burst }: Rate) -> Client {
    // When the requests so far would be over, if none had come in a burst.
    let (namespace, paid_until) = (
        client.default_namespace().to_owned(),
        Arc::new(Mutex::new(Instant::now())),
    );
    let service = tower::service_fn(move |request| {
        let (client, now) = (client.clone(), Instant::now());
        let mut paid_until = paid_until.lock().expect("no holder panics");
        *paid_until = paid_until.max(now) + interval;
        let wait = (*paid_until - now).saturating_sub(interval.saturating_mul(burst));
        async move {
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            client.send(request).await
        }
    });
    Client::new(service, namespace)
}

/// Serves until the result is dropped.
async fn serve(address: SocketAddr, routes: Router) -> Result<JoinSet<std::io::Result<()>>, Error> {
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| Error::Listen(address, error))?;
    Ok(JoinSet::from_iter([
        axum::serve(listener, routes).into_future()
    ]))
}

fn routes(registry: Registry, is_ready: watch::Receiver<bool>) -> Router {
    let registry = Arc::new(registry);
    let metrics = move || async move {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("a string takes any text");
        (
            [(
                header::CONTENT_TYPE,
                "application/openmetrics-text; version=1.0.0; charset=utf-8",
            )],
            text,
        )
    };
    let ready = move || async move {
        match *is_ready.borrow() {
            true => (StatusCode::OK, "ok"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "reading the cluster"),
        }
    };
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(|| async { "ok" }))
        .route("/readyz", get(ready))
}
