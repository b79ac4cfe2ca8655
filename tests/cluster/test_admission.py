"""What the webhooks admit, and how a trial that cannot go on says so."""

import base64
import json
import re
import subprocess
import time

import pytest
from harness import TRIAL_LABEL, between, choices, last_condition, observed, pod_of
from testbed import CHART, RELEASE, manifest, until

COLLECT = "proa.dev/collect"
PROAS = "app.kubernetes.io/name=proa"


def says(kubectl, *words):
    """Waits until the one Trial's last condition holds all these words, and gives that Trial."""

    def probe():
        for trial in kubectl.get("trials"):
            if all(word in last_condition(trial).get("message", "") for word in words):
                return trial

    return until(probe)


def ended(kubectl):
    def probe():
        return [t for t in kubectl.get("trials") if "completionTime" in t.get("status", {})]

    (trial,) = until(probe)
    return trial


def bare_pod(cluster, name, **metadata):
    container = {"name": "main", "image": cluster.images.busybox, "command": ["true"]}
    pod = manifest("Pod", name, spec={"restartPolicy": "Never", "containers": [container]})
    pod["metadata"] |= metadata
    return pod


def test_kubectl_gives_the_messages_of_proa_check(experiment, kubectl, proa):
    made = experiment("echo ${trialParameters.depth}", between(0.1, 0.01), maxTrailCount=4)
    pod_of(made)["restartPolicy"] = "Always"
    checked = proa("check", proa.write(made), code=2).stderr
    errors = re.findall(r"^error: \S+?:\d+: (.*)\n help: (.*)", checked, re.M)
    refusal = kubectl.apply(made, code=1).stderr
    assert len(errors) >= 4
    assert sorted(re.findall(r"^\* (.*)", refusal, re.M)) == sorted(map("; ".join, errors))


def test_what_clients_send_loosely_is_mended_and_defaulted(experiment, kubectl):
    made = experiment("echo loss=1", typo=1)
    made["metadata"] = {"generateName": "e-"}
    made["spec"]["parameters"] = [
        {"name": "x", "parameterType": "categorical", "feasibleSpace": {"distribution": [16, 32]}},
        {"name": "y", "parameterType": "int", "feasibleSpace": {"min": 1, "max": 2}},
    ]
    flags = "--validate=warn", "--dry-run=server", "-o", "json"
    result = kubectl("create", "-f", "-", *flags, input=json.dumps(made))
    spec = json.loads(result.stdout)["spec"]
    spaces = [parameter["feasibleSpace"] for parameter in spec["parameters"]]
    assert spaces[0]["list"] == ["16", "32"] and spaces[1]["max"] == "2"
    assert spec["parallelTrialCount"] == 3
    assert "Warning: spec.typo: unknown field" in result.stderr


def test_only_the_budget_can_be_edited(experiment, kubectl):
    made = experiment("echo loss=1", choices(1, 2), job_spec={"suspend": True}, maxTrialCount=5)
    kubectl.apply(made)
    made["spec"]["maxTrialCount"] = 6
    kubectl.apply(made)
    made["spec"]["objective"]["type"] = "maximize"
    assert "spec.objective" in kubectl.apply(made, code=1).stderr


def test_no_pod_can_pose_as_a_trials(cluster, experiment, kubectl):
    kubectl.apply(experiment("echo loss=1; exec sleep 600"))
    (real,) = until(lambda: kubectl.get("pods"))
    label = {TRIAL_LABEL: real["metadata"]["labels"][TRIAL_LABEL]}
    refusal = kubectl.apply(bare_pod(cluster, "labelled", labels=label), code=1).stderr
    assert "only the Pods of a Trial may have this label" in refusal

    kubectl.apply(bare_pod(cluster, "later"))
    assert kubectl("label", "pod", "later", f"{TRIAL_LABEL}={label[TRIAL_LABEL]}", code=1)
    name = real["metadata"]["name"]
    refusal = kubectl("annotate", "pod", name, "--overwrite", f"{COLLECT}={{}}", code=1).stderr
    assert "proa sets this" in refusal


@pytest.mark.alone
def test_an_outage_blocks_only_the_pods_of_trials(cluster, experiment, kubectl):
    kubectl.apply(experiment("echo loss=4", job_spec={"suspend": True}))
    (job,) = until(lambda: kubectl.get("jobs"))
    try:
        cluster.scale(0)
        kubectl.apply(bare_pod(cluster, "bare"))
        kubectl("create", "job", "other", "--image", cluster.images.busybox, "--", "true")
        kubectl("wait", "job/other", "--for=condition=Complete", "--timeout=120s")
        kubectl("patch", "job", job["metadata"]["name"], "-p", '{"spec": {"suspend": false}}')
        until(lambda: kubectl.get("events", "--field-selector=reason=FailedCreate"))
        assert not kubectl.get("pods", "-l", TRIAL_LABEL)
    finally:
        cluster.scale(1)
    assert observed(ended(kubectl))["latest"] == "4"


@pytest.mark.alone
def test_the_webhooks_get_their_certificate_back(cluster, experiment, kubectl):
    def bundles():
        webhooks = kubectl.get("mutatingwebhookconfiguration", "proa")["webhooks"]
        return {webhook["clientConfig"].get("caBundle") for webhook in webhooks}

    (before,) = bundles()
    patch = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    expired = {"stringData": {"expires": "2020-01-01T00:00:00Z"}}
    cluster.system("patch", "secret", "proa", "-p", json.dumps(expired))
    kubectl("patch", "mutatingwebhookconfiguration/proa", "--type=json", "-p", json.dumps(patch))
    until(lambda: len(found := bundles()) == 1 and found != {before})
    assert base64.b64decode(bundles().pop()).count(b"BEGIN CERTIFICATE") == 2

    cluster.helm("upgrade", RELEASE, CHART, "--reuse-values", "--wait")
    dry = ["--dry-run=server"]
    until(lambda: not kubectl.apply(experiment("true"), flags=dry, code=None).returncode)


def test_the_launcher_passes_the_restricted_level(experiment, kubectl):
    level = "pod-security.kubernetes.io/enforce=restricted"
    kubectl("label", "namespace", kubectl.namespace, level)
    made = experiment("echo loss=2")
    pod_of(made)["containers"][0]["securityContext"] = {
        "runAsNonRoot": True,
        "runAsUser": 1234,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    kubectl.apply(made)
    assert observed(ended(kubectl))["latest"] == "2"


@pytest.mark.alone
def test_a_missing_crd_and_a_denied_right_hold_a_trial(cluster, experiment, kubectl):
    group = f"{kubectl.namespace}.test.proa.dev"
    made = experiment("")
    made["spec"]["trialTemplate"] |= {
        "successCondition": 'spec.[@this].#(x=="1")#',
        "failureCondition": 'spec.[@this].#(x=="2")#',
        "trialSpec": {
            "apiVersion": f"{group}/v1",
            "kind": "Note",
            "spec": {"x": "${trialParameters.x}"},
        },
    }
    assert "Warning: the cluster has no kind Note" in kubectl.apply(made).stderr
    says(kubectl, "Waiting: the cluster has no kind Note", "install its CRD")

    name = f"notes.{group}"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Note", "plural": "notes"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = manifest("CustomResourceDefinition", name, "apiextensions.k8s.io/v1", spec=definition)
    kinds = f'tuning.extraJobKinds=[{{"group": "{group}", "resource": "notes"}}]'

    def refusals_logged():
        lines = cluster.system("logs", f"deployment/{RELEASE}").stdout.splitlines()
        return sum(f"{name} is forbidden" in line for line in lines)

    try:
        kubectl.apply(crd)
        says(kubectl, "Waiting: proa is forbidden to create", "watch", "tuning.extraJobKinds")
        until(lambda: refusals_logged() > 0)
        time.sleep(4)  # The watch is tried again about once a second.
        assert refusals_logged() == 1
        cluster.helm("upgrade", RELEASE, CHART, "--reuse-values", "--set-json", kinds)
        trial = says(kubectl, "no Pod of the trial was given a collector")
        assert last_condition(trial)["type"] == "MetricsUnavailable"
    finally:
        kubectl("delete", "crd", name)
        cluster.helm("rollback", RELEASE)


@pytest.mark.parametrize(
    "change, words",
    [
        ({"image": "proa-test/absent:1", "imagePullPolicy": "Never"}, "proa-test/absent:1"),
        ({"resources": {"requests": {"cpu": "4000"}}}, "Insufficient cpu"),
    ],
)
def test_a_pod_that_cannot_start_shows_in_proa_run(experiment, kubectl, remote, change, words):
    made = experiment("echo loss=1")
    pod_of(made)["containers"][0] |= change
    log = remote.work / "progress"
    with log.open("w") as progress:
        remote.start("run", remote.write(made), stderr=progress)
    says(kubectl, "Waiting: Pod", words)
    until(lambda: words in log.read_text())


def test_a_wait_is_cleared_when_its_cause_passes(experiment, kubectl):
    made = experiment("exec sleep 600")
    pod_of(made)["serviceAccountName"] = "trainer"
    pod_of(made)["volumes"] = [{"name": "data", "configMap": {"name": "data"}}]
    pod_of(made)["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    kubectl.apply(made)
    says(kubectl, "Waiting: Job", "cannot create its Pod", '"trainer" not found')
    kubectl("create", "serviceaccount", "trainer")
    says(kubectl, "Waiting: Pod", '"data" not found')
    kubectl("create", "configmap", "data")
    says(kubectl, "Trial is running")


def test_an_outcome_waits_for_the_metrics(experiment, kubectl):
    made = experiment("echo loss=9; until [ -e /tmp/go ]; do sleep 0.1; done; echo loss=3")
    made["spec"]["trialTemplate"]["successCondition"] = "status.[@this].#(ready==1)#"
    kubectl.apply(made)
    until(lambda: [job for job in kubectl.get("jobs") if job["status"].get("ready")])
    (pod,) = kubectl.get("pods")
    kubectl("exec", pod["metadata"]["name"], "--", "touch", "/tmp/go", code=None)
    assert observed(ended(kubectl))["min"] == "3"


def test_a_deleted_pods_metrics_do_not_count(experiment, kubectl, remote):
    script = """
        [ ! -e /second/is ] || exec echo loss=5
        trap 'until [ -e /tmp/go ]; do sleep 0.1; done; echo loss=0; exit 0' TERM
        echo loss=1
        while sleep 0.1; do :; done"""
    made = experiment(script, job_spec={"backoffLimit": 1})
    pod = pod_of(made)
    pod["volumes"] = [{"name": "second", "configMap": {"name": "second", "optional": True}}]
    pod["containers"][0]["volumeMounts"] = [{"name": "second", "mountPath": "/second"}]
    kubectl.apply(made)
    name = says(kubectl, "Trial is running")["metadata"]["name"]
    until(lambda: ",loss,1" in remote("metrics", name).stdout)
    kubectl("create", "configmap", "second", "--from-literal=is=here")
    (pod,) = kubectl.get("pods")
    kubectl("delete", "pods", "--all", "--wait=false")
    # A Job that first sees the Pod when it has exited well takes it for a success.
    until(lambda: kubectl.get("job", name)["status"].get("failed"))
    kubectl("exec", pod["metadata"]["name"], "--", "touch", "/tmp/go", code=None)
    assert observed(ended(kubectl))["min"] == "5"


def test_a_collector_does_not_hold_a_failed_trial(cluster, experiment, kubectl, remote):
    container = {"name": "collect", "image": cluster.images.busybox, "command": ["sleep", "600"]}
    collector = {"collector": {"kind": "Custom", "customCollector": container}}
    kubectl.apply(experiment("echo it broke; exit 3", metricsCollectorSpec=collector))
    trial = ended(kubectl)
    assert last_condition(trial)["type"] == "Failed"
    assert "it broke" in remote("logs", trial["metadata"]["name"]).stdout


@pytest.mark.parametrize("field", ["command", "args"])
def test_a_run_that_failed_before_a_restart_does_not_count(experiment, kubectl, field):
    script = """
        [ ! -e /kept/ran ] || exec echo loss=5
        touch /kept/ran; echo loss=1
        until [ -e /kept/go ]; do sleep 0.1; done
        exit 137"""
    made = experiment(script, job_spec={"backoffLimit": 3})
    pod = pod_of(made)
    pod |= {"restartPolicy": "OnFailure", "volumes": [{"name": "kept", "emptyDir": {}}]}
    (container,) = pod["containers"]
    container[field] = container.pop("command")
    container["volumeMounts"] = [{"name": "kept", "mountPath": "/kept"}]
    kubectl.apply(made)
    (pod,) = until(lambda: kubectl.get("pods", "--field-selector=status.phase=Running"))
    kubectl("exec", pod["metadata"]["name"], "--", "touch", "/kept/go", code=None)
    assert observed(ended(kubectl))["min"] == "5"


def test_a_restarted_container_starts_its_metrics_file_afresh(experiment, kubectl):
    script = """
        cd /var/log/katib
        if [ -e ran ]; then echo loss=5 >>metrics.log; exit; fi
        touch ran; echo loss=1 >>metrics.log; exit 1"""
    collector = {"collector": {"kind": "File"}}
    made = experiment(script, job_spec={"backoffLimit": 3}, metricsCollectorSpec=collector)
    pod_of(made)["restartPolicy"] = "OnFailure"
    kubectl.apply(made)
    assert observed(ended(kubectl))["min"] == "5"


def test_a_missing_crd_shows_in_proa_run(experiment, remote):
    made = experiment("")
    made["spec"]["trialTemplate"] |= {
        "successCondition": "status.done",
        "failureCondition": "status.broken",
        "trialSpec": {"apiVersion": "no.proa.dev/v1", "kind": "No", "x": "${trialParameters.x}"},
    }
    log = remote.work / "progress"
    with log.open("w") as progress:
        remote.start("run", remote.write(made), stderr=progress)
    until(lambda: "waiting: the cluster has no kind No" in log.read_text())


@pytest.mark.alone
def test_a_switch_is_applied_or_refused_by_name(cluster, experiment, kubectl):
    for setting, words in ("tuning.enabled=false", "dbManager.enabled"), ("replicas=2", "replicas"):
        command = ["helm", "template", CHART, "--kube-version=1.34.0", "--set", setting]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode and words in result.stderr

    made = experiment("true", metricsCollectorSpec={"collector": {"kind": "Push"}})
    off = "dbManager.enabled=false,api.enabled=false,metrics.enabled=false"
    try:
        cluster.helm("upgrade", RELEASE, CHART, "--reuse-values", "--set", off, "--wait")
        until(lambda: "dbManager.enabled" in kubectl.apply(made, code=1).stderr)
        assert not kubectl.get("services", "--namespace=kubeflow", "-l", PROAS)
    finally:
        cluster.helm("rollback", RELEASE, "--wait")
    until(lambda: not kubectl.apply(made, flags=["--dry-run=server"], code=None).returncode)
