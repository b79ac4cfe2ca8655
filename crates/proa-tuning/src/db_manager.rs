//! Katib's `DBManager` service.
//!
//! Its clients send no token, so it gives them little: reports are taken only for
//! unfinished trials, and metrics are deleted only with their Trial. On a cluster the caller's
//! address decides which trial it may report for, and which namespace it may read.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use proa_api::katib::Trial;
use proa_api::metadata::is_dns_name;
use proa_records::Sample;
use tokio::net::TcpListener;
use tonic::transport::server::Server;
use tonic::{Request, Response, Status};

use crate::Context;
use crate::proto::db_manager_server::{DbManager, DbManagerServer};
use crate::proto::*;

/// The most entries in one reply.
const MOST_ENTRIES: usize = 1_000_000;

pub async fn serve(cx: Arc<Context>, listener: TcpListener) -> Result<(), tonic::transport::Error> {
    let incoming = crate::connections::incoming(listener);
    Server::builder()
        .serve_with_incoming(DbManagerServer::new(Service(cx)), incoming)
        .await
}

struct Service(Arc<Context>);

#[tonic::async_trait]
impl DbManager for Service {
    async fn report_observation_log(
        &self,
        request: Request<ReportObservationLogRequest>,
    ) -> Result<Response<ReportObservationLogReply>, Status> {
        let peer = peer(&request)?;
        let ReportObservationLogRequest {
            trial_name,
            observation_log,
        } = request.into_inner();
        let trials = self.0.unfinished.named(&trial_name).await;
        let now = Timestamp::now();
        let sample = |entry: MetricLog| {
            let Metric { name, value } = entry.metric.unwrap_or_default();
            Ok(Sample {
                name,
                value,
                time: time(&entry.time_stamp, now)?,
            })
        };
        let entries = observation_log.unwrap_or_default().metric_logs;
        let samples = entries
            .into_iter()
            .map(sample)
            .collect::<Result<_, Status>>()?;
        if let Some(kubelets) = &self.0.kubelets {
            kubelets.push(peer, trials, samples).await?;
        } else {
            let uid = only(&trial_name, trials.iter().map(AsRef::as_ref))?.ok_or_else(|| {
                Status::not_found(format!(
                    "no unfinished trial is named `{trial_name}`; report under KATIB_TRIAL_NAME"
                ))
            })?;
            self.0
                .records
                .push(uid, samples)
                .await
                .map_err(unavailable)?;
        }
        Ok(Response::new(ReportObservationLogReply {}))
    }

    async fn get_observation_log(
        &self,
        request: Request<GetObservationLogRequest>,
    ) -> Result<Response<GetObservationLogReply>, Status> {
        let (peer, request) = (peer(&request)?, request.into_inner());
        if !is_dns_name(&request.trial_name) {
            return Err(Status::invalid_argument(format!(
                "`{}` is not a trial's name",
                request.trial_name
            )));
        }
        let span =
            time(&request.start_time, Timestamp::MIN)?..=time(&request.end_time, Timestamp::MAX)?;
        let named = ListParams::default().fields(&format!("metadata.name={}", request.trial_name));
        let namespace = match &self.0.kubelets {
            Some(kubelets) => kubelets.readable(peer).await?,
            None => None,
        };
        let trials = match namespace {
            Some(namespace) => Api::<Trial>::namespaced(self.0.client.clone(), &namespace),
            None => Api::all(self.0.client.clone()),
        };
        let trials = trials.list(&named).await.map_err(unavailable)?;
        let uid = only(&request.trial_name, &trials)?.unwrap_or_default();
        let scan = self.0.records.scan(
            uid,
            (request.metric_name, span, Vec::new()),
            |(name, span, found), sample| {
                if (name.is_empty() || *name == sample.name)
                    && span.contains(&sample.time)
                    && found.len() <= MOST_ENTRIES
                {
                    found.push(sample);
                }
            },
        );
        let (.., mut samples) = scan.await.map_err(unavailable)?;
        if samples.len() > MOST_ENTRIES {
            return Err(Status::resource_exhausted(format!(
                "over {MOST_ENTRIES} entries match; name a metric or a span of time"
            )));
        }
        samples.sort_by_key(|sample| sample.time);
        let entry = |Sample { name, value, time }| MetricLog {
            time_stamp: time.to_string(),
            metric: Some(Metric { name, value }),
        };
        let observation_log = Some(ObservationLog {
            metric_logs: samples.into_iter().map(entry).collect(),
        });
        Ok(Response::new(GetObservationLogReply { observation_log }))
    }

    async fn delete_observation_log(
        &self,
        _: Request<DeleteObservationLogRequest>,
    ) -> Result<Response<DeleteObservationLogReply>, Status> {
        Err(Status::permission_denied(
            "metrics go with their Trial; delete the Trial",
        ))
    }
}

fn peer<T>(request: &Request<T>) -> Result<IpAddr, Status> {
    let address = request
        .remote_addr()
        .map(|address| address.ip().to_canonical());
    address.ok_or_else(|| Status::unavailable("the connection has closed"))
}

/// The UID of the one trial with this name: the protocol carries no namespace.
fn only<'a>(
    name: &str,
    trials: impl IntoIterator<Item = &'a Trial>,
) -> Result<Option<String>, Status> {
    let mut trials = trials.into_iter();
    match (trials.next(), trials.next()) {
        (found, None) => Ok(found.and_then(Trial::uid)),
        _ => Err(Status::failed_precondition(format!(
            "several namespaces have a trial named `{name}`"
        ))),
    }
}

fn time(text: &str, default: Timestamp) -> Result<Timestamp, Status> {
    match text {
        "" => Ok(default),
        _ => text.parse().map_err(|_| {
            Status::invalid_argument(format!(
                "`{text}` is not an RFC 3339 time, such as 2026-01-31T12:00:00Z"
            ))
        }),
    }
}

fn unavailable(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}
