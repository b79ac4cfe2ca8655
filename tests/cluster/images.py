"""The images that the cluster tests run, built from this machine's files or named by variables."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import uuid
from dataclasses import dataclass
from pathlib import Path

from harness import PROJECT

TEST_CLUSTER = PROJECT / "scripts/test-cluster"
VARIABLES = ["PROA_TEST_IMAGE", "PROA_TEST_BUSYBOX_IMAGE", "PROA_TEST_PYTHON_IMAGE"]
LIST_MODULES = """
import json, sys, kubeflow.katib
print(json.dumps([getattr(module, "__file__", None) or "" for module in sys.modules.values()]))
"""


@dataclass
class Images:
    proa: str
    busybox: str
    # `python3` with kubeflow-katib.
    python: str


def named():
    missing = [name for name in VARIABLES if not os.environ.get(name)]
    assert not missing, f"PROA_TEST_CONTEXT also needs {', '.join(missing)}"
    return Images(*(os.environ[name] for name in VARIABLES))


def build(cluster_folder, work):
    # A new tag makes a cluster that is kept between runs take the new binaries.
    images = Images(
        f"proa-test/proa:{uuid.uuid4().hex[:8]}", "proa-test/busybox:1", "proa-test/python:1"
    )
    subprocess.run([PROJECT / "scripts/build-image", cluster_folder, images.proa], check=True)
    imported = cluster_folder / "node/has-python"
    if not imported.exists():
        lay_out_python(work)
        config = json.dumps({"Env": [f"PYTHONPATH={sysconfig.get_path('purelib')}"]})
        command = [TEST_CLUSTER, "image", cluster_folder, images.python, work, config]
        subprocess.run(command, check=True)
        shutil.rmtree(work)
        imported.touch()
    return images


def lay_out_python(root):
    """This interpreter, with what Katib's SDK imports, each file at the path that it has here."""
    python, packages = Path(sys.executable).resolve(), Path(sysconfig.get_path("purelib"))
    modules = json.loads(subprocess.check_output([sys.executable, "-c", LIST_MODULES]))
    used = {
        packages / Path(file).relative_to(packages).parts[0]
        for file in modules
        if Path(file).is_relative_to(packages)
    }
    unused = shutil.ignore_patterns("site-packages", "test", "idlelib", "config-*", "*.opt-?.pyc")

    def copy(path):
        target = root / os.path.normpath(path).lstrip("/")
        if Path(path).is_dir():
            shutil.copytree(path, target, ignore=unused, dirs_exist_ok=True)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, target)

    for path in python, sysconfig.get_path("stdlib"), "/etc/ld.so.cache", *used:
        copy(path)
    linked = subprocess.run(["ldd", python, *root.rglob("*.so")], capture_output=True, text=True)
    for library in set(re.findall(r"\s(/\S+) \(0x", linked.stdout)):
        if not Path(library).is_relative_to(root):
            copy(library)

    link = root / "usr/local/bin/python3"
    link.parent.mkdir(parents=True, exist_ok=True)
    if not link.exists():
        link.symlink_to(python)
    (root / "tmp").mkdir(exist_ok=True)
    for folder in root, *root.glob("**/"):
        folder.chmod(0o755)
    (root / "tmp").chmod(0o1777)
