"""The dependency rules of ARCHITECTURE.md."""

import json
import subprocess

from harness import PROJECT

LAYERS = [
    {"proa-api", "proa-shim", "proa-sqlite", "proa-trees"},
    {"proa-search", "proa-placement", "proa-control", "proa-records", "proa-apiserver"}
    | {"proa-launcher", "proa-dag", "proa-artifacts", "proa-predict"},
    {"proa-tuning", "proa-pipelines", "proa-scheduler", "proa-node", "proa-serving"}
    | {"proa-registry", "proa-modelserver", "proa-gateway", "proa-batch"},
    {"proa-cluster"},
    {"proa"},
]
WITHOUT_A_RUNTIME = {"proa-api", "proa-shim", "proa-launcher", "proa-search", "proa-placement"}
WITHOUT_A_RUNTIME |= {"proa-dag", "proa-trees"}


def dependencies():
    command = ["cargo", "metadata", "--format-version=1", "--no-deps"]
    packages = json.loads(subprocess.check_output(command, cwd=PROJECT))["packages"]
    return {p["name"]: {d["name"] for d in p["dependencies"] if not d["kind"]} for p in packages}


def test_dependencies_point_down():
    found = dependencies()
    assert set(found) == set().union(*LAYERS)
    for height, layer in enumerate(LAYERS):
        for crate in layer:
            assert found[crate] & set(found) <= set().union(*LAYERS[:height]), crate


def test_pure_crates_have_no_runtime():
    found = dependencies()
    for crate in WITHOUT_A_RUNTIME:
        assert not found[crate] & {"tokio", "kube", "rusqlite", "proa-sqlite"}, crate
