"""Models on a cluster, in the environments that `testbed` gives the chart."""

import csv
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving_harness import P4, SERVICE_LABEL, environment, pods_of
from testbed import PATIENCE, POLICY, SPREAD, User, manifest, until
from volumes import provisioner


@pytest.fixture
def author(trained, tmp_path):
    """Which model answers `proa model predict`."""
    rows = tmp_path / "rows.json"
    rows.write_text(json.dumps(trained.request))

    def predict(proa, model, *flags):
        return trained.author(json.loads(proa("model", "predict", model, rows, *flags).stdout))

    return predict


def register(proa, folder, name, *flags):
    return proa("model", "register", folder, "--name", name, *flags).stdout.strip()


def assert_policy_is_in_force(kubectl, name):
    (pod,) = kubectl.get(*pods_of(name))
    labels = pod["metadata"]["labels"].items()
    (spread,) = pod["spec"]["topologySpreadConstraints"]
    selected = spread.pop("labelSelector")["matchLabels"]
    assert selected and selected.items() <= labels
    assert spread == SPREAD
    assert pod["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "10m", "memory": "256Mi"},
        "limits": {"cpu": "1", "memory": "512Mi"},
    }

    def budget():
        return kubectl.get("poddisruptionbudget", f"{name}-predictor-pdb")

    assert budget()["spec"]["maxUnavailable"] == "10%"
    until(lambda: budget()["status"]["disruptionsAllowed"] == 1)
    assert budget()["status"]["expectedPods"] == 1


def test_a_deployment_answers_under_its_policy_and_wakes(author, kubectl, remote, trained):
    version = register(remote, trained["small"], "progress")
    url = remote("model", "deploy", version).stdout.strip()
    assert url == f"http://progress-1.{kubectl.namespace}.svc/v1/models/progress-1"
    assert author(remote, version) == "small"
    assert_policy_is_in_force(kubectl, "progress-1")

    remote("model", "deploy", version, "--min-replicas", "0")
    until(lambda: not kubectl.get(*pods_of("progress-1")))
    assert author(remote, version) == "small"

    remote("model", "undeploy", version)
    until(lambda: not kubectl.get("inferenceservices,deployments,services,poddisruptionbudgets"))


def test_onnx_runs_in_proas_image_and_scikit_learn_in_pythons(
    author, cluster, kubectl, remote, trained
):
    def deploy(name, *flags):
        remote("model", "deploy", register(remote, trained[name], name), *flags, timeout=330)
        (pod,) = kubectl.get(*pods_of(f"{name}-1"))
        return author(remote, name), pod["spec"]["containers"][0]["image"]

    with ThreadPoolExecutor() as pool:
        onnx = pool.submit(deploy, "onnx", "--scale", "cpu=50", "--max-replicas", "3")
        assert deploy("sklearn") == ("sklearn", cluster.images.kfp)
        assert onnx.result() == ("onnx", cluster.images.proa)

    (scaler,) = (found["spec"] for found in kubectl.get("horizontalpodautoscalers"))
    assert (scaler["minReplicas"], scaler["maxReplicas"]) == (1, 3)
    target = {"type": "Utilization", "averageUtilization": 50}
    assert [one["resource"] for one in scaler["metrics"]] == [{"name": "cpu", "target": target}]
    scaled = kubectl.get("deployment", scaler["scaleTargetRef"]["name"])
    assert scaled["spec"]["template"]["metadata"]["labels"][SERVICE_LABEL] == "onnx-1"


def test_a_gpu_that_no_node_has_fails_in_time_and_leaves_nothing(kubectl, remote, trained):
    version = register(remote, trained["small"], "progress")
    deploy = remote.start("model", "deploy", version, "--env", "hasty", "--gpu", "NVIDIA P4=2")

    (pod,) = until(lambda: kubectl.get(*pods_of("progress-1")))
    assert pod["status"]["phase"] == "Pending"
    assert pod["spec"]["nodeSelector"] == P4["node_selector"]
    assert P4["tolerations"][0] in pod["spec"]["tolerations"]
    resources = pod["spec"]["containers"][0]["resources"]
    assert resources["requests"]["nvidia.com/gpu"] == resources["limits"]["nvidia.com/gpu"] == "2"
    for gateway in kubectl.get(*pods_of("progress-1", "gateway")):
        assert "nodeSelector" not in gateway["spec"]

    _, errors = deploy.communicate(timeout=PATIENCE)
    assert deploy.returncode == 1 and "deployment_timeout" in errors
    until(lambda: not kubectl.get("inferenceservices,deployments,poddisruptionbudgets"))


def test_a_local_engine_reaches_the_cluster_through_k8s_config(
    author, kubectl, proa, serving, trained
):
    config = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json").stdout)
    access = {"cluster": config["clusters"][0]["cluster"], "user": config["users"][0]["user"]}
    far = environment("far", is_default=False, k8s_config={"name": "far"} | access, **POLICY)
    serving.configure(environment(), far, settings="cpu_limit_factor = 100\n")
    project = "-n", kubectl.namespace
    version = register(proa, trained["small"], "progress", *project)

    proa("model", "deploy", version, "--env", "far", *project, timeout=330)
    assert author(proa, version, "--env", "far", *project) == "small"
    assert_policy_is_in_force(kubectl, "progress-1")
    assert not proa.get("inferenceservices", "-A")

    proa("model", "undeploy", version, "--env", "far", *project)
    until(lambda: not kubectl.get("inferenceservices,poddisruptionbudgets"))


def test_a_batch_job_reads_and_writes_a_claim(cluster, kubectl, remote, trained, tmp_path):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    # From a ConfigMap, since containerd can cut short the input of `kubectl exec -i`.
    rows = {"in.csv": trained.table(tmp_path / "rows.csv").read_text()}
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("data", "rows")]
    busybox = {"image": cluster.images.busybox, "volumeMounts": mounts}
    fill = "chmod 777 /data && cp /rows/in.csv /data"
    pod = {
        "initContainers": [busybox | {"name": "fill", "command": ["sh", "-c", fill]}],
        "containers": [busybox | {"name": "shell", "command": ["sleep", "900"]}],
        "volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
            {"name": "rows", "configMap": {"name": "rows"}},
        ],
        "terminationGracePeriodSeconds": 0,
    }
    with provisioner(cluster, kubectl):
        kubectl.apply(manifest("PersistentVolumeClaim", "data", spec=claim))
        kubectl.apply(manifest("ConfigMap", "rows", data=rows), manifest("Pod", "shell", spec=pod))
        kubectl("wait", "pod/shell", "--for=condition=Ready", f"--timeout={PATIENCE}s")

    files = "--from", "pvc://data/in.csv", "--to", "pvc://data/out.csv"
    remote("model", "batch", register(remote, trained["small"], "progress"), *files)

    written = csv.DictReader(
        kubectl("exec", "shell", "--", "cat", "/data/out.csv").stdout.splitlines()
    )
    found = [float(row["prediction"]) for row in written]
    assert found == trained.expected("small", len(trained.rows))
    assert kubectl.get("predictionjobs")[0]["status"]["finishedShards"] == 3


def test_a_user_acts_only_with_their_own_rights(kubectl, new_namespace, remote, trained):
    version = register(remote, trained["small"], "progress")
    stranger, viewer = User(new_namespace(), "stranger", "admin"), User(kubectl, "viewer", "view")
    config = json.loads(remote.kubeconfig().read_text())

    def become(user):
        config["users"][0]["user"] = {"token": user.token}
        remote.kubeconfig().write_text(json.dumps(config))

    def is_refused(*args):
        result = remote("model", *args, code=None)
        return result.returncode != 0 and re.search("may not|forbidden", result.stderr, re.I)

    become(stranger)
    assert is_refused("list")
    become(viewer)
    assert "progress" in remote("model", "list").stdout
    for user in stranger, viewer:
        become(user)
        assert is_refused("register", trained["large"], "--name", "progress")
        assert is_refused("deploy", version)
        assert is_refused("delete", version)
    assert not kubectl.get("inferenceservices")
