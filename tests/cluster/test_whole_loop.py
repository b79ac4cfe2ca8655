"""The whole loop on a cluster, with the rights of `pipeline-runner`."""

import json
import re

from manual import follow
from pipeline_harness import name_of
from testbed import until
from volumes import add_runner, provisioner


def for_cluster(cluster, compiled, remote, pipeline):
    text = (compiled / f"{pipeline}.yaml").read_text()
    path = remote.work / "pipeline.yaml"
    path.write_text(text.replace("busybox:1", cluster.images.busybox))
    return path


def test_the_guide_serves_the_quickstarts_prediction(cluster, kubectl, remote):
    add_runner(kubectl)
    with provisioner(cluster, kubectl):
        printed = follow(remote, "docs/guides/kubernetes.md", CONTEXT=cluster.context)
    assert re.search(r"^prediction +(\d), for an image of a \1$", printed, re.M)
    assert f"http://digits-router.{kubectl.namespace}.svc/v1/predict" in printed
    (found,) = json.loads(remote("model", "lineage", "digits", "-o", "json").stdout)["items"]
    assert found["runs"][0]["stepParameters"]["depth"] == found["trials"][0]["parameters"]["depth"]
    assert [one["uri"] for one in found["data"]] == ["pvc://quickstart-data"]
    remote("clean", "--older-than", "0s", "--cache", "--yes")
    until(lambda: not kubectl.get("runs,experiments,trials,modeltasks"))


def test_the_best_trials_files_are_served_and_score_a_claim(cluster, compiled, kubectl, remote):
    loop = for_cluster(cluster, compiled, remote, "loop/loop")
    denied = remote("run", loop, code=1, timeout=400)
    assert "cannot create resource" in denied.stderr and not kubectl.get("experiments")

    add_runner(kubectl)
    outputs = json.loads(remote("run", loop, "-o", "json", timeout=600).stdout)["status"]["outputs"]
    assert (outputs["x"], outputs["version"]) == (2, "constant:1")
    with provisioner(cluster, kubectl):
        scored = remote(
            "run", for_cluster(cluster, compiled, remote, "loop/score"), "-o", "json", timeout=400
        )
    assert "5,2.0" in remote("logs", name_of(json.loads(scored.stdout))).stdout

    foreign = {"model": "stolen", "register": {"storageUri": "/proa/artifacts/default"}}
    task = {
        "apiVersion": "proa.dev/v1",
        "kind": "ModelTask",
        "metadata": {"name": "t"},
        "spec": foreign,
    }
    assert "outside proa's store" in remote("run", remote.write(task), code=1).stderr


def test_cancelling_a_run_cancels_its_search(cluster, compiled, kubectl, remote):
    add_runner(kubectl)
    file = for_cluster(cluster, compiled, remote, "loop/search")
    script = "script=trap exit TERM; echo loss=4; sleep 600 & wait"
    run = json.loads(remote("run", file, "-p", script, "--detach", "-o", "json").stdout)
    (trial,) = until(lambda: kubectl.get("trials"))
    until(lambda: ",loss,4" in remote("metrics", name_of(trial)).stdout)
    remote("cancel", "run", name_of(run))
    assert {one["status"]["phase"] for one in kubectl.get("runs")} == {"Cancelled"}
    assert not kubectl.get("pods")
