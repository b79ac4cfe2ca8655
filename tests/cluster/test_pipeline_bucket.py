"""Artifacts in a real S3-compatible store."""

import contextlib
import json
import os
import shutil
import subprocess
import urllib.request

import pytest
from harness import require
from pipeline_harness import name_of
from testbed import manifest, until

BUCKET = "artifacts"
KEYS = {"AWS_ACCESS_KEY_ID": "proa-test", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def bucket(cluster, tmp_path):
    """The URL at which SeaweedFS's own file browser shows the bucket."""
    require(cluster.folder and shutil.which("weed"), "SeaweedFS runs only beside the test cluster")
    address = os.environ["NODE_IP"]
    keys = dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))
    user = {"name": "proa", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [user]}))
    command = ["weed", "server", "-dir=.", f"-ip={address}", "-s3", "-s3.config=s3.json"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=100", "-volume.max=20"]
    command += ["-s3.port.iceberg=0", "-volume.port=8380", "-master.electionTimeout=1s"]
    url = f"http://{address}:8888/buckets/{BUCKET}/"

    def make_bucket():
        with contextlib.suppress(OSError):
            return DIRECT.open(
                urllib.request.Request(url + "first", b"x", method="PUT"), timeout=20
            )

    with (tmp_path / "weed.log").open("w") as log:
        server = subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log)
    try:
        cluster.system.apply(manifest("Secret", "bucket", stringData=KEYS))
        values = {
            "bucket": BUCKET,
            "endpoint": f"http://{address}:8333",
            "existingSecret": "bucket",
        }
        cluster.install("--set-json", f"pipelines.s3={json.dumps(values)}")
        until(make_bucket)
        yield url
    finally:
        server.kill()
        server.wait()
        cluster.install()


def names_in(url):
    request = urllib.request.Request(url, headers={"Accept": "application/json"})
    entries = json.load(DIRECT.open(request, timeout=20))["Entries"] or []
    return [entry["FullPath"].rpartition("/")[2] for entry in entries]


@pytest.mark.alone
def test_artifacts_reach_the_bucket_across_an_outage(
    cluster, bucket, kubectl, remote, stored_pipeline
):
    name = remote("run", stored_pipeline, "--detach").stdout.strip()
    (first,) = until(lambda: kubectl.get("pods"))
    assert "AWS_" not in json.dumps(first)
    cluster.scale(0)
    cluster.scale(1)
    status = json.loads(remote("watch", name, "-o", "json", timeout=300).stdout)["status"]
    sizes = ["a b+c%é.txt=3", "empty=False", f"large={20 << 20}"]
    assert status["outputs"] == {"Output": f"{sizes} rows=3"}
    assert {task["status"]["attempts"] for task in kubectl.get("taskruns")} == {1}
    assert (
        f"s3://{BUCKET}/proa/{kubectl.namespace}/" in remote("describe", name, "-s", "read").stdout
    )

    remote("fetch", name, "--step", "make", "--to", "got")
    assert (remote.work / "got/folder/large").read_bytes() == bytes(range(256)) * 4096 * 20
    again = json.loads(remote("run", stored_pipeline, "-o", "json").stdout)
    assert again["status"]["steps"] == {"succeeded": 2, "cached": 2}

    (folder,) = names_in(f"{bucket}proa/{kubectl.namespace}/")
    steps = f"{bucket}proa/{kubectl.namespace}/{folder}/"
    assert any(found.endswith(".plan") for found in names_in(steps))
    remote("delete", name, f"run/{name_of(again)}")

    def is_cleared():
        try:
            return not any(found.endswith(".plan") for found in names_in(steps))
        except urllib.error.HTTPError as error:
            return error.code == 404

    until(is_cleared)
