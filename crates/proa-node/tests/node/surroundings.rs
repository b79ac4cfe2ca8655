//! What a cached step depends on, and whose folder and environment that is.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use proa_api::keys;
use serde_json::{Value, json};

use crate::components::{component, site, with_kfp};
use crate::engine::{Engine, pod};
use crate::mounts::mount;

crate::tests![
    whatever_a_command_names_counts,
    python_counts_with_its_packages_and_local_imports,
    what_is_not_the_steps_own_does_not_count,
    code_and_data_that_are_named_indirectly_count,
    the_callers_variables_and_scripts_count,
    too_many_files_are_a_reason,
    a_caller_is_staged_again_and_replaced,
];

async fn of(engine: &Engine, pod: &Value) -> BTreeMap<String, String> {
    engine.node().surroundings(pod).await.unwrap()
}

/// The names whose digests change when a line is added to `file`.
async fn changed(engine: &Engine, pod: &Value, file: &str) -> Vec<String> {
    let before = of(engine, pod).await;
    assert_eq!(of(engine, pod).await, before);
    engine.write(file, &format!("{}\n", engine.read(file)));
    let mut after = of(engine, pod).await;
    after.retain(|name, digest| before.get(name) != Some(digest));
    after.into_keys().collect()
}

async fn whatever_a_command_names_counts() {
    let engine = Engine::new().await;
    engine.write("bin/outer.sh", "sh \"$(dirname \"$0\")/inner.sh\"");
    engine.write("bin/inner.sh", "cat deep.txt; sh bin/outer.sh");
    let work = engine.work.display();
    for (script, file, name) in [
        ("wc -l<a.txt|sort", "a.txt", "the file `a.txt`"),
        (
            "tool --config=conf/b.yaml",
            "conf/b.yaml",
            "the file `conf/b.yaml`",
        ),
        (
            &format!("cat '{work}/my file'"),
            "my file",
            "the file `my file`",
        ),
        ("cat \"${PWD}/c\" ", "c", "the file `c`"),
        ("cat $FROM_CALLER.txt", "yes.txt", "the file `yes.txt`"),
        ("ls data", "data/sub/new", "the folder `data`"),
        ("cat *.csv", "d.csv", "the file `d.csv`"),
        (
            "for i in 1; do cat parts/p$i.txt; done",
            "parts/p1.txt",
            "the file `parts/p1.txt`",
        ),
        ("sh bin/outer.sh", "deep.txt", "the file `deep.txt`"),
        ("cd conf && cat ../e", "e", "the file `conf/../e`"),
    ] {
        assert_eq!(
            changed(&engine, &pod("p", script), file).await,
            [name],
            "{script}"
        );
    }

    let mut declaring = pod("p", "true");
    let from_map = json!({"configMapKeyRef": {"name": "map", "key": "a"}});
    declaring["spec"]["containers"][0]["env"] = json!([{"name": "A", "valueFrom": from_map}]);
    engine.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map"}, "data": {"a": "a.txt"}})).await;
    assert_eq!(
        changed(&engine, &declaring, "a.txt").await,
        ["the file `a.txt`"]
    );
    engine.write(
        "proa.toml",
        "[images.\"example/tool\"]\nmounts = {\"/proa-app\" = \"conf\"}",
    );
    let found = changed(&engine, &pod("p", "cat /proa-app/b.yaml"), "conf/b.yaml").await;
    assert_eq!(found, ["the file `/proa-app/b.yaml`"]);
    let names = of(&engine, &declaring).await;
    for name in [
        "the program `sh`",
        "the working folder",
        "the image's settings in proa.toml",
    ] {
        assert!(names.contains_key(name), "{name}: {names:?}");
    }
}

async fn python_counts_with_its_packages_and_local_imports() {
    let engine = with_kfp().await;
    engine.write(
        "src/train.py",
        "import os, helper as h\nfrom pkg import (a,\n b)\nopen(f'runs/{n}.json')",
    );
    engine.write("src/pkg/b.py", "from . import c\nfrom ..pkg.d import x");
    engine.write("tool/__main__.py", "");
    let site = site(&engine).display().to_string();
    engine.write(
        &format!("{site}/own.pth"),
        engine.work.join("editable").to_str().unwrap(),
    );
    engine.write("editable/lib.py", "");
    let script = pod("p", "python3 src/train.py");
    let mut embedded = component("p", "import lib\ndef f():\n    return open('table.csv')");
    let input = json!({"inputs": {"parameterValues": {"files": ["given.txt"]}}, "outputs": {"outputFile": "/x"}});
    embedded["spec"]["containers"][0]["args"] = json!(["--executor_input", input.to_string()]);
    for (pod, file) in [
        (&script, "src/train.py"),
        (&script, "src/helper.py"),
        (&script, "src/pkg/__init__.py"),
        (&script, "src/pkg/c.py"),
        (&script, "src/pkg/d.py"),
        (&script, "runs/1.json"),
        (&pod("p", "python -m tool"), "tool/__main__.py"),
        (&pod("p", "python3 -c 'import near'"), "near.py"),
        (&embedded, "editable/lib.py"),
        (&embedded, "table.csv"),
        (&embedded, "given.txt"),
    ] {
        let names = changed(&engine, pod, file).await;
        assert!(
            names.contains(&format!("the file `{file}`")),
            "{file}: {names:?}"
        );
    }
    for file in ["src/unused.py", "outputs/x", "f/x"] {
        for pod in [&script, &embedded] {
            assert_eq!(changed(&engine, pod, file).await, [""; 0], "{file}");
        }
    }
    let installed = changed(
        &engine,
        &embedded,
        &format!("{site}/new-1.0.dist-info/METADATA"),
    )
    .await;
    assert_eq!(installed, ["the installed Python packages"]);
}

async fn what_is_not_the_steps_own_does_not_count() {
    let engine = Engine::new().await;
    engine.write("hidden/x", "");
    let home = engine.home.display();
    let mut pod = pod(
        "p",
        &format!(
            "echo 2 * 3 in / or /tmp or . or ./ ; cat /proc/uptime /dev/zero {home}/proa.toml hidden/x"
        ),
    );
    pod["spec"]["volumes"] = json!([{"name": "v", "emptyDir": {}}]);
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!([mount("v", engine.work.join("hidden").to_str().unwrap())]);
    let names = of(&engine, &pod).await;
    assert!(
        !names.keys().any(|name| name.starts_with("the f")),
        "{names:?}"
    );
    assert_eq!(changed(&engine, &pod, "new").await, [""; 0]);

    let writing = |attempt| {
        let mut pod = crate::engine::pod("p", "echo $FROM_CALLER > $OUT");
        pod["spec"]["containers"][0]["env"] =
            json!([{"name": "OUT", "value": engine.home.join(attempt)}]);
        pod
    };
    let first = of(&engine, &writing("first")).await;
    assert!(first.contains_key("the variable `FROM_CALLER`"));
    assert_eq!(of(&engine, &writing("second")).await, first);
}

async fn code_and_data_that_are_named_indirectly_count() {
    let engine = with_kfp().await;
    for (file, text) in [
        ("runme", "cat inner.txt"),
        ("c.json", r#"{"path": "from.json.txt", "logs": 1}"#),
        (
            "c.yaml",
            "# logs\r\nlogs: 1\r\ndata:\r\n  - from.yaml.txt # it\r\n",
        ),
        ("c.toml", "files = ['from toml.txt']"),
        (
            "far/scripts/t.py",
            "import sys\nsys.path.insert(0, up)\nimport common",
        ),
        ("zoo/deep/__init__.py", ""),
    ] {
        engine.write(file, text);
    }
    let python = |source: &str, parameters: Value| {
        let mut pod = component("p", source);
        let input =
            json!({"inputs": {"parameterValues": parameters}, "outputs": {"outputFile": "/x"}});
        pod["spec"]["containers"][0]["args"] = json!(["--executor_input", input.to_string()]);
        pod
    };
    let source = |source: &str| python(source, json!({"logs": 1}));
    let command = |words: Value| {
        let mut pod = pod("p", "");
        pod["spec"]["containers"][0]["command"] = words;
        pod
    };
    let claimed = format!("{}/volumes/uid/x", engine.home.display());
    let cases = [
        (python("", json!({"m": "resnet"})), "resnet.py"),
        (source("import_module(f'zoo.{m}')"), "zoo/deep/vit.py"),
        (source("from pkg import *"), "pkg/sub.py"),
        (pod("p", "python3 -um one"), "one.py"),
        (pod("p", "python3 -mtwo"), "two.py"),
        (command(json!(["python3", "-um", "three"])), "three.py"),
        (pod("p", "python3 far/scripts/t.py"), "far/common.py"),
        (source("open(split + '.tsv')"), "train.tsv"),
        (source("open('c.json')"), "from.json.txt"),
        (source("open('c.yaml')"), "from.yaml.txt"),
        (source("open('c.toml')"), "from toml.txt"),
        (python("", json!({"weights": {"k.txt": 1}})), "k.txt"),
        (pod("p", "bash -e runme"), "inner.txt"),
        (command(json!(["bash", "runme"])), "inner.txt"),
        (python("", json!({"p": claimed})), &claimed),
    ];
    for (pod, file) in &cases {
        assert_eq!(
            changed(&engine, pod, file).await,
            [format!("the file `{file}`")]
        );
        assert_eq!(
            changed(&engine, pod, "logs/run.log").await,
            [""; 0],
            "{file}"
        );
    }
    let ordinary =
        source("print(f'took {t}s', f'{t:.1f}'); join('.', 'runme'); open(out.path + '.bin')");
    for file in ["logs/run.log", "results", "model.bin", "inner.txt"] {
        assert_eq!(changed(&engine, &ordinary, file).await, [""; 0], "{file}");
    }

    let mut listing = command(json!(["ls", "."]));
    listing["spec"]["containers"][0]["workingDir"] = "far".into();
    assert_eq!(
        changed(&engine, &listing, "far/new").await,
        ["the folder `far`"]
    );
}

async fn the_callers_variables_and_scripts_count() {
    let engine = Engine::new().await;
    let tools = tempfile::tempdir().unwrap();
    let tool = tools.path().join("mytool");
    std::fs::write(&tool, "#!/bin/sh\ncat conf.txt").unwrap();
    std::fs::set_permissions(&tool, std::fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:/usr/bin:/bin", tools.path().display());
    let pod = pod("p", "mytool; env | grep ^APP_");
    let with = async |name: &str| {
        let mut caller = engine.caller();
        caller.env = vec![("PATH".into(), (&path).into()), (name.into(), "1".into())];
        engine.node().set_default_caller(caller).await.unwrap();
        of(&engine, &pod).await
    };
    let plain = with("OTHER").await;
    assert_eq!(with("LC_TERMINAL").await, plain);
    for name in [
        "TZ",
        "LC_ALL",
        "PYTHONHASHSEED",
        "OMP_NUM_THREADS",
        "APP_MODE",
    ] {
        assert_ne!(with(name).await, plain, "{name}");
    }
    assert_eq!(
        changed(&engine, &pod, "conf.txt").await,
        ["the file `conf.txt`"]
    );
}

async fn too_many_files_are_a_reason() {
    let engine = Engine::new().await;
    engine.write("many/0", "");
    std::os::unix::fs::symlink("..", engine.work.join("many/up")).unwrap();
    let pod = pod("p", "ls many");
    assert!(of(&engine, &pod).await.contains_key("the folder `many`"));
    let first = engine.work.join("many/0");
    for index in 1..=20_000 {
        std::fs::hard_link(&first, first.with_file_name(index.to_string())).unwrap();
    }
    let reason = engine.node().surroundings(&pod).await.unwrap_err();
    assert!(
        reason.contains("`many`") && reason.contains("20000"),
        "{reason}"
    );
}

async fn a_caller_is_staged_again_and_replaced() {
    let engine = Engine::new().await;
    let node = engine.node();
    let adopt = async |uid: &str, staged: String| {
        let mut object = json!({"metadata": {"uid": uid, "annotations": {keys::CALLER: staged}}});
        node.adopt_caller(&mut object).await.unwrap();
    };
    let word = async |name: &str, uid: &str| {
        let mut pod = pod(name, "echo $WORD");
        pod["metadata"]["annotations"] = json!({keys::CALLER: uid});
        engine.output(pod).await
    };
    for name in ["first", "second"] {
        let mut caller = engine.caller();
        caller.env.push(("WORD".into(), name.into()));
        adopt("run", node.stage_caller(caller).await.unwrap()).await;
        assert_eq!(word(name, "run").await.trim(), name);
    }
    adopt("run", "run".into()).await;
    adopt("child", node.restage("run").await.unwrap()).await;
    for (folder, is_same) in [(&engine.work, true), (&engine.home, false)] {
        let mut caller = engine.caller();
        caller.folder.clone_from(folder);
        let staged = node.stage_caller(caller).await.unwrap();
        assert_eq!(node.have_same_folder("run", &staged), is_same);
    }
    node.forget_caller("run");
    assert_eq!(word("third", "child").await, "second\n");
    assert!(node.restage("run").await.is_err());
}
