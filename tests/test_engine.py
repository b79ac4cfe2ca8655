"""The engine: its life, its recovery and who may call it."""

import contextlib
import http.client
import json
import os
import random
import shutil
import signal
import socket
import stat
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from harness import (
    BINARY,
    Proa,
    between,
    eventually,
    experiment,
    is_alive,
    observed,
    pod_of,
    require,
    value_of,
)
from survival_harness import socket_path

WAIT_FOR_GO = "echo $$$$ >>pids; until [ -e go ]; do sleep 0.02; done; echo loss={x}"


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "retain"), [(1, False), (2, True), (3, False)])
def test_killing_the_engine_loses_and_repeats_no_trial(proa, seed, retain):
    script = "echo $KATIB_TRIAL_NAME >>ran; sleep 0.0{x}; echo loss={x}"
    manifest = experiment(script, between(1, 999, "int"), algorithm="tpe", maxTrialCount=200)
    manifest["spec"]["trialTemplate"]["retain"] = retain
    waiting = proa.start("run", proa.write(manifest), "-o", "json")

    chance = random.Random(seed)
    for moment in sorted(chance.sample(range(1, 195), 12)):
        eventually(lambda moment=moment: len(proa.lines("ran")) >= moment)
        time.sleep(chance.uniform(0, 0.02))
        proa.kill_engine()
    out, err = waiting.communicate(timeout=120)

    assert waiting.returncode == 0, err
    status = json.loads(out)["status"]
    assert status["trials"] == status["trialsSucceeded"] == 200
    assert sum(line.startswith("[") for line in err.splitlines()) == 200
    trials = proa.get("trials")
    assert sorted(proa.lines("ran")) == [trial["metadata"]["name"] for trial in trials]
    assert len(trials) == len(set(map(value_of, trials))) == 200
    assert all(observed(trial)["latest"] == value_of(trial) for trial in trials)
    eventually(lambda: len(proa.get("jobs")) == (200 if retain else 0))


def whole(value):
    body = json.dumps(value)
    return f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}"


def after_dying_engines(proa, answers):
    """How `proa run` ends if its first requests go to engines that die after these answers."""
    proa.home.mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        with socket_path(proa.home) as path:
            listener.bind(path)
        listener.listen()
        listener.settimeout(0.05)
        waiting = proa.start("run", proa.write(experiment("echo loss=1")))
        while answers and waiting.poll() is None:
            with contextlib.suppress(TimeoutError), listener.accept()[0] as connection:
                answer, *answers = answers
                if not answers:
                    listener.close()
                connection.recv(1 << 20)
                connection.sendall(answer.encode())
    said = "".join(waiting.communicate(timeout=120))
    return waiting.returncode, said


@pytest.mark.parametrize(
    "answers",
    [[""] * 20, [whole({})[:-1]] * 20, [whole({"protocol": 1}), whole("staged-with-a-dead-one")]],
    ids=["no answer", "half an answer", "a forgotten caller"],
)
def test_a_command_outlasts_engines_that_die_over_its_submission(proa, answers):
    code, said = after_dying_engines(proa, answers)
    assert code == 0 and "best loss=1" in said, said


def test_a_command_that_no_engine_answers_gives_up_and_says_why(proa):
    code, said = after_dying_engines(proa, [""] * 100)
    assert code == 1 and "the connection to the engine or the cluster broke" in said


def test_a_trial_runs_on_while_the_engine_is_stopped(proa):
    waiting = proa.start("run", proa.write(experiment(WAIT_FOR_GO)))
    (pid,) = eventually(lambda: proa.lines("pids"))
    assert "trials and steps go on" in proa("stop").stderr

    assert "the engine was stopped" in waiting.communicate(timeout=60)[1]
    assert waiting.returncode == 1 and not proa.engine_pid() and is_alive(pid)
    (proa.work / "go").touch()
    eventually(lambda: not is_alive(pid))
    assert "best loss=1 with x=1" in proa("watch", "e").stdout
    assert proa.lines("pids") == [pid]


def test_four_commands_share_one_engine_and_never_overbook_a_gpu(proa):
    proa.configure("[node]\ngpus = 2\n")
    script = (
        "echo $CUDA_VISIBLE_DEVICES >>used; mkdir gpu$CUDA_VISIBLE_DEVICES || exit 1; "
        "sleep 0.05; rmdir gpu$CUDA_VISIBLE_DEVICES; echo loss={x}"
    )
    manifest = experiment(script, between(1, 8, "int"), maxFailedTrialCount=1)
    pod_of(manifest)["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    file = proa.write(manifest)
    commands = [proa.start("run", file, "-o", "json") for _ in range(4)]
    finals = [json.loads(command.communicate(timeout=120)[0]) for command in commands]

    assert [final["status"]["trialsSucceeded"] for final in finals] == [8] * 4
    assert len({final["metadata"]["name"] for final in finals}) == 4
    assert set(proa.lines("used")) == {"0", "1"}
    assert (proa.home / "engine.log").read_text().count("listens on") == 1


def test_a_plugin_that_skips_a_pod_is_not_counted(proa):
    proa.run(experiment("echo loss={x}", between(1, 3, "int"), parallelTrialCount=1))

    series = proa.metric("scheduler_plugin_evaluation_total")
    counts = {(plugin, point): count for (plugin, point, _), count in series.items()}
    assert {key: count for key, count in counts.items() if count} == {
        ("NodeResourcesFit", "PreFilter"): 3,
        ("NodeUnschedulable", "Filter"): 3,
        ("NodeName", "Filter"): 3,
        ("TaintToleration", "Filter"): 3,
        ("NodeResourcesFit", "Filter"): 3,
    }
    assert counts["NodeAffinity", "Filter"] == counts["NodeResourcesFit", "Score"] == 0


def test_the_api_is_closed_without_the_token(proa):
    url = urlsplit(proa("url").stdout.strip())
    token = url.path.removeprefix("/t/")

    def status(path, **headers):
        connection = http.client.HTTPConnection(url.netloc, timeout=30)
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status

    pods, bearer = "/api/v1/pods?limit=1", f"Bearer {token}"
    assert url.hostname == "127.0.0.1"
    assert status(url.path + pods) == status(pods, Authorization=bearer) == 200
    assert status(url.path + "/metrics") == 200
    for path in pods, "/version", "/metrics", f"/t/{token[:-1]}{pods}", "/t//version":
        assert status(path) == status(path, Authorization=bearer + "0") == 401
    assert status(pods, Authorization=bearer, Host="rebound.example") == 403
    assert status(pods, Authorization=bearer, Origin="http://localhost:1") == 403
    assert status(pods, Authorization=bearer, Origin=f"http://{url.netloc}") == 200
    assert stat.S_IMODE(proa.home.stat().st_mode) == 0o700
    assert token not in (proa.home / "engine.log").read_text()


def test_the_port_and_the_token_survive_a_restart(proa):
    before = proa("url").stdout, proa("kubeconfig").stdout
    proa("stop")
    assert (proa("url").stdout, proa("kubeconfig").stdout) == before


def test_the_environment_is_the_submitters_and_enters_no_object(proa):
    proa("get", "trials")
    manifest = experiment("echo loss=$SETTING")
    manifest["spec"]["trialTemplate"]["retain"] = True
    env = proa.env | {"SETTING": "8", "PASSWORD": "correct-horse"}
    assert "best loss=8" in proa("run", proa.write(manifest), env=env).stdout

    for file in proa.home.glob("*.db*"):
        assert b"correct-horse" not in file.read_bytes()


def test_an_idle_engine_exits_but_not_while_it_has_work(proa):
    engine = proa.start("engine", "--idle-seconds", "3")
    eventually(lambda: (proa.home / "engine.sock").exists())
    proa("run", "--detach", proa.write(experiment("sleep 6; touch done; echo loss=1")))

    assert engine.wait(timeout=60) == 0
    assert (proa.work / "done").exists()


def test_the_server_takes_over_and_is_the_only_one(proa):
    proa("run", "--detach", proa.write(experiment(WAIT_FOR_GO)))
    eventually(lambda: proa.lines("pids"))
    server = proa.start("server", "--listen", "127.0.0.1:0")
    assert "listens on" in server.stderr.readline()

    assert "already runs" in proa("server", code=1).stderr
    (proa.work / "go").touch()
    assert "best loss=1" in proa("watch", "e").stdout
    server.send_signal(signal.SIGTERM)
    assert server.wait(timeout=30) == 0


def test_a_long_state_directory_works(tmp_path):
    root = tmp_path / ("long" * 40)
    root.mkdir()
    proa = Proa(root)
    try:
        assert proa.run(experiment("echo loss=1"))["status"]["trialsSucceeded"] == 1
    finally:
        proa.close()


def test_an_engine_that_cannot_start_says_why(proa):
    proa.home.mkdir()
    (proa.home / "objects.db").write_text("not a database, though long enough to look like one")
    assert "objects.db" in proa("get", "trials", code=1).stderr
    (proa.home / "objects.db").unlink()


def test_mounts_work_for_a_user_who_is_not_root():
    require(os.geteuid() == 0, "not root, so the other tests already show this")
    nobody = 65534
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        proa = Proa(root, Path(shutil.copy(BINARY, root)), user=nobody)
        proa.env |= {"HOME": folder, "PATH": "/usr/bin:/bin"}
        for path in root, proa.work:
            os.chown(path, nobody, nobody)
        script = "echo loss=$(id -u) >/var/log/katib/metrics.log"
        manifest = experiment(script, metricsCollectorSpec={"collector": {"kind": "File"}})
        try:
            assert observed(proa.run(manifest))["latest"] == str(nobody)
        finally:
            proa.close()


def test_the_command_that_starts_the_engine_sees_the_node_as_it_is(proa):
    for cpu in "357":
        proa.configure(f"[node]\ncpu = {cpu}\n")
        assert [node["status"]["allocatable"]["cpu"] for node in proa.get("nodes")] == [cpu]
        proa("stop")
