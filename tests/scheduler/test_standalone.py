"""`proa scheduler` as a process, and the commands that look into it."""

import os
import signal
from pathlib import Path

from bare import HEAD, NODES, PODS
from harness import PROJECT, eventually, require

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
SPOT = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")) / "debug/examples/spot"


def reasons(bare, pod):
    uid = pod["metadata"]["uid"]
    about = f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.uid={uid}"
    return {event["reason"]: event["message"] for event in bare("GET", about)["items"]}


def test_a_pod_waits_with_an_event_until_the_cluster_changes(bare):
    bare.add_node("a", spec={"taints": [{"key": "team", "effect": "NoSchedule"}]})
    scheduler = bare.start_proa()
    bare.add_pod("foreign", schedulerName="another")
    bare.add_pod("gated", schedulingGates=[{"name": "example.com/gate"}])
    bare.add_pod("claims", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])
    pod = bare.add_pod("p")
    assert "`resourceClaims`" in bare.waiting("claims")
    assert "untolerated taint" in eventually(lambda: reasons(bare, pod))["FailedScheduling"]
    assert 'scheduler_pending_pods{queue="gated"} 1' in scheduler.metrics()

    bare("PATCH", f"{NODES}/a", {"spec": {"taints": None}})
    said = eventually(lambda: reasons(bare, pod).get("Scheduled"))
    assert said == "Successfully assigned default/p to a"
    assert bare.outcome("foreign") == ("", "") and not bare.outcome("gated")[0]
    bare("PATCH", f"{PODS}/gated", {"spec": {"schedulingGates": None}})
    assert bare.bound("gated") == "a"


def test_a_pod_is_woken_by_the_pod_and_the_claim_that_it_needs(bare):
    bare.add_node("a")
    bare.start_proa()
    term = {
        "labelSelector": {"matchLabels": {"app": "db"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    bare.add_pod("near", affinity=near)
    bare.add_pod(
        "db", {"app": "db"}, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]
    )
    assert "pod affinity" in bare.waiting("near")
    assert '"c" not found' in bare.waiting("db")
    size, shared = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
    bare.create(
        "/api/v1/persistentvolumes",
        "v",
        spec=shared | {"capacity": size, "hostPath": {"path": "/none"}},
    )
    bare.create(
        "/api/v1/namespaces/default/persistentvolumeclaims",
        "c",
        spec=shared | {"resources": {"requests": size}},
    )
    assert bare.bound("db") == bare.bound("near") == "a"


def test_one_scheduler_leads_under_a_lease_of_its_own(bare):
    bare.add_node("a")
    election = {"leaseDuration": "3s", "renewDeadline": "2s", "retryPeriod": "300ms"}

    def holder():
        found = bare("GET", f"{LEASES}?fieldSelector=metadata.name=proa-scheduler")["items"]
        return found and found[0]["spec"].get("holderIdentity")

    def placed(scheduler):
        return 'attempts_total{result="scheduled",profile="proa"} 1' in scheduler.metrics()

    first = bare.start_proa(leaderElection=election)
    leader = eventually(holder)
    second = bare.start_proa(leaderElection=election)
    bare.add_pod("one", cpu="3")
    eventually(lambda: placed(first))
    assert not placed(second)

    first.send_signal(signal.SIGSTOP)
    bare.add_pod("large", cpu="2")
    bare.add_pod("two")
    eventually(lambda: placed(second))
    assert holder() != leader and "Insufficient cpu" in bare.waiting("large")
    first.send_signal(signal.SIGCONT)
    assert first.wait(60) == 1 and "has taken the Lease" in first.log.read_text()
    second.terminate()
    assert second.wait(60) == 0 and not holder()


def test_the_example_adds_a_plugin(bare, proa):
    require(SPOT.exists(), f"{SPOT} is not built")
    bare.add_node("cheap", {"example.com/spot": "yes"})
    bare.add_node("steady")
    profile = {
        "schedulerName": "proa",
        "plugins": {"multiPoint": {"enabled": [{"name": "Spot", "weight": 5}]}},
    }
    profile["pluginConfig"] = [{"name": "Spot", "args": {"label": "example.com/spot"}}]
    scheduler = bare.start_proa([SPOT], profiles=[profile])
    for index in range(2):
        bare.add_pod(f"short-{index}")
        assert bare.bound(f"short-{index}") == "cheap"
    bare.add_pod("long", {"long-running": "yes"})
    assert bare.bound("long") == "steady"

    (proa.work / "metrics.txt").write_text(scheduler.metrics())
    rows = {
        row[1]: row[2:]
        for row in map(str.split, proa("plugins", "metrics.txt").stdout.splitlines())
    }
    assert rows["Spot"] == ["-", "6", "-", "4", "yes"]
    assert rows["NodePorts"] == ["0", "0", "-", "-", "never"]
    refused = proa("scheduler", "--config", proa.write(HEAD | {"profiles": [profile]}), code=2)
    assert "there is no plugin `Spot`" in refused.stderr


def test_why_explains_a_pod_of_any_scheduler(bare, proa):
    bare.add_node("busy")
    bare.add_node("small", cpu="1")
    bare.add_node("tainted", spec={"taints": [{"key": "team", "effect": "NoSchedule"}]}, cpu="1")
    bare.add_pod("holder", cpu="3", nodeName="busy")
    bare.add_pod("p", cpu="2", schedulerName="default-scheduler")
    proa.env["KUBECONFIG"] = str(bare.kubeconfig)
    told = " ".join(proa("--context", "test", "why", "p").stdout.split())
    assert "NodeResourcesFit Insufficient cpu busy, small" in told
    assert "TaintToleration node(s) had untolerated taint(s) tainted" in told
    assert "cpu 3 pod/holder" in told
    assert "To fit on busy: ask for at most 1 of cpu, or free 1 more." in told
