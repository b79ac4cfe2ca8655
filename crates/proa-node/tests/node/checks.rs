//! Settings and preflight, which need no engine.

use std::fs;

use proa_api::{FieldPath, Problems, keys};
use proa_node::{Caller, Settings, Site, check_settings, preflight};
use serde_json::{Value, json};

use crate::engine::{assert_says, job};

crate::tests![
    settings_report_every_mistake_with_its_line,
    only_the_state_directory_describes_the_machine,
    preflight_refuses_what_kubernetes_would,
    preflight_refuses_what_the_machine_cannot_do,
    preflight_accepts_what_may_yet_work,
];

async fn settings_report_every_mistake_with_its_line() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("proa.toml");
    fs::write(&file, "\u{feff}[node]\r\ncpu = 2.5\r\nmemory = 8_000_000_000\r\ngpus = [0, 'GPU-a']\r\n[images.a]\r\npip = 'x y'\r\n").unwrap();
    check_settings(&file).unwrap();

    let text = "colour = 1\n[node]\ncpus = 2\nmemory = '4GB'\ngpus = [1, 1]\n[images.\"a\"]\nentrypoint = 'sh'\npip = ['-e .']\nmounts = { data = 'x' }\n[images.python3.11]";
    fs::write(&file, text).unwrap();
    let error = check_settings(&file).unwrap_err().to_string();
    let expected = [
        ["proa.toml:1: colour", "use one of `node`, `images`"],
        ["proa.toml:3: node.cpus", "did you mean `cpu`"],
        ["proa.toml:4: node.memory", "`4Gi`"],
        ["proa.toml:5: node.gpus", "list of ids"],
        ["proa.toml:7: images.\"a\".entrypoint", "write a list"],
        ["proa.toml:8: images.\"a\".pip", "`-e` is an option"],
        ["proa.toml:9: images.\"a\".mounts", "absolute path"],
        ["proa.toml:10: images.\"python3\".11", "in quotes"],
    ];
    assert_eq!(error.lines().count(), expected.len(), "{error}");
    error
        .lines()
        .zip(expected)
        .for_each(|(line, parts)| assert_says(&json!(line), &parts));

    for broken in [
        "\n[node".to_owned(),
        format!("\na = {}", "[".repeat(100_000)),
    ] {
        fs::write(&file, broken).unwrap();
        assert_says(
            &json!(check_settings(&file).unwrap_err().to_string()),
            &["proa.toml:2: not TOML"],
        );
    }
}

async fn only_the_state_directory_describes_the_machine() {
    let [home, project] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for folder in [&home, &project] {
        fs::write(folder.path().join("proa.toml"), "[node]\ncpu = 1").unwrap();
    }
    Settings::load(home.path(), home.path()).unwrap();
    let error = Settings::load(home.path(), &project.path().join("below")).unwrap_err();
    assert_says(
        &json!(error.to_string()),
        &[&format!("move it to {}/proa.toml", home.path().display())],
    );
}

/// A valid Job, with each value put at its path. `POD` and `MAIN` stand for the Pod's spec and its container.
fn job_with(edits: Value) -> Value {
    let mut job = job("j", "true", json!({}));
    for (path, value) in edits.as_object().unwrap() {
        let path = path
            .replace("MAIN", "POD.containers.0")
            .replace("POD", "spec.template.spec");
        let place = path
            .split('.')
            .fold(&mut job, |at, key| match key.parse::<usize>() {
                Ok(index) => &mut at[index],
                Err(_) => &mut at[key],
            });
        *place = value.clone();
    }
    job
}

fn check(edits: Value, settings: Option<&str>) -> Problems {
    let home = tempfile::tempdir().unwrap();
    let site = settings.map(|text| {
        fs::write(
            home.path().join("proa.toml"),
            format!("[node]\ncpu = 2\ngpus = 0\n{text}"),
        )
        .unwrap();
        let caller = Caller {
            folder: home.path().into(),
            ..Caller::current().unwrap()
        };
        Site::new(home.path(), &caller, false).unwrap()
    });
    preflight(&job_with(edits), &FieldPath::root(), site.as_ref())
}

#[track_caller]
fn assert_one(problems: &Problems, parts: &[&str]) {
    assert_eq!(problems.iter().count(), 1, "{problems:?}");
    assert_says(&json!(problems.iter().next().unwrap().to_string()), parts);
}

async fn preflight_refuses_what_kubernetes_would() {
    let main = json!({"name": "main", "image": "i", "command": ["true"]});
    for (edits, expected) in [
        (
            json!({"POD.containers": []}),
            "spec.template.spec.containers: there is no container",
        ),
        (
            json!({"POD.restartPolicy": null}),
            "restartPolicy: a Job's Pods must be able to end",
        ),
        (
            json!({"POD.initContainers": [main]}),
            "containers[0].name: another container is named `main`",
        ),
        (
            json!({"MAIN.volumeMounts": [{"name": "v", "mountPath": "/v"}]}),
            "volumeMounts[0].name: the Pod has no volume `v`",
        ),
        (
            json!({"POD.volumes": [{"name": "v", "secret": {"items": [{"path": "../x"}]}}]}),
            "`../x` leaves the volume",
        ),
        (
            json!({"MAIN.resources.limits.memory": "4GB"}),
            "limits.memory: `4GB` is not a quantity",
        ),
        (
            json!({"MAIN.resources.limits.gpu": 1}),
            "write `nvidia.com/gpu`",
        ),
        (
            json!({"MAIN.resources": {"requests": {"cpu": 2}, "limits": {"cpu": "1"}}}),
            "the request 2 is above the limit 1",
        ),
        (
            json!({"MAIN.env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.nam"}}}]}),
            "did you mean `metadata.name`",
        ),
        (
            json!({"spec.completionMode": "Indexed"}),
            "spec.completions: an Indexed Job needs",
        ),
        (json!({"spec.backoffLimit": -1}), "-1 is below 0"),
        (
            json!({"metadata.annotations": {keys::PIP: "-r x.txt"}}),
            "`-r` is an option",
        ),
    ] {
        for site in [None, Some("")] {
            let problems = check(edits.clone(), site);
            assert!(
                problems
                    .errors()
                    .any(|problem| problem.to_string().contains(expected)),
                "{expected}: {problems:?}"
            );
        }
    }
    for nonsense in [
        json!(null),
        json!([]),
        json!({"kind": "Job", "spec": 3}),
        json!({"spec": {"containers": [1, "a"]}}),
    ] {
        assert!(preflight(&nonsense, &FieldPath::root(), None).has_errors());
    }
}

async fn preflight_refuses_what_the_machine_cannot_do() {
    let term = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]});
    for (edits, is_error, parts) in [
        (
            json!({"MAIN.command": ["no-such-tool"]}),
            true,
            &[
                "command[0]: the program `no-such-tool`",
                "[images.\"example/tool:1\"]",
            ][..],
        ),
        (
            json!({"MAIN.command": null}),
            true,
            &["there is no command", "`entrypoint`"],
        ),
        (
            json!({"MAIN.workingDir": "/no/such"}),
            true,
            &["workingDir: the folder /no/such"],
        ),
        (
            json!({"MAIN.resources.limits": {keys::GPU: 1}}),
            true,
            &["limits[nvidia.com/gpu]", "has 0", "--fit"],
        ),
        (
            json!({"POD.nodeSelector.pool": "big"}),
            true,
            &["nodeSelector", "`pool: big`", "--fit"],
        ),
        (
            json!({"POD.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution": term}),
            true,
            &["nodeAffinity", "--fit"],
        ),
        (
            json!({"POD.volumes": [{"name": "v", "nfs": {}}]}),
            true,
            &["volumes[0].nfs", "needs a cluster"],
        ),
        (
            json!({"spec.podFailurePolicy": {"rules": [1]}}),
            true,
            &["use `backoffLimit`"],
        ),
        (
            json!({"MAIN.securityContext.runAsUser": 0}),
            false,
            &["securityContext", "runs as you"],
        ),
    ] {
        assert!(check(edits.clone(), None).is_empty(), "{edits}");
        let problems = check(edits, Some(""));
        assert_one(&problems, parts);
        assert_eq!(problems.has_errors(), is_error);
    }
}

async fn preflight_accepts_what_may_yet_work() {
    let mounted = json!({"POD.volumes": [{"name": "v"}], "MAIN.volumeMounts": [{"name": "v", "mountPath": "/v"}], "MAIN.command": ["/v/run"]});
    for (edits, settings) in [
        (
            json!({"MAIN.command": ["$(TOOL)"], "POD.dnsPolicy": "ClusterFirst", "POD.securityContext": {}}),
            "",
        ),
        (
            json!({"MAIN.command": ["no-such-tool"], "spec.template.metadata.annotations": {keys::PIP: "tool"}}),
            "",
        ),
        (
            json!({"MAIN.command": ["no-such-tool"]}),
            "[images.\"example/tool\"]\npip = ['tool']",
        ),
        (
            json!({"MAIN.command": null, "MAIN.args": ["--fast"]}),
            "[images.\"example/tool\"]\nentrypoint = ['true']",
        ),
        (
            json!({"MAIN.resources.limits.cpu": 99, "metadata.annotations": {keys::FIT: "true"}}),
            "",
        ),
        (mounted, ""),
    ] {
        let problems = check(edits, Some(settings));
        assert!(
            problems
                .iter()
                .all(|problem| problem.message.contains("refuses mount namespaces")),
            "{problems:?}"
        );
    }
}
