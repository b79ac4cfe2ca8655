//! A step's file plan. The store is a folder in the state directory.

use std::path::{Path, PathBuf};

use proa_api::keys;
use proa_shim::files::{Input, Plan, Transfer};
use serde_json::{Value, json};

use crate::claims;
use crate::engine::{Engine, assert_says, gate, pod, until};
use crate::mounts::{mount, passes_without_views};

crate::tests![
    paths_in_the_store_need_no_copy_and_no_view,
    view_gives_each_step_its_own_fixed_paths,
    view_keeps_imported_files_from_change,
    view_shows_what_a_step_names_in_the_hosts_tmp,
    view_places_files_in_volumes,
    view_stores_outputs_after_a_crash,
    an_output_that_cannot_be_stored_fails_the_pod,
    declared_paths_are_rewritten_without_views,
];

fn stored(engine: &Engine, name: &str) -> PathBuf {
    engine.home.join("artifacts").join(name)
}

fn put(engine: &Engine, name: &str, text: &str) {
    engine.write(stored(engine, name).to_str().unwrap(), text);
}

fn get(engine: &Engine, name: &str) -> String {
    engine.read(stored(engine, name).to_str().unwrap())
}

/// Each pair is a name in the store and a path.
fn plan(engine: &Engine, inputs: &[(&str, &str)], outputs: &[(&str, &str)]) -> Plan {
    let transfer = |(name, path): &(&str, &str)| Transfer {
        key: stored(engine, name).to_str().unwrap()[1..].into(),
        path: path.to_string(),
    };
    let above = |(_, path): &(&str, &str)| Path::new(path).parent().unwrap().display().to_string();
    let input = |Transfer { key, path }| Input {
        key,
        path,
        is_shared: false,
    };
    Plan {
        container: "main".into(),
        inputs: inputs.iter().map(transfer).map(input).collect(),
        folders: outputs.iter().map(above).collect(),
        outputs: outputs.iter().map(transfer).collect(),
        executor_output: None,
        has_fixed_paths: true,
    }
}

fn step(engine: &Engine, mut pod: Value, plan: Plan) -> Value {
    let annotation = engine.node().plan_annotation(plan, &pod);
    pod["metadata"]["annotations"] = json!({keys::FILES: annotation});
    pod
}

async fn paths_in_the_store_need_no_copy_and_no_view() {
    let engine = Engine::new().await;
    put(&engine, "in", "data");
    let [input, task] = ["in", "task"].map(|name| stored(&engine, name).display().to_string());
    let plan = Plan {
        folders: vec![task.clone()],
        executor_output: Some(format!("{task}/result.json")),
        has_fixed_paths: false,
        ..plan(&engine, &vec![("in", &*input); 10_000], &[("task", &task)])
    };
    let result = json!({"artifacts": {"model": {"artifacts": [{"custom_path": "weights"}]}}});
    let address = keys::DB_MANAGER_ADDRESS;
    let script = format!(
        "cp {input} weights; echo '{result}' > {task}/result.json; echo {address}; readlink /proc/self/ns/mnt"
    );
    let pod = step(&engine, pod("p", &script), plan);
    assert!(!pod["metadata"].to_string().contains(&input));
    let own = std::fs::read_link("/proc/self/ns/mnt").unwrap();
    assert_eq!(
        engine.output(pod).await,
        format!("{address}\n{}\n", own.display())
    );
    assert_eq!(get(&engine, "task/model"), "data");
}

async fn view_gives_each_step_its_own_fixed_paths() {
    let engine = Engine::new().await;
    engine.write("old", "host");
    let run = async |name: &str, other: &str| {
        put(&engine, &format!("{name}/in/x"), name);
        let names = ["in", "0", "1", "2", "3", "4", "5", "6"].map(|one| format!("{name}/{one}"));
        let inputs = ["/tmp/proa-in/data", "/proa-in", "given"].map(|path| (&*names[0], path));
        let outputs = [
            "/tmp/proa-out/data",
            "/proa-out.txt",
            "/proa-outs/x",
            "out.txt",
            "/tmp/proa-link",
            "/var/proa-out",
            "/proa-none",
        ];
        let outputs: Vec<_> = names[1..].iter().map(String::as_str).zip(outputs).collect();
        let script = format!(
            "set -e; mv /tmp/proa-in/data /tmp/proa-out/data; mv /proa-in/x /proa-out.txt; cp given/x /proa-outs/x
             echo changed > given/x; cp /proa-out.txt out.txt; cp out.txt /var/proa-out; ln -s /proa-out.txt /tmp/proa-link
             cat old > new-{name}; echo >> old; touch /tmp/proa-stray ready/{name}; {}",
            gate(&format!("ready/{other}"))
        );
        engine
            .output(step(
                &engine,
                pod(name, &script),
                plan(&engine, &inputs, &outputs),
            ))
            .await;
        for output in ["in/x", "0/x", "1", "2", "3", "4", "5"] {
            assert_eq!(get(&engine, &format!("{name}/{output}")), name, "{output}");
        }
        assert!(!stored(&engine, &names[7]).exists());
    };
    engine.write("ready/none", "");
    tokio::join!(run("a", "b"), run("b", "a"));
    let names = engine
        .work
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.collect();
    names.sort();
    assert_eq!(names, ["new-a", "new-b", "old", "ready"]);
    assert_eq!(engine.read("old"), "host\n\n");
    for path in [
        "/tmp/proa-in",
        "/tmp/proa-out",
        "/tmp/proa-stray",
        "/proa-in",
        "/proa-outs",
        "/var/proa-out",
    ] {
        assert!(!Path::new(path).exists(), "{path}");
    }
}

async fn view_keeps_imported_files_from_change() {
    let engine = Engine::new().await;
    let files = ["data.csv", "set/x", "root/run/first/out"];
    files.iter().for_each(|file| engine.write(file, "mine"));
    let at = |name: &str| engine.work.join(name).display().to_string();
    let paths = ["data.csv", "set", "root/run/first/out", "absent"].map(at);
    let inputs = paths.each_ref().map(|path| (&**path, &**path));
    let plan = Plan {
        folders: vec![at("root/run/second")],
        has_fixed_paths: false,
        ..plan(&engine, &inputs, &[])
    };
    let script = "mv data.csv moved; echo more >> data.csv; rm -r set; cat data.csv set/x > root/run/second/out";
    let mut pod = pod("p", script);
    pod["metadata"]["labels"] = json!({keys::RUN_LABEL: "run"});
    let pod = step(&engine, pod, plan);
    assert!(!pod["metadata"].to_string().contains(&paths[2]));
    engine.output(pod).await;
    assert_eq!(files.map(|file| engine.read(file)), ["mine"; 3]);
    assert_eq!(engine.read("root/run/second/out"), "minemine");
}

async fn view_shows_what_a_step_names_in_the_hosts_tmp() {
    let engine = Engine::new().await;
    let folders = [(); 3].map(|()| tempfile::tempdir_in("/tmp").unwrap());
    let files = [(); 2].map(|()| tempfile::NamedTempFile::new_in("/tmp").unwrap());
    let [data, results, mixed] = folders.each_ref().map(|it| it.path().to_str().unwrap());
    let [loose, declared] = files.each_ref().map(|it| it.path().to_str().unwrap());
    engine.write(&format!("{data}/in"), "a");
    engine.write(loose, "b");
    let inner = format!("{mixed}/out");
    let script = format!(
        "set -e; mkdir -p {results}/new; cat $IN {loose} | tee {results}/new/model {mixed}/side {inner} {declared}"
    );
    let mut pod = pod("p", &script);
    pod["spec"]["containers"][0]["env"] = json!([{"name": "IN", "value": format!("{data}/in")}]);
    let plan = plan(&engine, &[], &[("0", declared), ("1", &inner)]);
    engine.output(step(&engine, pod, plan)).await;
    assert_eq!(["0", "1"].map(|name| get(&engine, name)), ["ab"; 2]);
    for kept in [format!("{results}/new/model"), format!("{mixed}/side")] {
        assert_eq!(engine.read(&kept), "ab", "{kept}");
    }
    assert!(engine.read(declared).is_empty() && !Path::new(&inner).exists());
}

async fn view_places_files_in_volumes() {
    let engine = Engine::new().await;
    engine.create(claims::claim("data", Value::Null)).await;
    let folder = claims::folder(&engine, "data").await;
    for (name, text) in [("a", "first"), ("b", "second")] {
        put(&engine, "in", text);
        let mut pod = pod(name, "cp /proa-data/.shared/in /proa-data/out");
        pod["spec"]["volumes"] =
            json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
        pod["spec"]["containers"][0]["volumeMounts"] = json!([mount("v", "/proa-data")]);
        let inputs = [
            ("in", "/proa-data/.shared/in"),
            ("metadata-only", "/proa-data/none"),
        ];
        let mut plan = plan(&engine, &inputs, &[(name, "/proa-data/out")]);
        plan.inputs[0].is_shared = true;
        engine.output(step(&engine, pod, plan)).await;
        assert_eq!(get(&engine, name), "first");
    }
    assert!(folder.join("out").exists() && !folder.join("none").exists());
}

async fn view_stores_outputs_after_a_crash() {
    let mut engine = Engine::new().await;
    let script = format!("{}; echo done > /tmp/out", gate("go"));
    let plan = plan(&engine, &[], &[("out", "/tmp/out")]);
    let made = engine.create(step(&engine, pod("p", &script), plan)).await;
    engine.running("p").await;
    engine.halt().await;
    engine.write("go", "");
    let folder = engine.folder(&made);
    until("the Pod's end", async || {
        proa_shim::Journal::peek(&folder)?.outcome
    })
    .await;
    engine.resume();
    assert_eq!(engine.ended("p").await["phase"], "Succeeded");
    assert_eq!(get(&engine, "out"), "done\n");
    until("the scratch to go", async || {
        (!folder.join("volumes").exists()).then_some(())
    })
    .await;
}

async fn an_output_that_cannot_be_stored_fails_the_pod() {
    let engine = Engine::new().await;
    put(&engine, "file", "");
    for (name, key, end, reason) in [
        ("a", "file/x", "true", "FilesFailed"),
        ("b", "x", "false", "Error"),
    ] {
        let pod = pod(name, &format!("touch /tmp/out; {end}"));
        let status = engine
            .run(step(&engine, pod, plan(&engine, &[], &[(key, "/tmp/out")])))
            .await;
        assert_eq!(status["reason"], reason);
        assert!(!stored(&engine, key).exists());
    }
    assert_says(
        &engine.ended("a").await["message"],
        &["cannot store the output /tmp/out"],
    );
}

async fn declared_paths_are_rewritten_without_views() {
    if passes_without_views("declared_paths_are_rewritten") {
        return;
    }
    let engine = Engine::new().await;
    put(&engine, "in", "data");
    let outputs = [("0", "/tmp/proa-outputs/x/data"), ("1", "/proa-out.txt")];
    let plan = plan(&engine, &[("in", "/tmp/proa-inputs/data")], &outputs);
    let script = "cp /tmp/proa-inputs/data /proa-out.txt && mv /tmp/proa-inputs/data /tmp/proa-outputs/x/data";
    engine.output(step(&engine, pod("p", script), plan)).await;
    assert_eq!(["in", "0", "1"].map(|name| get(&engine, name)), ["data"; 3]);
    assert!(!Path::new("/tmp/proa-outputs").exists() && !Path::new("/proa-out.txt").exists());
}
