"""A control plane without nodes or a scheduler, and the schedulers that tests start on it."""

import json
import re
import socket
import subprocess
import time

import requests
import yaml
from harness import BINARY, eventually

API = "https://127.0.0.1:6443"
PODS = "/api/v1/namespaces/default/pods"
NODES = "/api/v1/nodes"
HEAD = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Bare:
    def __init__(self, folder, scratch):
        self.folder, self.scratch = folder, scratch
        self.kubeconfig = folder / "admin.kubeconfig"
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = str(folder / "pki/ca.crt")
        self.session.cert = (str(folder / "pki/admin.crt"), str(folder / "pki/admin.key"))
        self.made, self.processes = [], []

    def __call__(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind}
        answer = self.session.request(method, API + path, json=body, headers=headers, timeout=60)
        assert answer.ok, answer.text
        return answer.json()

    def create(self, path, name, labels=None, **fields):
        """What it makes goes with the test."""
        if path not in self.made:
            self.made.append(path)
        metadata = {"name": name, "labels": (labels or {}) | {"test": "yes"}}
        return self("POST", path, {"metadata": metadata} | fields)

    def add_node(self, name, labels=None, spec=None, images=(), **capacity):
        status = {"capacity": {"cpu": "4", "memory": "8Gi", "pods": "20"} | capacity}
        labels = {"kubernetes.io/hostname": name} | (labels or {})
        self.create(NODES, name, labels, spec=spec or {}, status=status | {"images": images})

    def add_pod(self, name, labels=None, cpu="1", **spec):
        container = {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": cpu}}}
        plain = {"containers": [container], "schedulerName": "proa"}
        # No kubelet would end a grace period.
        plain |= {"terminationGracePeriodSeconds": 0, "automountServiceAccountToken": False}
        return self.create(PODS, name, labels, spec=plain | spec)

    def outcome(self, name):
        """The Pod's node and why it has none; one of them is empty."""
        pod = self("GET", f"{PODS}/{name}")
        unplaced = [one for one in pod["status"].get("conditions", []) if one["status"] == "False"]
        return pod["spec"].get("nodeName", ""), "".join(one["message"] for one in unplaced)

    def bound(self, name):
        return eventually(lambda: self.outcome(name)[0])

    def waiting(self, name):
        return eventually(lambda: self.outcome(name)[1])

    def start(self, *command):
        log = self.scratch / f"{len(self.processes)}.log"
        with log.open("w") as file:
            self.processes.append(subprocess.Popen(map(str, command), stdout=file, stderr=file))
        self.processes[-1].log = log
        return self.processes[-1]

    def write(self, name, content):
        (self.scratch / name).write_text(yaml.safe_dump(content))
        return self.scratch / name

    def start_proa(self, program=(BINARY, "scheduler"), **config):
        defaults = {
            "profiles": [{"schedulerName": "proa"}],
            "leaderElection": {"leaderElect": False},
        }
        config = HEAD | defaults | config
        connection = {"kubeconfig": str(self.kubeconfig), "qps": -1}
        config["clientConnection"] = config.get("clientConnection", {}) | connection
        address = f"127.0.0.1:{free_port()}"
        file = self.write("proa.yaml", config)
        process = self.start(*program, "--config", file, "--listen", address)
        return self.once_ready(process, f"http://{address}")

    def once_ready(self, process, url):
        def is_ready():
            assert process.poll() is None, process.log.read_text()
            try:
                return self.session.get(f"{url}/readyz", timeout=10).ok
            except requests.ConnectionError:
                return time.sleep(0.1)

        eventually(is_ready)
        process.metrics = lambda: self.session.get(f"{url}/metrics", timeout=10).text
        return process

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        # Claims were made after their volumes, and must go before them.
        for path in [PODS, *reversed(self.made)]:
            chosen = f"{path}?labelSelector=test"
            self("DELETE", chosen, {"gracePeriodSeconds": 0})
            eventually(lambda chosen=chosen: not self("GET", chosen)["items"])


def evaluations(metrics):
    series = re.findall(r"^scheduler_plugin_evaluation_total\{(.*)\} (\S+)$", metrics, re.M)
    named = [(dict(re.findall(r'(\w+)="(.*?)"', labels)), count) for labels, count in series]
    return {(one["extension_point"], one["plugin"]): int(float(count)) for one, count in named}


def dumps(value):
    return json.dumps(value, sort_keys=True)
