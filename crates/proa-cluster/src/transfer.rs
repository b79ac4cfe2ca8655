//! Passes files between the store and the launchers of steps and models. A Pod gives no token, and
//! is known by its address.
//!
//! Invariant: an unfinished Pod reads only its plan's inputs and writes only its plan's outputs,
//! and those only where its namespace may, since whoever can create a Pod can forge its plan.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Json, Router};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt};
use proa_api::keys;
use proa_api::metadata::{is_dns_label, is_dns_name};
use proa_api::serving::MODELS_FOLDER;
use proa_artifacts::Key;
use proa_pipelines::Denied;
use proa_shim::files::{Input, Plan};
use serde::Deserialize;

use crate::listen::{Peer, not_its_address};
use crate::storage::Storage;

const MOST_PLAN_BYTES: usize = 16 << 20;
/// How long a Pod is believed without being read again, for a folder of many files.
const TRUSTED_FOR: Duration = Duration::from_secs(5);
/// An upload that says nothing for this long has lost its Pod.
const SILENCE: Duration = Duration::from_secs(120);

type Caller = (String, String, IpAddr);
type Answer<T> = Result<T, Denied>;

struct Desk {
    client: Client,
    storage: Arc<Storage>,
    plans: Mutex<HashMap<Caller, (Instant, Arc<Plan>)>>,
}

#[derive(Deserialize)]
struct Ask {
    key: String,
}

pub fn path(namespace: &str, pod: &str) -> String {
    format!("/proa/v1/namespaces/{namespace}/pods/{pod}")
}

pub fn routes(client: Client, storage: Arc<Storage>) -> Router {
    let (pod, plans) = (path("{namespace}", "{pod}"), Mutex::default());
    Router::new()
        .route(&format!("{pod}/plan"), get(plan))
        .route(&format!("{pod}/list"), get(list))
        .route(&format!("{pod}/file"), get(read).put(write))
        .with_state(Arc::new(Desk {
            client,
            storage,
            plans,
        }))
}

type Shared = State<Arc<Desk>>;
type Place = Path<(String, String)>;

async fn plan(desk: Shared, place: Place, peer: Extension<Peer>) -> Answer<Json<Plan>> {
    Ok(Json(Plan::clone(&*desk.plan(&place, peer).await?)))
}

async fn list(
    desk: Shared,
    place: Place,
    peer: Extension<Peer>,
    ask: Query<Ask>,
) -> Answer<Json<Option<Vec<(String, u64)>>>> {
    let key = desk.input(&place, peer, &ask.key).await?;
    let entries = desk.storage.store.list(&key).await.map_err(failure)?;
    Ok(Json(entries.map(|all| {
        all.into_iter()
            .map(|entry| (entry.path, entry.bytes))
            .collect()
    })))
}

async fn read(desk: Shared, place: Place, peer: Extension<Peer>, ask: Query<Ask>) -> Answer<Body> {
    let key = desk.input(&place, peer, &ask.key).await?;
    let content = desk.storage.store.open(&key).await.map_err(failure)?;
    Ok(Body::from_stream(content.ok_or((
        StatusCode::GONE,
        format!("`{key}` has been deleted"),
    ))?))
}

async fn write(
    desk: Shared,
    place: Place,
    peer: Extension<Peer>,
    ask: Query<Ask>,
    body: Body,
) -> Answer<()> {
    let (plan, key) = (
        desk.plan(&place, peer).await?,
        Key::new(&ask.key).map_err(failure)?,
    );
    let is_planned = plan.outputs.iter().any(|output| lies_in(&key, &output.key));
    if !is_planned || !desk.storage.may_write(&place.0.0, &key) {
        return Err(unplanned(&key));
    }
    let chunks = body
        .into_data_stream()
        .map_err(|error| io::Error::new(io::ErrorKind::TimedOut, error));
    let watched = stream::unfold(chunks, async |mut chunks| {
        let next = tokio::time::timeout(SILENCE, chunks.next()).await;
        Some((next.unwrap_or_else(|late| Some(Err(late.into())))?, chunks))
    });
    let written = desk.storage.store.write(&key, watched.fuse().boxed()).await;
    written.map(drop).map_err(failure)
}

impl Desk {
    async fn input(&self, place: &Place, peer: Extension<Peer>, key: &str) -> Answer<Key> {
        let (plan, key) = (
            self.plan(place, peer).await?,
            Key::new(key).map_err(failure)?,
        );
        let is_planned = plan.inputs.iter().any(|input| lies_in(&key, &input.key));
        match is_planned && self.storage.is_open_to(&place.0.0, &key) {
            true => Ok(key),
            false => Err(unplanned(&key)),
        }
    }

    async fn plan(
        &self,
        Path((namespace, pod)): &Place,
        Extension(Peer(peer)): Extension<Peer>,
    ) -> Answer<Arc<Plan>> {
        let caller = (namespace.clone(), pod.clone(), peer);
        let plans = || self.plans.lock().unwrap_or_else(PoisonError::into_inner);
        plans().retain(|_, (since, _)| since.elapsed() < TRUSTED_FOR);
        if let Some((_, plan)) = plans().get(&caller) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(self.plan_of(namespace, &self.pod(&caller).await?).await?);
        plans().insert(caller, (Instant::now(), plan.clone()));
        Ok(plan)
    }

    async fn pod(&self, (namespace, name, peer): &Caller) -> Answer<Pod> {
        let stranger = || (StatusCode::UNAUTHORIZED, not_its_address(*peer));
        if !is_dns_label(namespace) || !is_dns_name(name) {
            return Err(stranger());
        }
        let pod = Api::<Pod>::namespaced(self.client.clone(), namespace)
            .get_opt(name)
            .await;
        let pod = pod.map_err(|error| {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                proa_control::error_text(&error),
            )
        })?;
        let is_caller = |pod: &Pod| {
            pod.status.as_ref().is_some_and(|status| {
                let mut addresses = status.pod_ips.iter().flatten();
                // A finished Pod's address goes to another.
                !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"))
                    && addresses.any(|address| address.ip.parse() == Ok(*peer))
            })
        };
        pod.filter(is_caller).ok_or_else(stranger)
    }

    async fn plan_of(&self, namespace: &str, pod: &Pod) -> Answer<Plan> {
        let named = |annotation| Key::new(pod.annotations().get(annotation)?).ok();
        if let Some(key) = named(keys::MODEL).filter(|key| self.storage.is_open_to(namespace, key))
        {
            // The launcher would pass over an input that is absent.
            let files = self.storage.store.list(&key).await.map_err(failure)?;
            if files.is_none() {
                return Err((
                    StatusCode::GONE,
                    format!("there is no model at {}", self.storage.store.uri(&key)),
                ));
            }
            let model = Input {
                path: model_path(&key),
                key: key.to_string(),
                is_shared: false,
            };
            return Ok(Plan {
                inputs: vec![model],
                ..Plan::default()
            });
        }
        let key = named(keys::FILES).filter(|key| self.storage.may_write(namespace, key));
        let key = key.ok_or((
            StatusCode::FORBIDDEN,
            "this Pod is not a pipeline's step".into(),
        ))?;
        let json = self
            .storage
            .store
            .read(&key, MOST_PLAN_BYTES)
            .await
            .map_err(failure)?;
        let plan = json.and_then(|json| serde_json::from_slice(&json).ok());
        plan.ok_or((StatusCode::GONE, "the step's run has been deleted".into()))
    }
}

/// Where a Pod gets its model, which may be a file or a folder.
pub fn model_path(key: &Key) -> String {
    format!(
        "{MODELS_FOLDER}/{}",
        key.as_str().rsplit('/').next().unwrap_or_default()
    )
}

fn lies_in(key: &Key, folder: &str) -> bool {
    (key.as_str().strip_prefix(folder)).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn unplanned(key: &Key) -> Denied {
    (
        StatusCode::FORBIDDEN,
        format!("`{key}` is not among the step's files"),
    )
}

/// A full disk is waited out too: the step's work would be lost, and a volume can grow.
fn failure(error: proa_artifacts::Error) -> Denied {
    let is_full = matches!(&error, proa_artifacts::Error::Io { cause, .. } if cause.kind() == io::ErrorKind::StorageFull);
    match is_full || error.is_temporary() {
        true => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        false => (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
    }
}
