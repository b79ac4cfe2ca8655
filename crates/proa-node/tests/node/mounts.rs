//! Tests that need a mount view.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::engine::{DB_MANAGER, Engine, assert_says, gate, pod, shell, until};
use crate::metrics::{collecting, values};

crate::tests![
    view_shows_every_kind_of_volume,
    view_keeps_the_working_folder_real,
    view_supplies_what_an_image_would,
    view_holds_a_metrics_file_for_each_attempt,
    view_gives_a_pushing_trial_its_namespace,
    all_of_it_works_without_root,
];

/// Runs some tests of this binary in another setting.
pub fn passes(command: &mut Command) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && !text.contains(" 0 passed"),
        "{text}"
    );
}

/// Runs the test `name` again where namespaces are refused. Says whether it had to.
pub fn passes_without_views(name: &str) -> bool {
    if proa_shim::views_work() {
        // The limit belongs to the new user namespace, and ends with it.
        let script =
            "echo 0 > /proc/sys/user/max_mnt_namespaces && exec \"$0\" --include-ignored \"$1\"";
        let mut command = Command::new("unshare");
        command.args(["-Ur", "sh", "-c", script]);
        passes(command.arg(std::env::current_exe().unwrap()).arg(name));
    }
    proa_shim::views_work()
}

pub fn mount(name: &str, path: &str) -> Value {
    json!({"name": name, "mountPath": path})
}

async fn view_shows_every_kind_of_volume() {
    let engine = Engine::new().await;
    engine.write("host/deep/file", "host ");
    engine.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map"}, "data": {"a": "map ", "run": "#!/bin/sh\nprintf 'ran '"}})).await;
    engine.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "secret"}, "stringData": {"s": "secret "}})).await;
    let mut pod = pod(
        "p",
        "cat /proa-test/scratch/note /var/log/proa-test/file /proa-test/scratch/nested/a /etc/proa-test.conf /etc/passwd
         /var/run/proa-test/bin/run; cat /var/run/proa-test/s /var/run/proa-test/name; pwd
         for path in /var/log/proa-test/new /var/run/proa-test/new /proa-stray /var/log/proa-stray; do
           ! touch $path 2>/dev/null || exit 1
         done
         mkdir -p /proa-test/scratch/locked/in; chmod 500 /proa-test/scratch/locked",
    );
    let mut init = shell("init", "printf 'init ' > /proa-other/note");
    init["volumeMounts"] = json!([mount("scratch", "/proa-other")]);
    pod["spec"]["initContainers"] = json!([init]);
    pod["spec"]["volumes"] = json!([
        {"name": "scratch", "emptyDir": {}},
        {"name": "host", "hostPath": {"path": engine.work.join("host"), "type": "Directory"}},
        {"name": "map", "configMap": {"name": "map"}},
        {"name": "all", "projected": {"sources": [
            {"configMap": {"name": "map", "items": [{"key": "run", "path": "bin/run", "mode": 0o755}]}},
            {"secret": {"name": "secret"}},
            {"downwardAPI": {"items": [{"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}]}},
        ]}},
    ]);
    pod["spec"]["containers"][0]["workingDir"] = json!("/proa-test/scratch/made");
    pod["spec"]["containers"][0]["volumeMounts"] = json!([
        mount("map", "/proa-test/scratch/nested"),
        mount("scratch", "/proa-test/scratch/"),
        mount("all", "/var/run/proa-test"),
        {"name": "host", "mountPath": "/var/log/proa-test", "subPath": "deep", "readOnly": true},
        {"name": "map", "mountPath": "/etc/proa-test.conf", "subPath": "a"},
        {"name": "map", "mountPath": "/etc/passwd", "subPath": "a"},
    ]);
    assert_eq!(
        engine.output(pod).await,
        "init host map map map ran secret p/proa-test/scratch/made\n"
    );
    for path in [
        "/proa-test",
        "/var/log/proa-test",
        "/var/run/proa-test",
        "/etc/proa-test.conf",
    ] {
        assert!(!Path::new(path).exists(), "{path}");
    }
    let folder = engine.folder(&engine.get("Pod", "p").await.unwrap());
    assert!(!folder.join("projected").exists());
    until("the scratch volume to go", async || {
        (!folder.join("volumes").exists()).then_some(())
    })
    .await;
}

async fn view_keeps_the_working_folder_real() {
    let engine = Engine::new().await;
    let mut pod = pod("p", "touch result inner/private ../private; id -u; ls ..");
    pod["spec"]["volumes"] = json!([{"name": "a", "emptyDir": {}}, {"name": "b", "emptyDir": {}}]);
    let (above, inner) = (engine.work.parent().unwrap(), engine.work.join("inner"));
    pod["spec"]["containers"][0]["volumeMounts"] = json!([
        mount("a", above.to_str().unwrap()),
        mount("b", inner.to_str().unwrap())
    ]);
    assert_eq!(
        engine.output(pod).await,
        format!("{}\nprivate\nwork\n", nix::unistd::geteuid())
    );
    assert!(
        engine.work.join("result").exists()
            && !inner.join("private").exists()
            && !above.join("private").exists()
    );
}

async fn view_supplies_what_an_image_would() {
    let engine = Engine::new().await;
    engine.write("src/train.sh", "echo trained");
    engine.write(
        "proa.toml",
        "[images.\"example/tool\"]\nmounts = { \"/opt/proa-test\" = \"src\" }",
    );
    assert_eq!(
        engine.output(pod("p", "sh /opt/proa-test/train.sh")).await,
        "trained\n"
    );
    let mut missing = pod("missing", "");
    missing["spec"]["containers"][0]["command"] = json!(["/opt/proa-test/other"]);
    let status = engine.run(missing).await;
    assert_eq!(status["reason"], "MissingProgram");
    assert_says(&status["message"], &["/opt/proa-test/other"]);
}

async fn view_holds_a_metrics_file_for_each_attempt() {
    let engine = Engine::new().await;
    let file = "/var/log/katib/metrics.log";
    let script = format!(
        "[ -e once ] || {{ touch once; echo loss=0 >> {file}; exit 1; }}; echo loss=5 >> {file}"
    );
    let mut pod = collecting(
        "p",
        &script,
        json!({"kind": "File", "path": file, "format": "Text", "filters": []}),
    );
    pod["spec"]["restartPolicy"] = json!("OnFailure");
    pod["spec"]["volumes"] = json!([{"name": "metrics", "emptyDir": {}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([mount("metrics", "/var/log/katib")]);
    engine.output(pod).await;
    assert_eq!(values(&engine, "p").await, ["5"]);
}

async fn view_gives_a_pushing_trial_its_namespace() {
    let engine = Engine::new().await;
    let script = "cat /var/run/secrets/kubernetes.io/serviceaccount/namespace; echo \" katib-db-manager.kubeflow.svc.cluster.local:6789\"";
    assert_eq!(
        engine
            .output(collecting("p", script, json!({"kind": "Push"})))
            .await,
        format!("default {DB_MANAGER}\n")
    );

    let mut failing = collecting(
        "custom",
        "exit 1",
        json!({"kind": "Custom", "collector": "collector"}),
    );
    failing["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(shell("collector", &gate("never")));
    let status = engine.run(failing).await;
    assert_says(&status["message"], &["container `main` exited with code 1"]);
    assert_eq!(
        status["containerStatuses"][1]["state"]["terminated"]["reason"],
        "Stopped"
    );
}

async fn all_of_it_works_without_root() {
    if !nix::unistd::geteuid().is_root() {
        return view_shows_every_kind_of_volume().await;
    }
    // The build folder may be closed to other users.
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o755)).unwrap();
    let copy = folder.path().join("tests");
    assert!(
        Command::new("cp")
            .arg(std::env::current_exe().unwrap())
            .arg(&copy)
            .status()
            .unwrap()
            .success()
    );
    for filter in ["::view_", "recovery::a_", "no_descendant"] {
        let mut command = Command::new(&copy);
        command
            .arg(filter)
            .uid(65534)
            .gid(65534)
            .current_dir("/")
            .env_clear()
            .env("PATH", "/usr/bin:/bin");
        passes(&mut command);
    }
}
