"""End-to-end tests drive the built binary, named by $PROA, as a user would."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import Proa, made_once, require
from pipeline_harness import Pipelines, compile_all
from serving_harness import Serving, Trained, train


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.fixture
def proa(tmp_path):
    """proa with a state directory and a working folder of its own."""
    instance = Proa(tmp_path)
    yield instance
    instance.close()


@pytest.fixture
def kubectl(proa):
    require(shutil.which("kubectl"), "kubectl is not on PATH")

    def start(*args, **options):
        command = ["kubectl", "--kubeconfig", proa.kubeconfig(), "--cache-dir", proa.root / "kube"]
        return proa.spawn([*command, *args], **options)

    def run(*args, code=0):
        process = start(*args)
        out, err = process.communicate(timeout=60)
        assert process.returncode == code, out + err
        return subprocess.CompletedProcess(args, code, out, err)

    run.start = start
    return run


@pytest.fixture
def browser():
    """Name it last, so that it closes before what it looks at is taken away."""
    from browser import chromium

    with chromium() as instance:
        yield instance


@pytest.fixture
def corpus():
    folder = os.environ.get("PROA_CORPUS")
    require(folder and Path(folder, "katib").is_dir(), "PROA_CORPUS names no folder with katib/")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """The folder of what the real SDKs make of tests/pipelines."""
    return made_once(tmp_path_factory, "compiled", compile_all)


@pytest.fixture
def pipelines(proa, compiled):
    return Pipelines(proa, compiled)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    return Trained(made_once(tmp_path_factory, "trained", train))


@pytest.fixture
def serving(proa):
    """Drives the fixture `proa`, and takes away whatever it was made to serve."""
    instance = Serving(proa)
    yield instance
    instance.close()


@pytest.fixture(params=["v1", "v2"])
def generation(request):
    return request.param
