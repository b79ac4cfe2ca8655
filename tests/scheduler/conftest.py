"""These tests run inside a cluster from `test-cluster up DIR --no-node --no-scheduler`."""

import os
from pathlib import Path

import pytest
from bare import Bare
from harness import require


@pytest.fixture
def bare(tmp_path):
    folder = os.environ.get("PROA_BARE_CLUSTER")
    require(folder, "PROA_BARE_CLUSTER names no cluster; scripts/test starts one")
    folder = Path(folder).resolve()
    is_inside = os.environ.get("KUBECONFIG") == str(folder / "admin.kubeconfig")
    assert is_inside, f"run pytest through `scripts/test-cluster exec {folder} --`"
    found = Bare(folder, tmp_path)
    yield found
    found.close()
