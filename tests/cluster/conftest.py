"""Cluster tests run against proa's chart, on a cluster that is named to them. scripts/test does so.

PROA_TEST_CLUSTER is the folder of a cluster from scripts/test-cluster, inside which pytest runs.
PROA_TEST_CONTEXT is a context of the kubeconfig instead, with the images of `images.VARIABLES`.
"""

import fcntl
import os
import subprocess
import uuid
from pathlib import Path

import images
import pytest
from harness import experiment as any_experiment
from harness import pod_of, require
from pipeline_harness import SOURCES, sdk_python
from testbed import Cluster, Kubectl, Remote, manifest, until

SHOWN = "experiments,trials,runs,inferenceservices,deployments,jobs,pods,events"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """The cluster, with the chart installed."""
    if context := os.environ.get("PROA_TEST_CONTEXT"):
        found = Cluster(context, images.named(), None)
        try:
            found.install()
            yield found
        finally:
            found.uninstall()
        return

    folder = os.environ.get("PROA_TEST_CLUSTER")
    require(folder, "no cluster is named; scripts/test starts one")
    folder = Path(folder).resolve()
    is_inside = os.environ.get("KUBECONFIG") == str(folder / "admin.kubeconfig")
    assert is_inside, f"run pytest through `scripts/test-cluster exec {folder} --`"
    found = Cluster("test", images.to_build(), folder)
    # Several runs of pytest share the cluster. For all but the first, this changes nothing.
    with open(folder / "node/install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        images.build(found.images, folder, tmp_path_factory.mktemp("python"))
        found.install()
    yield found


@pytest.fixture
def new_namespace(cluster):
    """Makes a namespace that goes with the test, and gives kubectl in it."""
    made = []

    def make():
        kubectl = Kubectl(cluster.context, f"proa-test-{uuid.uuid4().hex[:8]}")
        kubectl.apply(manifest("Namespace", kubectl.namespace))
        made.append(kubectl)
        until(lambda: len(kubectl.get("serviceaccounts,configmaps")) > 1)
        return kubectl

    yield make
    for kubectl in made:
        kubectl("delete", "namespace", kubectl.namespace, "--wait=false")


@pytest.fixture
def kubectl(new_namespace):
    """An administrator's kubectl, in the test's own namespace."""
    return new_namespace()


@pytest.fixture
def remote(kubectl, tmp_path):
    """`proa --context`, in the test's own namespace. The fixture `proa` is this machine's."""
    instance = Remote(tmp_path / "remote", kubectl)
    yield instance
    instance.close()


@pytest.fixture
def experiment(cluster):
    """`harness.experiment`, with an image that the cluster has."""

    def make(*args, **options):
        made = any_experiment(*args, **options)
        pod_of(made)["containers"][0]["image"] = cluster.images.busybox
        return made

    return make


@pytest.fixture
def stored_pipeline(cluster, tmp_path):
    path = tmp_path / "stored.yaml"
    subprocess.run([sdk_python("v2"), SOURCES / "stored.py", cluster.images.kfp, path], check=True)
    return path


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Shows the state of a failed test's namespace, and proa's log."""
    report = yield
    used = getattr(item, "funcargs", {})
    if report.failed and call.when == "call" and "kubectl" in used and "cluster" in used:
        state = used["kubectl"]("get", SHOWN, code=None)
        report.sections += [("namespace", state.stdout), ("proa", used["cluster"].report())]
    return report
