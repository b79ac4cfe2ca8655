//! Every sample reaches proa, or the launcher says that it did not.

use axum::http::StatusCode;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

const WAITING: &str = "waiting up to 3600 s for proa to take the last metrics";

#[test]
fn both_streams_are_reported_while_the_workload_runs() {
    let pod = Pod::stdout();
    let script = "printf los; echo loss=1 acc=1 >&2; await_file go; printf 's=2 acc=2 f1=0'";
    let running = pod.start(script);
    eventually(|| pod.proa().values == ["1"]);
    pod.write("go", "");
    assert_eq!(running.code(), 0);

    let proa = pod.proa();
    assert_eq!(proa.values, ["1", "2"]);
    assert_eq!(proa.ends[0].1.notes.other_names, ["acc", "f1"]);
}

#[test]
fn the_workloads_proxy_is_not_used() {
    let (pod, proxy) = (Pod::stdout(), Pod::stdout());
    let mut command = pod.shell("echo loss=1");
    let proxy_url = proxy.url();
    command
        .env("http_proxy", proxy_url)
        .env("ALL_PROXY", proxy_url);
    command.env_remove("no_proxy").env_remove("NO_PROXY");
    assert_eq!(Running::start(&mut command).code(), 0);
    assert_eq!(pod.proa().values, ["1"]);
}

#[test]
fn samples_wait_on_disk_while_proa_is_away() {
    const COUNT: usize = 400_000;
    let pod = Pod::stdout();
    pod.proa().refusal = Some(StatusCode::SERVICE_UNAVAILABLE);
    let mut running = pod.start(&format!("seq {COUNT} | sed s/^/loss=/"));
    eventually(|| pod.read("err").contains(WAITING));
    assert!(pod.read("err").contains("503") && !running.has_exited());

    #[cfg(target_os = "linux")]
    {
        let status = std::fs::read_to_string(format!("/proc/{}/status", running.0.id())).unwrap();
        let heap = status.split("RssAnon:").nth(1).unwrap();
        let kib: u32 = heap.split_whitespace().next().unwrap().parse().unwrap();
        assert!(kib < 12_000, "{kib} KiB");
    }

    pod.proa().refusal = None;
    assert_eq!(running.code(), 0);
    let expected: Vec<_> = (1..=COUNT).map(|n| n.to_string()).collect();
    assert!(pod.proa().values == expected);
}

#[test]
fn a_report_that_hangs_holds_up_neither_the_workload_nor_its_failure() {
    let pod = Pod::stdout();
    pod.proa().hangs = true;
    let running = pod.start("echo loss=1; await_file go; yes loss=2 | head -n 50000; exit 4");
    eventually(|| pod.proa().requests > 0);
    pod.write("go", "");
    assert_eq!(running.code(), 4);
    assert_eq!(pod.read("out").lines().count(), 50_001);
    assert!(pod.read("err").contains("took none for 5 s (no answer)"));
}

#[test]
fn success_is_not_claimed_without_the_metrics() {
    let pod = Pod::stdout();
    pod.proa().refusal = Some(StatusCode::FORBIDDEN);
    let running = Running::start(pod.shell("echo loss=1").env("PROA_PATIENCE_SECONDS", "1"));
    assert_eq!(running.code(), 75);
    assert!(pod.read("err").contains("metrics were not delivered"));

    let running = pod.start("echo loss=1");
    eventually(|| pod.read("err").contains(WAITING));
    running.signal(Signal::SIGTERM);
    assert_eq!(running.code(), 75);
}

#[test]
fn a_trial_that_wants_no_more_gets_no_more() {
    let pod = Pod::stdout();
    pod.proa().refusal = Some(StatusCode::GONE);
    let running = pod.start("echo loss=1; await_file go; echo loss=2");
    eventually(|| pod.proa().requests == 1);
    pod.write("go", "");
    assert_eq!((running.code(), pod.proa().requests), (0, 1));
    assert_eq!(pod.read("out"), "loss=1\nloss=2\n");
}

#[test]
fn huge_values_are_cut_to_fit_a_batch() {
    let pod = Pod::new(json!({"kind": "StdOut", "filters": ["(loss) is (.*)"]}));
    let line = r"printf 'loss is '; head -c $size /dev/zero | tr '\0' '\1'; echo";
    let running = pod.start(&format!(
        "for size in 262000 900000 900000; do {line}; done"
    ));
    assert_eq!(running.code(), 0);
    let lengths: Vec<_> = pod.proa().values.iter().map(String::len).collect();
    assert_eq!(lengths, [262_000, 256 << 10, 256 << 10]);
}

#[test]
fn a_file_is_followed_and_read_again_at_the_end() {
    let pod = Pod::file();
    let running = pod.start("echo loss=0; await_file go");
    for (text, expected) in [
        ("loss=1\nloss=2\nloss=", &["1", "2"][..]),
        ("loss=3\n", &["3"]),
    ] {
        pod.write("metrics", text);
        eventually(|| pod.proa().values == expected);
    }
    pod.write("metrics", "loss=4\nloss=5");
    pod.write("go", "");
    assert_eq!(running.code(), 0);
    assert_eq!(pod.proa().values, ["4", "5"]);
    assert_eq!(pod.read("out"), "loss=0\n");
}

#[test]
fn a_file_may_be_large_absent_or_a_pipe() {
    for (script, count) in [
        ("seq 30000 | sed s/^/loss=/ >metrics", 30_000),
        ("true", 0),
        ("mkfifo metrics", 0),
    ] {
        let pod = Pod::file();
        assert_eq!(pod.start(script).code(), 0, "{script}");
        let expected: Vec<_> = (1..=count).map(|n| n.to_string()).collect();
        let proa = pod.proa();
        assert!(proa.values == expected && proa.ends.len() == 1, "{script}");
    }
}

#[test]
fn a_sidecar_reads_to_the_end_when_stopped_and_waits_for_proa() {
    let pod = Pod::file();
    let running = Running::start(&mut pod.launcher(&["follow"]));
    pod.write("metrics", "loss=1\n");
    eventually(|| pod.proa().values == ["1"]);

    pod.proa().refusal = Some(StatusCode::SERVICE_UNAVAILABLE);
    pod.write("metrics", "loss=1\nloss=2");
    running.signal(Signal::SIGTERM);
    eventually(|| pod.read("err").contains(WAITING));
    pod.proa().refusal = None;
    assert_eq!(running.code(), 0);
    assert_eq!(pod.proa().values, ["1", "2"]);
}

#[test]
fn a_workload_that_reports_by_itself_has_only_its_end_reported() {
    let pod = Pod::new(json!({"kind": "Push"}));
    assert_eq!(pod.start("echo loss=1; exit 1").code(), 1);
    let proa = pod.proa();
    assert!(proa.values.is_empty() && proa.ends[0].1.failed);
}
