//! Answers requests: a few by itself, and the rest through a pool.
//!
//! A replica's status, headers and body come back unchanged, whatever the mirror and the logger do.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, Incoming};
use proa_api::serving::LogMode;
use tokio::sync::mpsc;
use tokio::time::timeout_at;

use crate::Limits;
use crate::body::{Body, Budget};
use crate::call::{self, Answer, Call, INFERENCE_SERVICE, Rest};
use crate::logger::{self, Event, Logger};
use crate::metrics::{self, ByStatus};
use crate::pool::{Pool, Visit};
use crate::refusal::{Refusal, grpc_flag, reply, status_of_grpc};
use crate::routes::{Door, Routes};

const POOL_HEADER: HeaderName = HeaderName::from_static("proa-pool");

pub struct Gateway {
    pub routes: Routes,
    pub logger: Logger,
    pub is_ready: AtomicBool,
    /// Clients are asked to connect anew.
    pub is_leaving: AtomicBool,
    limits: Limits,
    room: Budget,
    mirror_room: Budget,
    mirror_places: Budget,
    refused: ByStatus,
}

impl Gateway {
    pub fn new(limits: Limits) -> Self {
        Self {
            routes: Routes::default(),
            logger: Logger::new(limits),
            is_ready: AtomicBool::new(false),
            is_leaving: AtomicBool::new(false),
            limits,
            room: Budget::new(limits.total_bytes),
            mirror_room: Budget::new(limits.body_bytes),
            mirror_places: Budget::new(limits.mirrored),
            refused: ByStatus::default(),
        }
    }

    pub fn answer_admin(&self, path: &str) -> Response<Body> {
        match path {
            "/ready" => check("ready", self.is_ready.load(Relaxed)),
            "/metrics" => self.metrics(),
            _ => reply(
                StatusCode::NOT_FOUND,
                "text/plain",
                "try /ready or /metrics\n",
            ),
        }
    }

    pub async fn answer(
        self: &Arc<Self>,
        door: Door,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let (version, is_grpc) = (request.version(), call::is_grpc(&request));
        let outcome = match self.own_answer(door, &request, is_grpc) {
            Some(response) => {
                if is_grpc {
                    // Unread, the request's stream would be reset, which some clients take badly.
                    let _ = Box::pin(Call::read(request, self.limits, &self.room)).await;
                }
                Ok(response)
            }
            None => self.forward(door, request).await,
        };
        let mut response = outcome.unwrap_or_else(|refusal| {
            self.refused.count(refusal.status().as_u16());
            refusal.answer(is_grpc)
        });
        if version < Version::HTTP_2 && self.is_leaving.load(Relaxed) {
            (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// Probes and scrapes must not wake a model, or keep it awake.
    fn own_answer(
        &self,
        door: Door,
        request: &Request<Incoming>,
        is_grpc: bool,
    ) -> Option<Response<Body>> {
        let path = request.uri().path();
        if is_grpc {
            return match path.strip_prefix(INFERENCE_SERVICE)? {
                "ServerLive" => Some(grpc_flag(true)),
                "ServerReady" => Some(grpc_flag(self.routes.is_open(door))),
                _ => None,
            };
        }
        if path == "/metrics" && door == Door::Entry && request.method() == Method::GET {
            return Some(self.metrics());
        }
        Some(match path.strip_prefix("/v2/health/")? {
            "live" => check("live", true),
            "ready" => check("ready", self.routes.is_open(door)),
            _ => Refusal::NoSuchCheck.answer(false),
        })
    }

    fn metrics(&self) -> Response<Body> {
        let page = metrics::render(&self.routes, &self.refused);
        reply(StatusCode::OK, metrics::CONTENT_TYPE, page)
    }

    /// An error is a refusal before any pool had the request.
    async fn forward(
        self: &Arc<Self>,
        door: Door,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Refusal> {
        let (mut call, _room) = Call::read(request, self.limits, &self.room).await?;
        let arrival = Instant::now();
        let mut visit = self.routes.visit(door, arrival).ok_or(Refusal::NoRoute)?;
        if call.has_payload() {
            self.mirror(door, &call);
        }
        let mut event_id = None;
        loop {
            match self.exchange(&mut call, visit, &mut event_id).await {
                Some(response) => return Ok(response),
                None => visit = self.routes.visit(door, arrival).ok_or(Refusal::NoRoute)?,
            }
        }
    }

    fn mirror(self: &Arc<Self>, door: Door, call: &Call) {
        let admit = |pool: &Pool| {
            let claims = (self.mirror_places.claim(1)).zip(self.mirror_room.claim(call.body.len()));
            match claims {
                Some(_) => pool.series.mirrored.inc(),
                None => pool.series.mirror_dropped.inc(),
            };
            claims
        };
        let Some((visit, claims)) = self.routes.visit_mirror(door, admit) else {
            return;
        };
        let (gateway, mut call) = (self.clone(), call.clone());
        tokio::spawn(async move {
            if let Some(mut response) = gateway.exchange(&mut call, visit, &mut None).await {
                while let Some(Ok(_)) = response.frame().await {}
            }
            drop(claims);
        });
    }

    /// None if the request must be routed again. `event_id` is set once the request is logged.
    async fn exchange(
        self: &Arc<Self>,
        call: &mut Call,
        mut visit: Visit,
        event_id: &mut Option<HeaderValue>,
    ) -> Option<Response<Body>> {
        if visit.settings.logger.is_some() && call.has_payload() && event_id.is_none() {
            let id = event_id.insert(logger::event_id(&call.headers));
            if let Some(mut event) =
                (self.logger).begin(&visit, LogMode::Request, id, &call.headers)
            {
                event.append(&call.body);
                self.logger.submit(event);
            }
        }
        let (mut response, rest, status) = match call.deliver(&visit, self.limits).await {
            Ok(Some(Answer { response, rest })) => {
                let trailers = response.body().trailers.as_deref();
                let ending = call.is_grpc.then(|| trailers.unwrap_or(response.headers()));
                let status = ending.and_then(status_of_grpc);
                let status = status.unwrap_or(response.status().as_u16());
                (response, rest, status)
            }
            Ok(None) => {
                visit.status = None;
                return None;
            }
            Err(refusal) => (
                refusal.answer(call.is_grpc),
                None,
                refusal.status().as_u16(),
            ),
        };
        if let Some(name) = &visit.settings.header {
            (response.headers_mut().entry(POOL_HEADER)).or_insert_with(|| name.clone());
        }
        let begin = |id| (self.logger).begin(&visit, LogMode::Response, id, response.headers());
        let mut event = event_id.as_ref().and_then(begin);
        if let Some(event) = &mut event {
            event.append(&response.body().data);
        }
        match rest {
            None => self.conclude(visit, event, status),
            Some(rest) => {
                let (client, receiver) = mpsc::channel(2);
                response.body_mut().rest = Some(receiver);
                tokio::spawn(self.clone().stream(rest, client, visit, event, status));
            }
        }
        Some(response)
    }

    /// A task of its own, so that a client that stops reading cannot keep a replica past the timeout.
    async fn stream(
        self: Arc<Self>,
        mut rest: Rest,
        client: mpsc::Sender<Option<Frame<Bytes>>>,
        visit: Visit,
        mut event: Option<Event>,
        mut status: u16,
    ) {
        // Says whether the replica sent it all, unless the client leaves first.
        let copy = async {
            loop {
                let place = client.reserve().await.ok()?;
                let frame = tokio::select! {
                    biased;
                    frame = rest.body.frame() => frame,
                    () = client.closed() => return None,
                };
                let frame = match frame {
                    Some(Ok(frame)) => frame,
                    Some(Err(_)) => return Some(false),
                    None => return Some(true),
                };
                if let (Some(event), Some(data)) = (&mut event, frame.data_ref()) {
                    event.append(data);
                }
                let trailers = frame.trailers_ref();
                status = trailers.and_then(status_of_grpc).unwrap_or(status);
                let is_last = trailers.is_some() || rest.body.is_end_stream();
                place.send(Some(frame));
                if is_last {
                    return Some(true);
                }
            }
        };
        let deadline = visit.deadline();
        match timeout_at(deadline, copy).await {
            Ok(Some(true)) => {
                rest.finish();
                self.conclude(visit, event, status);
                let _ = timeout_at(deadline, client.send(None)).await;
            }
            Ok(Some(false)) => self.conclude(visit, event, StatusCode::BAD_GATEWAY.as_u16()),
            Err(_) => self.conclude(visit, event, StatusCode::GATEWAY_TIMEOUT.as_u16()),
            Ok(None) => {}
        }
    }

    fn conclude(&self, mut visit: Visit, event: Option<Event>, status: u16) {
        visit.status = Some(status);
        if let Some(mut event) = event {
            event.set_status(status);
            self.logger.submit(event);
        }
    }
}

fn check(name: &str, holds: bool) -> Response<Body> {
    let status = match holds {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    };
    reply(
        status,
        "application/json",
        format!("{{\"{name}\":{holds}}}"),
    )
}
