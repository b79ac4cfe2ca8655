"""One file gives the same search on a cluster and on one machine."""

import csv
import json

import pytest
from harness import between, last_condition, observed, pod_of, value_of
from testbed import PATIENCE

CURVE = "for n in 3 1 2; do echo loss={x}.$n accuracy=0.$n; done"
FILE = "/var/log/katib/metrics.log"
ADDRESS = "katib-db-manager.kubeflow:6789"
PUSH = """
import sys
from kubeflow.katib import report_metrics
for n in 3, 1, 2:
    metrics = {"loss": f"{sys.argv[1]}.{n}", "accuracy": f"0.{n}"}
    report_metrics(metrics, db_manager_address=sys.argv[2])
"""
COLLECT = """
import datetime, os, pathlib, sys, time
import grpc
from kubeflow.katib import katib_api_pb2 as api, katib_api_pb2_grpc as rpc
file = pathlib.Path(sys.argv[1])
while not file.exists():
    time.sleep(0.05)
now = datetime.datetime.now(datetime.timezone.utc).isoformat()
pairs = (word.split("=") for word in file.read_text().split())
log = [api.MetricLog(time_stamp=now, metric=api.Metric(name=n, value=v)) for n, v in pairs]
request = api.ReportObservationLogRequest(
    trial_name=os.environ["TRIAL"], observation_log=api.ObservationLog(metric_logs=log)
)
rpc.DBManagerStub(grpc.insecure_channel(sys.argv[2])).ReportObservationLog(request, timeout=60)
"""


def collected_by(kind, experiment, images):
    """An Experiment whose trials report CURVE in that way."""
    script = {
        "File": f"echo loss=0; {CURVE} >{FILE}",
        "Custom": f"echo loss=0; {CURVE} >{FILE}.draft; mv {FILE}.draft {FILE}",
    }.get(kind, CURVE)
    collector = {"collector": {"kind": kind}}
    made = experiment(script, between(1, 9999, "int"), metricsCollectorSpec=collector)
    made["spec"]["objective"]["additionalMetricNames"] = ["accuracy"]
    if kind == "Custom":
        label = {"fieldRef": {"fieldPath": "metadata.labels['katib.kubeflow.org/trial']"}}
        collector["source"] = {"fileSystemPath": {"path": FILE, "kind": "File"}}
        collector["collector"]["customCollector"] = {
            "name": "collect",
            "image": images.python,
            "command": ["python3", "-c", COLLECT, FILE, ADDRESS],
            "env": [{"name": "TRIAL", "valueFrom": label}],
        }
    if kind == "Push":
        command = ["python3", "-c", PUSH, "${trialParameters.x}", ADDRESS]
        pod_of(made)["containers"][0] |= {"image": images.python, "command": command}
    return made


def curve(proa, trial):
    """Each sample's metric and value."""
    header, *rows = csv.reader(proa("metrics", trial["metadata"]["name"]).stdout.splitlines())
    assert header == ["time", "metric", "value"]
    return [(name, value) for _, name, value in rows]


def results(proa, command):
    """What must not depend on the place. Trials' names do, so their values stand for them."""
    out, err = command.communicate(timeout=PATIENCE)
    assert command.returncode == 0, err
    best = json.loads(out)["status"]["currentOptimalTrial"]
    trials = {trial["metadata"]["name"]: trial for trial in proa.get("trials")}
    order = [word for word in err.split() if word in trials]
    return {
        "order": [value_of(trials[name]) for name in dict.fromkeys(order)],
        "trials": {
            value_of(trial): (trial["status"]["observation"], curve(proa, trial))
            for trial in trials.values()
        },
        "best": best | {"bestTrialName": value_of(trials[best["bestTrialName"]])},
    }


@pytest.mark.parametrize("kind", ["StdOut", "File", "Custom", "Push"])
def test_a_seeded_search_is_the_same_in_both_places(cluster, experiment, proa, remote, kind):
    made = collected_by(kind, experiment, cluster.images)
    # The last trial's value depends on what the others reported.
    settings = {"random_state": "7", "n_startup_trials": "2"}
    algorithm = {
        "algorithmName": "multivariate-tpe",
        "algorithmSettings": [{"name": name, "value": value} for name, value in settings.items()],
    }
    made["spec"] |= {"algorithm": algorithm, "maxTrialCount": 3, "parallelTrialCount": 1}
    file = proa.work / proa.write(made)

    runs = [(place, place.start("run", file, "-o", "json")) for place in (proa, remote)]
    here, there = (results(*run) for run in runs)

    assert there == here
    assert len(there["order"]) == 3
    for x, (_, samples) in there["trials"].items():
        assert [value for name, value in samples if name == "loss"] == [f"{x}.{n}" for n in "312"]
    assert there["best"]["bestTrialName"] == min(there["order"], key=int)


@pytest.mark.parametrize("kind", ["StdOut", "File"])
def test_a_container_without_a_command_is_collected_from(cluster, experiment, remote, kind):
    made = collected_by(kind, experiment, cluster.images)
    made["spec"]["maxTrialCount"] = made["spec"]["parallelTrialCount"] = 2
    container = pod_of(made)["containers"][0]
    container["args"] = container.pop("command")

    assert remote.run(made)["status"]["trialsSucceeded"] == 2
    for trial in remote.get("trials"):
        losses = [value for name, value in curve(remote, trial) if name == "loss"]
        assert losses == [f"{value_of(trial)}.{n}" for n in "312"]


def test_any_user_with_a_read_only_root_is_collected_from(experiment, remote):
    made = experiment("echo loss=`id -u`")
    pod_of(made)["containers"][0]["securityContext"] = {
        "runAsUser": 4321,
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    assert observed(remote.run(made))["latest"] == "4321"


def test_a_failed_attempts_metrics_do_not_count(experiment, remote):
    script = (
        "if [ -e /kept/tried ]; then echo loss=5; else touch /kept/tried; echo loss=0; false; fi"
    )
    made = experiment(script, job_spec={"backoffLimit": 2})
    pod = pod_of(made)
    pod |= {"restartPolicy": "OnFailure", "volumes": [{"name": "kept", "emptyDir": {}}]}
    pod["containers"][0]["volumeMounts"] = [{"name": "kept", "mountPath": "/kept"}]
    assert observed(remote.run(made)) == {"name": "loss", "min": "5", "max": "5", "latest": "5"}


def test_a_missing_program_and_a_missing_metric_are_explained(experiment, remote):
    made = experiment("true")
    pod_of(made)["containers"][0]["command"] = ["no-such-program", "${trialParameters.x}"]
    missing = remote.start("run", remote.write(made, name="missing.yaml"))
    remote.run(experiment("echo val_loss=1", name="misspelt"), code=1)

    (trial,) = remote.get("trials", "-l", "katib.kubeflow.org/experiment=misspelt")
    assert last_condition(trial)["message"] == "no `loss`; saw `val_loss`"
    assert "`no-such-program`" in missing.communicate(timeout=PATIENCE)[1]
    assert missing.returncode == 1
