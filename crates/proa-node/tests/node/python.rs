//! Every package here is a wheel made on the spot, and no index is asked.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use proa_api::keys;
use serde_json::{Value, json};

use crate::engine::{Engine, assert_says, gate, job, pod};

crate::tests![
    an_environment_is_built_once_and_sees_the_callers_packages,
    a_failed_install_shows_its_output,
    half_an_environment_is_built_again,
    an_edited_project_folder_is_installed_again
];

const SETUP: &str = r#"
import glob, venv, zipfile
venv.create("venv", with_pip=False, symlinks=True)
open(glob.glob("venv/lib/*/site-packages")[0] + "/callers_own.py", "w").close()
with zipfile.ZipFile("tiny-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "ANSWER = 42")
    wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
    wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("tiny-1.0.dist-info/RECORD", "")
"#;

/// An engine whose caller is in a virtual environment.
pub async fn engine() -> Engine {
    let engine = Engine::new().await;
    assert!(
        Command::new("python3")
            .args(["-c", SETUP])
            .current_dir(&engine.work)
            .status()
            .unwrap()
            .success()
    );
    let mut caller = engine.caller();
    let path = format!(
        "{}/venv/bin:{}",
        engine.work.display(),
        std::env::var("PATH").unwrap()
    );
    caller.env.extend(
        [
            ("PATH", &*path),
            ("PIP_NO_INDEX", "1"),
            ("UV_OFFLINE", "1"),
            ("UV_NO_CACHE", "1"),
        ]
        .map(|(k, v)| (k.into(), v.into())),
    );
    caller.env.extend(
        ["PIP_FIND_LINKS", "UV_FIND_LINKS"].map(|name| (name.into(), (&engine.work).into())),
    );
    engine.node().set_default_caller(caller).await.unwrap();
    engine
}

fn needing(name: &str, packages: &str, script: &str) -> Value {
    let mut pod = pod(name, script);
    pod["metadata"]["annotations"] = json!({keys::PIP: packages});
    pod
}

pub fn environments(engine: &Engine) -> Vec<PathBuf> {
    let entries = engine.home.join("python").read_dir().into_iter().flatten();
    entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect()
}

async fn an_environment_is_built_once_and_sees_the_callers_packages() {
    let engine = engine().await;
    let script = "python -c 'import tiny, callers_own; print(tiny.ANSWER)'";
    let outputs = tokio::join!(
        engine.output(needing("a", "tiny >= 1, <2", script)),
        engine.output(needing("b", "tiny >= 1, <2", script))
    );
    assert_eq!(outputs, ("42\n".into(), "42\n".into()));

    engine.write(
        "proa.toml",
        "[images.\"example/tool:1\"]\npip = ['tiny >= 1, <2']",
    );
    let mut direct = pod("c", "");
    direct["spec"]["containers"][0]["command"] =
        json!(["venv/bin/python", "-c", "import tiny; print(tiny.ANSWER)"]);
    assert_eq!(engine.output(direct).await, "42\n");
    assert_eq!(environments(&engine).len(), 1);
    let leaked = Command::new(engine.work.join("venv/bin/python"))
        .args(["-c", "import tiny"])
        .output()
        .unwrap();
    assert!(!leaked.status.success());
}

async fn a_failed_install_shows_its_output() {
    let engine = engine().await;
    let mut job = job("j", "true", json!({}));
    job["metadata"]["annotations"] = json!({keys::PIP: "tiny==9"});
    engine.create(job).await;
    let (end, status) = engine.job_ended("j").await;
    assert_eq!(
        (&end["reason"], &status["failed"]),
        (&json!("EnvironmentFailed"), &json!(1))
    );
    let output = end["message"]
        .as_str()
        .unwrap()
        .split_once("ends with:")
        .unwrap()
        .1;
    assert_says(&json!(output), &["tiny==9"]);
}

async fn half_an_environment_is_built_again() {
    let mut engine = engine().await;
    // A stand-in for uv, which installs nothing and can be held up.
    let work = engine.work.display();
    engine.write(
        "venv/bin/uv",
        &format!(
            "#!/bin/sh\nls half 2>/dev/null; touch half; cd {work}; echo \"$*\" >> installs; {}",
            gate("go")
        ),
    );
    std::fs::set_permissions(
        engine.work.join("venv/bin/uv"),
        std::fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    for name in ["a", "b"] {
        engine
            .create(needing(name, "./tiny-1.0-py3-none-any.whl", "true"))
            .await;
        engine
            .when("Pod", name, |pod| {
                pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"]
                    == "PreparingEnvironment"
            })
            .await;
    }
    assert_says(
        &json!(engine.line("installs").await),
        &["pip install", &format!("-- {work}/./tiny-1.0")],
    );
    engine.halt().await;
    engine.resume();
    crate::engine::until("a second build", async || {
        (engine.read("installs").lines().count() == 2).then_some(())
    })
    .await;
    engine.write("go", "");
    for name in ["a", "b"] {
        assert_eq!(engine.ended(name).await["phase"], "Succeeded");
    }
    assert_eq!(engine.read("installs").lines().count(), 2);
    assert_eq!(
        std::fs::read_to_string(environments(&engine)[0].with_extension("log")).unwrap(),
        ""
    );
}

async fn an_edited_project_folder_is_installed_again() {
    let engine = engine().await;
    // A stand-in for uv, which leaves in the project what setuptools does.
    let project = engine.work.join("project").display().to_string();
    let script = format!(
        "#!/bin/sh\ncp {project}/lib.py .; cd {project}; mkdir -p build a.egg-info; touch build/$$ a.egg-info/$$"
    );
    engine.write("venv/bin/uv", &script);
    let runnable = std::fs::Permissions::from_mode(0o755);
    std::fs::set_permissions(engine.work.join("venv/bin/uv"), runnable).unwrap();
    let mut seen = Vec::new();
    for (name, text) in [("a", "one"), ("b", "one"), ("c", "two")] {
        engine.write("project/lib.py", text);
        let pod = needing(name, "./project[extra]", "cat $VIRTUAL_ENV/lib.py");
        seen.push(engine.node().surroundings(&pod).await.unwrap());
        assert_eq!(engine.output(pod).await.trim(), text);
    }
    assert!(seen[0] == seen[1] && seen[1] != seen[2], "{seen:?}");
    assert_eq!(environments(&engine).len(), 2);
}
