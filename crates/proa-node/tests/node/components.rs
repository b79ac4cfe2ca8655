//! kfp's Python components, with a stand-in for kfp that counts how often it is imported.

use std::path::PathBuf;
use std::process::Command;

use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::engine::{Engine, assert_says, is_alive, kill_now, pod, until};
use crate::python::{engine, environments};

crate::tests![
    a_forked_step_cannot_tell,
    a_forked_step_ends_as_any_other,
    a_forked_step_outlives_the_engine_but_not_its_shim,
    doubt_means_a_fresh_python,
    a_preamble_installs_nothing_into_the_callers_python,
    python_means_python3_where_there_is_no_other,
];

const RUN: &str = "program_path=$(mktemp -d)\n\nprintf \"%s\" \"$0\" > \"$program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true python3 -m kfp.dsl.executor_main        --component_module_path        \"$program_path/ephemeral_component.py\"        \"$@\"\n";
const COUNTING: &str = "with open('imports', 'a') as file: file.write('.')";
const EXECUTOR: &str = "import sys\nif __name__ == '__main__':\n    with open(sys.argv[2]) as file: source = file.read()\n    exec(source)\n";
const WHEEL: &str = r#"
import sys, zipfile
with zipfile.ZipFile("kfp-2.9.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("kfp/__init__.py", "NEWER = True")
    wheel.writestr("kfp/dsl/executor_main.py", sys.argv[1])
    wheel.writestr("kfp-2.9.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: kfp\nVersion: 2.9.0\nRequires-Dist: absent\n")
    wheel.writestr("kfp-2.9.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("kfp-2.9.0.dist-info/RECORD", "")
"#;

pub fn site(engine: &Engine) -> PathBuf {
    let mut versions = engine.work.join("venv/lib").read_dir().unwrap();
    versions
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join("site-packages")
}

pub async fn with_kfp() -> Engine {
    let engine = engine().await;
    for (name, text) in [
        ("kfp/__init__.py", COUNTING),
        ("kfp/dsl/__init__.py", ""),
        ("kfp/dsl/executor_main.py", EXECUTOR),
        (
            "kfp-2.5.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: kfp\nVersion: 2.5.0\n",
        ),
    ] {
        engine.write(site(&engine).join(name).to_str().unwrap(), text);
    }
    engine
}

pub fn component(name: &str, source: &str) -> Value {
    let mut pod = pod(name, "");
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-ec", RUN, source]);
    pod
}

fn with_variable(mut pod: Value, name: &str, value: &str) -> Value {
    pod["spec"]["containers"][0]["env"] = json!([{"name": name, "value": value}]);
    pod
}

async fn a_forked_step_cannot_tell() {
    let engine = with_kfp().await;
    let source = "import os, signal
own = ('HOSTNAME', 'PROA_POD_UID', 'PYTHONX')
print(sorted(item for item in os.environ.items() if item[0] not in own), sys.argv[0], sys.argv[3:], sys.path)
print(os.getcwd(), os.getpgrp() == os.getpid(), os.getsid(0) == os.getppid(), os.listdir('/proc/self/fd'))
print(repr(sys.stdin.read()), sys.stdout.write_through, sys.modules['__main__'].__spec__.name, file=sys.stderr)
print([signal.getsignal(number) for number in (signal.SIGINT, signal.SIGCHLD, signal.SIGTERM)])
with open('/proc/self/environ') as file: print(os.environ['PROA_POD_UID'] in file.read())
assert os.environ['HOSTNAME'] == os.environ['EXPECTED']
raise ValueError('é')";
    let mut logs = Vec::new();
    for name in ["first", "second", "plain"] {
        let mut pod = with_variable(component(name, source), "EXPECTED", name);
        pod["spec"]["containers"][0]["args"] = json!(["a b", "é"]);
        if name == "plain" {
            // Only a Pod of one container is forked.
            pod["spec"]["initContainers"] = json!([crate::engine::shell("init", "true")]);
        }
        assert_says(&engine.run(pod).await["message"], &["exited with code 1"]);
        let log = engine.log(name, "main", (false, false, None, None)).await;
        logs.push(log.unwrap().replace(name, "NAME"));
    }
    assert!(logs[2].ends_with("ValueError: é\n"), "{}", logs[2]);
    assert_eq!([&logs[0], &logs[1]], [&logs[2]; 2]);
    assert_eq!(engine.read("imports"), "..");
}

const LINGERING: &str = "import os, time
if os.fork() == 0:
    os.setsid()
    print(os.getpid(), file=open('daemon', 'w'), flush=True)
    time.sleep(100)
print(os.getppid(), file=open('shim', 'w'), flush=True)
print(os.getpid(), file=open('step', 'w'), flush=True)
for _ in range(2000):
    if os.path.exists('go'): break
    time.sleep(0.05)";

async fn linger(engine: &Engine, name: &str) -> [Pid; 3] {
    for file in ["shim", "step", "daemon"] {
        engine.write(file, "");
    }
    engine.create(component(name, LINGERING)).await;
    [
        engine.pid("shim").await,
        engine.pid("step").await,
        engine.pid("daemon").await,
    ]
}

async fn a_forked_step_ends_as_any_other() {
    let engine = with_kfp().await;
    for (name, source, expected) in [
        ("code", "sys.exit(7)", "exited with code 7"),
        ("signal", "import os; os.kill(os.getpid(), 9)", "signal 9"),
    ] {
        assert_says(
            &engine.run(component(name, source)).await["message"],
            &[expected],
        );
    }
    let unclosed = "import atexit; atexit.register(print, 'last'); sys.kept = open('kept', 'w'); sys.kept.write('all')";
    assert_eq!(
        engine.output(component("unclosed", unclosed)).await,
        "last\n"
    );
    assert_eq!(engine.read("kept"), "all");
    let [_, step, daemon] = linger(&engine, "stopped").await;
    engine.delete("Pod", "stopped", None).await;
    engine.gone("Pod", "stopped").await;
    assert!(!is_alive(step) && !is_alive(daemon));
    assert_eq!(engine.read("imports"), ".");
}

async fn a_forked_step_outlives_the_engine_but_not_its_shim() {
    let mut engine = with_kfp().await;
    let [shim, step, daemon] = linger(&engine, "lost").await;
    kill_now(shim);
    assert_eq!(engine.ended("lost").await["reason"], "Lost");
    assert!(!is_alive(step) && !is_alive(daemon));

    let [shim, step, _] = linger(&engine, "kept").await;
    let stat = std::fs::read_to_string(format!("/proc/{shim}/stat")).unwrap();
    let parent = stat.rsplit(") ").next().unwrap().split(' ').nth(1).unwrap();
    let server = Pid::from_raw(parent.parse().unwrap());
    engine.halt().await;
    until("the server to go", async || {
        (!is_alive(server)).then_some(())
    })
    .await;
    assert!(is_alive(step));
    engine.resume();
    engine.write("go", "");
    assert_eq!(engine.ended("kept").await["phase"], "Succeeded");
}

async fn doubt_means_a_fresh_python() {
    let engine = with_kfp().await;
    let source = "import kfp, json; print(*[getattr(one, 'MARK', '-') for one in (kfp, json, sys)], sys.flags.optimize)";
    let output = async |name| engine.output(component(name, source)).await;
    assert_eq!(output("a").await, "- - - 0\n");
    let optimised = with_variable(component("b", source), "PYTHONOPTIMIZE", "1");
    assert_eq!(engine.output(optimised).await, "- - - 1\n");
    let write =
        |name: &str, text: &str| engine.write(site(&engine).join(name).to_str().unwrap(), text);
    write("kfp/__init__.py", "MARK = 'edited'");
    assert_eq!(
        [output("c").await, output("d").await],
        ["edited - - 0\n"; 2]
    );
    write(
        "sitecustomize.py",
        "import os, sys; sys.MARK = os.environ.get('HOSTNAME')",
    );
    assert_eq!(
        [output("e").await, output("f").await],
        ["edited - e 0\n", "edited - f 0\n"]
    );

    let engine = with_kfp().await;
    engine.output(component("a", source)).await;
    engine.write("json.py", "MARK = 'own'");
    for name in ["b", "c"] {
        assert_eq!(engine.output(component(name, source)).await, "- own - 0\n");
    }
}

async fn a_preamble_installs_nothing_into_the_callers_python() {
    let engine = with_kfp().await;
    let mut make = Command::new("python3");
    make.args(["-c", WHEEL, EXECUTOR]).current_dir(&engine.work);
    assert!(make.status().unwrap().success());
    let output = async |name, installs: &str, source: &str| {
        let mut pod = component(name, source);
        let preamble = json!(["sh", "-c", format!("{installs} && \"$0\" \"$@\"\n")]);
        let container = &mut pod["spec"]["containers"][0];
        container["args"] = std::mem::replace(&mut container["command"], preamble);
        engine.output(pod).await
    };
    let source = "import kfp; print(hasattr(kfp, 'NEWER'))";
    let install = "python3 -m pip install --quiet";
    let older = format!("{install} 'kfp==2.4.0' '--no-deps'");
    assert_eq!(output("a", &older, source).await, "False\n");
    assert!(environments(&engine).is_empty());
    let newer = format!("{install} 'tiny'  &&  {install} 'kfp==2.9.0' '--no-deps'");
    assert_eq!(
        output("b", &newer, &format!("import tiny; {source}")).await,
        "True\n"
    );
    assert_eq!(output("c", &older, source).await, "False\n");
    assert!(!site(&engine).join("tiny.py").exists());
}

async fn python_means_python3_where_there_is_no_other() {
    let engine = engine().await;
    std::fs::remove_file(engine.work.join("venv/bin/python")).unwrap();
    let real = Command::new("python3")
        .args(["-c", "import sys; print(sys.executable, end='')"])
        .output();
    let link = |name: &str, target: &str| {
        let path = engine.work.join("venv/bin").join(name);
        let _ = std::fs::remove_file(&path);
        std::os::unix::fs::symlink(target, path).unwrap();
    };
    link("python3", str::from_utf8(&real.unwrap().stdout).unwrap());
    link("sh", "/bin/sh");
    link("mktemp", "/usr/bin/mktemp");
    let mut pod = with_variable(
        pod("p", ""),
        "PATH",
        engine.work.join("venv/bin").to_str().unwrap(),
    );
    let run = "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython -u \"$program_path\"\n";
    pod["spec"]["containers"][0]["command"] =
        json!(["sh", "-ec", run, "import callers_own; print(__file__)"]);
    let file = engine.output(pod).await;
    assert!(
        file.starts_with(engine.home.join("pods").to_str().unwrap()),
        "{file}"
    );
}
