//! The engine: the API server, the controllers, the scheduler and the node, in one process.
//!
//! Invariants:
//! - One engine holds a state directory, under a file lock.
//! - It may be killed at any moment, so stopping needs no more than exiting.
//! - If any part ends, the engine ends, and the next command starts a whole one.

mod access;
mod admission;
mod guard;
mod listeners;
mod memory;
mod models;
mod priority;
mod routes;
mod serving;
mod site;

use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::StreamExt;
use proa_apiserver::{ApiServer, Hooks};
use proa_control::Watches;
use proa_node::{Caller, Node};
use proa_pipelines::Pipelines;
use proa_placement::Catalog;
use proa_records::Records;
use proa_records::history::History;
use proa_scheduler::{Configuration, Explainer, Scheduler, Site};
use proa_serving::Serving;
use proa_tuning::Tuning;
use prometheus_client::registry::Registry;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::client::Engine;
use crate::exit::bad_input;
use crate::home::Home;
use crate::output::log_to_stderr;
use crate::protocol::{self, Entrance};
use access::Access;
pub use access::new_token;
use admission::Admission;
pub use guard::guard;
use listeners::Clients;

pub enum Mode {
    Foreground {
        listen: Option<SocketAddr>,
        environments: Option<PathBuf>,
        scheduler_config: Option<PathBuf>,
    },
    /// Exits after `idle` without work or clients.
    Detached { idle: Duration },
}

/// What the routes and the idle check can reach.
struct Parts {
    home: Home,
    mode: Mode,
    server: ApiServer,
    node: Node,
    tuning: Tuning,
    pipelines: Pipelines,
    models: proa_registry::Registry,
    explainer: Explainer,
    registry: Registry,
    entrance: Entrance,
    clients: Clients,
    stop: Notify,
}

impl Parts {
    fn is_busy(&self) -> bool {
        self.tuning.is_busy()
            || self.pipelines.is_busy()
            || self.models.is_busy()
            || self.node.is_busy()
            || self.server.is_busy()
    }
}

pub fn runtime() -> tokio::runtime::Builder {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // The engine mostly waits, and each thread holds memory of its own.
    runtime.worker_threads(2);
    runtime
}

pub async fn run(home: Home, mode: Mode) -> anyhow::Result<()> {
    home.create()?;
    let (lock, listen) = match &mode {
        Mode::Foreground {
            listen,
            environments,
            ..
        } => {
            models::policy(&home, environments.as_deref())
                .map_err(|message| bad_input(message, ""))?;
            scheduling(&home, &mode)?;
            (Some(take_over(&home).await?), *listen)
        }
        Mode::Detached { .. } => (home.try_lock()?, None),
    };
    let Some(lock) = lock else {
        return Ok(());
    };
    // For people and scripts: the lock itself is what says that an engine lives.
    let _ = lock
        .set_len(0)
        .and_then(|()| writeln!(&lock, "{}", std::process::id()));
    // Held until the process has gone, and with it every thread that could still write.
    std::mem::forget(lock);
    log_to_stderr();
    let (mut interrupted, mut terminated) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );

    let mut tasks = JoinSet::new();
    let parts = start(home, mode, listen, &mut tasks).await?;
    tracing::info!(
        "proa {} listens on {}",
        env!("CARGO_PKG_VERSION"),
        parts.entrance.address
    );
    tokio::select! {
        ended = tasks.join_next() => {
            let part: anyhow::Result<&str> = ended.expect("there are tasks").context("a part of the engine failed")?;
            bail!("the engine's {} ended", part?);
        }
        () = parts.stop.notified() => {}
        () = idle(&parts) => {}
        _ = interrupted.recv() => {}
        _ = terminated.recv() => {}
    }
    Ok(())
}

async fn start(
    home: Home,
    mode: Mode,
    listen: Option<SocketAddr>,
    tasks: &mut JoinSet<anyhow::Result<&'static str>>,
) -> anyhow::Result<Arc<Parts>> {
    let mut registry = Registry::default();
    let server = ApiServer::open(&home.path().join("objects.db"), &mut registry)?;
    let records = Records::open(&home.path().join("series.db"))?;
    let access = Access::open(&home, listen).await?;
    let admission = Admission::default();
    let api = server.router(admission.hooks());
    let client = proa_apiserver::client(api.clone());

    let (watching, stored) = (proa_apiserver::watching_client(api.clone()), server.clone());
    let mut watches = Watches::with_sleepers(watching.clone(), move |uids| {
        let stored = stored.clone();
        // What cannot be looked up now is not cleared away now.
        Box::pin(async move { stored.absent(uids).await.unwrap_or_default() })
    });
    let config = proa_node::Config {
        home: home.path().into(),
        shim: std::env::current_exe()?,
        client: client.clone(),
        records: records.clone(),
        db_manager: access.entrance.db_manager,
        db_manager_alias: (access.db_manager_alias.as_ref())
            .and_then(|alias| Some(alias.local_addr().ok()?.ip())),
    };
    let (node, workloads) = Node::open(config, &mut watches)?;
    let (tuning, controllers) = Tuning::new(client.clone(), records.clone(), &mut watches);
    let history = History::open(&home.path().join("pipelines.db"))?;
    let outside = proa_apiserver::outside_client(api.clone());
    let files = Arc::new(site::Machine::new(&home, node.clone(), outside)?);
    let mut pods = watches.subscribe();
    let pods = futures::stream::poll_fn(move |cx| pods.poll_recv(cx)).boxed();
    let (pipelines, runs) = Pipelines::new(
        client.clone(),
        history,
        records.clone(),
        files.clone(),
        &mut watches,
        pods,
    );
    let scheduler = Scheduler::new(
        client.clone(),
        &scheduling(&home, &mode)?,
        &mut watches,
        &mut registry,
    );
    let network = Arc::new(serving::Machine::new(&home)?);
    let (serving, services) = Serving::new(client.clone(), watching, network.clone());
    let environments = match &mode {
        Mode::Foreground { environments, .. } => environments.clone(),
        Mode::Detached { .. } => None,
    };
    let site = Arc::new(models::Machine {
        home: home.clone(),
        environments,
        files,
        network,
    });
    let (models, deployments) = proa_registry::Registry::new(
        client.clone(),
        home.path().join("registry.db"),
        site,
        &mut watches,
    );
    let callers = admission::sweep_callers(node.clone(), server.clone());
    admission.connect(
        node.clone(),
        tuning.clone(),
        pipelines.clone(),
        serving.clone(),
        proa_apiserver::client(server.router(Hooks::default())),
    );
    if let Mode::Foreground { .. } = mode {
        node.set_default_caller(Caller::current()?).await?;
    }

    let (socket, _folder) = home.socket()?;
    let _ = fs::remove_file(&socket);
    let _ = fs::remove_file(home.stopped_marker());
    let local = UnixListener::bind(&socket)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;

    let (clients, stop, entrance) = (Clients::default(), Notify::new(), access.entrance);
    let parts = Arc::new(Parts {
        home,
        mode,
        server,
        node,
        tuning,
        pipelines,
        models,
        explainer: scheduler.explainer(),
        registry,
        entrance,
        clients,
        stop,
    });
    let api = routes::shared(parts.clone())
        .merge(proa_tuning::routes(client, records))
        .merge(parts.pipelines.routes())
        .merge(parts.pipelines.kubeflow_routes())
        .merge(parts.models.routes())
        .fallback_service(routes::objects(parts.clone(), api));
    // Through the socket, a page that is being looked at counts as a client.
    let own = Engine::new(parts.home.clone(), false);
    let pages = crate::web::routes(own, Some(parts.node.clone()), "default", true);
    let guarded = guard(
        pages.fallback_service(api.clone()),
        &parts.entrance.token,
        &parts.entrance.page_token,
        access.api.local_addr()?,
    );
    let private = routes::private(parts.clone())
        .merge(proa_serving::routes(serving, |_| None))
        .fallback_service(api);
    let (server, tuning) = (parts.server.clone(), parts.tuning.clone());

    tasks.spawn(named("watches", watches.run()));
    tasks.spawn(named("node", workloads));
    tasks.spawn(named("tuning controller", controllers));
    tasks.spawn(named("pipeline controller", runs));
    tasks.spawn(named("serving controller", services));
    tasks.spawn(named("registry", deployments));
    tasks.spawn(named("scheduler", scheduler.run()));
    tasks.spawn(named("caller sweep", callers));
    tasks.spawn(named("memory release", memory::release(parts.clone())));
    tasks.spawn(named("API server", async move { server.run().await }));
    tasks.spawn(named(
        "socket",
        listeners::serve_unix(local, private, parts.clients.clone()),
    ));
    tasks.spawn(named(
        "listener",
        listeners::serve_tcp(access.api, access.tls, guarded),
    ));
    for listener in access
        .db_manager_alias
        .into_iter()
        .chain([access.db_manager])
    {
        let serving = tuning.clone().serve_metrics(listener);
        tasks.spawn(async { Ok(serving.await.map(|()| "metrics service")?) });
    }
    Ok(parts)
}

fn scheduling(home: &Home, mode: &Mode) -> anyhow::Result<Configuration> {
    let file = match mode {
        Mode::Foreground {
            scheduler_config: Some(named),
            ..
        } => Some(named.clone()),
        _ => Some(home.path().join("scheduler.yaml")).filter(|file| file.exists()),
    };
    Configuration::load(file.as_deref(), Site::Machine, Catalog::default())
        .map_err(crate::commands::scheduler::failure)
}

async fn named(name: &'static str, part: impl Future<Output = ()>) -> anyhow::Result<&'static str> {
    part.await;
    Ok(name)
}

/// Takes the lock, from a detached engine if need be. Its workloads are adopted.
async fn take_over(home: &Home) -> anyhow::Result<File> {
    let deadline = Instant::now() + Duration::from_secs(30);
    while Instant::now() < deadline {
        if let Some(lock) = home.try_lock()? {
            return Ok(lock);
        }
        match Engine::running(home.clone()).await {
            Some((_, hello)) if hello.is_foreground => {
                bail!(
                    "`proa server` already runs for {} as process {}; end it with `proa stop`",
                    home.path().display(),
                    hello.pid
                )
            }
            // It exits without answering.
            Some((engine, _)) => drop(engine.post::<()>(protocol::STOP, &()).await),
            None => sleep(Duration::from_millis(2)).await,
        }
    }
    bail!(
        "another engine holds {} and does not answer; see {}",
        home.path().display(),
        home.log().display()
    )
}

/// Ends once a detached engine has had nothing to do for long enough.
async fn idle(parts: &Parts) {
    let Mode::Detached { idle } = parts.mode else {
        return std::future::pending().await;
    };
    let (mut since, mut visits) = (Instant::now(), 0);
    while since.elapsed() < idle {
        sleep(idle / 10).await;
        let was_visited = std::mem::replace(&mut visits, parts.clients.visits()) != visits;
        if was_visited
            || parts.clients.any()
            || parts.is_busy()
            || parts.home.keep_up_marker().exists()
        {
            since = Instant::now();
        }
    }
}
