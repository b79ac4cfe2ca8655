use std::collections::BTreeMap;

use proa_placement::plugins::{NodeAffinity, NodeResourcesFit, TaintToleration};
use proa_placement::{Arrival, AttemptState, Code, Plugin, Reasons};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::support::*;

fn cordoned(name: &str) -> Value {
    node(name, json!({"spec": {"unschedulable": true}}))
}

fn required(terms: Value) -> Value {
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
}

fn term(key: &str, operator: &str, values: &[&str]) -> Value {
    let list = if key == "metadata.name" {
        "matchFields"
    } else {
        "matchExpressions"
    };
    json!({list: [{"key": key, "operator": operator, "values": values}]})
}

fn scores(plugin: impl Plugin, bench: &Bench, spec: Value) -> Vec<i64> {
    let (mut state, pod, nodes) = (
        AttemptState::default(),
        pod("uid", spec),
        Vec::from_iter(bench.cluster.nodes()),
    );
    plugin.pre_score(&mut state, &pod, &nodes, &bench.cluster);
    let mut scores: Vec<i64> = nodes
        .iter()
        .map(|node| plugin.score(&state, &pod, node, &bench.cluster).unwrap())
        .collect();
    plugin.normalize_scores(&state, &nodes, &mut scores);
    scores
}

#[test]
fn evaluations_start_at_zero_and_leave_out_plugins_that_skip() {
    let mut bench = Bench::with_defaults([plain_nodes(2), vec![cordoned("c")]].concat());
    let before = bench.evaluations();
    assert!(
        before.contains(&"Filter NodeAffinity 0".into())
            && before.iter().all(|series| series.ends_with(" 0"))
    );
    bench.outcome(asking(json!({"cpu": "1"})));
    let mut after = bench.evaluations();
    assert_eq!(after.len(), before.len());
    after.retain(|series| !series.ends_with(" 0"));
    let expected = [
        "Filter NodeName 2",
        "Filter NodeResourcesFit 2",
        "Filter NodeUnschedulable 3",
        "Filter TaintToleration 2",
        "PreFilter NodeResourcesFit 1",
        "PreScore NodeResourcesBalancedAllocation 1",
        "PreScore NodeResourcesFit 1",
        "PreScore TaintToleration 1",
        "Score ImageLocality 2",
        "Score NodeResourcesBalancedAllocation 2",
        "Score NodeResourcesFit 2",
        "Score TaintToleration 2",
    ];
    assert_eq!(after, expected);
}

#[test]
fn one_machine_never_scores() {
    let mut bench = Bench::with_defaults(vec![node("n", json!({"labels": {"a": "b"}}))]);
    assert_eq!(bench.outcome(json!({"nodeSelector": {"a": "b"}})), "n");
    let all = bench.evaluations();
    assert!(all.contains(&"Filter NodeAffinity 1".into()));
    assert!(
        all.iter()
            .all(|series| series.ends_with(" 0") || !series.contains("Score")),
        "{all:?}"
    );
}

#[test]
fn the_message_counts_reasons_and_sorts_them_as_text() {
    assert_eq!(
        Bench::with_defaults(Vec::new()).outcome(json!({})),
        "no nodes available to schedule pods"
    );
    let mut bench =
        Bench::with_defaults([plain_nodes(10), vec![cordoned("a"), cordoned("b")]].concat());
    assert_eq!(
        bench.outcome(asking(json!({"cpu": "5", "nvidia.com/gpu": "1"}))),
        "0/12 nodes are available: 10 Insufficient cpu, 10 Insufficient nvidia.com/gpu, 2 node(s) were unschedulable."
    );
}

#[test]
fn tolerations_cover_taints_and_cordons() {
    let tainted = |effect| {
        node(
            "n",
            json!({"spec": {"taints": [{"key": "k", "value": "v", "effect": effect}]}}),
        )
    };
    for (node, toleration, fits) in [
        (
            tainted("NoSchedule"),
            json!({"key": "k", "value": "v"}),
            true,
        ),
        (tainted("NoSchedule"), json!({"key": "k"}), false),
        (
            tainted("NoSchedule"),
            json!({"key": "k", "operator": "Exists", "effect": "NoExecute"}),
            false,
        ),
        (tainted("NoExecute"), json!({"operator": "Exists"}), true),
        (
            tainted("NoExecute"),
            json!({"key": "other", "operator": "Exists"}),
            false,
        ),
        (tainted("PreferNoSchedule"), json!({"key": "other"}), true),
        (
            cordoned("n"),
            json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
            true,
        ),
        (
            cordoned("n"),
            json!({"key": "k", "operator": "Exists"}),
            false,
        ),
    ] {
        let outcome =
            Bench::with_defaults(vec![node]).outcome(json!({"tolerations": [toleration]}));
        assert_eq!(outcome == "n", fits, "{toleration}: {outcome}");
    }
}

#[test]
fn pods_choose_nodes_by_name_selector_and_affinity() {
    let mut bench = Bench::with_defaults(vec![node(
        "n",
        json!({"labels": {"zone": "a", "cores": "8"}}),
    )]);
    for (spec, fits) in [
        (json!({"nodeName": "n"}), true),
        (json!({"nodeName": "m"}), false),
        (json!({"nodeSelector": {"zone": "a", "cores": "9"}}), false),
        (
            required(json!([
                term("zone", "In", &["b"]),
                term("zone", "In", &["a", "c"])
            ])),
            true,
        ),
        (required(json!([term("zone", "NotIn", &["a"])])), false),
        (required(json!([term("disk", "NotIn", &["a"])])), true),
        (required(json!([term("disk", "Exists", &[])])), false),
        (required(json!([term("disk", "DoesNotExist", &[])])), true),
        (required(json!([term("cores", "Gt", &["7"])])), true),
        (
            required(json!([
                term("cores", "Lt", &["8"]),
                term("zone", "Gt", &["0"])
            ])),
            false,
        ),
        (required(json!([term("metadata.name", "In", &["n"])])), true),
        (
            required(json!([term("metadata.name", "In", &["m"])])),
            false,
        ),
        (
            required(json!([
                term("metadata.name", "In", &["m"]),
                term("zone", "Exists", &[])
            ])),
            true,
        ),
        (required(json!([{}])), false),
        (required(json!([])), false),
    ] {
        assert_eq!(bench.outcome(spec.clone()) == "n", fits, "{spec}");
    }
}

#[test]
fn fit_tells_a_full_node_from_a_small_one() {
    let mut bench = Bench::with_defaults(vec![node(
        "n",
        json!({"allocatable": {"cpu": "2", "pods": "2"}}),
    )]);
    let code = |bench: &Bench, cpu| {
        let pod = pod("uid", asking(json!({"cpu": cpu, "memory": "0"})));
        NodeResourcesFit::default().filter(
            &AttemptState::default(),
            &pod,
            &bench.cluster.nodes()[0],
            &mut Reasons::default(),
        )
    };
    bench.cluster.add_pod(
        "n",
        pod("a", asking(json!({"cpu": "1500m", "memory": "1Gi"}))),
    );
    let codes = ["500m", "501m", "2001m"].map(|cpu| code(&bench, cpu));
    assert_eq!(
        codes,
        [
            Code::Success,
            Code::Unschedulable,
            Code::UnschedulableAndUnresolvable
        ]
    );
    bench.cluster.add_pod("n", pod("b", json!({})));
    assert_eq!(
        bench.outcome(json!({})),
        "0/1 nodes are available: 1 Too many pods."
    );
}

#[test]
fn scores_follow_kubernetes_formulas() {
    let soft = |count: usize| vec![json!({"key": "k", "effect": "PreferNoSchedule"}); count];
    let mut bench = Bench::with_defaults(vec![
        node("a", json!({"labels": {"x": "", "y": ""}})),
        node(
            "b",
            json!({"labels": {"x": ""}, "spec": {"taints": soft(1)}}),
        ),
        node(
            "c",
            json!({"spec": {"taints": soft(3)}, "allocatable": {"cpu": "1"}}),
        ),
    ]);
    assert_eq!(scores(TaintToleration, &bench, json!({})), [100, 67, 0]);
    assert_eq!(
        scores(
            TaintToleration,
            &bench,
            json!({"tolerations": [{"operator": "Exists"}]})
        ),
        [100; 3]
    );

    let preferred = [("x", 10), ("y", 20)]
        .map(|(key, weight)| json!({"weight": weight, "preference": term(key, "Exists", &[])}));
    let spec = json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}});
    assert_eq!(scores(NodeAffinity::default(), &bench, spec), [100, 33, 0]);

    bench
        .cluster
        .add_pod("b", pod("placed", asking(json!({"cpu": "2"}))));
    assert_eq!(
        scores(
            NodeResourcesFit::default(),
            &bench,
            asking(json!({"cpu": "1", "memory": "4Gi"}))
        ),
        [62, 36, 0]
    );
    assert_eq!(
        scores(NodeResourcesFit::default(), &bench, asking(json!({}))),
        [97, 71, 90]
    );
    assert_eq!(
        scores(
            NodeResourcesFit::default(),
            &bench,
            asking(json!({"cpu": "0", "memory": "0"}))
        ),
        [100, 73, 100]
    );
}

#[test]
fn gates_hold_pods_back_and_priority_orders_them() {
    let profile = Bench::with_defaults(Vec::new()).profile;
    assert!(
        !profile
            .pre_enqueue(&pod("uid", json!({"schedulingGates": [{"name": "g"}]})))
            .is_success()
    );
    let key = |priority: i32| {
        profile.queue_key(
            &pod("uid", json!({"priority": priority})),
            Arrival::default(),
        )
    };
    assert!(
        [i32::MAX, 1, 0, i32::MIN]
            .map(key)
            .is_sorted_by(|first, second| first < second)
    );
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_nodes_total_is_the_sum_of_its_pods_whatever_the_order_of_events(
        steps in prop::collection::vec((0..5, 0..4_u8, prop::sample::select(vec![0, 1, 3, i64::MAX])), 1..40),
    ) {
        let mut cluster = Bench::with_defaults(plain_nodes(2)).cluster;
        let first = serde_json::from_value(node("n0", json!({}))).unwrap();
        let mut charged = BTreeMap::new();
        for (step, uid, gpus) in steps {
            let uid = uid.to_string();
            match step {
                0 => cluster.remove_node("n0"),
                1 => drop(cluster.set_node(&first)),
                2 => {
                    cluster.remove_pod("n0", &uid);
                    charged.remove(&uid);
                }
                _ => {
                    cluster.add_pod("n0", pod(&uid, asking(json!({"gpu": gpus.to_string()}))));
                    charged.insert(uid, gpus);
                }
            }
        }
        cluster.set_node(&first);
        prop_assert_eq!(cluster.node("n0").unwrap().requested().get("gpu"), charged.into_values().fold(0, i64::saturating_add));
        prop_assert_eq!(cluster.node("n1").unwrap().pods().len(), 0);
    }
}
