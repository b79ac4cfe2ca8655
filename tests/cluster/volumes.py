"""What the test cluster lacks for pipelines: a provisioner, and the account of steps."""

import contextlib
import threading

from testbed import manifest


def add_runner(kubectl):
    """What the chart's `pipelines.runnerNamespaces` does."""
    kubectl("create", "serviceaccount", "pipeline-runner")
    account = f"--serviceaccount={kubectl.namespace}:pipeline-runner"
    kubectl("create", "rolebinding", "runner", "--clusterrole=proa-pipeline-runner", account)


@contextlib.contextmanager
def provisioner(cluster, kubectl):
    """Gives each claim of the namespace a fresh hostPath volume."""
    if not cluster.folder:
        yield
        return
    done, made = threading.Event(), set()

    def provide():
        while not done.wait(0.5):
            for claim in kubectl.get("pvc"):
                name = f"pvc-{claim['metadata']['uid']}"
                if name not in made:
                    made.add(name)
                    kubectl.apply(manifest("PersistentVolume", name, spec=volume(name, claim)))

    thread = threading.Thread(target=provide)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def volume(name, claim):
    return {
        "accessModes": claim["spec"]["accessModes"],
        "capacity": claim["spec"]["resources"]["requests"],
        "hostPath": {"path": f"/var/lib/{name}", "type": "DirectoryOrCreate"},
        "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
    }
