//! Accepts connections. Each listener has a bound, and a silent peer is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;

const MOST_CONNECTIONS: usize = 256;
/// How long a peer may take to say what it wants. Go clients reuse a connection for 90 seconds.
const PATIENCE: Duration = Duration::from_secs(120);
const GREETING: Duration = Duration::from_secs(10);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);
/// The first byte of a TLS handshake, with which no HTTP request starts.
const TLS_RECORD: u8 = 0x16;

/// The commands that call the engine.
#[derive(Clone, Default)]
pub struct Clients {
    visits: Arc<AtomicU64>,
    departures: Arc<AtomicU64>,
}

struct Visit(Arc<AtomicU64>);

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl Clients {
    pub fn any(&self) -> bool {
        self.visits() > self.departures.load(Ordering::Relaxed)
    }

    /// How many have ever connected.
    pub fn visits(&self) -> u64 {
        self.visits.load(Ordering::Relaxed)
    }

    /// Counts as connected until it is dropped.
    fn visit(&self) -> Visit {
        self.visits.fetch_add(1, Ordering::Relaxed);
        Visit(self.departures.clone())
    }
}

pub async fn serve_unix(listener: UnixListener, routes: Router, clients: Clients) {
    accept("socket", listener, |stream| {
        let (routes, visit) = (routes.clone(), clients.visit());
        async move {
            serve(stream, routes).await;
            drop(visit);
        }
    })
    .await;
}

/// kubectl sends its token only over TLS, and some SDKs cannot be given a certificate.
pub async fn serve_tcp(listener: TcpListener, tls: TlsAcceptor, routes: Router) {
    accept("port", listener, |stream: TcpStream| {
        let (tls, routes) = (tls.clone(), routes.clone());
        async move {
            let mut first = [0];
            if stream.set_nodelay(true).is_err()
                || !matches!(timeout(GREETING, stream.peek(&mut first)).await, Ok(Ok(1)))
            {
                return;
            }
            if first != [TLS_RECORD] {
                serve(stream, routes).await;
            } else if let Ok(Ok(stream)) = timeout(GREETING, tls.accept(stream)).await {
                serve(stream, routes).await;
            }
        }
    })
    .await;
}

async fn accept<L: Listener, Serving>(name: &str, mut listener: L, serve: impl Fn(L::Io) -> Serving)
where
    Serving: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    let mut warned: Option<Instant> = None;
    loop {
        if connections.len() >= MOST_CONNECTIONS
            && warned.is_none_or(|at| at.elapsed() > BETWEEN_WARNINGS)
        {
            tracing::warn!(
                "the API's {name} has {MOST_CONNECTIONS} connections, so further ones wait"
            );
            warned = Some(Instant::now());
        }
        tokio::select! {
            (stream, _) = listener.accept(), if connections.len() < MOST_CONNECTIONS => drop(connections.spawn(serve(stream))),
            Some(ended) = connections.join_next() => if let Err(error) = ended {
                tracing::error!("a request failed: {error}");
            }
        }
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    // A peer that hangs up has nobody to tell.
    let _ = http
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await;
}
