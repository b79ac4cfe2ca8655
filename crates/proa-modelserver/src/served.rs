//! The model, its names, and the bounds on what waits for it.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use proa_predict::Model;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::reply::Refusal;

pub const MOST_BODY: usize = 64 << 20;
pub const MOST_COLUMNS: usize = 100_000;
/// Of all unanswered requests.
const MOST_BODIES: usize = 256 << 20;
const MOST_WAITING: usize = 1024;
/// Requests that a Python model's workers can choose from, to merge them.
const MOST_OFFERED: usize = 256;
/// The longest pause in a body.
const PAUSE: Duration = Duration::from_secs(60);
/// The one version that a server has.
pub const VERSION: &str = "1";
pub const EXTENSIONS: [&str; 1] = ["binary_tensor_data"];

pub struct Served {
    pub model: Model,
    pub name: String,
    aliases: Vec<String>,
    bytes: Semaphore,
    waiting: Semaphore,
    running: Arc<Semaphore>,
}

impl Served {
    pub fn new(model: Model, name: String, aliases: Vec<String>) -> Self {
        let running = match model.runs_in_python() {
            true => MOST_OFFERED,
            false => proa_predict::threads(),
        };
        Self {
            model,
            name,
            aliases,
            bytes: Semaphore::new(MOST_BODIES),
            waiting: Semaphore::new(MOST_WAITING),
            running: Arc::new(Semaphore::new(running)),
        }
    }

    /// An empty version is the model's only one.
    pub fn check(&self, name: &str, version: &str) -> Result<(), Refusal> {
        let message = if name != self.name && !self.aliases.iter().any(|alias| alias == name) {
            format!(
                "there is no model `{name}`; this server has `{}`",
                self.name
            )
        } else if !["", VERSION].contains(&version) {
            format!("there is no version `{version}`; this server has `{VERSION}`")
        } else {
            return Ok(());
        };
        Err(Refusal(StatusCode::NOT_FOUND, message))
    }

    /// The body counts against the bound for as long as the permit is kept.
    pub async fn read(&self, mut body: Incoming) -> Result<(Bytes, SemaphorePermit<'_>), Refusal> {
        let mut held = self
            .bytes
            .try_acquire_many(0)
            .expect("the semaphore stays open");
        let mut whole = BytesMut::new();
        while !body.is_end_stream() {
            if body.size_hint().lower().saturating_add(whole.len() as u64) > MOST_BODY as u64 {
                return Err(too_large());
            }
            let message = "the body has stalled for 60 seconds";
            let stalled = |_| Refusal(StatusCode::REQUEST_TIMEOUT, message.into());
            let Some(frame) = tokio::time::timeout(PAUSE, body.frame())
                .await
                .map_err(stalled)?
            else {
                break;
            };
            let frame =
                frame.map_err(|error| Refusal::bad(format!("the body is cut short: {error}")))?;
            let part = frame.into_data().unwrap_or_default();
            if whole.len() + part.len() > MOST_BODY {
                return Err(too_large());
            }
            let more = self.bytes.try_acquire_many(part.len() as u32);
            held.merge(more.map_err(|_| Refusal::busy("unanswered requests hold 256 MiB"))?);
            if whole.is_empty() && body.is_end_stream() {
                return Ok((part, held));
            }
            whole.extend_from_slice(&part);
        }
        Ok((whole.freeze(), held))
    }

    /// Runs `work` on another thread, in its turn.
    pub async fn aside<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let place = self.waiting.try_acquire();
        let _place = place.map_err(|_| Refusal::busy("1,024 requests are waiting"))?;
        // The turn goes with the work, which outlasts a caller that hangs up.
        let (turn, served) = (self.running.clone().acquire_owned().await, self.clone());
        let done = tokio::task::spawn_blocking(move || (work(&served), turn).0).await;
        done.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
    }
}

fn too_large() -> Refusal {
    let message = "the body is over the limit of 64 MiB; send fewer rows at a time";
    Refusal(StatusCode::PAYLOAD_TOO_LARGE, message.into())
}
