"""The real kube-scheduler and proa judge the same Pods on the same cluster.

kube-scheduler may only read, so it changes nothing, and its log tells what it would have done. Then
proa places the Pod's twin, and that is the cluster for the next.
"""

import json
import os
import re
import subprocess
from collections import Counter

import pytest
import yaml
from bare import HEAD, PODS, dumps, evaluations, free_port
from harness import eventually
from seeded import CLAIMS, GPU, Seeded

RBAC = "/apis/rbac.authorization.k8s.io/v1"
SHAPE = [{"utilization": 0, "score": 2}, {"utilization": 60, "score": 10}]
RESOURCES = [{"name": "cpu", "weight": 3}, {"name": "memory"}, {"name": GPU, "weight": 5}]
TUNED = {
    "plugins": {
        "multiPoint": {"enabled": [{"name": "ImageLocality", "weight": 4}]},
        "filter": {"enabled": [{"name": "NodeResourcesFit"}]},
        "score": {"disabled": [{"name": "TaintToleration"}]},
    },
    "pluginConfig": [
        {"name": "InterPodAffinity", "args": {"hardPodAffinityWeight": 30}},
        {
            "name": "NodeResourcesFit",
            "args": {
                "scoringStrategy": {
                    "type": "RequestedToCapacityRatio",
                    "resources": RESOURCES,
                    "requestedToCapacityRatio": {"shape": SHAPE},
                }
            },
        },
    ],
}
PACKED = {"scoringStrategy": {"type": "MostAllocated"}}
PROFILES = [{}, TUNED, {"pluginConfig": [{"name": "NodeResourcesFit", "args": PACKED}]}]
# More seeds look further.
SEEDS = int(os.environ.get("PROA_SEEDS", len(PROFILES)))


def reader(bare):
    """A kubeconfig that may change nothing."""
    accounts = "/api/v1/namespaces/default/serviceaccounts"
    bare.create(accounts, "reader")
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    bare.create(f"{RBAC}/clusterroles", "reader", rules=[rule])
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "reader"}
    subject = {"kind": "ServiceAccount", "name": "reader", "namespace": "default"}
    bare.create(f"{RBAC}/clusterrolebindings", "reader", roleRef=role, subjects=[subject])
    config = yaml.safe_load(bare.kubeconfig.read_text())
    token = bare("POST", f"{accounts}/reader/token", {"spec": {}})["status"]["token"]
    config["users"][0]["user"] = {"token": token}
    return bare.write("reader.kubeconfig", config)


def start_both(bare, profile):
    """proa reads the whole configuration that kube-scheduler makes of the profile."""
    config = HEAD | {"profiles": [profile], "leaderElection": {"leaderElect": False}}
    config |= {"clientConnection": {"kubeconfig": str(reader(bare)), "qps": 1000, "burst": 1000}}
    port, pki = free_port(), bare.folder / "pki"
    # Each Pod gets one attempt.
    patient = config | {"podInitialBackoffSeconds": 900, "podMaxBackoffSeconds": 900}
    command = ["kube-scheduler", "--config", bare.write("kube.yaml", patient), "--v=4"]
    command += ["--vmodule=schedule_one=10", "--bind-address=127.0.0.1", f"--secure-port={port}"]
    command += ["--tls-cert-file", pki / "server.crt", "--tls-private-key-file", pki / "server.key"]
    command += ["--authorization-always-allow-paths=/metrics,/readyz"]
    command += ["--feature-gates=SchedulerPopFromBackoffQ=false"]
    dump = [*command, "--write-config-to", bare.scratch / "whole.yaml"]
    subprocess.run(dump, check=True, capture_output=True)
    theirs = bare.once_ready(bare.start(*command), f"https://127.0.0.1:{port}")
    whole = yaml.safe_load((bare.scratch / "whole.yaml").read_text())
    whole["profiles"][0]["schedulerName"] = "proa"
    whole |= {"podInitialBackoffSeconds": 1}
    return theirs, bare.start_proa(**whole)


class Verdict:
    """What kube-scheduler logs of a Pod's first attempt."""

    def __init__(self, log, name):
        self.text, about = "", f'="default/{name}"'
        ending = re.compile(rf'"(Unable to schedule pod|Error scheduling pod).*{about}.*\n')

        def has_ended():
            self.text += log.read()
            return ending.search(self.text)

        ended = eventually(has_ended)
        self.lines = [line for line in self.text.splitlines() if about in line]
        scores = self.find(r'final score for pod.* node="(.*?)" score=(\d+)')
        scores = {node: int(score) for node, score in scores}
        self.scores = scores or dict.fromkeys(
            self.find(r'(?:bind pod to node|AssumePodVolumes)".* node="(.*?)"'), 0
        )
        self.message = json.loads(re.search(r'err=(".*?[^\\]")', ended[0])[1])
        self.fits = ended[1].startswith("Error")
        # DynamicResources fails at PostFilter where an earlier PreFilter has stopped the attempt.
        self.is_cut_short = self.message.endswith(". not found")
        self.preempts = not (self.fits or self.is_cut_short or "preemption:" in self.message)
        if self.preempts:
            started = re.compile(rf'Start the preemption.*{about} node="(.*?)" numVictims=(\d+)')
            found = eventually(lambda: has_ended() and started.search(self.text))
            self.room = found[1], int(found[2])

    def find(self, pattern):
        return [found for line in self.lines for found in re.findall(pattern, line)]

    def best(self):
        return {node for node, score in self.scores.items() if score == max(self.scores.values())}


def counted(scheduler, act):
    before = Counter(evaluations(scheduler.metrics()))
    result = act()
    return result, Counter(evaluations(scheduler.metrics())) - before


def count_pods(bare):
    return len(bare("GET", PODS)["items"])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_proa_decides_as_kube_scheduler_does(bare, seed):
    seeded, seen = Seeded(seed), Counter()
    seeded.furnish(bare, nodes=[12, 8, 40][seed % 3])
    for claim in seeded.prebound:
        eventually(
            lambda claim=claim: bare("GET", f"{CLAIMS}/{claim}")["status"]["phase"] == "Bound"
        )
    theirs, ours = start_both(bare, PROFILES[seed % len(PROFILES)])
    assert evaluations(ours.metrics()).keys() == evaluations(theirs.metrics()).keys()
    with theirs.log.open() as log:
        for index in range(70):
            seen[compare(bare, (theirs, ours), log, index, *seeded.pod())] += 1
    print(seen)
    assert seen["scored"] >= 15 and seen["refused"] >= 5, seen


def compare(bare, schedulers, log, index, labels, spec):
    name, case = f"p{index}", f"Pod {index}: {dumps(labels)} {dumps(spec)}"

    def ask_theirs():
        bare.add_pod(f"k{index}", labels, **spec, schedulerName="default-scheduler")
        return Verdict(log, f"k{index}")

    def ask_ours():
        bare.add_pod(name, labels, **spec)
        return (
            bare.bound(name)
            if verdict.preempts
            else eventually(lambda: "".join(bare.outcome(name)))
        )

    verdict, their_calls = counted(schedulers[0], ask_theirs)
    bare("DELETE", f"{PODS}/k{index}")
    before = count_pods(bare) if verdict.preempts else None
    outcome, our_calls = counted(schedulers[1], ask_ours)
    if verdict.fits:
        assert outcome in verdict.best(), f"{verdict.scores} {case}"
        assert our_calls == their_calls, case
    elif verdict.preempts:
        assert (outcome, before + 1 - count_pods(bare)) == verdict.room, case
    else:
        if verdict.is_cut_short:
            outcome = outcome.partition("preemption:")[0] + "not found"
        assert outcome == verdict.message.replace("no new claims to deallocate, ", ""), case
        bare("DELETE", f"{PODS}/{name}")
        return "refused"
    # Start times settle ties between victims.
    started = f"2020-01-01T00:{index // 60:02}:{index % 60:02}Z"
    bare("PATCH", f"{PODS}/{name}/status", {"status": {"startTime": started}})
    return "preempted" if verdict.preempts else "scored" if len(verdict.scores) > 1 else "forced"
