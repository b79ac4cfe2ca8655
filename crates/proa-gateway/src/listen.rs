//! Listeners and their connections.
//!
//! A port can pass from one gateway to another without a lost request: a connection that the
//! kernel has completed is served, and a busy client is told to leave before it is closed.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::proxy::Gateway;
use crate::routes::Door;

const BACKLOG: u32 = 4096;
const IDLE_TIME: Duration = Duration::from_secs(600);
const STREAMS_PER_CONNECTION: u32 = 1024;
/// Closing an idle connection races with its next request, so clients first get this long to send
/// one and read `Connection: close`.
const LEAVE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Side {
    Traffic(Door),
    Admin,
}

/// Each connection holds a receiver of this, so the sender knows when all have ended.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Open,
    /// No more connections are accepted.
    Closed,
    /// Connections end once they have no request.
    Ending,
}

pub struct Listener {
    socket: TcpListener,
    side: Side,
}

impl Listener {
    pub fn bind(address: SocketAddr, side: Side) -> Result<Self, Error> {
        let bind = || {
            let socket = match address {
                SocketAddr::V4(_) => TcpSocket::new_v4()?,
                SocketAddr::V6(_) => TcpSocket::new_v6()?,
            };
            socket.set_reuseaddr(true)?;
            socket.set_reuseport(matches!(side, Side::Traffic(_)))?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let socket = bind().map_err(|cause| Error::Listen { address, cause })?;
        Ok(Self { socket, side })
    }

    /// Returns once the listener is closed.
    pub async fn accept(self, gateway: &Arc<Gateway>, phase: watch::Receiver<Phase>) {
        let start = |stream| {
            tokio::spawn(converse(stream, self.side, gateway.clone(), phase.clone()));
        };
        let mut closed = std::pin::pin!(reach(phase.clone(), Phase::Closed));
        loop {
            tokio::select! {
                biased;
                () = &mut closed => break,
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, _)) => start(stream),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(Duration::from_millis(250)).await;
                    }
                },
            }
        }
        #[cfg(target_os = "linux")]
        if ignore_new_connections(&self.socket).is_ok() {
            // For handshakes that have begun.
            sleep(Duration::from_millis(1)).await;
        }
        // Tokio's own `accept` trusts its last poll, and may miss the newest connections.
        let Ok(socket) = self.socket.into_std() else {
            return;
        };
        let queued = std::iter::from_fn(|| socket.accept().ok()).take(2 * BACKLOG as usize);
        let queued: Vec<_> = queued.collect();
        drop(socket);
        for (stream, _) in queued {
            let stream = (stream.set_nonblocking(true)).and_then(|()| TcpStream::from_std(stream));
            stream.into_iter().for_each(&start);
        }
    }
}

/// Closing a listener resets whatever arrived after its last `accept`. A dropped SYN is sent again
/// instead, and then finds the port's other listener.
#[cfg(target_os = "linux")]
fn ignore_new_connections(socket: &TcpListener) -> io::Result<()> {
    use nix::libc::{BPF_ABS, BPF_B, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET};
    use socket2::{SockFilter, SockRef};

    const TCP_FLAGS_OFFSET: u32 = 13;
    const SYN: u32 = 0x02;
    SockRef::from(socket).attach_filter(&[
        SockFilter::new((BPF_LD | BPF_B | BPF_ABS) as u16, 0, 0, TCP_FLAGS_OFFSET),
        SockFilter::new((BPF_JMP | BPF_JSET) as u16, 0, 1, SYN),
        SockFilter::new(BPF_RET as u16, 0, 0, 0),
        SockFilter::new(BPF_RET as u16, 0, 0, u32::MAX),
    ])
}

/// Returns once every connection has ended.
pub async fn finish(phase: &watch::Sender<Phase>) {
    let _ = timeout(LEAVE_TIME, phase.closed()).await;
    phase.send_replace(Phase::Ending);
    phase.closed().await;
}

async fn reach(mut phase: watch::Receiver<Phase>, wanted: Phase) {
    let _ = phase.wait_for(|now| *now >= wanted).await;
}

async fn converse(
    stream: TcpStream,
    side: Side,
    gateway: Arc<Gateway>,
    phase: watch::Receiver<Phase>,
) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(move |request| {
        let gateway = gateway.clone();
        async move {
            Ok::<_, Infallible>(match side {
                Side::Traffic(door) => gateway.answer(door, request).await,
                Side::Admin => gateway.answer_admin(request.uri().path()),
            })
        }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    (builder.http1().timer(TokioTimer::new())).header_read_timeout(IDLE_TIME);
    (builder.http2().timer(TokioTimer::new()))
        .keep_alive_interval(IDLE_TIME)
        .max_concurrent_streams(STREAMS_PER_CONNECTION);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    // A connection's error is its client's business.
    tokio::select! {
        biased;
        _ = connection.as_mut() => {}
        () = reach(phase.clone(), Phase::Ending) => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
