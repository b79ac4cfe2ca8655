"""The chart sends proa's own Pods to its scheduler, with a configuration from its values."""

import json

import pytest
from testbed import manifest, until


@pytest.mark.alone
def test_trials_go_to_the_first_profile_and_other_pods_do_not(cluster, kubectl, remote, experiment):
    values = {"enabled": True, "ownPods": True, "replicas": 2}
    values["configuration"] = {"profiles": [{"schedulerName": "training"}]}
    containers = [{"name": "main", "image": cluster.images.busybox}]

    def scheduler_of(labels):
        pod = manifest("Pod", "p", spec={"containers": containers})
        pod["metadata"]["labels"] = labels
        made = kubectl.apply(pod, flags=["--dry-run=server", "-o", "json"]).stdout
        return json.loads(made)["spec"]["schedulerName"]

    try:
        flags = [f"scheduler.{key}={json.dumps(value)}" for key, value in values.items()]
        cluster.install("--set-json", flags.pop(), "--set", ",".join(flags))
        until(lambda: scheduler_of({"proa.dev/run": "r"}) == "training")
        assert scheduler_of({"app": "other"}) == "default-scheduler"
        remote.run(experiment("echo loss=1"))
        (event,) = kubectl.get("events", "--field-selector=reason=Scheduled")
        assert event["reportingComponent"] == "training"
    finally:
        cluster.install()
