//! Listens on one loopback port, and hands its connections to its targets in turn.

use std::net::Ipv4Addr;
use std::time::Duration;

use proa_control::retrying;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Each takes two of the engine's open files. Further ones wait in the kernel's queue.
const MOST_CONNECTIONS: usize = 2048;
/// A client may have seen that a Pod is ready before this has.
const PATIENCE: Duration = Duration::from_secs(1);

pub async fn run(port: u16, targets: watch::Receiver<Vec<u16>>) {
    let what = format!("listen on port {port} for a Service");
    let listener = retrying(&what, || TcpListener::bind((Ipv4Addr::LOCALHOST, port))).await;
    let mut connections = JoinSet::new();
    let mut turn = 0usize;
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            (client, _) = retrying(&what, || listener.accept()), if connections.len() < MOST_CONNECTIONS => {
                turn = turn.wrapping_add(1);
                connections.spawn(relay(client, targets.clone(), turn));
            }
        }
    }
}

async fn relay(mut client: TcpStream, mut targets: watch::Receiver<Vec<u16>>, turn: usize) {
    let any = targets.wait_for(|targets| !targets.is_empty());
    let mut ports = match tokio::time::timeout(PATIENCE, any).await {
        Ok(Ok(ports)) => ports.clone(),
        _ => return,
    };
    let first = turn % ports.len();
    ports.rotate_left(first);
    for port in ports {
        // A Pod that has only just died refuses, and the next one is tried.
        if let Ok(mut server) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
            // A failure of either side ends both, which is all that there is to do about it.
            let _ = client.set_nodelay(true).and(server.set_nodelay(true));
            let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
            return;
        }
    }
}
