"""Algorithms, early stopping and collectors on a cluster."""

import pytest
import yaml
from harness import (
    PROJECT,
    algorithm,
    choices,
    curve_of,
    last_condition,
    observed,
    pod_of,
    value_of,
)
from testbed import User
from tuning_scenarios import Scenarios
from volumes import provisioner


class TestOnCluster(Scenarios):
    @pytest.fixture
    def place(self, remote):
        return remote

    @pytest.fixture
    def make(self, experiment):
        return experiment

    @pytest.fixture
    def claims(self, cluster, kubectl):
        with provisioner(cluster, kubectl):
            yield


@pytest.mark.alone
@pytest.mark.parametrize("has_command", [True, False])
def test_a_prometheus_page_is_scraped(experiment, remote, has_command):
    script = "cd /tmp; httpd -p 8080\n"
    script += "for n in 3 1; do echo loss {x}$n >next; mv next metrics; sleep 3; done"
    made = experiment(
        script, choices(1, 2), metricsCollectorSpec={"collector": {"kind": "PrometheusMetric"}}
    )
    if not has_command:
        container = pod_of(made)["containers"][0]
        container["args"] = container.pop("command")
    assert remote.run(made)["status"]["trialsSucceeded"] == 2
    for trial in remote.get("trials"):
        assert curve_of(remote, trial) == [value_of(trial) + n for n in "31"]


def test_the_custom_algorithm_example_runs(cluster, remote):
    folder = PROJECT / "examples/custom-algorithm"
    deployment, service, made = yaml.safe_load_all((folder / "experiment.yaml").read_text())
    server = pod_of(deployment)["containers"][0]
    server["command"] = ["python3", "-c", (folder / "algorithm.py").read_text()]
    server["image"] = pod_of(made)["containers"][0]["image"] = cluster.images.python
    made["spec"]["maxTrialCount"] = 4
    final = remote.run(deployment, service, made)
    assert final["status"]["trialsSucceeded"] == 4 and observed(final)["min"]

    made["spec"]["algorithm"]["algorithmSettings"][0]["name"] = "pace"
    assert "no setting pace" in last_condition(remote.run(made, code=1))["message"]


def test_pbt_needs_the_right_to_make_its_claim(experiment, kubectl):
    rules = [
        {"apiGroups": ["kubeflow.org"], "resources": ["experiments", "trials"], "verbs": ["*"]},
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create"]},
    ]
    user, made = User(kubectl, "tuner", rules=rules), experiment("true", choices(1, 2))
    settings = dict(suggestion_trial_dir="/pbt", n_population=5, truncation_threshold=0.2)
    made["spec"]["algorithm"] = algorithm("pbt", **settings)
    assert "create persistentvolumeclaims" in user.apply(made, code=1).stderr
    made["metadata"]["annotations"] = {"proa.dev/checkpoint-claim": "mine"}
    user.apply(made, flags=["--dry-run=server"])
