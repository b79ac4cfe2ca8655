//! A scheduler with one plugin more, which keeps long jobs off nodes that can be reclaimed.
//!
//! ```sh
//! cargo run -p proa-scheduler --example spot -- --config scheduler.yaml
//! ```
//!
//! ```yaml
//! apiVersion: kubescheduler.config.k8s.io/v1
//! kind: KubeSchedulerConfiguration
//! clientConnection: {kubeconfig: cluster.kubeconfig}
//! profiles:
//!   - schedulerName: thrifty
//!     plugins: {multiPoint: {enabled: [{name: Spot, weight: 5}]}}
//!     pluginConfig: [{name: Spot, args: {label: example.com/spot}}]
//! ```

use std::process::ExitCode;

use clap::Parser;
use proa_placement::{
    AttemptState, Catalog, Cluster, Code, ExtensionPoint, MAX_SCORE, NodeInfo, Plugin, PodInfo,
    Reasons,
};

/// Pods labelled `long-running` avoid spot nodes, and the others prefer them.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Spot {
    /// The label that marks such a node.
    label: String,
}

impl Spot {
    fn marks(&self, node: &NodeInfo) -> bool {
        node.labels().get(&self.label).is_some()
    }
}

impl Plugin for Spot {
    fn name(&self) -> &'static str {
        "Spot"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[ExtensionPoint::Filter, ExtensionPoint::Score]
    }

    fn filter(
        &self,
        _: &AttemptState,
        pod: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        match pod.labels.get("long-running") {
            Some(_) if self.marks(node) => reasons.unresolvable("node(s) could be reclaimed"),
            _ => Code::Success,
        }
    }

    fn score(
        &self,
        _: &AttemptState,
        _: &PodInfo,
        node: &NodeInfo,
        _: &Cluster,
    ) -> Result<i64, String> {
        Ok(if self.marks(node) { MAX_SCORE } else { 0 })
    }
}

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: proa_scheduler::Options,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let catalog = Catalog::default().with("Spot", |plugin: Spot| Ok(plugin));
    match proa_scheduler::run(&Arguments::parse().options, catalog).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
