"""Deploys models, calls them, and builds the manifests and environments that tests give proa."""

import collections
import contextlib
import http.client
import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from harness import PROJECT, eventually, require

SOURCES = PROJECT / "tests/serving"
SERVICE_LABEL = "serving.kserve.io/inferenceservice"
# Every process that a test's proa starts inherits this variable.
MARK = "SERVING_TEST"
SMALL = {"requests": {"cpu": "10m", "memory": "256Mi"}}
ONE_ROW = {"instances": [[1]]}
P4 = {
    "name": "NVIDIA P4",
    "values": ["None", "1", "2"],
    "resource_type": "nvidia.com/gpu",
    "node_selector": {"accelerator": "p4"},
    "tolerations": [{"key": "p4", "operator": "Equal", "value": "on", "effect": "NoSchedule"}],
    "min_monthly_cost_per_gpu": 100,
    "max_monthly_cost_per_gpu": 300,
}


def python_with(name):
    variable = f"PROA_{name.upper()}_PYTHON"
    require(os.environ.get(variable), f"{variable} names no Python with requirements-{name}.txt")
    return Path(os.environ[variable]).absolute()


def train(folder):
    subprocess.run([python_with("serving"), SOURCES / "train.py", folder], check=True)


def numbers(nested):
    """A column is the same to these tests, whether or not each value has a list of its own."""
    return [value[0] if isinstance(value, list) else value for value in nested]


class Trained:
    """The models of tests/serving/train.py, and what their own libraries predict."""

    def __init__(self, folder):
        self.folder = folder
        facts = json.loads((folder / "expected.json").read_text())
        self.rows, self.predictions = facts["rows"], facts["predictions"]
        self.request = {"instances": self.rows[:3]}

    def __getitem__(self, name):
        return self.folder / name

    def expected(self, name, count=3):
        return pytest.approx(self.predictions[name][:count], rel=1e-5)

    def author(self, answer):
        """The model that gave this answer to `request`."""
        got = numbers(answer["predictions"])
        (name,) = (name for name in self.predictions if got == self.expected(name))
        return name

    def table(self, path):
        header = [f"f{n}" for n in range(len(self.rows[0]))]
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *self.rows]))
        return path


class Client:
    """One connection that is kept open, and never tries a request twice."""

    def __init__(self, url):
        parts = urlsplit(url)
        self.connection = http.client.HTTPConnection(parts.netloc, timeout=90)
        self.path = parts.path + (f"?{parts.query}" if parts.query else "")

    def __call__(self, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        method = method or ("POST" if data else "GET")
        self.connection.request(method, self.path, data, {"Content-Type": "application/json"})
        response = self.connection.getresponse()
        return response.status, response.read().decode()

    def close(self):
        self.connection.close()


def call(url, body=None, method=None):
    """The status and text of the answer."""
    with contextlib.closing(Client(url)) as client:
        return client(body, method)


def ask(url, body=None, method=None, status=200):
    got, text = call(url, body, method)
    assert got == status, text
    return json.loads(text)


def tag_of(answer):
    """Which tests/serving/predictor.py gave this answer."""
    return answer["predictions"][0]


def tally(url, count, body=ONE_ROW, author=tag_of):
    """How many of so many requests each model answered."""
    with contextlib.closing(Client(url)) as client:
        answers = [client(body) for _ in range(count)]
    assert {status for status, _ in answers} == {200}
    return collections.Counter(author(json.loads(text)) for _, text in answers)


class Load:
    """Steady requests on two connections, of which none may fail."""

    def __init__(self, url, body=ONE_ROW, author=tag_of):
        self.url, self.body, self.author = url, body, author
        self.authors, self.failures, self.done = [], [], threading.Event()
        self.threads = [threading.Thread(target=self.send) for _ in range(2)]

    def send(self):
        with contextlib.closing(Client(self.url)) as client:
            while not self.done.wait(0.01):
                try:
                    status, text = client(self.body)
                    assert status == 200, f"{status}: {text}"
                    self.authors.append(self.author(json.loads(text)))
                except Exception as error:
                    self.failures.append(f"{time.strftime('%X')} {error!r}")
                    client.close()

    def comes_from(self, author, count=20):
        """Waits until so many new answers in a row are this model's."""
        start = len(self.authors)
        eventually(lambda: self.failures or self.authors[start:][-count:] == [author] * count)
        assert not self.failures, self.failures

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *error):
        self.done.set()
        for thread in self.threads:
            thread.join()
        assert not self.failures, self.failures


def environment(name="here", is_default=True, **keys):
    """An entry of an environments file."""
    each = {"min_replica": 1, "max_replica": 1, "cpu_request": "10m", "memory_request": "256Mi"}
    job = {"executor_replica": 3, "driver_cpu_request": "10m", "driver_memory_request": "128Mi"}
    job |= {"executor_cpu_request": "20m", "executor_memory_request": "256Mi"}
    return {
        "name": name,
        "cluster": "test",
        "region": "north",
        "is_default": is_default,
        "is_prediction_job_enabled": is_default,
        "is_default_prediction_job": is_default,
        "deployment_timeout": "90s",
        "namespace_timeout": "1m",
        "max_cpu": "8",
        "max_memory": "8Gi",
        "max_allowed_replica": 10,
        "default_deployment_config": each,
        "default_transformer_config": dict(each),
        "default_prediction_job_config": job,
    } | keys


def service(predictor, name="s", annotations=None, **spec):
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {"predictor": predictor} | spec,
    }


def stored(uri, kind="xgboost", **more):
    model = {"modelFormat": {"name": kind}, "storageUri": str(uri), "resources": SMALL}
    return {"model": model} | more


def script(name, **variables):
    """A component that runs a file of tests/serving."""
    container = {"name": "kserve-container", "image": "python:3.11", "resources": SMALL}
    container["command"] = ["python3", str(SOURCES / name)]
    container["env"] = [{"name": key, "value": str(value)} for key, value in variables.items()]
    return {"containers": [container]}


def pods_of(name, component="predictor"):
    """The arguments of a `get`."""
    return "pods", "-l", f"{SERVICE_LABEL}={name},component={component}"


def is_ready(found):
    conditions = found.get("status", {}).get("conditions", [])
    return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)


def variables_of(pod):
    return {one["name"]: one.get("value") for one in pod["spec"]["containers"][0].get("env", [])}


def has_ended(pod):
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


class Serving:
    """A local proa on a machine that claims to be large, so that every replica fits."""

    def __init__(self, proa):
        self.proa = proa
        proa.env[MARK] = str(proa.root)
        self.use_python("serving")
        self.configure(environment())

    def use_python(self, name):
        """Before the engine starts, so that no replica installs anything."""
        self.proa.env["PATH"] = f"{python_with(name).parent}:{self.proa.env['PATH']}"

    def configure(self, *environments, settings=""):
        """Before the engine starts."""
        path = self.proa.root / "environments.yaml"
        path.write_text(yaml.safe_dump(list(environments)))
        node = '[node]\ncpu = 64\nmemory = "256Gi"\n'
        self.proa.configure(f"{node}[serving]\nenvironments = {json.dumps(str(path))}\n{settings}")

    def run(self, manifest):
        """The URL of a service, once it is ready."""
        return self.proa("run", self.proa.write(manifest)).stdout.strip()

    def model(self, *args, **options):
        return self.proa("model", *args, **options)

    def register_predictor(self, name):
        """A new version that is tests/serving/predictor.py."""
        flags = ["--type", "custom", "--image", "python:3.11", "--command", "python3"]
        file = SOURCES / "predictor.py"
        return self.model("register", file, "--name", name, *flags, "--args", file).stdout.strip()

    def deploy(self, *args):
        return self.model("deploy", *args).stdout.strip() + ":predict"

    def traffic(self, *args):
        return self.model("traffic", *args).stdout.strip() + "/v1/predict"

    def api(self, path, body=None, **options):
        """Merlin's REST API."""
        return ask(f"{self.proa('url').stdout.strip()}/v1{path}", body, **options)

    def version_path(self, model, version=1):
        (project,) = self.api("/projects?name=default")
        (found,) = self.api(f"/projects/{project['id']}/models?name={model}")
        return f"/models/{found['id']}/versions/{version}"

    def only_pod(self, name, component="predictor"):
        """A service's one replica, once those of older revisions are gone."""
        (pod,) = eventually(
            lambda: len(pods := self.proa.get(*pods_of(name, component))) == 1 and pods
        )
        return pod

    def processes(self, *commands):
        """The IDs of this test's processes that run one of these commands of proa's, or of all."""
        mark, found = f"{MARK}={self.proa.root}".encode(), []
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (folder / "environ").read_bytes().split(b"\0"):
                    words = os.fsdecode((folder / "cmdline").read_bytes()).split("\0")
                    if not commands or set(words[1:2]) & set(commands):
                        found.append(int(folder.name))
        return found

    def take_down(self):
        for kind in "predictionjobs", "modelendpoints", "inferenceservices":
            for space in {one["metadata"]["namespace"] for one in self.proa.get(kind, "-A")}:
                self.proa("delete", kind, "--all", "-n", space)
        eventually(lambda: all(map(has_ended, self.proa.get("pods", "-A"))))
        self.proa("stop")

    def close(self):
        """Gateways and replicas outlive the engine, so they must go with their objects."""
        for process in self.proa.processes:
            process.kill()
            process.wait()
        try:
            if (self.proa.home / "objects.db").exists():
                self.take_down()
            eventually(lambda: not self.processes(), seconds=30)
        finally:
            for pid in self.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
