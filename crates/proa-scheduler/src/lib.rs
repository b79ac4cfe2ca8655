//! The scheduling loop: watches Pods and Nodes, asks `proa-placement`, and binds.
//! Internal to proa.
//!
//! Invariants:
//! - Nothing is placed until both lists are complete.
//! - A node is charged before the binding is sent, and until the Pod is known not to be there.
//! - The loop never waits for a write, so it never stalls the watches.

mod binder;
mod metrics;
mod queue;
mod report;
mod state;

use std::sync::Arc;
use std::time::Instant;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Client;
use proa_control::{Change, Watches};
use proa_placement::{Attempt, EvaluationMetrics, Profile, ProfileBuilder, ProfileError, Status};
use prometheus_client::registry::Registry;
use tokio::sync::mpsc::Receiver;

use crate::binder::DefaultBinder;
use crate::metrics::Metrics;
use crate::report::Report;
use crate::state::State;

const DEFAULT_NAME: &str = "default-scheduler";
const MOST_BINDINGS: usize = 256;
/// Few, so that explaining why thousands wait does not delay the writes of those that run.
const MOST_REPORTS: usize = 8;
/// Changes read, or Pods tried, before turning to the other.
const BATCH: usize = 64;

pub struct Scheduler {
    client: Client,
    profile: Arc<Profile>,
    pods: Receiver<Change<Pod>>,
    nodes: Receiver<Change<Node>>,
    state: State,
}

impl Scheduler {
    /// Places the Pods of `default-scheduler` with the default plugins.
    pub fn new(client: Client, watches: &mut Watches, registry: &mut Registry) -> Self {
        let profile = Profile::builder(DEFAULT_NAME).default_plugins();
        Self::with_profile(client, watches, registry, profile)
            .expect("the default profile is valid")
    }

    /// Uses `profile`, with `DefaultBinder` added as its last binder.
    pub fn with_profile(
        client: Client,
        watches: &mut Watches,
        registry: &mut Registry,
        profile: ProfileBuilder,
    ) -> Result<Self, ProfileError> {
        let profile = profile.plugin(DefaultBinder(client.clone()));
        let profile = Arc::new(profile.build(&EvaluationMetrics::register(registry))?);
        let metrics = Metrics::register(registry, profile.name());
        Ok(Self {
            state: State::new(Arc::clone(&profile), metrics, rand::random()),
            pods: watches.subscribe(),
            nodes: watches.subscribe(),
            client,
            profile,
        })
    }

    /// Runs until the watches end.
    pub async fn run(self) {
        let Self {
            client,
            profile,
            mut pods,
            mut nodes,
            mut state,
        } = self;
        let mut bindings = FuturesUnordered::<BoxFuture<(Attempt, Status)>>::new();
        let mut reports = FuturesUnordered::<BoxFuture<(Report, bool)>>::new();
        let mut changes = Vec::new();
        loop {
            let most = BATCH.min(MOST_BINDINGS.saturating_sub(bindings.len()));
            let (permitted, has_more) = state.advance(most);
            for attempt in permitted {
                let profile = Arc::clone(&profile);
                bindings.push(Box::pin(async move {
                    let status = profile.bind(&attempt).await;
                    (attempt, status)
                }));
            }
            while reports.len() < MOST_REPORTS
                && let Some(report) = state.next_report(Instant::now())
            {
                reports.push(Box::pin(report.send(&client)));
            }
            let alarm = state.next_alarm(reports.len() < MOST_REPORTS);
            tokio::select! {
                count = pods.recv_many(&mut changes, BATCH) => match count {
                    0 => return,
                    _ => changes.drain(..).for_each(|change| state.pod_changed(change)),
                },
                change = nodes.recv() => match change {
                    None => return,
                    Some(change) => state.node_changed(change),
                },
                Some((attempt, status)) = bindings.next() => state.attempt_ended(&attempt, status),
                Some((report, written)) = reports.next() => state.report_ended(report, written),
                () = sleep_until(alarm) => {}
                () = tokio::task::yield_now(), if has_more => {}
            }
        }
    }
}

async fn sleep_until(alarm: Option<Instant>) {
    match alarm {
        Some(alarm) => tokio::time::sleep_until(alarm.into()).await,
        None => std::future::pending().await,
    }
}
