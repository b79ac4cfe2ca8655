//! One request, from its client to a replica that answers it.
//!
//! The request is whole in memory, so it can be delivered again. That happens only while the client
//! has seen nothing of an answer, and only a few times, since the request may be what kills replicas.

use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, Version};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::time::{timeout, timeout_at};

use crate::Limits;
use crate::body::{Body, Budget, Claim, Pieces};
use crate::pool::{Lease, NoLease, Settings, Visit};
use crate::refusal::Refusal;
use crate::replica::{Connection, Failure};

const MOST_DELIVERIES: u32 = 3;
/// An answer up to this size is read before it is passed on, so it fails whole or not at all.
const SHORT_ANSWER: usize = 64 << 10;
const STALL_TIME: Duration = Duration::from_secs(60);
/// A client that is still sending would see a reset in place of its refusal.
const DISCARD_TIME: Duration = Duration::from_secs(2);
/// None of its methods streams.
pub const INFERENCE_SERVICE: &str = "/inference.GRPCInferenceService/";

#[derive(Clone)]
pub struct Call {
    method: Method,
    uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub is_grpc: bool,
    deliveries: u32,
}

pub struct Answer {
    /// With as much of the body as has been read.
    pub response: Response<Body>,
    pub rest: Option<Rest>,
}

/// The part of an answer that its replica is still sending.
pub struct Rest {
    pub body: Incoming,
    lease: Lease,
    connection: Option<Connection>,
}

impl Rest {
    /// For when the body has ended.
    pub fn finish(self) {
        self.lease.replica.keep(self.connection);
    }
}

pub fn is_grpc(request: &Request<Incoming>) -> bool {
    request.version() == Version::HTTP_2
        && (request.headers().get(header::CONTENT_TYPE))
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

impl Call {
    pub async fn read(
        request: Request<Incoming>,
        limits: Limits,
        room: &Budget,
    ) -> Result<(Self, Claim), Refusal> {
        let is_grpc = is_grpc(&request);
        let (mut head, mut incoming) = request.into_parts();
        let awaits_consent = head.headers.remove(header::EXPECT).is_some();
        let read = match incoming.size_hint().lower() > limits.body_bytes as u64 {
            true if awaits_consent => return Err(Refusal::TooLarge(limits.body_bytes)),
            true => Err(Refusal::TooLarge(limits.body_bytes)),
            false => read_body(&mut incoming, limits, room).await,
        };
        if matches!(read, Err(Refusal::TooLarge(_) | Refusal::OutOfRoom)) {
            let discard = async { while let Some(Ok(_)) = incoming.frame().await {} };
            let _ = timeout(DISCARD_TIME, discard).await;
        }
        let (body, claim) = read?;
        remove_hop_headers(&mut head.headers);
        if is_grpc {
            (head.headers).insert(header::TE, HeaderValue::from_static("trailers"));
        } else if !head.headers.contains_key(header::HOST) {
            let host = head.uri.authority().and_then(|it| it.as_str().parse().ok());
            let host = host.unwrap_or(HeaderValue::from_static("localhost"));
            head.headers.insert(header::HOST, host);
        }
        let call = Self {
            method: head.method,
            uri: head.uri,
            headers: head.headers,
            body,
            is_grpc,
            deliveries: 0,
        };
        Ok((call, claim))
    }

    /// Only these are mirrored and logged.
    pub fn has_payload(&self) -> bool {
        self.method == Method::POST
    }

    /// None if the pool leaves the table before one of its replicas has answered.
    pub async fn deliver(
        &mut self,
        visit: &Visit,
        limits: Limits,
    ) -> Result<Option<Answer>, Refusal> {
        let mut is_waiting = true;
        let attempts = self.attempt_until_answered(visit, limits, &mut is_waiting);
        let outcome = timeout_at(visit.deadline(), attempts).await;
        let seconds = visit.settings.timeout.as_secs();
        outcome.unwrap_or(Err(match is_waiting {
            true => Refusal::NoReplica(seconds),
            false => Refusal::TooSlow(seconds),
        }))
    }

    async fn attempt_until_answered(
        &mut self,
        visit: &Visit,
        limits: Limits,
        is_waiting: &mut bool,
    ) -> Result<Option<Answer>, Refusal> {
        loop {
            *is_waiting = true;
            let mut lease = match visit.lease(limits.waiting).await {
                Ok(lease) => lease,
                Err(NoLease::Retired) => return Ok(None),
                Err(NoLease::QueueFull) => return Err(Refusal::QueueFull),
            };
            *is_waiting = false;
            match self.attempt(&lease, &visit.settings).await {
                Ok((response, body, connection)) => {
                    lease.has_answered = true;
                    let Some(body) = body else {
                        lease.replica.keep(connection);
                        let rest = None;
                        return Ok(Some(Answer { response, rest }));
                    };
                    let rest = Some(Rest {
                        body,
                        lease,
                        connection,
                    });
                    return Ok(Some(Answer { response, rest }));
                }
                Err(failure) => {
                    lease.fail();
                    self.deliveries += u32::from(failure == Failure::Unanswered);
                    if self.deliveries >= MOST_DELIVERIES {
                        return Err(Refusal::Undeliverable(MOST_DELIVERIES));
                    }
                    visit.pool.series.retries.inc();
                }
            }
        }
    }

    async fn attempt(
        &self,
        lease: &Lease,
        settings: &Settings,
    ) -> Result<(Response<Body>, Option<Incoming>, Option<Connection>), Failure> {
        let (response, connection) = lease.replica.send(self.request(settings)).await?;
        let (mut head, mut incoming) = response.into_parts();
        if head.status == StatusCode::SERVICE_UNAVAILABLE
            && (says_close(&head.headers) || lease.is_unlisted())
            && self.deliveries + 1 < MOST_DELIVERIES
            && lease.has_alternative()
        {
            return Err(Failure::Unanswered);
        }
        remove_hop_headers(&mut head.headers);
        head.version = Version::HTTP_11;

        let may_be_short = match incoming.size_hint().exact() {
            Some(length) => length <= SHORT_ANSWER as u64,
            None => self.uri.path().starts_with(INFERENCE_SERVICE),
        };
        let (mut start, mut body) = (Pieces::default(), Body::default());
        let mut has_ended = incoming.is_end_stream();
        while may_be_short && !has_ended && start.len() <= SHORT_ANSWER {
            let frame = incoming.frame().await.transpose();
            match frame
                .map_err(|_| Failure::Unanswered)?
                .map(|it| it.into_data())
            {
                Some(Ok(data)) => {
                    start.push(data);
                    has_ended = incoming.is_end_stream();
                }
                Some(Err(trailers)) => {
                    body.trailers = trailers.into_trailers().ok().map(Box::new);
                    has_ended = true;
                }
                None => has_ended = true,
            }
        }
        body.data = start.into_bytes();
        let rest = (!has_ended).then_some(incoming);
        Ok((Response::from_parts(head, body), rest, connection))
    }

    /// Only gRPC goes on as HTTP/2, which many model servers do not speak.
    fn request(&self, settings: &Settings) -> Request<Body> {
        let mut request = Request::new(Body::whole(self.body.clone()));
        *request.method_mut() = self.method.clone();
        *request.headers_mut() = self.headers.clone();
        let mut target = http::uri::Parts::default();
        target.path_and_query = self.path(settings);
        if self.is_grpc {
            *request.version_mut() = Version::HTTP_2;
            let unnamed = || http::uri::Authority::from_static("localhost");
            target.scheme = Some(Scheme::HTTP);
            target.authority = Some(self.uri.authority().cloned().unwrap_or_else(unnamed));
        }
        *request.uri_mut() = Uri::from_parts(target).unwrap_or_default();
        request
    }

    fn path(&self, settings: &Settings) -> Option<PathAndQuery> {
        match (&settings.predict_path, self.uri.path(), self.uri.query()) {
            (Some(path), "/v1/predict", None) => Some(path.clone()),
            (Some(path), "/v1/predict", Some(query)) => format!("{path}?{query}").parse().ok(),
            _ => self.uri.path_and_query().cloned(),
        }
    }
}

/// Room is claimed as bytes arrive, so a length that is only announced takes none.
async fn read_body(
    incoming: &mut Incoming,
    limits: Limits,
    room: &Budget,
) -> Result<(Bytes, Claim), Refusal> {
    let mut claim = room.claim(0).ok_or(Refusal::OutOfRoom)?;
    let mut pieces = Pieces::default();
    while !incoming.is_end_stream() {
        let data = match timeout(STALL_TIME, incoming.frame()).await {
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(None) => break,
            Ok(Some(Err(_))) | Err(_) => return Err(Refusal::BrokenBody),
        };
        if pieces.len() + data.len() > limits.body_bytes {
            return Err(Refusal::TooLarge(limits.body_bytes));
        }
        if !claim.grow(data.len()) {
            return Err(Refusal::OutOfRoom);
        }
        pieces.push(data);
    }
    Ok((pieces.into_bytes(), claim))
}

fn connection_options(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values = headers.get_all(header::CONNECTION).into_iter();
    let lists = values.filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

fn says_close(headers: &HeaderMap) -> bool {
    connection_options(headers).any(|option| option.eq_ignore_ascii_case("close"))
}

/// Those of RFC 9110, section 7.6.1, which describe one connection and not the message.
fn remove_hop_headers(headers: &mut HeaderMap) {
    let is_hop = |name: &&HeaderName| {
        matches!(
            name.as_str(),
            "connection"
                | "keep-alive"
                | "proxy-connection"
                | "te"
                | "transfer-encoding"
                | "upgrade"
        )
    };
    let mut names: Vec<_> = headers.keys().filter(is_hop).cloned().collect();
    if names.is_empty() {
        return;
    }
    // The coding decided the body's length, whatever this said.
    if names.contains(&header::TRANSFER_ENCODING) {
        names.push(header::CONTENT_LENGTH);
    }
    names.extend(connection_options(headers).filter_map(|name| name.parse().ok()));
    for name in names {
        headers.remove(name);
    }
}
