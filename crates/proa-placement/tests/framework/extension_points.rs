use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use proa_placement::Code::{
    Error, Pending, Skip, Success, Unschedulable, UnschedulableAndUnresolvable as Unresolvable,
    Wait,
};
use proa_placement::ExtensionPoint::*;
use proa_placement::plugins::PrioritySort;
use proa_placement::{Attempt, PluginMetrics, Profile, ProfileError, Status};
use serde_json::json;

use crate::support::*;

fn bind(bench: &Bench, attempt: &Attempt) -> Status {
    match pin!(bench.profile.bind(attempt)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(status) => status,
        Poll::Pending => panic!("probes answer at once"),
    }
}

fn reserve(bench: &mut Bench, uid: &str, now: Instant) {
    let attempt = bench.decide(&pod(uid, json!({}))).unwrap();
    bench.profile.reserve(attempt, &mut bench.waiters, now);
}

#[test]
fn the_points_run_in_order_and_share_one_state() {
    let log = Log::default();
    let points = [
        PreEnqueue, PreFilter, Filter, PostFilter, PreScore, Score, Reserve, Permit, PreBind, Bind,
        PostBind,
    ];
    let mut bench = Bench::with_probes([log.probe("a", &points.map(|point| (point, Success)))], 2);
    for _ in 0..2 {
        let now = Instant::now();
        assert!(
            bench
                .profile
                .pre_enqueue(&pod("uid", json!({})))
                .is_success()
        );
        reserve(&mut bench, "uid", now);
        let (attempt, permitted) = bench.waiters.next_decided(now).unwrap();
        assert!(permitted.is_success() && bind(&bench, &attempt).is_success());
        assert_eq!(attempt.state.get::<Prepared>().unwrap().0, "a");
        assert_eq!(
            log.take(),
            "a.PreEnqueue a.PreFilter a.Filter a.Filter a.PreScore a.Score a.Score \
             a.Reserve a.Permit a.PreBind a.Bind a.PostBind"
        );
    }
}

#[test]
fn pre_filter_answers_decide_what_runs_and_what_counts() {
    let rejected = "0/1 nodes are available: a says no.";
    for (code, calls, outcome, counts) in [
        (Skip, "a.PreFilter b.PreFilter b.Filter", "n0", [0, 1, 0, 1]),
        (
            Unschedulable,
            "a.PreFilter b.PreFilter b.PostFilter",
            rejected,
            [0, 0, 1, 1],
        ),
        (
            Unresolvable,
            "a.PreFilter b.PostFilter",
            rejected,
            [0, 0, 1, 0],
        ),
        (
            Error,
            "a.PreFilter",
            "PreFilter plugin a failed: a says no",
            [0, 0, 1, 0],
        ),
    ] {
        let log = Log::default();
        let a = log.probe("a", &[(PreFilter, code), (Filter, Success)]);
        let b = log.probe(
            "b",
            &[
                (PreFilter, Success),
                (Filter, Success),
                (PostFilter, Success),
            ],
        );
        let mut bench = Bench::with_probes([a, b], 1);
        assert_eq!(
            (bench.outcome(json!({})), log.take()),
            (outcome.into(), calls.into()),
            "{code:?}"
        );
        let series = ["Filter a", "Filter b", "PreFilter a", "PreFilter b"]
            .iter()
            .zip(counts);
        assert_eq!(
            bench.evaluations(),
            series
                .map(|(name, count)| format!("{name} {count}"))
                .collect::<Vec<_>>()
        );
    }
}

#[test]
fn pre_filter_node_sets_are_intersected() {
    for (second, outcome) in [
        (&["n1", "n2", "gone"][..], "n1"),
        (
            &["n2"],
            "0/3 nodes are available: node(s) didn't satisfy plugin(s) [a b].",
        ),
        (
            &["gone"],
            "0/3 nodes are available: 3 node(s) didn't satisfy plugin(s) [a b].",
        ),
    ] {
        let mut probes = ["a", "b"].map(|name| Log::default().probe(name, &[(PreFilter, Success)]));
        (probes[0].only_nodes, probes[1].only_nodes) =
            (Some(&["n0", "n1", "gone"][..]), Some(second));
        assert_eq!(Bench::with_probes(probes, 3).outcome(json!({})), outcome);
    }
}

#[test]
fn the_first_failing_filter_ends_a_node() {
    for (code, outcome, calls) in [
        (Unschedulable, "0/2 nodes are available: 2 a says no.", 2),
        (Pending, "0/2 nodes are available: 2 a says no.", 2),
        (Error, "Filter plugin a failed: a says no", 1),
        (
            Skip,
            "Filter plugin a answered Skip, which is not allowed there: a says no",
            1,
        ),
    ] {
        let log = Log::default();
        let mut bench = Bench::with_probes(
            [
                log.probe("a", &[(Filter, code)]),
                log.probe("b", &[(Filter, Success)]),
            ],
            2,
        );
        assert_eq!(bench.outcome(json!({})), outcome);
        assert_eq!(
            bench.evaluations(),
            [format!("Filter a {calls}"), "Filter b 0".into()]
        );
    }
}

#[test]
fn post_filters_run_until_one_is_final() {
    for (code, remark, nominated) in [
        (Unschedulable, " a says no, b says no", None),
        (Unresolvable, " a says no", None),
        (Error, " PostFilter plugin a failed: a says no", None),
        (Success, "", Some("n0")),
    ] {
        let log = Log::default();
        let a = log.probe("a", &[(Filter, Unschedulable), (PostFilter, code)]);
        let mut bench = Bench::with_probes([a, log.probe("b", &[(PostFilter, Unschedulable)])], 1);
        let unplaced = bench.decide(&pod("uid", json!({}))).unwrap_err();
        assert_eq!(
            unplaced.status,
            Status::new(
                Unschedulable,
                format!("0/1 nodes are available: 1 a says no.{remark}")
            )
        );
        assert_eq!(unplaced.room.as_ref().map(|room| &*room.node), nominated);
    }
}

#[test]
fn a_nominated_node_is_tried_first_and_alone() {
    let nominated = pod("uid", json!({}));
    let mut bench = Bench::with_probes([Log::default().probe("a", &[(Filter, Success)])], 3);
    bench.cluster.nominate(&nominated, Some("n2"));
    assert_eq!(&*bench.decide(&nominated).unwrap().node, "n2");
    assert_eq!(bench.evaluations(), ["Filter a 1"]);

    let mut bench = Bench::with_probes([Log::default().probe("a", &[(Filter, Unschedulable)])], 3);
    bench.cluster.nominate(&nominated, Some("n2"));
    assert_eq!(
        bench.decide(&nominated).unwrap_err().status.message(),
        "0/3 nodes are available: 3 a says no."
    );
    assert_eq!(bench.evaluations(), ["Filter a 4"]);
}

#[test]
fn the_highest_weighted_sum_wins() {
    for (pre_score, score, scores, weight, outcome, counts) in [
        (Success, Success, [0, 60], 0, "n0", (1, 2)),
        (Success, Success, [0, 60], 2, "n1", (1, 2)),
        (Skip, Success, [0, 60], 2, "n0", (0, 0)),
        (
            Error,
            Success,
            [0, 0],
            1,
            "PreScore plugin b failed: b says no",
            (1, 0),
        ),
        (
            Success,
            Error,
            [0, 0],
            1,
            "Score plugin b failed: b says no",
            (1, 1),
        ),
        (
            Success,
            Success,
            [0, 101],
            1,
            "Score plugin b failed: the score 101 is outside 0 to 100",
            (1, 2),
        ),
    ] {
        let log = Log::default();
        let mut a = log.probe("a", &[(Score, Success)]);
        let mut b = log.probe("b", &[(PreScore, pre_score), (Score, score)]);
        (a.scores, b.scores, b.weight) = (vec![100, 0], scores.into(), weight);
        let mut bench = Bench::with_probes([a, b], 2);
        assert_eq!(bench.outcome(json!({})), outcome);
        let series = bench.evaluations();
        assert_eq!(
            [&*series[0], &series[2]],
            [
                format!("PreScore b {}", counts.0),
                format!("Score b {}", counts.1)
            ]
        );
    }
}

#[test]
fn ties_are_spread_and_follow_the_seed() {
    let choices = || {
        let mut bench = Bench::with_defaults(plain_nodes(4));
        (0..40)
            .map(|_| bench.outcome(json!({})))
            .collect::<Vec<_>>()
    };
    assert_eq!(choices(), choices());
    assert_eq!(BTreeSet::from_iter(choices()).len(), 4);
}

#[test]
fn a_search_stops_at_its_sample_and_the_next_goes_on_from_there() {
    for (nodes, percentage, sample) in [
        (99, 1, 99),
        (150, 0, 100),
        (1000, 0, 420),
        (6000, 0, 300),
        (1000, 30, 300),
        (400, 100, 400),
    ] {
        let probe = Log::default().probe("a", &[(Filter, Success), (Score, Success)]);
        let builder = Profile::builder("test").plugin(PrioritySort).plugin(probe);
        let mut bench = Bench::new(
            builder.percentage_of_nodes_to_score(percentage),
            plain_nodes(nodes),
        );
        bench.outcome(json!({}));
        assert_eq!(
            bench.evaluations(),
            [format!("Filter a {sample}"), format!("Score a {sample}")]
        );
    }
    let mut without_scores = Bench::with_probes([], 3);
    assert_eq!(
        [(); 4].map(|()| without_scores.outcome(json!({}))),
        ["n0", "n1", "n2", "n0"]
    );
}

#[test]
fn a_failure_at_reserve_or_permit_stops_there_and_unreserve_runs_backwards() {
    for (at_reserve, at_permit, calls, code) in [
        (Unschedulable, Success, "a.Reserve", Unschedulable),
        (Skip, Success, "a.Reserve", Error),
        (Success, Pending, "a.Reserve b.Reserve a.Permit", Pending),
        (Success, Skip, "a.Reserve b.Reserve a.Permit", Error),
    ] {
        let (log, now) = (Log::default(), Instant::now());
        let a = log.probe("a", &[(Reserve, at_reserve), (Permit, at_permit)]);
        let mut bench = Bench::with_probes(
            [a, log.probe("b", &[(Reserve, Success), (Permit, Wait)])],
            1,
        );
        reserve(&mut bench, "uid", now);
        let (attempt, status) = bench.waiters.next_decided(now).unwrap();
        bench.profile.unreserve(&attempt, &mut bench.waiters);
        assert_eq!(
            (status.code(), log.take()),
            (code, format!("{calls} b.Unreserve a.Unreserve"))
        );
    }
}

#[test]
fn a_held_pod_needs_every_holder_and_waits_fifteen_minutes_at_most() {
    let now = Instant::now();
    let mut bench = Bench::with_probes(
        ["a", "b"].map(|name| Log::default().probe(name, &[(Permit, Wait)])),
        1,
    );
    for uid in ["allowed", "rejected", "late"] {
        reserve(&mut bench, uid, now);
        bench.waiters.allow(uid, "a");
    }
    let waiters = &mut bench.waiters;
    assert!(waiters.next_decided(now).is_none() && waiters.iter().count() == 3);
    waiters.allow("allowed", "b");
    waiters.reject("rejected", "no");
    let deadline = now + Duration::from_secs(900);
    assert_eq!(waiters.next_deadline(), Some(deadline));
    for (at, expected) in [
        (now, Some(("allowed", Success))),
        (now, Some(("rejected", Unschedulable))),
        (now, None),
        (deadline, Some(("late", Unschedulable))),
    ] {
        let decided = waiters.next_decided(at);
        assert_eq!(
            decided
                .as_ref()
                .map(|(attempt, status)| (&*attempt.pod.uid, status.code())),
            expected
        );
    }
    assert_eq!(waiters.next_deadline(), None);
}

#[test]
fn the_first_binder_that_does_not_skip_decides() {
    for (pre_bind, first, second, calls, code) in [
        (
            Success,
            Skip,
            Success,
            "a.PreBind a.Bind b.Bind a.PostBind",
            Success,
        ),
        (Success, Error, Success, "a.PreBind a.Bind", Error),
        (Success, Skip, Skip, "a.PreBind a.Bind b.Bind", Error),
        (Unschedulable, Success, Success, "a.PreBind", Unschedulable),
    ] {
        let log = Log::default();
        let a = log.probe(
            "a",
            &[(PreBind, pre_bind), (Bind, first), (PostBind, Success)],
        );
        let mut bench = Bench::with_probes([a, log.probe("b", &[(Bind, second)])], 1);
        let attempt = bench.decide(&pod("uid", json!({}))).unwrap();
        assert_eq!(
            (bind(&bench, &attempt).code(), log.take()),
            (code, calls.into())
        );
    }
}

#[test]
fn an_unusable_profile_is_refused() {
    let empty = || Profile::builder("test");
    let usable = || {
        empty()
            .plugin(PrioritySort)
            .plugin(Log::default().probe("a", &[(Bind, Success)]))
    };
    for (builder, error) in [
        (empty(), ProfileError::QueueSort(0)),
        (defaults(), ProfileError::NoBinder),
        (
            usable().plugin(PrioritySort),
            ProfileError::Repeated("PrioritySort", QueueSort),
        ),
        (
            usable().plugin_at(Score, Arc::new(PrioritySort), 1),
            ProfileError::NotImplemented("PrioritySort", Score),
        ),
        (
            usable().percentage_of_nodes_to_score(101),
            ProfileError::Percentage(101),
        ),
    ] {
        assert_eq!(builder.build(&PluginMetrics::default()).err(), Some(error));
    }
}
