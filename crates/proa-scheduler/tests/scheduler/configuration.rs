//! Reading a `KubeSchedulerConfiguration`.

use proa_placement::Catalog;
use proa_scheduler::{Configuration, Site};
use serde_json::json;

use crate::support::*;

const HEAD: &str = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n";

fn read(rest: &str, site: Site) -> Result<Configuration, String> {
    Configuration::parse("f", &format!("{HEAD}{rest}"), site, Catalog::default())
        .map_err(|error| error.to_string())
}

#[test]
fn a_fault_is_refused_by_name() {
    for (rest, expected) in [
        ("paralelism: 2", "f:3: paralelism"),
        ("percentageOfNodesToScore: 101", "over 100"),
        ("podInitialBackoffSeconds: 20", "podMaxBackoffSeconds"),
        ("extenders: [{urlPrefix: x}]", "extenders are not supported"),
        ("leaderElection: {leaseDuration: 5s}", "out of order"),
        ("leaderElection: {retryPeriod: soon}", "`soon`"),
        (
            "profiles: [{}, {schedulerName: a}]",
            "profiles[0].schedulerName",
        ),
        (
            "profiles: [{plugins: {score: {enabled: [{name: NodeAfinity}]}}}]",
            "`NodeAffinity`",
        ),
        (
            "profiles: [{plugins: {score: {enabled: [{name: NodeName}]}}}]",
            "NodeName",
        ),
        ("profiles: [{plugins: {scoring: {}}}]", "plugins.scoring"),
        (
            "profiles: [{plugins: {bind: {disabled: [{name: '*'}]}}}]",
            "Bind",
        ),
        (
            "profiles: [{plugins: {queueSort: {enabled: [{name: FairShare}]}}}]",
            "QueueSort",
        ),
        (
            "profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {typ: x}}}]}]",
            "`typ`",
        ),
        (
            "profiles: [{pluginConfig: [{name: NodePorts, args: {x: 1}}]}]",
            "`x`",
        ),
        (
            "profiles: [{pluginConfig: [{name: NodePorts}, {name: NodePorts}]}]",
            "listed twice",
        ),
        (
            "profiles: [{schedulerName: a}, {schedulerName: b, plugins: {queueSort: {enabled: [{name: FairShare}], disabled: [{name: '*'}]}}}]",
            "sort it differently",
        ),
    ] {
        let message = read(rest, Site::Cluster).err().unwrap_or_default();
        assert!(message.contains(expected), "{rest}: {message}");
    }
}

#[tokio::test]
async fn each_profile_scores_in_its_own_way() {
    let profiles = "
profiles:
  - schedulerName: spread
  - schedulerName: pack
    plugins: {score: {enabled: [{name: NodeResourcesFit, weight: 10}]}}
    pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]";
    let mut world = World::of(&[(4, 0), (4, 0)]).await;
    world.start(read(profiles, Site::Machine).unwrap()).await;
    world
        .submit("first", json!({"cpu": "2"}), json!({"nodeName": "n0"}))
        .await;
    for (profile, node) in [("pack", "n0"), ("spread", "n1")] {
        world
            .submit(
                profile,
                json!({"cpu": "1"}),
                json!({"schedulerName": profile}),
            )
            .await;
        assert_eq!(world.bound(profile).await, node);
        let series = format!(
            r#"scheduler_plugin_evaluation_total{{plugin="NodeResourcesFit",extension_point="Score",profile="{profile}"}}"#
        );
        assert_eq!(world.metric(&series), 2);
    }
}
