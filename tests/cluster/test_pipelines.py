"""Pipelines on a cluster: files, rights, resource steps and Kubeflow's client."""

import json
import subprocess

from pipeline_harness import claim, name_of, sdk_python, workflow
from test_access import allow
from testbed import User, manifest, until
from volumes import add_runner

CLIENT = """
import sys, kfp
host, token, namespace, file = sys.argv[1:]
client = kfp.Client(host=host, existing_token=token, namespace=namespace)
run = client.create_run_from_pipeline_package(file, {"megabytes": 0}, namespace=namespace)
print(client.wait_for_run_completion(run.run_id, 200, 1).state, client.list_runs().total_size)
try:
    client.list_runs(namespace="default")
except Exception as error:
    print(error.status)
"""


def shell(cluster, name, script, **more):
    container = {"image": cluster.images.busybox, "command": ["sh", "-ec", script]}
    return {"name": name, "container": container} | more


def resource(name, written, **more):
    return {"name": name, "resource": {"action": "create", "manifest": json.dumps(written)} | more}


def run_object(name, pipeline):
    return manifest("Run", name, "proa.dev/v1", spec={"pipeline": json.dumps(pipeline)})


def passing_files(cluster):
    """`make` writes a folder outside /tmp, and `count` has only its image's command."""
    script = "mkdir -p /out/empty; echo a >/out/a; ln -s a /out/link; echo made"
    make = shell(cluster, "make", script, outputs={"artifacts": [{"name": "x", "path": "/out"}]})
    count = {
        "name": "count",
        "inputs": {"artifacts": [{"name": "x", "path": "/tmp/inputs/x"}]},
        "outputs": {"parameters": [{"name": "n", "valueFrom": {"path": "/result/n"}}]},
        "container": {
            "image": cluster.images.busybox,
            "args": ["sh", "-c", "cd /tmp/inputs/x; echo * $(cat link) '$$(x)' >/result/n"],
        },
        "sidecars": [
            {"name": "idle"} | shell(cluster, "", "trap exit TERM; sleep 600 & wait")["container"]
        ],
    }
    for step in make, count:
        step["metadata"] = {"labels": {"pipelines.kubeflow.org/enable_caching": "true"}}
    passed = {"artifacts": [{"name": "x", "from": "{{tasks.make.outputs.artifacts.x}}"}]}
    tasks = [
        {"name": "make", "template": "make"},
        {"name": "count", "template": "count", "dependencies": ["make"], "arguments": passed},
    ]
    result = {"name": "n", "valueFrom": {"parameter": "{{tasks.count.outputs.parameters.n}}"}}
    main = {"name": "main", "dag": {"tasks": tasks}, "outputs": {"parameters": [result]}}
    return workflow(main, make, count)


def test_files_pass_between_steps_and_results_are_cached(cluster, kubectl, remote):
    first = remote.run(passing_files(cluster))
    assert first["status"]["outputs"] == {"n": "a empty link a $(x)"}
    assert "pipeline" not in first["spec"]
    second = remote.run(passing_files(cluster))
    assert second["status"]["steps"] == {"succeeded": 2, "cached": 2}

    # The second run keeps the files that it took over.
    remote("delete", "run", name_of(first))
    assert remote("logs", name_of(second), "--step", "make").stdout == "made\n"
    remote("fetch", name_of(second), "--to", "got")
    assert (remote.work / "got/steps/make/x/a").read_text() == "a\n"
    assert (remote.work / "got/steps/make/x/empty").is_dir()


def test_a_cancelled_run_cleans_up_and_can_be_retried(cluster, kubectl, remote):
    def pipeline(script):
        bye = shell(cluster, "bye", "echo {{workflow.status}}")
        return remote.write(workflow(shell(cluster, "work", script), bye, onExit="bye"))

    endless = pipeline("trap exit TERM; echo began; sleep 600 & wait")
    name = remote("run", endless, "--detach").stdout.strip()
    until(lambda: "began" in remote("logs", name).stdout)
    remote("cancel", name)
    assert remote.get(name)["status"]["phase"] == "Cancelled"
    logs = remote("logs", name).stdout
    assert "began" in logs and "Failed" in logs
    remote("retry", name, pipeline("true"))
    assert "Succeeded" in remote("logs", name).stdout


def test_proa_lends_nobody_its_rights(cluster, kubectl, remote):
    making = workflow(resource("make", claim("data")))
    user = User(
        kubectl, "no-pods", rules=[allow("proa.dev", "runs"), allow("kubeflow.org", "trials")]
    )
    assert "may not create pods" in user.apply(run_object("a", making), code=1).stderr
    broken = workflow({"name": "main", "dag": {"tasks": [{"name": "a", "template": "absent"}]}})
    assert "absent" in kubectl.apply(run_object("b", broken), code=1).stderr

    message = remote.run(making, code=1)["status"]["message"]
    assert f"{kubectl.namespace}:default" in message and "runnerNamespaces" in message
    add_runner(kubectl)
    remote.run(making)
    assert [name_of(found) for found in kubectl.get("pvc")] == ["data"]
    # The chart's own account may create Pods, so steps must not get its token.
    charts = kubectl.get("serviceaccount", "pipeline-runner", "--namespace", "default")
    assert charts["automountServiceAccountToken"] is False


def test_a_snapshot_takes_the_version_that_is_served(cluster, kubectl, remote):
    group = "snapshot.storage.k8s.io"
    if not kubectl("get", "crd", f"volumesnapshots.{group}", "--ignore-not-found").stdout:
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "VolumeSnapshot", "plural": "volumesnapshots"},
            "versions": [version | {"schema": {"openAPIV3Schema": anything}}],
        }
        name, api = f"volumesnapshots.{group}", "apiextensions.k8s.io/v1"
        definition = manifest("CustomResourceDefinition", name, api, spec=spec)
        definition["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, a test"}
        kubectl.apply(definition)
        until(lambda: not kubectl("get", "volumesnapshots", code=None).returncode)
    add_runner(kubectl)
    source = {"source": {"kind": "PersistentVolumeClaim", "name": "data"}}
    old = manifest("VolumeSnapshot", "copy", f"{group}/v1alpha1", spec=source)
    remote.run(workflow(resource("snapshot", old)))
    made = kubectl.get("volumesnapshot", "copy")
    assert made["spec"]["source"] == {"persistentVolumeClaimName": "data"}


def test_kubeflows_client_acts_with_its_tokens_rights(cluster, kubectl, stored_pipeline):
    user = User(kubectl, "editor", role="edit")
    forward = cluster.system.command("port-forward", "service/proa", ":8080", "--address=127.0.0.1")
    with subprocess.Popen(forward, stdout=subprocess.PIPE, text=True) as forwarder:
        try:
            host = "http://" + forwarder.stdout.readline().split()[2]
            arguments = [host, user.token, kubectl.namespace, stored_pipeline]
            command = [sdk_python("v2"), "-c", CLIENT, *arguments]
            result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        finally:
            forwarder.kill()
    assert result.stdout.splitlines()[-2:] == ["SUCCEEDED 1", "403"], result.stdout + result.stderr
