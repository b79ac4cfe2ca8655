//! Claims and snapshots.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use proa_api::keys;
use serde_json::{Value, json};

use crate::engine::{Engine, assert_says, gate, pod, until};
use crate::mounts::mount;

crate::tests![
    view_shares_a_claim_and_keeps_it_for_its_pods,
    view_restores_a_snapshot_and_clones_a_claim,
    what_is_missing_is_named,
    what_a_crash_leaves_is_finished_or_swept,
];

const CLAIM: &str = "PersistentVolumeClaim";

pub fn claim(name: &str, source: Value) -> Value {
    let spec = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}, "dataSource": source});
    json!({"apiVersion": "v1", "kind": CLAIM, "metadata": {"name": name}, "spec": spec})
}

fn snapshot(name: &str, claim: &str) -> Value {
    let spec = json!({"source": {"persistentVolumeClaimName": claim}});
    json!({"apiVersion": proa_api::snapshot::API_VERSION, "kind": "VolumeSnapshot", "metadata": {"name": name}, "spec": spec})
}

fn restored(name: &str) -> Value {
    json!({"apiGroup": proa_api::snapshot::GROUP, "kind": "VolumeSnapshot", "name": name})
}

fn mounting(name: &str, claim: &str, script: &str) -> Value {
    let mut pod = pod(name, script);
    pod["spec"]["volumes"] = json!([{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([mount("v", "/proa-data")]);
    pod
}

pub async fn folder(engine: &Engine, name: &str) -> PathBuf {
    let is_bound = |claim: &Value| claim["status"]["phase"] == "Bound";
    let claim = engine.when(CLAIM, name, is_bound).await;
    assert_eq!(claim["status"]["capacity"]["storage"], "1Gi");
    (claim["metadata"]["annotations"][keys::FOLDER]
        .as_str()
        .unwrap())
    .into()
}

async fn view_shares_a_claim_and_keeps_it_for_its_pods() {
    let mut engine = Engine::new().await;
    let mut asked = claim("data", Value::Null);
    asked["metadata"]["annotations"] = json!({keys::FOLDER: engine.work});
    engine.create(asked).await;
    let mut writer = mounting(
        "a",
        "data",
        "echo one > /proa-own/x; cp /proa-own/x /proa-data",
    );
    let own = json!({"volumeClaimTemplate": {"spec": claim("", Value::Null)["spec"]}});
    (writer["spec"]["volumes"].as_array_mut().unwrap())
        .push(json!({"name": "own", "ephemeral": own}));
    writer["spec"]["containers"][0]["volumeMounts"] =
        json!([mount("v", "/proa-data"), mount("own", "/proa-own")]);
    engine.output(writer).await;
    let folder = folder(&engine, "data").await;
    assert!(folder.starts_with(engine.home.join("volumes")) && folder.join("x").exists());
    assert_eq!(
        folder.metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );

    let script = format!("{}; cat /proa-data/x > seen", gate("go"));
    engine.create(mounting("b", "data", &script)).await;
    engine.running("b").await;
    engine.delete(CLAIM, "data", None).await;
    engine.halt().await;
    engine.resume();
    engine.output(pod("meanwhile", "true")).await;
    engine.write("go", "");
    assert_eq!(engine.line("seen").await, "one");
    engine.gone(CLAIM, "data").await;
    assert!(!folder.exists() && engine.work.join("seen").exists());
}

async fn view_restores_a_snapshot_and_clones_a_claim() {
    let engine = Engine::new().await;
    engine.create(claim("data", Value::Null)).await;
    let file = folder(&engine, "data").await.join("x");
    std::fs::write(&file, "old").unwrap();
    // The claim comes before its snapshot, as in a file that is applied.
    engine.create(claim("restored", restored("snap"))).await;
    engine.create(snapshot("snap", "data")).await;
    let is_ready = |snapshot: &Value| snapshot["status"]["readyToUse"] == true;
    let made = engine.when("VolumeSnapshot", "snap", is_ready).await;
    assert_eq!(made["status"]["restoreSize"], "1Gi");
    std::fs::write(&file, "new").unwrap();
    engine
        .create(claim("clone", json!({"kind": CLAIM, "name": "data"})))
        .await;
    for (name, expected) in [("restored", "old"), ("clone", "new")] {
        let script = "cat /proa-data/x; echo changed > /proa-data/x";
        assert_eq!(engine.output(mounting(name, name, script)).await, expected);
    }
    assert_eq!(std::fs::read(file).unwrap(), b"new");
    engine.delete("VolumeSnapshot", "snap", None).await;
    engine.gone("VolumeSnapshot", "snap").await;
    assert_eq!(engine.home.join("volumes").read_dir().unwrap().count(), 3);
    engine.idle().await;
}

async fn what_is_missing_is_named() {
    let engine = Engine::new().await;
    engine.create(snapshot("snap", "nothing")).await;
    engine.create(claim("restored", restored("snap"))).await;
    for (name, source) in [("a", "b"), ("b", "a")] {
        engine
            .create(claim(name, json!({"kind": CLAIM, "name": source})))
            .await;
    }
    let fails = async |claim, parts: &[&str]| {
        let status = engine.run(mounting(claim, claim, "true")).await;
        assert_eq!(status["reason"], "CreateContainerConfigError");
        assert_says(&status["message"], parts);
    };
    tokio::join!(
        fails("absent", &["the claim `absent` is not in namespace"]),
        fails("restored", &["`restored`", "`snap`", "`nothing` is not in"]),
        fails("a", &["lead back to itself"]),
    );
    let snapshot = engine.get("VolumeSnapshot", "snap").await.unwrap();
    assert_says(&snapshot["status"]["error"]["message"], &["`nothing`"]);
    engine.idle().await;
    engine.delete(CLAIM, "restored", None).await;
    engine.gone(CLAIM, "restored").await;
}

async fn what_a_crash_leaves_is_finished_or_swept() {
    let mut engine = Engine::new().await;
    for name in ["kept", "doomed"] {
        engine.create(claim(name, Value::Null)).await;
    }
    let (kept, doomed) = (
        folder(&engine, "kept").await,
        folder(&engine, "doomed").await,
    );
    engine.halt().await;
    engine.delete(CLAIM, "doomed", None).await;
    let stray = engine.home.join("volumes/.spare-half-a-copy");
    std::fs::create_dir(&stray).unwrap();
    engine.resume();
    engine.gone(CLAIM, "doomed").await;
    until("the sweep", async || (!stray.exists()).then_some(())).await;
    engine.idle().await;
    assert!(kept.exists() && !doomed.exists());
}
