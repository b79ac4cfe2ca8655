//! The proxy in front of a model's replicas. Internal to proa.
//!
//! It splits, mirrors, holds, repeats and logs requests as its table says, and tells the controller
//! how many replicas they need. It keeps working with its last table while the controller is away.
//!
//! Everything runs on one thread: a request costs microseconds, and handing it between threads
//! would cost as much again.

mod body;
mod call;
mod follow;
mod listen;
mod logger;
mod metrics;
mod pool;
mod proxy;
mod refusal;
mod replica;
mod rotation;
mod routes;
mod scale;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use proa_api::serving::gateway::{Report, Table};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::listen::{Listener, Phase, Side};
use crate::proxy::Gateway;
use crate::routes::Door;

/// Posts a report to the controller. The gateway drops the future when it has a newer report.
pub type Ask = Arc<dyn Fn(Report) -> BoxFuture<'static, Result<Table, String>> + Send + Sync>;

/// Less than the 30 seconds that Kubernetes gives a Pod.
const FINISH_TIME: Duration = Duration::from_secs(25);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "gateway-options")]
pub struct Options {
    /// Where clients call
    #[arg(long, value_name = "ADDR")]
    pub listen: SocketAddr,
    /// Where a transformer calls its predictor
    #[arg(long, value_name = "ADDR")]
    pub predictor_listen: Option<SocketAddr>,
    /// Where /ready and /metrics are
    #[arg(long, value_name = "ADDR")]
    pub admin_listen: SocketAddr,
    /// Keeps the last table, for a start while the controller is away
    #[arg(long, value_name = "FILE")]
    pub state: PathBuf,
    /// How long to keep accepting after SIGTERM
    #[arg(long, hide = true, default_value_t = 0)]
    pub linger_seconds: u64,
    #[arg(skip)]
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For one request's body. The copies for the mirror, and for the logger, may each total this.
    pub body_bytes: usize,
    /// For the bodies of all unanswered requests.
    pub total_bytes: usize,
    /// For the requests that wait for one pool's replicas.
    pub waiting: usize,
    /// For unanswered copies to the mirror.
    pub mirrored: usize,
    /// For events that wait for the logger.
    pub events: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 64 << 20,
            total_bytes: 256 << 20,
            waiting: 10_000,
            mirrored: 1024,
            events: 10_000,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        address: SocketAddr,
        cause: io::Error,
    },
    #[error("cannot start the gateway: {0}")]
    Start(io::Error),
}

impl Error {
    /// Never: a gateway's options come from its controller, and a busy port may come free.
    pub fn is_bad_input(&self) -> bool {
        false
    }

    pub fn help(&self) -> Option<&str> {
        match self {
            Self::Listen { cause, .. } if cause.kind() == io::ErrorKind::AddrInUse => {
                Some("stop the program that has this port")
            }
            _ => None,
        }
    }
}

/// Serves until SIGTERM or SIGINT.
pub fn run(options: Options, ask: Ask) -> Result<(), Error> {
    // Each held request has a socket, and the usual soft limit is 1,024. Fewer still serve.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build().map_err(Error::Start)?;
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate()).map_err(Error::Start)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Start)?;
        let linger = Duration::from_secs(options.linger_seconds);
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => linger,
                _ = interrupt.recv() => Duration::ZERO,
            }
        };
        serve(options, ask, stop).await
    });
    // A name that is still being looked up must not delay the exit.
    runtime.shutdown_background();
    outcome
}

/// Serves until `stop` says how long to linger, and then finishes its requests.
pub async fn serve(
    options: Options,
    ask: Ask,
    stop: impl Future<Output = Duration>,
) -> Result<(), Error> {
    let gateway = Arc::new(Gateway::new(options.limits));
    let admin = Listener::bind(options.admin_listen, Side::Admin)?;
    let (_admin_phase, admin_stays_open) = watch::channel(Phase::Open);
    tokio::select! {
        outcome = carry_traffic(&gateway, &options, stop) => outcome,
        // These last as long as the traffic: a held request needs a table even during the exit.
        never = follow::follow(&gateway.routes, &ask, &options.state) => match never {},
        never = gateway.logger.deliver() => match never {},
        () = admin.accept(&gateway, admin_stays_open) => Ok(()),
    }
}

async fn carry_traffic(
    gateway: &Arc<Gateway>,
    options: &Options,
    stop: impl Future<Output = Duration>,
) -> Result<(), Error> {
    let mut stop = std::pin::pin!(stop);
    // A shared port sends us connections as soon as it is bound.
    tokio::select! {
        () = gateway.routes.first_table() => {}
        _ = &mut stop => return Ok(()),
    }
    let mut listeners = vec![Listener::bind(options.listen, Side::Traffic(Door::Entry))?];
    if let Some(address) = options.predictor_listen {
        listeners.push(Listener::bind(address, Side::Traffic(Door::Predictor))?);
    }
    gateway.is_ready.store(true, Relaxed);

    let phase = watch::Sender::new(Phase::Open);
    let accepting = listeners.into_iter();
    let accepting = join_all(accepting.map(|it| it.accept(gateway, phase.subscribe())));
    let closing = async {
        let linger = stop.await;
        gateway.is_ready.store(false, Relaxed);
        if !linger.is_zero() {
            gateway.is_leaving.store(true, Relaxed);
            sleep(linger).await;
        }
        phase.send_replace(Phase::Closed);
    };
    tokio::join!(accepting, closing);
    gateway.is_leaving.store(true, Relaxed);

    let finishing = async {
        listen::finish(&phase).await;
        gateway.logger.flush().await;
    };
    if timeout(FINISH_TIME, finishing).await.is_err() {
        tracing::warn!("stopping with requests unanswered after {FINISH_TIME:?}");
    }
    Ok(())
}
