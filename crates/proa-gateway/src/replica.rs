//! One address, and the connections that are kept open to it.

use std::time::Duration;

use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::body::Body;

/// Long enough for one lost SYN, which is sent again after a second.
const CONNECT_TIME: Duration = Duration::from_secs(2);
const IDLE_CONNECTIONS: usize = 256;

pub struct Replica {
    pub address: String,
    idle: Mutex<Vec<Connection>>,
    multiplexed: tokio::sync::Mutex<Option<http2::SendRequest<Body>>>,
}

pub type Connection = http1::SendRequest<Body>;

#[derive(PartialEq)]
pub enum Failure {
    /// The replica cannot have seen the request.
    Unreached,
    Unanswered,
}

impl Replica {
    pub fn new(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            idle: Mutex::default(),
            multiplexed: tokio::sync::Mutex::default(),
        }
    }

    /// An HTTP/1 connection comes with the answer, to be [kept](Self::keep) once that has been read.
    pub async fn send(
        &self,
        mut request: Request<Body>,
    ) -> Result<(Response<Incoming>, Option<Connection>), Failure> {
        if request.version() == Version::HTTP_2 {
            return Ok((Box::pin(self.send_multiplexed(request)).await?, None));
        }
        loop {
            let kept = self.idle.lock().pop();
            let is_new = kept.is_none();
            let mut connection = match kept {
                Some(connection) => connection,
                None => Box::pin(self.open()).await.ok_or(Failure::Unreached)?,
            };
            if connection.ready().await.is_ok() {
                match connection.try_send_request(request).await {
                    Ok(response) => return Ok((response, Some(connection))),
                    Err(mut error) => request = error.take_message().ok_or(Failure::Unanswered)?,
                }
            }
            if is_new {
                return Err(Failure::Unreached);
            }
        }
    }

    pub fn keep(&self, connection: Option<Connection>) {
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_CONNECTIONS {
            idle.extend(connection.filter(|it| !it.is_closed()));
        }
    }

    /// After one connection has failed, the others may be as stale.
    pub fn forget_connections(&self) {
        self.idle.lock().clear();
        if let Ok(mut multiplexed) = self.multiplexed.try_lock() {
            *multiplexed = None;
        }
    }

    async fn connect(&self) -> Option<TokioIo<TcpStream>> {
        let connecting = TcpStream::connect(self.address.as_str());
        let stream = timeout(CONNECT_TIME, connecting).await.ok()?.ok()?;
        stream.set_nodelay(true).ok()?;
        Some(TokioIo::new(stream))
    }

    async fn open(&self) -> Option<Connection> {
        let (connection, driver) = http1::handshake(self.connect().await?).await.ok()?;
        // It ends with `connection`, through which its errors arrive.
        tokio::spawn(driver);
        Some(connection)
    }

    async fn multiplexed(&self) -> Option<http2::SendRequest<Body>> {
        let mut shared = self.multiplexed.lock().await;
        if shared.as_ref().is_none_or(|it| it.is_closed()) {
            let stream = self.connect().await?;
            let (connection, driver) = http2::handshake(TokioExecutor::new(), stream).await.ok()?;
            tokio::spawn(driver);
            *shared = Some(connection);
        }
        shared.clone()
    }

    async fn send_multiplexed(
        &self,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, Failure> {
        // The wait for another request's attempt to connect counts too.
        let connection = timeout(CONNECT_TIME, self.multiplexed()).await;
        let mut connection = connection.ok().flatten().ok_or(Failure::Unreached)?;
        let sent = connection.try_send_request(request).await;
        sent.map_err(|error| match error.message() {
            Some(_) => Failure::Unreached,
            None => Failure::Unanswered,
        })
    }
}
