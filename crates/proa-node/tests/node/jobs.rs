use serde_json::{Value, json};

use crate::engine::{Engine, assert_says, gate, is_alive, job, pod, until};

crate::tests![
    a_job_retries_until_it_succeeds,
    a_job_gives_up_and_says_how_its_pod_ended,
    restarts_count_against_the_limit,
    each_index_runs_once,
    a_later_deadline_stops_the_processes_first,
    a_later_deadline_ends_a_pytorch_job,
    a_suspended_job_holds_no_pod,
    what_cannot_work_is_not_retried,
    an_expired_job_leaves_nothing,
    a_deleted_pod_is_replaced,
    a_restart_forgets_no_finished_pod,
];

async fn a_job_retries_until_it_succeeds() {
    let engine = Engine::new().await;
    engine
        .create(job(
            "j",
            "[ -e once ] || { touch once; exit 1; }",
            json!({}),
        ))
        .await;
    let (end, status) = engine.job_ended("j").await;
    assert_eq!(
        [&end["type"], &end["reason"]],
        ["Complete", "CompletionsReached"]
    );
    assert_eq!(
        [&status["succeeded"], &status["failed"], &status["active"]],
        [&json!(1), &json!(1), &Value::Null]
    );
    assert!(status["completionTime"].is_string());
    engine.idle().await;
}

async fn a_job_gives_up_and_says_how_its_pod_ended() {
    let engine = Engine::new().await;
    engine
        .create(job(
            "code",
            "echo >> runs; exit 3",
            json!({"backoffLimit": 1}),
        ))
        .await;
    engine
        .create(job("signal", "kill -SEGV $$", json!({"backoffLimit": 0})))
        .await;
    for (name, cause) in [
        ("code", "container `main` exited with code 3"),
        ("signal", "signal 11 (SIGSEGV)"),
    ] {
        let (end, _) = engine.job_ended(name).await;
        assert_eq!(
            [&end["type"], &end["reason"]],
            ["Failed", "BackoffLimitExceeded"]
        );
        assert_says(&end["message"], &[cause]);
    }
    assert_eq!(engine.read("runs").len(), 2);
}

async fn restarts_count_against_the_limit() {
    let engine = Engine::new().await;
    let mut job = job("j", "echo >> runs; exit 1", json!({"backoffLimit": 2}));
    job["spec"]["template"]["spec"]["restartPolicy"] = json!("OnFailure");
    engine.create(job).await;
    assert_eq!(
        engine.job_ended("j").await.0["reason"],
        "BackoffLimitExceeded"
    );
    assert_eq!(
        (engine.read("runs").len(), engine.pods().await.len()),
        (3, 1)
    );
}

async fn each_index_runs_once() {
    let engine = Engine::new().await;
    let script = format!("echo $(JOB_COMPLETION_INDEX) >> runs; {}", gate("go"));
    engine
        .create(job(
            "j",
            &script,
            json!({"completions": 5, "parallelism": 2, "completionMode": "Indexed"}),
        ))
        .await;
    engine
        .when("Job", "j", |job| job["status"]["active"] == 2)
        .await;
    assert_eq!(engine.pods().await.len(), 2);
    engine.write("go", "");
    assert_eq!(engine.job_ended("j").await.1["completedIndexes"], "0-4");
    let mut runs: Vec<char> = engine.read("runs").replace('\n', "").chars().collect();
    runs.sort();
    assert_eq!(String::from_iter(runs), "01234");
    let key = "batch.kubernetes.io/job-completion-index";
    for metadata in engine.pods().await.iter().map(|pod| &pod["metadata"]) {
        assert!(
            metadata["labels"][key].is_string()
                && metadata["labels"][key] == metadata["annotations"][key]
        );
    }
}

async fn a_later_deadline_stops_the_processes_first() {
    let engine = Engine::new().await;
    let mut stubborn = job(
        "running",
        &format!("trap '' TERM; ({}) & echo $! > child; wait", gate("never")),
        json!({}),
    );
    stubborn["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = json!(1);
    let mut queued = job("queued", "true", json!({}));
    queued["spec"]["template"]["spec"]["nodeName"] = Value::Null;
    for job in [
        stubborn,
        queued,
        job("suspended", "true", json!({"suspend": true})),
    ] {
        engine.create(job).await;
    }
    let child = engine.pid("child").await;
    for name in ["running", "queued", "suspended"] {
        engine
            .patch("Job", name, json!({"spec": {"activeDeadlineSeconds": 1}}))
            .await;
        assert_eq!(
            engine.job_ended(name).await.0["reason"],
            "DeadlineExceeded",
            "{name}"
        );
        assert!(!is_alive(child));
    }
    engine.idle().await;
}

async fn a_later_deadline_ends_a_pytorch_job() {
    let engine = Engine::new().await;
    let mut spec = pod("master", &gate("never"))["spec"].take();
    spec["containers"][0]["name"] = json!("pytorch");
    let master = json!({"restartPolicy": "Never", "template": {"spec": spec}});
    let job = json!({
        "apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "j"},
        "spec": {"pytorchReplicaSpecs": {"Master": master}},
    });
    engine.create(job).await;
    let is_running = |job: &Value| job["status"]["replicaStatuses"]["Master"]["active"] == 1;
    engine.when("PyTorchJob", "j", is_running).await;
    let deadline = json!({"spec": {"runPolicy": {"activeDeadlineSeconds": 1}}});
    engine.patch("PyTorchJob", "j", deadline).await;
    let is_over = |job: &Value| job["status"]["completionTime"].is_string();
    let job = engine.when("PyTorchJob", "j", is_over).await;
    let end = job["status"]["conditions"].as_array().unwrap().last();
    assert_eq!(end.unwrap()["reason"], "DeadlineExceeded");
}

async fn a_suspended_job_holds_no_pod() {
    let engine = Engine::new().await;
    engine
        .create(job(
            "j",
            &format!("echo $$ > pid; {}", gate("go")),
            json!({"backoffLimit": 0}),
        ))
        .await;
    let pid = engine.pid("pid").await;
    engine
        .patch("Job", "j", json!({"spec": {"suspend": true}}))
        .await;
    until("the Pod to go", async || {
        engine.pods().await.is_empty().then_some(())
    })
    .await;
    engine
        .when("Job", "j", |job| {
            job["status"]["conditions"][0]["reason"] == "JobSuspended"
        })
        .await;
    assert!(!is_alive(pid) && engine.node().is_busy());
    engine.write("go", "");
    engine
        .patch("Job", "j", json!({"spec": {"suspend": false}}))
        .await;
    let (end, status) = engine.job_ended("j").await;
    assert_eq!(
        (&end["type"], &status["failed"]),
        (&json!("Complete"), &Value::Null)
    );
}

async fn what_cannot_work_is_not_retried() {
    let engine = Engine::new().await;
    engine.write("plain.sh", "true");
    let cases = [
        (
            "program",
            "command",
            json!(["no-such-tool"]),
            "MissingProgram",
            &["`no-such-tool`", "[images.\"example/tool:1\"]"][..],
        ),
        (
            "mode",
            "command",
            json!(["./plain.sh"]),
            "StartError",
            &["chmod +x"],
        ),
        (
            "folder",
            "workingDir",
            json!("/no/such/folder"),
            "StartError",
            &["/no/such/folder"],
        ),
        (
            "size",
            "resources",
            json!({"limits": {"cpu": "65"}}),
            "NeverFits",
            &["65 of cpu", "has 64", "--fit"],
        ),
        (
            "secret",
            "envFrom",
            json!([{"secretRef": {"name": "absent"}}]),
            "CreateContainerConfigError",
            &["Secret `absent`"],
        ),
    ];
    for (name, field, value, ..) in &cases {
        let mut job = job(name, "true", json!({}));
        job["spec"]["template"]["spec"]["containers"][0][field] = value.clone();
        if *name == "size" {
            job["spec"]["template"]["spec"]["nodeName"] = Value::Null;
        }
        engine.create(job).await;
    }
    for (name, _, _, reason, parts) in cases {
        let (end, status) = engine.job_ended(name).await;
        assert_eq!(
            (&end["reason"], &status["failed"]),
            (&json!(reason), &json!(1)),
            "{end}"
        );
        assert_says(&end["message"], parts);
    }
}

async fn an_expired_job_leaves_nothing() {
    let engine = Engine::new().await;
    engine
        .create(job("j", "touch ran", json!({"ttlSecondsAfterFinished": 1})))
        .await;
    engine.gone("Job", "j").await;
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
    assert!(engine.work.join("ran").exists() && engine.pods().await.is_empty());
}

async fn a_deleted_pod_is_replaced() {
    let engine = Engine::new().await;
    engine
        .create(job(
            "j",
            &format!("[ -e first ] || {{ echo > first; {}; }}", gate("never")),
            json!({}),
        ))
        .await;
    engine.line("first").await;
    engine
        .delete(
            "Pod",
            engine.pods().await[0]["metadata"]["name"].as_str().unwrap(),
            None,
        )
        .await;
    let (end, status) = engine.job_ended("j").await;
    assert_eq!(
        (&end["type"], &status["failed"]),
        (&json!("Complete"), &json!(1))
    );
}

async fn a_restart_forgets_no_finished_pod() {
    let mut engine = Engine::new().await;
    let script = format!(
        "echo >> runs; [ -e once ] && {{ {}; }}; touch once",
        gate("go")
    );
    engine
        .create(job("j", &script, json!({"completions": 2})))
        .await;
    engine
        .when("Job", "j", |job| job["status"]["succeeded"] == 1)
        .await;
    engine.halt().await;
    engine
        .delete(
            "Pod",
            engine.pods().await[0]["metadata"]["name"].as_str().unwrap(),
            None,
        )
        .await;
    engine.resume();
    engine.write("go", "");
    assert_eq!(engine.job_ended("j").await.1["succeeded"], 2);
    assert_eq!(engine.read("runs").len(), 2);
}
