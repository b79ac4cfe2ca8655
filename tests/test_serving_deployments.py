"""Deployments, Services and probes on one machine."""

import pytest
from harness import eventually
from serving_harness import ONE_ROW, Load, ask, script, tally

LABELS = {"app": "web"}
SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
SERVICE["spec"] = {"selector": LABELS, "ports": [{"port": 80, "targetPort": 8080}]}


def deployment(replicas=2, probes=None, **variables):
    pod = script("predictor.py", **variables)
    pod["containers"][0] |= {"ports": [{"containerPort": 8080}]} | (probes or {})
    template = {"metadata": {"labels": LABELS}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": LABELS}, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": spec,
    }


@pytest.fixture
def web(proa, serving):
    """The Service's URL."""
    proa("apply", proa.write(SERVICE))
    yield f"http://127.0.0.1:{proa.get('service', 'web')['spec']['ports'][0]['nodePort']}/"
    proa("delete", "deployments", "--all")


def statuses(proa):
    return [one for pod in proa.get("pods") for one in pod["status"].get("containerStatuses", [])]


def test_kubectl_rolls_out_scales_and_keeps_the_old_pods_until_new_ones_are_ready(
    kubectl, proa, web
):
    kubectl("apply", "-f", proa.write(deployment(TAG="old")))
    kubectl("rollout", "status", "deployment/web", "--timeout=50s")
    eventually(lambda: len({ask(web, ONE_ROW)["pid"] for _ in range(4)}) == 2)

    (loading := proa.work / "loading").touch()
    with Load(web) as load:
        kubectl("apply", "-f", proa.write(deployment(TAG="new", LOADING=loading)))
        eventually(lambda: len(statuses(proa)) == 3)
        load.comes_from("old")
    loading.unlink()
    kubectl("rollout", "status", "deployment/web", "--timeout=50s")
    eventually(lambda: len(proa.get("pods")) == 2)
    assert tally(web, 5) == {"new": 5}

    kubectl("scale", "deployment/web", "--replicas=0")
    eventually(lambda: not proa.get("pods"))


def test_probes_take_a_pod_out_of_its_service_and_restart_it(proa, web):
    def absent(name):
        command = ["sh", "-c", f"! rm {name}" if name == "dead" else f"! test -e {name}"]
        return {"exec": {"command": command}, "periodSeconds": 1, "failureThreshold": 1}

    probes = {"readinessProbe": absent("unready"), "livenessProbe": absent("dead")}
    probes["startupProbe"] = {"httpGet": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 60}
    proa("apply", proa.write(deployment(1, probes)))

    def stands(ready, restarts):
        return [(one["ready"], one["restartCount"]) for one in statuses(proa)] == [
            (ready, restarts)
        ]

    eventually(lambda: stands(True, 0))
    (proa.work / "unready").touch()
    eventually(lambda: stands(False, 0))
    with pytest.raises(OSError):
        eventually(lambda: not ask(web, ONE_ROW))

    (proa.work / "unready").unlink()
    (proa.work / "dead").touch()
    eventually(lambda: stands(True, 1))
