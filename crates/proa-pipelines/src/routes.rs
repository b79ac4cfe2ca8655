//! What a Run has beyond its object, for the command line: steps, logs, outputs and files.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use axum::{Json, Router};
use kube::{Api, ResourceExt};
use proa_api::metadata;
use proa_api::pipelines::{Run, Values};
use proa_artifacts::Key;
use proa_records::history::{Mention, Step, Summary};
use serde::{Deserialize, Serialize};

use crate::{Context, Denied, Pipelines, Right};

/// The most steps in one answer.
pub const PAGE: u32 = 1000;

/// A step with what is known of its artifacts.
#[derive(Serialize, Deserialize)]
pub struct Traced {
    pub step: Step,
    /// By URI, for the first few.
    pub lineage: BTreeMap<String, Vec<Mention>>,
}

#[derive(Serialize, Deserialize)]
pub struct File {
    /// Below the artifact. Empty if that is itself a file.
    pub path: String,
    pub bytes: u64,
    pub is_executable: bool,
}

/// What deleting a run would take away.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Footprint {
    /// The URI of the folder that goes with the run, and its size.
    pub folder: Option<String>,
    pub bytes: u64,
    /// The UIDs of the runs that have read its files, or taken them from the cache.
    pub holders: Vec<String>,
    /// The cache's newest result of some step is this run's.
    pub is_cached: bool,
}

/// Each route reads the fields that it needs.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ask {
    /// `summaries`, `steps`: the last position that the reader has.
    pub after: i64,
    /// `step`, `log`: the step. `file`: the file.
    pub path: String,
    /// `log`: which of the step's logs.
    pub index: usize,
    /// `files`, `file`: the artifact.
    pub uri: String,
}

const MOST_TRACED: usize = 50;

/// The start of the paths about a Run.
pub fn run_path(namespace: &str, name: &str) -> String {
    format!("/proa/v1/namespaces/{namespace}/runs/{name}")
}

impl Pipelines {
    /// Each route asks the site whether its caller may.
    pub fn routes(&self) -> Router {
        let run = run_path("{namespace}", "{name}");
        let route = |name: &str| format!("{run}/{name}");
        Router::new()
            .route(&route("summaries"), get(summaries))
            .route(&route("steps"), get(steps))
            .route(&route("step"), get(step))
            .route(&route("log"), get(log))
            .route(&route("outputs"), get(outputs))
            .route(&route("pipeline"), get(pipeline))
            .route(&route("footprint"), get(footprint))
            .route(&route("files"), get(files))
            .route(&route("file"), get(file))
            .with_state(self.0.clone())
    }
}

type Shared = State<Arc<Context>>;
type Place = Path<(String, String)>;
type Answer<T> = Result<T, Denied>;

struct Found {
    cx: Arc<Context>,
    run: Run,
    uid: String,
}

async fn find(State(cx): Shared, place: Place, headers: &HeaderMap, right: Right) -> Answer<Found> {
    let Path((namespace, name)) = place;
    let absent = || {
        missing(format!(
            "there is no Run `{name}` in namespace `{namespace}`"
        ))
    };
    if !metadata::is_dns_label(&namespace) || !metadata::is_dns_name(&name) {
        return Err(absent());
    }
    cx.site.permit(headers, &namespace, right).await?;
    let runs = Api::<Run>::namespaced(cx.client.clone(), &namespace);
    let run = runs.get_opt(&name).await.map_err(unavailable)?;
    let run = run.ok_or_else(absent)?;
    let uid = run.uid().unwrap_or_default();
    Ok(Found { cx, run, uid })
}

impl Found {
    async fn step(&self, path: String) -> Answer<Step> {
        let (uid, epoch) = (self.uid.clone(), self.run.spec.retries);
        let step = self.cx.history.step(uid, epoch, path.clone()).await;
        (step.map_err(unavailable)?).ok_or_else(|| missing(format!("the run has no step `{path}`")))
    }

    async fn artifact(&self, uri: &str) -> Answer<Key> {
        let is_own = (self.cx.history).mentions_artifact(self.uid.clone(), uri.into());
        if !is_own.await.map_err(unavailable)? {
            return Err(missing(format!("the run has no artifact `{uri}`")));
        }
        (self.cx.site.locate(&self.run, uri))
            .ok_or_else(|| missing(format!("`{uri}` lies outside proa's store")))
    }

    async fn open(&self, key: &Key) -> Answer<Body> {
        let store = self.cx.site.store();
        let stream = store.open(key).await.map_err(unavailable)?;
        let absent = || missing(format!("{} has been deleted", store.uri(key)));
        Ok(Body::from_stream(stream.ok_or_else(absent)?))
    }
}

async fn summaries(
    cx: Shared,
    place: Place,
    headers: HeaderMap,
    Query(ask): Query<Ask>,
) -> Answer<Json<Vec<(i64, Summary)>>> {
    let Found { cx, run, uid } = find(cx, place, &headers, Right::Read).await?;
    let page = cx.history.summaries(uid, run.spec.retries, ask.after, PAGE);
    Ok(Json(page.await.map_err(unavailable)?))
}

async fn steps(
    cx: Shared,
    place: Place,
    headers: HeaderMap,
    Query(ask): Query<Ask>,
) -> Answer<Json<Vec<(i64, Step)>>> {
    let Found { cx, run, uid } = find(cx, place, &headers, Right::ReadLogs).await?;
    // Details are larger.
    let page = cx
        .history
        .steps(uid, run.spec.retries, ask.after, PAGE / 40);
    Ok(Json(page.await.map_err(unavailable)?))
}

async fn step(
    cx: Shared,
    place: Place,
    headers: HeaderMap,
    Query(ask): Query<Ask>,
) -> Answer<Json<Traced>> {
    let found = find(cx, place, &headers, Right::ReadLogs).await?;
    let (step, mut lineage) = (found.step(ask.path).await?, BTreeMap::new());
    let sides = [&step.detail.outputs, &step.detail.inputs];
    let artifacts = sides
        .iter()
        .flat_map(|values| values.artifacts.values().flatten());
    let uris: Vec<String> = artifacts
        .take(MOST_TRACED)
        .map(|one| one.uri.clone())
        .collect();
    for uri in uris {
        let namespace = found.run.namespace().unwrap_or_default();
        let mentions = found.cx.history.mentions(namespace, uri.clone()).await;
        lineage.insert(uri, mentions.map_err(unavailable)?);
    }
    Ok(Json(Traced { step, lineage }))
}

async fn log(cx: Shared, place: Place, headers: HeaderMap, Query(ask): Query<Ask>) -> Answer<Body> {
    let found = find(cx, place, &headers, Right::ReadLogs).await?;
    let logs = found.step(ask.path).await?.detail.logs;
    let key = logs
        .get(ask.index)
        .ok_or_else(|| missing("the step has no such log".into()))?;
    found.open(&Key::new(key).map_err(unavailable)?).await
}

async fn outputs(cx: Shared, place: Place, headers: HeaderMap) -> Answer<Json<Values>> {
    let Found { cx, uid, .. } = find(cx, place, &headers, Right::Read).await?;
    let outputs = cx.history.run_outputs(uid).await.map_err(unavailable)?;
    Ok(Json(outputs.unwrap_or_default()))
}

async fn pipeline(cx: Shared, place: Place, headers: HeaderMap) -> Answer<String> {
    let Found { cx, run, .. } = find(cx, place, &headers, Right::Read).await?;
    (cx.library.text(&run.spec.pipeline_digest).await).map_err(missing)
}

async fn footprint(cx: Shared, place: Place, headers: HeaderMap) -> Answer<Json<Footprint>> {
    let Found { cx, uid, .. } = find(cx, place, &headers, Right::Read).await?;
    let (history, store) = (&cx.history, cx.site.store());
    let mut footprint = Footprint {
        holders: history.holders(uid.clone()).await.map_err(unavailable)?,
        is_cached: history
            .has_newest_result(uid.clone())
            .await
            .map_err(unavailable)?,
        ..Footprint::default()
    };
    let record = history
        .run(uid)
        .await
        .map_err(unavailable)?
        .filter(|record| record.owns_folder);
    if let Some(key) = record.and_then(|record| Key::new(&record.folder?).ok()) {
        let files = store.list(&key).await.unwrap_or_default();
        footprint.bytes = files.iter().flatten().map(|file| file.bytes).sum();
        footprint.folder = Some(store.uri(&key));
    }
    Ok(Json(footprint))
}

async fn files(
    cx: Shared,
    place: Place,
    headers: HeaderMap,
    Query(ask): Query<Ask>,
) -> Answer<Json<Option<Vec<File>>>> {
    let found = find(cx, place, &headers, Right::ReadLogs).await?;
    let entries = found
        .cx
        .site
        .store()
        .list(&found.artifact(&ask.uri).await?)
        .await;
    let file = |entry: proa_artifacts::Entry| File {
        path: entry.path,
        bytes: entry.bytes,
        is_executable: entry.is_executable,
    };
    let entries = entries.map_err(unavailable)?;
    Ok(Json(entries.map(|all| all.into_iter().map(file).collect())))
}

async fn file(
    cx: Shared,
    place: Place,
    headers: HeaderMap,
    Query(ask): Query<Ask>,
) -> Answer<Body> {
    let found = find(cx, place, &headers, Right::ReadLogs).await?;
    let key = found.artifact(&ask.uri).await?.join(&ask.path);
    let key = key.map_err(|error| missing(error.to_string()))?;
    found.open(&key).await
}

fn missing(message: String) -> Denied {
    (StatusCode::NOT_FOUND, message)
}

fn unavailable(error: impl ToString) -> Denied {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}
