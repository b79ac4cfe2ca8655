"""The images that the cluster tests run, built from this machine's files or named by variables."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from harness import PROJECT
from pipeline_harness import sdk_python

TEST_CLUSTER = PROJECT / "scripts/test-cluster"
VARIABLES = ["PROA_TEST_IMAGE", "PROA_TEST_BUSYBOX_IMAGE", "PROA_TEST_PYTHON_IMAGE"]
VARIABLES += ["PROA_TEST_KFP_IMAGE"]
# The examples name it. Here it already holds what they would install.
STOCK_PYTHON = "python:3.11"
EXAMPLES_NEED = "pip* kfp kfp-[0-9]* sklearn scikit_learn* numpy* scipy* joblib* threadpoolctl*"
EXAMPLES_NEED += " narwhals* cloudpickle* xgboost*"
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
    # `python3` with kfp 2 and scikit-learn, and a shell.
    kfp: str


def named():
    missing = [name for name in VARIABLES if not os.environ.get(name)]
    assert not missing, f"PROA_TEST_CONTEXT also needs {', '.join(missing)}"
    return Images(*(os.environ[name] for name in VARIABLES))


def to_build():
    """proa's tag follows its binaries, so a cluster that is kept between runs takes new ones."""
    digest = hashlib.sha256()
    for name in "PROA", "PROA_LAUNCHER":
        assert name in os.environ, f"set {name} to the binary that scripts/build-root makes"
        digest.update(Path(os.environ[name]).read_bytes())
    tag = digest.hexdigest()[:12]
    return Images(
        f"proa-test/proa:{tag}", "proa-test/busybox:1", "proa-test/python:1", STOCK_PYTHON
    )


def build(images, cluster_folder, work):
    """Builds into the test cluster what it does not have yet."""
    built = cluster_folder / "node/built-images"
    known = built.read_text().split() if built.exists() else []
    if images.proa not in known:
        subprocess.run([PROJECT / "scripts/build-image", cluster_folder, images.proa], check=True)
    for name, contents in (images.python, katib_files), (images.kfp, kfp_files):
        if name not in known:
            packages, files = contents()
            lay_out_python(work, files)
            path = "PATH=/usr/local/bin:/usr/bin:/bin"
            config = json.dumps({"Env": [f"PYTHONPATH={packages}", path]})
            subprocess.run([TEST_CLUSTER, "image", cluster_folder, name, work, config], check=True)
            shutil.rmtree(work)
    built.write_text(f"{images.proa} {images.python} {images.kfp}")


def katib_files():
    """The folder of packages, and what Katib's SDK imports from it."""
    packages = Path(sysconfig.get_path("purelib"))
    modules = json.loads(subprocess.check_output([sys.executable, "-c", LIST_MODULES]))
    return packages, {
        packages / Path(file).relative_to(packages).parts[0]
        for file in modules
        if Path(file).is_relative_to(packages)
    }


def kfp_files():
    (packages,) = sdk_python("v2").parents[1].glob("lib/*/site-packages")
    used = [path for pattern in EXAMPLES_NEED.split() for path in packages.glob(pattern)]
    return packages, [*used, "/bin/sh", "/bin/mktemp"]


def lay_out_python(root, used):
    """This interpreter and the files `used`, each at the path that it has here."""
    python = Path(sys.executable).resolve()
    unused = shutil.ignore_patterns(
        "site-packages", "test", "tests", "idlelib", "config-*", "*.opt-?.pyc"
    )

    def copy(path):
        target = root / os.path.normpath(path).lstrip("/")
        if Path(path).is_dir():
            shutil.copytree(path, target, ignore=unused, dirs_exist_ok=True)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, target)

    for path in python, sysconfig.get_path("stdlib"), "/etc/ld.so.cache", *used:
        copy(path)
    linked = subprocess.run(
        ["ldd", python, "/bin/sh", *root.rglob("*.so")], capture_output=True, text=True
    )
    for library in set(re.findall(r"\s(/\S+) \(0x", linked.stdout)):
        if not Path(library).is_relative_to(root):
            copy(library)

    link = root / "usr/local/bin/python3"
    link.parent.mkdir(parents=True, exist_ok=True)
    if not link.exists():
        link.symlink_to(python)
    link.with_name("pip").write_text('#!/bin/sh\nexec python3 -m pip "$@"\n')
    link.with_name("pip").chmod(0o755)
    (root / "tmp").mkdir(exist_ok=True)
    for folder in root, *root.glob("**/"):
        folder.chmod(0o755)
    (root / "tmp").chmod(0o1777)
