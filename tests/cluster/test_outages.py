"""Nothing is lost while proa or the API server is away, and nothing stays after a deletion."""

import contextlib
import json
import shutil
import sqlite3
import subprocess

import pytest
from harness import choices, observed, pod_of, value_of
from images import TEST_CLUSTER
from serving_harness import Load, tally
from testbed import RECORDS, until

pytestmark = pytest.mark.alone

LINES = 50_000


def running(kubectl):
    found = kubectl.get("pods", "--field-selector=status.phase=Running")
    return [pod["metadata"]["name"] for pod in found]


def values(remote, trial):
    rows = remote("metrics", trial["metadata"]["name"]).stdout.splitlines()[1:]
    return [row.rpartition(",")[2] for row in rows]


def test_deleting_proas_pod_loses_no_trial_and_no_metric(cluster, experiment, kubectl, remote):
    # 50 MB is more than the kubelet keeps of a log.
    flood = (
        f"""awk 'BEGIN {{ for (n = 1; n <= {LINES}; n++) printf "%1000s loss=%d\\n", "", n }}'"""
    )
    script = f"""
        echo loss=0.5
        if [ ! -e /first/over ]; then
            until [ -e /tmp/go ]; do sleep 0.1; done
            {flood}
            touch /tmp/done
        fi"""
    made = experiment(script, choices(1, 2, 3), parallelTrialCount=1)
    # A ConfigMap that appears later tells the other trials from the first.
    pod = pod_of(made)
    pod["volumes"] = [{"name": "first", "configMap": {"name": "first", "optional": True}}]
    pod["containers"][0]["volumeMounts"] = [{"name": "first", "mountPath": "/first"}]
    run = remote.start("run", remote.write(made), "-o", "json")
    (name,) = until(lambda: running(kubectl))
    (first,) = remote.get("trials")
    until(lambda: values(remote, first) == ["0.5"])
    kubectl("create", "configmap", "first", "--from-literal=over=yes")

    try:
        cluster.scale(0)
        kubectl("exec", name, "--", "touch", "/tmp/go")
        until(lambda: not kubectl("exec", name, "--", "ls", "/tmp/done", code=None).returncode)
    finally:
        cluster.scale(1)
    # Once more, at whatever point the second trial has reached.
    until(lambda: len(kubectl.get("trials")) > 1)
    cluster.system("delete", "pods", "--all")
    cluster.scale(1)

    out, err = run.communicate(timeout=180)
    assert run.returncode == 0, err
    assert json.loads(out)["status"]["trialsSucceeded"] == 3
    trials = {value_of(trial): trial for trial in remote.get("trials")}
    assert sorted(trials) == ["1", "2", "3"]
    first = trials.pop(value_of(first))
    assert observed(first) == {
        "name": "loss",
        "min": "0.5",
        "max": f"{LINES}",
        "latest": f"{LINES}",
    }
    assert values(remote, first) == ["0.5", *map(str, range(1, LINES + 1))]
    assert [values(remote, trial) for trial in trials.values()] == [["0.5"], ["0.5"]]


def test_no_prediction_fails_while_proas_pod_restarts(cluster, kubectl, remote, trained):
    if not cluster.folder:
        pytest.skip("only the test cluster's Services can be called from here")
    for name in "small", "large":
        remote("model", "register", trained[name], "--name", "progress")
    remote("model", "deploy", "progress:1")
    url = remote("model", "traffic", "progress", "1=100").stdout.strip() + "/v1/predict"
    pods = running(kubectl)

    def is_routed():
        # kube-proxy refuses connections until it has seen a new Service's endpoints.
        with contextlib.suppress(ConnectionRefusedError):
            return tally(url, 1, trained.request, trained.author)

    until(is_routed, seconds=10)
    with Load(url, trained.request, trained.author) as load:
        try:
            cluster.scale(0)
            load.comes_from("small", count=100)
        finally:
            cluster.scale(1)
        remote("model", "deploy", "progress:2")
        assert set(pods) < set(running(kubectl))
        remote("model", "traffic", "progress", "2=100")
        load.comes_from("large")
        remote("model", "deploy", "progress:2", "--cpu", "20m")
        load.comes_from("large", count=100)
        remote("model", "rollback", "progress")
        load.comes_from("small")


def test_an_api_server_that_is_away_loses_nothing(cluster, experiment, kubectl, remote):
    if not cluster.folder:
        pytest.skip("only the test cluster's API server can be stopped")
    gate = cluster.folder / "node/lib" / kubectl.namespace
    gate.mkdir()
    script = """
        echo loss=9; touch /gate/started-{x}
        until [ -e /gate/go ]; do sleep 0.1; done
        echo loss={x}; echo ran >>/gate/ended-{x}"""
    made = experiment(script, choices(1, 2, 3), parallelTrialCount=2)
    pod = pod_of(made)
    pod["volumes"] = [{"name": "gate", "hostPath": {"path": f"/var/lib/{gate.name}"}}]
    pod["containers"][0]["volumeMounts"] = [{"name": "gate", "mountPath": "/gate"}]
    run = remote.start("run", remote.write(made), "-o", "json")
    until(lambda: len(list(gate.glob("started-*"))) == 2)

    subprocess.run([TEST_CLUSTER, "stop-api", cluster.folder], check=True)
    try:
        (gate / "go").touch()
        until(lambda: len(list(gate.glob("ended-*"))) == 2)
    finally:
        subprocess.run([TEST_CLUSTER, "start-api", cluster.folder], check=True)

    out, err = run.communicate(timeout=180)
    assert run.returncode == 0, err
    assert json.loads(out)["status"]["trialsSucceeded"] == 3
    cluster.scale(1)
    found = {value_of(trial): values(remote, trial) for trial in remote.get("trials")}
    assert found == {x: ["9", x] for x in "123"}
    assert [file.read_text() for file in gate.glob("ended-*")] == ["ran\n"] * 3


def recorded(cluster, scratch):
    """The UIDs of the trials that proa's volume holds anything of, read from a copy."""

    def read():
        shutil.rmtree(scratch, ignore_errors=True)
        # A copy made during a write may be torn.
        with contextlib.suppress(sqlite3.DatabaseError, shutil.Error):
            shutil.copytree(cluster.folder / "node/lib" / RECORDS, scratch)
            with contextlib.closing(sqlite3.connect(next(scratch.glob("*.db")))) as database:
                rows = database.execute("SELECT trial FROM attempts UNION SELECT trial FROM logs")
                return [{uid for (uid,) in rows}]
        return None

    return until(read)[0]


def test_deleting_an_experiment_leaves_nothing(cluster, experiment, kubectl, remote, tmp_path):
    kinds = "experiments,trials,suggestions,jobs,pods,configmaps,secrets,services,pvc,leases"

    def everything():
        return set(kubectl("get", kinds, "-o", "name").stdout.split()) - {
            "configmap/kube-root-ca.crt"
        }

    made = experiment("echo loss={x}; [ {x} = 1 ] || exec sleep 600", choices(1, 2))
    made["spec"]["trialTemplate"]["retain"] = True
    kubectl.apply(made)
    until(lambda: kubectl.get("experiment", "e").get("status", {}).get("trialsSucceeded"))
    trials = remote.get("trials")
    until(lambda: all(values(remote, trial) for trial in trials))
    uids = {trial["metadata"]["uid"] for trial in trials}
    assert len(uids) == 2 and running(kubectl)
    assert not cluster.folder or uids <= recorded(cluster, tmp_path / "copy")

    kubectl("delete", "experiment", "e")
    until(lambda: not everything())
    if cluster.folder:
        until(lambda: not uids & recorded(cluster, tmp_path / "copy"))
