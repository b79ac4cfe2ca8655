"""The chart's scheduler, beside the cluster's own, with a real kubelet."""

import json

import pytest
from harness import observed, pod_of
from kubernetes.utils import parse_quantity
from pipeline_harness import claim, workflow
from test_pipelines import shell
from testbed import PATIENCE, manifest, until

GROUP = "scheduling.x-k8s.io/pod-group"


@pytest.fixture
def node(kubectl):
    nodes = kubectl.get("nodes")
    if len(nodes) > 1:
        pytest.skip("these tests fill the cluster's one node")
    return nodes[0]


@pytest.fixture
def share(node):
    """Resources that ask for a percentage of the node's memory."""
    memory = parse_quantity(node["status"]["allocatable"]["memory"])
    return lambda percent: {"requests": {"memory": str(int(memory) * percent // 100)}}


@pytest.fixture
def pod(cluster, kubectl):
    def make(name, resources=None, labels=None, **spec):
        container = {"name": "main", "image": cluster.images.busybox, "command": ["sleep", "600"]}
        spec |= {"containers": [container | {"resources": resources}], "schedulerName": "proa"}
        made = manifest("Pod", name, spec=spec | {"terminationGracePeriodSeconds": 1})
        made["metadata"]["labels"] = labels
        return made

    yield make
    # The next test needs the memory.
    kubectl("delete", "pods", "--all")


def phases(kubectl):
    return {one["metadata"]["name"]: one["status"]["phase"] for one in kubectl.get("pods")}


def test_a_claim_is_bound_where_its_pod_goes(kubectl, pod, node):
    name = kubectl.namespace
    delayed = {
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    wanted = claim("data")
    wanted["spec"]["storageClassName"] = name

    def volume(suffix, host):
        term = {"key": "kubernetes.io/hostname", "operator": "In", "values": [host]}
        spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}}}
        spec |= {"hostPath": {"path": f"/var/lib/{name}", "type": "DirectoryOrCreate"}}
        spec |= {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}}
        return manifest(
            "PersistentVolume", f"{name}-{suffix}", spec=spec | {"storageClassName": name}
        )

    mounted = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    try:
        kubectl.apply(
            manifest("StorageClass", name, "storage.k8s.io/v1", **delayed),
            volume("far", "elsewhere"),
            wanted,
            pod("p", volumes=mounted),
        )
        until(
            lambda: (
                "didn't find available persistent volumes" in kubectl("describe", "pod", "p").stdout
            )
        )
        kubectl.apply(volume("near", node["metadata"]["labels"]["kubernetes.io/hostname"]))
        until(lambda: phases(kubectl) == {"p": "Running"})
        assert kubectl.get("pvc", "data")["spec"]["volumeName"] == f"{name}-near"
    finally:
        kubectl(
            "delete",
            f"storageclass/{name}",
            f"pv/{name}-far",
            f"pv/{name}-near",
            "--wait=false",
            code=None,
        )


def test_a_gang_waits_whole_and_then_gives_way(kubectl, remote, pod, share):
    kubectl.apply(pod("holder", share(50)))
    until(lambda: phases(kubectl) == {"holder": "Running"})
    members = [pod(f"member-{index}", share(30), {GROUP: "gang"}) for index in range(2)]
    kubectl.apply(
        manifest("PodGroup", "gang", "scheduling.x-k8s.io/v1alpha1", spec={"minMember": 2}),
        *members,
    )
    told = until(
        lambda: "does not fit whole" in (text := remote("why", "member-1").stdout) and text
    )
    assert "1 would fit" in told and "pod/holder" in told
    assert not any("nodeName" in kubectl.get("pod", f"member-{n}")["spec"] for n in range(2))
    kubectl("delete", "pod", "holder")
    until(lambda: list(phases(kubectl).values()) == ["Running"] * 2)

    try:
        urgent = manifest("PriorityClass", kubectl.namespace, "scheduling.k8s.io/v1", value=100)
        kubectl.apply(urgent)
        until(
            lambda: (
                not kubectl.apply(
                    pod("urgent", share(50), priorityClassName=kubectl.namespace), code=None
                ).returncode
            )
        )
        until(lambda: phases(kubectl).get("urgent") == "Running")
    finally:
        kubectl("delete", "priorityclass", kubectl.namespace)
    assert len(phases(kubectl)) == 2
    until(lambda: kubectl.get("events", "--field-selector=reason=Preempted"))
    assert "Coscheduling" in remote.start("plugins").communicate()[0]


@pytest.mark.parametrize("kind", ["trial", "step"])
def test_a_pod_that_loses_a_race_costs_no_retry(
    kind, cluster, kubectl, remote, experiment, pod, node, share
):
    kubectl.apply(pod("winner", share(60)))
    until(lambda: phases(kubectl) == {"winner": "Running"})
    if kind == "trial":
        work = experiment("echo loss=1", maxFailedTrialCount=0)
        pod_of(work)["containers"][0]["resources"] = share(60)
    else:
        work = workflow(shell(cluster, "only", "true"))
        work["spec"]["templates"][0]["container"]["resources"] = share(60)
    run = remote.start("run", remote.write(work), "-o", "json")

    def waiting():
        return {
            one["metadata"]["uid"]: one["metadata"]["name"]
            for one in kubectl.get("pods", "--field-selector=spec.nodeName=")
        }

    # As a scheduler would that has not yet seen the winner.
    ((loser, name),) = until(waiting).items()
    binding = manifest("Binding", name, target={"name": node["metadata"]["name"]})
    kubectl("create", "-f", "-", input=json.dumps(binding))
    until(lambda: waiting().keys() - {loser})
    assert kubectl.get("events", "--field-selector=reason=OutOfmemory")
    kubectl("delete", "pod", "winner")
    out, err = run.communicate(timeout=PATIENCE)
    assert run.returncode == 0, err
    if kind == "trial":
        assert observed(json.loads(out))["latest"] == "1" and len(kubectl.get("trials")) == 1
