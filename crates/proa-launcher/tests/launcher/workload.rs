//! The workload behaves as it would without the launcher.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::*;

#[test]
fn output_passes_unchanged_and_before_its_line_ends() {
    let pod = Pod::stdout();
    let running = pod.start(r"printf 'a\377\r\033[1m'; printf b >&2; await_file go");
    eventually(|| fs::read(pod.path("out")).unwrap() == b"a\xff\r\x1b[1m");
    eventually(|| pod.read("err") == "b");
    pod.write("go", "");
    assert_eq!((running.code(), pod.read("err").as_str()), (0, "b"));
}

#[test]
fn the_exit_code_is_the_workloads_and_each_start_is_an_attempt() {
    let pod = Pod::stdout();
    for (program, script, code, message) in [
        ("sh", "exit 3", 3, ""),
        ("sh", "kill -KILL $$", 137, ""),
        ("no-such", "", 127, "`no-such`, or its interpreter, is not"),
        ("./out", "", 126, "cannot run `./out`: Permission denied"),
        ("sh", "true", 0, ""),
    ] {
        let running = Running::start(&mut pod.launcher(&["run", "--", program, "-c", script]));
        assert_eq!(running.code(), code, "{program} {script}");
        assert!(pod.read("err").contains(message), "{}", pod.read("err"));
    }
    let proa = pod.proa();
    let ends: Vec<_> = proa.ends.iter().map(|(n, end)| (*n, end.failed)).collect();
    assert_eq!(ends, [0, 1, 2, 3, 4].map(|n| (n, n < 4)));
}

#[test]
fn signals_reach_the_workload() {
    let pod = Pod::stdout();
    let traps = "trap 'echo noted' USR1; trap 'echo loss=1; exit 9' TERM";
    let running = pod.start(&format!("{traps}; echo ready; await_file never"));
    eventually(|| pod.read("out") == "ready\n");
    running.signal(Signal::SIGUSR1);
    eventually(|| pod.read("out") == "ready\nnoted\n");
    running.signal(Signal::SIGTERM);
    assert_eq!(running.code(), 9);
    assert_eq!(pod.proa().values, ["1"]);
}

#[cfg(target_os = "linux")]
#[test]
fn no_signal_stays_blocked() {
    let pod = Pod::stdout();
    let mut command = pod.launcher(&["run", "--", "grep", "SigBlk", "/proc/self/status"]);
    assert_eq!(Running::start(&mut command).code(), 0);
    assert_eq!(pod.read("out"), "SigBlk:\t0000000000000000\n");
}

#[cfg(target_os = "linux")]
#[test]
fn orphans_are_adopted_and_reaped() {
    let pod = Pod::stdout();
    let running = pod.start("(await_file go & echo $!); await_file end");
    eventually(|| pod.read("out").ends_with('\n'));
    let orphan = format!("/proc/{}/status", pod.read("out").trim());
    let parent = format!("PPid:\t{}\n", running.0.id());
    eventually(|| fs::read_to_string(&orphan).unwrap().contains(&parent));
    pod.write("go", "");
    eventually(|| !fs::exists(&orphan).unwrap());
    pod.write("end", "");
    assert_eq!(running.code(), 0);
}

#[test]
fn a_background_child_does_not_keep_the_launcher() {
    for child in ["await_file never", "while echo chatter; do :; done >&2"] {
        let pod = Pod::stdout();
        assert_eq!(pod.start(&format!("{child} & printf loss=1")).code(), 0);
        assert_eq!(pod.proa().values, ["1"]);
    }
}

#[test]
fn python_is_unbuffered_unless_the_container_says_otherwise() {
    let pod = Pod::stdout();
    let script = "echo \"[$PYTHONUNBUFFERED]\"";
    assert_eq!(pod.start(script).code(), 0);
    assert_eq!(pod.read("out"), "[1]\n");
    let running = Running::start(pod.shell(script).env("PYTHONUNBUFFERED", ""));
    assert_eq!((running.code(), pod.read("out").as_str()), (0, "[]\n"));
}

#[test]
fn bad_settings_are_named_and_nothing_runs() {
    let pod = Pod::stdout();
    for (name, value) in [
        ("PROA_COLLECT", Some("{}")),
        ("PROA_REPORT_URL", Some("localhost")),
        ("PROA_POD_UID", None),
        ("PROA_STATE", Some("out/state")),
        ("PROA_PATIENCE_SECONDS", Some("soon")),
    ] {
        let mut command = pod.shell("echo ran");
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
        assert_eq!(Running::start(&mut command).code(), 125, "{name}");
        assert!(pod.read("err").contains(name) && pod.read("out").is_empty());
    }
    for (arguments, message) in [(["run"], "usage:"), (["follow"], "names none")] {
        assert_eq!(Running::start(&mut pod.launcher(&arguments)).code(), 125);
        assert!(pod.read("err").contains(message));
    }
}

#[test]
fn install_leaves_a_copy_that_anyone_can_run() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let mut install = Command::new(LAUNCHER);
        assert_eq!(
            Running::start(install.arg("install").arg(folder.path())).code(),
            0
        );
    }
    let copy = folder.path().join("proa-launcher");
    assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o777, 0o755);
    assert!(fs::read(copy).unwrap() == fs::read(LAUNCHER).unwrap());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
