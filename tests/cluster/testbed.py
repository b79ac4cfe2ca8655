"""A cluster with proa's chart, and the ways in which a user reaches it."""

import hashlib
import json
import re
import subprocess
import time

from harness import PROJECT, Proa
from serving_harness import P4, environment

CHART = PROJECT / "deploy/helm/proa"
RELEASE = "proa"
# Not `kubeflow`, so that Katib's address is shown to work from elsewhere.
SYSTEM = "proa-test"
RECORDS = "proa-test-records"
# Seconds. Beside the other tests on two cores, a Pod may get a tenth of one.
PATIENCE = 300
SPREAD = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname"}
SPREAD |= {"whenUnsatisfiable": "ScheduleAnyway"}
POLICY = {
    "deployment_timeout": "5m",
    "topology_spread_constraints": [SPREAD],
    "pod_disruption_budget": {"enabled": True, "max_unavailable_percentage": 10},
}
ENVIRONMENTS = [
    environment("main", **POLICY),
    environment("hasty", is_default=False, deployment_timeout="20s", gpus=[P4]),
]


def until(probe, seconds=PATIENCE):
    """The first true value of a probe that asks the cluster, and so is asked less often."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.3)
    return value


def own_lines(log):
    """A trial's log without the line that the launcher adds when proa is slow to answer."""
    return re.sub(r"(?m)^proa-launcher: waiting up to .*\n", "", log)


class Kubectl:
    """kubectl, on one context and in one namespace."""

    def __init__(self, context, namespace):
        self.context, self.namespace = context, namespace

    def command(self, *args):
        return ["kubectl", "--context", self.context, "--namespace", self.namespace, *args]

    def __call__(self, *args, code=0, input=None, timeout=PATIENCE):
        options = dict(input=input, capture_output=True, text=True, timeout=timeout)
        result = subprocess.run(self.command(*args), **options)
        assert code is None or result.returncode == code, result.stdout + result.stderr
        return result

    def apply(self, *objects, flags=(), code=0):
        text = "\n".join(map(json.dumps, objects))
        return self("apply", "-f", "-", *flags, input=text, code=code)

    def get(self, *args):
        found = json.loads(self("get", *args, "-o", "json").stdout)
        return found.get("items", found)


class User(Kubectl):
    """A new service account, with one of the cluster's roles or with only these rules."""

    def __init__(self, admin, name, role=None, rules=()):
        super().__init__(admin.context, admin.namespace)
        admin("create", "serviceaccount", name)
        if rules:
            admin.apply(manifest("Role", name, "rbac.authorization.k8s.io/v1", rules=rules))
        granted = f"--clusterrole={role}" if role else f"--role={name}"
        admin("create", "rolebinding", name, granted, f"--serviceaccount={self.namespace}:{name}")
        self.name = f"system:serviceaccount:{self.namespace}:{name}"
        self.token = admin("create", "token", name).stdout.strip()
        until(lambda: not self("get", "trials", code=None).returncode)

    def command(self, *args):
        return super().command("--as", self.name, *args)


class Cluster:
    def __init__(self, context, images, folder):
        """`folder` is that of a cluster from scripts/test-cluster, and None for any other."""
        self.context, self.images, self.folder = context, images, folder
        self.system = Kubectl(context, SYSTEM)

    def helm(self, *args):
        command = ["helm", "--kube-context", self.context, "--namespace", SYSTEM, *args]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stdout + result.stderr + self.report()
        return result.stdout

    def install(self, *flags):
        serving = {"environments": ENVIRONMENTS, "pythonImage": self.images.kfp}
        serving["settings"] = {"scale_window": "6s", "cpu_limit_factor": 100}
        flags = ["--set-json", f"serving={json.dumps(serving)}", *flags]
        flags = ["--set", "scheduler.enabled=true,scheduler.ownPods=false", *flags]
        if not self.folder:
            return self.upgrade(flags)
        # Several runs of pytest share the test cluster, and each would wait for Helm in turn.
        chart = [file.read_bytes() for file in sorted(CHART.rglob("*")) if file.is_file()]
        wanted = hashlib.sha256(repr((chart, self.images, flags)).encode()).hexdigest()
        installed = self.folder / "node/installed"
        if not installed.exists() or installed.read_text() != wanted:
            installed.unlink(missing_ok=True)
            self.upgrade(flags)
            installed.write_text(wanted)

    def upgrade(self, flags):
        self.system.apply(manifest("Namespace", SYSTEM))
        repository, _, tag = self.images.proa.rpartition(":")
        values = f"image.repository={repository},image.tag={tag}"
        if self.folder:
            self.make_volume()
            values += f",persistence.existingClaim={RECORDS}"
        self.helm("upgrade", "--install", RELEASE, CHART, "--set-string", values, *flags, "--wait")

    def make_volume(self):
        """The test cluster has no provisioner, and `fsGroup` does not apply to a hostPath."""
        folder = self.folder / "node/lib" / RECORDS
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
        size, shared = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
        volume = shared | {"capacity": size, "hostPath": {"path": f"/var/lib/{RECORDS}"}}
        claim = shared | {"resources": {"requests": size}, "volumeName": RECORDS}
        # Bound from both sides, they do not wait for the binder's next round.
        volume["claimRef"] = {"namespace": SYSTEM, "name": RECORDS}
        self.system.apply(
            manifest("PersistentVolume", RECORDS, spec=volume),
            manifest("PersistentVolumeClaim", RECORDS, spec=claim),
        )

    def uninstall(self):
        if self.folder:
            (self.folder / "node/installed").unlink(missing_ok=True)
        self.helm("uninstall", RELEASE, "--ignore-not-found", "--wait")
        self.system("delete", "namespace", SYSTEM, "--wait=false")

    def scale(self, replicas):
        """Takes proa's Pod away, or brings a new one and waits until it serves."""
        self.system("scale", "deployment", "--all", f"--replicas={replicas}")
        if replicas:
            self.system("rollout", "status", "deployment", "--timeout=120s")
        else:
            until(lambda: not self.system.get("pods"))

    def report(self):
        """What tells why a test failed."""
        commands = [("get", "pods,events"), ("logs", f"deployment/{RELEASE}", "--tail=60")]
        results = [self.system(*command, code=None) for command in commands]
        return "\n".join(result.stdout + result.stderr for result in results)


class Remote(Proa):
    """`proa --context`, with a kubeconfig whose context names the test's namespace."""

    is_remote = True

    def __init__(self, root, kubectl):
        root.mkdir()
        super().__init__(root)
        self.context = kubectl.context
        config = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json").stdout)
        config["contexts"][0]["context"]["namespace"] = kubectl.namespace
        path = root / "kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        self.env["KUBECONFIG"] = str(path)

    def start(self, *args, **options):
        return super().start("--context", self.context, *args, **options)

    def __call__(self, *args, timeout=PATIENCE, **options):
        return super().__call__(*args, timeout=timeout, **options)

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()
        self.kubeconfig().unlink()
        assert not (self.home / "objects.db").exists(), "a local engine was started"


def manifest(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}
