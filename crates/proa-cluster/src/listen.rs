//! Accepts connections. Each listener has a bound, and a silent peer is dropped.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

/// Each running trial keeps one.
const MOST_CONNECTIONS: usize = 8192;
/// How long a peer may take to say what it wants. Go clients reuse a connection for 90 seconds.
const PATIENCE: Duration = Duration::from_secs(120);
const GREETING: Duration = Duration::from_secs(10);

/// The address that a request came from, as an extension of it.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

/// What a caller is told who speaks for a Pod from another address.
pub fn not_its_address(peer: IpAddr) -> String {
    format!(
        "{peer} is not known as this Pod's address; Pods must reach proa without a proxy or NAT"
    )
}

/// Routes that can be added to while they are served.
#[derive(Clone)]
pub struct Routes(Arc<Mutex<Router>>);

impl Routes {
    pub fn new(routes: Router) -> Self {
        Self(Arc::new(Mutex::new(routes)))
    }

    pub fn add(&self, more: Router) {
        let mut routes = self.0.lock().expect("no holder panics");
        *routes = routes.clone().merge(more);
    }

    fn current(&self) -> Router {
        self.0.lock().expect("no holder panics").clone()
    }
}

/// On every address of the Pod, in both families where it has them.
pub async fn bind(port: u16) -> anyhow::Result<TcpListener> {
    let bound = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
        bound => bound,
    };
    bound.with_context(|| format!("cannot listen on port {port}"))
}

pub async fn serve(mut listener: TcpListener, tls: Option<TlsAcceptor>, routes: Routes) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            (stream, address) = Listener::accept(&mut listener), if connections.len() < MOST_CONNECTIONS => {
                let (tls, routes, peer) = (tls.clone(), routes.clone(), Peer(address.ip().to_canonical()));
                connections.spawn(async move {
                    let _ = stream.set_nodelay(true);
                    match tls {
                        None => answer(stream, peer, routes).await,
                        Some(tls) => if let Ok(Ok(stream)) = timeout(GREETING, tls.accept(stream)).await {
                            answer(stream, peer, routes).await;
                        },
                    }
                });
            }
            Some(ended) = connections.join_next() => if let Err(error) = ended {
                tracing::error!("a request failed: {error}");
            }
        }
    }
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    routes: Routes,
) {
    let service = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(peer);
        routes.current().oneshot(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    // A peer that hangs up has nobody to tell.
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}
