"""The embedded API server's contract, run against the real one."""

import os
import re
import subprocess

import pytest
from harness import PROJECT


@pytest.fixture
def without_tuning(cluster):
    """The contract is Kubernetes' own, so proa's CRDs are wanted, but not its webhooks."""
    cluster.install("--set", "tuning.enabled=false,dbManager.enabled=false")
    yield
    cluster.install()


@pytest.mark.alone
def test_kubernetes_keeps_the_embedded_servers_contract(cluster, without_tuning):
    build = [os.environ.get("CARGO", "cargo"), "test", "--locked", "--workspace", "--test", "api"]
    try:
        result = subprocess.run(
            # The cases mostly wait for the cluster.
            [*build, "--", "--skip", "embedded::", "--test-threads", "8"],
            cwd=PROJECT,
            env={**os.environ, "PROA_CONTRACT_CONTEXT": cluster.context},
            capture_output=True,
            text=True,
        )
        made = cluster.system.get("namespaces", "-l", "proa.dev/contract")
    finally:
        cluster.system("delete", "namespaces", "-l", "proa.dev/contract", "--wait=false")
    assert result.returncode == 0, result.stdout + result.stderr
    assert made and re.search(r"ok\. [1-9]\d* passed", result.stdout), "nothing ran on the cluster"
