"""What a release has stored opens whole in every later one.

Each folder of tests/stored has a state directory that its release wrote, as a backup, and what
commands then printed. Add one for a release, and never change it:

    PROA_KEEP_STATE=tests/stored/VERSION scripts/test -k every_kind
"""

import contextlib
import json
import lzma
import os
import shutil
import sqlite3
import tarfile
import urllib.request
from pathlib import Path

import pytest
from harness import PROJECT, Proa, choices, eventually, experiment, job, last_condition, named
from pipeline_harness import claim, name_of, resource, shell, workflow
from serving_harness import Serving

DATABASES = "objects.db", "series.db", "pipelines.db", "registry.db"
# An engine makes these anew, or removes them within hours.
FLEETING = {"nodes", "events", "taskruns"}
# Their status follows what runs now.
LIVE = {"inferenceservices", "modelendpoints", "schedules"}


def ask(proa, path, body=None):
    data = body and json.dumps(body).encode()
    url, headers = proa("url").stdout.strip() + path, {"Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, data, headers), timeout=60) as answer:
        return json.load(answer)


def kinds(proa):
    groups = [one["preferredVersion"]["groupVersion"] for one in ask(proa, "/apis")["groups"]]
    lists = [ask(proa, path) for path in ["/api/v1", *(f"/apis/{group}" for group in groups)]]
    return {one["name"] for each in lists for one in each["resources"] if "/" not in one["name"]}


def store_everything(proa, pipelines):
    proa.run(experiment("echo loss=9; echo loss={x}", choices(1, 2)))
    for name in "loop/loop", "loop/score":
        pipelines.run(name)
    for x in 1, 2:
        pipelines.run("loop/shared", x=x)
    flow = workflow(shell("greet", "echo hello"))
    pipelines.run(flow)
    proa.run(named(job("echo kept"), "kept"))
    pod = job("true")["spec"]["template"]
    pod["spec"]["containers"][0]["name"] = "pytorch"
    master = {"Master": {"replicas": 1, "restartPolicy": "Never", "template": pod}}

    def other(version, kind, **fields):
        return resource(kind, kind.lower(), **fields) | {"apiVersion": version}

    training = other("kubeflow.org/v1", "PyTorchJob", spec={"pytorchReplicaSpecs": master})
    ask(proa, "/apis/kubeflow.org/v1/namespaces/default/pytorchjobs", training)
    eventually(lambda: last_condition(proa.get("pytorchjobs")[0]).get("type") == "Succeeded")
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"a": "b"}}}
    nightly = {"cron": "0 0 0 * * *", "suspend": True, "run": {"pipeline": json.dumps(flow)}}
    snapshot = {"source": {"persistentVolumeClaimName": "rows"}}
    objects = [
        resource("ConfigMap", "settings", data={"greeting": "grüß"}),
        resource("Service", "idle", spec={"ports": [{"port": 80}], "selector": {"a": "b"}}),
        resource("Secret", "password", stringData={"word": "none"}),
        claim("empty"),
        other("snapshot.storage.k8s.io/v1", "VolumeSnapshot", spec=snapshot),
        other("scheduling.k8s.io/v1", "PriorityClass", value=5),
        other("scheduling.x-k8s.io/v1alpha1", "PodGroup", spec={"minMember": 2}),
        other("policy/v1", "PodDisruptionBudget", spec=budget),
        other("proa.dev/v1", "Schedule", spec=nightly),
    ]
    proa("apply", proa.write(*objects))
    eventually(lambda: proa.get("volumesnapshots")[0].get("status", {}).get("readyToUse"))
    ask(proa, "/apis/v2beta1/experiments", {"display_name": "stored"})
    with (proa.work / "secret").open("w+") as secret:
        print("none", file=secret, flush=True)
        secret.seek(0)
        proa("model", "secret", "password", stdin=secret)


def read(proa, words):
    if words[0].startswith("/"):
        return ask(proa, words[0])
    printed = proa(*words).stdout.replace(str(proa.home), "HOME")
    if words[0] != "get":
        return json.loads(printed) if "json" in words else printed
    objects = {}
    for one in json.loads(printed)["items"]:
        del one["metadata"]["resourceVersion"]
        if words[1] in LIVE:
            one.pop("status", None)
        # What runs a model is made again from its InferenceService.
        if "proa.dev/serving-uid" not in one["metadata"].get("labels", {}):
            objects[one["metadata"]["uid"]] = one
    return objects


def readings(proa):
    yield from (["get", kind, "-A", "-o", "json"] for kind in sorted(kinds(proa) - FLEETING))
    yield from (["logs", "run", name_of(run)] for run in proa.get("runs"))
    for trial in proa.get("trials"):
        yield from (["metrics", name_of(trial)], ["logs", "trial", name_of(trial)])
    yield ["logs", "job", "kept"]
    yield ["model", "lineage", "constant", "-o", "json"]
    yield ["model", "secret"]
    yield ["/apis/v2beta1/experiments"]


def require_within(old, new, place):
    """A later release may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            require_within(value, new.get(key), f"{place}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            require_within(*pair, f"{place}[{index}]")
    else:
        assert new == old, place


@contextlib.contextmanager
def restored(kept, root):
    root.mkdir()
    proa = Proa(root)
    (proa.work / "state.tar").write_bytes(lzma.decompress((kept / "state.tar.xz").read_bytes()))
    with contextlib.closing(proa):
        proa("restore", "state.tar")
        with contextlib.closing(Serving(proa)):
            yield proa


def require_whole(kept, root):
    with restored(kept, root) as proa:
        for words, printed in json.loads(lzma.decompress((kept / "printed.json.xz").read_bytes())):
            require_within(printed, read(proa, words), " ".join(words))
        proa("watch", "modelendpoint", "constant")
        (proa.work / "row.json").write_text('{"instances": [[0]]}')
        answer = proa("model", "predict", "constant", "row.json").stdout
        assert json.loads(answer) == {"predictions": [2]}
        (rows,) = (one for one in proa.get("pvc") if name_of(one) == "rows")
        folder = Path(rows["metadata"]["annotations"]["volumes.proa.dev/folder"])
        assert "5,2.0" in (folder / "out.csv").read_text()
        proa("fetch", "shared", "--step", "prepare", "--to", "fetched")
        assert proa.lines("fetched/data") == ["2"]


def test_every_kind_of_record_is_stored_and_opens(proa, serving, pipelines, tmp_path):
    # The caller's variables are stored too.
    proa.env = {"PATH": "/usr/bin:/bin", "PROA_HOME": str(proa.home)}
    store_everything(proa, pipelines)
    assert [kind for kind in kinds(proa) - FLEETING if not proa.get(kind, "-A")] == []
    printed = [(words, read(proa, words)) for words in readings(proa)]
    proa("backup", "state.tar")
    serving.take_down()

    with tarfile.open(proa.work / "state.tar") as archive:
        for name in DATABASES:
            (tmp_path / name).write_bytes(archive.extractfile(name).read())
            with contextlib.closing(sqlite3.connect(tmp_path / name)) as database:
                tables = database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
                # Only a deletion that is under way fills `sweeps`.
                for table in {table for (table,) in tables} - {"sweeps"}:
                    assert database.execute(f"SELECT 1 FROM {table}").fetchone(), (name, table)

    kept = PROJECT / os.environ.get("PROA_KEEP_STATE", tmp_path / "kept")
    kept.mkdir(parents=True)
    (kept / "state.tar.xz").write_bytes(lzma.compress((proa.work / "state.tar").read_bytes()))
    (kept / "printed.json.xz").write_bytes(lzma.compress(json.dumps(printed).encode()))
    # A model outlives the folder that it was deployed from.
    shutil.rmtree(proa.work)
    try:
        require_whole(kept, tmp_path / "later")
    finally:
        proa.work.mkdir()


@pytest.mark.parametrize("kept", sorted(PROJECT.glob("tests/stored/*")), ids=lambda it: it.name)
def test_what_a_release_stored_opens_whole(kept, tmp_path):
    require_whole(kept, tmp_path / "later")


@pytest.mark.parametrize("name", [*DATABASES, "access.json"])
def test_a_newer_format_is_refused_and_left_as_it_is(proa, name):
    proa("model", "secret", code=None)
    proa("stop")
    file = proa.home / name
    if name == "access.json":
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 999}))
    else:
        with contextlib.closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA user_version = 999")
    before = file.read_bytes()
    said = proa("model", "list", code=None)
    assert said.returncode != 0 and name in said.stderr
    assert "upgrade proa" in said.stderr or "a newer proa" in said.stderr
    proa("stop")
    assert file.read_bytes() == before
    file.unlink()
