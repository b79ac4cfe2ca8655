use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use proa_shim::Journal;
use serde_json::json;

use crate::engine::{Engine, gate, is_alive, job, kill_now, pod, until};
use crate::metrics::{collecting, plan, stdout, values};
use crate::pods::with_gpus;

crate::tests![
    a_running_pod_is_adopted_with_its_gpus,
    a_pod_that_ended_meanwhile_is_finished,
    a_pod_that_never_began_is_started,
    a_pod_without_its_shim_is_lost_and_its_survivors_die,
    a_pod_without_its_journal_does_not_run_again,
    a_pod_deleted_meanwhile_is_stopped_and_swept,
    a_dead_spawner_is_replaced,
    killing_the_engine_repeats_and_loses_nothing,
];

/// When set, this binary is an engine for that folder.
pub const ENGINE_ROOT: &str = "PROA_TEST_ENGINE_ROOT";

pub async fn serve(root: PathBuf) {
    let _engine = Engine::at(&root, "cpu = 64").await;
    tokio::time::sleep(Duration::from_secs(120)).await;
}

async fn a_running_pod_is_adopted_with_its_gpus() {
    let mut engine = Engine::with_node("cpu = 64\ngpus = 2").await;
    let mut old = with_gpus(
        "old",
        1,
        &format!("echo >> runs; echo loss=1; {}; echo loss=2", gate("go")),
    );
    old["metadata"]["annotations"] = plan("old", stdout());
    engine.create(old).await;
    engine.create(pod("other", &gate("never"))).await;
    until("a sample", async || {
        (values(&engine, "old").await == ["1"]).then_some(())
    })
    .await;
    for _ in 0..2 {
        engine.halt().await;
        engine.resume();
    }
    engine.output(with_gpus("a-new", 1, "true")).await;
    assert_eq!(
        [engine.line("old").await, engine.line("a-new").await],
        ["[0]", "[1]"]
    );
    engine.delete("Pod", "other", None).await;
    engine.gone("Pod", "other").await;
    engine.write("go", "");
    assert_eq!(engine.ended("old").await["phase"], "Succeeded");
    assert_eq!(
        (values(&engine, "old").await, engine.read("runs").len()),
        (vec!["1".into(), "2".into()], 1)
    );
}

async fn a_pod_that_ended_meanwhile_is_finished() {
    let mut engine = Engine::new().await;
    let created = engine
        .create(collecting(
            "p",
            &format!("echo >> runs; {}; echo loss=7", gate("go")),
            stdout(),
        ))
        .await;
    engine.line("runs").await;
    engine.halt().await;
    engine.write("go", "");
    until("the exit record", async || {
        Journal::peek(&engine.folder(&created))?.outcome
    })
    .await;
    engine.resume();
    assert_eq!(engine.ended("p").await["phase"], "Succeeded");
    assert_eq!(
        (values(&engine, "p").await, engine.read("runs").len()),
        (vec!["7".into()], 1)
    );
}

async fn a_pod_that_never_began_is_started() {
    let mut engine = Engine::new().await;
    engine.halt().await;
    let folder = engine.folder(&engine.create(pod("p", "echo >> runs")).await);
    std::fs::create_dir(&folder).unwrap();
    // As if the last engine had asked for a shim, and died before it sent the workload.
    let proa_shim::Found::Unstarted(journal) = Journal::open(&folder).unwrap() else {
        panic!("the journal is new")
    };
    let mut spawner = proa_shim::Spawner::new(&std::env::current_exe().unwrap());
    let socket = spawner.spawn(journal).unwrap();
    engine.resume();
    engine.output(pod("later", "true")).await;
    assert_eq!(engine.read("runs"), "");
    drop(socket);
    assert_eq!(engine.ended("p").await["phase"], "Succeeded");
    assert_eq!(engine.read("runs"), "\n");
}

async fn a_pod_without_its_shim_is_lost_and_its_survivors_die() {
    for engine_is_up in [true, false] {
        let mut engine = Engine::new().await;
        let script = "echo >> runs; echo $PPID > shim; setsid sleep 60 & echo $! > away; env -i sleep 60 & echo $! > bare; wait";
        engine.create(pod("p", script)).await;
        let survivors = [engine.pid("away").await, engine.pid("bare").await];
        if !engine_is_up {
            engine.halt().await;
        }
        kill_now(engine.pid("shim").await);
        if !engine_is_up {
            engine.resume();
        }
        assert_eq!(engine.ended("p").await["reason"], "Lost");
        assert!(!survivors.into_iter().any(is_alive) && engine.read("runs") == "\n");
    }
}

async fn a_pod_without_its_journal_does_not_run_again() {
    let mut engine = Engine::new().await;
    engine
        .create(pod("p", &format!("echo >> runs; {}", gate("go"))))
        .await;
    let folder = engine.folder(&engine.running("p").await);
    engine.halt().await;
    engine.write("go", "");
    until("the exit record", async || Journal::peek(&folder)?.outcome).await;
    std::fs::remove_file(folder.join("journal")).unwrap();
    engine.resume();
    assert_eq!(
        (
            &engine.ended("p").await["reason"],
            engine.read("runs").len()
        ),
        (&json!("Lost"), 1)
    );
}

async fn a_pod_deleted_meanwhile_is_stopped_and_swept() {
    let mut engine = Engine::new().await;
    engine.output(pod("done", "true")).await;
    engine
        .create(pod("live", &format!("echo $$ > pid; {}", gate("never"))))
        .await;
    let pid = engine.pid("pid").await;
    engine.halt().await;
    for name in ["done", "live"] {
        engine.delete("Pod", name, Some(0)).await;
    }
    engine.resume();
    until("no Pod folder", async || {
        engine
            .home
            .join("pods")
            .read_dir()
            .unwrap()
            .next()
            .is_none()
            .then_some(())
    })
    .await;
    assert!(!is_alive(pid));
}

async fn a_dead_spawner_is_replaced() {
    let mut engine = Engine::new().await;
    let find = |name| pod(name, &format!("cut -d' ' -f4 /proc/$PPID/stat > {name}"));
    engine.output(find("first")).await;
    kill_now(engine.pid("first").await);
    engine.output(find("second")).await;
    let second = engine.pid("second").await;
    assert!(is_alive(second));
    engine.halt().await;
    until("the spawner to end with its node", async || {
        (!is_alive(second)).then_some(())
    })
    .await;
}

async fn killing_the_engine_repeats_and_loses_nothing() {
    const RUNS: usize = 120;
    let root = tempfile::tempdir().unwrap();
    let path = root.path().to_owned();
    // A runtime of its own, so that this API server is gone before the next one opens.
    let submit = move || {
        crate::block_on(async {
            let mut engine = Engine::at(&path, "cpu = 64").await;
            engine.halt().await;
            let script = "echo $JOB_COMPLETION_INDEX >> runs; echo loss=$JOB_COMPLETION_INDEX";
            let mut job = job(
                "j",
                script,
                json!({"completions": RUNS, "parallelism": 4, "completionMode": "Indexed"}),
            );
            job["spec"]["template"]["metadata"] = json!({"annotations": plan("t", stdout())});
            engine.create(job).await;
        })
    };
    std::thread::spawn(submit).join().unwrap();
    let runs = || std::fs::read_to_string(root.path().join("work/runs")).unwrap_or_default();
    for kill_after in [1, 7, 18, 26, 41, 53, 70, 88, 101] {
        let mut engine = Command::new(std::env::current_exe().unwrap())
            .env(ENGINE_ROOT, root.path())
            .spawn()
            .unwrap();
        until("more runs", async || {
            (runs().lines().count() >= kill_after).then_some(())
        })
        .await;
        engine.kill().unwrap();
        engine.wait().unwrap();
    }
    let engine = Engine::at(root.path(), "cpu = 64").await;
    let (end, status) = engine.job_ended("j").await;
    assert_eq!(
        (
            &end["type"],
            status.get("failed"),
            engine.pods().await.len()
        ),
        (&json!("Complete"), None, RUNS)
    );
    for seen in [
        runs().lines().map(str::to_owned).collect(),
        values(&engine, "t").await,
    ] {
        let mut seen: Vec<usize> = seen.iter().map(|index| index.parse().unwrap()).collect();
        seen.sort();
        assert_eq!(seen, Vec::from_iter(0..RUNS));
    }
}
