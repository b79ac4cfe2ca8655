"""Compiles pipelines with the real SDKs, runs them, and builds small Argo workflows."""

import json
import os
import subprocess
from pathlib import Path

import yaml
from harness import PROJECT, eventually, require

SOURCES = PROJECT / "tests/pipelines"
WITH_COMPONENTS = {"PYTHONPATH": str(PROJECT / "python"), "PYTHONDONTWRITEBYTECODE": "1"}
WAIT_FOR_GO = "until [ -e go ]; do sleep .02; done"
# `pid` names a grandchild, which only a signal to the whole group reaches.
SLEEP = "echo began >>log; sleep 600 & echo $! >pid; wait"


def sdk_python(generation):
    variable = f"PROA_KFP{generation[1]}_PYTHON"
    require(os.environ.get(variable), f"{variable} names no Python with kfp")
    return Path(os.environ[variable]).absolute()


def compile_all(folder):
    commands = []
    for generation in "v1", "v2":
        for source, place in (generation, generation), (f"{generation}_loop", "loop"):
            (folder / place).mkdir(exist_ok=True)
            commands.append([sdk_python(generation), SOURCES / f"{source}.py", folder / place])
    options = dict(stderr=subprocess.PIPE, text=True, env=os.environ | WITH_COMPONENTS)
    compilers = [subprocess.Popen(line, **options) for line in commands]
    for compiler in compilers:
        _, errors = compiler.communicate()
        assert compiler.returncode == 0, errors


def with_kfp(proa):
    """Puts a Python with kfp 2 first on the caller's PATH, so that no step installs it."""
    proa.env["PATH"] = f"{sdk_python('v2').parent}:{proa.env['PATH']}"


def flags(parameters):
    texts = {name: v if isinstance(v, str) else json.dumps(v) for name, v in parameters.items()}
    return [word for name, text in texts.items() for word in ("-p", f"{name}={text}")]


def name_of(found):
    return found["metadata"]["name"]


class Pipelines:
    """A pipeline is a compiled one's name, such as `v2/echo`, or a file's, or a workflow."""

    def __init__(self, proa, compiled):
        self.proa, self.compiled = proa, compiled
        with_kfp(proa)

    def file(self, pipeline):
        if isinstance(pipeline, dict):
            pipeline = self.proa.write(pipeline)
        if str(pipeline).endswith(".yaml"):
            return self.proa.work / pipeline
        return self.compiled / f"{pipeline}.yaml"

    def documents(self, pipeline):
        return list(yaml.safe_load_all(self.file(pipeline).read_text()))

    def edited(self, pipeline, old, new):
        text = self.file(pipeline).read_text()
        assert old in text
        (self.proa.work / "edited.yaml").write_text(text.replace(old, new))
        return "edited.yaml"

    def run(self, pipeline, /, *more, code=0, **parameters):
        """The final Run."""
        command = ["run", self.file(pipeline), *flags(parameters), *more, "-o", "json"]
        return json.loads(self.proa(*command, code=code).stdout)

    def start(self, pipeline, /, *more, **parameters):
        return self.run(pipeline, "--detach", *more, **parameters)

    def finish(self, run, code=0):
        return json.loads(self.proa("watch", "run", name_of(run), "-o", "json", code=code).stdout)

    def task_runs(self, run):
        return self.proa.get("taskruns", "-l", f"proa.dev/run={name_of(run)}")

    def steps(self, run):
        """Each step's status, by the last part of its path."""
        found = self.task_runs(run)
        return {one["spec"]["path"].rpartition("/")[2]: one.get("status", {}) for one in found}

    def sleeper(self):
        """The process that SLEEP started."""
        return int(eventually(lambda: self.proa.lines("pid"))[0])


def shell(name, script, **more):
    container = {"image": "busybox:1", "command": ["sh", "-ec", script]}
    return {"name": name, "container": container} | more


def dag(name, **dependencies):
    """Each task runs the template of its own name."""
    tasks = [{"name": n, "template": n, "dependencies": after} for n, after in dependencies.items()]
    return {"name": name, "dag": {"tasks": tasks}}


def workflow(*templates, **spec):
    """An Argo Workflow that begins with its first template."""
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {"generateName": "flow-"},
        "spec": {"entrypoint": templates[0]["name"], "templates": list(templates)} | spec,
    }


def resource(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | fields


def claim(name):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return resource("PersistentVolumeClaim", name, spec=spec)
