//! Hands out loopback ports to Pods and Services.
//!
//! Invariants:
//! - None is handed out before those of the stored Pods and Services are known.
//! - They go in turn, so one that no object shows yet is not handed out twice. The first is
//!   random, which keeps two engines apart.

use std::collections::HashSet;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::watch;

/// Most well-known servers listen below this.
const LOWEST: u16 = 12_000;
/// Where Linux starts the ports of outgoing connections, unless it is told otherwise.
const USUAL_EPHEMERAL: u16 = 32_768;
const LEAST_ROOM: usize = 4096;

pub struct Ports {
    range: Range<u16>,
    turn: AtomicUsize,
    held: watch::Sender<Option<HashSet<u16>>>,
}

impl Ports {
    pub fn new() -> Ports {
        let ephemeral = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range");
        Ports {
            range: beside(&ephemeral.unwrap_or_default()),
            turn: usize::from(uuid::Uuid::new_v4().as_u128() as u16).into(),
            held: watch::Sender::new(None),
        }
    }

    /// Sets the ports that objects have.
    pub fn hold(&self, ports: HashSet<u16>) {
        self.held.send_replace(Some(ports));
    }

    /// Whether no object has the port, and nothing listens on it.
    pub async fn is_free(&self, port: u16) -> bool {
        let mut held = self.held.subscribe();
        let held = held.wait_for(Option::is_some).await;
        held.is_ok_and(|held| held.as_ref().is_some_and(|held| !held.contains(&port)))
            && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
    }

    pub async fn take(&self) -> Result<u16, String> {
        for _ in self.range.clone() {
            let turn = self.turn.fetch_add(1, Ordering::Relaxed) % self.range.len();
            let port = self.range.start + turn as u16;
            if self.is_free(port).await {
                return Ok(port);
            }
        }
        let Range { start, end } = self.range;
        Err(format!(
            "no port from {start} to {end} is free on 127.0.0.1"
        ))
    }
}

/// Ports that the kernel gives to no outgoing connection, if it leaves enough of them.
fn beside(ephemeral: &str) -> Range<u16> {
    let bounds: Vec<u16> = ephemeral.split_whitespace().flat_map(str::parse).collect();
    let free = match bounds[..] {
        [low, high] => vec![LOWEST..low, high.saturating_add(1)..u16::MAX],
        _ => Vec::new(),
    };
    let roomy = free.into_iter().find(|range| range.len() >= LEAST_ROOM);
    roomy.unwrap_or(LOWEST..USUAL_EPHEMERAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_avoid_the_kernels_own_where_they_can() {
        assert_eq!(beside("20000\t60999\n"), 12_000..20_000);
        assert_eq!(beside("1024 50000"), 50_001..65_535);
        assert_eq!(beside("1024 65535"), 12_000..32_768);
        assert_eq!(beside(""), 12_000..32_768);
    }
}
