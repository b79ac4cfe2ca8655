//! The engine's end of the socket to a shim.

use std::io;
use std::sync::Mutex;

use proa_shim::{Journal, Spawner, State, line};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::lock;
use crate::python::warm::Ticket;

pub struct Shim {
    socket: BufReader<UnixStream>,
    received: Vec<u8>,
}

impl Shim {
    pub fn spawn(spawner: &Mutex<Spawner>, journal: Journal) -> io::Result<Shim> {
        Shim::new(lock(spawner).spawn(journal)?)
    }

    pub fn fork(ticket: &Ticket, journal: Journal) -> io::Result<Shim> {
        Shim::new(ticket.spawn(&journal)?)
    }

    pub fn attach(folder: &std::path::Path) -> io::Result<Shim> {
        Shim::new(proa_shim::connect(folder)?)
    }

    fn new(socket: std::os::unix::net::UnixStream) -> io::Result<Shim> {
        socket.set_nonblocking(true)?;
        Ok(Shim {
            socket: BufReader::with_capacity(2048, UnixStream::from_std(socket)?),
            received: Vec::new(),
        })
    }

    /// A shim that cannot be reached shows in `next`.
    pub async fn send(&mut self, message: &impl Serialize) {
        let _ = self.socket.write_all(&line(message)).await;
    }

    /// `None` once the socket has closed. Safe in `select!`.
    pub async fn next(&mut self) -> Option<State> {
        self.socket
            .read_until(b'\n', &mut self.received)
            .await
            .ok()?;
        serde_json::from_slice(&std::mem::take(&mut self.received)).ok()
    }
}
