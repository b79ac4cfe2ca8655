//! Takes samples from Pods, which give no token and are known by their address.
//!
//! Invariant: samples are stored only for an unfinished trial, and only from the address of
//! one of its running Pods. A Pod on the host's network has no such address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Router};
use futures::future::select_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use proa_api::katib::Trial;
use proa_api::keys;
use proa_api::metadata::{is_dns_label, is_dns_name};
use proa_records::{AttemptEnd, Report, Sample};
use proa_shim::collect::{Batch, MOST_BATCH_BYTES, REPORT_PATH};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::Status;

use super::attempts::{self, Channel};
use super::{Error, Family, Pods};
use crate::listen::{Peer, not_its_address};

const BODY_PATIENCE: Duration = Duration::from_secs(10);
/// A Pod runs before the kubelet has told its address.
const ADDRESS_LAG: Duration = Duration::from_secs(15);
const ADDRESS_ASKS: u32 = 5;
const MOST_POSITION: u64 = 1 << 62;

type Answer = Result<(), (StatusCode, String)>;

impl Pods {
    pub fn routes(&self) -> Router {
        let take = |State(this): State<Pods>, Extension(Peer(peer)), body: Body| async move {
            this.take_batch(peer, body).await
        };
        Router::new()
            .route(REPORT_PATH, post(take))
            .with_state(self.clone())
    }

    async fn take_batch(&self, peer: IpAddr, body: Body) -> Answer {
        let bad = |why: String| (StatusCode::BAD_REQUEST, why);
        let _turn = match self.has_pod_at(peer) {
            true => None,
            false => Some(self.strangers.acquire().await),
        };
        let _room = self.batches.acquire().await;
        let bytes = timeout(BODY_PATIENCE, to_bytes(body, MOST_BATCH_BYTES)).await;
        let bytes = bytes
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| bad(format!("send at most {MOST_BATCH_BYTES} bytes, promptly")))?;
        let batch: Batch =
            serde_json::from_slice(&bytes).map_err(|error| bad(error.to_string()))?;
        if !is_dns_label(&batch.namespace)
            || !is_dns_name(&batch.pod)
            || batch.first > MOST_POSITION
        {
            return Err(bad("`namespace`, `pod` or `first` is out of range".into()));
        }
        let Some((family, pod)) = self.pod(&batch.pod_uid) else {
            return Err(match self.is_coming(&batch).await.map_err(later)? {
                true => later("proa has not seen this Pod yet"),
                false => gone(),
            });
        };
        if !self.is_unfinished(&family.trial).await {
            return Err(gone());
        }
        if !pod.is_at(peer) || pod.plan.is_none() {
            return Err((StatusCode::FORBIDDEN, not_its_address(peer)));
        }
        let attempt = attempts::name(&pod.uid, Channel::Launcher, batch.restarts);
        let has_failed = batch.end.as_ref().map(|end| end.failed);
        let report = Report {
            trial_uid: family.uid(),
            attempt: attempt.clone(),
            first: batch.first,
            samples: batch
                .samples
                .into_iter()
                .map(|(time, name, value)| Sample { name, value, time })
                .collect(),
            end: batch.end.map(|end| AttemptEnd {
                failed: end.failed,
                alone: false,
                notes: end.notes,
            }),
        };
        self.store(&family, report).await.map_err(later)?;
        if let Some(has_failed) = has_failed {
            self.records
                .end_attempt(family.uid(), attempt, has_failed)
                .await
                .map_err(later)?;
        }
        Ok(())
    }

    /// Whether the sender is a Pod of an unfinished trial, which the watch has yet to bring.
    async fn is_coming(&self, batch: &Batch) -> kube::Result<bool> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &batch.namespace);
        let pod = pods
            .get_metadata_opt(&batch.pod)
            .await?
            .filter(|pod| pod.metadata.uid.as_ref() == Some(&batch.pod_uid));
        let trial = pod
            .as_ref()
            .and_then(|pod| pod.labels().get(keys::TRIAL_LABEL));
        Ok(match trial {
            Some(name) => self.unfinished.get(&batch.namespace, name).await.is_some(),
            None => false,
        })
    }

    pub(super) async fn store(&self, family: &Family, report: Report) -> Result<(), Error> {
        self.telemetry.samples.inc_by(report.samples.len() as u64);
        self.records.report(report).await?;
        self.undo_if_deleted(&family.trial).await
    }

    pub(super) async fn take_pushed(
        &self,
        peer: IpAddr,
        namesakes: Vec<Arc<Trial>>,
        samples: Vec<Sample>,
    ) -> Result<(), Status> {
        self.synced().await;
        let families: Vec<_> = namesakes.iter().map(|trial| self.family(trial)).collect();
        let (family, attempt) = sender(peer, &families).await.ok_or_else(|| {
            Status::permission_denied(format!(
                "{peer} is no Pod of an unfinished trial of that name; report from the trial's own Pod, under KATIB_TRIAL_NAME"
            ))
        })?;
        self.telemetry.samples.inc_by(samples.len() as u64);
        self.records
            .append(family.uid(), attempt, samples)
            .await
            .map_err(unavailable)?;
        self.undo_if_deleted(&family.trial)
            .await
            .map_err(unavailable)
    }

    /// The namespace of the Pod at `peer`, or `None` for a port-forward into proa's own Pod.
    pub(super) async fn namespace_at(&self, peer: IpAddr) -> Result<Option<String>, Status> {
        // Not all of 127/8: a service mesh's proxy passes everyone's calls on from there.
        if peer == Ipv4Addr::LOCALHOST || peer == Ipv6Addr::LOCALHOST {
            return Ok(None);
        }
        let at_peer = format!("status.podIP={peer},status.phase!=Succeeded,status.phase!=Failed");
        let params = ListParams::default().fields(&at_peer).match_any();
        for _ in 0..ADDRESS_ASKS {
            let turn = self.lookups.acquire().await;
            let pods = Api::<Pod>::all(self.client.clone())
                .list(&params)
                .await
                .map_err(unavailable)?;
            drop(turn);
            match pods.items.as_slice() {
                [] => sleep(Duration::from_secs(1)).await,
                [pod]
                    if pod
                        .spec
                        .as_ref()
                        .is_some_and(|spec| spec.host_network != Some(true)) =>
                {
                    return Ok(Some(pod.namespace().unwrap_or_default()));
                }
                _ => break,
            }
        }
        Err(Status::permission_denied(format!(
            "{peer} is no Pod's own address; read from a Pod in the trial's namespace, or through `kubectl port-forward`"
        )))
    }
}

/// The family that has a Pod at `peer`, and that Pod's attempt.
async fn sender(peer: IpAddr, families: &[Arc<Family>]) -> Option<(&Family, String)> {
    let deadline = Instant::now() + ADDRESS_LAG;
    let mut states: Vec<_> = families
        .iter()
        .map(|family| family.state.subscribe())
        .collect();
    loop {
        let mut is_any_to_come = false;
        for (family, state) in families.iter().zip(&mut states) {
            let state = state.borrow_and_update();
            let mut pods = state.pods.values().map(|member| &member.facts);
            is_any_to_come |=
                state.pods.is_empty() || pods.clone().any(|pod| pod.addresses.is_none());
            if let Some(pod) = pods.find(|pod| pod.is_at(peer)) {
                return Some((family, attempts::name(&pod.uid, Channel::Grpc, pod.attempt)));
            }
        }
        if !is_any_to_come {
            return None;
        }
        let changes = select_all(states.iter_mut().map(|state| Box::pin(state.changed())));
        timeout_at(deadline, changes).await.ok()?.0.ok()?;
    }
}

fn gone() -> (StatusCode, String) {
    (StatusCode::GONE, "no unfinished trial has this Pod".into())
}

fn later(why: impl ToString) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, why.to_string())
}

fn unavailable(why: impl ToString) -> Status {
    Status::unavailable(why.to_string())
}
