"""Trials of custom kinds: one that proa has never heard of, and one of Kubeflow's."""

import json

import pytest
from harness import TRIAL_LABEL, choices, last_condition, observed, pod_of, value_of
from testbed import RELEASE, SYSTEM, manifest, own_lines, until

GROUP = "test.proa.dev"
RBAC = "rbac.authorization.k8s.io/v1"


def definition(kind, group):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return manifest(
        "CustomResourceDefinition", f"{plural}.{group}", "apiextensions.k8s.io/v1", spec=spec
    )


@pytest.fixture
def rehearsals(cluster):
    """Defines the kind Rehearsal, and lets proa manage it."""
    name = f"rehearsals.{GROUP}"
    verbs = ["create", "delete", "get", "list", "watch"]
    rule = {"apiGroups": [GROUP], "resources": ["rehearsals"], "verbs": verbs}
    pod = cluster.system.get("deployment", RELEASE)["spec"]["template"]["spec"]
    account = {"kind": "ServiceAccount", "namespace": SYSTEM, "name": pod["serviceAccountName"]}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
    cluster.system.apply(
        definition("Rehearsal", GROUP),
        manifest("ClusterRole", name, RBAC, rules=[rule]),
        manifest("ClusterRoleBinding", name, RBAC, roleRef=role, subjects=[account]),
    )
    until(lambda: "rehearsals" in cluster.system("api-resources", "--api-group", GROUP).stdout)
    yield
    cluster.system("delete", "crd,clusterrolebinding,clusterrole", name, "--wait=false")


def reconcile(kubectl):
    """The kind's controller: a Pod for each role, and a verdict when all have ended."""
    pods = {pod["metadata"]["name"]: pod for pod in kubectl.get("pods")}
    for rehearsal in kubectl.get("rehearsals"):
        if "status" in rehearsal:
            continue
        name, uid = rehearsal["metadata"]["name"], rehearsal["metadata"]["uid"]
        owner = {"apiVersion": f"{GROUP}/v1", "kind": "Rehearsal", "name": name, "uid": uid}
        phases = set()
        for role, spec in rehearsal["spec"]["roles"].items():
            pod = pods.get(f"{name}-{role}")
            if not pod:
                pod = manifest("Pod", f"{name}-{role}", spec=spec)
                pod["metadata"]["labels"] = {"role": role}
                pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
                kubectl.apply(pod)
            phases.add(pod.get("status", {}).get("phase"))
        if phases <= {"Succeeded", "Failed"}:
            # Not the Pods' own outcome, so that only the conditions can explain the Trial's.
            booed = rehearsal["spec"]["piece"] == "2"
            verdict = {"mood": "Boos", "reason": "OutOfTune", "message": "the oboe was flat"}
            status = {"verdict": verdict if booed else {"mood": "Applause"}}
            kubectl(
                "patch", "rehearsal", name, "--type=merge", "-p", json.dumps({"status": status})
            )


def test_a_custom_kind_ends_by_its_own_conditions(rehearsals, experiment, kubectl, remote):
    made = experiment("echo $KATIB_TRIAL_NAME; echo loss={x}5", choices(1, 2))
    roles = {"lead": pod_of(made), "extra": pod_of(experiment("echo loss=0"))}
    made["spec"]["trialTemplate"] |= {
        "retain": True,
        "primaryPodLabels": {"role": "lead"},
        "successCondition": 'status.verdict.[@this].#(mood=="Applause")#',
        "failureCondition": 'status.verdict.[@this].#(mood=="Boos")#',
        "trialSpec": {
            "apiVersion": f"{GROUP}/v1",
            "kind": "Rehearsal",
            "spec": {"piece": "${trialParameters.x}", "roles": roles},
        },
    }
    run = remote.start("run", remote.write(made))
    until(lambda: reconcile(kubectl) or run.poll() is not None)
    assert run.returncode == 0, run.stderr.read()

    trials = {value_of(trial): trial for trial in remote.get("trials")}
    assert last_condition(trials["1"])["type"] == "Succeeded"
    assert observed(trials["1"]) == {"name": "loss", "min": "15", "max": "15", "latest": "15"}
    failure = last_condition(trials["2"])
    assert (failure["type"], failure["reason"]) == ("Failed", "TrialFailed. Job reason: OutOfTune")
    assert "the oboe was flat" in failure["message"]

    name = trials["1"]["metadata"]["name"]
    assert len(kubectl.get("pods", "-l", f"{TRIAL_LABEL}={name}")) == 2
    assert own_lines(remote("logs", name).stdout) == f"{name}\nloss=15\n"
    remote("delete", "e")
    until(lambda: not kubectl.get("rehearsals,pods"))


@pytest.fixture
def pytorch_jobs(cluster):
    """The kind alone: the test plays its operator. The chart already lets proa manage it."""
    name = "pytorchjobs.kubeflow.org"
    cluster.system.apply(definition("PyTorchJob", "kubeflow.org"))
    until(
        lambda: (
            "pytorchjobs" in cluster.system("api-resources", "--api-group", "kubeflow.org").stdout
        )
    )
    yield
    cluster.system("delete", "crd", name, "--wait=false")


def operate(kubectl):
    pods = {pod["metadata"]["name"]: pod for pod in kubectl.get("pods")}
    for job in kubectl.get("pytorchjobs"):
        name, uid = job["metadata"]["name"], job["metadata"]["uid"]
        owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": name, "uid": uid}
        for role, replica in job["spec"]["pytorchReplicaSpecs"].items():
            pod = manifest("Pod", f"{name}-{role.lower()}-0", spec=replica["template"]["spec"])
            if pod["metadata"]["name"] not in pods:
                pod["metadata"] |= replica["template"]["metadata"]
                pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
                if role == "Master":
                    pod["metadata"]["labels"]["training.kubeflow.org/job-role"] = "master"
                kubectl.apply(pod)
        phase = pods.get(f"{name}-master-0", {}).get("status", {}).get("phase")
        if phase in ("Succeeded", "Failed") and "status" not in job:
            status = {"status": {"conditions": [{"type": phase, "status": "True"}]}}
            kubectl("patch", "pytorchjob", name, "--type=merge", "-p", json.dumps(status))


def test_a_pytorch_job_needs_no_conditions_or_labels(pytorch_jobs, experiment, kubectl, remote):
    made = experiment("echo loss={x}5; [ {x} = 1 ]", choices(1, 2))
    roles = {"Master": pod_of(made), "Worker": pod_of(experiment("echo loss=0"))}
    replicas = {role: {"template": {"spec": spec}} for role, spec in roles.items()}
    job = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}
    made["spec"]["trialTemplate"] |= {
        "retain": True,
        "trialSpec": job | {"spec": {"pytorchReplicaSpecs": replicas}},
    }
    run = remote.start("run", remote.write(made))
    until(lambda: operate(kubectl) or run.poll() is not None)
    assert run.returncode == 0, run.stderr.read()

    trials = {value_of(trial): trial for trial in remote.get("trials")}
    assert observed(trials["1"])["min"] == "15"
    assert last_condition(trials["2"])["type"] == "Failed"
