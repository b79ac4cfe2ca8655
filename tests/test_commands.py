"""What the commands print, on a terminal and in a pipe."""

import csv
import json
import os
import pty
import re
import signal
import sys
import termios
from pathlib import Path

import pytest
import yaml
from harness import (
    choices,
    eventually,
    experiment,
    is_alive,
    job,
    last_condition,
    named,
    observed,
    pod_of,
)

SLEEPER = "echo $$$$ >>pids; exec sleep 600"


@pytest.mark.slow
def test_the_digits_example_reaches_its_accuracy(proa):
    assert "digits" in proa("example").stdout
    proa("example", "digits")
    assert "already exists" in proa("example", "digits", code=2).stderr
    # The Python that the tests' own environment was made from, as on a fresh machine.
    env = proa.env | {"PATH": f"{Path(sys.base_prefix, 'bin')}:/usr/bin:/bin"}
    result = proa("run", "experiment.yaml", cwd=proa.work / "digits", env=env, timeout=900)

    assert float(re.search(r"^best accuracy=(\S+)", result.stdout, re.M)[1]) >= 0.98


def test_tune_prints_plain_lines_in_a_pipe(proa):
    flags = "--maximize score -p n=1..2 -p opt=a,b --algorithm grid".split()
    script = "test {opt} = b && echo score={n}0 || echo score={n}"
    result = proa("tune", *flags, "--", "sh", "-c", script)

    assert re.sub(r"tune-\w{8}", "tune-________", result.stdout) == (
        "TRIAL           score   n   opt\n"
        "tune-________   20      2   b\n"
        "tune-________   10      1   b\n"
        "tune-________   2       2   a\n"
        "tune-________   1       1   a\n"
        "\n"
        "best score=20 with n=2 opt=b\n"
    )
    assert re.findall(r"^\[(\d)/4\] tune-\w+ score=", result.stderr, re.M) == list("1234")
    assert "\x1b" not in result.stderr


def test_a_terminal_shows_a_bar_with_the_best_so_far(proa):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    wait = "if [ -e first ]; then until [ -e go ]; do sleep 0.02; done; fi; touch first"
    manifest = experiment(f"{wait}; echo loss=7", choices(1, 2), maxTrialCount=2)
    manifest["spec"]["parallelTrialCount"] = 1
    env = proa.env | {"TERM": "xterm"}
    command = proa.start("run", proa.write(manifest), stderr=terminal, env=env)

    shown = b""
    while not re.search(rb"1/2 .*best loss=7", shown):
        shown += os.read(screen, 4096)
        assert len(shown) < 100_000, shown[-500:]
    (proa.work / "go").touch()
    assert command.communicate(timeout=60)[0].startswith("TRIAL")
    assert b"[1/2]" not in shown


def test_a_dry_run_prints_an_experiment_that_runs(proa):
    flags = "--minimize loss -p lr=log:1e-4..1e-1 -p x=-5.0..5.0 --trials 2 --seed 3 --dry-run"
    text = proa("tune", *flags.split(), "--", "sh", "-c", "echo loss={lr} {x} pid=$$").stdout
    assert not proa.home.exists()

    spec = yaml.safe_load(text)["spec"]
    assert spec["algorithm"]["algorithmName"] == "auto"
    space = {"min": "1e-4", "max": "1e-1", "distribution": "logUniform"}
    assert spec["parameters"][0]["feasibleSpace"] == space
    (proa.work / "tune.yaml").write_text(text)
    final = json.loads(proa("run", "tune.yaml", "-o", "json").stdout)
    assert 1e-4 <= float(observed(final)["min"]) <= 1e-1
    assert re.search(r"pid=\d+$", proa("logs", "tune").stdout)


def test_a_failure_shows_the_end_of_the_log(proa):
    script = "seq 1000; echo 'ValueError: no data' >&2; exit 1"
    result = proa("run", proa.write(experiment(script)), code=1)

    assert "  | 1000\n  | ValueError: no data\n" in result.stderr
    assert "| 900" not in result.stderr and result.stdout == ""


def test_ctrl_c_cancels_that_run_alone(proa):
    file = proa.write(experiment(SLEEPER))
    proa("run", file, "--detach")
    eventually(lambda: proa.lines("pids"))
    second = proa.start("run", file, "-o", "json")
    eventually(lambda: len(proa.lines("pids")) == 2)
    second.send_signal(signal.SIGINT)
    final = json.loads(second.communicate(timeout=60)[0])

    assert second.returncode == 1
    assert re.fullmatch("e-[0-9a-f]{5}", final["metadata"]["name"])
    assert last_condition(final)["reason"] == "ExperimentCancelled"
    assert list(map(is_alive, proa.lines("pids"))) == [True, False]


@pytest.mark.parametrize("kind", ["experiment", "trial", "job", "pod"])
def test_cancel_stops_work_of_any_kind(proa, kind):
    manifest = experiment(SLEEPER) if kind in ("experiment", "trial") else named(job(SLEEPER), "j")
    proa("run", "--detach", proa.write(manifest))
    (pid,) = eventually(lambda: proa.lines("pids"))
    name = proa.get(kind)[0]["metadata"]["name"]

    assert proa("cancel", kind, name).stdout == f"{kind}/{name} cancelled\n"
    assert not is_alive(pid)
    assert "already ended" in proa("cancel", f"{kind}/{name}").stdout
    proa("watch", kind, name, code=1)


def test_a_job_runs_with_its_log_on_standard_output(proa):
    assert proa("run", proa.write(named(job("echo hello"), "j"))).stdout == "hello\n"
    failed = proa("run", proa.write(named(job("echo oops; exit 4"), "j")), code=1)
    assert failed.stdout == "oops\n" and "failed" in failed.stderr


def test_logs_follow_a_trial_across_a_restart(proa):
    script = "echo one; until [ -e go ]; do sleep 0.02; done; echo loss=2"
    manifest = experiment(script)
    manifest["spec"]["trialTemplate"]["retain"] = True
    proa("run", "--detach", proa.write(manifest))
    name = eventually(lambda: proa.get("trials"))[0]["metadata"]["name"]
    following = proa.start("logs", "-f", name)
    assert following.stdout.readline() == "one\n"
    proa.kill_engine()
    (proa.work / "go").touch()

    assert following.communicate(timeout=60)[0] == "loss=2\n"
    assert proa("logs", "trial", name, "--tail", "1").stdout == "loss=2\n"


def test_get_and_describe(proa):
    manifest = experiment("echo loss=-1", choices("=1+1", "b,c"))
    manifest["metadata"] |= {"namespace": "team", "labels": {"study": "one"}}
    best = proa.run(manifest)["status"]["currentOptimalTrial"]["bestTrialName"]

    assert "-A" in proa("get", "experiments").stderr
    assert "-n team" in proa("describe", "e", code=2).stderr
    assert re.match(
        r"NAMESPACE +NAME.*\nteam +e +Succeeded", proa("get", "experiments", "-A").stdout
    )
    assert proa.get("trials", "-A", "-l", "study=two") == []
    listed = yaml.safe_load(proa("get", "trials", "-A", "-l", "study=one", "-o", "yaml").stdout)
    assert listed["items"] == proa.get("trials", "-n", "team")
    rows = list(csv.DictReader(proa("get", "trials", "-A", "-o", "csv").stdout.splitlines()))
    assert sorted((row["x"], row["loss"]) for row in rows) == [("'=1+1", "-1"), ("b,c", "-1")]
    assert f"loss=-1 in {best}" in proa("describe", "e", "-n", "team").stdout
    assert proa("describe", "trial", best, "-n", "team").stdout.endswith("log:\n  loss=-1\n")
    assert "did you mean `trials`" in proa("get", "trails", code=2).stderr


def test_a_saved_experiment_runs_again(proa):
    proa.run(experiment("echo loss=1"))
    (proa.work / "saved.yaml").write_text(proa("get", "experiment/e", "-o", "yaml").stdout)
    assert "best loss=1" in proa("run", "saved.yaml").stdout
    assert len(proa.get("trials")) == 2


@pytest.mark.parametrize("retain", [False, True])
def test_a_failed_init_container_shows_its_log(proa, retain):
    manifest = experiment("echo loss=1")
    manifest["spec"]["trialTemplate"]["retain"] = retain
    fetch = {"name": "fetch", "image": "busybox:1", "command": ["sh", "-c", "echo no data; exit 4"]}
    pod_of(manifest)["initContainers"] = [fetch]
    assert "  | no data\n" in proa("run", proa.write(manifest), code=1).stderr
    assert proa("logs", "e").stdout.endswith("/fetch <==\nno data\n")


def test_retries_are_announced(proa):
    manifest = experiment("echo broken; exit 1", job_spec={"backoffLimit": 6})
    running = proa.start("run", proa.write(manifest))
    assert any(line.endswith("of 7 (`backoffLimit`): broken\n") for line in running.stderr)


def test_a_closed_pipe_does_not_hide_a_failure(proa):
    running = proa.start("run", proa.write(named(job("seq 100000; exit 3"), "j")))
    running.stdout.close()
    assert running.wait(timeout=60) == 1


def test_a_run_does_not_change_a_config_map_that_another_uses(proa):
    def files(value):
        manifest = experiment(SLEEPER)
        pod_of(manifest)["containers"][0]["envFrom"] = [{"configMapRef": {"name": "settings"}}]
        settings = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"A": value}}
        return proa.write(named(settings, "settings"), manifest)

    proa("run", "--detach", files("1"))
    proa("run", "--detach", files("1"))
    assert "while experiment/e uses it" in proa("run", files("2"), code=2).stderr
    assert proa.get("configmap", "settings")["data"] == {"A": "1"}


def test_apply_starts_nothing_from_a_refused_file(proa):
    proa("apply", proa.write(experiment(SLEEPER)))
    proa("apply", proa.write(experiment("true", name="new"), experiment("edited")), code=2)
    assert [found["metadata"]["name"] for found in proa.get("experiments")] == ["e"]


def tune(proa, script, *flags, **options):
    words = "tune", "--minimize", "loss", "-p", "x=0.0..1.0", *flags
    return proa(*words, "--", "sh", "-c", script, "{x}", **options)


def test_a_search_gives_up_if_its_first_trials_have_no_result(proa):
    said = tune(proa, "echo los=1", "--parallel", "1", code=1).stderr
    assert "--give-up-after" in said and len(proa.get("trials")) == 5


def test_the_first_of_a_name_tells_of_the_newest(proa):
    tune(proa, "echo loss=1", "--trials", "1")
    assert "newest" not in proa("describe", "tune").stderr
    second = json.loads(tune(proa, "echo loss=2", "--trials", "1", "-o", "json").stdout)
    assert f"the newest is `{second['metadata']['name']}`" in proa("export", "tune").stderr
    assert proa("get", "experiments").stdout.split()[4:7] == ["TRIALS", "SUCCEEDED", "BEST"]


def test_a_newcomers_mistakes_are_named(proa):
    (proa.work / "train.py").write_text("def train(depth: int):\n    pass\n")
    for command, advice in [
        ("run train.py", "compile"),
        ("tune --minimize loss -p x=1..2 python3 train.py", "put `--` before"),
        ("model register train.py --name model", "defines no class"),
    ]:
        assert advice in proa(*command.split(), code=2).stderr
