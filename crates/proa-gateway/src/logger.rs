//! Sends payloads to a logger as KServe does: CloudEvents in binary mode, where a request and its
//! answer have the same `Ce-Id`.
//!
//! A request never waits for the logger. An event that finds no room, or that the logger does not
//! take, is dropped and counted.

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use proa_api::serving::LogMode;
use proa_api::serving::gateway as table;
use tokio::sync::{Semaphore, mpsc};

use crate::Limits;
use crate::body::{Budget, Claim};
use crate::pool::{Pool, Visit};

const EVENTS_AT_ONCE: usize = 32;
const SEND_TIME: Duration = Duration::from_secs(10);
const FLUSH_TIME: Duration = Duration::from_secs(3);
const ID: HeaderName = HeaderName::from_static("ce-id");
/// Without these a payload cannot be read. The last is that of V2's binary extension.
const PAYLOAD_HEADERS: [HeaderName; 3] = [
    CONTENT_TYPE,
    CONTENT_ENCODING,
    HeaderName::from_static("inference-header-content-length"),
];

pub struct Destination {
    url: String,
    mode: LogMode,
    headers: HeaderMap,
    /// Only the first of a run of failures is logged.
    is_failing: AtomicBool,
}

impl Destination {
    pub fn of(table: &table::Table, pool: &table::Pool) -> Option<Self> {
        let logger = pool.logger.as_ref()?;
        let source = format!(
            "/namespaces/{}/inferenceservices/{}",
            table.namespace, table.name
        );
        let attributes = [
            ("ce-specversion", "1.0"),
            ("ce-source", &source),
            ("ce-inferenceservicename", &table.name),
            ("ce-namespace", &table.namespace),
            ("ce-component", &pool.component),
            ("ce-endpoint", &pool.name),
            ("ce-metadata", "{}"),
        ];
        let header =
            |(name, value): (_, &str)| Some((HeaderName::from_static(name), value.parse().ok()?));
        Some(Self {
            url: logger.url.clone(),
            mode: logger.mode,
            headers: attributes.into_iter().filter_map(header).collect(),
            is_failing: AtomicBool::new(false),
        })
    }
}

/// The caller's own, or else a new one.
pub fn event_id(request: &HeaderMap) -> HeaderValue {
    let given = request.get(ID).filter(|id| !id.is_empty()).cloned();
    given.unwrap_or_else(|| text_header(uuid::Uuid::new_v4()))
}

fn text_header(value: impl ToString) -> HeaderValue {
    HeaderValue::try_from(value.to_string()).expect("UUIDs and times are ASCII")
}

/// Counts as dropped unless it is delivered.
pub struct Event {
    pool: Arc<Pool>,
    destination: Arc<Destination>,
    /// Only what differs between events, since thousands may wait.
    headers: Vec<(HeaderName, HeaderValue)>,
    data: Vec<u8>,
    /// None once the data has outgrown the room.
    room: Option<Claim>,
    is_delivered: bool,
}

impl Event {
    pub fn append(&mut self, data: &[u8]) {
        if self.room.as_mut().is_some_and(|room| room.grow(data.len())) {
            self.data.extend_from_slice(data);
        } else {
            (self.room, self.data) = (None, Vec::new());
        }
    }

    pub fn set_status(&mut self, status: u16) {
        (self.headers).push((HeaderName::from_static("ce-statuscode"), status.into()));
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        match self.is_delivered {
            true => self.pool.series.events.inc(),
            false => self.pool.series.events_dropped.inc(),
        };
    }
}

pub struct Logger {
    room: Budget,
    /// Bounds the queue. A place is given back once its event has been sent.
    places: Semaphore,
    place_count: u32,
    queue: mpsc::UnboundedSender<Event>,
    queued: Mutex<mpsc::UnboundedReceiver<Event>>,
    /// For http and for https. Only the second needs the system's certificates, or its proxy.
    clients: [OnceLock<reqwest::Result<reqwest::Client>>; 2],
}

impl Logger {
    pub fn new(limits: Limits) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        Self {
            room: Budget::new(limits.body_bytes),
            places: Semaphore::new(limits.events),
            place_count: limits.events as u32,
            queue,
            queued: Mutex::new(queued),
            clients: Default::default(),
        }
    }

    /// An empty event, if the visit's pool logs this half (`Request` or `Response`) of a call.
    pub fn begin(
        &self,
        visit: &Visit,
        half: LogMode,
        id: &HeaderValue,
        message: &HeaderMap,
    ) -> Option<Event> {
        let destination = visit.settings.logger.as_ref();
        let destination = destination.filter(|it| it.mode == LogMode::All || it.mode == half)?;
        let kind = match half {
            LogMode::Response => "org.kubeflow.serving.inference.response",
            _ => "org.kubeflow.serving.inference.request",
        };
        // A header as it was read would keep its connection's whole buffer alive.
        let copy = |value: &HeaderValue| HeaderValue::from_bytes(value.as_bytes()).ok();
        let mut headers = vec![
            (ID, copy(id)?),
            (
                HeaderName::from_static("ce-type"),
                HeaderValue::from_static(kind),
            ),
            (
                HeaderName::from_static("ce-time"),
                text_header(jiff::Timestamp::now()),
            ),
        ];
        let given = |name| message.get(&name).and_then(copy).map(|value| (name, value));
        headers.extend(PAYLOAD_HEADERS.into_iter().filter_map(given));
        Some(Event {
            pool: visit.pool.clone(),
            destination: destination.clone(),
            room: self
                .room
                .claim(headers.iter().map(|(_, value)| value.len()).sum()),
            headers,
            data: Vec::new(),
            is_delivered: false,
        })
    }

    pub fn submit(&self, event: Event) {
        if event.room.is_some()
            && let Ok(place) = self.places.try_acquire()
        {
            place.forget();
            let _ = self.queue.send(event);
        }
    }

    pub async fn deliver(&self) -> Infallible {
        let events = futures::stream::poll_fn(|context| self.queued.lock().poll_recv(context));
        let send = |event| self.send(event);
        events.for_each_concurrent(EVENTS_AT_ONCE, send).await;
        unreachable!("the queue's sender lives as long as its receiver")
    }

    /// Gives the queued events a moment to leave.
    pub async fn flush(&self) {
        let _ = tokio::time::timeout(FLUSH_TIME, self.places.acquire_many(self.place_count)).await;
    }

    async fn send(&self, mut event: Event) {
        let outcome = self.post(&mut event).await;
        event.is_delivered = outcome.is_ok();
        let was_failing = event.destination.is_failing.swap(outcome.is_err(), Relaxed);
        if let (Err(cause), false) = (outcome, was_failing) {
            tracing::warn!("cannot log the payloads of {}: {cause}", event.pool.name);
        }
        self.places.add_permits(1);
    }

    async fn post(&self, event: &mut Event) -> Result<(), String> {
        let url = reqwest::Url::parse(&event.destination.url);
        let url = url.map_err(|error| format!("the logger's URL is not valid: {error}"))?;
        let is_secure = url.scheme() == "https";
        let client = self.clients[usize::from(is_secure)].get_or_init(|| {
            let builder = reqwest::Client::builder().timeout(SEND_TIME);
            let builder = builder.redirect(reqwest::redirect::Policy::none());
            match is_secure {
                true => builder.build(),
                false => builder.no_proxy().tls_certs_only([]).build(),
            }
        });
        let mut headers = event.destination.headers.clone();
        headers.extend(event.headers.drain(..));
        let request = client.as_ref().map_err(root_cause)?.post(url);
        let request = request
            .headers(headers)
            .body(std::mem::take(&mut event.data));
        // A URL may hold credentials.
        let response = request.send().await;
        let mut response = response.map_err(|error| root_cause(&error.without_url()))?;
        // Read to its end, so that the connection can be used again.
        while let Ok(Some(_)) = response.chunk().await {}
        match response.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("the logger answered {status}")),
        }
    }
}

fn root_cause(error: &reqwest::Error) -> String {
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
