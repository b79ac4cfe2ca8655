use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use proa_api::keys;
use serde_json::{Value, json};

use crate::engine::{DB_MANAGER, Engine, assert_says, gate, is_alive, pod, shell, until};

crate::tests![
    variables_come_from_every_source,
    init_containers_and_sidecars_take_turns,
    deletion_gives_the_whole_group_its_grace,
    no_descendant_outlives_its_pod,
    pods_that_share_a_shim_share_nothing_else,
    a_pod_can_be_cancelled,
    a_restarting_pod_keeps_its_previous_log,
    logs_are_followed_cut_and_refused,
    gpus_are_never_shared,
    a_bound_pod_starts_and_fit_shrinks_it,
    work_runs_as_its_caller,
    the_node_object_follows_the_settings,
    paths_are_rewritten_where_namespaces_are_refused,
];

async fn variables_come_from_every_source() {
    let engine = Engine::new().await;
    let mut pod = pod("p", "env; echo \"arg=$1\"");
    pod["metadata"]["labels"] = json!({"a/b": "label"});
    pod["metadata"]["annotations"] = json!({"note": "$(A)"});
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let resource = |name, resource, divisor| json!({"name": name, "valueFrom": {"resourceFieldRef": {"resource": resource, "divisor": divisor}}});
    let main = &mut pod["spec"]["containers"][0];
    main["args"] = json!([
        "sh",
        "$(B) $$(B) $(FROM_CALLER) katib-db-manager.kubeflow.svc:6789"
    ]);
    main["envFrom"] = json!([{"prefix": "M_", "configMapRef": {"name": "map"}}, {"secretRef": {"name": "none", "optional": true}}]);
    main["env"] = json!([
        {"name": "A", "value": "1"},
        {"name": "B", "value": "$(A)+$(M_KEY)"},
        {"name": "DB", "value": keys::DB_MANAGER_ADDRESS},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "secret", "key": "token"}}},
        field("NAME", "metadata.name"),
        field("LABEL", "metadata.labels['a/b']"),
        field("NOTE", "metadata.annotations['note']"),
        resource("ASKED", "requests.cpu", "1m"),
        resource("MOST", "limits.cpu", "1"),
    ]);
    engine.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "secret"}, "stringData": {"token": "hush"}})).await;
    let created = engine.create(pod).await;
    let reason = |pod: &Value| {
        pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"]
            == "CreateContainerConfigError"
    };
    engine.when("Pod", "p", reason).await;
    engine.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map"}, "data": {"KEY": "2"}})).await;
    let log = engine
        .log("p", "", (true, false, None, None))
        .await
        .unwrap();
    let computed = [
        format!("DB={DB_MANAGER}"),
        format!("arg=1+2 $(B) $(FROM_CALLER) {DB_MANAGER}"),
    ];
    let plain = "TOKEN=hush NAME=p LABEL=label NOTE=$(A) ASKED=250 MOST=64 FROM_CALLER=yes PYTHONUNBUFFERED=1";
    for expected in plain.split(' ').chain(computed.iter().map(String::as_str)) {
        assert!(
            log.lines().any(|line| line == expected),
            "{expected} in {log}"
        );
    }
    assert!(
        !std::fs::read_to_string(engine.folder(&created).join("journal"))
            .unwrap()
            .contains("hush")
    );
}

async fn init_containers_and_sidecars_take_turns() {
    let engine = Engine::new().await;
    let mut sidecar = shell(
        "side",
        &format!(
            "trap 'echo side >> order; exit 9' TERM; touch up; {}",
            gate("never")
        ),
    );
    sidecar["restartPolicy"] = json!("Always");
    let mut good = pod("good", "echo main >> order");
    good["spec"]["initContainers"] = json!([
        sidecar,
        shell("init", &format!("{}; echo init >> order", gate("up")))
    ]);
    let status = engine.run(good).await;
    assert_eq!(
        (status["phase"].as_str(), engine.read("order").as_str()),
        (Some("Succeeded"), "init\nmain\nside\n")
    );
    assert_eq!(
        status["initContainerStatuses"][0]["state"]["terminated"]["exitCode"],
        9
    );

    let mut bad = pod("bad", "touch ran");
    bad["spec"]["initContainers"] = json!([shell("init", "exit 4")]);
    assert_says(
        &engine.run(bad).await["message"],
        &["container `init` exited with code 4"],
    );
    assert!(!engine.work.join("ran").exists());
}

async fn deletion_gives_the_whole_group_its_grace() {
    let engine = Engine::new().await;
    let child = format!(
        "trap 'echo > stopping; {}; echo > saved; exit' TERM; echo > up; {}",
        gate("go"),
        gate("never")
    );
    engine.write("child.sh", &child);
    let created = engine.create(pod("p", "sh child.sh; true")).await;
    engine.line("up").await;
    engine.delete("Pod", "p", None).await;
    engine.line("stopping").await;
    assert!(engine.get("Pod", "p").await.is_some());
    engine.write("go", "");
    engine.gone("Pod", "p").await;
    assert_eq!(engine.read("saved"), "\n");
    until("the folder to go", async || {
        (!engine.folder(&created).exists()).then_some(())
    })
    .await;
}

async fn no_descendant_outlives_its_pod() {
    let engine = Engine::new().await;
    engine.write("daemon.sh", &format!("echo $$ > daemon; {}", gate("never")));
    engine
        .output(pod(
            "p",
            &format!(
                "sleep 60 & echo $! > member; setsid env -i sh daemon.sh & {}",
                gate("daemon")
            ),
        ))
        .await;
    assert!(!is_alive(engine.pid("member").await) && !is_alive(engine.pid("daemon").await));
}

async fn pods_that_share_a_shim_share_nothing_else() {
    let engine = Engine::new().await;
    let mut shims = Vec::new();
    // A shim waits only briefly, so on a busy machine some Pods get a new one.
    let shim = until("a shim to run three Pods", async || {
        let (name, code) = (format!("p{}", shims.len()), shims.len() % 3);
        let script = format!("echo $PPID > {name}; env | grep ^OWN_; exit {code}");
        let mut pod = pod(&name, &script);
        pod["spec"]["containers"][0]["env"] =
            json!([{"name": format!("OWN_{name}"), "value": name}]);
        let status = engine.run(pod).await;
        let end = &status["containerStatuses"][0]["state"]["terminated"];
        assert_eq!(end["exitCode"], code, "{status}");
        let log = engine.log(&name, "main", (false, false, None, None)).await;
        assert_eq!(log.unwrap(), format!("OWN_{name}={name}\n"));
        let shim = engine.pid(&name).await;
        shims.push(shim);
        shims.ends_with(&[shim; 3]).then_some(shim)
    })
    .await;
    until("the waiting shim to go", async || {
        (!is_alive(shim)).then_some(())
    })
    .await;
}

async fn a_pod_can_be_cancelled() {
    let engine = Engine::new().await;
    let mut queued = pod("queued", "true");
    queued["spec"]["nodeName"] = Value::Null;
    engine.create(queued).await;
    engine.create(pod("running", &gate("never"))).await;
    engine.running("running").await;
    for name in ["queued", "running"] {
        engine
            .patch("Pod", name, json!({"spec": {"activeDeadlineSeconds": 1}}))
            .await;
        assert_eq!(engine.ended(name).await["reason"], "DeadlineExceeded");
    }
}

async fn a_restarting_pod_keeps_its_previous_log() {
    let engine = Engine::new().await;
    let mut pod = pod(
        "p",
        &format!(
            "if [ -e once ]; then echo second; echo > up; {}; fi; touch once; echo first",
            gate("never")
        ),
    );
    pod["spec"]["restartPolicy"] = json!("Always");
    engine.create(pod).await;
    engine.line("up").await;
    let pod = engine
        .when("Pod", "p", |pod| {
            pod["status"]["containerStatuses"][0]["restartCount"] == 1
        })
        .await;
    assert_eq!(
        pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["reason"],
        "Completed"
    );
    assert_eq!(
        engine
            .log("p", "", (false, true, None, None))
            .await
            .unwrap(),
        "first\n"
    );
    assert_eq!(
        engine
            .log("p", "", (false, false, None, None))
            .await
            .unwrap(),
        "second\n"
    );
    engine.delete("Pod", "p", None).await;
    engine.gone("Pod", "p").await;
}

async fn logs_are_followed_cut_and_refused() {
    let engine = Engine::new().await;
    let mut pod = pod(
        "p",
        &format!(
            "echo one; echo > up; {}; echo two >&2; printf three",
            gate("go")
        ),
    );
    pod["spec"]["nodeName"] = Value::Null;
    engine.create(pod).await;
    assert!(
        engine
            .log("p", "", (false, false, None, None))
            .await
            .unwrap_err()
            .contains("waiting to start")
    );
    let release = async {
        engine.bind("p").await;
        engine.line("up").await;
        engine.write("go", "");
    };
    let (followed, ()) = tokio::join!(engine.log("p", "main", (true, false, None, None)), release);
    assert_eq!(followed.unwrap(), "one\ntwo\nthree");
    for (tail, limit, expected) in [
        (Some(2), None, "two\nthree"),
        (Some(0), None, ""),
        (Some(9), Some(5), "one\nt"),
    ] {
        assert_eq!(
            engine
                .log("p", "", (false, false, tail, limit))
                .await
                .unwrap(),
            expected
        );
    }
    assert!(
        engine
            .log("p", "", (false, true, None, None))
            .await
            .unwrap_err()
            .contains("no earlier attempt")
    );
    assert!(
        engine
            .log("p", "man", (false, false, None, None))
            .await
            .unwrap_err()
            .contains("did you mean `main`")
    );
}

pub fn with_gpus(name: &str, count: u32, then: &str) -> Value {
    let mut pod = pod(
        name,
        &format!("echo \"[$CUDA_VISIBLE_DEVICES]\" > {name}; {then}"),
    );
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {keys::GPU: count.to_string()}});
    pod
}

async fn gpus_are_never_shared() {
    let engine = Engine::with_node("cpu = 64\ngpus = [4, 6, 7]").await;
    for (name, count, expected) in [("two", 2, "[4,6]"), ("one", 1, "[7]"), ("none", 0, "[]")] {
        engine.create(with_gpus(name, count, &gate("go"))).await;
        assert_eq!(engine.line(name).await, expected);
    }
    assert_eq!(
        engine.run(with_gpus("extra", 1, "true")).await["reason"],
        "OutOfnvidia.com/gpu"
    );
    // The room of a Pod that is deleted outright is given away before its processes are gone.
    engine.delete("Pod", "two", Some(0)).await;
    engine.output(with_gpus("next", 2, "true")).await;
    assert_eq!(engine.line("next").await, "[4,6]");
    engine.write("go", "");
    engine.idle().await;
}

async fn a_bound_pod_starts_and_fit_shrinks_it() {
    let engine = Engine::with_node("cpu = 2\nmemory = '1Gi'\ngpus = 1").await;
    let mut pod = with_gpus("p", 4, "true");
    pod["metadata"]["annotations"] = json!({keys::FIT: "true"});
    let spec = &mut pod["spec"];
    spec["nodeName"] = json!("elsewhere");
    spec["nodeSelector"] = json!({"pool": "big", "kubernetes.io/hostname": "local"});
    spec["containers"][0]["resources"] =
        json!({"limits": {"cpu": "8", "memory": "512Mi", keys::GPU: "4", "amd.com/gpu": "1"}});
    spec["containers"]
        .as_array_mut()
        .unwrap()
        .push(shell("helper", "true"));
    let spec = engine.create(pod).await["spec"].take();
    let shrunk = json!({"cpu": "2", "memory": "512Mi", keys::GPU: "1"});
    assert_eq!(
        spec["containers"][0]["resources"],
        json!({"limits": shrunk, "requests": shrunk})
    );
    assert_eq!(
        spec["containers"][1]["resources"],
        json!({"requests": {"cpu": "0"}})
    );
    assert_eq!(
        spec["nodeSelector"],
        json!({"kubernetes.io/hostname": "local"})
    );
    engine.bind("p").await;
    assert_eq!(engine.ended("p").await["phase"], "Succeeded");
}

async fn work_runs_as_its_caller() {
    let engine = Engine::new().await;
    let node = engine.node();
    engine.write("proa.toml", "[images.\"example/tool\"]\nentrypoint = ['sh', '-c', 'cat here; printf %s \"$ODD$0\" | od -An -tx1']");
    engine.write("sub/here", "sub");
    let mut caller = engine.caller();
    caller.folder.push("sub");
    caller
        .env
        .push(("ODD".into(), OsStr::from_bytes(b"\xff").into()));
    let caller = serde_json::from_str(&serde_json::to_string(&caller).unwrap()).unwrap();
    let mut owner = json!({"metadata": {"uid": "u-1", "annotations": {keys::CALLER: node.stage_caller(caller).await.unwrap()}}});
    node.adopt_caller(&mut owner).await.unwrap();
    assert_eq!(
        (
            node.callers(),
            &owner["metadata"]["annotations"][keys::CALLER]
        ),
        (vec!["u-1".into()], &json!("u-1"))
    );
    assert_eq!(
        engine
            .home
            .join("callers/u-1")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );

    let child = |name| {
        let mut pod = pod(name, "");
        pod["metadata"]["annotations"] = owner["metadata"]["annotations"].clone();
        pod["spec"]["containers"][0] =
            json!({"name": "main", "image": "docker.io/example/tool:2", "args": ["A"]});
        pod
    };
    assert_eq!(engine.output(child("p")).await, "sub ff 41\n");
    node.forget_caller("u-1");
    assert_says(
        &engine.run(child("late")).await["message"],
        &["submit it again"],
    );

    let mut stale = json!({"metadata": {"uid": "u-2", "annotations": {keys::CALLER: "staged-before-a-restart"}}});
    assert!(
        node.adopt_caller(&mut stale)
            .await
            .unwrap_err()
            .to_string()
            .contains("no longer knows")
    );
    node.adopt_caller(&mut json!({"metadata": {"uid": "u-3"}}))
        .await
        .unwrap();
    assert_eq!(node.callers(), ["u-3"]);
}

async fn the_node_object_follows_the_settings() {
    let engine = Engine::with_node("cpu = 1.5\ngpus = 2").await;
    let has = |name: &'static str, amount: &'static str| {
        move |node: &Value| node["status"]["allocatable"][name] == amount
    };
    let node = engine.when("Node", "local", has("cpu", "1500m")).await;
    assert!(has("pods", "1000")(&node) && has(keys::GPU, "2")(&node));
    std::fs::write(engine.home.join("proa.toml"), "[node]\ngpus = 0").unwrap();
    engine.node().stage_caller(engine.caller()).await.unwrap();
    engine.when("Node", "local", has(keys::GPU, "0")).await;
    engine.delete("Node", "local", None).await;
    engine
        .when("Node", "local", |new| {
            new["metadata"]["uid"] != node["metadata"]["uid"]
        })
        .await;
}

async fn paths_are_rewritten_where_namespaces_are_refused() {
    if crate::mounts::passes_without_views("pods::paths_are_rewritten") {
        return;
    }
    let engine = Engine::new().await;
    engine.write("data/in", "seen");
    let mut pod = pod("p", "cat /proa-data/in > \"$OUT\"");
    pod["spec"]["volumes"] = json!([{"name": "v", "hostPath": {"path": engine.work.join("data")}}]);
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "v", "mountPath": "/proa-data"}]);
    pod["spec"]["containers"][0]["env"] = json!([{"name": "OUT", "value": "/proa-data/out"}]);
    let site = proa_node::Site::new(&engine.home, &engine.caller(), false).unwrap();
    let problems = proa_node::preflight(&pod, &proa_api::FieldPath::root(), Some(&site));
    assert!(
        problems
            .warnings()
            .any(|warning| warning.message.contains("refuses mount namespaces"))
    );
    engine.output(pod).await;
    assert_eq!(engine.read("data/out"), "seen");
}
