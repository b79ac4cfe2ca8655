"""Every command, with `--context`."""

import csv
import json
import re

from harness import choices, job, last_condition, named, pod_of
from testbed import PATIENCE, own_lines, until


def test_tune_then_look_at_the_results(cluster, kubectl, remote):
    flags = "--maximize score -p n=1..2 --algorithm grid --image".split()
    script = "echo begins; for step in 1 3 2; do echo score={n}$step; done"
    result = remote("tune", *flags, cluster.images.busybox, "--", "sh", "-c", script)
    assert result.stdout.endswith("best score=23 with n=2\n")

    (found,) = remote.get("experiments")
    name, best = found["metadata"]["name"], found["status"]["currentOptimalTrial"]["bestTrialName"]
    assert re.search(rf"^{name} +Succeeded", remote("get", "experiments").stdout, re.M)
    rows = csv.DictReader(remote("get", "trials", "-o", "csv").stdout.splitlines())
    assert sorted((row["n"], row["score"]) for row in rows) == [("1", "13"), ("2", "23")]
    assert best in remote("get", "trials", "-A").stdout

    log = "begins\nscore=21\nscore=23\nscore=22\n"
    assert [own_lines(remote("logs", one).stdout) for one in (best, name)] == [log, log]
    assert f"score=23 in {best}" in remote("describe", name).stdout
    assert "3 values" in remote("describe", "trial", best).stdout
    curve = csv.DictReader(remote("metrics", best).stdout.splitlines())
    assert [(row["metric"], row["value"]) for row in curve] == [("score", f"2{n}") for n in "132"]
    assert re.search(r"^proa_\w+", remote("metrics").stdout, re.M)

    remote("delete", name)
    assert not kubectl.get("experiments")
    until(lambda: not kubectl.get("trials"))


def test_check_apply_watch_and_logs_with_and_without_the_pod(experiment, kubectl, remote):
    broken = experiment("true", parallelTrialCount=0)
    assert "spec.parallelTrialCount" in remote("check", remote.write(broken), code=2).stderr
    file = remote.write(
        experiment("echo one; until [ -e /tmp/go ]; do sleep 0.1; done; echo loss=2")
    )
    remote("check", file)
    assert not kubectl.get("experiments")

    remote("apply", "-f", file)
    watch = remote.start("watch", "e", "-o", "json")
    trial = until(lambda: kubectl.get("trials"))[0]["metadata"]["name"]
    following = remote.start("logs", "-f", trial)
    assert following.stdout.readline() == "one\n"
    assert remote("logs", trial).stdout == "one\n"
    (pod,) = kubectl.get("pods")
    # The container's end can kill the `touch` that caused it.
    kubectl("exec", pod["metadata"]["name"], "--", "touch", "/tmp/go", code=None)

    assert own_lines(following.communicate(timeout=PATIENCE)[0]) == "loss=2\n"
    assert json.loads(watch.communicate(timeout=PATIENCE)[0])["status"]["trialsSucceeded"] == 1
    assert watch.returncode == 0

    until(lambda: not kubectl.get("jobs,pods"))
    assert own_lines(remote("logs", trial).stdout) == "one\nloss=2\n"


def test_cancel_stops_the_pods_and_keeps_the_results(experiment, kubectl, remote):
    made = experiment("echo loss={x}; [ {x} = 1 ] || exec sleep 600", choices(1, 2))
    remote("run", "--detach", remote.write(made))
    until(lambda: kubectl.get("experiment", "e").get("status", {}).get("trialsSucceeded"))

    assert remote("cancel", "e").stdout == "experiment/e cancelled\n"
    final = json.loads(remote("watch", "e", "-o", "json", code=1).stdout)
    assert last_condition(final)["reason"] == "ExperimentCancelled"
    assert final["status"]["currentOptimalTrial"]["parameterAssignments"][0]["value"] == "1"
    until(lambda: not kubectl.get("pods"))


def test_a_job_runs_with_its_log_on_standard_output(cluster, remote):
    made = named(job("echo oops; exit 4"), "j")
    pod_of(made)["containers"][0]["image"] = cluster.images.busybox
    result = remote("run", remote.write(made), code=1)
    assert result.stdout == "oops\n" and "failed" in result.stderr


def test_doctor_looks_at_the_cluster(remote):
    said = remote("doctor").stdout
    assert re.search(r"^ok +Cluster +Kubernetes v1\.", said, re.M)
    assert re.search(r"^ok +proa +it answers", said, re.M)
    assert re.search(r"^ok +Nodes +\d+ of \d+ ready\. CPUs: [1-9]", said, re.M)
    assert re.search(r"Storage +.*default", said)
