//! Accepts connections, and deals them out to one event loop for each core.
//!
//! A request costs microseconds, and a scheduler that moved it between threads would double that.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::rest;
use crate::served::Served;

/// Less than the 30 seconds that Kubernetes gives a Pod.
const FINISH_TIME: Duration = Duration::from_secs(25);
/// Longer than the gateway keeps an idle connection.
const IDLE_TIME: Duration = Duration::from_secs(900);

fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
}

pub fn serve(
    listener: std::net::TcpListener,
    served: &Arc<Served>,
    announce: impl FnOnce(),
) -> io::Result<()> {
    // The usual soft limit is 1,024 sockets. Fewer still serve.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok();
    }
    listener.set_nonblocking(true)?;
    let main = runtime()?;
    let mut loops = vec![main.handle().clone()];
    let outcome = std::thread::scope(|scope| {
        let alive = watch::Sender::new(());
        for _ in 1..proa_predict::threads() {
            let (other, mut ended) = (runtime()?, alive.subscribe());
            loops.push(other.handle().clone());
            scope.spawn(move || {
                other.block_on(ended.changed()).ok();
                other.shutdown_background();
            });
        }
        main.block_on(accept(listener, &loops, served, announce))
    });
    // A model that hangs must not delay the exit.
    main.shutdown_background();
    outcome
}

async fn accept(
    listener: std::net::TcpListener,
    loops: &[Handle],
    served: &Arc<Served>,
    announce: impl FnOnce(),
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let ending = watch::Sender::new(());
    announce();
    for event_loop in loops.iter().cycle() {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        };
        match accepted.and_then(|(stream, _)| stream.into_std()) {
            Ok(stream) => {
                drop(event_loop.spawn(converse(stream, served.clone(), ending.subscribe())))
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(250)).await;
            }
        }
    }
    drop(listener);
    ending.send_replace(());
    tokio::select! {
        _ = timeout(FINISH_TIME, ending.closed()) => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}

async fn converse(
    stream: std::net::TcpStream,
    served: Arc<Served>,
    mut ending: watch::Receiver<()>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(TcpStream::from_std(stream)?);
    let service = service_fn(move |request| {
        let served = served.clone();
        async move { Ok::<_, Infallible>(rest::answer(&served, request).await) }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIME)
        .writev(false);
    let mut connection = std::pin::pin!(builder.serve_connection(stream, service));
    tokio::select! {
        biased;
        _ = &mut connection => return Ok(()),
        _ = ending.changed() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.map_err(io::Error::other)
}
