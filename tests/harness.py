"""Runs proa in isolation, and builds the manifests that tests give it."""

import contextlib
import csv
import fcntl
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
import yaml

PROJECT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("PROA", PROJECT / "target/debug/proa")).resolve()
TRIAL_LABEL = "katib.kubeflow.org/trial"
EXPERIMENT_LABEL = "katib.kubeflow.org/experiment"


def require(condition, what_is_missing):
    """Leaves a test out, and says why. CI leaves nothing out."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(what_is_missing)


def torch_python():
    """A Python that has PyTorch, TensorBoard and Prometheus' client."""
    path = os.environ.get("PROA_TORCH_PYTHON", "")
    require(os.path.isfile(path), "PROA_TORCH_PYTHON names no Python; micromamba installs it")
    return path


def eventually(probe, seconds=60):
    """The first true value of `probe`."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.02)
    return value


def made_once(tmp_path_factory, name, make):
    """A folder that `make` has filled, which all of a run's workers share."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            unfinished = tmp_path_factory.mktemp(f"{name}-")
            make(unfinished)
            unfinished.rename(folder)
    return folder


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Proa:
    is_remote = False

    def __init__(self, root, binary=BINARY, user=None):
        self.root, self.binary, self.user = root, binary, user
        self.home, self.work = root / "home", root / "work"
        self.work.mkdir()
        self.env = {**os.environ, "PROA_HOME": str(self.home), "no_proxy": "*"}
        self.env.pop("KUBECONFIG", None)
        self.processes = []

    def spawn(self, command, **options):
        defaults = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        defaults.update(cwd=self.work, env=self.env, text=True, user=self.user, group=self.user)
        process = subprocess.Popen([str(word) for word in command], **defaults | options)
        self.processes.append(process)
        return process

    def start(self, *args, **options):
        return self.spawn([self.binary, *args], **options)

    def __call__(self, *args, code=0, timeout=120, **options):
        process = self.start(*args, **options)
        out, err = process.communicate(timeout=timeout)
        assert code is None or process.returncode == code, out + err
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    def write(self, *objects, name="manifest.yaml"):
        (self.work / name).write_text(yaml.safe_dump_all(objects, sort_keys=False))
        return name

    def run(self, *objects, code=0):
        """Runs manifests to their end, and gives the final object."""
        return json.loads(self("run", self.write(*objects), "-o", "json", code=code).stdout)

    def get(self, *args):
        found = json.loads(self("get", *args, "-o", "json").stdout)
        return found.get("items", found)

    def lines(self, name):
        """What trials have written to a file in the working folder."""
        path = self.work / name
        return path.read_text().splitlines() if path.exists() else []

    def configure(self, text):
        self.home.mkdir(exist_ok=True)
        (self.home / "proa.toml").write_text(text)

    def kubeconfig(self):
        path = self.root / "kubeconfig"
        if not path.exists():
            path.write_text(self("kubeconfig").stdout)
        return path

    def metric(self, name):
        """The series of one Prometheus metric, by their labels."""
        series = re.findall(rf"^{name}\{{(.*)\}} (\S+)$", self("metrics").stdout, re.M)
        return {tuple(re.findall('"(.*?)"', labels)): float(value) for labels, value in series}

    def engine_pid(self):
        """The process that holds this state directory, if one does."""
        with contextlib.suppress(OSError, ValueError):
            pid = int((self.home / "engine.lock").read_text())
            if is_alive(pid) and Path(f"/proc/{pid}/exe").resolve() == self.binary:
                return pid
        return None

    def kill_engine(self):
        pid = eventually(self.engine_pid)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not is_alive(pid))

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()
        try:
            if (self.home / "objects.db").exists():
                for kind in "schedules", "runs", "experiments", "trials", "jobs", "pods":
                    spaces = {item["metadata"]["namespace"] for item in self.get(kind, "-A")}
                    for namespace in spaces:
                        self("delete", kind, "--all", "-n", namespace)
        finally:
            self("stop")


def job(script, **spec):
    container = {"name": "main", "image": "busybox:1", "command": ["sh", "-c", script]}
    pod = {"restartPolicy": "Never", "containers": [container]}
    spec = {"backoffLimit": 0, "template": {"spec": pod}} | spec
    return {"apiVersion": "batch/v1", "kind": "Job", "spec": spec}


def named(manifest, name):
    return manifest | {"metadata": {"name": name}}


def choices(*values):
    return {"parameterType": "categorical", "feasibleSpace": {"list": [str(v) for v in values]}}


def between(low, high, kind="double", **more):
    return {"parameterType": kind, "feasibleSpace": {"min": str(low), "max": str(high), **more}}


def algorithm(name, **settings):
    pairs = [{"name": key, "value": str(value)} for key, value in settings.items()]
    return {"algorithmName": name, "algorithmSettings": pairs}


def experiment(script, x=None, name="e", algorithm="grid", job_spec=None, **spec):
    """Minimises `loss` over one parameter. `{x}` in the script is its value."""
    script = script.replace("{x}", "${trialParameters.x}") + "\n# ${trialParameters.x}"
    defaults = {
        "objective": {"type": "minimize", "objectiveMetricName": "loss"},
        "algorithm": {"algorithmName": algorithm},
        "parameters": [{"name": "x"} | (x or choices(1))],
        "trialTemplate": {
            "primaryContainerName": "main",
            "trialParameters": [{"name": "x", "reference": "x"}],
            "trialSpec": job(script, **job_spec or {}),
        },
    }
    manifest = {"apiVersion": "kubeflow.org/v1beta1", "kind": "Experiment"}
    return named(manifest, name) | {"spec": defaults | spec}


def pod_of(manifest):
    """The Pod spec inside an Experiment or a Job."""
    template = manifest["spec"].get("trialTemplate")
    return (template["trialSpec"] if template else manifest)["spec"]["template"]["spec"]


def last_condition(found):
    return (found.get("status", {}).get("conditions") or [{}])[-1]


def value_of(trial):
    return trial["spec"]["parameterAssignments"][0]["value"]


def observed(holder, metric="loss"):
    """A metric of a Trial, or of an Experiment's best trial."""
    status = holder["status"]
    metrics = status.get("currentOptimalTrial", status)["observation"]["metrics"]
    return next(found for found in metrics if found["name"] == metric)


def values_of(trial):
    return {one["name"]: one["value"] for one in trial["spec"]["parameterAssignments"]}


def curve_of(proa, trial, metric="loss"):
    rows = csv.reader(proa("metrics", trial["metadata"]["name"]).stdout.splitlines())
    return [value for _, name, value in rows if name == metric]


def add_parameter(manifest, name, space, **more):
    """One more parameter, for which `{name}` in the script stands."""
    manifest["spec"]["parameters"].append({"name": name} | space | more)
    manifest["spec"]["trialTemplate"]["trialParameters"].append({"name": name, "reference": name})
    command = pod_of(manifest)["containers"][0]["command"]
    command[-1] = command[-1].replace(f"{{{name}}}", f"${{trialParameters.{name}}}")
