//! Runs pipelines, and answers Kubeflow's clients. Internal to proa.
//!
//! What runs next is decided by `proa-dag`. Whatever depends on where the steps run is behind
//! [`Site`].

mod admission;
mod labels;
mod library;
mod names;
pub mod package;
mod pods;
mod preflight;
mod rest;
pub mod routes;
mod run;
mod schedule;
mod site;
mod step;
mod sweep;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use proa_control::{Change, Locks, Watches};
use proa_records::Records;
use proa_records::history::History;
use tokio::sync::Notify;

pub use admission::check;
use library::Library;
pub use names::word as name_from;
use pods::PodIndex;
pub use preflight::{Preflight, check_pods, check_searches};
pub use site::{Denied, Right, Site};

#[derive(Clone)]
pub struct Pipelines(Arc<Context>);

struct Context {
    client: Client,
    history: History,
    /// Takes the metrics of runs that are trials.
    series: Records,
    site: Arc<dyn Site>,
    /// By cache key: held while a trial's step works that result out.
    results: Locks<String>,
    library: Library,
    pods: PodIndex,
    /// Wakes the sweep.
    run_deleted: Notify,
    has_live_runs: AtomicBool,
    has_live_schedules: AtomicBool,
}

impl Pipelines {
    /// `pods` must cover those with [`proa_api::keys::RUN_LABEL`]. The future runs the
    /// controllers until it is dropped, which ends no step.
    pub fn new(
        client: Client,
        history: History,
        series: Records,
        site: Arc<dyn Site>,
        watches: &mut Watches,
        pods: BoxStream<'static, Change<Pod>>,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let cx = Arc::new(Context {
            client,
            library: Library::new(history.clone()),
            history,
            series,
            site,
            results: Locks::default(),
            pods: PodIndex::default(),
            run_deleted: Notify::new(),
            has_live_runs: AtomicBool::new(true),
            has_live_schedules: AtomicBool::new(true),
        });
        let runs = run::control(cx.clone(), watches.subscribe());
        let schedules = schedule::control(cx.clone(), watches.subscribe());
        (Self(cx.clone()), async move {
            tokio::select! {
                () = runs => {}
                () = schedules => {}
                () = cx.pods.follow(pods) => {}
                () = sweep::run(&cx) => {}
            }
        })
    }

    /// Whether an unfinished Run or a Schedule that will fire exists, or may exist.
    pub fn is_busy(&self) -> bool {
        self.0.has_live_runs.load(Ordering::Relaxed)
            || self.0.has_live_schedules.load(Ordering::Relaxed)
    }
}

/// Repeats `attempt` while the store is away.
pub async fn patiently<T, Attempt>(
    mut attempt: impl FnMut() -> Attempt,
) -> Result<T, proa_artifacts::Error>
where
    Attempt: Future<Output = Result<T, proa_artifacts::Error>>,
{
    proa_control::retrying("reach the artifact store", || {
        let attempt = attempt();
        async {
            match attempt.await {
                Err(error) if error.is_temporary() => Err(error),
                result => Ok(result),
            }
        }
    })
    .await
}

/// Repeats `attempt` until the API server accepts it or refuses it for good.
async fn answered<T, Attempt>(what: &str, mut attempt: impl FnMut() -> Attempt) -> kube::Result<T>
where
    Attempt: Future<Output = kube::Result<T>>,
{
    proa_control::retrying(what, || {
        let attempt = attempt();
        async {
            match attempt.await {
                Err(error) if !proa_control::is_refusal(&error) => Err(error),
                result => Ok(result),
            }
        }
    })
    .await
}

/// `text` in at most `most` bytes, keeping both ends.
fn shortened(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.into();
    }
    let half = most.saturating_sub('…'.len_utf8()) / 2;
    let (head, tail) = (
        &text[..text.floor_char_boundary(half)],
        &text[text.ceil_char_boundary(text.len() - half)..],
    );
    format!("{head}…{tail}")
}
