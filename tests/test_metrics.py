"""The collectors, and what a trial without its metric says."""

import json

import pytest
from harness import (
    TRIAL_LABEL,
    between,
    choices,
    eventually,
    experiment,
    last_condition,
    observed,
    pod_of,
    value_of,
)


def test_a_trial_without_its_metric_says_what_it_printed(proa):
    printed = {
        "loss=-7.5e-05": "",
        "loss=nan": "`loss` is nan, which is not a finite number",
        "val_loss=0.3": "no `loss`; saw `val_loss`",
        "val/loss=0.3": "no `loss`; saw `val/loss`",
        "loss=1,234.5": "no `loss`; saw `loss=1,234.5`; print it as `loss=0.5`",
        "done": "no `loss`; print it as `loss=0.5`",
    }
    final = proa.run(experiment("echo '{x}'", choices(*printed)))

    assert observed(final)["min"] == "-7.5e-05"
    assert final["status"]["trialMetricsUnavailable"] == 5
    for trial in proa.get("trials"):
        if message := printed[value_of(trial)]:
            condition = last_condition(trial)
            assert (condition["type"], condition["message"]) == ("MetricsUnavailable", message)


@pytest.mark.parametrize("script", ["echo loss=1", "printf loss=1", "echo loss=1 >&2"])
def test_no_metric_is_lost_to_a_quick_exit(proa, script):
    final = proa.run(experiment(script, between(1, 300, "int"), parallelTrialCount=8))
    assert final["status"]["trialsSucceeded"] == 300


def test_strategies_pick_among_the_values_of_a_progress_bar(proa):
    bar = r"printf '[loss=0.9 acc=1]\r\033[32m[loss=0.4 acc=3]\033[0m\r[loss=0.{x} acc=2]'"
    manifest = experiment(bar, choices(5, 6))
    manifest["spec"]["objective"] |= {
        "additionalMetricNames": ["acc"],
        "metricStrategies": [{"name": "loss", "value": "latest"}],
    }
    final = proa.run(manifest)

    assert observed(final) == {"name": "loss", "min": "0.4", "max": "0.9", "latest": "0.5"}
    best = final["status"]["currentOptimalTrial"]["bestTrialName"]
    curve = [line.split(",")[1:] for line in proa("metrics", best).stdout.splitlines()]
    assert [value for name, value in curve if name == "loss"] == ["0.9", "0.4", "0.5"]
    assert "loss   █▁▂   3 values" in proa("describe", best).stdout
    assert observed(final, "acc") == {"name": "acc", "min": "1", "max": "3", "latest": "2"}


@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
def test_a_failed_attempts_metrics_do_not_count(proa, policy):
    script = "if [ -e tried ]; then echo loss=5; else touch tried; echo loss=0; exit 1; fi"
    manifest = experiment(script, job_spec={"backoffLimit": 2})
    pod_of(manifest)["restartPolicy"] = policy
    assert observed(proa.run(manifest)) == {"name": "loss", "min": "5", "max": "5", "latest": "5"}


def test_only_primary_pods_are_collected_from(proa):
    indexed = {"completionMode": "Indexed", "completions": 3, "parallelism": 3}
    manifest = experiment("echo loss=$JOB_COMPLETION_INDEX", job_spec=indexed)
    labels = {"batch.kubernetes.io/job-completion-index": "1"}
    manifest["spec"]["trialTemplate"]["primaryPodLabels"] = labels
    assert observed(proa.run(manifest)) == {"name": "loss", "min": "1", "max": "1", "latest": "1"}


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ({}, "loss={x}"),
        ({"filter": {"metricsFormat": [r"(\w+) is (\d+)"]}}, "loss=0 but loss is {x}"),
        ({"fileSystemPath": {"path": "/katib/m.json", "format": "JSON"}}, '{"loss": {x}}\n{"lo'),
    ],
)
def test_each_trial_has_its_own_metrics_file(proa, source, text):
    path = source.get("fileSystemPath", {}).get("path", "/var/log/katib/metrics.log")
    collector = {"collector": {"kind": "File"}, "source": source}
    script = f"echo loss=0; echo '{text}' >>{path}"
    proa.run(experiment(script, choices(1, 2, 3), metricsCollectorSpec=collector))

    for trial in proa.get("trials"):
        assert observed(trial)["min"] == observed(trial)["max"] == value_of(trial)


def test_every_container_knows_its_trial(proa):
    def container(name):
        label = {"fieldRef": {"fieldPath": f"metadata.labels['{TRIAL_LABEL}']"}}
        script = f"echo {name} $KATIB_TRIAL_NAME $LABEL $KATIB_DB_MANAGER_ADDRESS >>seen"
        env = [{"name": "LABEL", "valueFrom": label}]
        return {"name": name, "image": "busybox:1", "command": ["sh", "-c", script], "env": env}

    collector = {"collector": {"kind": "Custom", "customCollector": container("collector")}}
    manifest = experiment("true", metricsCollectorSpec=collector)
    pod_of(manifest)["initContainers"] = [container("init")]
    pod_of(manifest)["containers"].append(container("helper"))
    proa.run(manifest, code=1)

    (trial,) = proa.get("trials")
    assert last_condition(trial)["message"] == "no `loss`; nothing was reported over gRPC"
    seen = sorted(line.split() for line in proa.lines("seen"))
    name = trial["metadata"]["name"]
    assert [words[:3] for words in seen] == [
        [c, name, name] for c in ("collector", "helper", "init")
    ]
    assert all(words[3].startswith("127.0.0.1:") for words in seen)


def test_a_custom_collector_reports_with_katibs_own_stubs(proa):
    proa("example", "custom-collector")
    result = proa("run", "experiment.yaml", "-o", "json", cwd=proa.work / "custom-collector")

    status = json.loads(result.stdout)["status"]
    assert status["trialsSucceeded"] == 4
    assert status["currentOptimalTrial"]["parameterAssignments"] == [{"name": "x", "value": "2"}]


def test_a_waiting_collector_does_not_outlive_a_failed_program(proa):
    waiting = {"name": "collector", "image": "busybox:1", "command": ["sleep", "600"]}
    collector = {"collector": {"kind": "Custom", "customCollector": waiting}}
    final = proa.run(experiment("exit 1", metricsCollectorSpec=collector), code=1)
    assert final["status"]["trialsFailed"] == 1


def test_katibs_sdk_pushes_and_reads_metrics(proa):
    import grpc
    from kubeflow.katib import katib_api_pb2 as api
    from kubeflow.katib.katib_api_pb2_grpc import DBManagerStub

    (proa.work / "push.py").write_text(
        "import os, sys\n"
        "from kubeflow.katib import report_metrics\n"
        "address = os.environ['KATIB_DB_MANAGER_ADDRESS']\n"
        "assert address.startswith('127.0.0.1:') and sys.argv[1] == address\n"
        "print(address, file=open('address', 'w'))\n"
        "for loss in 3, 1, 2:\n"
        "    report_metrics({'loss': loss, 'other': 9}, db_manager_address=address)\n"
    )
    script = "echo loss=0; python3 push.py katib-db-manager.kubeflow:6789"
    final = proa.run(experiment(script, metricsCollectorSpec={"collector": {"kind": "Push"}}))
    assert observed(final) == {"name": "loss", "min": "1", "max": "3", "latest": "2"}

    name = final["status"]["currentOptimalTrial"]["bestTrialName"]
    with grpc.insecure_channel(proa.lines("address")[0]) as channel:
        service = DBManagerStub(channel)

        def values(**filters):
            request = api.GetObservationLogRequest(trial_name=name, **filters)
            log = service.GetObservationLog(request, timeout=30).observation_log
            return [entry.metric.value for entry in log.metric_logs]

        def refusal(call, request):
            with pytest.raises(grpc.RpcError) as refused:
                call(request(trial_name=name), timeout=30)
            return refused.value.code().name

        assert values(metric_name="loss") == ["3", "1", "2"]
        assert len(values()) == 6 and values(end_time="2001-01-01T00:00:00Z") == []
        assert refusal(service.ReportObservationLog, api.ReportObservationLogRequest) == "NOT_FOUND"
        denied = refusal(service.DeleteObservationLog, api.DeleteObservationLogRequest)
        assert denied == "PERMISSION_DENIED"
        proa("delete", "e")
        eventually(lambda: values() == [])
