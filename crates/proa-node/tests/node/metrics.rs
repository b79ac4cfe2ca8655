use proa_api::keys;
use proa_records::Sample;
use serde_json::{Value, json};

use crate::engine::{Engine, assert_says, gate, job, pod, until};

crate::tests![
    quick_trials_lose_no_metric,
    samples_arrive_while_the_trial_runs,
    a_failed_attempt_does_not_count,
    a_rewritten_file_is_read_again,
    a_large_log_is_read_to_its_end,
    what_was_printed_instead_is_kept,
    what_a_failed_attempt_pushed_does_not_count,
];

pub fn stdout() -> Value {
    json!({"kind": "StdOut", "filters": []})
}

pub fn plan(trial: &str, source: Value) -> Value {
    json!({keys::COLLECT: json!({"trialUid": trial, "container": "main", "metrics": ["loss"], "source": source}).to_string()})
}

/// A Pod whose trial has the Pod's name for a UID.
pub fn collecting(name: &str, script: &str, source: Value) -> Value {
    let mut pod = pod(name, script);
    pod["metadata"]["annotations"] = plan(name, source);
    pod
}

pub async fn values(engine: &Engine, trial: &str) -> Vec<String> {
    engine
        .records
        .scan(trial.into(), Vec::new(), |all, sample| {
            all.push(sample.value)
        })
        .await
        .unwrap()
}

async fn quick_trials_lose_no_metric() {
    let engine = Engine::with_node("default_cpu = 0").await;
    for n in 0..300 {
        engine
            .create(collecting(
                &format!("p{n}"),
                &format!("printf loss={n}"),
                stdout(),
            ))
            .await;
    }
    for n in 0..300 {
        assert_eq!(engine.ended(&format!("p{n}")).await["phase"], "Succeeded");
        assert_eq!(values(&engine, &format!("p{n}")).await, [n.to_string()]);
    }
}

async fn samples_arrive_while_the_trial_runs() {
    let engine = Engine::new().await;
    let source = json!({"kind": "StdOut", "filters": [r"{(\w+): (\S+)}"]});
    engine
        .create(collecting(
            "p",
            &format!(
                "printf '{{loss: 1}}\\n{{loss: 2'; {}; echo '5}}' >&2",
                gate("go")
            ),
            source,
        ))
        .await;
    until("the first sample", async || {
        (values(&engine, "p").await == ["1"]).then_some(())
    })
    .await;
    engine.write("go", "");
    engine.ended("p").await;
    assert_eq!(values(&engine, "p").await, ["1", "25"]);
}

async fn a_failed_attempt_does_not_count() {
    let engine = Engine::new().await;
    for (name, policy) in [("never", "Never"), ("again", "OnFailure")] {
        let script =
            format!("[ -e {name} ] || {{ touch {name}; echo loss=0; exit 1; }}; echo loss=5");
        let mut job = job(name, &script, json!({"backoffLimit": 2}));
        job["spec"]["template"]["metadata"] = json!({"annotations": plan(name, stdout())});
        job["spec"]["template"]["spec"]["restartPolicy"] = json!(policy);
        engine.create(job).await;
        assert_eq!(engine.job_ended(name).await.0["type"], "Complete");
        assert_eq!(values(&engine, name).await, ["5"], "{policy}");
    }
}

async fn a_rewritten_file_is_read_again() {
    let engine = Engine::new().await;
    let source = json!({"kind": "File", "path": engine.work.join("m.json"), "format": "Json", "filters": []});
    let script = format!(
        r#"printf '{{"loss": 1}}\n{{"loss": 2}}\n' > m.json; {}; printf '{{"loss": 3, "padding": "so that it grows"}}' > m.json"#,
        gate("go")
    );
    engine.create(collecting("p", &script, source)).await;
    until("the first samples", async || {
        (values(&engine, "p").await == ["1", "2"]).then_some(())
    })
    .await;
    engine.write("go", "");
    engine.ended("p").await;
    assert_eq!(values(&engine, "p").await, ["3"]);
}

async fn a_large_log_is_read_to_its_end() {
    let engine = Engine::new().await;
    engine
        .run(collecting(
            "p",
            "seq 25000 | sed s/^/loss=/; head -c 20000000 /dev/zero; echo ' loss=0'",
            stdout(),
        ))
        .await;
    let expected: Vec<String> = (1..=25_000).chain([0]).map(|n| n.to_string()).collect();
    assert!(values(&engine, "p").await == expected);
}

async fn what_was_printed_instead_is_kept() {
    let engine = Engine::new().await;
    engine
        .run(collecting(
            "p",
            "echo val_loss=1; echo 'loss: 0.5'",
            stdout(),
        ))
        .await;
    let notes = engine.records.notes("p".into()).await.unwrap();
    assert_eq!(
        (notes.other_names, notes.near_misses),
        (vec!["val_loss".into()], vec!["loss: 0.5".into()])
    );

    let bad = collecting(
        "bad",
        "true",
        json!({"kind": "StdOut", "filters": ["(one)"]}),
    );
    assert_says(&engine.run(bad).await["message"], &["needs two groups"]);
}

async fn what_a_failed_attempt_pushed_does_not_count() {
    let engine = Engine::new().await;
    for (name, code, expected) in [("fails", 1, 0), ("passes", 0, 1)] {
        let sample = Sample {
            name: "loss".into(),
            value: "1".into(),
            time: jiff::Timestamp::now(),
        };
        engine
            .records
            .push(name.into(), vec![sample])
            .await
            .unwrap();
        engine
            .run(collecting(
                name,
                &format!("exit {code}"),
                json!({"kind": "Push"}),
            ))
            .await;
        assert_eq!(values(&engine, name).await.len(), expected, "{name}");
    }
}
