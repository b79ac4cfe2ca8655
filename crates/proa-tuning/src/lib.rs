//! Katib's Experiments, Trials and Suggestions, and its metrics service. Internal to proa.
//!
//! The controllers reach objects only through a `kube::Client`, and never ask where it leads.

mod admission;
mod check;
mod checkpoints;
mod condition;
mod connections;
mod db_manager;
mod experiment;
pub mod export;
mod instrument;
mod kubelets;
mod names;
mod objects;
mod routes;
mod template;
mod trial;

mod proto {
    tonic::include_proto!("api.v1.beta1");
}

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kube::{Api, Client};
use proa_api::katib::Trial;
use proa_api::{FieldPath, Problems, keys};
use proa_control::Watches;
use proa_records::Records;
use serde_json::Value;
use tokio::net::TcpListener;

pub use admission::{admit_edit, unfilled_job};
pub use check::{Checker, StoredTemplate, stored_template};
pub use checkpoints::makes_claim;
pub use instrument::instrument;
pub use kubelets::{Kubelets, Standing};
pub use objects::read_template;
pub use routes::{routes, trial_path};
pub use trial::{
    Unfinished, job_kind, keep_log, may_lose_its_log, primary_pods, telling_containers,
};

/// Starts the message of an Experiment that is held up.
pub const NO_TRIAL: &str = "No trial can be made";
/// Comes before each warning in a Trial's message.
pub const WARNING: &str = ". Warning: ";

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub struct Tuning(Arc<Context>);

/// What the controllers and the metrics service share.
struct Context {
    client: Client,
    records: Records,
    unfinished: Unfinished,
    kubelets: Option<Arc<dyn Kubelets>>,
    has_live_experiments: AtomicBool,
    has_live_trials: AtomicBool,
}

impl Tuning {
    /// The future runs both controllers until it is dropped.
    pub fn new(
        client: Client,
        records: Records,
        watches: &mut Watches,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        Self::with(client, records, watches, Unfinished::default(), None)
    }

    /// As [`Tuning::new`], for Pods that `kubelets` run. The controllers keep `unfinished` filled.
    pub fn with(
        client: Client,
        records: Records,
        watches: &mut Watches,
        unfinished: Unfinished,
        kubelets: Option<Arc<dyn Kubelets>>,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let cx = Arc::new(Context {
            client,
            records,
            unfinished,
            kubelets,
            has_live_experiments: true.into(),
            has_live_trials: true.into(),
        });
        let experiments = experiment::control(cx.clone(), watches.subscribe(), watches.subscribe());
        let trials = trial::control(cx.clone(), watches);
        let both = async {
            tokio::select! {
                () = experiments => {}
                () = trials => {}
            }
        };
        (Self(cx), both)
    }

    /// Whether anything is unfinished, or not known yet.
    pub fn is_busy(&self) -> bool {
        self.0.has_live_experiments.load(Ordering::Relaxed)
            || self.0.has_live_trials.load(Ordering::Relaxed)
    }

    /// Serves Katib's `DBManager` until the future is dropped.
    pub async fn serve_metrics(self, listener: TcpListener) -> Result<(), tonic::transport::Error> {
        db_manager::serve(self.0, listener).await
    }

    /// Gives a new Pod of a trial its labels, variables and collector. Other Pods pass unchanged.
    pub async fn admit_pod(&self, pod: &mut Value) -> Problems {
        let mut problems = Problems::new();
        let Some(name) = pod["metadata"]["labels"][keys::TRIAL_LABEL].as_str() else {
            return problems;
        };
        let namespace = pod["metadata"]["namespace"].as_str().unwrap_or_default();
        let trial = match self.0.unfinished.get(namespace, name).await {
            Some(trial) => Ok(trial),
            None => Api::<Trial>::namespaced(self.0.client.clone(), namespace)
                .get(name)
                .await
                .map(Arc::new),
        };
        match trial {
            Ok(trial) => return instrument::instrument(pod, &trial),
            Err(error) => problems.error(
                FieldPath::of("metadata.labels").child(keys::TRIAL_LABEL),
                proa_control::error_text(&error),
                "only the Pods of a Trial may have this label",
            ),
        }
        problems
    }
}
